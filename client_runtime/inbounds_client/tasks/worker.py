"""A worker's loop, which takes as many tasks as it has room for, and its health and metrics."""

import logging
import math
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from inbounds_client.state import ledger
from inbounds_client.state.ledger import Superseded
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import outages, waiting
from inbounds_client.tasks.execute import HEARTBEAT_SECONDS, LEASE_SECONDS, CannotRun, OverCeiling, Runtime
from inbounds_client.tasks.outages import ProviderWatch
from inbounds_client.tasks.threads import LOCK
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common import metrics
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.serving import url_of, web_server

log = logging.getLogger(__name__)


POLL_SECONDS = 0.2
PAUSE_SECONDS = 0.5
RETRY_SECONDS = 5  # for a task that failed here. Meanwhile another worker may do better


async def work_queue(runtime: Runtime, *, concurrency: int, stop: anyio.Event) -> None:
    """Run queued tasks, and those whose holder is gone. Once `stop` is set, finish what is under way."""
    async with anyio.create_task_group() as group:
        group.start_soon(_follow_outages, runtime)
        await _Worker(runtime, concurrency, stop).run()
        group.cancel_scope.cancel()


async def repeat(
    step: Callable[[], Awaitable[float]], stop: anyio.Event, what: str, retry_seconds: float
) -> None:
    """Repeat `step`, which returns the seconds until its next run, until `stop`. A fault is only logged."""
    while not stop.is_set():
        pause = retry_seconds
        try:
            pause = await step()
        except InboundsError as error:
            log.warning("%s failed. %s", what, error)
        except Exception:  # a bug, which must not end the process
            log.exception("%s failed", what)
        with anyio.move_on_after(pause):
            await stop.wait()


async def _follow_outages(runtime: Runtime) -> None:
    """Queue a new task for each that an outage ended, once that outage is over."""
    while True:
        try:
            task = await runtime.db.write(outages.next_to_check, "outages")
            if task and await outages.is_over(runtime, task):
                await runtime.db.write(partial(outages.retry, task=task), LOCK)
                continue
        except InboundsError:  # the store, the server or the model is out of this worker's reach
            pass
        except Exception:  # a bug, which must not end the worker
            log.exception("Looking for the end of an outage failed")
        await anyio.sleep(outages.CHECK_SECONDS / 2)


