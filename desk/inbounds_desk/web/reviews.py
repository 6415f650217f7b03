"""What people do with a task's result: their verdicts, their unsent edits, and who has it open."""

from collections import defaultdict
from dataclasses import dataclass

from inbounds_client.runtime.task import packet_of
from inbounds_client.state import ledger
from inbounds_client.state.packet import Packet
from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError
from inbounds_desk.web import search

DISCARDED = -1  # as `seen`


@dataclass(frozen=True)
class Edit:
    reply: str
    reason: str
    seen: int  # the revision of the verdicts that the person's page showed


def as_typed(text: str) -> str:
    """A browser changes line ends and NULs, which is no edit."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd").strip()


def edit_of(tx: Transaction, task: TaskRow, person: str) -> Edit | None:
    sql = "select reply, reason, seen from desk_edits where task_id = ? and person = ?"
    row = tx.one(sql, task.id, person)
    return None if row is None else Edit(**row)


def keep(tx: Transaction, task: TaskRow, person: str, edit: Edit) -> None:
    """Call it under the task's lock."""
    drop(tx, task, person)
    tx.insert("desk_edits", {"task_id": task.id, "person": person, **vars(edit)})


def drop(tx: Transaction, task: TaskRow, person: str) -> None:
    tx.execute("delete from desk_edits where task_id = ? and person = ?", task.id, person)


LAPSE_SECONDS = 30


def arrive(tx: Transaction, task: TaskRow, person: str) -> None:
    now = tx.now()
    tx.execute("delete from desk_presence where at < ?", now - LAPSE_SECONDS)
    sql = "insert into desk_presence values (?, ?, ?) on conflict (task_id, person) do update set at = excluded.at"
    tx.execute(sql, task.id, person, now)


def leave(tx: Transaction, task: TaskRow, person: str) -> None:
    tx.execute("delete from desk_presence where task_id = ? and person = ?", task.id, person)


def colleagues(tx: Transaction, person: str) -> dict[str, list[str]]:
    """Everybody else, by the id of the task that they have open."""
    found = defaultdict(list)
    sql = "select task_id, person from desk_presence where person != ? and at >= ? order by person"
    for row in tx.all(sql, person, tx.now() - LAPSE_SECONDS):
        found[row["task_id"]].append(row["person"])
    return dict(found)


LONGEST_REASON = 2000
LONGEST_REPLY = 100_000
ACCEPTED, REJECTED, DISMISSED = "accepted", "rejected", "dismissed"


@dataclass(frozen=True)
class Verdict:
    number: int
    task_id: str
    verdict: str
    reason: str | None
    edited_reply: str | None  # a handoff has no draft, so any reply to it is here
    reviewer: str
    at: float
    undone_at: float | None


@dataclass(frozen=True)
class Decision:
    verdict: str
    reason: str
    reply: str
    seen: int  # the revision that the reviewer's page showed


@dataclass(frozen=True)
class Review:
    """A task's result, and all that reviewers have said of it."""

    packet: Packet
    verdicts: list[Verdict]  # the newest first

    @property
    def standing(self) -> Verdict | None:
        return next((verdict for verdict in self.verdicts if verdict.undone_at is None), None)

    @property
    def revision(self) -> int:
        """It grows with each verdict, and with each undoing."""
        return sum(1 if verdict.undone_at is None else 2 for verdict in self.verdicts)

    @property
    def proposed(self) -> str:
        return as_typed(self.packet.reply or self.packet.suggested_reply or "")

    @property
    def reply(self) -> str:
        return (self.standing and self.standing.edited_reply) or self.proposed

    def has_shown(self, reply: str) -> bool:
        return reply == self.proposed or any(reply == verdict.edited_reply for verdict in self.verdicts)


def review_of(tx: Transaction, task: TaskRow) -> Review:
    rows = tx.all("select * from desk_verdicts where task_id = ? order by number desc", task.id)
    return Review(packet_of(tx, task), [Verdict(**row) for row in rows])


