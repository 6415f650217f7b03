"""Decide which process works on which task.

The unfinished rows of the ledger are the queue, on SQLite and on PostgreSQL alike. Every process that
works on a task holds a short lease on it, and renews it from a thread. A task whose lease has run out is
free. A wrong guess only wastes work, since the ledger refuses the writes of whoever was superseded.
"""

import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from inbounds_client.state import ledger
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks.waiting import REPEATED
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError

LEASE_SECONDS = 3
HEARTBEAT_SECONDS = 0.5
_STUCK_SECONDS = 60  # a task this far past its deadline is stuck, and its lease is not renewed


def is_held(task: TaskRow, now: float) -> bool:
    return task.status != "done" and task.holder is not None and task.free_at > now


def still_held(db: Database, tasks: Sequence[TaskRow]) -> set[str]:
    """Return the ids of tasks whose holder is alive, after waiting for each lease to be renewed or end."""
    watched, alive = {task.id: task.free_at for task in tasks if task.holder}, set[str]()
    while watched.keys() - alive:
        time.sleep(HEARTBEAT_SECONDS / 5)
        with db.reading() as tx:
            leased = ledger.select(tx, "status in ('queued', 'running') and holder is not null")
            held = [task for task in leased if task.id in watched and is_held(task, tx.now())]
        alive |= {task.id for task in held if task.free_at != watched[task.id]}
        watched = {task.id: task.free_at for task in held}
    return alive


class Claims:
    """One runtime's leases."""

    def __init__(self, db: Database) -> None:
        self.name = str(uuid.uuid4())
        self._db = db
        self._kept: list[str] = []
        self._last_served = ""

    def hold(self, tx: Transaction, task_id: str, *, force: bool = False) -> bool:
        """Lease one task. Returns False if another process holds it, unless `force` takes it from them."""
        now = tx.now()
        sql = """update tasks set holder = ?, free_at = ?
            where id = ? and (? or holder is null or holder = ? or free_at <= ?)"""
        return bool(tx.execute(sql, self.name, now + LEASE_SECONDS, task_id, force, self.name, now))

    def take_abandoned(self, tx: Transaction) -> TaskRow | None:
        """Lease a task whose clock runs, and whose holder is gone."""
        return self._take(tx, "status = 'running'")

    def take_in_turn(self, tx: Transaction, but: str = "") -> TaskRow | None:
        """Lease a queued task. Workspaces take turns, so that one long queue delays no other."""
        may_start = """status = 'queued' and workspace > ? and workspace != ? and dismissed = 0
            and coalesce(not_before, 0) <= ? and coalesce(waits_for, '') != ?"""
        for after in dict.fromkeys((self._last_served, "")):
            if task := self._take(tx, may_start, after, but, tx.now(), REPEATED):
                self._last_served = str(task.workspace)
                return task
        return None

    def postpone(self, tx: Transaction, task_id: str, seconds: float) -> None:
        """Give a task back. It goes to the end of its workspace's queue, and waits at least so many seconds."""
        sql = "update tasks set holder = null, free_at = ? where id = ? and holder = ?"
        tx.execute(sql, tx.now() + seconds, task_id, self.name)

    @contextmanager
    def keeping(self, task_id: str) -> Iterator[None]:
        """Keep a task's lease for as long as the block runs."""
        self._kept.append(task_id)
        try:
            yield
        finally:
            self._kept.remove(task_id)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Renew the leases from a thread, so that a program whose event loop is busy still counts as alive."""
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(HEARTBEAT_SECONDS):
                if kept := sorted(self._kept):
                    with suppress(StoreError):  # the tasks meet it too, and report it
                        self._renew(kept)

        thread = threading.Thread(target=beat, name="inbounds-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(LEASE_SECONDS)

    def _renew(self, task_ids: list[str]) -> None:
        sql = "update tasks set free_at = ? where id = ? and holder = ? and coalesce(deadline, ?) > ?"
        with self._db.writing(f"heartbeat {self.name}") as tx:
            now = tx.now()
            rows = [(now + LEASE_SECONDS, id, self.name, now, now - _STUCK_SECONDS) for id in task_ids]
            tx.execute_many(sql, rows)

    def _take(self, tx: Transaction, condition: str, *values: object) -> TaskRow | None:
        skipping = "for update skip locked" if tx.dialect == "postgres" else ""  # SQLite has one writer
        in_turn = f"{condition} and free_at <= ? order by workspace, free_at, number limit 1 {skipping}"
        for task in ledger.select(tx, in_turn, *values, tx.now()):
            self.hold(tx, task.id, force=True)
            return task
        return None
