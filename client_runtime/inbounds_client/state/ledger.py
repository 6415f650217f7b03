"""The runtime's store: tasks, their events and their packets. Each function runs in the transaction given.

Whoever claims a task takes its next epoch, and every write must name the current one. So of two
processes that resume a task, the earlier can record nothing more, and what it cannot record it never sends.
"""

import json
import uuid
from collections.abc import Callable, Sequence

from inbounds_client.settings import Profile
from inbounds_client.state import trail
from inbounds_client.state.events import EVENTS, Event
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Only, Setup, Status, TaskRow
from inbounds_client.state.tables import MIGRATIONS
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract import budget as rules
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.database.stores import open_database
from inbounds_common.drafts.evidence import passages
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Storage
from inbounds_common.text import one_line, shorten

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


def tie_to_helpdesk(tx: Transaction, task: TaskRow, ticket: str | None, posts_note: bool) -> TaskRow:
    sql = "update tasks set helpdesk_ticket = ?, posts_note = ? where id = ?"
    tx.execute(sql, ticket, int(posts_note), task.id)
    return find(tx, task.id)


def thread_of(tx: Transaction, task: TaskRow) -> list[TaskRow]:
    """Return the tasks of this task's thread, oldest first. All are in one workspace."""
    return [task_row(r) for r in tx.all("select * from tasks where thread = ? order by number", task.thread)]


def dismiss(tx: Transaction, task: TaskRow, dismissed: bool) -> None:
    """Dismiss a task, or undo that. No worker starts a dismissed task, or follows it with another."""
    tx.execute("update tasks set dismissed = ? where id = ?", int(dismissed), task.id)


def wait_for(tx: Transaction, task: TaskRow, what: str | None) -> None:
    sql = "update tasks set waits_for = ? where id = ? and (replaced_by is null or status = 'queued')"
    tx.execute(sql, what, task.id)


def accept_reply(tx: Transaction, task: TaskRow, reply: str | None) -> None:
    """Store the reply that a person accepted, for the thread's next task. None takes it back."""
    tx.execute("delete from accepted_replies where task_id = ?", task.id)
    if reply:
        tx.insert("accepted_replies", {"task_id": task.id, "reply": reply})
        wait_for(tx, task, None)


def find(tx: Transaction, name_or_id: str) -> TaskRow:
    number = name_or_id.strip().upper().removeprefix("T").removeprefix("-")
    if number.isdecimal() and len(number) < 18:
        row = tx.one("select * from tasks where number = ?", int(number))
    else:
        row = tx.one("select * from tasks where id = ?", _short(name_or_id))
    if row is None:
        raise InboundsError(f"There is no task {name_or_id}. `inbounds tasks` lists them.")
    return task_row(row)


def claim(tx: Transaction, task_id: str) -> TaskRow:
    """Take the task over. The first claim starts its clock. A finished task is left as it is."""
    task, now = find(tx, task_id), tx.now()
    if task.status == "unassigned":
        raise InboundsError(
            f"{task.name} has no workspace yet. Pick one: inbounds resume {task.name} --workspace W"
        )
    if task.status == "done":
        return task
    tx.execute(
        """update tasks set status = 'running', waits_for = null, epoch = epoch + 1, started_at = ?, deadline = ?
        where id = ?""",
        now if task.started_at is None else task.started_at,
        rules.start(task.unspent_budget, now).deadline,
        task.id,
    )
    return find(tx, task_id)


def append(
    tx: Transaction, task: TaskRow, seq: int, new_events: Sequence[Timed], attempts_used: int, tokens: int = 0
) -> None:
    """Store events and what they spent, together or not at all."""
    sql = "update tasks set attempts_used = ?, tokens = ? where id = ? and epoch = ? and status != 'done'"
    if not tx.execute(sql, attempts_used, tokens, task.id, task.epoch):
        raise Superseded(f"Another process has taken {task.name} over, so this one stopped.")
    _insert_events(tx, task, seq, new_events)


def finish(tx: Transaction, task: TaskRow, packet: Packet, at: float, outage: str | None = None) -> None:
    """Store the packet, and queue its note unless an `outage` ended the task."""
    wait_for(tx, task, outage)
    _store_packet(tx, task, packet, at)
    queue_note(tx, task)


def queue_note(tx: Transaction, task: TaskRow) -> None:
    finished = (
        "select id from tasks where id = ? and status = 'done' and posts_note = 1 and waits_for is null"
    )
    tx.execute(f"insert into outbox (task_id) {finished} on conflict do nothing", task.id)


def store_finished(
    tx: Transaction, task: TaskRow, history: Sequence[Timed], make_packet: Callable[[TaskRow], Packet]
) -> TaskRow:
    """Store work that was done elsewhere, for a task that was added as `done`."""
    began, ended = (history[0][0], history[-1][0]) if history else (task.created_at, task.created_at)
    sql = "update tasks set started_at = ?, deadline = ? where id = ?"
    tx.execute(sql, began, began + task.setup.profile.seconds, task.id)
    _insert_events(tx, task, 0, history)
    packet = make_packet(find(tx, task.id))
    sql = "update tasks set attempts_used = ?, tokens = ? where id = ?"
    tx.execute(sql, len(packet.attempts), packet.usage.total, task.id)
    _store_packet(tx, task, packet, ended)
    return find(tx, task.id)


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


