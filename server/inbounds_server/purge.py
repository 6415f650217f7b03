"""Purge what the server holds: its store, private skills and the index of private pages."""

import json
from contextlib import ExitStack, suppress
from time import monotonic, sleep

from inbounds_common.contract.grants import Purged, PurgeRequest
from inbounds_common.database import Database, NoStore, Transaction
from inbounds_common.database.stores import open_database, stray_copies
from inbounds_common.times import to_iso
from inbounds_server.audit.log import Filter, catch_up
from inbounds_server.core import grants
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.store import open_store
from inbounds_server.search.shelves import private_pages
from inbounds_server.settings import ServerSettings
from inbounds_server.skills import registry


def purge_server(settings: ServerSettings, actor: Actor, request: PurgeRequest) -> Purged:
    """Remove what the request names or, for a preview, count it. This blocks until it is done."""
    done, whole = Purged(), request.whole_workspace
    configured = {source.workspace for source in settings.docs if source.workspace}
    with ExitStack() as stack:
        stores = []
        with suppress(NoStore):
            stores.append(db := stack.enter_context(open_store(settings.storage, create=False)))
            db.migrate("skills", registry.MIGRATIONS)
            if request.preview:
                done = preview(db, request)
                done.known_workspaces |= known_workspaces(db, request.workspace)
            else:
                done = purge(db, actor, request)
            if whole:
                with db.writing() as tx:
                    done.skills = registry.count_private(tx, whole)
                    if not request.preview:
                        registry.purge_workspace(tx, actor, whole)
        if whole:
            with suppress(NoStore):
                # Even before the first sync, the index must remember the purge.
                create = whole in configured and not request.preview
                stores.append(
                    docs := stack.enter_context(open_database(settings.storage, "docs", create=create))
                )
                done.pages = private_pages(docs, settings.docs, whole, erase=not request.preview)
            if done.pages:
                done.known_workspaces.add(whole)
        if request.rewrite and not request.preview:
            done.left = [why for db in stores if (why := db.rewrite())]
    done.known_workspaces |= configured
    done.left += stray_copies(settings.storage)
    return done


BATCH = 250
Condition = tuple[str, list[object]]


def purge(db: Database, actor: Actor, request: PurgeRequest) -> Purged:
    """Erase what the request names. If it is cut short, the log still verifies, and a second run does the rest."""
    chosen, until = _chosen(request), None if request.before is None else to_iso(request.before)
    with db.writing() as tx:
        _close_live_grants(tx, actor, chosen["kept_calls"])
        # An older version kept the arguments of refusals with no workspace. They could be anyone's, so they go too.
        detail = {"before": until, "no_workspace": True, "asked_at": request.asked_at}
        own_row = record(
            tx, "purge", actor, tx.now(), workspace=request.workspace, grant_id=request.grant, detail=detail
        )
    # Grants go first, since each new row about a grant copies its ticket.
    blank = "update grants set ticket = null, ticket_text = null, ticket_sender = null"
    blanked = _erase(db, "grants", "number", blank, chosen["grants"])
    kept = _erase(db, "kept_calls", "number", "delete from kept_calls", chosen["kept_calls"])
    condition, values = chosen["audit"]
    blank = "update audit set ticket = null, arguments = null, salt = null"
    rows = _erase(db, "audit", "seq", blank, (f"{condition} and seq < ?", [*values, own_row]))
    return Purged(audit_rows=rows, grants=blanked, kept_calls=kept)


def preview(db: Database, request: PurgeRequest) -> Purged:
    catch_up(db)
    with db.reading() as tx:
        rows, opened, kept = [
            tx.all(f"select count(*) as n from {table} where {condition}", *values)[0]["n"]
            for table, (condition, values) in _chosen(request).items()
        ]
    return Purged(audit_rows=rows, grants=opened, kept_calls=kept)


def known_workspaces(db: Database, wanted: str | None) -> set[str]:
    """Return the workspaces with a grant or a key. The log is slow, so it is searched only for `wanted`."""
    with db.reading() as tx:
        named = tx.all("select distinct workspace from grants")
        named += tx.all("select workspace from audit where workspace = ? limit 1", wanted) if wanted else []
        keys = tx.all("select distinct workspaces from keys where kind != 'grant'")
    return {row["workspace"] for row in named}.union(*(json.loads(key["workspaces"]) for key in keys))


def _chosen(request: PurgeRequest) -> dict[str, Condition]:
    workspace, before, grant = request.workspace, request.before, request.grant

    def of_table(time_column: str, grant_column: str) -> Condition:
        conditions = {"workspace = ?": workspace, f"{time_column} < ?": before, f"{grant_column} = ?": grant}
        given = {sql: value for sql, value in conditions.items() if value is not None}
        return " and ".join(given) or "true", [*given.values()]

    # Verification reads a purge row with this same filter.
    until = None if before is None else to_iso(before)
    rows, values = Filter(workspace_or_none=workspace, until=until, grant=grant).to_sql()
    opened, opened_values = of_table("opened_at", "id")
    return {
        "audit": (f"{rows} and (ticket is not null or arguments is not null)", [*values]),
        "grants": (f"{opened} and (ticket is not null or ticket_text is not null)", opened_values),
        "kept_calls": of_table("at", "grant_id"),
    }


def _close_live_grants(tx: Transaction, actor: Actor, kept_calls: Condition) -> None:
    """Close open grants: evidence is numbered by counting kept results, so they would reuse E1."""
    condition, values = kept_calls
    sql = f"""select * from grants where standing = 'open' and coalesce(deadline, lapses_at) > ?
        and id in (select grant_id from kept_calls where {condition})"""
    for row in tx.all(sql, tx.now(), *values):
        grants.close(tx, actor, grants.from_row(row), "its evidence was purged")


def _erase(db: Database, table: str, key: str, statement: str, chosen: Condition) -> int:
    """Erase in batches. The search holds no lock, and after each batch other writers get equal time."""
    condition, values = chosen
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
