"""Check a presented token, and find out who the caller is."""

import hmac
import logging
import time
from dataclasses import dataclass, replace
from typing import Protocol

from inbounds_common.contract.grants import EVERY_WORKSPACE
from inbounds_common.database import Database
from inbounds_server.core import keys, locks
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.callers import Caller, Operator
from inbounds_server.core.settings import GrantSettings
from inbounds_server.core.throttle import Throttle

log = logging.getLogger(__name__)

USE_NOTED_EVERY = 60  # seconds, so that noting a key's last use does not add a write to each request


@dataclass(frozen=True)
class Refused:
    reason: str
    name: str | None = None
    key_id: str | None = None
    lacks_scope: bool = False  # a host can fix that by logging in again


class TokenVerifier(Protocol):
    async def verify(self, token: str, *, operating: bool) -> Caller | Refused: ...


class Authenticator:
    def __init__(self, db: Database, settings: GrantSettings, oidc: TokenVerifier | None = None) -> None:
        self._db = db
        self._failures = Throttle(settings.refusals_per_minute)
        self._temporary: tuple[str, Operator] | None = None
        self._oidc = oidc

    def temporary_operator_key(self, name: str) -> str:
        """Make an operator key that is held only in memory, so that it ends with this process."""
        token = keys.new_token("operator")
        self._temporary = keys.secret_digest(token), Operator(name=name, workspaces=(EVERY_WORKSPACE,))
        return token

    async def identify(
        self, token: str, transport: str, *, operating: bool = False, address: str | None = None
    ) -> Caller | None:
        verdict = await self.verify(token, transport, operating=operating, address=address)
        return None if isinstance(verdict, Refused) else verdict

    async def verify(
        self, token: str, transport: str, *, operating: bool = False, address: str | None = None
    ) -> Caller | Refused:
        """Return the token's caller, or why it is refused. `operating` is for the operator API, where an
        employee's OIDC token is an operator, not a seat."""
        if self._temporary and hmac.compare_digest(keys.secret_digest(token), self._temporary[0]):
            return self._temporary[1]
        if self._oidc is None or token.startswith(keys.TOKEN_PREFIX):
            verdict = await self._by_key(token)
        else:
            verdict = await self._by_login(self._oidc, token, operating)
        if isinstance(verdict, Refused):
            await self._record_failure(verdict, transport, address)
        return verdict

    async def _by_key(self, token: str) -> Caller | Refused:
        key, caller = await self._db.read_briefly(
            lambda tx: (key := keys.find(tx, token), keys.caller_of(tx, key))
        )
        if caller is not None:
            if key and key["kind"] != "grant" and time.time() - (key["used_at"] or 0) > USE_NOTED_EVERY:
                sql = "update keys set used_at = ? where id = ?"
                await self._db.write_briefly(
                    lambda tx: tx.send(sql, tx.now(), key["id"]), locks.of_caller(caller)
                )
            return caller
        if key is None:
            return Refused("unknown credential")
        why = "was revoked" if key["revoked_at"] else "has expired, or its operator's has ended"
        return Refused(f"the key {key['id']} {why}", key["name"], key["id"])

    async def _by_login(self, oidc: TokenVerifier, token: str, operating: bool) -> Caller | Refused:
        caller = await oidc.verify(token, operating=operating)
        if isinstance(caller, Refused):
            return replace(caller, reason=f"the OIDC token {caller.reason}")
        standing = await self._db.read_briefly(lambda tx: keys.still_valid(tx, caller))
        return standing or Refused("the OIDC token is older than its person's revocation", caller.name)

    async def _record_failure(self, refused: Refused, transport: str, address: str | None) -> None:
        about = {"key": refused.key_id, "address": address}
        fields = {"event": "login.fail", "who": refused.name, "reason": refused.reason, **about}
        log.info("A login failed", extra={"fields": fields})
        # Counted before the store is touched, so that strangers cannot queue for its write lock.
        # Each known key has its own count, so that a flood of guesses cannot hide a leaver's key.
        excess = self._failures.excess((transport, refused.key_id), time.time())
        if excess <= 1:
            actor = Actor(refused.name, transport)
            why = "too many to record this minute" if excess else refused.reason
            await self._db.write(
                lambda tx: record(
                    tx, "login.fail", actor, tx.now(), decision="refused", reason=why, detail=about
                ),
                locks.of_caller(None),
            )
