"""Find out who is calling, and check each HTTP request before it reaches MCP or the operator API."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from inbounds_common.errors import InboundsError
from inbounds_common.settings import origin_of
from inbounds_server.core.authentication import Authenticator, Refused
from inbounds_server.core.callers import Caller
from inbounds_server.core.throttle import Throttle
from inbounds_server.service import Service
from inbounds_server.settings import ServerSettings

Context = ServerRequestContext[Any, Any]
Identify = Callable[[Context], Awaitable[Caller | None]]

METADATA_PATH = "/.well-known/oauth-protected-resource"
_LOOPBACK = [f"{host}{port}" for host in ("127.0.0.1", "localhost", "[::1]") for port in ("", ":*")]


class Guards:
    """The checks on a request. Each raises HTTPException, with a message that says what to do."""

    def __init__(self, settings: ServerSettings, authenticator: Authenticator) -> None:
        http = settings.http
        hosts = [*_LOOPBACK, *http.hosts]
        origins = [*(f"http://{host}" for host in _LOOPBACK), *http.origins]
        if http.public_url:
            origins.append(origin := origin_of(http.public_url))
            host = origin.partition("://")[2]
            hosts += [host, f"{host}:*"]  # some proxies add the port
        self._sites = TransportSecurityMiddleware(
            TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
        )
        self._authenticator = authenticator
        self._requests = Throttle(http.requests_per_minute)
        self._challenge = ['realm="inbounds"']
        if settings.oidc:
            self._challenge.append(f'resource_metadata="{http.public_url}{METADATA_PATH}/mcp"')
            if scopes := settings.oidc.scopes or settings.oidc.required_scopes:
                self._challenge.append(f'scope="{" ".join(scopes)}"')

    async def check_site(self, request: Request) -> None:
        """Refuse requests from web pages, even by DNS rebinding. Forwarded headers are not trusted."""
        refusal = await self._sites.validate_request(request)
        if refusal is not None and refusal.status_code == 421:
            raise HTTPException(421, "This Host is not served. Set [http] public_url or hosts on the server.")
        if refusal is not None:
            raise HTTPException(403, "This Origin is not served. Add it to [http] origins on the server.")

    async def check_caller(self, request: Request, *, operating: bool = False) -> None:
        await self.check_site(request)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise self._unauthorized("Send a key or a token, as `Authorization: Bearer ...`.")
        address = request.client.host if request.client else None
        caller = await self._authenticator.verify(token.strip(), "http", operating=operating, address=address)
        if isinstance(caller, Refused) and caller.lacks_scope:
            message = "This login lacks a scope that the server requires. Log in again, or ask its operator."
            raise self._unauthorized(message, 'error="insufficient_scope"', status=403)
        if isinstance(caller, Refused):
            message = "This credential is unknown, expired or revoked. Ask the server's operator."
            raise self._unauthorized(message, 'error="invalid_token"')
        request.state.caller = caller
        if self._requests.excess((caller.key_id, caller.name), now := time.time()):
            wait = str(60 - int(now % 60))
            raise HTTPException(429, f"Too many requests. Try again in {wait} s.", {"Retry-After": wait})

    def _unauthorized(self, message: str, *more: str, status: int = 401) -> HTTPException:
        challenge = ", ".join([*self._challenge, *more])
        return HTTPException(status, message, {"WWW-Authenticate": f"Bearer {challenge}"})


def after(app: ASGIApp, check: Callable[[Request], Awaitable[None]]) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        await check(Request(scope))
        await app(scope, receive, send)

    return checked


def authenticator_for(service: Service) -> Authenticator:
    settings, oidc = service.settings, None
    if settings.oidc is not None:
        from inbounds_server.transport.oidc import OidcVerifier  # its libraries are slow to import

        if settings.http.public_url is None:
            raise InboundsError("[oidc] needs [http] public_url, the address that tokens are issued for.")
        oidc = OidcVerifier(settings.oidc, f"{settings.http.public_url}/mcp")
    return Authenticator(service.db, settings.grants, oidc)
