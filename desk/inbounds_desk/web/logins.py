"""Keep track of who is signed in.

The server decides at every request, so revoking a key ends its logins at once. A login's key is stored
sealed with the secret in the person's cookie, of which the desk keeps only a digest. So neither the
database nor the cookie gives the key away alone.
"""

import hmac
import logging
import math
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx2
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel

from inbounds_client.settings.desk import SignInSettings
from inbounds_client.tools.operator_api import OperatorApi, OperatorRefused
from inbounds_common.claims import employee_in
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.http import client_options
from inbounds_common.settings import reveal
from inbounds_desk.web.store import narrowed

log = logging.getLogger(__name__)

LOGIN_SECONDS = 12 * 3600
LINK_SECONDS = 15 * 60
LONGEST_KEY = 8000
# Each opens what is sealed in place of a key, and can open no real one.
_BY_LINK, _BY_PROVIDER = "\0", "\1"
_OTHER_KEYS = {
    "inb_seat_": "That is a seat key, which is for Claude Desktop.",
    "inb_workspace_": "That is a workspace key, which is for one customer's host.",
    "inb_grant_": "That is a grant's token, which is for one ticket.",
}


@dataclass(frozen=True)
class Login:
    person: OperatorInfo
    own_api: OperatorApi | None  # None for a login by link or by the provider, which brought no key
    csrf_token: str = field(repr=False)
    vouched_for: bool = False  # the server does not know them, so the desk's own key speaks for them


class _Vouched(BaseModel):
    person: OperatorInfo
    at: float


class Logins:
    """Signs people in and out. Each `with_` method checks a credential, and returns what `begin` stores."""

    def __init__(self, db: Database, desk_api: OperatorApi) -> None:
        self._db = db
        self._desk_api = desk_api
        # A link lends the desk's own operator, who may be another after a restart. So its login ends then.
        self._this_run = _BY_LINK + secrets.token_urlsafe()
        self._links: dict[str, float] = {}

    def new_link(self, lasting: bool = False) -> str:
        token = secrets.token_urlsafe(32)
        self._links[_digest(token)] = math.inf if lasting else time.time() + LINK_SECONDS
        return token

    def with_link(self, token: str) -> str:
        expires_at = self._links.get(_digest(token), 0)
        if expires_at < math.inf:
            self._links.pop(_digest(token), None)
        if expires_at <= time.time():
            raise InboundsError(
                "That link has been used, or is too old. Sign in with a key, or start the desk again for a new link."
            )
        return self._this_run

    async def with_key(self, key: str) -> str:
        key = key.strip()[:LONGEST_KEY]
        for prefix, what in _OTHER_KEYS.items():
            if key.startswith(prefix):
                raise InboundsError(
                    f"{what} The desk needs an operator key, which begins with inb_operator_."
                )
        try:
            await self._desk_api.with_key(key).me()
        except OperatorRefused:
            raise InboundsError("That key is unknown, expired, revoked, or not an operator's key.") from None
        return key

    async def with_provider(self, person: OperatorInfo) -> str:
        if not narrowed(person, (await self._desk_api.me()).workspaces).workspaces:
            raise InboundsError(f"{person.name} has none of the workspaces that this desk serves.")
        return _BY_PROVIDER + _Vouched(person=person, at=time.time()).model_dump_json()

    async def begin(self, credential: str, previous_cookie: str) -> str:
        """Store a login and return its cookie, reusing the first part so other tabs' forms still work."""
        await self.end(previous_cookie)
        known = re.match(r"([A-Za-z0-9_-]{43})\.", previous_cookie)
        cookie = f"{known[1] if known else secrets.token_urlsafe(32)}.{secrets.token_urlsafe(32)}"

        def store(tx: Transaction) -> None:
            tx.execute("delete from desk_logins where expires_at <= ?", now := tx.now())
            login = {"digest": _digest(cookie), "sealed_key": _seal(cookie, credential)}
            tx.insert("desk_logins", {**login, "expires_at": now + LOGIN_SECONDS})

        await self._db.write(store)
        return cookie

    async def find(self, cookie: str) -> Login | None:
        """Return the cookie's login, or None if it has ended. Raise `ServerLost` if the server cannot say."""
        sql = "select * from desk_logins where digest = ? and expires_at > ?"
        row = await self._db.read(lambda tx: tx.one(sql, _digest(cookie), tx.now()))
        if row is None:
            return None
        key = _unseal(cookie, bytes(row["sealed_key"]))
        own_api = None if key.startswith((_BY_LINK, _BY_PROVIDER)) else self._desk_api.with_key(key)
        if (person := await self._person(key, own_api)) is None:
            await self.end(cookie)
            return None
        csrf_token = _derive(browser_of(cookie), f"csrf {person.name}").hex()
        return Login(person, own_api, csrf_token, vouched_for=key.startswith(_BY_PROVIDER))

    async def _person(self, key: str, own_api: OperatorApi | None) -> OperatorInfo | None:
        if key.startswith(_BY_LINK) and key != self._this_run:
            return None
        try:
            operator = await (own_api or self._desk_api).me()
            if not key.startswith(_BY_PROVIDER):
                return operator
            vouched = _Vouched.model_validate_json(key.removeprefix(_BY_PROVIDER))
            left_at = await self._desk_api.left_at(vouched.person.name)
        except OperatorRefused:
            return None
        return None if left_at and left_at >= vouched.at else narrowed(vouched.person, operator.workspaces)

    async def end(self, cookie: str) -> None:
        sql = "delete from desk_logins where digest = ?"
        await self._db.write(lambda tx: tx.execute(sql, _digest(cookie)))


class Provider:
    """The firm's OpenID Connect provider. Authlib speaks the protocol, and checks the ID token."""

    def __init__(self, settings: SignInSettings, desk_url: str) -> None:
        from authlib.integrations.starlette_client import OAuth  # slow to import

        self._settings, self._callback = settings, f"{desk_url}/sign-in/callback"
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
        from authlib.common.errors import AuthlibBaseError

        try:
            yield
        except (AuthlibBaseError, httpx2.HTTPError, ValueError, RuntimeError) as error:
            log.error("Signing in at %s failed: %r", self._settings.issuer, error)
            raise InboundsError(
                "The firm's provider did not sign you in. Try again; the desk's log says more."
            ) from None


def browser_of(cookie: str) -> str:
    return cookie.partition(".")[0]


def _derive(secret: str, purpose: str) -> bytes:
    return hmac.digest(secret.encode(errors="replace"), purpose.encode(), "sha256")


def _digest(secret: str) -> str:
    return _derive(secret, "name").hex()


def _seal(cookie: str, key: str) -> bytes:
    nonce = os.urandom(12)
    return nonce + AESGCM(_derive(cookie, "seal")).encrypt(nonce, key.encode(), None)


def _unseal(cookie: str, sealed: bytes) -> str:
    return AESGCM(_derive(cookie, "seal")).decrypt(sealed[:12], sealed[12:], None).decode()
