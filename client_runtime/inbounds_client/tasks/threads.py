"""Keep a ticket's tasks in a thread, and let a person assign, move or repeat them.

A thread never leaves its workspace. A ticket that moves starts a new thread, and takes nothing along.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from inbounds_client.runtime.task import end_without_running
from inbounds_client.state import ledger, trail
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Setup, TaskRow
from inbounds_client.state.ticket import Identity, Ticket
from inbounds_common.contract.grants import NO_CUSTOMER, Act
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.drafts.evidence import passages
from inbounds_common.errors import InboundsError
from inbounds_common.text import one_line, shorten

LOCK = "intake"  # held by whatever adds a task to a thread
SEAT = "seat"  # in place of the model's name and the profile's, for work that a seat did in its own host
MOST_EARLIER_TASKS = 20
_LONGEST_MESSAGE = 10_000
_TASKS_WITH_EVIDENCE, _MOST_FINDINGS, _LONGEST_FINDING = 3, 10, 300
_MOST_COMPARED = 50


@dataclass(frozen=True)
class Received:
    """A message that came earlier, and its latest task."""

    identity: Identity
    task: TaskRow

    def is_in(self, workspace: str | None) -> bool:
        """Whether it came with this workspace, or a person put it there."""
        return workspace is not None and workspace in (self.task.workspace, self.identity.workspace)


def copies(tx: Transaction, new: Identity, ids: Sequence[str], helpdesk_ticket: str | None) -> list[Received]:
    """Find the same words from the same customer, unless ids or the history show they were said again.

    A wrong guess would lose a message, so this needs more evidence than `same_ticket` does.
    """

    def is_same_customer(one: Received) -> bool:
        old, task = one.identity, one.task
        if one.is_in(new.workspace):
            return True
        is_same_row = new.batch is not None and (new.batch, new.place) == (old.batch, old.place)
        if new.is_from_someone_else(old) or (new.is_anonymous and not is_same_row):
            return False
        if new.has_owner_of(old):
            return True
        if task.workspace is None:  # the row or the lookup has been corrected
            return len(new.candidates) == 1 and (not task.candidates or new.candidates[0] in task.candidates)
        return new.names_nobody and (is_same_row or new.has_sender_of(old) or bool(task.helpdesk_ticket))

    found = _sharing(tx, "words", new, helpdesk_ticket)
    found = [one for one in found if new.has_topic_of(one.identity) and is_same_customer(one)]
    if ids and (with_ids := [one for one in found if one.identity.has_id]):
        sql = "select 1 from arrivals where task_id = ? and digest = ?"
        found = [one for one in with_ids if any(tx.one(sql, one.task.id, id) for id in ids)]
    if new.repeats > max([len(found) - 1, *(one.identity.repeats for one in found)]):
        return []
    return sorted(found, key=lambda one: not new.has_owner_of(one.identity))


def same_ticket(tx: Transaction, new: Identity, helpdesk_ticket: str | None) -> list[Received]:
    """The earlier messages on this one's ticket, the newest first."""

    def belongs(one: Received) -> bool:
        old, task = one.identity, one.task
        if helpdesk_ticket and task.helpdesk_ticket:
            return helpdesk_ticket == task.helpdesk_ticket
        if not new.has_topic_of(old):
            return False
        if one.is_in(new.workspace):
            return True
        if task.workspace == NO_CUSTOMER:  # strangers share it
            return new.has_sender_of(old)
        return (new.has_owner_of(old) or new.names_nobody) and not new.is_from_someone_else(old)

    found = list(filter(belongs, _sharing(tx, "conversation", new, helpdesk_ticket)))
    owners = {one.task.workspace for one in found} - {None, NO_CUSTOMER}
    is_ambiguous = new.names_nobody and len(owners) > 1 and not any(one.task.helpdesk_ticket for one in found)
    return [] if is_ambiguous else found  # several customers have a ticket of this number


def _sharing(
    tx: Transaction, mark: Literal["words", "conversation"], new: Identity, helpdesk_ticket: str | None
) -> list[Received]:
    """The messages that share this mark and might be the same customer's, the newest first."""
    sql = f"""select m.* from messages m join tasks t on t.id = task_id where {mark} = ?
        and (? or workspace is null or workspace in (?, ?) or m.candidates = ? or organization = ?
            or helpdesk_ticket = ?)
        order by serial desc limit {_MOST_COMPARED}"""
    owner = new.workspace, NO_CUSTOMER, json.dumps(new.candidates), new.organization, helpdesk_ticket
    rows = tx.all(sql, getattr(new, mark), new.workspace is None, *owner)
    return [Received(Identity.from_row(row), ledger.find(tx, row["task_id"])) for row in rows]


