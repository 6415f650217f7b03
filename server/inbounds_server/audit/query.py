"""Read the stored audit log: all of it in order, or the rows that match a filter."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from inbounds_common.contract.grants import EVERY_WORKSPACE
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Row, Transaction
from inbounds_server.audit.sealing import catch_up
from inbounds_server.core.audit_log import COLUMNS, SETTLES
from inbounds_server.core.grants import VIA

PAGE = 1000
_SELECT = f"select {', '.join(COLUMNS)} from audit"
# Both names in `dana via desk`, and the user in `local:dana`, which is how a command is recorded.
_NAMES = f"'{VIA}' || replace(who, 'local:', '') || '{VIA}'"

_DATA_OF = f"""(workspace in (?, '{EVERY_WORKSPACE}') or event not in ('call.settle', 'skill.read')
    and grant_id in (select grant_id from audit where workspace = ?))"""


def all_rows(db: Database, after: int | None = None) -> Iterator[Row]:
    """Yield rows in short transactions, so that a slow reader never makes the write-ahead log grow. It
    reads on to the newest row. A purge is recorded before it erases, so whoever has seen an erased row
    goes on to see the row that explains it."""
    catch_up(db)
    where, values = ("", []) if after is None else ("where seq > ?", [after])
    while True:
        with db.reading() as tx:
            rows = tx.all(f"{_SELECT} {where} order by seq limit {PAGE}", *values)
        yield from rows
        if len(rows) < PAGE:
            return
        where, values = "where seq > ?", [rows[-1]["seq"]]


@dataclass(frozen=True)
class Filter:
    """Conditions that a row must all meet. Times are in the format of `to_iso`."""

    who: str | None = None
    workspace: str | None = None
    ticket: str | None = None
    grant: str | None = None
    outcome: str | None = None
    since: str | None = None
    until: str | None = None
    workspace_or_none: str | None = None
    data_of: str | None = None  # a workspace, with rows about all, and about tasks that became its own

    def to_sql(self) -> tuple[str, list[str]]:
        conditions = {
            f"(who = ? or replace({_NAMES}, '{VIA}' || ? || '{VIA}', '') != {_NAMES})": self.who,
            "workspace = ?": self.workspace,
            # As whole words, since a task's grant has both the task's name and the help desk's id.
            "replace(' ' || ticket || ' ', ' ' || ? || ' ', '') != ' ' || ticket || ' '": self.ticket,
            "(workspace = ? or workspace is null)": self.workspace_or_none,
            _DATA_OF: self.data_of,
            "grant_id = ?": self.grant,
            "lower(?) in (lower(outcome), decision)": self.outcome,
            "at >= ?": self.since,
            "at < ?": self.until,
        }
        given = {sql: value for sql, value in conditions.items() if value is not None}
        return " and ".join(given) or "true", [
            value for sql, value in given.items() for _ in range(sql.count("?"))
        ]


def newest(db: Database, matching: Filter, limit: int, events: str = "true") -> list[Json]:
    """Return the last `limit` matches, oldest first, with their JSON columns decoded."""
    catch_up(db)
    condition, values = matching.to_sql()
    with db.reading() as tx:
        rows = tx.all(f"{_SELECT} where {events} and {condition} order by seq desc limit ?", *values, limit)
        return [_for_people(tx, row) for row in reversed(rows)]


def _for_people(tx: Transaction, row: Row) -> Json:
    if row["event"] in SETTLES:  # whoever looks for denials wants to see what was asked for
        with suppress(LookupError, TypeError, ValueError):
            admitted_in = int(json.loads(row["detail"])["admit"])
            row |= tx.all("select arguments from audit where seq = ?", admitted_in)[0]
    for column in ("arguments", "detail"):
        with suppress(TypeError, ValueError, RecursionError):  # absent, or cut short: shown as stored
            row[column] = json.loads(row[column], parse_constant=str)
    row["purged"] = row.pop("salt") is None
    del row["content_digest"]
    return row
