"""Decide when a help desk's message starts its task: after a burst of messages, within daily limits."""

import re
from collections.abc import Sequence

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_client.state import ledger
from inbounds_client.state.identity import digest
from inbounds_client.state.task_row import TaskRow
from inbounds_client.state.ticket import MAX_ATTACHMENTS, Attachment, Ticket
from inbounds_common.database import Transaction
from inbounds_common.times import DAY

# How often in a day one sender may open a ticket with the same words, and with the same apart from numbers.
MOST_IDENTICAL, MOST_ALIKE = 3, 20
LONGEST_BURST = 6  # times `burst_seconds`, so that a customer who keeps writing is still answered
MOST_CHARACTERS, MOST_BYTES = 200_000, 25_000_000  # of the messages and files that one task gathers
_LEFT_OUT = "The customer sent more than one task holds. Read the earliest messages in the help desk."


def schedule(tx: Transaction, task: TaskRow, settings: HelpdeskSettings) -> None:
    start = max(
        task.created_at + settings.burst_seconds,
        _allowed_at(tx, "workspace", task.workspace, settings.tasks_per_workspace),
        _allowed_at(tx, "helpdesk_ticket", task.helpdesk_ticket, settings.tasks_per_ticket),
    )
    tx.execute("update tasks set not_before = ? where id = ?", start, task.id)


def is_a_loop(tx: Transaction, task: TaskRow, ticket: Ticket) -> bool:
    """Count a new ticket, and say whether its sender keeps opening the same one, as a mail loop does."""
    if not (sender := ticket.sender_address.lower() or ticket.sender_name):
        return False
    subject, files = re.sub(r"\d+", "", ticket.subject), [digest(file.content) for file in ticket.attachments]
    marks = {
        digest("identical", task.workspace, sender, subject, ticket.body, files): MOST_IDENTICAL,
        digest("alike", task.workspace, sender, subject, re.sub(r"\d+", "", ticket.body)): MOST_ALIKE,
    }
    tx.execute_many(
        "insert into arrivals (digest, task_id) values (?, ?)", [(mark, task.id) for mark in marks]
    )
    sql = "select 1 from arrivals join tasks on id = task_id where digest = ? and created_at > ? limit 1 offset ?"
    return any(tx.one(sql, mark, tx.now() - DAY, most) for mark, most in marks.items())


def add_to(
    tx: Transaction, task: TaskRow, new: Ticket, candidates: Sequence[str], settings: HelpdeskSettings
) -> TaskRow | None:
    """Add a message to a task that still waits. Returns None if the message needs a task of its own."""
    tx.lock(task.id)  # so that it cannot start meanwhile
    task = ledger.find(tx, task.id)
    waits = task.status == "unassigned" or (task.status == "queued" and [task.workspace] == list(candidates))
    if not waits or not (settings.burst_seconds or (task.not_before or 0) > tx.now()):
        return None
    joined = _joined(ledger.ticket_of(tx, task, alone=True), new)
    tx.execute("update tickets set ticket = ? where task_id = ?", joined.model_dump_json(), task.id)
    start = min(tx.now() + settings.burst_seconds, task.created_at + LONGEST_BURST * settings.burst_seconds)
    tx.execute("update tasks set not_before = ? where id = ? and not_before < ?", start, task.id, start)
    return task


def _allowed_at(tx: Transaction, column: str, value: str | None, limit: int) -> float:
    """The earliest start that the 24-hour limit allows. Tasks that a person asked for do not count."""
    sql = f"""select not_before from tasks where {column} = ? and not_before is not null
        order by not_before desc limit 1 offset ?"""
    row = tx.one(sql, value, limit - 1)
    return row["not_before"] + DAY if row else 0


def _joined(old: Ticket, new: Ticket) -> Ticket:
    body = f"{old.body}\n\n{new.body}".strip()
    files = _joined_files(old.attachments, new.attachments)
    notes = list(dict.fromkeys((*old.notes, *new.notes)))
    history = new.history if old.history in new.history else f"{old.history}\n\n{new.history}".strip()
    warnings = [*old.warnings, *new.warnings]
    while len(files) > MAX_ATTACHMENTS or sum(len(file.content) for file in files) > MOST_BYTES:
        files, warnings = files[1:], [*warnings, _LEFT_OUT]
    while notes[1:] and sum(map(len, notes)) > MOST_CHARACTERS:
        notes, warnings = notes[1:], [*warnings, _LEFT_OUT]
    if max(len(body), len(history)) > MOST_CHARACTERS:
        body, history, warnings = body[-MOST_CHARACTERS:], history[-MOST_CHARACTERS:], [*warnings, _LEFT_OUT]
    joined = {"body": body, "history": history, "notes": tuple(notes), "attachments": tuple(files)}
    return old.model_copy(update={**joined, "warnings": tuple(dict.fromkeys(warnings))})


def _joined_files(old: Sequence[Attachment], new: Sequence[Attachment]) -> list[Attachment]:
    """Join two lists of files. A repeated name gets a number, since the sandbox keeps them in one folder."""
    files = {file.name.casefold(): file for file in old}
    for file in new:
        name, copy = file.name, 1
        while files.get(name.casefold(), file).content != file.content:
            copy += 1
            name = f"{copy}-{file.name}"
        files.setdefault(name.casefold(), Attachment(name=name, content=file.content))
    return list(files.values())
