"""Why work waits: a task's own reason, a pause of all tasks or notes, and the daily ceilings on tokens."""

from dataclasses import dataclass
from typing import Literal

from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import Usage
from inbounds_client.state.state import TaskRow
from inbounds_common.database import Transaction
from inbounds_common.errors import Finding
from inbounds_common.settings import Limits
from inbounds_common.times import DAY, to_iso

Pausable = Literal["tasks", "notes"]

# The values of `TaskRow.waits_for`, besides the name of a tool whose source is down.
MODEL, SERVER, STORE, CEILING, REPEATED = "(model)", "(server)", "(store)", "(ceiling)", "(repeated)"
HOLD_UP_ALL = (MODEL, SERVER, CEILING)  # whatever a ticket is about

_STARTED_TODAY = "from tasks where started_at > ?"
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


def retried_after(tx: Transaction, task: TaskRow) -> str | None:
    """Return what must work again before a handoff is retried, which its stored packet cannot say."""
    return found.what if task.reason and (found := why(tx, task)) else None


def mark_queue_waiting(tx: Transaction, task: TaskRow, what: str | None) -> None:
    """Mark the rest of this task's queue as waiting too, since a worker sees only the first few."""
    sql = """update tasks set waits_for = ? where status = 'queued' and workspace = ? and model = ?
        and coalesce(waits_for, '') = ? and holder is null and coalesce(not_before, 0) <= ?"""
    tx.execute(sql, what, task.workspace, task.setup.model, "" if what else task.waits_for, tx.now())


def pause(tx: Transaction, what: Pausable, why: str, seconds: float | None = None) -> None:
    """Record a pause. With `seconds` it expires, so that a process that died leaves no notice behind."""
    sql = """insert into pauses (name, why, ends_at) values (?, ?, ?)
        on conflict (name) do update set why = excluded.why, ends_at = excluded.ends_at"""
    tx.execute(sql, what, why, seconds and tx.now() + seconds)


def end_pause(tx: Transaction, what: Pausable) -> None:
    tx.execute("delete from pauses where name = ?", what)


def why_paused(tx: Transaction, what: Pausable) -> str | None:
    row = tx.one("select why from pauses where name = ? and (ends_at is null or ends_at > ?)", what, tx.now())
    return row["why"] if row else None


def is_over_ceiling(tx: Transaction, limits: Limits, workspace: str | None) -> bool:
    """Whether the tasks that started in the last 24 hours, in any process, have used all that is allowed."""

    def used(condition: str = "", *values: object) -> int:
        sql = f"select sum(tokens) as used {_STARTED_TODAY} {condition}"
        return int(tx.all(sql, tx.now() - DAY, *values)[0]["used"] or 0)

    overall, each = limits.tokens_per_day, limits.workspace_tokens_per_day
    return bool(overall and used() >= overall) or bool(each and used("and workspace = ?", workspace) >= each)


def check_ceilings(tx: Transaction, limits: Limits) -> list[Finding]:
    """Report the use of the daily token ceilings, for `doctor`."""
    sql = f"select workspace, sum(tokens) as used {_STARTED_TODAY} group by workspace order by workspace"
    used = {row["workspace"]: int(row["used"]) for row in tx.all(sql, tx.now() - DAY)}
    said = f"Tasks used {sum(used.values()):,} tokens in the last 24 hours."
    each = limits.workspace_tokens_per_day
    if limits.tokens_per_day and sum(used.values()) >= limits.tokens_per_day:
        return [
            Finding("spend", "fault", f"{said} No task starts.", "Raise [limits] tokens_per_day, or wait.")
        ]
    if over := [workspace for workspace, tokens in used.items() if each and tokens >= each]:
        remedy = "Raise [limits] workspace_tokens_per_day, or wait."
        return [Finding("spend", "warning", f"{said} No task starts for {', '.join(over[:10])}.", remedy)]
    return [Finding("spend", "ok", said)] if limits.tokens_per_day or each else []


def cost_of(settings: RuntimeSettings, model: str, usage: Usage) -> float | None:
    """The money that these tokens cost, or None if `[prices]` does not say."""
    price = settings.prices.get(model) or settings.prices.get("default")
    if price is None:
        return 0.0 if settings.prices and not usage.total else None
    return (
        usage.input_tokens * price.input
        + usage.output_tokens * price.output
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
    ) / 1_000_000
