"""The desk's routes, the checks on every request, and serving them beside the queue's worker."""

import logging
import socket
from functools import partial
from urllib.parse import urlsplit

import anyio
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from inbounds_client.tasks import worker
from inbounds_client.tasks.worker import work_queue
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common import metrics
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.serving import listen, web_server
from inbounds_common.settings import is_loopback
from inbounds_desk.helpdesks.webhooks import LARGEST_WEBHOOK, PATHS, receive_webhook
from inbounds_desk.web.context import LARGEST_UPLOAD, Desk, page_behind
from inbounds_desk.web.pages import new, queue, sign_in, task
from inbounds_desk.web.rendering import MEDIA_TYPES, STATIC_DIGEST, STATIC_FILES, render

log = logging.getLogger(__name__)

HEALTH_SECONDS = 5
LARGEST_BODY = 2_000_000
_FOR_MONITORS = ("/health", "/metrics")  # which call an inner address, and get no ticket

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, the desk's own forms would have no Origin
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_TASK = "/tasks/T-{number}"
_FORMS = {
    "review": task.review,
    "undo": task.undo,
    "edit": task.edit,
    "copy": task.copy,
    "presence": task.attend,
    "workspace": task.assign,
    "start": task.start_now,
    "again": task.run_again,
    "move": task.move,
    "seat": new.task_for_seat,
}


async def health(request: Request) -> Response:
    """Report ready if a verdict could be given: the store takes a write, and the server answers."""
    desk: Desk = request.app.state.desk
    try:
        with anyio.fail_after(HEALTH_SECONDS):
            await desk.db.ready()
            await desk.runtime.operator.me()
    except (InboundsError, TimeoutError) as error:
        log.error("The desk is not ready. %s", error)
        return JSONResponse({"status": "unavailable"}, 503)
    return JSONResponse({"status": "ok"})


async def static_file(request: Request) -> Response:
    """Serve a script or a style sheet. Its address holds a digest, so a browser may keep it for good."""
    digest, _, name = request.path_params["path"].rpartition("/")
    if name not in STATIC_FILES:
        raise HTTPException(404)
    headers = {"Cache-Control": "max-age=31536000, immutable"} if digest == STATIC_DIGEST else None
    return Response(STATIC_FILES[name], headers=headers, media_type=MEDIA_TYPES[name.rpartition(".")[2]])


async def webhook(kind: str, request: Request) -> Response:
    desk: Desk = request.app.state.desk
    return await receive_webhook(desk.helpdesk.inbox if desk.helpdesk else None, kind, request)


ROUTES = [
    Route("/health", health),
    Route("/sign-in", sign_in.sign_in_page),
    Route("/sign-in", sign_in.sign_in, methods=["POST"]),
    Route("/sign-in/provider", sign_in.to_provider),
    Route("/sign-in/callback", sign_in.from_provider),
    Route("/sign-out", sign_in.sign_out, methods=["POST"]),
    Route("/", queue.queue),
    Route("/", queue.dismiss, methods=["POST"]),
    Route("/verdicts.jsonl", queue.export),
    Route("/report", queue.report),
    Route("/new", new.new_page),
    Route("/new", new.add, methods=["POST"]),
    Route("/seat", new.seat),
    Route(_TASK, task.task),
    Route(f"{_TASK}/trace", task.trace),
    Route(f"{_TASK}/artifacts/{{name:path}}", task.artifact),
    Route(f"{_TASK}/attachments/{{name:path}}", task.attachment),
    *(Route(f"{_TASK}/{name}", page, methods=["POST"]) for name, page in _FORMS.items()),
    *(Route(path, partial(webhook, kind), methods=["POST"]) for kind, path in PATHS.items()),
]


def build_app(desk: Desk) -> ASGIApp:
    app = Starlette(
        routes=[
            *ROUTES,
            metrics.route(measure=partial(worker.measure, desk.db)),
            Route("/static/{path:path}", static_file),
        ],
        exception_handlers=dict.fromkeys((HTTPException, InboundsError, ClientDisconnect), _error_page),
    )
    app.router.redirect_slashes = False  # behind a proxy, it would lead to the inner address
    app.state.desk = desk
    return Guards(app, desk.runtime.settings.desk.url)


def listen_for_desk(host: str, port: int, public_url: str | None) -> socket.socket:
    if not is_loopback(host) and public_url is None:
        raise InboundsError(
            f"{host} is not loopback. Put the desk behind a proxy with TLS, and set [desk] url to its https address."
        )
    return listen(host, port)


async def serve_desk(desk: Desk, listener: socket.socket, stop: anyio.Event) -> None:
    """Serve until `stop`, and then finish the requests and tasks that are under way."""
    server = web_server(build_app(desk), grace_seconds=5)
    async with anyio.create_task_group() as group:
        group.start_soon(server.serve, [listener])
        if desk.helpdesk:
            group.start_soon(desk.helpdesk.run, desk.url, stop)
        group.start_soon(desk.seat_work.watch, desk.runtime.operator, stop)
        if concurrency := desk.runtime.settings.desk.concurrency:
            group.start_soon(lambda: work_queue(desk.runtime, concurrency=concurrency, stop=stop))
        await stop.wait()
        server.should_exit = True


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    elif not isinstance(error, ServerLost | StoreError):
        status, message = 403 if isinstance(error, OperatorRefused) else 422, str(error)
    else:
        log.error("%s", error)  # it names paths and addresses, which are not for a visitor
        what = "the server, which checks access" if isinstance(error, ServerLost) else "its database"
        status, message = 503, f"The desk cannot reach {what}. Try again in a moment; its log says more."
    login, back = getattr(request.state, "login", None), "/" if status == 404 else page_behind(request)
    return render("error.html", status, login=login, code=status, message=message, back=back)


class Guards:
    """Checks every request's host, origin and size, and sets every response's security headers."""

    def __init__(self, app: ASGIApp, public_url: str | None) -> None:
        self._app = app
        self._public_url = public_url
        self._public_host = public_url and urlsplit(public_url).netloc

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limits = {"/new": LARGEST_UPLOAD, **dict.fromkeys(PATHS.values(), LARGEST_WEBHOOK)}
        limit, received = limits.get(scope["path"], LARGEST_BODY), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(
                    413, f"That is over {limit // 10**6} MB. `inbounds run` reads larger files."
                )
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if scope["path"] in _FOR_MONITORS:
            return None
        if host != self._public_host and not is_loopback(host):  # a page elsewhere can point its name here
            return PlainTextResponse("The desk does not answer to this name. Set [desk] url to it.", 421)
        own_origins = (None, self._public_url, f"http://{host}" if is_loopback(host) else None)
        if scope["method"] not in ("GET", "HEAD") and headers.get("origin") not in own_origins:
            return PlainTextResponse("The desk takes forms only from its own pages.", 403)
        return None