def join(tx: Transaction, task: TaskRow, earlier: Sequence[Received], *, is_late: bool = False) -> TaskRow:
    """Put a new task in its ticket's thread. Unless it `is_late`, earlier drafts become stale."""
    placed = sorted((one.task for one in earlier if one.task.workspace), key=lambda row: -row.number)
    # Only the help desk can move a ticket to another customer.
    may_move = task.helpdesk_ticket and task.workspace not in (None, NO_CUSTOMER) and not is_late
    parents = [row for row in placed if row.workspace == task.workspace or (may_move and row.helpdesk_ticket)]
    parent = min(parents, key=lambda row: row.workspace == NO_CUSTOMER, default=None)
    if is_late:
        return join_as_stale(tx, task, parent) if parent else task
    for other in placed:  # even in a thread that this task cannot join
        _mark_replaced(tx, other, by=task)
    return follow(tx, task, parent) if parent else task


def follow(tx: Transaction, task: TaskRow, parent: TaskRow) -> TaskRow:
    """Make `task` the newest of `parent`'s thread or, in another workspace, the first of its own."""
    has_moved = task.workspace != parent.workspace
    left = ledger.thread_of(tx, parent) if has_moved else []
    for row in left:
        tx.lock(row.id)  # so that it cannot start meanwhile
    _mark_replaced(tx, parent, by=task)
    if has_moved:
        cancel_notes(tx, parent)
    for row in left:
        _note_owner(tx, row, task.workspace)
        if (row := ledger.find(tx, row.id)).status == "queued":  # it would read the wrong customer's data
            end_without_running(tx, row, Handoff(reason=Reason.MOVED))
    return ledger.update(tx, task, parent=parent.name, thread=task.id if has_moved else parent.thread)


def take_over(tx: Transaction, task: TaskRow, parent: TaskRow) -> TaskRow:
    """Let `task` follow `parent`, and answer the same ticket in the help desk."""
    task = follow(tx, task, parent)
    return ledger.update(tx, task, helpdesk_ticket=parent.helpdesk_ticket, posts_note=parent.posts_note)


def join_as_stale(tx: Transaction, task: TaskRow, parent: TaskRow, replaced_by: str | None = None) -> TaskRow:
    """Add work that was overtaken to `parent`'s thread. It replaces nothing, and gets no note in the help desk."""
    replaced_by = replaced_by or parent.replaced_by or parent.name
    return ledger.update(tx, task, parent=parent.name, thread=parent.thread, replaced_by=replaced_by)


def cancel_notes(tx: Transaction, task: TaskRow) -> None:
    """Cancel a whole thread's notes, since what was found in the wrong workspace must not reach the ticket."""
    tx.execute("update tasks set posts_note = 0 where thread = ?", task.thread)
    in_thread = "task_id in (select id from tasks where thread = ?)"
    tx.execute(f"delete from outbox where state in ('waiting', 'failed') and {in_thread}", task.thread)


def assign(tx: Transaction, task: TaskRow, workspace: str, by: str | None = None) -> TaskRow:
    """Give an unassigned task its workspace, and queue it."""
    tx.lock(LOCK)
    sql = """update tasks set workspace = ?, status = 'queued', requested_by = coalesce(?, requested_by)
        where id = ? and status = 'unassigned'"""
    if not tx.execute(sql, check_label(workspace), by, task.id):
        raise InboundsError(f"{task.name} has a workspace already, and a task's workspace never changes.")
    _note_owner(tx, task, workspace)
    tx.execute("update tasks set replaced_by = null where replaced_by = ?", task.name)  # it was only a guess
    task = ledger.find(tx, task.id)
    if not (row := tx.one("select * from messages where task_id = ? order by serial desc limit 1", task.id)):
        return task
    identity = replace(Identity.from_row(row), organization=None, candidates=(workspace,), batch=None)
    others = [one for one in same_ticket(tx, identity, task.helpdesk_ticket) if one.task.id != task.id]
    is_late = any(one.task.number > task.number and one.task.workspace == workspace for one in others)
    return join(tx, task, others, is_late=is_late)


def start_now(tx: Transaction, task: TaskRow, *, by: str) -> None:
    """Let a task start although a limit holds it back."""
    sql = "update tasks set not_before = null, waits_for = null, requested_by = ? where id = ? and status = 'queued'"
    tx.execute(sql, by, task.id)


