"""What a worker tells an orchestrator and Prometheus."""

import logging
import socket
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from inbounds_client.tasks import backlog, pauses
from inbounds_common import metrics
from inbounds_common.database import Database
from inbounds_common.errors import StoreError
from inbounds_common.serving import url_of, web_server

log = logging.getLogger(__name__)


async def serve_endpoint(db: Database, listener: socket.socket) -> None:
    """Until a signal, which uvicorn then passes on to the worker."""

    async def health(request: Request) -> Response:
        """A provider that is down is no reason to restart a worker, so that is still a 200."""
        await db.ready()
        return JSONResponse({"status": "ok", "paused": await db.read(lambda tx: pauses.why(tx, "tasks"))})

    metrics.start()
    routes = [Route("/health", health), metrics.route(measure=partial(backlog.measure, db))]
    log.info("Health and metrics are at %s", url_of(listener))
    app = Starlette(routes=routes, exception_handlers={StoreError: _unready})
    await web_server(app, grace_seconds=1).serve([listener])


def _unready(request: Request, error: Exception) -> Response:
    log.warning("Not ready: %s", error)
    return JSONResponse({"status": "unavailable"}, 503)
