"""Run many tasks at once for `run`, `resume` and `again`, without redoing what is done."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import anyio

from inbounds_client.instructions.prompt import instruct
from inbounds_client.runtime.answers import choose_skills
from inbounds_client.runtime.task import state_of
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import WORDING, Reason
from inbounds_client.state.ledger import Superseded
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Setup, TaskRow
from inbounds_client.tasks import outages, threads, waiting
from inbounds_client.tasks.execute import PAUSE_SECONDS, Runtime, still_held
from inbounds_client.tasks.outages import ProviderWatch
from inbounds_client.tasks.submit import Message, no_single_workspace
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common.contract.skills import SkillError, SkillRef
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError, StoreError

Item = TypeVar("Item")
Result = TypeVar("Result")
_Offered = tuple[list[SkillRef], list[SkillRef], object]  # the catalog, the forced skills, the docs index

PATIENCE_SECONDS = 45  # for a source or the server to come back. After that, their tasks are left to a worker


@dataclass(frozen=True)
class Outcome:
    packet: Packet | None = None
    problem: str | None = None  # why the ticket was not investigated
    reused: bool = False
    replaced_by: str | None = None
    waits_for: str | None = None  # what must work again before a desk or a worker retries it


@dataclass(frozen=True)
class Unfinished:
    free: list[TaskRow]
    held: list[TaskRow]  # by a live process
    limited: list[TaskRow]


class _Blocked(Exception):
    """A bad key or a spend cap, which every other ticket would meet too."""


async def in_order(
    items: Sequence[Item],
    work: Callable[[Item], Awaitable[Result]],
    report: Callable[[Result], None],
    at_once: int,
) -> None:
    """Work on several at a time, and report in the order given."""
    waiting = iter(enumerate(items))
    done: dict[int, Result] = {}
    reported = 0

    async def take_turns() -> None:
        nonlocal reported
        for number, item in waiting:
            done[number] = await work(item)
            while reported in done:
                report(done.pop(reported))
                reported += 1

    async with anyio.create_task_group() as group:
        for _ in range(min(at_once, len(items))):
            group.start_soon(take_turns)


def unfinished(db: Database) -> Unfinished:
    with db.reading() as tx:
        rows = {row: waiting.why(tx, row) for row in ledger.unfinished(tx) if not row.dismissed}
    held, found = still_held(db, list(rows)), Unfinished([], [], [])
    for row, why in rows.items():
        is_limited = why is not None and why.kind in ("limit", "repeated")
        (found.held if row.id in held else found.limited if is_limited else found.free).append(row)
    return found


class Batch:
    """A batch of tickets. `queue` leaves them to workers, and `waits` runs one again after an outage."""

    def __init__(
        self, runtime: Runtime, say: Callable[[str], None], *, queue: bool = False, waits: bool = False
    ) -> None:
        self.runtime, self._db, self._say, self._queue = runtime, runtime.db, say, queue
        self._provider = ProviderWatch(runtime, say)
        self._turns: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)  # by task or workspace
        self._offered: dict[str, _Offered] = {}
        self._waits, self._first_outage = waits, math.inf
        self.blocked: str | None = None  # why the batch stopped

    async def run(self, message: Message, setup: Setup, *, always: bool) -> Outcome:
        """Investigate a ticket. Unless `always`, an earlier packet will do if nothing has changed since."""
        await self._wait_for(setup.model)
        arrival = await self.runtime.submit(message, setup, always=always, hold=not self._queue)
        task = arrival.task
        if task.workspace is None:
            how = f"Pick one in the desk, or: inbounds resume {task.name} --workspace W"
            raise InboundsError(f"{no_single_workspace(task.candidates)} {how}")
        async with self._turns[task.id]:  # a file may hold one ticket twice
            if arrival.is_new or (self._queue and task.status != "done"):
                return await self._start(task)
            packet = await self._finish_or_wait(task)
            if task.status == "queued":
                return Outcome(packet)
            if task.replaced_by or task.dismissed or await self._is_current(task, packet, setup):
                return Outcome(packet, reused=True)
        return await self.run(message, setup, always=True)

    async def resume(self, task: TaskRow, workspace: str | None, *, by: str, force: bool) -> Outcome:
        try:
            await self.runtime.check_access(task.workspace or workspace)
        except ServerLost as error:
            if task.deadline is None:  # one whose clock runs cannot wait
                raise InboundsError(f"{error} The task still waits.") from None
        if task.deadline is None:
            await self._wait_for(task.setup.model)
        if workspace is not None and workspace != task.workspace:
            await self._db.write(lambda tx: threads.assign(tx, task, workspace, by), threads.LOCK)
        with suppress(*() if force else (Superseded,)):  # another process got to it first
            await self.runtime.work(task, force=force)
        return Outcome(await self.runtime.packet(task.id))

    async def again(self, task: TaskRow, *, by: str, hint: str, model: str | None) -> Outcome:
        runtime = self.runtime
        setup = runtime.setup_for_rerun(task, model)

        def add(tx: Transaction) -> TaskRow:
            new = threads.again(tx, task, setup, by=by, hint=hint)
            if not self._queue:
                runtime.claims.hold(tx, new.id)
            return new

        await runtime.check_access(task.workspace)
        if not self._queue:
            await self._wait_for(runtime.models.get(setup.model).name)
        return await self._start(await self._db.write(add, threads.LOCK))

    async def outcome_of(self, work: Callable[[], Awaitable[Outcome]], name: str, *, alone: bool) -> Outcome:
        """Do one ticket's work, so that its problem does not stop the others."""
        if self.blocked:
            return Outcome()
        try:
            outcome = await work()
            if not alone and outcome.packet and outcome.packet.reason is Reason.MODEL_LOST:
                await self._stop_if_blocked(outcome.packet.model)
            if packet := outcome.packet:
                task, waits_for = await self._db.read_briefly(
                    lambda tx: (row := ledger.find(tx, packet.uuid), waiting.retried_after(tx, row))
                )
                outcome = replace(outcome, replaced_by=task.replaced_by, waits_for=waits_for)
        except _Blocked:
            return Outcome()
        except StoreError:
            raise
        except InboundsError as error:
            return Outcome(problem=f"{name}: {error}")
        if outcome.packet and outcome.packet.reason in (Reason.GRANT_REFUSED, Reason.SKILL_UNAVAILABLE):
            return replace(outcome, problem=f"{name}: {outcome.packet.explanation}")
        return outcome

    async def _start(self, task: TaskRow) -> Outcome:
        if self._queue:
            return Outcome(await self.runtime.packet(task.id))
        packet = await self.runtime.work(task)
        while self._waits and (following := await self._after_its_outage(packet.task_id)):
            packet = await self._finish_or_wait(following)
        return Outcome(packet)

    async def _after_its_outage(self, name: str) -> TaskRow | None:
        """If an outage ended this task, wait for it to be over, and queue the task that follows."""
        while (task := await self._db.read(lambda tx: ledger.find(tx, name))).waits_for:
            if task.waits_for == waiting.MODEL:
                await self._wait_for(task.setup.model)
            elif anyio.current_time() > self._first_outage + PATIENCE_SECONDS:
                return None
            elif self._first_outage == math.inf:
                self._first_outage = anyio.current_time()
                self._say(f"A source or the server is down. Tickets wait up to {PATIENCE_SECONDS} s for it.")
            await anyio.sleep(outages.CHECK_SECONDS)
            if await outages.is_over(self.runtime, task):
                return await self._db.write(partial(outages.retry, task=task), threads.LOCK)
        return None

    async def _finish_or_wait(self, task: TaskRow) -> Packet:
        """Wait for whoever holds the task to finish it, or finish it here."""
        while True:
            with suppress(Superseded):
                return await self.runtime.work(await self._db.read(lambda tx: ledger.find(tx, task.id)))
            await anyio.sleep(PAUSE_SECONDS)

    async def _wait_for(self, model: str) -> None:
        """Return when the model's provider is up. Call it before a task's clock starts."""
        await self._stop_if_blocked(model)
        while await self._provider.fault_of(model):
            await anyio.sleep(PAUSE_SECONDS)
            await self._stop_if_blocked(model)

    async def _stop_if_blocked(self, model: str) -> None:
        fault = None if self.blocked else await self.runtime.models.health(model)
        if fault and fault.kind == "blocked":
            self.blocked = fault.message
        if self.blocked:
            raise _Blocked

    async def _is_current(self, task: TaskRow, packet: Packet, setup: Setup) -> bool:
        """Whether a task met no trouble, and had today's model, profile, instructions, skills and docs."""
        runtime, workspace = self.runtime, str(task.workspace)
        if packet.reason is Reason.AUTOMATIC:
            return True
        if task.setup != setup or _met_trouble(packet):
            return False
        async with self._turns[workspace]:
            try:
                catalog, forced, index = self._offered.get(workspace) or await self._ask_for(workspace, setup)
            except (ServerLost, OperatorRefused, SkillError):
                return False  # running the ticket reports it
        state = await self._db.read(lambda tx: state_of(tx, task))
        searched = {found.data.get("index") for found in packet.evidence if found.kind == "pages"}
        today = instruct(state.ticket, catalog, forced, runtime.guidance, runtime.settings)
        return state.started == today and searched <= {index}

    async def _ask_for(self, workspace: str, setup: Setup) -> _Offered:
        """Ask for a workspace's skills and docs version. That takes a search, under the batch's own grant."""
        async with self.runtime.outside_a_task(workspace, "(checking skills and docs)") as server:
            skills = await choose_skills(server.skills, setup.skills, self.runtime.settings)
            found = await server.call("search_docs", {"query": "index"})
        self._offered[workspace] = *skills, found.data.get("index") if found.data else "unknown"
        return self._offered[workspace]


def _met_trouble(packet: Packet) -> bool:
    """Whether an outage or the deadline may have shaped it. A broken source can look like a denial."""
    if packet.reason and (packet.reason is Reason.DENIED or WORDING[packet.reason].passing):
        return True
    return not all(packet.attempts[number - 1].not_configured for number in packet.failed_checks)