def again(
    tx: Transaction, task: TaskRow, setup: Setup, *, by: str, hint: str = "", workspace: str | None = None
) -> TaskRow:
    """Queue a new task for the same message, with a grant of its own. With another `workspace`, move the ticket.

    Asking for the same thing twice gives the same task.
    """
    tx.lock(LOCK)
    tx.lock(task.id)  # so that it cannot start meanwhile
    task = ledger.find(tx, task.id)
    if task.workspace is None:
        raise InboundsError(f"{task.name} has no workspace yet. Pick one, and it runs.")
    workspace = check_label(workspace or task.workspace)
    if task.status != "done" and workspace == task.workspace:
        raise InboundsError(f"{task.name} is not finished yet.")
    ticket = ledger.ticket_of(tx, task, alone=True).model_copy(update={"hint": hint.strip()})
    if task.replaced_by:
        later = ledger.find(tx, task.replaced_by)
        if later.workspace == workspace and ledger.ticket_of(tx, later, alone=True) == ticket:
            return later
        raise InboundsError(f"{later.name} has taken the place of {task.name}. Run that one again.")
    return repeat(tx, task, ledger.add(tx, ticket, workspace, setup, "queued", by=by))


def repeat(tx: Transaction, task: TaskRow, new: TaskRow) -> TaskRow:
    """Let a new task take this one's place. If the thread has moved on, the new one is stale from the start."""
    new = ledger.update(tx, new, retries=task.retries)
    if task.replaced_by:
        return join_as_stale(tx, new, task)
    # A seat's task has no message of its own: it answered that of a task before it.
    answered = "select id from tasks where thread = ? and number <= ? and model != ? order by number desc"
    for table in ("messages", "arrivals"):
        sql = f"update {table} set task_id = ? where task_id = ({answered} limit 1)"
        tx.execute(sql, new.id, task.thread, task.number, SEAT)
    return take_over(tx, new, task)


def may_accept(tx: Transaction, task: TaskRow) -> bool:
    """Whether its draft still answers the customer's newest message, even if the ticket has been run again."""
    question, later = ledger.ticket_of(tx, task, alone=True).body, task
    while later.replaced_by:
        found = ledger.first(tx, "number = ? and thread = ?", int(later.replaced_by[2:]), task.thread)
        if not found or ledger.ticket_of(tx, later := found, alone=True).body != question:
            return False
    return True


def carry_over(tx: Transaction, task: TaskRow) -> None:
    """Add the thread's history to a task as it starts, so that it has replies accepted while it waited.
    Earlier evidence becomes a summary, which a model can read and no claim can cite."""
    ticket = ledger.ticket_of(tx, task, alone=True)
    history: list[str] = []
    findings: list[str] = []
    known = one_line(f"{ticket.history} {ticket.body}")  # a fetched conversation has the messages already
    before = "thread = ? and number < ? order by number desc limit ?"
    for row in reversed(ledger.select(tx, before, task.thread, task.number, MOST_EARLIER_TASKS)):
        said = ledger.ticket_of(tx, row, alone=True)
        if said.body == ticket.body:  # this task repeats that one
            continue
        accepted = tx.one("select reply from accepted_replies where task_id = ?", row.id)
        reply = accepted["reply"] if accepted else ""
        for heading, text in (("", said.history), ("Customer:\n", said.body), ("Support:\n", reply)):
            if f" {(words := one_line(text))} " not in f" {known} " and words:
                cut = " […]" if len(text) > _LONGEST_MESSAGE else ""
                history.append(f"{heading}{text[:_LONGEST_MESSAGE]}{cut}")
                known += f" {words}"
        if packet := ledger.stored_packet(tx, row):
            findings += _findings(packet)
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


def _mark_replaced(tx: Transaction, task: TaskRow, *, by: TaskRow) -> None:
    """Mark whatever is current in `task`'s thread as out of date."""
    sql = "update tasks set replaced_by = ?, waits_for = null where thread = ? and replaced_by is null and id != ?"
    tx.execute(sql, by.name, task.thread, by.id)


def _note_owner(tx: Transaction, task: TaskRow, workspace: str | None) -> None:
    """Tell the audit log whose ticket this turned out to be, so that earlier reads of it are attributed."""
    trail.note(tx, Act(event="task.assign", workspace=workspace, ticket=task.name, grant_id=task.id))
