"""What a worker does with one task that its queue delivered."""

import logging
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.to_thread

from inbounds_client.model.protocol import Model
from inbounds_client.runtime.runtime import Runtime
from inbounds_client.runtime.task import Ending, Task
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.ledger import Superseded
from inbounds_client.state.packet import Packet
from inbounds_client.state.task_row import TaskRow
from inbounds_client.tasks import leases
from inbounds_client.tasks.leases import Queue
from inbounds_client.tasks.outage import Outage
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, StoreError

log = logging.getLogger(__name__)
T = TypeVar("T")

# The wait after each failure in turn, in which another worker may do better. The last is repeated.
RETRY_SECONDS = (1, 2, 4, 8, 15, 30, 60)
SERVER_PATIENCE = 2
PAUSE_SECONDS = 0.5


class CannotRun(Exception):
    """Not on this worker. Another may have the model or the workspace, so the task is never given up."""


class Delivery:
    """Unless the ledger says that the task is done or gone, it stays in the queue, whatever fails here."""

    def __init__(
        self, runtime: Runtime, queue: Queue, outage: Outage, task_id: str, let_go: Callable[[], None]
    ) -> None:
        self._runtime = runtime
        self._queue = queue
        self._outage = outage
        self._id = self._name = task_id
        self._losses = 0
        self._let_go = let_go  # ends the heartbeats, which would undo a postponement

    async def handle(self) -> None:
        try:
            await self._work_or_put_off()
        except InboundsError as error:  # the store failed, or another process has the task now
            log.warning("%s is left to others: %s", self._name, error)
        except Exception:
            log.exception("%s is left to others", self._name)

    async def _work_or_put_off(self) -> None:
        try:
            await self._work()
        except (StoreError, Superseded):
            raise
        except (ServerLost, OperatorRefused) as error:
            log.warning("%s waits: %s", self._name, error)
            await self._wait(PAUSE_SECONDS)
        except CannotRun as error:
            log.warning("%s cannot run here: %s", self._name, error)
            await self._back_off()
        except Exception:  # a bug, which must not end the worker
            log.exception("%s failed", self._name)
            await self._back_off()

    async def _work(self) -> None:
        row, now, free_at = await self._runtime.db.read(self._look_up)
        if row is None:
            await self._remove()
        elif now < free_at:
            await self._postpone(free_at - now)
        else:
            self._name = row.name
            has_time = row.deadline is None or now < row.deadline
            model = await self._prepare(row) if has_time else None
            if row.deadline is None and await self._outage.fault_of(row.setup.model):
                await self._wait(10 * PAUSE_SECONDS)  # long enough for tasks on other models to get past
            else:
                await self._run(row, model)

    def _look_up(self, tx: Transaction) -> tuple[TaskRow | None, float, float]:
        row = tx.one("select * from tasks where id = ? and status != 'done'", self._id)
        return None if row is None else ledger.task_row(row), tx.now(), leases.free_at(tx, self._id)

    async def _prepare(self, row: TaskRow) -> Model:
        """Before the task's clock starts, so that a server that is down, or a wrong key, costs no task."""
        try:
            with anyio.fail_after(SERVER_PATIENCE):
                operator = await self._runtime.operator.me()
        except TimeoutError:
            raise ServerLost(f"The server did not answer within {SERVER_PATIENCE} s.") from None
        if not operator.covers(row.workspace or ""):
            raise CannotRun(f"The operator {operator.name} has no access to its workspace.")
        try:  # in a thread, since an import can take longer than a lease
            return await anyio.to_thread.run_sync(self._runtime.models.get, row.setup.model)
        except Exception as error:  # only its type is kept: its text may hold a key
            detail = str(error) if isinstance(error, InboundsError) else f"It raised {type(error).__name__}."
            raise CannotRun(detail) from None

    async def _run(self, row: TaskRow, model: Model | None) -> None:
        task = await self._claim(row)
        ending = await self._runtime.pursue(task, model)
        lost_server = isinstance(ending, Handoff) and ending.reason is Reason.SERVER_LOST
        if lost_server and task.time_left() > 2 * PAUSE_SECONDS:  # another replica may answer
            await task.record()
            self._losses += 1
            if self._losses > 1:
                raise ServerLost("The server was lost again.")
            log.warning("%s lost the server, and is resumed", self._name)
            await self._work()
        else:
            await self._conclude(task, ending)

    async def _claim(self, row: TaskRow) -> Task:
        task = await Task.claim(self._runtime.db, row.id, first=lambda tx: leases.reserve(tx, row))
        if isinstance(task, Packet):
            raise Superseded("Another process has finished it.")
        return task

    async def _conclude(self, task: Task, ending: Ending) -> None:
        packet = await self._runtime.conclude(task, ending)
        log.info("%s: %s", self._name, f"handoff ({packet.reason})" if packet.reason else packet.result)
        await self._remove()

    async def _wait(self, seconds: float) -> None:
        await self._postpone(seconds)
        await anyio.sleep(PAUSE_SECONDS)  # in its slot, so that a long queue is not raced through

    async def _back_off(self) -> None:
        failures = await self._write(lambda tx: leases.count_failure(tx, self._id))
        await self._postpone(RETRY_SECONDS[min(failures, len(RETRY_SECONDS)) - 1])

    async def _postpone(self, seconds: float) -> None:
        self._let_go()
        await self._write(lambda tx: self._queue.postpone(tx, self._id, seconds))

    async def _remove(self) -> None:
        await self._write(lambda tx: self._queue.remove(tx, self._id))

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        return await self._runtime.db.write(work, lock=self._id)
