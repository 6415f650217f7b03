"""Store people's verdicts on a task, their unsent edits, and who has it open.

Every save and every verdict names the version that its page showed, and replaces only that version. Text
that it displaces is kept, and offered again. A verdict's words never change: a later one replaces it, or
it is undone.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from inbounds_client.runtime.task import packet_of
from inbounds_client.state import ledger, trail
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import threads
from inbounds_common.database import Transaction
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.draft import Flag
from inbounds_common.drafts.view import Span
from inbounds_common.errors import InboundsError
from inbounds_desk.web import search
from inbounds_desk.web.store import verdict_acts

LONGEST_REASON = 2000
LONGEST_REPLY = 100_000
PRESENCE_SECONDS = 30
PRESENCE_LOCK = "desk presence"
ACCEPTED, REJECTED, DISMISSED = "accepted", "rejected", "dismissed"
DISCARDED = -1  # as an edit's `seen`
FENCE = r"[ \t]*(?P<fence>`{3,}|~{3,})(?s:.*?)(?:\n[ \t]*(?P=fence)[`~]*[ \t]*$|\Z)"
_ENDS_SENTENCE = re.compile(r"(?:^|[.!?。！？\n][”»\"')]?) *\Z")


class Version(NamedTuple):
    """What a page showed when it was loaded."""

    seen: int = 0  # the revision of the verdicts
    base: int = 0  # the number of the edit in its box, if there was one
    known: int = 0  # the number of the person's newest edit
    page: str = ""  # random, so that the page's own saves can be told from another tab's


class Edit(NamedTuple):
    """A reply that a person typed and has not sent with a verdict. Nobody else sees it."""

    number: int
    page: str
    reply: str
    seen: int


class Verdict(NamedTuple):
    number: int
    task_id: str
    verdict: str
    reason: str | None
    edited_reply: str | None  # a handoff has no draft, so any reply to it is here
    reviewer: str
    at: float
    undone_at: float | None


class Decision(NamedTuple):
    verdict: str
    reason: str = ""
    reply: str = ""
    version: Version = Version()
    ticked: Collection[str] = ()  # the numbers of the flags that the reviewer has checked


@dataclass(frozen=True)
class Review:
    """A task's result as one person sees it, with everybody's verdicts and that person's own edits."""

    task: TaskRow
    person: str
    packet: Packet
    verdicts: list[Verdict]  # both have the newest first
    edits: list[Edit]

    @property
    def standing(self) -> Verdict | None:
        return next((verdict for verdict in self.verdicts if verdict.undone_at is None), None)

    @property
    def revision(self) -> int:
        """A number that grows with each verdict, and with each undoing."""
        return sum(1 if verdict.undone_at is None else 2 for verdict in self.verdicts)

    @property
    def proposed(self) -> str:
        return as_typed(self.packet.reply or self.packet.suggested_reply or "")

    @property
    def shared_reply(self) -> str:
        """The reply as it stands for everybody."""
        return (self.standing and self.standing.edited_reply) or self.proposed

    @property
    def edit(self) -> Edit | None:
        """The newest edit, unless it was discarded or a verdict has come since."""
        if not self.edits or self.edits[0].seen == DISCARDED:
            return None
        return self.edits[0] if self.standing is None or self.edits[0].seen == self.revision else None

    @property
    def reply(self) -> str:
        return self.edit.reply if self.edit else self.shared_reply

    @property
    def set_aside(self) -> list[str]:
        """The person's texts that the page shows nowhere else."""
        return [edit.reply for edit in self.edits if edit != self.edit and self.is_own(edit.reply)]

    def is_own(self, reply: str) -> bool:
        return reply not in ("", self.proposed, *(verdict.edited_reply for verdict in self.verdicts))

    def version(self) -> Version:
        """The version for a page that is loaded now."""
        known = self.edits[0].number if self.edits else 0
        return Version(self.revision, known if self.edit else 0, known, secrets.token_hex(8))

    def conflict(self, version: Version) -> str:
        """Say what has changed since a page was loaded, or nothing if it is up to date."""
        if (standing := self.standing) and self.revision > version.seen:
            return f"{standing.reviewer} {standing.verdict} {self.task.name} while you had it open."
        if any(edit.number > version.known and edit.page != version.page for edit in self.edits):
            return "You changed this reply in another tab. Both texts are kept."
        return ""

    @property
    def flags(self) -> list[list[Flag]]:
        """The draft's flags, by sentence. One tick answers all of a sentence's flags."""
        by_sentence = defaultdict(list)
        # A draft from before there were flags has only its marked claims.
        for flag in self.packet.flags or (
            Flag(kind="unsupported", sentence=claim.text.strip(), reason=claim.doubt or "")
            for claim in self.packet.claims
            if claim.support == "unsupported"
        ):
            by_sentence[flag.sentence].append(flag)
        return list(by_sentence.values())

    def check_flags(self, reply: str, ticked: Collection[str]) -> None:
        if any(str(n) not in ticked and flags[0].stands_in(reply) for n, flags in enumerate(self.flags)):
            raise InboundsError("The reply has flags. First tick each one, or edit its sentence.")


