"""PgQueuer, which is part of the runtime's store on PostgreSQL: its `Queries`, in our transactions."""

import os
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from inbounds_common.database.database import Database, Row, Transaction

if TYPE_CHECKING:
    from pgqueuer import Queries

T = TypeVar("T")

PART = "pgqueuer"
# PgQueuer takes its names from these variables, and from any PGQUEUER_*. They would be another program's.
_VARIABLES = {"CHANNEL", "DB_SCHEMA", "DURABILITY", "FUNCTION", "TRIGGER", "WIDEN_ID"}
_VARIABLES |= {"QUEUE_STATUS_TYPE", "QUEUE_TABLE", "QUEUE_TABLE_LOG", "SCHEDULES_TABLE", "STATISTICS_TABLE"}


@dataclass
class _Driver:
    """As much of PgQueuer's `Driver` as `Queries` uses. It never waits, so it needs no event loop."""

    tx: Transaction

    async def fetch(self, query: str, *values: object) -> list[Row]:
        return self.tx.all(query, *values)

    async def execute(self, query: str, *values: object) -> str:
        return str(self.tx.execute(query, *values))


def ask(tx: Transaction, query: Callable[["Queries"], Coroutine[Any, Any, T]]) -> T:
    """Such as `ask(tx, lambda queries: queries.queue_size())`."""
    try:
        query(replace(_queries(), driver=cast("Any", _Driver(tx)))).send(None)
    except StopIteration as done:
        return cast("T", done.value)
    raise RuntimeError("PgQueuer waited for something other than its driver.")


def install(db: Database) -> None:
    _queries()  # now, since its import could outlast the silence that a transaction is allowed
    with db.reading() as tx:
        if tx.migrations_applied(PART) == 1:
            return
    with db.writing("migrations") as tx:
        if not tx.migrations_applied(PART):
            ask(tx, lambda queries: queries.install(create_schema=False))
            # Workers poll, since a lapsed lease announces nothing. Notices would only make commits wait in line.
            tx.migrate(PART, [["drop function fn_pgqueuer_changed cascade"]])


def entrypoint(workspace: str) -> str:
    """Each workspace has a line of its own, so that workers can serve them in turn."""
    return f"inbounds_task {workspace}"


def add_entries(tx: Transaction, task_ids: Sequence[str]) -> None:
    """A task that has an entry keeps it."""
    sql = "select id, workspace from tasks where id = any(?) order by number"
    for start in range(0, len(task_ids), 1000):
        _add(tx, tx.all(sql, list(task_ids[start : start + 1000])))


def _add(tx: Transaction, tasks: Sequence[Row]) -> None:
    lines, ids = [entrypoint(task["workspace"]) for task in tasks], [task["id"] for task in tasks]
    payloads = [task_id.encode() for task_id in ids]
    ask(tx, lambda queries: queries.enqueue(lines, payloads, [0] * len(ids), None, ids, on_conflict="skip"))


@cache
def _queries() -> "Queries":
    foreign = [
        name for name in os.environ if name.upper() in _VARIABLES or name.upper().startswith("PGQUEUER_")
    ]
    hidden = {name: os.environ.pop(name) for name in foreign}
    try:
        from pgqueuer import Queries

        return Queries(cast("Any", None))
    finally:
        os.environ.update(hidden)
