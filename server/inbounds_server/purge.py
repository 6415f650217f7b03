"""Erase a customer's data from the server, and keep what was erased or revoked so when a backup is restored.

A purge removes tickets, arguments, kept results, private skills and private pages. No audit row or grant is
deleted. The chain needs every row, and a grant's is what stops its task from being opened afresh, or its
workspace key from being renewed early.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, sleep

from inbounds_common.contract.grants import Purged, PurgeRequest
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, NoStore, Row, Transaction
from inbounds_common.database.stores import open_database, stray_copies
from inbounds_common.times import from_iso, to_iso
from inbounds_server.audit.log import Checkpoint, Filter, catch_up, where
from inbounds_server.core import grants, keys
from inbounds_server.core.audit_log import Actor, head, record
from inbounds_server.core.store import open_store
from inbounds_server.search.shelves import private_pages
from inbounds_server.settings import ServerSettings
from inbounds_server.skills import registry

BATCH = 250
# For each table: its key, and the statement that erases rows.
_ERASURES = {
    "grants": ("number", "update grants set ticket = null, ticket_text = null, ticket_sender = null"),
    "kept_calls": ("number", "delete from kept_calls"),
    "audit": ("seq", "update audit set ticket = null, arguments = null, salt = null"),
}


def purge_server(settings: ServerSettings, actor: Actor, request: PurgeRequest) -> Purged:
    """Remove what the request names or, for a preview, count it. This blocks until it is done."""
    done, whole, is_real = Purged(), request.whole_workspace, not request.preview
    configured = {source.workspace for source in settings.docs if source.workspace}

    def rewrite(db: Database) -> None:
        if is_real and request.rewrite and (why := db.rewrite()):
            done.left.append(why)

    with suppress(NoStore), open_store(settings.storage, create=False) as db:
        db.migrate("skills", registry.MIGRATIONS)
        done = purge_store(db, actor, request)
        if whole:
            with db.writing() as tx:
                done.skills = registry.count_private(tx, whole)
                if is_real:
                    registry.purge_workspace(tx, actor, whole)
        if request.preview:
            done.known_workspaces |= known_workspaces(db, request.workspace)
        rewrite(db)
    if whole:
        # Even before the first sync, the index must remember the purge.
        create = is_real and whole in configured
        with suppress(NoStore), open_database(settings.storage, "docs", create=create) as docs:
            done.pages = private_pages(docs, settings.docs, whole, erase=is_real)
            done.known_workspaces |= {whole} if done.pages else set()
            rewrite(docs)
    done.known_workspaces |= configured
    done.left += stray_copies(settings.storage)
    return done


def purge_store(db: Database, actor: Actor, request: PurgeRequest) -> Purged:
    """Erase or count what the request names. If cut short, the log still verifies, and a second run does the rest."""
    workspace, before, grant = request.workspace, request.before, request.grant
    until = None if before is None else to_iso(before)
    # Verification reads a purge row with this same filter.
    rows, row_values = Filter(workspace_or_none=workspace, until=until, grant=grant).to_sql()
    rows += " and (ticket is not null or arguments is not null)"
    opened, values = where({"workspace = ?": workspace, "opened_at < ?": before, "id = ?": grant})
    kept, _ = where({"workspace = ?": workspace, "at < ?": before, "grant_id = ?": grant})
    catch_up(db)
    if not request.preview:
        with db.writing() as tx:
            # Evidence is numbered by counting kept results, so a grant that lost some would reuse E1.
            has_evidence = f"id in (select grant_id from kept_calls where {kept})"
            _close_grants(tx, actor, "its evidence was purged", has_evidence, *values)
            # An older version kept the arguments of refusals with no workspace. They could be anyone's, so they go too.
            detail = {"before": until, "no_workspace": True, "asked_at": request.asked_at}
            own_row = record(tx, "purge", actor, tx.now(), workspace=workspace, grant_id=grant, detail=detail)
        rows += f" and seq < {own_row}"
    erase = _count if request.preview else _erase
    return Purged(
        # Grants go first, since each new row about a grant copies its ticket.
        grants=erase(db, "grants", f"{opened} and (ticket is not null or ticket_text is not null)", values),
        kept_calls=erase(db, "kept_calls", kept, values),
        audit_rows=erase(db, "audit", rows, row_values),
    )


def known_workspaces(db: Database, wanted: str | None) -> set[str]:
    """Return the workspaces with a grant or a key. The log is slow, so it is searched only for `wanted`."""
    with db.reading() as tx:
        named = tx.all("select distinct workspace from grants")
        named += tx.all("select workspace from audit where workspace = ? limit 1", wanted) if wanted else []
        listed = tx.all("select distinct workspaces from keys where kind != 'grant'")
    return {row["workspace"] for row in named}.union(*(json.loads(key["workspaces"]) for key in listed))


def _count(db: Database, table: str, condition: str, values: Sequence[object]) -> int:
    with db.reading() as tx:
        return int(tx.all(f"select count(*) as n from {table} where {condition}", *values)[0]["n"])


def _erase(db: Database, table: str, condition: str, values: Sequence[object]) -> int:
    """Erase in batches. The search holds no lock, and after each batch other writers get equal time."""
    key, statement = _ERASURES[table]
    count = last = 0
    search = f"select {key} from {table} where {key} > ? and {condition} order by {key} limit {BATCH}"
    while True:
        with db.reading() as tx:
            found = [row[key] for row in tx.all(search, last, *values)]
        if not found:
            return count
        with db.writing() as tx:
            locked_at = monotonic()
            count += tx.execute(f"{statement} where {key} in ({', '.join('?' * len(found))})", *found)
        sleep(monotonic() - locked_at)
        last = found[-1]


@dataclass(frozen=True)
class Replaced:
    """What could still be read from the store that the backup replaces."""

    knows_all: bool = False  # whether it went on from the backup, and so saw all that happened since
    head: Row | None = None
    keys: list[Row] = field(default_factory=list)
    leavers: list[Row] = field(default_factory=list)
    purges: list[PurgeRequest] = field(default_factory=list)
    in_doubt: set[str] = field(default_factory=set)  # keys that an earlier restore revoked only to be safe

    @classmethod
    def read(cls, tx: Transaction, backup: Checkpoint | None) -> "Replaced":
        sql = "select 1 from audit where seq = ? and hash = ?"
        restores = tx.all("select detail from audit where event = 'store.restore'")
        return cls(
            in_doubt={key for row in restores for key in json.loads(row["detail"]).get("in_doubt", ())},
            knows_all=bool(backup and tx.one(sql, backup.seq, backup.hash)),
            head=head(tx),
            keys=tx.all("select * from keys where kind != 'grant'"),
            leavers=tx.all("select * from leavers") if "leavers" in tx.tables() else [],
            purges=[_request_of(row) for row in tx.all("select * from audit where event = 'purge'")],
        )


def make_safe(
    tx: Transaction, actor: Actor, replaced: Replaced, backup: Json, *, keep_keys: bool
) -> tuple[int, int]:
    """Close the open grants. Revoke the keys that had been revoked and those that may have been, and count each."""
    live = {key["id"] for key in tx.all("select id from keys where revoked_at is null and kind != 'grant'")}
    certain = live & {key["id"] for key in replaced.keys if key["revoked_at"] is not None} - replaced.in_doubt
    in_doubt = set() if keep_keys else live & replaced.in_doubt if replaced.knows_all else live - certain
    detail = {"backup": backup, "replaced": replaced.head, "in_doubt": sorted(in_doubt)}
    record(tx, "store.restore", actor, tx.now(), detail=detail)
    # Their attempts may have been spent since, or a denial met.
    _close_grants(tx, actor, "the store was restored from a backup")
    for key_id in sorted(certain | in_doubt):
        keys.revoke(tx, actor, key_id)
    ends = [(key["expires_at"], key["id"]) for key in replaced.keys if key.get("expires_at")]
    tx.execute_many("update keys set expires_at = ? where id = ?", ends)  # a rotation brings them forward
    for leaver in replaced.leavers:
        keys.end_logins(tx, leaver["name"], max(leaver["left_at"], keys.left_at(tx, leaver["name"]) or 0))
    return len(certain), len(in_doubt)


def _close_grants(tx: Transaction, actor: Actor, why: str, condition: str = "true", *values: object) -> None:
    is_open = "standing = 'open' and coalesce(deadline, lapses_at) > ?"
    for row in tx.all(f"select * from grants where {is_open} and {condition}", tx.now(), *values):
        grants.close(tx, actor, grants.from_row(row), why)


def _request_of(purge: Row) -> PurgeRequest:
    terms = json.loads(purge["detail"])
    return PurgeRequest(
        workspace=purge["workspace"],
        before=terms["before"] and from_iso(terms["before"]),
        grant=purge["grant_id"],
        asked_at=terms.get("asked_at") or from_iso(purge["at"]),
    )
