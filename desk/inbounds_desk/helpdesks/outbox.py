"""Delivering the notes that the ledger promised with each packet: none lost, none doubled, none public.

A try is stored before it is made. So a note that was tried before may be there already, and is looked for first.
"""

import logging
from dataclasses import dataclass

import anyio

from inbounds_client.runtime.task import packet_of
from inbounds_client.state import ledger
from inbounds_client.state.task_row import TaskRow
from inbounds_client.tasks import pauses
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.upstream.faults import within
from inbounds_desk.helpdesks.notes import note_text
from inbounds_desk.helpdesks.vendor import Refused, Vendor

log = logging.getLogger(__name__)

POST_SECONDS, FETCH_SECONDS = 10, 60
# A post whose process died may still be on its way. Nobody looks for its note until it must have landed.
LEASE_SECONDS = POST_SECONDS + 5
RETRY_SECONDS = (2, 4, 8, 15, 30, 60, 300)  # after each failure in turn. The last is repeated
TRIES_IF_REFUSED = 6  # a proxy answers 404 during a deploy, so one refusal is not the last word
LATE_SECONDS = 120
_LOCK = "outbox"


@dataclass(frozen=True)
class Note:
    task: TaskRow
    state: str  # waiting, delivered, failed or public
    tries: int
    problem: str | None


def note_of(tx: Transaction, task: TaskRow) -> Note | None:
    return next(iter(_notes(tx, "task_id = ?", task.id)), None)


def undelivered(tx: Transaction) -> list[Note]:
    """Those that met a problem, or that no desk has got to."""
    sql = "state in ('waiting', 'failed', 'public') and (problem is not null or finished_at < ?)"
    return _notes(tx, sql, tx.now() - LATE_SECONDS)


def retry(tx: Transaction) -> None:
    """A person's word that the cause is mended."""
    pauses.end(tx, "notes")
    tx.execute("update outbox set state = 'waiting' where state = 'failed'")


def forget(tx: Transaction, task: TaskRow) -> bool:
    return bool(tx.execute("delete from outbox where task_id = ? and state != 'delivered'", task.id))


def pause_after(tries: int, error: InboundsError) -> float:
    asked = error.retry_after if isinstance(error, Refused) else 0
    return asked or RETRY_SECONDS[min(tries, len(RETRY_SECONDS)) - 1]


class Outbox:
    def __init__(self, db: Database, kind: str, vendor: Vendor, desk_url: str) -> None:
        self._db, self._kind, self._vendor, self._desk_url = db, kind, vendor, desk_url
        self._quiet_until = 0.0

    async def deliver_one(self) -> bool:
        """False if none was due."""
        if anyio.current_time() < self._quiet_until or not (note := await self._db.read(self._due)):
            return False
        if not await self._db.write(lambda tx: self._hold(tx, note, note.tries), _LOCK):
            return True
        try:
            is_private = await self._deliver(note)
        except StoreError:
            raise
        except InboundsError as error:
            log.warning("The note of %s is not delivered. %s", note.task.name, error)
            await self._put_off(note, error)
        else:
            if is_private is not None:
                await self._db.write(lambda tx: self._settle(tx, note, is_private), _LOCK)
        return True

    async def _deliver(self, note: Note) -> bool | None:
        """Whether the note is private. None if it is no longer this process's to post."""
        task, ticket = note.task, _ticket(note)
        if note.tries and (is_private := await self._look_for(note)) is not None:
            return is_private
        packet = await self._db.read(lambda tx: packet_of(tx, task))
        text = note_text(packet, self._desk_url, task.replaced_by)
        if not await self._db.write(lambda tx: self._hold(tx, note, note.tries + 1), _LOCK):
            return None
        with within(POST_SECONDS):
            is_private = await self._vendor.post_note(ticket, task.name, task.id, text)
        if is_private is None and (is_private := await self._look_for(note)) is None:
            raise InboundsError("The help desk took the note, and does not show it.")
        return is_private

    async def _look_for(self, note: Note) -> bool | None:
        with within(FETCH_SECONDS):
            conversation = await self._vendor.fetch(_ticket(note))
        posts = conversation.posts if conversation else ()
        return next((post.role == "Note" for post in posts if f"Note id: {note.task.id}" in post.text), None)

    def _due(self, tx: Transaction) -> Note | None:
        if pauses.why(tx, "notes"):
            return None
        sql = "state = 'waiting' and due <= ? and helpdesk_ticket like ?"
        return next(iter(_notes(tx, sql, tx.now(), f"{self._kind}:%", most=1)), None)

    def _hold(self, tx: Transaction, note: Note, tries: int) -> bool:
        """Counts this try, and keeps other desks off the note, unless one of them has counted a later try."""
        sql = "update outbox set tries = ?, due = ? where task_id = ? and tries = ? and state = 'waiting'"
        values = (note.tries + 1, tx.now() + LEASE_SECONDS, note.task.id, tries)
        return not pauses.why(tx, "notes") and bool(tx.execute(sql, *values))

    async def _put_off(self, note: Note, error: InboundsError) -> None:
        tries = note.tries + 1
        pause = pause_after(tries, error)
        is_final = isinstance(error, Refused) and error.is_about_the_ticket and tries >= TRIES_IF_REFUSED
        if isinstance(error, Refused):  # a rate limit is, as a rule, the whole account's
            self._quiet_until = anyio.current_time() + min(error.retry_after, 60)
        sql = """update outbox set state = ?, problem = ?, due = ?
            where task_id = ? and tries = ? and state = 'waiting'"""
        state = "failed" if is_final else "waiting"
        await self._db.write(
            lambda tx: tx.execute(sql, state, str(error), tx.now() + pause, note.task.id, tries), _LOCK
        )

    def _settle(self, tx: Transaction, note: Note, is_private: bool) -> None:
        problem = None
        if not is_private:
            problem = "The help desk made this note PUBLIC, so the customer may have it."
            why = "The help desk made a note public, so no more are posted. `inbounds notes` says which."
            log.error("%s: %s No more notes are posted.", note.task.name, problem)
            pauses.begin(tx, "notes", why)
        state = "delivered" if is_private else "public"
        tx.execute("update outbox set state = ?, problem = ? where task_id = ?", state, problem, note.task.id)


def _ticket(note: Note) -> str:
    return (note.task.helpdesk_ticket or "").partition(":")[2]


def _notes(tx: Transaction, where: str, *values: object, most: int = 1000) -> list[Note]:
    sql = f"select * from outbox join tasks on id = task_id where {where} order by number limit {most}"
    return [Note(ledger.task_row(r), r["state"], r["tries"], r["problem"]) for r in tx.all(sql, *values)]
