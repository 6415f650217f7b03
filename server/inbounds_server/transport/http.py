"""Serve MCP at /mcp and the operator API at /operator, without sessions, so that any replica can answer."""

import asyncio
import logging
import time
from functools import partial

from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from inbounds_common import metrics
from inbounds_common.contract.grants import EVERY_WORKSPACE
from inbounds_common.errors import InboundsError
from inbounds_server.core.authentication import Authenticator
from inbounds_server.core.callers import Caller, Operator
from inbounds_server.service import Service
from inbounds_server.transport.guards import METADATA_PATH, Context, Guards, after
from inbounds_server.transport.mcp.server import build_mcp_server
from inbounds_server.transport.operator_api import operator_routes
from inbounds_server.transport.skills_api import skills_mount

log = logging.getLogger(__name__)


def build_app(service: Service, authenticator: Authenticator) -> ASGIApp:
    http, oidc = service.settings.http, service.settings.oidc
    guards = Guards(service.settings, authenticator)
    sessions = StreamableHTTPSessionManager(
        app=build_mcp_server(service, "http", _caller_of),
        json_response=True,
        stateless=True,
        max_request_body_size=http.max_request_bytes,
    )

    async def health(request: Request) -> JSONResponse:
        """Answer a health check from any Host, since a load balancer asks by address."""
        await service.db.ready()
        return JSONResponse({"status": "ok"})

    async def check_operator(request: Request) -> None:
        await guards.check_caller(request, operating=True)
        caller = request.state.caller
        if not (isinstance(caller, Operator) and caller.covers(EVERY_WORKSPACE)):  # they count all workspaces
            raise HTTPException(
                403, "Metrics are for an operator of every workspace, or for INBOUNDS_METRICS_TOKEN."
            )

    async def resource_metadata(request: Request) -> JSONResponse:
        """Tell a host where its user logs in (RFC 9728)."""
        await guards.check_site(request)
        if oidc is None:
            raise HTTPException(404, "This server has no login. Connect with a key.")
        return JSONResponse(
            {
                "resource": f"{http.public_url}/mcp",
                "resource_name": "inbounds",
                "authorization_servers": [oidc.issuer],
                "bearer_methods_supported": ["header"],
                **({"scopes_supported": oidc.scopes} if oidc.scopes else {}),
            }
        )

    router = Router(
        routes=[
            Route(
                "/mcp", StreamableHTTPASGIApp(sessions), middleware=[Middleware(after, guards.check_caller)]
            ),
            skills_mount(service.db, guards),
            Mount(
                "/operator",
                Router(operator_routes(service), redirect_slashes=False),
                middleware=[
                    Middleware(after, partial(guards.check_caller, operating=True)),
                    Middleware(RequestBodyLimitMiddleware, http.max_request_bytes),
                ],
            ),
            Route("/health", health),
            metrics.route(admit=check_operator),
            Route(METADATA_PATH + "{resource:path}", resource_metadata),
        ],
        redirect_slashes=False,  # behind a TLS proxy, the redirect would send a key to http://
        lifespan=lambda app: sessions.run(),
    )
    return partial(_answer, router)


async def _answer(router: Router, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request, with any refusal as JSON. Forbid caching, and log it without its headers, query or body,
    which hold secrets."""
    began = time.perf_counter()

    async def send_and_log(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"cache-control", b"no-store")]
            if scope["path"] != "/health":
                caller = scope.get("state", {}).get("caller")
                fields = {
                    "method": scope["method"][:10],
                    "path": scope["path"][:100],
                    "status": message["status"],
                    "ms": round((time.perf_counter() - began) * 1000, 1),
                    "who": caller and caller.name,
                }
                # Once this answer and any others that are ready have been sent.
                asyncio.get_running_loop().call_soon(partial(log.info, "request", extra={"fields": fields}))
        await send(message)

    scope["app"] = router  # which makes it raise a 404 or a 405, and not answer in plain text
    try:
        await router.app(scope, receive, send_and_log)
    except (HTTPException, InboundsError, ClientDisconnect) as error:
        await _as_json(error)(scope, receive, send_and_log)


async def _caller_of(ctx: Context) -> Caller | None:
    caller: Caller | None = ctx.request.state.caller if ctx.request else None
    return caller


def _as_json(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ClientDisconnect):
        return JSONResponse({"error": "The request was cut short."}, 400)
    log.error("A request failed: %s", error)
    return JSONResponse({"error": "The server cannot answer now. Its log says why."}, 503)