def prepare(tx: Transaction, task: TaskRow, reviewer: str, decision: Decision) -> dict[str, object] | None:
    """The row that `record` would store, or None for a form that was sent twice. It raises a refusal."""
    review, reason, reply = review_of(tx, task), as_typed(decision.reason), as_typed(decision.reply)
    edit = reply if reply and reply != as_typed(review.packet.reply or "") else None
    new = {"verdict": decision.verdict, "reason": reason or None, "edited_reply": edit, "reviewer": reviewer}
    standing = review.standing
    if standing and new.items() <= vars(standing).items():
        return None
    if problem := _problem(task, decision.verdict, reason, reply):
        raise InboundsError(problem)
    if standing and review.revision > decision.seen:
        raise InboundsError(
            f"{standing.reviewer} {standing.verdict} {task.name} while you had it open, so your verdict "
            "was not stored. Give it again to replace theirs."
        )
    return {"task_id": task.id, "at": tx.now(), **new}


def record(tx: Transaction, task: TaskRow, reviewer: str, decision: Decision) -> None:
    """Call it under the task's lock."""
    if row := prepare(tx, task, reviewer, decision):
        tx.insert("desk_verdicts", row)
        if decision.verdict != DISMISSED:  # which takes no text with it
            drop(tx, task, reviewer)
        _settle(tx, task)


def undoable(tx: Transaction, task: TaskRow, person: str, number: int) -> Verdict | None:
    """Verdict `number`, or None if it is undone already. It raises a refusal."""
    review = review_of(tx, task)
    if any(verdict.number == number and verdict.undone_at for verdict in review.verdicts):
        return None
    if (standing := review.standing) is None or standing.number != number:
        raise InboundsError("That verdict no longer stands, so there is nothing to undo.")
    if standing.reviewer != person and standing.verdict != DISMISSED:
        raise InboundsError(f"Only {standing.reviewer} can undo their verdict. Give your own to replace it.")
    return standing


def undo(tx: Transaction, task: TaskRow, person: str, number: int) -> None:
    """Call it under the task's lock. What they wrote with the verdict is their unsent edit again."""
    if verdict := undoable(tx, task, person, number):
        tx.execute("update desk_verdicts set undone_at = ? where number = ?", tx.now(), number)
        review = _settle(tx, task)
        if verdict.reviewer == person and (verdict.edited_reply or verdict.reason):
            edit = Edit(verdict.edited_reply or review.reply, verdict.reason or "", review.revision)
            keep(tx, task, person, edit)


def check_lengths(reason: str, reply: str) -> None:
    if len(reason) > LONGEST_REASON or len(reply) > LONGEST_REPLY:
        raise InboundsError(
            f"A reason may have {LONGEST_REASON:,} characters, and a reply {LONGEST_REPLY:,}. Shorten it."
        )


def _settle(tx: Transaction, task: TaskRow) -> Review:
    """Passes the standing verdict on to the queue, and an accepted reply to the thread's next task."""
    review = review_of(tx, task)
    standing = review.standing
    accepted = standing and standing.verdict == ACCEPTED and (standing.edited_reply or review.packet.reply)
    ledger.accept_reply(tx, task, accepted or None)
    ledger.dismiss(tx, task, standing is not None and standing.verdict == DISMISSED)
    search.restate(tx, task.number)
    return review


def _problem(task: TaskRow, verdict: str, reason: str, reply: str) -> str | None:
    check_lengths(reason, reply)
    if verdict == DISMISSED:
        return None
    if task.result is None:
        return f"{task.name} is not finished, so there is nothing to judge yet."
    if verdict not in (ACCEPTED, REJECTED):
        return "A verdict is accepted or rejected."
    if verdict == REJECTED:
        return None if reason else "Say why you reject it."
    if task.replaced_by:
        return f"A later task has taken the place of {task.name}, so it can no longer be accepted."
    return (
        "The reply is empty. Write one, or reject the draft."
        if task.result == "draft" and not reply
        else None
    )
