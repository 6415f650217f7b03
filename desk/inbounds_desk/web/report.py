"""Learn from the verdicts: a report on a period, an export as JSON Lines, and cases for `inbounds eval`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from statistics import median
from typing import NamedTuple

from pydantic import BaseModel

from inbounds_client.settings import RuntimeSettings
from inbounds_client.state import view
from inbounds_client.state.events import Usage
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.packet import Packet
from inbounds_client.tasks.waiting import cost_of
from inbounds_common.codes import error_codes
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database, Row
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.errors import InboundsError
from inbounds_common.text import one_line, shorten
from inbounds_common.times import to_iso
from inbounds_desk.web.reviews import as_typed, places_of_claims
from inbounds_desk.web.search import words_of
from inbounds_desk.web.store import STANDING, among, may_see

MOST_QUESTIONS = 100
FATES = ("accepted", "edited", "rejected", "unreviewed")
# Any other handoff stopped the task whatever the docs held.
_FOUND_NOTHING = (None, Reason.MODEL_HANDOFF, Reason.BUDGET, Reason.TURNS, Reason.DRAFT_REJECTED)
_BATCH = 200  # rows, so that no snapshot is held for long
_CITED_WORDS = 6
_EXPORTED = ("task_id", "uuid", "workspace", "result", "reply", "model", "profile", "skills")  # of a packet
# JSON allows these as they are, but a terminal obeys them, or a reader takes them for the end of a line.
_ESCAPES = {c: f"\\u{c:04x}" for c in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))}
_FINISHED = f"""select tasks.*, packet, {STANDING} as standing, edited_reply is not null as is_edited
    from tasks join packets on packets.task_id = id left join desk_verdicts on desk_verdicts.number = (
        select max(number) from desk_verdicts where task_id = tasks.id and undone_at is null
    ) where tasks.number {{}} order by tasks.number desc"""
_VERDICTS = """select given.*, packet, not exists (
        select 1 from desk_verdicts where task_id = given.task_id and number > given.number and undone_at is null
    ) as is_latest from desk_verdicts given join packets using (task_id)
    where number {} and undone_at is null order by number"""


class Figures(BaseModel):
    tasks: int
    unedited_share: float | None  # of the drafts that have a verdict
    drafts: dict[str, int]  # by fate. `accepted` is as written, and `edited` is accepted after an edit
    replaced: int  # drafts that a later task replaced before anyone judged them
    handoffs: dict[str, int]  # by reason, the most common first
    median_seconds: float
    longest_seconds: float
    tokens: Usage
    cost: float | None  # of the tasks whose model has a price in the config
    cost_per_ticket: float | None  # a ticket may have several tasks


class Question(BaseModel):
    question: str
    text: str  # the message's first words, if `question` is only its subject
    searches: list[str]
    tasks: list[str]
    workspaces: list[str]


class Report(BaseModel):
    since: str
    total: Figures
    dismissed: Figures  # which count nowhere else
    by_model: dict[str, Figures]
    by_skill: dict[str, Figures]  # a task counts under each skill that it loaded
    by_workspace: dict[str, Figures]
    unanswered: list[Question]  # the most often asked first, and then the newest


class _Outcome(NamedTuple):
    fate: str
    reason: str | None  # of a handoff
    seconds: float
    tokens: Usage
    cost: float | None
    thread: str


def build_report(db: Database, settings: RuntimeSettings, person: OperatorInfo, seconds: float) -> Report:
    """Report on the finished tasks that were added in the last `seconds`."""
    with db.reading() as tx:
        since = max(0, tx.now() - seconds)
        period = tx.all("select number, workspace from tasks where created_at >= ?", since)
    numbers = sorted((row["number"] for row in period if may_see(person, row["workspace"])), reverse=True)
    outcomes, dismissed = [], []
    by_model, by_skill, by_workspace = defaultdict(list), defaultdict(list), defaultdict(list)
    questions: dict[str, Question] = {}
    wording: dict[str, str] = {}  # of each task's message
    for row in chain.from_iterable(_in_batches(db, _FINISHED, numbers)):
        packet = Packet.model_validate_json(row["packet"])
        outcome = _Outcome(
            "edited" if row["standing"] == "accepted" and row["is_edited"] else row["standing"],
            packet.reason,
            max(0, row["finished_at"] - (row["started_at"] or row["finished_at"])),
            packet.usage,
            cost_of(settings, packet.model, packet.usage),
            row["thread"],
        )
        if row["standing"] == "dismissed":
            dismissed.append(outcome)
            continue
        outcomes.append(outcome)
        by_model[packet.model].append(outcome)
        by_workspace[str(packet.workspace)].append(outcome)
        for skill in [f"{skill.name}@{skill.version}" for skill in packet.skills] or ["(no skill)"]:
            by_skill[skill].append(outcome)
        message = f"{packet.ticket.subject} {packet.ticket.body}"[:2000]
        words = wording[packet.task_id] = " ".join(words_of(message))
        # Only a later task on the same message has the last word on it.
        if wording.get(row["replaced_by"]) != words:
            _note_if_unanswered(questions, words, row["subject"], packet)
    return Report(
        since=to_iso(since),
        total=_figures(outcomes),
        dismissed=_figures(dismissed),
        by_model={name: _figures(group) for name, group in sorted(by_model.items())},
        by_skill={name: _figures(group) for name, group in sorted(by_skill.items())},
        by_workspace={name: _figures(group) for name, group in sorted(by_workspace.items())},
        unanswered=sorted(questions.values(), key=lambda asked: -len(asked.tasks))[:MOST_QUESTIONS],
    )


def money(amount: float) -> str:
    """An amount in the currency of the config's prices. One task often costs less than a cent."""
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"


