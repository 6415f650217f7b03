"""Poll for changed tickets, fetch them and start their tasks, or record why none starts.

The tables hold ids and reasons, and none of a customer's words.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync

from inbounds_client.state.ticket import digest
from inbounds_client.tasks.retention import was_purged
from inbounds_client.tasks.submit import MOST_BYTES, Message, submit, task_of
from inbounds_client.tasks.threads import LOCK as SUBMIT_LOCK
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Row, Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.times import DAY, seconds_in
from inbounds_common.upstream import within
from inbounds_desk.helpdesks import vendor
from inbounds_desk.helpdesks.vendor import MOST_POSTS, Change, Final, Refused, Vendor, is_ours, pause_after
from inbounds_desk.tickets.conversation import Conversation, Post
from inbounds_desk.tickets.exports import incoming_of
from inbounds_desk.tickets.incoming import BadInput, Incoming, PassedOver
from inbounds_desk.tickets.workspaces import WorkspaceLookup

if TYPE_CHECKING:  # it loads MCP, which `inbounds notes` does not need
    from inbounds_client.tasks.execute import Runtime

log = logging.getLogger(__name__)

LOCK = "inbox"
LEASE_SECONDS = 15  # two desks that fetch one ticket still make one task
OVERLAP_SECONDS = 300  # a help desk's search lags behind its tickets, and its clock is not ours
LIST_SECONDS = 600
MOST_FILES = 20
_AUTOMATIC = "Its newest message is an automatic one."
_LONGEST_POST, _MOST_CHARACTERS = 200_000, 600_000
_CUT = f"Part of the conversation was left out: it is over {MOST_POSTS} messages, or too long."


def add(tx: Transaction, *tickets: str) -> None:
    sql = (
        "insert into inbox (ticket) values (?) on conflict (ticket) do update set signals = inbox.signals + 1"
    )
    tx.execute_many(sql, [(ticket,) for ticket in tickets])


def stuck(tx: Transaction) -> list[Row]:
    return tx.all("select ticket, problem from inbox where problem is not null order by ticket")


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
    def __init__(self, runtime: "Runtime", vendor: Vendor) -> None:
        self.db, self.setup, self.vendor, self.settings = runtime.db, runtime.setup(), vendor, vendor.settings
        self.large_webhooks: dict[anyio.CancelScope, int] = {}  # the bytes so far of each that is arriving
        self._column = runtime.settings.tickets.workspace_column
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
        await self.db.write(lambda tx: _postpone(tx, row, LEASE_SECONDS, row["problem"]), LOCK)
        why = None
        try:
            if message := await self._fetch(row["ticket"].partition(":")[2]):
                arrival = await self.db.write(lambda tx: submit(tx, message, self.setup), SUBMIT_LOCK)
                arrival.log(self.settings.kind)
                if not arrival.is_new and message.ids[1:]:
                    return 0  # another desk took some of the messages, but perhaps not all
        except StoreError:
            raise
        except (Final, BadInput) as error:
            why = str(error)
        except InboundsError as error:
            log.warning("The ticket %s is not fetched. %s", row["ticket"], error)
            pause, why = pause_after(row["tries"] + 1, error), str(error)
            is_missing = isinstance(error, Refused) and error.status == 404
            if not (is_missing and row["due"] - (row["failing_since"] or row["due"]) > DAY):
                await self.db.write(lambda tx: _postpone(tx, row, pause, why), LOCK)
                return 0
        await self.db.write(lambda tx: _finish(tx, row, why), LOCK)
        return 0

    async def _fetch(self, ticket: str) -> Message | None:
        """Fetch the customer's new messages, or None if there are none. May raise `PassedOver`."""
        with within(vendor.FETCH_SECONDS):
            conversation = await self.vendor.fetch(ticket)
        written = [post for post in conversation.posts if post.role == "Customer"]
        unanswered = conversation.unanswered()
        ids = {post.id: digest(self.settings.kind, ticket, post.id) for post in (*unanswered, *written[-1:])}
        unknown = await self.db.read(lambda tx: {id for id in ids if not task_of(tx, ids[id])})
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
        kept = _within_limits(conversation, asked := {post.id for post in new})
        asking = [post for post in kept.posts if post.id in asked] or new[-1:]
        message = await self.message_in(ticket, kept, asking, [ids[post.id] for post in new])
        sent = vendor.seconds_of(new[-1].sent_at)
        if sent and await self.db.read(lambda tx: any(was_purged(tx, w, sent) for w in message.candidates)):
            raise PassedOver("Its message was erased here by a purge, and is not taken in again.")
        return message

    async def message_in(
        self, ticket: str, found: Conversation, new: Sequence[Post], ids: Sequence[str]
    ) -> Message:
        """Make a message of the `new` posts, whether they were fetched or a webhook carried them."""
        await self._gather_files(found)
        read = await run_sync(incoming_of, found, new, ticket, "webhook.json", self._column)
        if read.ticket.automatic:
            raise PassedOver(_AUTOMATIC)
        message = await run_sync(self._placed, read, found.organizations)
        message = replace(message, ids=ids, helpdesk=self.settings)
        return replace(message, hold=True, ticket_id=None) if found.hold else message

    async def _gather_files(self, found: Conversation) -> None:
        """Download the customer's files, the newest first. Those that a task cannot hold stay in the help desk."""
        room, downloads = MOST_BYTES, MOST_FILES if self.settings.can_read else 0
        for post in reversed(found.posts):
            for file in post.files:
                if file.content is None and downloads and post.is_by("Customer"):
                    file.content, downloads = await self.vendor.download(file.url), downloads - 1
                if len(file.content or b"") > room:
                    file.content = None
                room -= len(file.content or b"")

    def _placed(self, read: Incoming, organizations: Sequence[str]) -> Message:
        """Place a ticket by the first of its organisations that has a workspace."""
        for organization in organizations:
            if candidates := self._candidates(named := replace(read, organization=organization)):
                return named.as_message(candidates)
        if (read.organization or "").startswith("inbox:"):  # one that the lookup does not know is nobody
            read = replace(read, organization=None)
        return read.as_message(self._candidates(read))

    def _candidates(self, incoming: Incoming) -> list[str]:
        """Return the possible workspaces. If the lookup is broken, a person chooses, so nothing is lost."""
        try:
            return [check_label(workspace) for workspace in self._lookup.candidates(incoming)]
        except InboundsError as error:
            log.warning("A ticket from the help desk waits for a workspace. %s", error)
            return []


