"""Create, check and revoke keys and grant tokens, which are shown once and stored as digests."""

import hashlib
import json
import secrets
from typing import Literal

from inbounds_common.contract.tools import Json
from inbounds_common.database import Row, Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.times import to_iso
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.callers import (
    CUSTOMER_LOGIN,
    Caller,
    GrantHolder,
    Operator,
    Publisher,
    Seat,
    WorkspaceHost,
)

Kind = Literal["workspace", "operator", "seat", "publisher", "grant"]
TOKEN_PREFIX = "inb_"


def new_token(kind: Kind) -> str:
    return f"{TOKEN_PREFIX}{kind}_{secrets.token_urlsafe(32)}"


def secret_digest(secret: str) -> str:
    # Random secrets cannot be guessed from a list, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(
    tx: Transaction,
    actor: Actor,
    kind: Kind,
    *,
    name: str | None = None,
    workspaces: tuple[str, ...] = (),
    attempts: int | None = None,
    seconds: float | None = None,
    grant_id: str | None = None,
    issued_with: str | None = None,
    expires_at: float | None = None,
) -> tuple[str, str]:
    """Return a new key's id and token. For a grant token, `issued_with` is the operator's key."""
    key_id, token, now = f"key-{secrets.token_hex(8)}", new_token(kind), tx.now()
    terms = {
        "kind": kind,
        "name": name or key_id,
        "attempts": attempts,
        "seconds": seconds,
        "expires_at": expires_at,
    }
    if kind == "operator" and name:
        _revoke_orphaned_seats(tx, actor, name)
    stored: Row = {"digest": secret_digest(token), "workspaces": json.dumps(workspaces), "grant_id": grant_id}
    stored["lifetime"] = expires_at and expires_at - now
    tx.insert("keys", {"id": key_id, "created_at": now, "issued_with": issued_with, **terms, **stored})
    if kind != "grant":  # the row that opens a grant stands for its token too
        workspace = workspaces[0] if kind == "workspace" else None
        detail = {"key": key_id, "workspaces": workspaces, **terms}
        record(tx, "key.create", actor, now, workspace=workspace, detail=detail)
    return key_id, token


def revoke(tx: Transaction, actor: Actor, key_id: str) -> None:
    key = tx.one("select revoked_at from keys where id = ?", key_id)
    if key is None:
        raise InboundsError(f"There is no key {key_id}. `inbounds key list` shows the ids.")
    if key["revoked_at"] is None:
        now = tx.now()
        tx.execute("update keys set revoked_at = ? where id = ?", now, key_id)
        record(tx, "key.revoke", actor, now, detail={"key": key_id})


def rotate(
    tx: Transaction, actor: Actor, key_id: str, overlap: float, expires_at: float | None
) -> tuple[str, str]:
    """Make a key's successor. It has the same lifetime and name, so the two share one budget or seat."""
    old, now = tx.one("select * from keys where id = ? and kind != 'grant'", key_id), tx.now()
    if old is None or caller_of(tx, old) is None:
        raise InboundsError(f"There is no live key {key_id}. `inbounds key list` shows the ids.")
    terms = {name: old[name] for name in ("name", "attempts", "seconds")}
    workspaces = tuple(json.loads(old["workspaces"]))
    expires_at = expires_at or (old["lifetime"] and now + old["lifetime"])
    new = create(tx, actor, old["kind"], workspaces=workspaces, expires_at=expires_at, **terms)
    ends_at = min(now + overlap, old["expires_at"] or now + overlap)
    tx.execute("update keys set expires_at = ? where id = ?", ends_at, key_id)
    record(tx, "key.rotate", actor, now, detail={"key": key_id, "successor": new[0], "expires_at": ends_at})
    return new


def of_person(tx: Transaction, name: str) -> list[str]:
    sql = """select id from keys where kind in ('operator', 'seat', 'publisher') and name = ?
        and revoked_at is null order by created_at"""
    return [key["id"] for key in tx.all(sql, name)]


def has_had_a_key(tx: Transaction, name: str) -> bool:
    return any(_named(tx, kind, name) for kind in ("operator", "seat", "publisher"))


