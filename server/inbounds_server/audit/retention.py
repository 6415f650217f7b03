"""Erasing customers' words from the server's store: tickets, arguments and kept results.

No audit row or grant is deleted. The chain needs every row, and a grant's is what stops its task from being
opened afresh, or its workspace key from being renewed early.
"""

import json
from dataclasses import dataclass
from time import monotonic, sleep

from inbounds_common.database import Database, Transaction
from inbounds_common.times import to_iso
from inbounds_server.audit.query import Filter
from inbounds_server.audit.sealing import catch_up
from inbounds_server.core import grants
from inbounds_server.core.audit_log import Actor, record

BATCH = 250
Condition = tuple[str, list[object]]


@dataclass(frozen=True)
class Erased:
    audit_rows: int
    grants: int
    kept_calls: int = 0


def purge(
    db: Database, actor: Actor, *, workspace: str | None, before: float | None, grant: str | None = None
) -> Erased:
    """Blocks. If it is cut short, the log still verifies, and running it again does the rest."""
    chosen = _chosen(workspace, before, grant)
    with db.writing() as tx:
        _close_live_grants(tx, actor, chosen["kept_calls"])
        # An older version kept the arguments of refusals with no workspace. They could be anyone's, so they go too.
        detail = {"before": None if before is None else to_iso(before), "no_workspace": True}
        own_row = record(tx, "purge", actor, tx.now(), workspace=workspace, grant_id=grant, detail=detail)
    # Grants go first, since each new row about a grant copies its ticket.
    blanked = _erase(
        db,
        "grants",
        "number",
        "update grants set ticket = null, ticket_text = null, ticket_sender = null",
        chosen["grants"],
    )
    kept = _erase(db, "kept_calls", "number", "delete from kept_calls", chosen["kept_calls"])
    condition, values = chosen["audit"]
    blank = "update audit set ticket = null, arguments = null, salt = null"
    return Erased(
        _erase(db, "audit", "seq", blank, (f"{condition} and seq < ?", [*values, own_row])), blanked, kept
    )


def preview(db: Database, *, workspace: str | None, before: float | None) -> Erased:
    catch_up(db)
    with db.reading() as tx:
        counts = [
            tx.all(f"select count(*) as n from {table} where {condition}", *values)[0]["n"]
            for table, (condition, values) in _chosen(workspace, before).items()
        ]
    return Erased(*counts)


def known_workspaces(db: Database) -> set[str]:
    with db.reading() as tx:
        with_grants = {row["workspace"] for row in tx.all("select distinct workspace from grants")}
        keys = tx.all("select distinct workspaces from keys where kind != 'grant'")
    return with_grants.union(*(json.loads(key["workspaces"]) for key in keys))


def is_in_the_log(db: Database, workspace: str) -> bool:
    catch_up(db)
    with db.reading() as tx:
        return tx.one("select 1 from audit where workspace = ? limit 1", workspace) is not None


def _chosen(workspace: str | None, before: float | None, grant: str | None = None) -> dict[str, Condition]:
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
    """Evidence is numbered by counting what is kept, so one that went on would give E1 a second meaning."""
    condition, values = kept_calls
    sql = f"""select * from grants where standing = 'open' and coalesce(deadline, lapses_at) > ?
        and id in (select grant_id from kept_calls where {condition})"""
    for row in tx.all(sql, tx.now(), *values):
        grants.close(tx, actor, grants.from_row(row), "its evidence was purged")


def _erase(db: Database, table: str, key: str, statement: str, chosen: Condition) -> int:
    """The search holds no lock, and the lock is left free for as long as each batch held it."""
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
