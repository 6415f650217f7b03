"""Poll for changed tickets, fetch them and start their tasks, or record why none starts.

The tables hold ids and reasons, and none of a customer's words.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import anyio
from anyio.to_thread import run_sync

from inbounds_client.state.ticket import digest
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tasks.retention import was_purged
from inbounds_client.tasks.submit import MOST_BYTES, Message, submit, task_of
from inbounds_client.tasks.threads import LOCK as SUBMIT_LOCK
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.times import DAY, seconds_in
from inbounds_common.upstream import within
from inbounds_desk.helpdesks.notes import is_ours
from inbounds_desk.helpdesks.vendor import (
    FETCH_SECONDS,
    MOST_POSTS,
    Change,
    Final,
    Refused,
    Vendor,
    pause_after,
    seconds_of,
)
from inbounds_desk.tickets.conversation import Conversation, Post
from inbounds_desk.tickets.incoming import BadInput, Incoming, PassedOver, name_safely
from inbounds_desk.tickets.records import workspace_in
from inbounds_desk.tickets.workspaces import WorkspaceLookup

log = logging.getLogger(__name__)

Files = dict[tuple[str, str], bytes]  # by name and address

LOCK = "inbox"
LEASE_SECONDS = 15  # two desks that fetch one ticket still make one task
OVERLAP_SECONDS = 300  # a help desk's search lags behind its tickets, and its clock is not ours
LIST_SECONDS = 600
MOST_FILES = 20
AUTOMATIC = "Its newest message is an automatic one."
_LONGEST_POST, _MOST_CHARACTERS = 200_000, 600_000
_CUT = f"Part of the conversation was left out: it is over {MOST_POSTS} messages, or too long."


@dataclass(frozen=True)
class Signal:
    """A ticket that is still to be fetched."""

    ticket: str  # such as zendesk:35436
    signals: int
    tries: int
    due: float
    problem: str | None
    failing_since: float | None


def add(tx: Transaction, *tickets: str) -> None:
    sql = (
        "insert into inbox (ticket) values (?) on conflict (ticket) do update set signals = inbox.signals + 1"
    )
    tx.execute_many(sql, [(ticket,) for ticket in tickets])


def stuck(tx: Transaction) -> list[Signal]:
    return [Signal(**row) for row in tx.all("select * from inbox where problem is not null order by ticket")]


def pass_over(tx: Transaction, ticket: str, why: str) -> None:
    log.warning("%s starts no task. %s", ticket, why)
    tx.execute("delete from passed_over where ticket = ? or at < ?", ticket, tx.now() - 7 * DAY)
    tx.insert("passed_over", {"ticket": ticket, "why": why, "at": tx.now()})


def passed_over(tx: Transaction) -> dict[str, str]:
    return {row["ticket"]: row["why"] for row in tx.all("select * from passed_over order by at")}


def failing_polls(tx: Transaction) -> dict[str, str]:
    return {row["kind"]: row["problem"] for row in tx.all("select * from polls where problem is not null")}


def forget(tx: Transaction, ticket: str) -> bool:
    tables = ("inbox", "passed_over")
    return sum(tx.execute(f"delete from {table} where ticket = ?", ticket) for table in tables) > 0


class Inbox:
    def __init__(self, runtime: Runtime, vendor: Vendor) -> None:
        self.db, self.setup, self.vendor, self.settings = runtime.db, runtime.setup(), vendor, vendor.settings
        self.workspace_column = runtime.settings.tickets.workspace_column
        self.large_webhooks = anyio.Semaphore(2)
        self._lookup = WorkspaceLookup(runtime.settings.tickets)
        self._first_seen: dict[Change, float] = {}
        self._failures = 0

    async def poll(self) -> float:
        """Queue the tickets that changed since the last poll. Returns the seconds until the next."""
        kind = self.settings.kind
        now, last, since = await self.db.write(self._mark, LOCK)
        if since >= now - 1:  # a first start has nothing to catch up on
            return self.settings.polls_every
        try:
            with within(LIST_SECONDS):
                changes = [
                    (t, at) async for t, at in self.vendor.changed_since(since) if not at or at >= since
                ]
        except InboundsError as error:
            log.warning("The help desk's changes were not listed. %s", error)
            problem, self._failures = str(error), self._failures + 1
            sql = "update polls set problem = ? where kind = ?"
            await self.db.write(lambda tx: tx.execute(sql, problem, kind), LOCK)
            return pause_after(self._failures, error)
        # Times are in whole seconds, so a ticket may change again and keep its time. A second fetch sees that.
        seen = self._first_seen = {change: self._first_seen.get(change, now) for change in changes}
        due = [f"{kind}:{t}" for (t, at), first in seen.items() if at is None or last - first < 1]

        def store(tx: Transaction) -> None:
            add(tx, *due)
            tx.execute("update polls set polled_at = ?, problem = null where kind = ?", now, kind)

        await self.db.write(store, LOCK)
        self._failures = 0
        return self.settings.polls_every

    def _mark(self, tx: Transaction) -> tuple[float, float, float]:
        """The time now, that of the last poll, and that from which to list."""
        now = tx.now()
        start = now - seconds_in(self.settings.start_from or "0")
        # An earlier `start_from` than any before it moves the mark back, once.
        sql = """insert into polls (kind, began_at, polled_at) values (?, ?, ?) on conflict (kind) do update
            set began_at = excluded.began_at, polled_at = excluded.polled_at
            where excluded.began_at < polls.began_at"""
        tx.execute(sql, self.settings.kind, start, start)
        [row] = tx.all("select * from polls where kind = ?", self.settings.kind)
        return now, row["polled_at"], max(int(row["began_at"]), row["polled_at"] - OVERLAP_SECONDS)

    async def fetch_one(self) -> float | None:
        """Fetch the ticket that has waited longest. Returns None if none was due."""
        sql = "select * from inbox where due <= ? and ticket like ? order by due limit 1"
        if not (row := await self.db.read(lambda tx: tx.one(sql, tx.now(), f"{self.settings.kind}:%"))):
            return None
        signal, why = Signal(**row), None
        await self.db.write(lambda tx: _postpone(tx, signal, LEASE_SECONDS, signal.problem), LOCK)
        try:
            if message := await self._fetch(signal.ticket.partition(":")[2]):
                arrival = await self.db.write(lambda tx: submit(tx, message, self.setup), SUBMIT_LOCK)
                arrival.log(self.settings.kind)
                if not arrival.is_new and message.ids[1:]:
                    return 0  # another desk took some of the messages, but perhaps not all
        except StoreError:
            raise
        except (Final, BadInput) as error:
            why = str(error)
        except InboundsError as error:
            log.warning("The ticket %s is not fetched. %s", signal.ticket, error)
            pause, why = pause_after(signal.tries + 1, error), str(error)
            is_missing = isinstance(error, Refused) and error.status == 404
            if not (is_missing and signal.due - (signal.failing_since or signal.due) > DAY):
                await self.db.write(lambda tx: _postpone(tx, signal, pause, why), LOCK)
                return 0
        await self.db.write(lambda tx: _finish(tx, signal, why), LOCK)
        return 0

    async def _fetch(self, ticket: str) -> Message | None:
        """Fetch the customer's new messages, or None if there are none. May raise `PassedOver`."""
        with within(FETCH_SECONDS):
            conversation = await self.vendor.fetch(ticket)
        written = [post for post in conversation.posts if post.role == "Customer"]
        unanswered = conversation.unanswered()
        asked = dict.fromkeys(post.id for post in (*unanswered, *written[-1:]))
        unknown = await self.db.read(lambda tx: {id for id in asked if not task_of(tx, self._id(ticket, id))})
        if written and not unknown:
            if (newest := conversation.posts[-1]).role == "Customer" or is_ours(newest.text):
                return None  # a second look at a message that has its task, or at our own note
            raise PassedOver(
                "Only staff or a program wrote since the customer's last message, which has its task."
            )
        if conversation.solved:
            raise PassedOver("It is solved already.")
        if not (new := [post for post in unanswered if post.id in unknown]):
            raise PassedOver(_why_no_question(written))
        files: Files = {}
        for file in [file for post in reversed(conversation.questions()) for file in post.files][:MOST_FILES]:
            if (content := await self.vendor.download(file[1])) is not None:
                files[file] = content
            if sum(map(len, files.values())) > MOST_BYTES:
                del files[file]
        message = await run_sync(self.message_in, ticket, conversation, new, files)
        sent = seconds_of(new[-1].sent_at)
        if sent and await self.db.read(
            lambda tx: any(was_purged(tx, one, sent) for one in message.candidates)
        ):
            raise PassedOver("Its message was erased here by a purge, and is not taken in again.")
        return message

    def message_in(
        self, ticket: str, conversation: Conversation, new: Sequence[Post], files: Files
    ) -> Message:
        """The message that the `new` posts make, with the `files` that were downloaded."""
        ids = [post.id for post in new]
        kept = _within_limits(conversation, ids, files)
        read = kept.as_ticket([post for post in kept.posts if post.id in ids] or new[-1:], ticket)
        if read.automatic:
            raise PassedOver(AUTOMATIC)
        incoming = Incoming(read, "", workspace=workspace_in(conversation.fields, self.workspace_column))
        named = [replace(incoming, organization=name) for name in conversation.organizations]
        # An inbox that the lookup does not know is no organisation.
        unknown = [item for item in named if not (item.organization or "").startswith("inbox:")]
        incoming = next(filter(self._candidates, named), unknown[0] if unknown else incoming)
        return self.delivered(incoming, [self._id(ticket, id) for id in ids])

    def delivered(self, incoming: Incoming, ids: Sequence[str]) -> Message:
        return replace(incoming.as_message(self._candidates(incoming)), ids=ids, helpdesk=self.settings)

    def _candidates(self, incoming: Incoming) -> list[str]:
        """Return the possible workspaces. If the lookup is broken, a person chooses, so nothing is lost."""
        try:
            return [check_label(workspace) for workspace in self._lookup.candidates(incoming)]
        except InboundsError as error:
            log.warning("A ticket from the help desk waits for a workspace. %s", error)
            return []

    def _id(self, ticket: str, post: str) -> str:
        return digest(self.settings.kind, ticket, post)


