"""Tasks that wait: for a worker, or for a person to pick their workspace. No clock runs meanwhile."""

import hashlib
import json
from collections.abc import Sequence

from inbounds_client.runtime.task import end_without_running
from inbounds_client.state import ledger, threads
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.task_row import Setup, TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction, pgqueuer
from inbounds_common.errors import InboundsError


def enqueue(tx: Transaction, ticket: Ticket, workspace: str, setup: Setup, by: str | None = None) -> TaskRow:
    return _deliver(tx, ledger.add(tx, ticket, check_label(workspace), setup, "queued", by=by))


def again(
    tx: Transaction,
    task: TaskRow,
    *,
    by: str,
    hint: str = "",
    workspace: str | None = None,
    ticket: Ticket | None = None,
    setup: Setup | None = None,
) -> TaskRow:
    """A person's act: a linked task with a grant of its own. With another `workspace`, it moves the ticket.

    Asking for the same thing twice gives the same task.
    """
    tx.lock(f"thread {task.thread}")
    tx.lock(task.id)  # against its start
    task = ledger.find(tx, task.id)
    if task.workspace is None:
        raise InboundsError(f"{task.name} has no workspace yet. Pick one, and it runs.")
    workspace = workspace or task.workspace
    if task.status != "done" and workspace == task.workspace:
        raise InboundsError(f"{task.name} is not finished yet.")
    ticket = (ticket or ledger.ticket_of(tx, task, alone=True)).model_copy(update={"hint": hint.strip()})
    if task.replaced_by:
        later = ledger.find(tx, task.replaced_by)
        if later.workspace == workspace and ledger.ticket_of(tx, later, alone=True) == ticket:
            return later
        raise InboundsError(f"{later.name} has taken the place of {task.name}. Run that one again.")
    return _follow(tx, enqueue(tx, ticket, workspace, setup or task.setup, by), task)


def join(tx: Transaction, task: TaskRow) -> TaskRow:
    """Links a task to the one before it on its help desk ticket."""
    earlier = threads.before(tx, task)
    return _follow(tx, task, earlier) if earlier else task


def enqueue_once(tx: Transaction, ticket: Ticket, workspace: str, setup: Setup) -> TaskRow:
    """Gives the same ticket's task instead, if that is still unfinished."""
    key = _key(ticket, workspace, repr(setup))
    if (earlier := _arrived(tx, key)) and earlier.status != "done":
        return earlier
    return _mark(tx, enqueue(tx, ticket, workspace, setup), key)


def hold(
    tx: Transaction, ticket: Ticket, candidates: Sequence[str], setup: Setup, organization: str | None = None
) -> TaskRow:
    """Keep a ticket until a person picks its workspace. The same ticket is held only once.

    A task that has its workspace by now counts as the same only if the help desk named both the ticket and
    its organisation, since two customers can write the same words.
    """
    key = _key(ticket, list(candidates), organization)
    if (earlier := _arrived(tx, key)) and (earlier.workspace is None or (organization and ticket.reference)):
        return earlier
    return _mark(tx, ledger.add(tx, ticket, None, setup, "unassigned", candidates), key)


def assign(tx: Transaction, task: TaskRow, workspace: str, by: str | None = None) -> TaskRow:
    sql = """update tasks set workspace = ?, status = 'queued', requested_by = coalesce(?, requested_by)
        where id = ? and status = 'unassigned'"""
    if not tx.execute(sql, check_label(workspace), by, task.id):
        raise InboundsError(f"{task.name} has a workspace already, and a task's workspace never changes.")
    return _deliver(tx, join(tx, ledger.find(tx, task.id)))


def start_now(tx: Transaction, task: TaskRow, *, by: str) -> None:
    """A person's act: the task no longer waits for a limit."""
    sql = "update tasks set not_before = null, requested_by = ? where id = ? and status = 'queued'"
    tx.execute(sql, by, task.id)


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


def _deliver(tx: Transaction, task: TaskRow) -> TaskRow:
    if tx.dialect == "postgres":  # on SQLite, the waiting rows are the queue
        pgqueuer.add_entries(tx, [task.id])
    return task


def _key(ticket: Ticket, *more: object) -> str:
    """Stored keys were made from these fields alone. A sender tells two customers' same words apart."""
    words = ticket.model_dump_json(
        include={"subject", "body", "history", "notes", "reference", "attachments"}
    )
    sender = [ticket.sender_address] if ticket.sender_address else []
    return hashlib.sha256(json.dumps([words, *more, *sender]).encode()).hexdigest()


def _arrived(tx: Transaction, key: str) -> TaskRow | None:
    row = tx.one("select * from tasks where arrival_key = ? order by number desc limit 1", key)
    return None if row is None else ledger.task_row(row)


def _mark(tx: Transaction, task: TaskRow, key: str) -> TaskRow:
    tx.execute("update tasks set arrival_key = ? where id = ?", key, task.id)
    return task