def _why_no_question(written: Sequence[Post]) -> str:
    if not written:
        return "It has no public message from the customer."
    if (last := written[-1]).automatic:
        return _AUTOMATIC
    return "An employee has already answered it." if last.text or last.files else "Its message is empty."


def _within_limits(conversation: Conversation, new: set[str]) -> Conversation:
    """Keep the newest posts that fit in a ticket. Drop our own notes, which may be another workspace's."""
    posts = [post for post in conversation.posts if post.id in new or not is_ours(post.text)]
    kept: list[Post] = []
    room = _MOST_CHARACTERS
    for post in reversed(posts[-MOST_POSTS:]):
        if room > 0:
            kept.insert(0, replace(post, text=post.text[:_LONGEST_POST]))
            room -= len(kept[0].text)
    return replace(conversation, posts=kept, warnings=[*conversation.warnings, *[_CUT] * (kept != posts)])


def _postpone(tx: Transaction, row: Row, seconds: float, problem: str | None) -> None:
    sql = "update inbox set tries = ?, due = ?, problem = ?, failing_since = ? where ticket = ?"
    since = row["failing_since"] or tx.now()
    tx.execute(sql, row["tries"] + 1, tx.now() + seconds, problem, since, row["ticket"])


def _finish(tx: Transaction, row: Row, why: str | None) -> None:
    """Mark a ticket as fetched, unless it changed again meanwhile and must be fetched once more."""
    tx.execute("delete from inbox where ticket = ? and signals = ?", row["ticket"], row["signals"])
    sql = "update inbox set tries = 0, due = 0, problem = null, failing_since = null where ticket = ?"
    tx.execute(sql, row["ticket"])
    if why:
        pass_over(tx, row["ticket"], why)
    else:
        tx.execute("delete from passed_over where ticket = ?", row["ticket"])
