"""Run a ticket again once the outage that ended its task is over.

No task ever gains attempts or time. Code may open a new one for the same message, once it has seen the
thing work.
"""

from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.to_thread import run_sync

from inbounds_client.model.protocol import SILENCE_SECONDS
from inbounds_client.runtime.investigator import Investigator
from inbounds_client.runtime.task import Ending, Task, packet_of
from inbounds_client.state import events, ledger, trail
from inbounds_client.state.events import Fault, RunCommand
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import threads
from inbounds_client.tasks.waiting import MODEL, SERVER, end_pause, pause
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common.contract.grants import Act
from inbounds_common.contract.tools import Code
from inbounds_common.database import Transaction
from inbounds_common.drafts.mentions import job_ids
from inbounds_common.times import DAY

MOST_RETRIES = 3
CHECK_SECONDS = 2
SOURCE_PAUSE_SECONDS = 30  # for which a source counts as down after it ended two tasks
_NOTICE_SECONDS = 30  # longer than the question to a silent provider can take
_SOURCE_FAULTS = (Code.UNAVAILABLE, Code.TIMEOUT, Code.RATE_LIMITED)
_NOT_WAITED_FOR = (RunCommand.tool, "read_service_status")  # no answer depends on the status page
_FOR_LACK_OF_A_RESULT = (
    Reason.MODEL_HANDOFF,
    Reason.DEADLINE,
    Reason.BUDGET,
    Reason.TURNS,
    Reason.DRAFT_REJECTED,
)


async def cause_of(
    runtime: Investigator, task: Task, ending: Ending, interrupted_by: str | None
) -> str | None:
    """Return what was down, if an outage ended this task and it may be followed by another.

    `interrupted_by` is what was seen to fail while it ran. A crash alone is no outage: the task may have caused it.
    """
    state, model = task.state, task.row.setup.model
    if not isinstance(ending, Handoff) or ending.topic or task.row.retries >= MOST_RETRIES:
        return None
    if model.startswith("python:") or any(a.outcome == Code.PERMISSION_DENIED for a in state.attempts):
        return None
    if ending.reason is Reason.SERVER_LOST:
        return SERVER
    if ending.reason is Reason.MODEL_LOST:
        last = state.last_model_event
        is_down = isinstance(last, events.ModelFailed) and last.fault.kind in ("passing", "blocked")
        return MODEL if is_down else None
    if ending.reason is Reason.DEADLINE and (state.outages or await runtime.models.health(model)):
        return MODEL
    if ending.reason not in _FOR_LACK_OF_A_RESULT:
        return None
    latest = {a.tool: a for a in state.attempts if a.tool not in _NOT_WAITED_FOR and not a.not_configured}
    if down := [tool for tool, attempt in latest.items() if attempt.outcome in _SOURCE_FAULTS]:
        return down[0]
    lost_a_result = any(attempt.outcome == events.UNKNOWN for attempt in latest.values())
    return interrupted_by if state.resumes and (ending.reason is Reason.DEADLINE or lost_a_result) else None


def source_that_is_down(tx: Transaction, task: TaskRow, job_id_pattern: str) -> str | None:
    """The tool that a queued task will need, if its source has just ended other tasks."""
    sql = """select waits_for from tasks where status = 'done' and waits_for is not null and finished_at > ?
        group by waits_for having count(*) > 1"""
    down = {row["waits_for"] for row in tx.all(sql, tx.now() - SOURCE_PAUSE_SECONDS)}
    if "read_job_status" in down and job_ids(ledger.ticket_of(tx, task).customer_text, job_id_pattern):
        return "read_job_status"
    return "search_docs" if "search_docs" in down else None


async def is_over(runtime: Investigator, task: TaskRow) -> bool:
    """Whether the outage that ended this task is over, going by one try of what was down."""
    with anyio.move_on_after(SILENCE_SECONDS), suppress(ServerLost, OperatorRefused):
        if task.waits_for == MODEL:
            model = await run_sync(runtime.models.get, task.setup.model)
            return await runtime.models.health(model.name, in_doubt=True) is None
        packet = await runtime.db.read(lambda tx: packet_of(tx, task))
        failed = [attempt for attempt in packet.attempts if attempt.tool == task.waits_for]
        async with runtime.outside_a_task(
            str(task.workspace), f"(is the outage of {task.name} over?)"
        ) as server:
            result = await server.call(failed[-1].tool, failed[-1].arguments) if failed else None
        return not (result and result.error and result.error.code in _SOURCE_FAULTS)
    return False


def retry(tx: Transaction, task: TaskRow) -> TaskRow | None:
    """Queue the task that follows. Returns None if a person or a new message has got there first."""
    tx.lock(task.id)  # so that no verdict lands meanwhile
    if not (task := ledger.find(tx, task.id)).waits_for or task.dismissed:
        return None
    detail = {"waited_for": str(task.waits_for).strip("()"), "retry": task.retries + 1}
    act = Act(event="task.retry", workspace=task.workspace, ticket=task.name, grant_id=task.id, detail=detail)
    trail.note(tx, act)
    new = ledger.add(tx, ledger.ticket_of(tx, task, alone=True), task.workspace, task.setup, "queued")
    return ledger.update(tx, threads.repeat(tx, task, new), retries=task.retries + 1)


def next_to_check(tx: Transaction) -> TaskRow | None:
    """Return a task that waits for an outage to end. Older ones are picked less often."""
    is_due = "status = 'done' and waits_for is not null and dismissed = 0 and free_at <= ? order by free_at"
    if not (task := ledger.first(tx, is_due, tx.now())):
        return None
    if (waited := tx.now() - (task.finished_at or 0)) > DAY:  # its handoff stands
        ledger.queue_note(tx, ledger.update(tx, task, waits_for=None))
        return None
    return ledger.update(tx, task, free_at=tx.now() + min(60, max(CHECK_SECONDS, waited / 4)))


class ProviderWatch:
    """Watches the model's provider. It says when an outage begins and ends, through `say` and in the store."""

    def __init__(self, runtime: Investigator, say: Callable[[str], None]) -> None:
        self._runtime, self._say = runtime, say
        self._down: dict[str, str] = {}  # by model, the kind of its fault
        self._renew_at = 0.0

    async def fault_of(self, model: str) -> Fault | None:
        fault = await self._runtime.models.health(model)
        if fault is None:
            if self._down.pop(model, None):
                self._say("The model's provider answers again. Tickets go on.")
                self._renew_at = 0
                await self._runtime.db.write(lambda tx: end_pause(tx, "tasks"), "pauses")
            return None
        trouble = "refuses our key or account" if fault.kind == "blocked" else "is down"
        notice = f"The model's provider {trouble}. Tickets wait, with no clock running."
        if self._down.get(model) != fault.kind:
            self._down[model], self._renew_at = fault.kind, 0
            self._say(f"{notice} {fault.message}")
        if anyio.current_time() >= self._renew_at:
            self._renew_at = anyio.current_time() + _NOTICE_SECONDS / 6
            await self._runtime.db.write(lambda tx: pause(tx, "tasks", notice, _NOTICE_SECONDS), "pauses")
        return fault
