"""Our own bearer token for an outside system, renewed before it expires and when it is refused."""

import time
from base64 import b64encode
from typing import Any
from urllib.parse import quote

import anyio
from pydantic import BaseModel, Field, ValidationError

from inbounds_common.upstream.faults import SourceError, revealed
from inbounds_common.upstream.settings import Login, OAuth
from inbounds_common.upstream.web import Reply, Web

UNSTATED_LIFETIME = 300  # seconds
_SENDER = "The token endpoint"


class _Issued(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$", repr=False)
    expires_in: float | None = None


class Tokens:
    def __init__(self, settings: OAuth | Login, web: Web) -> None:
        self._settings = settings
        self._web = web
        self._token = ""
        self._renew_at = 0.0
        self._renewing = anyio.Lock(fast_acquire=True)

    async def send(self, sender: str, method: str, url: str, headers: dict[str, str], **body: Any) -> Reply:
        """Send a request with the token. If a saved token is refused, log in and ask again, once. Airflow
        answers a stale token with 403, so only a fresh token's 403 says anything of the request."""

        async def ask(token: str) -> Reply:
            return await self._web.send(
                sender, method, url, headers | {"Authorization": f"Bearer {token}"}, **body
            )

        kept = self._token
        reply = await ask(token := await self._current())
        if token == kept and reply.status in (401, 403) and not reply.rate_limited:
            return await ask(await self._current(refused=token))
        return reply

    async def _current(self, refused: str | None = None) -> str:
        async with self._renewing:
            now = time.time()  # the wall clock, since the monotonic one stops while a laptop sleeps
            if now >= self._renew_at or refused == self._token:
                try:
                    issued = _Issued.model_validate((await self._ask()).json())
                except ValidationError:
                    raise SourceError(f"{_SENDER} gave no access_token.", "Check token_url.") from None
                self._token = issued.access_token
                self._renew_at = now + 0.8 * (issued.expires_in or UNSTATED_LIFETIME)
            return self._token

    async def _ask(self) -> Reply:
        settings, url = self._settings, revealed(self._settings.token_url)
        if isinstance(settings, Login):
            login = {"username": revealed(settings.username), "password": revealed(settings.password)}
            return await self._web.send(_SENDER, "POST", url, {}, json=login)
        client = {
            "client_id": revealed(settings.client_id),
            "client_secret": revealed(settings.client_secret),
        }
        wanted = {"grant_type": "client_credentials", "scope": settings.scope, "audience": settings.audience}
        form = {name: revealed(value) for name, value in wanted.items() if value}
        if settings.secret_in == "body":
            return await self._web.send(_SENDER, "POST", url, {}, data=form | client)
        if settings.secret_in == "json":  # as Zendesk asks
            return await self._web.send(_SENDER, "POST", url, {}, json=form | client)
        pair = ":".join(quote(part, "") for part in client.values())  # RFC 6749, section 2.3.1
        basic = {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
        return await self._web.send(_SENDER, "POST", url, basic, data=form)
