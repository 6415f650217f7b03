"""Sign in at the firm's OpenID Connect provider. Authlib speaks the protocol, and checks the ID token."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from inbounds_client.settings.desk import SignInSettings
from inbounds_common.claims import employee_in
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.errors import InboundsError
from inbounds_common.http import client_options
from inbounds_common.settings import reveal

log = logging.getLogger(__name__)


class Provider:
    def __init__(self, settings: SignInSettings, callback: str) -> None:
        self._settings, self._callback = settings, callback
        self._client = OAuth().register(
            "firm",
            client_id=settings.client_id,
            client_secret=settings.client_secret and reveal(settings.client_secret),
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(("openid", *settings.scopes))),
                "code_challenge_method": "S256",
                **client_options(settings.issuer, seconds=10),
            },
        )

    async def begin(self) -> tuple[str, str, str]:
        """Return where to send the browser, the `state` it comes back with, and the proof it must keep."""
        with self._faults():
            issuer = (await self._client.load_server_metadata()).get("issuer")
            if issuer != self._settings.issuer:
                raise ValueError(f"it calls itself {issuer}, and [desk.oidc] issuer must match")
            started = await self._client.create_authorization_url(self._callback)
            return started["url"], started["state"], f"{started['nonce']}.{started['code_verifier']}"

    async def finish(self, proof: str, code: str) -> OperatorInfo:
        settings = self._settings
        with self._faults():
            nonce, verifier = proof.split(".")
            token = await self._client.fetch_access_token(self._callback, code=code, code_verifier=verifier)
            issuer: dict[str, Any] = {"iss": {"essential": True, "values": [settings.issuer]}}
            claims = token["userinfo"] = await self._client.parse_id_token(token, nonce, issuer)
            if claims is None:
                raise ValueError("it gave no ID token")
            lacks_one = not {settings.name_claim, settings.entitlements_claim} <= claims.keys()
            if lacks_one and "userinfo_endpoint" in self._client.server_metadata:
                claims = {**await self._client.userinfo(token=token), **claims}
        person = employee_in(claims, settings.name_claim, settings.entitlements_claim)
        if isinstance(person, str):
            raise InboundsError(f"Your account {person}. Ask whoever manages your firm's accounts.")
        return person

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (AuthlibBaseError, httpx2.HTTPError, ValueError, RuntimeError) as error:
            log.error("Signing in at %s failed: %r", self._settings.issuer, error)
            raise InboundsError(
                "The firm's provider did not sign you in. Try again; the desk's log says more."
            ) from None