def _why_no_question(written: Sequence[Post]) -> str:
    if not written:
        return "It has no public message from the customer."
    if (last := written[-1]).automatic:
        return AUTOMATIC
    return "An employee has already answered it." if last.text or last.files else "Its message is empty."


def _within_limits(conversation: Conversation, new: Sequence[str], files: Files) -> Conversation:
    """Keep the newest posts that fit in a ticket. Drop our own notes, which may be another workspace's."""
    posts: list[Post] = []
    room, is_cut = _MOST_CHARACTERS, False
    for post in reversed(conversation.posts):
        if post.id in new or not is_ours(post.text):
            is_full = room <= 0 or len(posts) == MOST_POSTS
            is_cut = is_cut or is_full or len(post.text) > _LONGEST_POST
            if is_full:
                break
            lacking = [file for file in post.files if file not in files]
            posts.append(replace(post, text=post.text[:_LONGEST_POST], files=lacking))
            room -= len(posts[-1].text)
    named = [(file.name, file.content) for file in conversation.attachments]
    attachments = name_safely([*named, *((name, content) for (name, _), content in files.items())])
    warnings = [*conversation.warnings, *[_CUT] * is_cut]
    return replace(conversation, posts=posts[::-1], attachments=attachments, warnings=warnings)


def _postpone(tx: Transaction, signal: Signal, seconds: float, problem: str | None) -> None:
    sql = "update inbox set tries = ?, due = ?, problem = ?, failing_since = ? where ticket = ?"
    tx.execute(
        sql, signal.tries + 1, tx.now() + seconds, problem, signal.failing_since or tx.now(), signal.ticket
    )


def _finish(tx: Transaction, signal: Signal, why: str | None) -> None:
    """Mark a ticket as fetched, unless it changed again meanwhile and must be fetched once more."""
    tx.execute("delete from inbox where ticket = ? and signals = ?", signal.ticket, signal.signals)
    sql = "update inbox set tries = 0, due = 0, problem = null, failing_since = null where ticket = ?"
    tx.execute(sql, signal.ticket)
    if why:
        pass_over(tx, signal.ticket, why)
    else:
        tx.execute("delete from passed_over where ticket = ?", signal.ticket)