def newest(
    tx: Transaction, limit: int, workspace: str | None = None, only: Only | None = None
) -> list[TaskRow]:
    only, now = only or Only(), tx.now()
    conditions = {
        "workspace = ?": workspace or None,
        "? in (status, result)": only.status,
        "reason = ?": only.reason,
        "created_at >= ?": None if only.newer_than is None else now - only.newer_than,
        "created_at < ?": None if only.older_than is None else now - only.older_than,
    }
    given = {sql: value for sql, value in conditions.items() if value is not None}
    sql = f"select * from tasks where {' and '.join(given) or 'true'} order by number desc limit ?"
    return [task_row(row) for row in tx.all(sql, *given.values(), limit)]


def unfinished(tx: Transaction, *, held: bool = False) -> list[TaskRow]:
    sql = f"select * from tasks where status in ('queued', 'running') {'and holder is not null' * held}"
    return [task_row(row) for row in tx.all(f"{sql} order by number")]


def task_row(row: Row) -> TaskRow:
    profile = Profile.model_validate_json(row["profile"])
    setup = Setup(row["model"], row["profile_name"], profile, tuple(json.loads(row["skills"])))
    candidates = tuple(json.loads(row["candidates"]))
    row = {**row, "setup": setup, "candidates": candidates, "posts_note": bool(row["posts_note"])}
    row["dismissed"] = bool(row["dismissed"])
    return TaskRow(**{name: row[name] for name in TaskRow.__annotations__})


def _store_packet(tx: Transaction, task: TaskRow, packet: Packet, at: float) -> None:
    sql = "update tasks set status = 'done', finished_at = ?, result = ?, reason = ? where id = ?"
    tx.execute(sql, at, packet.result, packet.reason, task.id)
    tx.insert("packets", {"task_id": task.id, "packet": (stored := packet.model_dump_json())})
    trail.note(tx, trail.packet_act(task.id, task.workspace, stored))


def _insert_events(tx: Transaction, task: TaskRow, seq: int, new_events: Sequence[Timed]) -> None:
    rows = [
        (task.id, number, at, event.model_dump_json()) for number, (at, event) in enumerate(new_events, seq)
    ]
    tx.execute_many("insert into events (task_id, seq, at, event) values (?, ?, ?, ?)", rows)


def _short(text: str) -> str:
    return one_line(text[:1000])[:200]


MOST_EARLIER_TASKS = 20
_LONGEST_MESSAGE = 10_000
_TASKS_WITH_EVIDENCE, _MOST_FINDINGS, _LONGEST_FINDING = 3, 10, 300


def carry_over(tx: Transaction, task: TaskRow) -> None:
    """Add the thread's history to a task as it starts, so that it has replies accepted while it waited.
    Earlier evidence becomes a summary, which a model can read and no claim can cite."""
    ticket = ticket_of(tx, task, alone=True)
    history: list[str] = []
    findings: list[str] = []
    known = one_line(f"{ticket.history} {ticket.body}")  # a fetched conversation has the messages already
    sql = "select * from tasks where thread = ? and number < ? order by number desc limit ?"
    for row in map(task_row, reversed(tx.all(sql, task.thread, task.number, MOST_EARLIER_TASKS))):
        said = ticket_of(tx, row, alone=True)
        if said.body == ticket.body:  # this task repeats that one
            continue
        accepted = tx.one("select reply from accepted_replies where task_id = ?", row.id)
        reply = accepted["reply"] if accepted else ""
        for heading, text in (("", said.history), ("Customer:\n", said.body), ("Support:\n", reply)):
            if f" {(words := one_line(text))} " not in f" {known} " and words:
                cut = " […]" if len(text) > _LONGEST_MESSAGE else ""
                history.append(f"{heading}{text[:_LONGEST_MESSAGE]}{cut}")
                known += f" {words}"
        if stored := tx.one("select packet from packets where task_id = ?", row.id):
            findings += _findings(Packet.model_validate_json(stored["packet"]))
    carried = Ticket(
        body="", history="\n\n".join(history), earlier_findings=tuple(findings[-_TASKS_WITH_EVIDENCE:])
    )
    tx.execute("update tickets set earlier = ? where task_id = ?", carried.model_dump_json(), task.id)


def _findings(packet: Packet) -> list[str]:
    """Summarise a packet for the next reply's writer, without staff text or a model's words (G11)."""
    heading = (
        f"{packet.task_id} found this at {packet.finished_at}. It may have changed: read it again to cite it."
    )
    found = [p for e in packet.evidence if e.is_from_firm for p in passages(e) if not p.staff_only]
    lines = list(dict.fromkeys(shorten(p.title or p.text, _LONGEST_FINDING) for p in found))[:_MOST_FINDINGS]
    return ["\n- ".join([heading, *lines])] if lines else []
