"""Serve a web app with uvicorn, in the same way for the server, the desk and a worker."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from concurrent.futures import Future

import anyio
import httptools
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from inbounds_common.errors import InboundsError

MAX_HEADER_BYTES = 64 * 1024

# A request that is cancelled at shutdown is no fault, and needs no traceback.
logging.getLogger("uvicorn.error").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
)


def web_server(app: ASGIApp, grace_seconds: int) -> uvicorn.Server:
    """Make a server that runs until `should_exit` is set or, in the main thread, until a signal. It then
    finishes its requests, and raises that signal again for whoever handled it before."""
    return uvicorn.Server(_config(app, grace_seconds))


class PrivateServer(uvicorn.Server):
    """A server whose only client is this process, so it can stop at once. Uvicorn's own takes up to 0.2 s."""

    def __init__(self, app: ASGIApp, stop: Future[None]) -> None:
        super().__init__(_config(app, grace_seconds=1))
        self._stop = stop

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self._stop)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        if under_way := self.server_state.tasks:
            await asyncio.wait(under_way, timeout=self.config.timeout_graceful_shutdown)
        for request in under_way:
            request.cancel()
        await self.lifespan.shutdown()


class _Http(HttpToolsProtocol):
    """uvicorn's fast parser, with the limit on headers that it lacks."""

    _bytes_since_body = 0

    def data_received(self, data: bytes) -> None:
        if b"\nupgrade:" in data[:MAX_HEADER_BYTES].lower() and self._is_between_requests():
            # Java's client offers HTTP/2 in this way, and the fast parser would drop the request's body.
            plain = H11Protocol(self.config, self.server_state, self.app_state)
            if self.timeout_keep_alive_task:
                self.timeout_keep_alive_task.cancel()
            self.connections.discard(self)
            self.transport.set_protocol(plain)
            plain.connection_made(self.transport)
            plain.data_received(data)
            return
        self._bytes_since_body += len(data)
        super().data_received(data)
        if self._bytes_since_body > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        hosts = sum(name == b"host" for name, _ in self.headers)
        if hosts > 1 or (hosts == 0 and self.parser.get_http_version() == "1.1"):
            raise httptools.HttpParserError("A request needs one Host.")
        if sum(len(name) + len(value) for name, value in self.headers) + len(self.url) > MAX_HEADER_BYTES:
            raise httptools.HttpParserError("The headers came in one piece, and are too long.")
        if self.parser.should_upgrade():  # it came in pieces, and its body could pass for the next request
            raise httptools.HttpParserError("An upgrade is refused.")
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._bytes_since_body = 0
        super().on_message_complete()

    def _is_between_requests(self) -> bool:
        last = self.cycle
        return self.scope is None or (
            last is not None and last.scope is self.scope and last.response_complete and not last.more_body
        )


def _config(app: ASGIApp, grace_seconds: int) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=_Http,
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        ws="none",
        timeout_graceful_shutdown=grace_seconds,
        timeout_keep_alive=75,  # longer than clients keep theirs, so no call meets a closing connection
    )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InboundsError(f"Cannot listen on {host}:{port}: {cause}. Choose another address.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stop_on_signal(announce: Callable[[], object]) -> anyio.Event:
    """Return an event that the first Ctrl+C or SIGTERM sets. A second one ends the process at once."""
    stop, loop = anyio.Event(), asyncio.get_running_loop()

    def on_signal(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(announce)
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop
