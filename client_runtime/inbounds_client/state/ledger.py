"""The runtime's store: tasks, their events and their packets. Each function runs in the transaction given.

Whoever claims a task takes its next epoch, and every write must name the current one. So of two
processes that resume a task, the earlier can record nothing more, and what it cannot record it never sends.
"""

import json
import uuid
from collections.abc import Sequence

from inbounds_client.settings import Profile
from inbounds_client.state import trail
from inbounds_client.state.events import EVENTS, Event
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Setup, State, Status, TaskRow
from inbounds_client.state.tables import MIGRATIONS
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract import budget as rules
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.database.stores import open_database
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Storage
from inbounds_common.text import one_line

Timed = tuple[float, Event]


class Superseded(InboundsError):
    """Another process has taken the task over."""


def open_ledger(storage: Storage, *, create: bool = True) -> Database:
    db = open_database(storage, "runtime", create=create)
    db.migrate("ledger", MIGRATIONS)
    return db


def add(
    tx: Transaction,
    ticket: Ticket,
    workspace: str | None,
    setup: Setup,
    status: Status,
    candidates: Sequence[str] = (),
    *,
    by: str | None = None,
    task_id: str | None = None,
) -> TaskRow:
    task_id = task_id or str(uuid.uuid4())
    headline = ticket.subject.strip() or ticket.body
    row = {
        "id": task_id,
        "status": status,
        "workspace": workspace,
        "candidates": json.dumps(list(candidates)),
        "subject": _short(headline),
        "reference": ticket.reference and _short(ticket.reference),
        "model": setup.model,
        "profile_name": setup.profile_name,
        "profile": setup.profile.model_dump_json(),
        "skills": json.dumps(setup.skills),
        "created_at": tx.now(),
        "free_at": tx.now(),  # its place in the queue
        "thread": task_id,
        "requested_by": by,
    }
    tx.insert("tasks", row)
    tx.insert("tickets", {"task_id": task_id, "ticket": ticket.model_dump_json()})
    return find(tx, task_id)


def update(tx: Transaction, task: TaskRow, **columns: object) -> TaskRow:
    """Set some of a task's columns, and return the task as it then is."""
    values = [int(value) if isinstance(value, bool) else value for value in columns.values()]
    tx.execute(f"update tasks set {' = ?, '.join(columns)} = ? where id = ?", *values, task.id)
    return find(tx, task.id)


def dismiss(tx: Transaction, task: TaskRow, dismissed: bool) -> None:
    """Dismiss a task, or undo that. No worker starts a dismissed task, or follows it with another."""
    update(tx, task, dismissed=dismissed)


def wait_for(tx: Transaction, task: TaskRow, what: str | None) -> None:
    sql = "update tasks set waits_for = ? where id = ? and (replaced_by is null or status = 'queued')"
    tx.execute(sql, what, task.id)


def accept_reply(tx: Transaction, task: TaskRow, reply: str | None) -> None:
    """Store the reply that a person accepted, for the thread's next task. None takes it back."""
    tx.execute("delete from accepted_replies where task_id = ?", task.id)
    if reply:
        tx.insert("accepted_replies", {"task_id": task.id, "reply": reply})
        wait_for(tx, task, None)


def claim(tx: Transaction, task_id: str) -> TaskRow:
    """Take the task over. The first claim starts its clock. A finished task is left as it is."""
    task, now = find(tx, task_id), tx.now()
    if task.status == "unassigned":
        raise InboundsError(
            f"{task.name} has no workspace yet. Pick one: inbounds resume {task.name} --workspace W"
        )
    if task.status == "done":
        return task
    started_at = now if task.started_at is None else task.started_at
    clock = {"started_at": started_at, "deadline": rules.start(task.unspent_budget, now).deadline}
    return update(tx, task, status="running", waits_for=None, epoch=task.epoch + 1, **clock)


def append(tx: Transaction, task: TaskRow, seq: int, new_events: Sequence[Timed], state: State) -> None:
    """Store events, together with what the task has spent after them."""
    sql = "update tasks set attempts_used = ?, tokens = ? where id = ? and epoch = ? and status != 'done'"
    if not tx.execute(sql, state.budget.used, state.usage.total, task.id, task.epoch):
        raise Superseded(f"Another process has taken {task.name} over, so this one stopped.")
    rows = [(task.id, n, at, event.model_dump_json()) for n, (at, event) in enumerate(new_events, seq)]
    tx.execute_many("insert into events (task_id, seq, at, event) values (?, ?, ?, ?)", rows)


