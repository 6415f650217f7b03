"""Write each task's note, and deliver it to its ticket exactly once and never in public.

A try is stored before it is made. So a note that was tried before may be there already, and is looked for
first.
"""

import logging
import time
from dataclasses import dataclass

from inbounds_client.runtime.task import packet_of
from inbounds_client.state import ledger
from inbounds_client.state.state import TaskRow
from inbounds_client.state.view import sections
from inbounds_client.tasks import waiting
from inbounds_common.database import Database, Transaction
from inbounds_common.drafts.view import Section, as_text
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.times import DAY
from inbounds_common.upstream import within
from inbounds_desk.helpdesks.vendor import FETCH_SECONDS, HEADING, Final, Note, Vendor, pause_after

log = logging.getLogger(__name__)

POST_SECONDS = 60
# A post whose process died may still be on its way. Nobody looks for its note until it must have landed.
LEASE_SECONDS = POST_SECONDS + 5
# A post that failed this slowly may yet be stored, by a help desk that a proxy gave up on.
SLOW_SECONDS, SETTLE_SECONDS = 3, 120
LATE_SECONDS = 120
SCAN_SECONDS = 2
# Escaped for HTML, it stays under the 64 kB past which Zendesk silently cuts a comment.
LONGEST = 12_000
_LOCK = "outbox"
_THIS = "task_id = ? and about = ?"


@dataclass(frozen=True)
class Delivery:
    task: TaskRow
    about: str  # the task's result, or its wait
    state: str  # waiting, delivered, needless, failed or public
    tries: int
    problem: str | None

    @property
    def ticket(self) -> str:
        return (self.task.helpdesk_ticket or "").partition(":")[2]


def note_of(tx: Transaction, task: TaskRow) -> Delivery | None:
    return next(iter(_deliveries(tx, _THIS, task.id, "result")), None)


def undelivered(tx: Transaction) -> list[Delivery]:
    """List the notes that met a problem, or that no desk has tried yet."""
    sql = "state in ('waiting', 'failed', 'public') and (problem is not null or finished_at < ?)"
    return _deliveries(tx, sql, tx.now() - LATE_SECONDS)


def retry(tx: Transaction) -> None:
    """Resume posting, and queue the failed notes again."""
    waiting.end_pause(tx, "notes")
    tx.execute("update outbox set state = 'waiting', due = 0, failing_since = null where state = 'failed'")


def forget(tx: Transaction, task: TaskRow) -> bool:
    return bool(
        tx.execute("update outbox set state = 'needless' where task_id = ? and state != 'delivered'", task.id)
    )


class Outbox:
    def __init__(self, db: Database, vendor: Vendor, desk_url: str) -> None:
        self._db, self._vendor, self._desk_url = db, vendor, desk_url
        self._next_scan = 0.0

    async def deliver_one(self) -> float | None:
        """Post the note that has waited longest. Returns None if none was due."""
        if time.monotonic() >= self._next_scan:
            self._next_scan = time.monotonic() + SCAN_SECONDS
            if held := await self._db.read(_newly_waiting):
                sql = "insert into outbox (task_id, about) values (?, 'wait') on conflict do nothing"
                await self._db.write(lambda tx: tx.execute_many(sql, [(task.id,) for task in held]), _LOCK)
        if not (due := await self._db.read(self._due)):
            return None
        if not await self._db.write(lambda tx: _hold(tx, due, due.tries), _LOCK):
            return 0
        began = time.monotonic()
        try:
            state = await self._deliver(due)
        except StoreError:
            raise
        except InboundsError as error:
            log.warning("The note of %s is not delivered. %s", due.task.name, error)
            failure, is_slow = error, time.monotonic() - began > SLOW_SECONDS
            await self._db.write(lambda tx: _postpone(tx, due, failure, is_slow), _LOCK)
        else:
            if state:
                await self._db.write(lambda tx: _settle(tx, due, state), _LOCK)
        return 0

    async def _deliver(self, due: Delivery) -> str | None:
        """Post a note and return its new state, or None if another process has taken it over."""
        if not (note := await self._db.read(lambda tx: _note(tx, due, self._desk_url))):
            return "needless"
        if not due.tries or (is_private := await self._look_for(due, note)) is None:
            if not await self._db.write(lambda tx: _hold(tx, due, due.tries + 1), _LOCK):
                return None
            with within(POST_SECONDS):
                is_private = await self._vendor.post_note(due.ticket, note)
        if is_private is None and (is_private := await self._look_for(due, note)) is None:
            raise Final(
                "The help desk took the note, and does not show it. Check that it is there, and private."
            )
        return "delivered" if is_private else "public"

    async def _look_for(self, due: Delivery, note: Note) -> bool | None:
        """Whether the note is private, or None if the ticket does not have it."""
        if not self._vendor.settings.can_read:
            return None
        with within(FETCH_SECONDS):
            posts = (await self._vendor.fetch(due.ticket)).posts
        return next((post.role == "Note" for post in posts if f"Note id: {note.id}" in post.text), None)

    def _due(self, tx: Transaction) -> Delivery | None:
        if waiting.why_paused(tx, "notes"):
            return None
        sql = "state = 'waiting' and due <= ? and helpdesk_ticket like ?"
        return next(iter(_deliveries(tx, sql, tx.now(), f"{self._vendor.settings.kind}:%", most=1)), None)


