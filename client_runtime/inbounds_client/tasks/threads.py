"""A ticket's thread of tasks: which one a new task replaces, and what a person can do to one.

A thread never leaves its workspace. A ticket that moves starts a new thread, and takes nothing along.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from inbounds_client.runtime.task import end_without_running
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.identity import Identity
from inbounds_client.state.task_row import Setup, TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError

LOCK = "intake"  # held by whatever adds a task to a thread
SEAT = "seat"  # in place of the model's name and the profile's, for work that a seat did in its own host
_MOST_COMPARED = 50


@dataclass(frozen=True)
class Received:
    """A message that came earlier, and its latest task."""

    identity: Identity
    task: TaskRow


def received(
    tx: Transaction, mark: Literal["words", "conversation"], new: Identity, helpdesk_ticket: str | None
) -> list[Received]:
    """The messages that share this mark and might be the same customer's, the newest first."""
    sql = f"""select m.* from messages m join tasks t on t.id = task_id where {mark} = ?
        and (workspace = ? or m.candidates = ? or organization = ? or helpdesk_ticket = ?
            or workspace is null or workspace = ? or {"true" if new.workspace is None else "false"})
        order by serial desc limit {_MOST_COMPARED}"""
    owner = new.workspace, json.dumps(new.candidates), new.organization, helpdesk_ticket, NO_CUSTOMER
    rows = tx.all(sql, getattr(new, mark), *owner)
    return [Received(Identity.from_row(row), ledger.find(tx, row["task_id"])) for row in rows]


def same_ticket(tx: Transaction, new: Identity, helpdesk_ticket: str | None) -> list[Received]:
    """The earlier messages of this one's ticket, the newest first."""

    def belongs(old: Identity, task: TaskRow) -> bool:
        if helpdesk_ticket and task.helpdesk_ticket:
            return helpdesk_ticket == task.helpdesk_ticket
        if not new.has_topic_of(old):
            return False
        if new.workspace and new.workspace in (task.workspace, old.workspace):
            return True
        if task.workspace == NO_CUSTOMER:  # strangers share it
            return new.has_sender_of(old)
        return (new.has_owner_of(old) or new.names_nobody) and not new.is_from_someone_else(old)

    found = received(tx, "conversation", new, helpdesk_ticket) if new.conversation else []
    found = [one for one in found if belongs(one.identity, one.task)]
    owners = {one.task.workspace for one in found} - {None, NO_CUSTOMER}
    is_ambiguous = new.names_nobody and len(owners) > 1 and not any(one.task.helpdesk_ticket for one in found)
    return [] if is_ambiguous else found  # several customers have a ticket of this number


def join(tx: Transaction, task: TaskRow, earlier: Sequence[Received], *, is_late: bool = False) -> TaskRow:
    """Put a new task in its ticket's thread. Unless it `is_late`, the ticket's earlier drafts become stale."""
    placed = sorted((one.task for one in earlier if one.task.workspace), key=lambda row: -row.number)
    parent = _parent(task, placed)
    if is_late:
        return _join_as_stale(tx, task, parent) if parent and parent.workspace == task.workspace else task
    for other in {row.thread: row for row in placed}.values():
        if not (parent and parent.thread == other.thread):
            # A message that names no known customer cannot join their thread, but their draft is out of date.
            ledger.mark_replaced(tx, other, by=task)
    return _follow(tx, task, parent) if parent else task


def assign(tx: Transaction, task: TaskRow, workspace: str, by: str | None = None) -> TaskRow:
    """Give an unassigned task its workspace, and queue it."""
    tx.lock(LOCK)
    sql = """update tasks set workspace = ?, status = 'queued', requested_by = coalesce(?, requested_by)
        where id = ? and status = 'unassigned'"""
    if not tx.execute(sql, check_label(workspace), by, task.id):
        raise InboundsError(f"{task.name} has a workspace already, and a task's workspace never changes.")
    ledger.note_owner(tx, task, workspace)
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
    tx: Transaction,
    task: TaskRow,
    setup: Setup,
    *,
    by: str,
    hint: str = "",
    workspace: str | None = None,
) -> TaskRow:
    """Queue a new task for the same message, with a grant of its own. With another `workspace`, move the ticket.

    Asking for the same thing twice gives the same task.
    """
    tx.lock(LOCK)
    tx.lock(task.id)  # against its start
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
    return repeat(tx, task, ticket, setup, by=by, workspace=workspace)


def repeat(
    tx: Transaction,
    task: TaskRow,
    ticket: Ticket,
    setup: Setup,
    *,
    by: str | None = None,
    workspace: str | None = None,
    is_retry: bool = False,
) -> TaskRow:
    """Queue a task that takes this one's place. If the thread has moved on, the new one is stale from the start."""
    new = ledger.add(tx, ticket, workspace or task.workspace, setup, "queued", by=by)
    tx.execute("update tasks set retries = ? where id = ?", task.retries + is_retry, new.id)
    if task.replaced_by:
        return _join_as_stale(tx, new, task)
    # A seat's task has no message of its own: it answered that of a task before it.
    answered = (
        "select id from tasks where thread = ? and number <= ? and model != ? order by number desc limit 1"
    )
    sql = f"update messages set task_id = ? where task_id = ({answered})"
    tx.execute(sql, new.id, task.thread, task.number, SEAT)
    return ledger.tie_to_helpdesk(tx, _follow(tx, new, task), task.helpdesk_ticket, task.posts_note)


def may_accept(tx: Transaction, task: TaskRow) -> bool:
    """Whether its draft still answers the customer's newest message, even if the ticket has been run again."""
    question, later = ledger.ticket_of(tx, task, alone=True).body, task
    while later.replaced_by:
        row = tx.one("select * from tasks where number = ?", int(later.replaced_by[2:]))
        if not row or (later := ledger.task_row(row)).thread != task.thread:
            return False
        if ledger.ticket_of(tx, later, alone=True).body != question:
            return False
    return True


def _parent(task: TaskRow, placed: Sequence[TaskRow]) -> TaskRow | None:
    """The task that this one follows. It is in another workspace only if the help desk has moved the ticket."""
    may_move = task.helpdesk_ticket is not None and task.workspace not in (None, NO_CUSTOMER)
    possible = [
        row for row in placed if row.workspace == task.workspace or (may_move and row.helpdesk_ticket)
    ]
    return min(possible, key=lambda row: row.workspace == NO_CUSTOMER, default=None)


def _follow(tx: Transaction, task: TaskRow, earlier: TaskRow) -> TaskRow:
    """If the ticket has moved, no task that still waits may look into the wrong customer's data."""
    left = ledger.thread_of(tx, earlier) if earlier.workspace != task.workspace else []
    waiting = [row.id for row in left if row.status == "queued"]
    for task_id in waiting:
        tx.lock(task_id)  # against its start
    task = ledger.link(tx, task, earlier)
    for task_id in waiting:
        if (row := ledger.find(tx, task_id)).status == "queued":
            end_without_running(tx, row, Reason.MOVED)
    return task


def _join_as_stale(tx: Transaction, task: TaskRow, later: TaskRow) -> TaskRow:
    return ledger.link_as_stale(tx, task, later, later.replaced_by or later.name)
