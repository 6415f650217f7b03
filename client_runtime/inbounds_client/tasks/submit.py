"""Turn a customer's message into a task.

Files, forms, help desks and the Python API all come through `submit`. A message that is here already gets
no second task. A new one joins its ticket's thread, and replaces the draft before it. A help desk's
message also waits for the rest of its burst, and for the daily limits.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup, TaskRow
from inbounds_client.state.ticket import (
    MAX_ATTACHMENTS,
    Attachment,
    Identity,
    Ticket,
    digest,
    times_in_history,
)
from inbounds_client.tasks import threads
from inbounds_client.tasks.threads import Received, copies, same_ticket
from inbounds_client.tasks.waiting import REPEATED
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.times import DAY

log = logging.getLogger(__name__)

# How often in a day one sender may open a ticket with the same words, and with the same apart from numbers.
MOST_IDENTICAL, MOST_ALIKE = 3, 20
LONGEST_BURST = 6  # times `burst_seconds`, so that a customer who keeps writing is still answered
MOST_CHARACTERS, MOST_BYTES = 200_000, 25_000_000  # of the messages and files that one task gathers
_LEFT_OUT = "The customer sent more than one task holds. Read the earliest messages in the help desk."


@dataclass(frozen=True)
class Message:
    ticket: Ticket
    candidates: Sequence[str]  # the workspaces that it may belong to. Unless there is one, a person picks
    ticket_id: str | None = None  # counts within one customer, unless the help desk delivered the message
    organization: str | None = None
    ids: Sequence[str] = ()  # digests of its source's own ids: a delivery's, its comments', or a mail's
    replies_to: Sequence[str] = ()  # digests of the ids of the mails before it, the oldest first
    helpdesk: HelpdeskSettings | None = None  # if the help desk itself delivered it
    is_pinned: bool = False  # it stays in its workspace, even if a person has moved its ticket
    hold: bool = False  # it waits for a person, even if it has one workspace
    batch: str | None = None  # `together` sets these two
    place: int = 0

    @property
    def helpdesk_ticket(self) -> str | None:
        return f"{self.helpdesk.kind}:{self.ticket_id}" if self.helpdesk and self.ticket_id else None


@dataclass(frozen=True)
class Arrival:
    task: TaskRow  # for a message that was here already, its latest task
    is_new: bool

    def log(self, way: str) -> None:
        """Write the log's line for this message, once it is stored. It holds no customer's text."""
        fields = {"event": "message", "way": way, "task_id": self.task.name, "workspace": self.task.workspace}
        fields |= {"status": self.task.status if self.is_new else "known"}
        log.info("A message came for %s", self.task.name, extra={"fields": fields})


def together(messages: Sequence[Message], form: str | None = None) -> list[Message]:
    """Mark messages that came in one file, or in one filling of a `form`. Anonymous words could be any
    customer's, so a copy is recognised only by the messages that came with it."""
    batch = digest([(m.ticket.body, m.ticket_id, m.organization) for m in messages]) if messages[1:] else form
    return [replace(message, batch=batch, place=place) for place, message in enumerate(messages)]


def task_of(tx: Transaction, message_id: str) -> TaskRow | None:
    """The task that took in the message with this id."""
    return ledger.first(tx, "id in (select task_id from arrivals where digest = ?)", message_id)


def submit(tx: Transaction, message: Message, setup: Setup, by: str | None = None) -> Arrival:
    """Find the message's task, or queue one. `by` is the person who sent it in."""
    tx.lock(threads.LOCK)
    if message.helpdesk and (known := next(filter(None, (task_of(tx, id) for id in message.ids)), None)):
        return Arrival(known, is_new=False)
    identity = _identity(tx, message)
    for one in copies(tx, identity, message.ids, message.helpdesk_ticket):
        if not message.is_pinned or one.task.workspace in (None, *identity.candidates):
            return _catch_up(tx, one.task, message, identity, by)
    earlier = same_ticket(tx, identity, message.helpdesk_ticket)
    if earlier and _gathers_known_messages(tx, message, identity, earlier):
        return _catch_up(tx, earlier[0].task, message, identity, by)
    if not message.is_pinned and (placed := _placed_by_a_person(identity, earlier)):
        identity = replace(identity, candidates=placed.identity.candidates)
        message = replace(message, candidates=[str(placed.task.workspace)])
    if not (earlier and (task := _join_burst(tx, message, identity, earlier[0]))):
        task = _add(tx, message, setup, by, earlier[0].task if earlier else None)
        task = threads.join(tx, task, earlier, is_late=_was_overtaken(tx, message, earlier))
    if task.helpdesk_ticket and task.workspace is None and not identity.names_nobody:
        for one in earlier:  # the move waits for a person's pick, but the wrong customer's notes stop now
            if one.task.workspace not in (None, *message.candidates):
                threads.cancel_notes(tx, one.task)
    identity.store(tx, task.id)
    _remember_ids(tx, task, message)
    return Arrival(task, is_new=True)


def _identity(tx: Transaction, message: Message) -> Identity:
    candidates = [check_label(workspace) for workspace in message.candidates]
    identity = Identity.of(message.ticket, message.ticket_id, message.organization, candidates)
    identity = replace(identity, has_id=bool(message.ids), batch=message.batch, place=message.place)
    if not identity.conversation and (thread := _mail_thread(tx, message, identity)):
        return replace(identity, conversation=thread, subject=None)  # its headers say more than its subject
    return identity