def _note(tx: Transaction, due: Delivery, desk_url: str) -> Note | None:
    """Write the note: flags first, then the reply ready to copy, then the evidence. None if it is not needed."""
    task = due.task
    note_id = task.id if due.about == "result" else f"waiting-{task.id}"
    whose = f", workspace {task.workspace}" if task.workspace else ""
    opening = (
        f"{HEADING}: {task.name}{whose}. Nothing was sent to the customer.\n"
        f"Review it: {desk_url}/tasks/{task.name}\nNote id: {note_id}"
    )
    if due.about != "result":
        why = waiting.why(tx, task)
        return Note(note_id, task.name, f"{opening}\n\nThere is no draft yet. {why.text}") if why else None
    if task.replaced_by:
        opening += f"\nThis is out of date: {task.replaced_by} has taken its place."
    packet = packet_of(tx, task)
    # Beside a draft, pages that it never cited would pass for its sources.
    view = sections(packet.model_copy(update={"reading": ()}) if packet.reply else packet)
    shown = list(filter(None, view))
    kept: list[Section] = []
    for at, section in enumerate(shown):
        if len(as_text([*kept, section])) > LONGEST:  # what follows goes too, so no reply loses its flags
            kept.append(Section("More is in the desk", items=tuple(rest.title for rest in shown[at:])))
            break
        kept.append(section)
    return Note(note_id, task.name, opening, kept)


def _newly_waiting(tx: Transaction) -> list[TaskRow]:
    """List the held tasks with no note yet. A retry gets none, since the first try's note still stands."""
    sql = """select * from tasks where posts_note = 1 and retries = 0 and created_at > ? and id in (
            select id from tasks where status = 'unassigned' or (status = 'queued' and not_before > ?)
            union select id from tasks where waits_for is not null
        ) and not exists (select 1 from outbox where task_id = tasks.id)"""
    return [
        task for task in map(ledger.task_row, tx.all(sql, tx.now() - DAY, tx.now())) if waiting.why(tx, task)
    ]


def _hold(tx: Transaction, due: Delivery, tries: int) -> bool:
    """Count this try, and keep other desks off the note, unless one of them has counted a later try."""
    sql = f"update outbox set tries = ?, due = ? where {_THIS} and tries = ? and state = 'waiting'"
    values = (due.tries + 1, tx.now() + LEASE_SECONDS, due.task.id, due.about, tries)
    return not waiting.why_paused(tx, "notes") and bool(tx.execute(sql, *values))


def _postpone(tx: Transaction, due: Delivery, error: InboundsError, is_slow: bool) -> None:
    """Try again later, unless the answer was final or the note has been failing for a day."""
    sql = f"""update outbox set problem = ?, due = ?, failing_since = coalesce(failing_since, ?),
        state = case when ? = 1 or failing_since < ? then 'failed' else state end
        where {_THIS} and tries = ? and state = 'waiting'"""
    now, pause = tx.now(), max(pause_after(due.tries + 1, error), SETTLE_SECONDS * is_slow)
    is_final = int(isinstance(error, Final))
    tx.execute(sql, str(error), now + pause, now, is_final, now - DAY, due.task.id, due.about, due.tries + 1)


def _settle(tx: Transaction, due: Delivery, state: str) -> None:
    name, problem = due.task.name, None
    event = {"event": "note", "task_id": name, "state": state}
    log.info("The note of %s is %s.", name, state, extra={"fields": event})
    if state == "public":
        problem = "The help desk made this note PUBLIC, so the customer may have it."
        log.error("%s: %s No more notes are posted.", name, problem)
        why = "The help desk made a note public, so no more are posted. `inbounds notes` says which."
        waiting.pause(tx, "notes", why)
    tx.execute(
        f"update outbox set state = ?, problem = ? where {_THIS}", state, problem, due.task.id, due.about
    )


def _deliveries(tx: Transaction, where: str, *values: object, most: int = 1000) -> list[Delivery]:
    """List deliveries, with results first, so that the notes of a held mail loop delay no draft."""
    sql = f"select * from outbox join tasks on id = task_id where {where} order by about, number limit {most}"
    rows = tx.all(sql, *values)
    return [Delivery(ledger.task_row(r), r["about"], r["state"], r["tries"], r["problem"]) for r in rows]
