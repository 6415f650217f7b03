"""Appending to the audit log.

Each row's hash covers the row and the hash before it. The ticket and the arguments enter only through a
salted digest, so they can be erased, salt and all, and the chain still holds.

A chain has one writer at a time. So that calls need not queue for it, a transaction that holds only a grant's
lock leaves its row in `audit_waiting`, as durable as the change that it records, and `seal` moves it to the
chain a moment later. Rows get their numbers there, so the log has no gaps and never grows in the middle. The
rows of one grant keep their order, since each was committed before the next was made.
"""

import hashlib
import json
import secrets
from dataclasses import dataclass
from operator import itemgetter

from inbounds_common.contract.tools import Json
from inbounds_common.database import Row, Transaction
from inbounds_common.times import to_iso

FIRST_HASH = "0" * 64
MAX_ARGUMENT_CHARACTERS = 16_000
SEALED_AT_ONCE = 500
HASHED = (
    "seq",
    "at",
    "event",
    "who",
    "workspace",
    "grant_id",
    "transport",
    "tool",
    "decision",
    "reason",
    "outcome",
    "result_digest",
    "detail",
    "content_digest",
)
ERASABLE = ("ticket", "arguments", "salt")
COLUMNS = (*HASHED, *ERASABLE, "hash")
_hashed, _erasable, _columns = itemgetter(*HASHED), itemgetter(*ERASABLE), itemgetter(*COLUMNS)
SETTLES = ("call.settle", "draft.settle")
_APPEND = f"insert into audit ({', '.join(COLUMNS)}) values ({', '.join('?' * len(COLUMNS))})"

# How a settle names its admit: by its number or, until it has one, by its content digest.
RowName = int | str

# `repr` is for a blob written into a text column by hand, which must fail as an edit and not as a crash.
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode


@dataclass(frozen=True)
class Actor:
    """Who did something, and over which transport: `stdio`, `http`, or `local` for a command."""

    name: str | None
    transport: str


def digest(value: object) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()


def content_digest(row: Row) -> str:
    return digest(_erasable(row))


def row_hash(previous_hash: str, row: Row) -> str:
    return digest([previous_hash, *_hashed(row)])


def head(tx: Transaction) -> Row:
    """Return the `seq` and `hash` of the last row."""
    return tx.one("select seq, hash from audit order by seq desc limit 1") or {"seq": 0, "hash": FIRST_HASH}


def record(
    tx: Transaction,
    event: str,
    actor: Actor,
    now: float,
    *,
    workspace: str | None = None,
    grant_id: str | None = None,
    ticket: str | None = None,
    tool: str | None = None,
    arguments: object = None,
    decision: str | None = None,
    reason: str | None = None,
    outcome: str | None = None,
    result_digest: str | None = None,
    detail: Json | None = None,
) -> RowName:
    """Add a row, in the transaction that makes the change."""
    if workspace is None:  # no workspace's purge would reach them
        ticket = arguments = None
    row: Row = {
        "at": to_iso(now),
        "event": event,
        "who": actor.name,
        "workspace": workspace,
        "grant_id": grant_id,
        "transport": actor.transport,
        "tool": tool,
        "decision": decision,
        "reason": reason,
        "outcome": outcome,
        "result_digest": result_digest,
        "detail": json.dumps(detail or {}, sort_keys=True),
        "ticket": ticket,
        "arguments": None if arguments is None else json.dumps(arguments)[:MAX_ARGUMENT_CHARACTERS],
        "salt": secrets.token_hex(16),
    }
    row["content_digest"] = content_digest(row)
    if not tx.holds_default_lock:
        tx.insert("audit_waiting", row)
        return str(row["content_digest"])
    while tx.dialect == "postgres" and seal(tx):
        pass
    _append(tx, head(tx), [row])
    return int(row["seq"])


def seal(tx: Transaction) -> int:
    """Move the oldest waiting rows to the chain, and count them. Hold the sealing lock or the default one."""
    rows = tx.all(f"select * from audit_waiting order by number limit {SEALED_AT_ONCE}")
    if rows:
        last = head(tx)
        _number_admits(tx, last["seq"], rows)
        _append(tx, last, rows)
        # By name, not by range: a row with a lower number may have been committed since.
        tx.send("delete from audit_waiting where number = any(?)", [row["number"] for row in rows])
    return len(rows)


def _append(tx: Transaction, last: Row, rows: list[Row]) -> None:
    for row in rows:
        row["seq"] = last["seq"] + 1
        row["hash"] = row_hash(last["hash"], row)
        last = row
    tx.execute_many(_APPEND, map(_columns, rows))


def _number_admits(tx: Transaction, last_seq: int, rows: list[Row]) -> None:
    """Give each settle row its admit row's number. That row is recent, so search back from the end."""
    numbers = {row["content_digest"]: seq for seq, row in enumerate(rows, last_seq + 1)}
    settles = [(row, json.loads(row["detail"])) for row in rows if row["event"] in SETTLES]
    earlier = "select content_digest, seq from audit where seq > ? and seq <= ? and content_digest = any(?)"
    for end in range(last_seq, 0, -2000):
        if not (missing := [detail["admit"] for _, detail in settles if detail["admit"] not in numbers]):
            break
        numbers |= {row["content_digest"]: row["seq"] for row in tx.all(earlier, end - 2000, end, missing)}
    for row, detail in settles:
        row["detail"] = json.dumps(detail | {"admit": numbers.get(detail["admit"])}, sort_keys=True)
