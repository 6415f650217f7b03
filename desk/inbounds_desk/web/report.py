"""Report what became of a period's drafts and handoffs and their cost, by model, skill and workspace."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median

from pydantic import BaseModel

from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.messages import Usage
from inbounds_client.state.packet import Packet
from inbounds_client.tasks.waiting import cost_of
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database
from inbounds_common.text import one_line, shorten
from inbounds_common.times import to_iso
from inbounds_desk.web.search import words_of
from inbounds_desk.web.store import finished_since

MOST_QUESTIONS = 100
FATES = ("accepted", "edited", "rejected", "unreviewed")
# Any other handoff stopped the task whatever the docs held.
_FOUND_NOTHING = (None, Reason.MODEL_HANDOFF, Reason.BUDGET, Reason.TURNS, Reason.DRAFT_REJECTED)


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


@dataclass(frozen=True)
class _Outcome:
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
    outcomes, dismissed = [], []
    by_model, by_skill, by_workspace = defaultdict(list), defaultdict(list), defaultdict(list)
    questions: dict[str, Question] = {}
    wording: dict[str, str] = {}  # of each task's message
    for row in finished_since(db, person, since):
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
        words = wording[packet.task_id] = " ".join(
            words_of(f"{packet.ticket.subject} {packet.ticket.body}"[:2000])
        )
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