def finish(tx: Transaction, task: TaskRow, packet: Packet, at: float, outage: str | None = None) -> None:
    """Store the packet, and queue its note unless an `outage` ended the task."""
    wait_for(tx, task, outage)
    update(tx, task, status="done", finished_at=at, result=packet.result, reason=packet.reason)
    tx.insert("packets", {"task_id": task.id, "packet": (stored := packet.model_dump_json())})
    trail.note(tx, trail.packet_act(task.id, task.workspace, stored))
    queue_note(tx, task)


def queue_note(tx: Transaction, task: TaskRow) -> None:
    sql = """insert into outbox (task_id) select id from tasks
        where id = ? and status = 'done' and posts_note = 1 and waits_for is null on conflict do nothing"""
    tx.execute(sql, task.id)


def select(tx: Transaction, condition: str, *values: object) -> list[TaskRow]:
    """Return the tasks that meet an SQL condition, which may end with an order and a limit."""
    return [task_row(row) for row in tx.all(f"select * from tasks where {condition}", *values)]


def first(tx: Transaction, condition: str, *values: object) -> TaskRow | None:
    return next(iter(select(tx, f"{condition} limit 1", *values)), None)


def find(tx: Transaction, name_or_id: str) -> TaskRow:
    number = name_or_id.strip().upper().removeprefix("T").removeprefix("-")
    is_a_name = number.isdecimal() and len(number) < 18
    task = first(tx, "number = ?", int(number)) if is_a_name else first(tx, "id = ?", _short(name_or_id))
    if task is None:
        raise InboundsError(f"There is no task {name_or_id}. `inbounds tasks` lists them.")
    return task


def thread_of(tx: Transaction, task: TaskRow) -> list[TaskRow]:
    """Return the tasks of this task's thread, oldest first. All are in one workspace."""
    return select(tx, "thread = ? order by number", task.thread)


def unfinished(tx: Transaction) -> list[TaskRow]:
    return select(tx, "status in ('queued', 'running') order by number")


def newest(
    tx: Transaction,
    limit: int,
    workspace: str | None = None,
    status: str | None = None,
    reason: str | None = None,
    newer_than: float | None = None,
    older_than: float | None = None,
) -> list[TaskRow]:
    """List tasks. `status` may also be a result, such as `draft`, and the ages are in seconds."""
    conditions = {
        "workspace = ?": workspace or None,
        "? in (status, result)": status,
        "reason = ?": reason,
        "created_at >= ?": None if newer_than is None else tx.now() - newer_than,
        "created_at < ?": None if older_than is None else tx.now() - older_than,
    }
    given = {sql: value for sql, value in conditions.items() if value is not None}
    return select(tx, f"{' and '.join(given) or 'true'} order by number desc limit ?", *given.values(), limit)


def ticket_of(tx: Transaction, task: TaskRow, *, alone: bool = False) -> Ticket:
    """Return a task's ticket and, unless `alone`, what its thread added when it started."""
    [row] = tx.all("select ticket, earlier from tickets where task_id = ?", task.id)
    ticket = Ticket.model_validate_json(row["ticket"])
    if alone or row["earlier"] is None:
        return ticket
    earlier = Ticket.model_validate_json(row["earlier"])
    history = "\n\n".join(filter(None, (earlier.history, ticket.history)))
    carried = {"history": history, "notes": (*ticket.notes, *earlier.notes)}
    return ticket.model_copy(update={**carried, "earlier_findings": earlier.earlier_findings})


def events_of(tx: Transaction, task: TaskRow) -> list[Timed]:
    rows = tx.all("select at, event from events where task_id = ? order by seq", task.id)
    return [(row["at"], EVENTS.validate_json(row["event"])) for row in rows]


def stored_packet(tx: Transaction, task: TaskRow) -> Packet | None:
    row = tx.one("select packet from packets where task_id = ?", task.id)
    return Packet.model_validate_json(row["packet"]) if row else None


def task_row(row: Row) -> TaskRow:
    profile = Profile.model_validate_json(row["profile"])
    setup = Setup(row["model"], row["profile_name"], profile, tuple(json.loads(row["skills"])))
    candidates = tuple(json.loads(row["candidates"]))
    row = {**row, "setup": setup, "candidates": candidates, "posts_note": bool(row["posts_note"])}
    row["dismissed"] = bool(row["dismissed"])
    return TaskRow(**{name: row[name] for name in TaskRow.__annotations__})


def _short(text: str) -> str:
    return one_line(text[:1000])[:200]
