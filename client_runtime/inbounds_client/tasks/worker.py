"""A worker's loop. Each round renews the leases that it holds, and takes as many tasks as it has room for."""

import logging
import time
import uuid

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from inbounds_client.runtime.runtime import Runtime
from inbounds_client.tasks import holders, leases
from inbounds_client.tasks.delivery import Delivery
from inbounds_client.tasks.leases import LEASE_SECONDS, Queue, WaitingRows
from inbounds_client.tasks.outage import Outage
from inbounds_client.tasks.turns import Turns, only_workspace
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
HEARTBEAT_SECONDS = 0.5


async def work_queue(runtime: Runtime, *, concurrency: int, stop: anyio.Event) -> None:
    """Run queued tasks, and those whose worker is gone. Once `stop` is set, finish what is under way."""
    queue = await anyio.to_thread.run_sync(_open_queue, runtime.db)
    await _Worker(runtime, queue, concurrency, stop).run()


def _open_queue(db: Database) -> Queue:
    db.migrate("worker", leases.MIGRATIONS)
    with db.reading() as tx:
        if tx.dialect == "sqlite":
            return WaitingRows()
    from inbounds_client.tasks.pgqueue import PgQueue

    return PgQueue()


class _Worker:
    def __init__(self, runtime: Runtime, queue: Queue, concurrency: int, stop: anyio.Event) -> None:
        self._runtime, self._queue, self._stop = runtime, queue, stop
        self._concurrency = concurrency
        self._turns, self._outage = Turns(queue), Outage(runtime, log.warning)
        self._lock = f"worker {uuid.uuid4()}"
        self._busy = 0
        self._held: set[str] = set()
        self._slot_freed = anyio.Event()
        self._last_round = self._last_beat = self._take_from = time.monotonic()

    async def run(self) -> None:
        failing = False
        async with anyio.create_task_group() as group:
            while self._busy or not self._stop.is_set():
                self._slot_freed = anyio.Event()
                try:
                    await self._round(group)
                    failing = False
                except StoreError as error:
                    if not failing:
                        log.warning("Waiting for the store: %s", error)
                    failing = True
                with anyio.move_on_after(POLL_SECONDS):
                    await self._slot_freed.wait()

    async def _round(self, group: TaskGroup) -> None:
        held, room = sorted(self._held), self._concurrency - self._busy
        taken = await self._runtime.db.write(lambda tx: self._keep_and_take(tx, held, room), lock=self._lock)
        for task_id in [id_ for id_ in taken if id_ not in self._held]:
            self._held.add(task_id)
            self._busy += 1
            group.start_soon(self._handle, task_id)

    def _keep_and_take(self, tx: Transaction, held: list[str], room: int) -> list[str]:
        now = time.monotonic()
        # What kept this worker from the store may have kept the others too: let them renew first.
        if now - self._last_round > LEASE_SECONDS - 2 * HEARTBEAT_SECONDS:
            self._take_from = now + 2 * HEARTBEAT_SECONDS
        self._last_round = now
        if held and now - self._last_beat >= HEARTBEAT_SECONDS:
            self._queue.keep(tx, held)
            holders.beat(tx)
            self._last_beat = now
        if now < self._take_from or self._stop.is_set():
            return []
        # A task whose clock runs cannot wait for a slot, so takeovers may double the limit.
        taken = self._queue.take_lapsed(tx, max(0, room + self._concurrency))
        if room > len(taken):
            taken += self._turns.take(tx, room - len(taken))
        elif room == 0 and not taken and (hog := only_workspace(tx, held)):
            taken += self._turns.take(tx, 1, but=hog)  # while one workspace has every slot, there is one more
        return taken

    async def _handle(self, task_id: str) -> None:
        holding = True

        def let_go() -> None:
            nonlocal holding
            if holding:  # only once: the task may have been delivered here again since
                self._held.remove(task_id)
                holding = False

        try:
            await Delivery(self._runtime, self._queue, self._outage, task_id, let_go).handle()
        finally:
            let_go()
            self._busy -= 1
            self._slot_freed.set()
