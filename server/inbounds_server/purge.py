"""Erase a customer's data from the server: tickets, arguments, kept results, private skills and private pages.

No audit row or grant is deleted. The chain needs every row, and a grant's is what stops its task from
being opened afresh, or its workspace key from being renewed early.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic, sleep

from inbounds_common.contract.grants import Purged, PurgeRequest
from inbounds_common.database import Database, NoStore
from inbounds_common.database.stores import open_database, stray_copies
from inbounds_common.times import to_iso
from inbounds_server.audit.log import Filter, catch_up
from inbounds_server.audit.restore import close_open_grants
from inbounds_server.core.audit_log import Actor, record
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
        create = (
            is_real and whole in configured
        )  # even before the first sync, the index must remember the purge
        with suppress(NoStore), open_database(settings.storage, "docs", create=create) as docs:
            done.pages = private_pages(docs, settings.docs, whole, erase=is_real)
            done.known_workspaces |= {whole} if done.pages else set()
            rewrite(docs)
    done.known_workspaces |= configured
    done.left += stray_copies(settings.storage)
    return done


def purge_store(db: Database, actor: Actor, request: PurgeRequest) -> Purged:
    """Erase or count what the request names. If cut short, the log still verifies, and a second run does the rest."""
    until = None if request.before is None else to_iso(request.before)
    # Verification reads a purge row with this same filter.
    rows, row_values = Filter(workspace_or_none=request.workspace, until=until, grant=request.grant).to_sql()
    opened, values = _condition(request, "opened_at", "id")
    kept, _ = _condition(request, "at", "grant_id")
    catch_up(db)
    if not request.preview:
        with db.writing() as tx:
            # Evidence is numbered by counting kept results, so a grant that lost some would reuse E1.
            has_evidence = f"id in (select grant_id from kept_calls where {kept})"
            close_open_grants(tx, actor, "its evidence was purged", has_evidence, *values)
            # An older version kept the arguments of refusals with no workspace. They could be anyone's, so they go too.
            detail = {"before": until, "no_workspace": True, "asked_at": request.asked_at}
            own_row = record(
                tx,
                "purge",
                actor,
                tx.now(),
                workspace=request.workspace,
                grant_id=request.grant,
                detail=detail,
            )
        rows += f" and seq < {own_row}"
    erase = _count if request.preview else _erase
    return Purged(
        # Grants go first, since each new row about a grant copies its ticket.
        grants=erase(db, "grants", f"{opened} and (ticket is not null or ticket_text is not null)", values),
        kept_calls=erase(db, "kept_calls", kept, values),
        audit_rows=erase(
            db, "audit", f"{rows} and (ticket is not null or arguments is not null)", row_values
        ),
    )


def known_workspaces(db: Database, wanted: str | None) -> set[str]:
    """Return the workspaces with a grant or a key. The log is slow, so it is searched only for `wanted`."""
    with db.reading() as tx:
        named = tx.all("select distinct workspace from grants")
        named += tx.all("select workspace from audit where workspace = ? limit 1", wanted) if wanted else []
        keys = tx.all("select distinct workspaces from keys where kind != 'grant'")
    return {row["workspace"] for row in named}.union(*(json.loads(key["workspaces"]) for key in keys))


def _condition(request: PurgeRequest, time: str, grant: str) -> tuple[str, list[object]]:
    """Return the request as SQL, for a table with these columns for the time and the grant."""
    conditions = {
        "workspace = ?": request.workspace,
        f"{time} < ?": request.before,
        f"{grant} = ?": request.grant,
    }
    given = {sql: value for sql, value in conditions.items() if value is not None}
    return " and ".join(given), [*given.values()]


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
