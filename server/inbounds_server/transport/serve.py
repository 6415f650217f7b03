"""Run a server over stdio, over HTTP in one process or several, or beside another command."""

import logging
import math
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import wait

import anyio
from mcp.server.stdio import stdio_server

from inbounds_common.errors import InboundsError
from inbounds_common.serving import PrivateServer, listen, url_of, web_server
from inbounds_common.settings import is_loopback
from inbounds_server.search.sync import kept_fresh
from inbounds_server.service import open_service, workspaces_of
from inbounds_server.settings import ServerSettings
from inbounds_server.transport.guards import authenticator_for
from inbounds_server.transport.http import build_app
from inbounds_server.transport.mcp.server import build_mcp_server

log = logging.getLogger(__name__)


async def serve_stdio(settings: ServerSettings, token: str) -> None:
    async with open_service(settings) as service:
        authenticator = authenticator_for(service)
        if await authenticator.identify(token, "stdio") is None:
            raise InboundsError("INBOUNDS_TOKEN is unknown or revoked. `inbounds connect` makes a new key.")
        # Checked again for every request, so that revocation holds from the next one.
        server = build_mcp_server(service, "stdio", lambda ctx: authenticator.identify(token, "stdio"))
        with kept_fresh(settings.storage, settings.docs, settings.search, lambda: workspaces_of(settings)):
            async with stdio_server() as (reader, writer):
                await server.run(reader, writer, server.create_initialization_options())


async def serve_http(settings: ServerSettings, listener: socket.socket) -> None:
    """Serve until SIGTERM or SIGINT, then finish the calls that are under way."""
    async with open_service(settings) as service:
        app = build_app(service, authenticator_for(service))
        server = web_server(app, math.ceil(settings.grants.call_seconds) + 5)
        for stop in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again when it is done, which would end us before the store closes.
            signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
        url = f"{url_of(listener)}/mcp"
        log.info("Serving MCP at %s", url, extra={"fields": {"url": url}})
        if not (is_loopback(listener.getsockname()[0]) or settings.http.public_url or settings.http.hosts):
            log.warning("Only loopback names are served. Set [http] public_url to the address hosts use.")
        with kept_fresh(settings.storage, settings.docs, settings.search, lambda: workspaces_of(settings)):
            await server.serve([listener])
    log.info("Stopped")


@dataclass(frozen=True)
class LocalServer:
    url: str
    operator_key: str = field(repr=False)


@contextmanager
def local_server(settings: ServerSettings, operator: str) -> Iterator[LocalServer]:
    """Run a real server on loopback, in a thread so that it cannot outlive its command even after kill -9."""
    started, stop = Future[str](), Future[None]()

    async def serve() -> None:
        try:
            async with open_service(settings) as service:
                authenticator = authenticator_for(service)
                server = PrivateServer(build_app(service, authenticator), stop)
                started.set_result(authenticator.temporary_operator_key(operator))
                await server.serve([listener])
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=anyio.run, args=[serve], daemon=True)
        thread.start()
        operator_key = started.result()
        try:
            yield LocalServer(url_of(listener), operator_key)
        finally:
            stop.set_result(None)
            thread.join(timeout=3)  # longer only if a source hangs; that attempt stays counted


def run_workers(count: int, work: Callable[[], None]) -> int:
    """Run workers until a signal comes or one ends. Then stop them all, for a supervisor to restart."""
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=_until_orphaned, args=[work]) for _ in range(count)]
    asked = threading.Event()

    def stop(*signal_and_frame: object) -> None:
        asked.set()
        for worker in workers:
            if worker.pid is not None:
                worker.terminate()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    for worker in workers:
        if not asked.is_set():
            worker.start()
    if started := [worker for worker in workers if worker.pid is not None]:
        wait([worker.sentinel for worker in started])
    if by_itself := not asked.is_set():
        log.error("A worker process ended, so the server stops.")
    stop()
    for worker in started:
        worker.join()
    return int(by_itself)


def _until_orphaned(work: Callable[[], None]) -> None:
    """Run `work`, and stop if the parent is killed, or this worker would keep the port."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    work()