def _figures(outcomes: list[_Outcome]) -> Figures:
    fates = Counter(one.fate for one in outcomes if not one.reason)
    seconds = [one.seconds for one in outcomes] or [0]
    judged = fates["accepted"] + fates["edited"] + fates["rejected"]
    costs = [(one.thread, one.cost) for one in outcomes if one.cost is not None]
    cost = sum(amount for _, amount in costs)
    return Figures(
        tasks=len(outcomes),
        unedited_share=fates["accepted"] / judged if judged else None,
        drafts={fate: fates[fate] for fate in FATES},
        replaced=fates["replaced"],
        cost=cost if costs else None,
        cost_per_ticket=cost / len(dict(costs)) if costs else None,
        handoffs=dict(Counter(str(one.reason) for one in outcomes if one.reason).most_common()),
        median_seconds=round(median(seconds), 2),
        longest_seconds=round(max(seconds), 2),
        tokens=sum((one.tokens for one in outcomes), Usage()),
    )


def _note_if_unanswered(questions: dict[str, Question], words: str, subject: str, packet: Packet) -> None:
    """Note the question if the docs were searched, and no claim rests on what they gave."""
    searches = {evidence.id: evidence for evidence in packet.evidence if evidence.kind == "pages"}
    is_cited = any(claim.evidence in searches for claim in packet.claims)
    if is_cited or not searches or packet.reason not in _FOUND_NOTHING:
        return
    text = shorten(packet.ticket.body, 160) if packet.ticket.subject else ""
    asked = questions.setdefault(
        words, Question(question=subject, text=text, searches=[], tasks=[], workspaces=[])
    )
    queries = [one_line(str(search.arguments.get("query", "")))[:200] for search in searches.values()]
    asked.searches = list(dict.fromkeys(asked.searches + queries))[:5]
    asked.tasks.append(packet.task_id)
    if packet.workspace and packet.workspace not in asked.workspaces:
        asked.workspaces.append(packet.workspace)


def _in_batches(db: Database, sql: str, numbers: list[int]) -> Iterator[list[Row]]:
    for first in range(0, len(numbers), _BATCH):
        with db.reading() as tx:
            rows = tx.all(sql.format(among(numbers[first : first + _BATCH])))
        yield rows


def verdicts_given(db: Database, person: OperatorInfo, seconds: float | None = None) -> dict[int, str]:
    """Map each verdict of the last `seconds` to its workspace, leaving out dismissals and undone ones."""
    sql = """select given.number, workspace from desk_verdicts given cross join tasks
        where id = task_id and at >= ? and undone_at is null and verdict != 'dismissed'"""
    with db.reading() as tx:
        rows = tx.all(sql, 0 if seconds is None else tx.now() - seconds)
    return {row["number"]: row["workspace"] for row in rows if may_see(person, row["workspace"])}


