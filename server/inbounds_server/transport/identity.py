"""Find out who is calling, for each transport."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp.server.context import ServerRequestContext

from inbounds_common.errors import InboundsError
from inbounds_server.core.authentication import Authenticator
from inbounds_server.core.callers import Caller
from inbounds_server.service import Service

Context = ServerRequestContext[Any, Any]
Identify = Callable[[Context], Awaitable[Caller | None]]


def authenticator_for(service: Service) -> Authenticator:
    settings, oidc = service.settings, None
    if settings.oidc is not None:
        from inbounds_server.transport.oidc import OidcVerifier  # its libraries are slow to import

        if settings.http.public_url is None:
            raise InboundsError("[oidc] needs [http] public_url, the address that tokens are issued for.")
        oidc = OidcVerifier(settings.oidc, f"{settings.http.public_url}/mcp")
    return Authenticator(service.db, settings.grants, oidc)
