"""Verify a provider's signed access token and find its caller. We issue no tokens and forward none."""

import logging
import math
import time

import anyio
import httpx2
import jwt
from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from inbounds_common.claims import ID, employee_in, listed
from inbounds_common.contract.tools import Json
from inbounds_common.errors import InboundsError
from inbounds_common.http import new_client
from inbounds_server.core.authentication import Refused
from inbounds_server.core.callers import CUSTOMER_LOGIN, Caller, Operator, Seat, WorkspaceHost
from inbounds_server.settings import OidcSettings, Url

log = logging.getLogger(__name__)

KEYS_FRESH_SECONDS = 300  # how long a key that the provider withdrew still works
KEYS_STALE_SECONDS = 3600  # how long an outage of the provider goes unnoticed by those who hold a token
FETCH_PAUSE_SECONDS = 5  # so that made-up key ids cannot make us flood the provider
CLOCK_SKEW_SECONDS = 5

_TIME: TypeAdapter[float] = TypeAdapter(FiniteFloat)
_WHY_NOT = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.MissingRequiredClaimError: "lacks one of the claims iss, aud, exp and sub",
    ValidationError: "lacks a mapped claim, or has one that is not an id",
}


class _Discovery(BaseModel):
    issuer: str
    jwks_uri: Url


class _KeySet(BaseModel):
    keys: list[Json]


class ProviderKeys:
    """The provider's public keys, fetched again when they are old or a token names a new one."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys: dict[str | None, Json] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = anyio.Lock()

    async def find(self, key_id: str | None) -> Json | None:
        # While one request fetches, the others go on with the keys at hand, if those may still be used.
        good_for = KEYS_STALE_SECONDS if self._fetching.locked() else KEYS_FRESH_SECONDS
        if key_id not in self._keys or time.monotonic() - self._fetched_at > good_for:
            async with self._fetching:
                if time.monotonic() - self._tried_at >= FETCH_PAUSE_SECONDS:
                    await self._refresh()
        if time.monotonic() - self._fetched_at > KEYS_STALE_SECONDS:
            raise InboundsError("The keys of the [oidc] provider cannot be fetched.")
        return self._keys.get(key_id)

    async def _refresh(self) -> None:
        try:
            with anyio.fail_after(5):
                published = await self._fetch()
            self._keys = {key.get("kid"): key for key in published if key.get("use", "sig") == "sig"}
            self._fetched_at = time.monotonic()
        except (httpx2.HTTPError, TimeoutError, ValueError, InboundsError) as error:
            cause = str(error) if type(error) in (ValueError, InboundsError) else type(error).__name__
            log.error("Cannot fetch the keys of %s: %s", self._issuer, cause)
        self._tried_at = time.monotonic()

    async def _fetch(self) -> list[Json]:
        async with new_client(self._issuer, seconds=5, max_bytes=1_000_000) as http:
            answer = await http.get(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
            discovery = _Discovery.model_validate_json(answer.raise_for_status().content)
            if discovery.issuer != self._issuer:
                raise ValueError(f"it calls itself {discovery.issuer[:200]}, and [oidc] issuer must match")
            answer = await http.get(discovery.jwks_uri)
            return _KeySet.model_validate_json(answer.raise_for_status().content).keys


class OidcVerifier:
    def __init__(self, settings: OidcSettings, resource: str) -> None:
        self._settings = settings
        self._audience = settings.audience or resource
        self._keys = ProviderKeys(settings.issuer)

    async def verify(self, token: str, *, operating: bool) -> Caller | Refused:
        """Return the caller, or what is wrong with the token, without quoting any of it."""
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in self._settings.algorithms:
                return Refused("is signed with an algorithm that is not allowed")
            key = await self._keys.find(header.get("kid"))
            if key is None:
                return Refused("is signed with a key that the provider does not publish")
            claims = jwt.decode(
                token,
                jwt.PyJWK(key, key.get("alg", header["alg"])),
                algorithms=self._settings.algorithms,
                issuer=self._settings.issuer,
                audience=self._audience,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["iss", "aud", "exp", "sub"], "verify_iat": False},
            )
            return self._caller(claims, operating)
        except (jwt.PyJWTError, ValueError) as error:
            return Refused(_WHY_NOT.get(type(error), "is malformed"))

    def _caller(self, claims: Json, operating: bool) -> Caller | Refused:
        settings = self._settings
        scopes = " ".join(map(str, listed(claims.get("scope") or claims.get("scp")))).split()
        if not settings.admits(scopes):
            return Refused("lacks a required scope", lacks_scope=True)
        # A refreshed token has a new `iat`, but keeps the time of the login that it came from.
        signed_in_at = _TIME.validate_python(claims.get("auth_time", claims.get("iat", 0)))
        # The narrower claim wins, so a customer's token is never an employee's.
        if settings.workspace_claim and (workspace := claims.get(settings.workspace_claim)) is not None:
            # Named by subject, not by token, so that a refreshed token finds the same grant.
            name = CUSTOMER_LOGIN + ID.validate_python(claims["sub"])
            return WorkspaceHost(
                name=name, workspace=ID.validate_python(workspace), signed_in_at=signed_in_at
            )
        person = employee_in(claims, settings.name_claim, settings.entitlements_claim)
        if isinstance(person, str):
            return Refused(person)
        may_operate = operating and settings.operator_scope in scopes
        return (Operator if may_operate else Seat)(
            name=person.name, workspaces=person.workspaces, signed_in_at=signed_in_at
        )