def end_logins(tx: Transaction, name: str, until: float) -> None:
    tx.execute("delete from leavers where name = ?", name)
    tx.insert("leavers", {"name": name, "left_at": until})


def left_at(tx: Transaction, name: str) -> float | None:
    leaver = tx.one("select left_at from leavers where name = ?", name)
    return None if leaver is None else float(leaver["left_at"])


def list_all(tx: Transaction) -> list[Json]:
    sql = """select id, kind, name, attempts, seconds, workspaces, created_at, revoked_at, expires_at,
        used_at as last_used_at from keys where kind != 'grant' order by created_at"""
    return [
        {name: value and to_iso(value) if name.endswith("_at") else value for name, value in key.items()}
        | {"workspaces": json.loads(key["workspaces"])}
        for key in tx.all(sql)
    ]


def find(tx: Transaction, token: str) -> Row | None:
    return tx.one("select * from keys where digest = ?", secret_digest(token))


def id_of(tx: Transaction, id_or_token: str) -> str:
    if not id_or_token.startswith(TOKEN_PREFIX):
        return id_or_token
    if (key := find(tx, id_or_token)) is None or key["revoked_at"]:
        raise InboundsError("That is not a live key here. It may be revoked already.")
    return str(key["id"])


def identify(tx: Transaction, token: str) -> Caller | None:
    return caller_of(tx, find(tx, token))


def still_valid(tx: Transaction, caller: Caller) -> Caller | None:
    """Check the caller again inside this transaction, so that no call slips past a revocation."""
    if caller.key_id is not None:
        return caller_of(tx, tx.one("select * from keys where id = ?", caller.key_id))
    if caller.signed_in_at is not None:
        for name in {caller.name, caller.name.removeprefix(CUSTOMER_LOGIN)}:
            if (left := left_at(tx, name)) is not None and caller.signed_in_at <= left:
                return None
    return caller


def live(tx: Transaction, kind: Kind, name: str) -> list[Row]:
    return [key for key in _named(tx, kind, name) if not _has_ended(tx, key)]


def workspaces_of(tx: Transaction, operator: str) -> tuple[str, ...]:
    return tuple(
        workspace for key in live(tx, "operator", operator) for workspace in json.loads(key["workspaces"])
    )


def _named(tx: Transaction, kind: Kind, name: str) -> list[Row]:
    return tx.all("select * from keys where kind = ? and name = ?", kind, name)


def _has_ended(tx: Transaction, key: Row) -> bool:
    return key["revoked_at"] is not None or (key["expires_at"] is not None and tx.now() >= key["expires_at"])


def _is_orphaned(tx: Transaction, seat: Row) -> bool:
    """Whether the seat had an operator, all of whose keys have ended. One made ahead of its operator has not."""
    operators = _named(tx, "operator", seat["name"])
    ends = [key["revoked_at"] or key["expires_at"] for key in operators if _has_ended(tx, key)]
    return bool(ends) and len(ends) == len(operators) and seat["created_at"] <= max(ends)


def _revoke_orphaned_seats(tx: Transaction, actor: Actor, name: str) -> None:
    """Revoke old seat keys before an operator's name is reused."""
    for seat in live(tx, "seat", name):
        if _is_orphaned(tx, seat):
            revoke(tx, actor, seat["id"])


def caller_of(tx: Transaction, key: Row | None) -> Caller | None:
    if key is None or _has_ended(tx, key):
        return None
    name, key_id, workspaces = key["name"], key["id"], tuple(json.loads(key["workspaces"]))
    match key["kind"]:
        case "grant":
            return GrantHolder(name=name, key_id=key_id, grant_id=key["grant_id"], workspace=workspaces[0])
        case "workspace":
            limits = {"attempts": key["attempts"], "seconds": key["seconds"]}
            return WorkspaceHost(name=name, key_id=key_id, workspace=workspaces[0], **limits)
        case "seat" if (entitled := workspaces_of(tx, name)) or not _is_orphaned(tx, key):
            return Seat(name=name, key_id=key_id, workspaces=entitled)
        case "operator":
            return Operator(name=name, key_id=key_id, workspaces=workspaces)
        case "publisher":
            return Publisher(name=name, key_id=key_id, workspaces=workspaces)
    return None