def json_lines(db: Database, verdicts: Iterable[int]) -> Iterator[bytes]:
    return ("".join(map(_line, rows)).encode() for rows in _in_batches(db, _VERDICTS, sorted(verdicts)))


def _line(row: Row) -> str:
    packet = view.as_json(Packet.model_validate_json(row["packet"]))
    suggested, edited = packet["suggested_reply"], row["edited_reply"]
    line = {
        **{name: packet[name] for name in _EXPORTED},
        **{name: row[name] for name in ("verdict", "reason", "reviewer")},
        "reviewed_at": to_iso(row["at"]),
        "latest": bool(row["is_latest"]),
        "ticket": {name: packet["ticket"][name] for name in ("subject", "body", "reference")},
        "handoff_reason": packet["reason"],
        **({"suggested_reply": suggested} if suggested else {}),
        "edited_reply": None if edited == as_typed(suggested or "") else edited,
    }
    return json.dumps(line, ensure_ascii=False).translate(_ESCAPES) + "\n"


def write_cases(db: Database, person: OperatorInfo, folder: Path) -> tuple[list[Path], list[Path]]:
    """Write each standing verdict as a case. Return the files written, and those that were already there."""
    written, kept = [], []
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for row in chain.from_iterable(_in_batches(db, _VERDICTS, sorted(verdicts_given(db, person)))):
            packet = Packet.model_validate_json(row["packet"])
            if not (row["is_latest"] and (expected := _expected(row, packet))):
                continue
            if (path := folder / f"{packet.task_id}.toml").exists():
                kept.append(path)
            else:
                _write_case(path, row, packet, expected)
                written.append(path)
    except OSError as error:
        raise InboundsError(f"{error.filename} cannot be written: {error.strerror}.") from None
    return written, kept


def _write_case(path: Path, row: Row, packet: Packet, expected: dict[str, object]) -> None:
    ticket = packet.ticket.model_dump_json(include={"subject", "body", "history", "notes"}, indent=2)
    path.with_suffix(".json").write_text(ticket, encoding="utf-8")
    fields = {"workspace": packet.workspace, "ticket_file": f"{packet.task_id}.json", **expected}
    # TOML spells a string or a list as JSON does.
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items() if value]
    why = one_line(f"# {row['verdict'].capitalize()} by {row['reviewer']}. {row['reason'] or ''}")
    path.write_text("\n".join([why, *lines, ""]), encoding="utf-8")


def _expected(row: Row, packet: Packet) -> dict[str, object] | None:
    """Return what a case expects: what the reviewer kept, and not what they removed."""
    accepted = row["verdict"] == "accepted"
    if packet.ticket.hint:
        return None  # a case has no hint, without which the result may be out of reach
    if packet.reply is None:
        if accepted and packet.reason not in ("model_handoff", "denied"):
            return None  # an outage or a limit says nothing of how the ticket should end
        return {"result": "handoff" if accepted else "draft"}
    if not accepted:  # we cannot tell which part was wrong, so only the same reply fails
        return {"result": "either", "never_says": [_phrase(packet.reply)]}
    reply = row["edited_reply"] or packet.reply
    kept = places_of_claims(reply, packet.reply, packet.claims).values()
    removed = [_phrase(claim.text) for claim in packet.claims if claim.text.strip().rstrip(".") not in reply]
    return {
        "result": "draft",
        "cites": list(dict.fromkeys(filter(None, map(_cited, kept)))),
        "never_says": list(filter(None, removed)),
    }


def _cited(claim: CheckedClaim) -> str:
    """Pick the words that a case must cite, few enough that another model's wording can pass."""
    if codes := [code for code in error_codes(claim.quote) if code.isupper()]:
        return codes[0]
    opening = re.split(r"…|\.\.\.|[{}\[\]]", claim.quote)[0]
    return _phrase(" ".join(opening.split()[:_CITED_WORDS])) if claim.title else ""


def _phrase(text: str) -> str:
    """Return a text without `|` and `*`, which in a case mean "or" and any ending."""
    phrase = one_line(max(re.split("[|｜]", text), key=len).replace("*", ""))
    return phrase if any(map(str.isalnum, phrase)) else ""