def _mail_thread(tx: Transaction, message: Message, identity: Identity) -> str | None:
    """Find the thread of a related mail, or else that of the first mail that this one names."""
    if message.helpdesk or not (named := [*message.replies_to, *message.ids]):
        return None
    related = [*named, *map(_answered, message.ids)]
    sql = f"""select conversation from arrivals join messages using (task_id)
        where digest in ({", ".join("?" * len(related))}) order by serial desc limit 1"""
    known = tx.one(sql, *related)
    return known["conversation"] if known else digest(named[0], identity.sender)


def _answered(mail_id: str) -> str:
    return digest("answered", mail_id)


def _gathers_known_messages(
    tx: Transaction, message: Message, identity: Identity, earlier: Sequence[Received]
) -> bool:
    """Whether it only repeats the ticket's last messages, as an export does with unanswered ones."""
    if identity.has_id or identity.repeats or earlier[0].task.workspace not in identity.candidates:
        return False
    words, gathered = message.ticket.body.split(), list[str]()
    for task in dict.fromkeys(one.task for one in earlier):
        gathered = ledger.ticket_of(tx, task, alone=True).body.split() + gathered
        if len(gathered) >= len(words):
            break
    return bool(words) and gathered == words


def _catch_up(
    tx: Transaction, task: TaskRow, message: Message, identity: Identity, by: str | None
) -> Arrival:
    """Add what a second copy brings to a known message's task: a workspace, or its help desk ticket."""
    if message.helpdesk_ticket and task.helpdesk_ticket is None:
        tx.lock(task.id)  # so that it cannot end and queue its note meanwhile
        task = _tie_to_helpdesk(tx, task, message)
        ledger.queue_note(tx, task)
    if message.ids:
        sql = "update messages set has_id = 1 where task_id = ? and words = ?"
        tx.execute(sql, task.id, identity.words)
        _remember_ids(tx, task, message)
    if task.workspace is None and len(identity.candidates) == 1 and not message.hold:
        task = threads.assign(tx, task, identity.candidates[0], by)
    return Arrival(task, is_new=False)


def _placed_by_a_person(identity: Identity, earlier: Sequence[Received]) -> Received | None:
    """Find where a person put the ticket. That holds for its next message, if it names the same customer."""
    last = next((one for one in earlier if not one.identity.names_nobody), None)
    if last and last.task.workspace and not identity.names_nobody and identity.has_owner_of(last.identity):
        return last
    return None


def _was_overtaken(tx: Transaction, message: Message, earlier: Sequence[Received]) -> bool:
    """Whether a later message came in first, as when an old export or a folder of mails is read."""
    if message.helpdesk or not earlier:
        return False
    if any(task_of(tx, _answered(id)) for id in message.ids):
        return True
    this, last = message.ticket, ledger.ticket_of(tx, earlier[0].task, alone=True)
    return times_in_history(this.body, last) > 0 and not times_in_history(last.body, this)


def _add(tx: Transaction, message: Message, setup: Setup, by: str | None, last: TaskRow | None) -> TaskRow:
    if len(message.candidates) == 1 and not message.hold:
        task = ledger.add(tx, message.ticket, message.candidates[0], setup, "queued", by=by)
    else:
        task = ledger.add(tx, message.ticket, None, setup, "unassigned", message.candidates, by=by)
    if not (helpdesk := message.helpdesk):
        return task
    task = _tie_to_helpdesk(tx, task, message)
    if last and last.dismissed:  # spam stays dismissed
        return ledger.update(tx, task, dismissed=True)
    if not task.workspace:
        return task
    if not last and _is_a_loop(tx, task, message.ticket):
        return ledger.update(tx, task, waits_for=REPEATED)  # it uses none of the workspace's daily limit
    start = max(
        task.created_at + helpdesk.burst_seconds,
        _allowed_at(tx, "workspace", task.workspace, helpdesk.tasks_per_workspace),
        _allowed_at(tx, "helpdesk_ticket", task.helpdesk_ticket, helpdesk.tasks_per_ticket),
    )
    return ledger.update(tx, task, not_before=start)


def _tie_to_helpdesk(tx: Transaction, task: TaskRow, message: Message) -> TaskRow:
    posts_note = bool(message.ticket_id and message.helpdesk and message.helpdesk.posts_notes)
    return ledger.update(tx, task, helpdesk_ticket=message.helpdesk_ticket, posts_note=posts_note)


def _remember_ids(tx: Transaction, task: TaskRow, message: Message) -> None:
    rows = [(id, task.id) for id in (*message.ids, *map(_answered, message.replies_to))]
    tx.execute_many("insert into arrivals (digest, task_id) values (?, ?) on conflict do nothing", rows)


def _is_a_loop(tx: Transaction, task: TaskRow, ticket: Ticket) -> bool:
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


def _join_burst(tx: Transaction, message: Message, identity: Identity, last: Received) -> TaskRow | None:
    """Add a message to its ticket's task, if that still waits. Returns None if it needs a task of its own."""
    if not (settings := message.helpdesk) or last.task.helpdesk_ticket != message.helpdesk_ticket:
        return None
    if not identity.has_owner_of(last.identity) or identity.names_nobody != last.identity.names_nobody:
        return None
    tx.lock(last.task.id)  # so that it cannot start meanwhile
    task = ledger.find(tx, last.task.id)
    is_queued_here = task.status == "queued" and [task.workspace] == list(message.candidates)
    gathers = settings.burst_seconds or (task.not_before or 0) > tx.now()
    if not (gathers and (is_queued_here or task.status == "unassigned")):
        return None
    joined = _joined(ledger.ticket_of(tx, task, alone=True), message.ticket)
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


def no_single_workspace(candidates: Sequence[str]) -> str:
    return f"It could belong to {' or '.join(candidates)}." if candidates else "Its workspace is not known."
