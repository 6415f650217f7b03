"""Who works on a task. The unfinished rows of the ledger are the queue, on SQLite and on PostgreSQL alike.

Every process that works on a task holds a short lease on it, and renews it from a thread. A task whose lease has
run out is free. A wrong guess only wastes work, since the ledger refuses the writes of whoever was superseded.
"""

import threading
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import anyio

from inbounds_client.state import ledger
from inbounds_client.state.task_row import TaskRow
from inbounds_client.tasks.waiting import REPEATED
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError

LEASE_SECONDS = 3
HEARTBEAT_SECONDS = 0.5
_SECONDS_TO_FINISH = (
    60  # past its deadline. A holder that takes longer is stuck, and its lease is not renewed
)

_AFTER = "select min(workspace) from tasks where status = 'queued' and workspace >"
# It hops along an index, where `select distinct` would read every waiting task.
_WAITING_AFTER = f"""with recursive waiting (workspace) as (
        {_AFTER} ?
        union all
        select ({_AFTER} waiting.workspace) from waiting where workspace is not null
    ) select workspace from waiting where workspace is not null limit ?"""
_MAY_START = """status = 'queued' and workspace = ? and dismissed = 0
    and coalesce(not_before, 0) <= ? and coalesce(waits_for, '') != ?"""
_SPARE = 8  # more workspaces are asked than there is room for, since some have nothing that is due


def is_held(task: TaskRow, now: float) -> bool:
    return task.status != "done" and task.holder is not None and task.free_at > now


async def still_held(db: Database, tasks: Sequence[TaskRow]) -> set[str]:
    """Return the ids of those whose holder is alive. It waits until each lease is renewed or has run out."""
    watched, alive = {task.id: task.free_at for task in tasks if task.holder}, set[str]()
    while watched:
        rows, now = await db.read(lambda tx: (ledger.unfinished(tx, held=True), tx.now()))
        leases = {row.id: row.free_at for row in rows if row.id in watched and is_held(row, now)}
        alive |= {task_id for task_id, free_at in leases.items() if free_at != watched[task_id]}
        if watched := {task_id: free_at for task_id, free_at in leases.items() if task_id not in alive}:
            await anyio.sleep(HEARTBEAT_SECONDS / 5)
    return alive


class Claims:
    """One runtime's leases."""

    def __init__(self, db: Database) -> None:
        self.name = str(uuid.uuid4())
        self._db = db
        self._kept: Counter[str] = Counter()
        self._abandoned: set[str] = set()  # left unfinished, and not yet freed in the store
        self._last_served = ""

    def hold(self, tx: Transaction, task_id: str, *, force: bool = False) -> bool:
        """Lease one task. Returns False if another process holds it, unless `force` takes it from them."""
        free = "true" if force else "holder is null or holder = ? or free_at <= ?"
        sql = f"update tasks set holder = ?, free_at = ? where id = ? and ({free})"
        now = tx.now()
        return bool(
            tx.execute(sql, self.name, now + LEASE_SECONDS, task_id, *(() if force else (self.name, now)))
        )

    def take_abandoned(self, tx: Transaction, most: int) -> list[TaskRow]:
        """Lease tasks whose clock runs, and whose holder is gone."""
        return self._take(tx, most, "status = 'running'")

    def take_in_turn(self, tx: Transaction, most: int, but: str | None = None) -> list[TaskRow]:
        """Lease queued tasks. Workspaces take turns, so that a thousand of one never delay another's one."""
        names = [row["workspace"] for row in tx.all(_WAITING_AFTER, self._last_served, most + _SPARE)]
        if self._last_served and len(names) < most + _SPARE:
            names += [row["workspace"] for row in tx.all(_WAITING_AFTER, "", most + _SPARE - len(names))]
        waiting = deque(name for name in dict.fromkeys(names) if name != but)
        taken: list[TaskRow] = []
        while waiting and len(taken) < most:
            share = max(1, (most - len(taken)) // len(waiting))
            self._last_served = waiting.popleft()
            given = self._take(tx, share, _MAY_START, self._last_served, tx.now(), REPEATED)
            taken += given
            if len(given) == share:
                waiting.append(self._last_served)
        return taken

    def put_off(self, tx: Transaction, task_id: str, seconds: float, *, failed: bool = False) -> None:
        """Give a task back, for workers to take after so many seconds."""
        sql = (
            "update tasks set holder = null, free_at = ?, failures = failures + ? where id = ? and holder = ?"
        )
        tx.execute(sql, tx.now() + seconds, int(failed), task_id, self.name)

    @contextmanager
    def keeping(self, task_id: str) -> Iterator[None]:
        """Keep a task's lease for as long as the block runs."""
        self._kept[task_id] += 1
        try:
            yield
        except BaseException:
            self._abandoned.add(task_id)
            raise
        finally:
            self._kept[task_id] -= 1
            if not self._kept[task_id]:
                del self._kept[task_id]

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Renew the leases from a thread, so that a program whose event loop is busy still counts as alive."""
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(HEARTBEAT_SECONDS):
                self._renew()
            self._renew()

        thread = threading.Thread(target=beat, name="inbounds-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(LEASE_SECONDS)

    def _renew(self) -> None:
        kept = sorted(self._kept)
        abandoned = self._abandoned.difference(kept)
        if not (kept or abandoned):
            return
        with suppress(StoreError):  # the tasks meet it too, and report it
            with self._db.writing(f"heartbeat {self.name}") as tx:
                sql = "update tasks set free_at = ? where id = ? and holder = ? and coalesce(deadline, ?) > ?"
                now = tx.now()
                renewals = [
                    (now + LEASE_SECONDS, id, self.name, now, now - _SECONDS_TO_FINISH) for id in kept
                ]
                tx.execute_many(sql, renewals)
                for task_id in abandoned:
                    self.put_off(tx, task_id, 0)
            self._abandoned -= abandoned

    def _take(self, tx: Transaction, most: int, condition: str, *values: object) -> list[TaskRow]:
        skipping = "for update skip locked" if tx.dialect == "postgres" else ""  # SQLite has one writer
        sql = f"select * from tasks where {condition} and free_at <= ? order by number limit ? {skipping}"
        rows = [ledger.task_row(row) for row in tx.all(sql, *values, tx.now(), most)]
        for row in rows:
            self.hold(tx, row.id, force=True)
        return rows
