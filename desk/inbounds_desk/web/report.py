"""How the drafts and handoffs of a period fared: in all, by model and by skill version."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median

from pydantic import BaseModel

from inbounds_client.state.handoffs import Reason
from inbounds_client.state.messages import Usage
from inbounds_client.state.packet import Packet
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database, Row
from inbounds_common.text import one_line
from inbounds_common.times import to_iso
from inbounds_desk.web.store import finished_since

MOST_QUESTIONS = 100
FATES = ("accepted", "edited", "rejected", "unreviewed")
# Any other handoff stopped the task whatever the docs held.
_FOUND_NOTHING = (None, Reason.MODEL_HANDOFF, Reason.BUDGET, Reason.TURNS, Reason.DRAFT_REJECTED)


class Figures(BaseModel):
    tasks: int
    drafts: dict[str, int]  # by fate. `accepted` is as written, and `edited` is accepted after an edit
    handoffs: dict[str, int]  # by reason, the most common first
    median_seconds: float
    longest_seconds: float
    tokens: Usage


class Question(BaseModel):
    question: str
    searches: list[str]
    tasks: list[str]
    workspaces: list[str]


class Report(BaseModel):
    since: str
    total: Figures
    by_model: dict[str, Figures]
    by_skill: dict[str, Figures]  # a task counts under each skill that it loaded
    unanswered: list[Question]  # the most often asked first, and then the newest


@dataclass(frozen=True)
class _Outcome:
    fate: str | None
    reason: str | None
    seconds: float
    tokens: Usage


def build_report(db: Database, person: OperatorInfo, seconds: float) -> Report:
    """Report on the finished tasks that were added in the last `seconds`, except dismissed ones."""
    with db.reading() as tx:
        since = max(0, tx.now() - seconds)
    outcomes: list[_Outcome] = []
    by_model, by_skill = defaultdict(list), defaultdict(list)
    questions: dict[str, Question] = {}
    for row in finished_since(db, person, since):
        packet = Packet.model_validate_json(row["packet"])
        outcomes.append(outcome := _outcome(row, packet))
        by_model[packet.model].append(outcome)
        for skill in [f"{skill.name}@{skill.version}" for skill in packet.skills] or ["(no skill)"]:
            by_skill[skill].append(outcome)
        if not row["replaced_by"]:
            _note_if_unanswered(questions, row["subject"], packet)
    return Report(
        since=to_iso(since),
        total=_figures(outcomes),
        by_model={name: _figures(group) for name, group in sorted(by_model.items())},
        by_skill={name: _figures(group) for name, group in sorted(by_skill.items())},
        unanswered=sorted(questions.values(), key=lambda asked: -len(asked.tasks))[:MOST_QUESTIONS],
    )


def _outcome(row: Row, packet: Packet) -> _Outcome:
    fate = "edited" if row["verdict"] == "accepted" and row["is_edited"] else row["verdict"] or "unreviewed"
    return _Outcome(None if packet.reason else fate, packet.reason, max(0, row["seconds"] or 0), packet.usage)


def _figures(outcomes: list[_Outcome]) -> Figures:
    fates, seconds = Counter(one.fate for one in outcomes), [one.seconds for one in outcomes] or [0]
    return Figures(
        tasks=len(outcomes),
        drafts={fate: fates[fate] for fate in FATES},
        handoffs=dict(Counter(str(one.reason) for one in outcomes if one.reason).most_common()),
        median_seconds=round(median(seconds), 2),
        longest_seconds=round(max(seconds), 2),
        tokens=sum((one.tokens for one in outcomes), Usage()),
    )


def _note_if_unanswered(questions: dict[str, Question], subject: str, packet: Packet) -> None:
    """The docs were searched, and no claim rests on what they gave."""
    searches = {evidence.id: evidence for evidence in packet.evidence if evidence.kind == "pages"}
    if (
        not searches
        or packet.reason not in _FOUND_NOTHING
        or any(c.evidence in searches for c in packet.claims)
    ):
        return
    asked = questions.setdefault(
        subject.casefold(), Question(question=subject, searches=[], tasks=[], workspaces=[])
    )
    queries = [one_line(str(search.arguments.get("query", "")))[:200] for search in searches.values()]
    asked.searches = list(dict.fromkeys(asked.searches + queries))[:5]
    asked.tasks.append(packet.task_id)
    if packet.workspace and packet.workspace not in asked.workspaces:
        asked.workspaces.append(packet.workspace)
