"""The desk's addresses, and serving them beside the queue's worker."""

import logging
import socket
from functools import partial

import anyio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from inbounds_client.tasks import backlog
from inbounds_client.tasks.worker import work_queue
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common import metrics
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.serving import web_server
from inbounds_desk.helpdesks.trip import PATHS
from inbounds_desk.web.guards import Guards
from inbounds_desk.web.pages import acts, new, queue, report, seat, sign_in, task
from inbounds_desk.web.rendering import render
from inbounds_desk.web.visits import Desk, page_behind

log = logging.getLogger(__name__)

HEALTH_SECONDS = 5

_TASK = "/tasks/T-{number}"
_FORMS = {
    "review": acts.review,
    "undo": acts.undo,
    "edit": acts.edit,
    "presence": acts.attend,
    "workspace": acts.assign,
    "start": acts.start_now,
    "again": acts.run_again,
    "move": acts.move,
    "seat": seat.task_for_seat,
}


async def health(request: Request) -> Response:
    """Ready means that a verdict could be given: the store takes a write, and the server answers."""
    desk: Desk = request.app.state.desk
    try:
        with anyio.fail_after(HEALTH_SECONDS):
            await desk.db.ready()
            await desk.runtime.operator.me()
    except (InboundsError, TimeoutError) as error:
        log.error("The desk is not ready. %s", error)
        return JSONResponse({"status": "unavailable"}, 503)
    return JSONResponse({"status": "ok"})


async def webhook(kind: str, request: Request) -> Response:
    desk: Desk = request.app.state.desk
    return await desk.round_trip.receive(kind, request)


ROUTES = [
    Route("/health", health),
    Route("/sign-in", sign_in.sign_in_page),
    Route("/sign-in", sign_in.sign_in, methods=["POST"]),
    Route("/sign-in/provider", sign_in.to_provider),
    Route("/sign-in/callback", sign_in.from_provider),
    Route("/sign-out", sign_in.sign_out, methods=["POST"]),
    Route("/", queue.queue),
    Route("/verdicts.jsonl", queue.export),
    Route("/report", report.report),
    Route("/new", new.new_page),
    Route("/new", new.add, methods=["POST"]),
    Route("/seat", seat.seat),
    Route(_TASK, task.task),
    Route(f"{_TASK}/trace", task.trace),
    Route(f"{_TASK}/artifacts/{{name:path}}", task.artifact),
    Route(f"{_TASK}/attachments/{{name:path}}", task.attachment),
    *(Route(f"{_TASK}/{name}", page, methods=["POST"]) for name, page in _FORMS.items()),
    *(Route(f"{_TASK}/{name}", task.back_to_task) for name in _FORMS),
    *(Route(path, partial(webhook, kind), methods=["POST"]) for kind, path in PATHS.items()),
]


def build_app(desk: Desk) -> ASGIApp:
    app = Starlette(
        routes=[
            *ROUTES,
            metrics.route(measure=partial(backlog.measure, desk.db)),
            Mount("/static", StaticFiles(packages=[("inbounds_desk.web", "static")])),
        ],
        exception_handlers=dict.fromkeys(
            (HTTPException, OperatorRefused, ServerLost, StoreError, ClientDisconnect), _error_page
        ),
    )
    app.router.redirect_slashes = False  # behind a proxy, it would lead to the inner address
    app.state.desk = desk
    return Guards(app, desk.runtime.settings.desk.url)


async def serve_desk(desk: Desk, listener: socket.socket, stop: anyio.Event) -> None:
    """Until `stop`. Requests and tasks that are under way are then finished."""
    server = web_server(build_app(desk), grace_seconds=5)
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(server.serve, [listener])
            group.start_soon(desk.round_trip.run, stop)
            group.start_soon(desk.seat_work.watch, desk.runtime.operator, stop)
            if concurrency := desk.runtime.settings.desk.concurrency:
                group.start_soon(lambda: work_queue(desk.runtime, concurrency=concurrency, stop=stop))
            await stop.wait()
            server.should_exit = True
    finally:
        with anyio.CancelScope(shield=True):
            await desk.logins.aclose()


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, OperatorRefused):
        status, message = 403, str(error)
    elif isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    else:
        log.error("%s", error)  # it names paths and addresses, which are not for a visitor
        what = "the server, which checks access" if isinstance(error, ServerLost) else "its database"
        status, message = 503, f"The desk cannot reach {what}. Try again in a moment; its log says more."
    login, back = getattr(request.state, "login", None), "/" if status == 404 else page_behind(request)
    return render("error.html", status, login=login, code=status, message=message, back=back)