class _Worker:
    def __init__(self, runtime: Runtime, concurrency: int, stop: anyio.Event) -> None:
        self._runtime, self._claims = runtime, runtime.claims
        self._concurrency, self._stop = concurrency, stop
        self._provider = ProviderWatch(runtime, log.warning)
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
                    failing, self._runtime.store_failed_at = True, anyio.current_time()
                with anyio.move_on_after(POLL_SECONDS):
                    await self._slot_freed.wait()

    async def _round(self, group: TaskGroup) -> None:
        workspaces = [str(row.workspace) for row in self._busy.values()]
        for row in await self._runtime.db.write(lambda tx: self._take(tx, workspaces), self._claims.name):
            if row.id not in self._busy:
                self._busy[row.id] = row
                group.start_soon(self._handle, row)

    def _take(self, tx: Transaction, busy: list[str]) -> list[TaskRow]:
        now, taken = time.monotonic(), list[TaskRow]()
        # What kept this worker from the store may have kept the others too: let them renew their leases first.
        if now - self._last_round > LEASE_SECONDS - 2 * HEARTBEAT_SECONDS:
            self._take_from = now + 2 * HEARTBEAT_SECONDS
        self._last_round = now
        if now < self._take_from or self._stop.is_set():
            return []
        room = self._concurrency - len(busy)
        # A task whose clock runs cannot wait for a slot, so takeovers may double the limit.
        while len(taken) < room + self._concurrency and (task := self._claims.take_abandoned(tx)):
            taken.append(task)
        while len(taken) < room and (task := self._claims.take_in_turn(tx)):
            taken.append(task)
        is_flooded = room == 0 and not taken and len(set(busy)) == 1  # one workspace has every slot
        if is_flooded and (task := self._claims.take_in_turn(tx, but=busy[0])):
            taken.append(task)
        return taken

    async def _handle(self, row: TaskRow) -> None:
        """Run one task. Whatever fails here, it stays in the queue."""
        try:
            with self._claims.keeping(row.id):
                await self._run_or_postpone(row)
        except (StoreError, Superseded) as error:
            log.warning("%s is left to others: %s", row.name, error)
            if isinstance(error, StoreError):
                self._runtime.store_failed_at = anyio.current_time()
        finally:
            del self._busy[row.id]
            self._slot_freed.set()

    async def _run_or_postpone(self, row: TaskRow) -> None:
        runtime, waits_for = self._runtime, None
        try:
            if await runtime.needs_model(row):
                await runtime.check_access(row.workspace)
            if row.deadline is not None or not (waits_for := await self._what_is_down(row)):
                await runtime.work(row, by_worker=True)
                if row.waits_for in waiting.HOLD_UP_ALL:
                    await runtime.db.write(lambda tx: waiting.mark_queue_waiting(tx, row, None))
                return
        except (StoreError, Superseded):
            raise
        except (ServerLost, OperatorRefused) as error:
            log.warning("%s waits: %s", row.name, error)
            waits_for = waiting.SERVER
        except OverCeiling:
            waits_for = waiting.CEILING
        except CannotRun as error:
            log.warning("%s cannot run here: %s", row.name, error)
        except Exception:  # a bug, which must not end the worker
            log.exception("%s failed", row.name)
        await self._postpone(row, waits_for)

    async def _what_is_down(self, row: TaskRow) -> str | None:
        if await self._provider.fault_of(row.setup.model):
            return waiting.MODEL
        pattern = self._runtime.settings.drafts.job_id_pattern
        return await self._runtime.db.read(lambda tx: outages.source_that_is_down(tx, row, pattern))

    async def _postpone(self, row: TaskRow, waits_for: str | None) -> None:
        def postpone(tx: Transaction) -> None:
            if waits_for and ledger.find(tx, row.id).status == "queued":
                ledger.wait_for(tx, row, waits_for)
            if waits_for in waiting.HOLD_UP_ALL and row.waits_for != waits_for:
                waiting.mark_queue_waiting(tx, row, waits_for)
            self._claims.postpone(tx, row.id, 2 * PAUSE_SECONDS if waits_for else RETRY_SECONDS)

        await self._runtime.db.write(postpone)
        await anyio.sleep(PAUSE_SECONDS)  # in its slot, so that a long queue is not raced through


async def measure(db: Database) -> None:
    """Set the metrics of the backlog: the queue's depth and age, and the notes that are not delivered."""

    def backlog(tx: Transaction) -> tuple[int, float, int]:
        [tasks] = tx.all(
            """select count(*) as depth, min(coalesce(not_before, created_at)) as since from tasks
            where status = 'queued' and dismissed = 0"""
        )
        [notes] = tx.all("select count(*) as lacking from outbox where state in ('waiting', 'failed')")
        return tasks["depth"], max(0, tx.now() - (tasks["since"] or math.inf)), notes["lacking"]

    metrics.set_backlog(*await db.read(backlog))


async def serve_endpoint(db: Database, listener: socket.socket) -> None:
    """Serve /health and /metrics until a signal comes, which uvicorn then passes on to the worker."""

    async def health(request: Request) -> Response:
        """Report healthy even if the provider is down, since a restart would not help."""
        await db.ready()
        return JSONResponse(
            {"status": "ok", "paused": await db.read(lambda tx: waiting.why_paused(tx, "tasks"))}
        )

    metrics.start()
    routes = [Route("/health", health), metrics.route(measure=partial(measure, db))]
    log.info("Health and metrics are at %s", url_of(listener))
    app = Starlette(routes=routes, exception_handlers={StoreError: _unready})
    await web_server(app, grace_seconds=1).serve([listener])


def _unready(request: Request, error: Exception) -> Response:
    log.warning("Not ready: %s", error)
    return JSONResponse({"status": "unavailable"}, 503)
