"""A worker's health and metrics, for an orchestrator and Prometheus."""

import logging
import socket
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from inbounds_client.tasks import pauses
from inbounds_common import metrics
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError
from inbounds_common.serving import url_of, web_server

log = logging.getLogger(__name__)


async def measure(db: Database) -> None:
    metrics.set_backlog(*await db.read(_backlog))


def _backlog(tx: Transaction) -> tuple[int, float, int]:
    now = tx.now()
    [tasks] = tx.all(
        """select count(*) as depth, min(coalesce(not_before, created_at)) as since from tasks
        where status = 'queued' and dismissed = 0"""
    )
    [notes] = tx.all("select count(*) as lacking from outbox where state in ('waiting', 'failed')")
    return tasks["depth"], max(0, now - (tasks["since"] or now)), notes["lacking"]


async def serve_endpoint(db: Database, listener: socket.socket) -> None:
    """Serve /health and /metrics until a signal comes, which uvicorn then passes on to the worker."""

    async def health(request: Request) -> Response:
        """Report healthy even if the provider is down, since a restart would not help."""
        await db.ready()
        return JSONResponse({"status": "ok", "paused": await db.read(lambda tx: pauses.why(tx, "tasks"))})

    metrics.start()
    routes = [Route("/health", health), metrics.route(measure=partial(measure, db))]
    log.info("Health and metrics are at %s", url_of(listener))
    app = Starlette(routes=routes, exception_handlers={StoreError: _unready})
    await web_server(app, grace_seconds=1).serve([listener])


def _unready(request: Request, error: Exception) -> Response:
    log.warning("Not ready: %s", error)
    return JSONResponse({"status": "unavailable"}, 503)
