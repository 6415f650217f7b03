"""From a customer's message to its task: one for a burst, linked into its thread, and within the limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_client.state import ledger
from inbounds_client.state.task_row import Setup, TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import enqueue as queueing
from inbounds_common.database import Transaction
from inbounds_desk.arrivals import LOCK, Arrival, digest_of
from inbounds_desk.tickets.incoming import MAX_ATTACHMENTS, Incoming, name_safely

DAY = 24 * 3600
LONGEST_BURST = 6  # times `burst_seconds`, so that a customer who keeps writing is still answered
MOST_CHARACTERS, MOST_BYTES = 200_000, 25_000_000  # of the messages and files that one task gathers
_LEFT_OUT = "The customer sent more than one task holds. Read the earliest messages in the help desk."


@dataclass(frozen=True)
class Message:
    incoming: Incoming
    candidates: Sequence[str]
    ticket: str | None  # the help desk's id for it
    digests: Sequence[str]  # any one of which marks a redelivery


def task_of(tx: Transaction, digest: str) -> TaskRow | None:
    row = tx.one("select tasks.* from arrivals join tasks on id = task_id where digest = ?", digest)
    return ledger.task_row(row) if row else None


def take_in(tx: Transaction, message: Message, setup: Setup, settings: HelpdeskSettings) -> Arrival:
    tx.lock(LOCK)
    if known := next(filter(None, (task_of(tx, digest) for digest in message.digests)), None):
        return Arrival(known, is_new=False)
    incoming, ticket = message.incoming, message.ticket and f"{settings.kind}:{message.ticket}"
    last, last_owner = _last_task(tx, ticket)
    owner, candidates = _owner(message, last_owner), message.candidates
    is_named = incoming.organization or incoming.workspace
    if last and last.workspace and is_named and owner == last_owner:
        candidates = [last.workspace]  # a person may have picked it, for this ticket of this organisation
    if (
        last
        and owner == last_owner
        and _takes_more(tx, last, candidates)
        and (settings.burst_seconds or (last.not_before or 0) > tx.now())
    ):
        task = _add_to(tx, last, incoming.ticket, settings)
    else:
        task = _start(tx, incoming.ticket, candidates, ticket, setup, settings)
    if last and last.workspace and is_named and last.workspace not in candidates and not task.workspace:
        ledger.cancel_notes(tx, last)  # now, though the move itself waits for a person's pick
    for digest in message.digests:
        tx.insert("arrivals", {"digest": digest, "task_id": task.id, "organization": owner})
    return Arrival(task, is_new=True)


def _last_task(tx: Transaction, ticket: str | None) -> tuple[TaskRow | None, str]:
    """The ticket's newest task, locked against its start, and the `_owner` of its last message."""
    sql = """select organization from arrivals join tasks on id = task_id
        where helpdesk_ticket = ? order by number desc limit 1"""
    if not (arrived := tx.one(sql, ticket)):
        return None, ""
    [newest] = tx.all("select id from tasks where helpdesk_ticket = ? order by number desc limit 1", ticket)
    tx.lock(newest["id"])
    return ledger.find(tx, newest["id"]), arrived["organization"]


def _owner(message: Message, last_owner: str) -> str:
    """Whom the ticket names, and what the lookup made of that. A lookup that gave nothing changes nothing."""
    named = digest_of(message.incoming.organization, message.incoming.workspace)
    if not message.candidates and last_owner.startswith(named):
        return last_owner
    return f"{named} {digest_of(*message.candidates)}"


def _takes_more(tx: Transaction, task: TaskRow, candidates: Sequence[str]) -> bool:
    """Not once it is dismissed, the only verdict that a waiting task can have: nobody would see the message."""
    waits = task.status == "unassigned" or (task.status == "queued" and [task.workspace] == list(candidates))
    return waits and not tx.one(
        "select 1 from desk_verdicts where task_id = ? and undone_at is null", task.id
    )


def _start(
    tx: Transaction,
    content: Ticket,
    candidates: Sequence[str],
    ticket: str | None,
    setup: Setup,
    settings: HelpdeskSettings,
) -> TaskRow:
    if len(candidates) != 1:
        task = ledger.add(tx, content, None, setup, "unassigned", candidates)
    else:
        task = queueing.enqueue(tx, content, candidates[0], setup)
        start = max(
            task.created_at + settings.burst_seconds,
            _allowed_at(tx, "workspace", task.workspace, settings.tasks_per_workspace),
            _allowed_at(tx, "helpdesk_ticket", ticket, settings.tasks_per_ticket),
        )
        tx.execute("update tasks set not_before = ? where id = ?", start, task.id)
    if ticket is None:
        return ledger.find(tx, task.id)
    task = ledger.tie_to_helpdesk(tx, task, ticket, settings.posts_notes)
    return queueing.join(tx, task) if task.workspace else task


def _allowed_at(tx: Transaction, column: str, value: str | None, limit: int) -> float:
    """A day after the start that is `limit` from the last. Tasks that a person asked for have none."""
    sql = f"""select not_before from tasks where {column} = ? and not_before is not null
        order by not_before desc limit 1 offset ?"""
    row = tx.one(sql, value, limit - 1)
    return row["not_before"] + DAY if row else 0


def _add_to(tx: Transaction, task: TaskRow, new: Ticket, settings: HelpdeskSettings) -> TaskRow:
    joined = _joined(ledger.ticket_of(tx, task, alone=True), new)
    tx.execute("update tickets set ticket = ? where task_id = ?", joined.model_dump_json(), task.id)
    start = min(tx.now() + settings.burst_seconds, task.created_at + LONGEST_BURST * settings.burst_seconds)
    tx.execute("update tasks set not_before = ? where id = ? and not_before < ?", start, task.id, start)
    return task


def _joined(old: Ticket, new: Ticket) -> Ticket:
    body = f"{old.body}\n\n{new.body}".strip()
    files = list(dict.fromkeys((file.name, file.content) for file in (*old.attachments, *new.attachments)))
    notes = list(dict.fromkeys((*old.notes, *new.notes)))
    history = new.history if old.history in new.history else f"{old.history}\n\n{new.history}".strip()
    warnings = [*old.warnings, *new.warnings]
    while len(files) > MAX_ATTACHMENTS or sum(len(content) for _, content in files) > MOST_BYTES:
        files, warnings = files[1:], [*warnings, _LEFT_OUT]
    while notes[1:] and sum(map(len, notes)) > MOST_CHARACTERS:
        notes, warnings = notes[1:], [*warnings, _LEFT_OUT]
    if max(len(body), len(history)) > MOST_CHARACTERS:
        body, history, warnings = body[-MOST_CHARACTERS:], history[-MOST_CHARACTERS:], [*warnings, _LEFT_OUT]
    joined = {
        "body": body,
        "history": history,
        "notes": tuple(notes),
        "attachments": tuple(name_safely(files)),
    }
    return old.model_copy(update={**joined, "warnings": tuple(dict.fromkeys(warnings))})
