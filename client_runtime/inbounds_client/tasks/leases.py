"""What workers note about the tasks that they were given, and the queue that this makes of a SQLite ledger."""

from collections.abc import Sequence
from typing import Protocol

from inbounds_client.state.ledger import Superseded
from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Transaction

MIGRATIONS = [
    [
        # epoch: the last that a worker took. due: when SQLite delivers it again; PgQueuer has its own.
        """create table leases (
            task_id text primary key references tasks (id) on delete cascade,
            epoch integer,
            failures integer not null default 0,
            due double precision not null default 0
        )"""
    ]
]

LEASE_SECONDS = 3
_SECONDS_TO_LOOK_AGAIN = 30  # since a person may start a task that is held back
# `run` and `resume` show no sign of life, so only the clock says that they are gone.
_SECONDS_TO_CLAIM, _SECONDS_TO_FINISH = 60, 5
ABANDONED_AT = f"coalesce(deadline, created_at + {_SECONDS_TO_CLAIM}) + {_SECONDS_TO_FINISH}"


class Queue(Protocol):
    """Tasks go by their ids. One that is taken, and then neither kept nor removed, is delivered again."""

    def take(self, tx: Transaction, workspace: str, most: int) -> list[str]: ...

    def take_lapsed(self, tx: Transaction, most: int) -> list[str]:
        """Those whose worker is gone."""

    def keep(self, tx: Transaction, task_ids: Sequence[str]) -> None: ...

    def postpone(self, tx: Transaction, task_id: str, seconds: float) -> None: ...

    def remove(self, tx: Transaction, task_id: str) -> None: ...


class WaitingRows:
    """The unfinished rows of the ledger are the queue. It relies on SQLite's having one writer at a time."""

    def take(self, tx: Transaction, workspace: str, most: int) -> list[str]:
        return self._lease(tx, "workspace = ? and status = 'queued' and coalesce(due, 0)", most, workspace)

    def take_lapsed(self, tx: Transaction, most: int) -> list[str]:
        return self._lease(tx, f"status = 'running' and coalesce(due, {ABANDONED_AT})", most)

    def keep(self, tx: Transaction, task_ids: Sequence[str]) -> None:
        for task_id in task_ids:
            self.postpone(tx, task_id, LEASE_SECONDS)

    def postpone(self, tx: Transaction, task_id: str, seconds: float) -> None:
        tx.execute("update leases set due = ? where task_id = ?", tx.now() + seconds, task_id)

    def remove(self, tx: Transaction, task_id: str) -> None:
        forget(tx, task_id)

    def _lease(self, tx: Transaction, due_at: str, most: int, *values: object) -> list[str]:
        find = f"select id from tasks left join leases on task_id = id where {due_at} <= ? order by number limit ?"
        task_ids = [row["id"] for row in tx.all(find, *values, tx.now(), most)]
        for task_id in task_ids:
            tx.execute("insert into leases (task_id) values (?) on conflict do nothing", task_id)
        self.keep(tx, task_ids)
        return task_ids


def free_at(tx: Transaction, task_id: str) -> float:
    """Until then, the task is held back, or a process that is no worker may still be at work on it."""
    if row := tx.one("select not_before from tasks where id = ? and status = 'queued'", task_id):
        return min(row["not_before"] or 0, tx.now() + _SECONDS_TO_LOOK_AGAIN)
    sql = f"""select {ABANDONED_AT} as free_at from tasks left join leases on task_id = id
        where id = ? and status = 'running' and tasks.epoch > coalesce(leases.epoch, -1)"""
    row = tx.one(sql, task_id)
    return row["free_at"] if row else 0


def reserve(tx: Transaction, task: TaskRow) -> None:
    """Says that the task's next epoch is a worker's."""
    if not tx.one("select 1 from tasks where id = ? and epoch = ?", task.id, task.epoch):
        raise Superseded(f"Another process has taken {task.name} over.")
    sql = """insert into leases (task_id, epoch) values (?, ?)
        on conflict (task_id) do update set epoch = excluded.epoch"""
    tx.execute(sql, task.id, task.epoch + 1)


def count_failure(tx: Transaction, task_id: str) -> int:
    sql = """insert into leases (task_id, failures) values (?, 1)
        on conflict (task_id) do update set failures = leases.failures + 1"""
    tx.execute(sql, task_id)
    return int(tx.all("select failures from leases where task_id = ?", task_id)[0]["failures"])


def forget(tx: Transaction, task_id: str) -> None:
    tx.execute("delete from leases where task_id = ?", task_id)