def as_typed(text: str) -> str:
    """Undo what a browser does to line ends and NULs, which is no edit."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd").strip()


def places_of_claims(reply: str, draft: str, claims: Sequence[CheckedClaim]) -> dict[Span, CheckedClaim]:
    """Find the claims in a reply. After an edit, one counts only word for word, as a sentence of its own."""
    places: dict[Span, CheckedClaim] = {}
    anywhere, code = reply == draft, [block.span() for block in re.finditer(f"(?m)^{FENCE}", reply)]
    for claim in claims:
        text = claim.text.strip()
        ending = r"(?:[.。]|(?=\n)|\Z)" if text[-1:].isalnum() and not anywhere else "[.。]?"
        found = [match.span() for match in islice(re.finditer(re.escape(text) + ending, reply), 100)]
        free = [
            (start, end) for start, end in found if all(end <= s or e <= start for s, e in (*places, *code))
        ]
        whole = [span for span in free if _ENDS_SENTENCE.search(reply[max(0, span[0] - 20) : span[0]])]
        if spans := whole or (free if anywhere else []):
            places[spans[0]] = claim
    return places


def review_of(tx: Transaction, task: TaskRow, person: str) -> Review:
    verdicts = tx.all("select * from desk_verdicts where task_id = ? order by number desc", task.id)
    sql = "select number, page, reply, seen from desk_edits where task_id = ? and person = ? order by number desc"
    edits = [Edit(**row) for row in tx.all(sql, task.id, person)]
    return Review(task, person, packet_of(tx, task), [Verdict(**row) for row in verdicts], edits)


def save(tx: Transaction, review: Review, reply: str, version: Version, seen: int) -> None:
    """Store an edit in place of the version that it builds on. The caller holds the task's lock."""
    _drop_edits(tx, review, reply, version)
    edit = {"page": version.page, "reply": reply, "seen": seen}
    tx.insert("desk_edits", {"task_id": review.task.id, "person": review.person, **edit})


def put_in_box(tx: Transaction, review: Review, reply: str) -> None:
    """Make this text the person's edit, and keep the one that it displaces."""
    save(tx, review, reply, Version(page=secrets.token_hex(8)), review.revision)


def keep_refused(tx: Transaction, review: Review, decision: Decision) -> None:
    """Keep the words that came with a verdict which was refused."""
    reply = decision.reply
    if review.is_own(reply) or (reply and review.edit and review.edit.reply == reply):
        save(tx, review, reply, decision.version, review.revision)


def _drop_edits(tx: Transaction, review: Review, reply: str, version: Version) -> None:
    sql = "delete from desk_edits where task_id = ? and person = ? and (number = ? or page = ? or reply = ?)"
    tx.execute(sql, review.task.id, review.person, version.base, version.page, reply)


def prepare(tx: Transaction, task: TaskRow, person: str, decision: Decision) -> dict[str, object] | None:
    """Return the row that `record` would store, or None for a form that was sent twice. Raise a refusal."""
    review = review_of(tx, ledger.find(tx, task.id), person)
    edit = decision.reply if decision.reply not in ("", as_typed(review.packet.reply or "")) else None
    new = {"verdict": decision.verdict, "reason": decision.reason or None, "edited_reply": edit}
    if review.standing and {**new, "reviewer": person}.items() <= review.standing._asdict().items():
        return None
    if problem := _problem(tx, review, decision):
        raise InboundsError(problem)
    if decision.verdict == ACCEPTED:
        review.check_flags(decision.reply, decision.ticked)
    return {"reviewer": person, "task_id": task.id, "at": tx.now(), **new}


