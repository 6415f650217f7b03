"""The desk's routes, the checks on every request, and serving them beside the queue's worker."""

import logging
import socket
from collections.abc import Awaitable, Callable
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

from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import worker
from inbounds_client.tasks.worker import work_queue
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common import metrics
from inbounds_common.errors import InboundsError
from inbounds_common.serving import listen, web_server
from inbounds_common.settings import is_loopback
from inbounds_desk.helpdesks.webhooks import LARGEST_WEBHOOK, PATHS, receive_webhook
from inbounds_desk.web.context import LARGEST_UPLOAD, OUTAGES, Desk, Page, Visit, page_behind, signed_in
from inbounds_desk.web.pages import new, queue, sign_in, task
from inbounds_desk.web.rendering import render, static_file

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


async def health(desk: Desk, request: Request) -> Response:
    """Report ready if a verdict could be given: the store takes a write, and the server answers."""
    try:
        with anyio.fail_after(HEALTH_SECONDS):
            await desk.db.ready()
            await desk.runtime.operator.me()
    except (InboundsError, TimeoutError) as error:
        log.error("The desk is not ready. %s", error)
        return JSONResponse({"status": "unavailable"}, 503)
    return JSONResponse({"status": "ok"})


def _on_task(page: Callable[[Visit, TaskRow], Awaitable[Response]]) -> Page:
    async def with_task(visit: Visit) -> Response:
        return await page(visit, await visit.db.read(visit.task))

    return with_task


OPEN_TO_ALL = {
    ("GET", "/health"): health,
    ("GET", "/sign-in"): sign_in.page,
    ("POST", "/sign-in"): sign_in.sign_in,
    ("GET", "/sign-in/provider"): sign_in.to_provider,
    ("GET", "/sign-in/callback"): sign_in.from_provider,
}
_TASK = "/tasks/T-{number}"
PAGES: dict[str, Page] = {
    "/": queue.queue,
    "/verdicts.jsonl": queue.export,
    "/report": queue.report,
    "/new": new.page,
    "/seat": new.seat,
    _TASK: task.page,
    _TASK + "/trace": _on_task(task.trace),
    _TASK + "/artifacts/{name:path}": _on_task(task.artifact),
    _TASK + "/attachments/{name:path}": _on_task(task.attachment),
}
_TASK_FORMS = {
    "review": task.review,
    "undo": task.undo,
    "edit": task.edit,
    "copy": task.copy,
    "presence": task.presence,
    "workspace": task.assign,
    "start": task.start_now,
    "again": task.run_again,
    "move": task.move,
    "seat": new.task_for_seat,
}
# Each has the page that shows its refusal.
FORMS = {
    "/": (queue.dismiss, None),
    "/sign-out": (sign_in.sign_out, None),
    "/new": (new.add, new.page),
    **{f"{_TASK}/{name}": (_on_task(form), task.page) for name, form in _TASK_FORMS.items()},
}


def build_app(desk: Desk) -> ASGIApp:
    webhook = partial(receive_webhook, desk.helpdesk.inbox if desk.helpdesk else None)
    routes = [
        *(Route(path, partial(page, desk), methods=[method]) for (method, path), page in OPEN_TO_ALL.items()),
        *(Route(path, partial(signed_in, desk, page, None)) for path, page in PAGES.items()),
        *(Route(path, partial(signed_in, desk, *form), methods=["POST"]) for path, form in FORMS.items()),
        *(Route(path, partial(webhook, kind), methods=["POST"]) for kind, path in PATHS.items()),
        metrics.route(measure=partial(worker.measure, desk.db)),
        Route("/static/{path:path}", static_file),
    ]
    faults = (HTTPException, InboundsError, ClientDisconnect)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(faults, _error_page))
    app.router.redirect_slashes = False  # behind a proxy, it would lead to the inner address
    return _guarded(app, desk.runtime.settings.desk.url)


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
    elif not isinstance(error, OUTAGES):
        status, message = 403 if isinstance(error, OperatorRefused) else 422, str(error)
    else:
        log.error("%s", error)  # it names paths and addresses, which are not for a visitor
        what = "the server, which checks access" if isinstance(error, ServerLost) else "its database"
        status, message = 503, f"The desk cannot reach {what}. Try again in a moment; its log says more."
    login, back = getattr(request.state, "login", None), "/" if status == 404 else page_behind(request)
    return render("error.html", status, login=login, code=status, message=message, back=back)


def _guarded(app: ASGIApp, public_url: str | None) -> ASGIApp:
    """Check each request's host, origin and size, and set its response's security headers."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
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

        await (_refusal(scope, public_url) or app)(scope, receive_within_limit, send_with_headers)

    return serve


def _refusal(scope: Scope, public_url: str | None) -> Response | None:
    if scope["path"] in _FOR_MONITORS:
        return None
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    is_public = public_url and host == urlsplit(public_url).netloc
    if not is_public and not is_loopback(host):  # a page elsewhere can point its name here
        return PlainTextResponse("The desk does not answer to this name. Set [desk] url to it.", 421)
    own_origins = (None, public_url, f"http://{host}" if is_loopback(host) else None)
    if scope["method"] not in ("GET", "HEAD") and headers.get("origin") not in own_origins:
        return PlainTextResponse("The desk takes forms only from its own pages.", 403)
    return None
