"""A worker's loop: take as many tasks as there is room for, and run each or give it back."""

import logging
import time

import anyio
from anyio.abc import TaskGroup

from inbounds_client.state import ledger
from inbounds_client.state.ledger import Superseded
from inbounds_client.state.task_row import TaskRow
from inbounds_client.tasks import outages, waiting
from inbounds_client.tasks.claims import HEARTBEAT_SECONDS, LEASE_SECONDS
from inbounds_client.tasks.execute import CannotRun, OverCeiling, Runtime
from inbounds_client.tasks.pauses import Outage
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, StoreError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
PAUSE_SECONDS = 0.5
# The wait after each failure in turn, in which another worker may do better. The last is repeated.
RETRY_SECONDS = (1, 2, 4, 8, 15, 30, 60)


async def work_queue(runtime: Runtime, *, concurrency: int, stop: anyio.Event) -> None:
    """Run queued tasks, and those whose holder is gone. Once `stop` is set, finish what is under way."""
    async with anyio.create_task_group() as group:
        group.start_soon(_follow_outages, runtime)
        await _Worker(runtime, concurrency, stop).run()
        group.cancel_scope.cancel()


async def _follow_outages(runtime: Runtime) -> None:
    """Queue a new task for each that an outage ended, once that outage is over."""
    while True:
        try:
            task = await runtime.db.write(outages.next_to_check, "outages")
            if task and await outages.is_over(runtime, task):
                await outages.retry(runtime, task)
                continue
        except InboundsError:  # the store, the server or the model is out of this worker's reach
            pass
        except Exception:  # a bug, which must not end the worker
            log.exception("Looking for the end of an outage failed")
        await anyio.sleep(outages.CHECK_SECONDS / 2)


class _Worker:
    def __init__(self, runtime: Runtime, concurrency: int, stop: anyio.Event) -> None:
        self._runtime, self._claims, self._concurrency, self._stop = (
            runtime,
            runtime.claims,
            concurrency,
            stop,
        )
        self._outage = Outage(runtime, log.warning)
        self._busy: dict[str, TaskRow] = {}
        self._slot_freed = anyio.Event()
        self._last_round = self._take_from = time.monotonic()

    async def run(self) -> None:
        failing = False
        async with anyio.create_task_group() as group:
            while not self._stop.is_set():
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
        workspaces = [row.workspace for row in self._busy.values()]
        for row in await self._runtime.db.write(lambda tx: self._take(tx, workspaces), self._claims.name):
            if row.id not in self._busy:
                self._busy[row.id] = row
                group.start_soon(self._handle, row)

    def _take(self, tx: Transaction, busy: list[str | None]) -> list[TaskRow]:
        now, room = time.monotonic(), self._concurrency - len(busy)
        # What kept this worker from the store may have kept the others too: let them renew their leases first.
        if now - self._last_round > LEASE_SECONDS - 2 * HEARTBEAT_SECONDS:
            self._take_from = now + 2 * HEARTBEAT_SECONDS
        self._last_round = now
        if now < self._take_from or self._stop.is_set():
            return []
        # A task whose clock runs cannot wait for a slot, so takeovers may double the limit.
        taken = self._claims.take_abandoned(tx, max(0, room + self._concurrency))
        if room > len(taken):
            taken += self._claims.take_in_turn(tx, room - len(taken))
        elif room == 0 and not taken and len(set(busy)) == 1:
            taken += self._claims.take_in_turn(tx, 1, but=busy[0])  # no workspace ever has every slot
        return taken

    async def _handle(self, row: TaskRow) -> None:
        """Whatever fails here, the task stays in the queue."""
        try:
            with self._claims.keeping(row.id):
                await self._run_or_put_off(row)
        except (StoreError, Superseded) as error:
            log.warning("%s is left to others: %s", row.name, error)
        finally:
            del self._busy[row.id]
            self._slot_freed.set()

    async def _run_or_put_off(self, row: TaskRow) -> None:
        try:
            await self._run(row)
        except (StoreError, Superseded):
            raise
        except (ServerLost, OperatorRefused) as error:
            log.warning("%s waits: %s", row.name, error)
            await self._wait(row, waiting.SERVER, 0)
        except OverCeiling:
            await self._wait(row, waiting.CEILING)
        except CannotRun as error:
            log.warning("%s cannot run here: %s", row.name, error)
            await self._back_off(row)
        except Exception:  # a bug, which must not end the worker
            log.exception("%s failed", row.name)
            await self._back_off(row)

    async def _run(self, row: TaskRow) -> None:
        runtime, model = self._runtime, None
        if await runtime.needs_model(row):
            await runtime.check_access(row.workspace)
            model = await runtime.model_for(row)
        if row.deadline is None and (down := await self._what_is_down(row)):
            await self._wait(row, down)
        else:
            await runtime.work(row, model, by_worker=True)
            if row.waits_for in waiting.HOLD_UP_ALL:
                await runtime.db.write(lambda tx: waiting.tell_those_behind(tx, row, None))

    async def _what_is_down(self, row: TaskRow) -> str | None:
        if await self._outage.fault_of(row.setup.model):
            return waiting.MODEL
        pattern = self._runtime.settings.drafts.job_id_pattern
        return await self._runtime.db.read(lambda tx: outages.source_that_is_down(tx, row, pattern))

    async def _wait(self, row: TaskRow, what: str, pauses: int = 10) -> None:
        """Give the task back, for long enough that tasks which can run get past it."""

        def put_off(tx: Transaction) -> None:
            if ledger.find(tx, row.id).status == "queued":
                ledger.wait_for(tx, row, what)
            if what in waiting.HOLD_UP_ALL and row.waits_for != what:
                waiting.tell_those_behind(tx, row, what)
            self._claims.put_off(tx, row.id, pauses * PAUSE_SECONDS)

        await self._runtime.db.write(put_off)
        await anyio.sleep(PAUSE_SECONDS)  # in its slot, so that a long queue is not raced through

    async def _back_off(self, row: TaskRow) -> None:
        seconds = RETRY_SECONDS[min(row.failures, len(RETRY_SECONDS) - 1)]
        await self._runtime.db.write(
            lambda tx: self._claims.put_off(tx, row.id, seconds, failed=True), row.id
        )
