"""Say why a task is waiting, for the desk, the help desk's note and the commands."""

from dataclasses import dataclass
from typing import Literal

from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Transaction
from inbounds_common.times import to_iso

# The values of `TaskRow.waits_for`, besides the name of a tool whose source is down.
MODEL, SERVER, STORE, CEILING, REPEATED = "(model)", "(server)", "(store)", "(ceiling)", "(repeated)"
HOLD_UP_ALL = (MODEL, SERVER, CEILING)  # whatever a ticket is about

_LONGEST_BURST = 60  # seconds. A task that waits longer is held back by a limit
_DOWN = {
    MODEL: "the model",
    SERVER: "the server",
    STORE: "the store",
    "read_job_status": "the jobs source",
    "search_docs": "the docs search",
}


@dataclass(frozen=True)
class Waiting:
    kind: Literal["unassigned", "limit", "repeated", "ceiling", "outage"]
    what: str  # completes "waiting for"
    why: str

    @property
    def text(self) -> str:
        return f"This ticket is waiting for {self.what}. {self.why}"


def why(tx: Transaction, task: TaskRow) -> Waiting | None:
    """Return what a task waits for, or None if it is under way, finished or only waiting its turn."""
    if task.dismissed:
        return None
    if task.status == "unassigned":
        return Waiting("unassigned", "a workspace", "A person must pick one in the desk.")
    if task.waits_for == REPEATED:
        return Waiting(
            "repeated", "a person", "Its sender keeps sending the same message. Start it in the desk."
        )
    if task.waits_for == CEILING:
        return Waiting(
            "ceiling", "the daily limit on tokens", "It starts when the last 24 hours are under it."
        )
    if task.waits_for:
        what = _DOWN.get(task.waits_for, f"the source of {task.waits_for}")
        return Waiting("outage", what, "It is investigated as soon as that works again.")
    if task.status == "queued" and task.not_before and task.not_before > tx.now() + _LONGEST_BURST:
        start = to_iso(task.not_before)[:16].replace("T", " ")
        return Waiting(
            "limit", "the daily limit on tasks", f"It starts at {start} UTC, or start it in the desk."
        )
    return None


def mark_queue_waiting(tx: Transaction, task: TaskRow, what: str | None) -> None:
    """Mark the rest of this task's queue as waiting too, since a worker sees only the first few."""
    sql = """update tasks set waits_for = ? where status = 'queued' and workspace = ? and model = ?
        and coalesce(waits_for, '') = ? and holder is null and coalesce(not_before, 0) <= ?"""
    tx.execute(sql, what, task.workspace, task.setup.model, "" if what else task.waits_for, tx.now())