def record(tx: Transaction, task: TaskRow, person: str, decision: Decision) -> None:
    if row := prepare(tx, task, person, decision):
        tx.insert("desk_verdicts", row)
        review = _settle(tx, task, person)
        trail.note(tx, *verdict_acts(tx, review.verdicts[0].number))
        if decision.reply:
            _drop_edits(tx, review, decision.reply, decision.version)


def undoable(review: Review, number: int) -> str | None:
    """Say what verdict `number` is, or return None if it is undone already. Raise a refusal."""
    if review.task.dismissed and not review.standing:  # it came on a ticket that had been dismissed
        return DISMISSED
    if any(verdict.number == number and verdict.undone_at for verdict in review.verdicts):
        return None
    if (standing := review.standing) is None or standing.number != number:
        raise InboundsError("That verdict no longer stands, so there is nothing to undo.")
    if standing.reviewer != review.person and standing.verdict != DISMISSED:
        raise InboundsError(f"Only {standing.reviewer} can undo their verdict. Give your own to replace it.")
    return standing.verdict


def undo(tx: Transaction, review: Review, number: int) -> None:
    """Undo a verdict. Its text becomes the person's edit again, unless they have a newer one."""
    if not undoable(review, number):
        return
    if verdict := review.standing:
        tx.execute("update desk_verdicts set undone_at = ? where number = ?", tx.now(), number)
        trail.note(tx, verdict_acts(tx, number)[-1])  # the log already records that it was given
    undone = _settle(tx, review.task, review.person)
    if verdict and (reply := review.edit.reply if review.edit else verdict.edited_reply):
        put_in_box(tx, undone, reply)


def _settle(tx: Transaction, task: TaskRow, person: str) -> Review:
    """Pass the standing verdict on to the queue, and an accepted reply to the thread's next task."""
    review = review_of(tx, task, person)
    standing = review.standing
    accepted = standing and standing.verdict == ACCEPTED and (standing.edited_reply or review.packet.reply)
    ledger.accept_reply(tx, task, accepted or None)
    ledger.dismiss(tx, task, standing is not None and standing.verdict == DISMISSED)
    search.update_cards(tx, ledger.thread_of(tx, task))
    return review


def _problem(tx: Transaction, review: Review, decision: Decision) -> str | None:
    task, verdict = review.task, decision.verdict
    if len(decision.reason) > LONGEST_REASON or len(decision.reply) > LONGEST_REPLY:
        return f"A reason may have {LONGEST_REASON:,} characters, and a reply {LONGEST_REPLY:,}. Shorten it."
    if verdict not in (ACCEPTED, REJECTED, DISMISSED):
        return "A verdict is accepted or rejected."
    if verdict != DISMISSED and task.result is None:
        return f"{task.name} is not finished, so there is nothing to judge yet."
    if verdict == REJECTED and not decision.reason:
        return "Say why you reject it."
    if conflict := review.conflict(decision.version):
        return f"{conflict} Your verdict was not stored. Should it still stand? Then give it again."
    if verdict == ACCEPTED and not threads.may_accept(tx, task):
        return f"A later task has taken the place of {task.name}, so it can no longer be accepted."
    if verdict == ACCEPTED and task.result == "draft" and not decision.reply:
        return "The reply is empty. Write one, or reject the draft."
    return None


def arrive(tx: Transaction, task: TaskRow, person: str, seconds: float = 0) -> None:
    """Note that a person has a task open. It lapses soon, or soon after `seconds`, unless it is noted again."""
    now = tx.now()
    tx.execute("delete from desk_presence where at < ?", now - PRESENCE_SECONDS)
    sql = "insert into desk_presence values (?, ?, ?) on conflict (task_id, person) do update set at = excluded.at"
    tx.execute(sql, task.id, person, now + seconds)


def leave(tx: Transaction, task: TaskRow, person: str) -> None:
    tx.execute("delete from desk_presence where task_id = ? and person = ?", task.id, person)


def move_seat(tx: Transaction, person: str, task: TaskRow | None, seconds: float) -> None:
    """Show colleagues which task a person's seat is working on."""
    tx.execute("delete from desk_presence where person = ?", seat := f"{person}'s seat")
    if task:
        arrive(tx, task, seat, seconds)


def colleagues(tx: Transaction, person: str) -> dict[str, list[str]]:
    """Everybody else, by the id of the task that they have open."""
    found = defaultdict(list)
    sql = "select task_id, person from desk_presence where person != ? and at >= ? order by person"
    for row in tx.all(sql, person, tx.now() - PRESENCE_SECONDS):
        found[row["task_id"]].append(row["person"])
    return dict(found)
