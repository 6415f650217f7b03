"""What a task gives the employee: a draft with its evidence, or a handoff."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from inbounds_client.state.events import RunCommand, Usage
from inbounds_client.state.handoffs import WORDING, Component, Handoff, Reason, next_step
from inbounds_client.state.state import FAILED_CHECKS, Attempt, State, Status, TaskRow
from inbounds_common.contract.tools import Audience, Json, Record
from inbounds_common.drafts.checks import CheckedClaim, CheckedDraft
from inbounds_common.drafts.draft import Escalation, Flag
from inbounds_common.drafts.evidence import Evidence
from inbounds_common.times import iso_or_none

MAX_READING = 5


class Reading(Record):
    title: str
    url: str
    passage: str
    staff_only: bool = False


def reading(evidence: Iterable[Evidence]) -> list[Reading]:
    """List each page's best passage. A page rises with its rank, and with each search that found it."""
    votes: defaultdict[str, float] = defaultdict(float)
    best: dict[str, tuple[int, Json]] = {}
    for found in evidence:
        is_a_search = found.kind == "pages" and not found.arguments.get("source")
        firsts: dict[str, Json] = {}
        for hit in found.data["results"] if is_a_search else ():
            firsts.setdefault(hit["url"].partition("#")[0], hit)
        for rank, (page, hit) in enumerate(firsts.items()):
            votes[page] += 1 / (rank + 2)
            if page not in best or rank < best[page][0]:
                best[page] = rank, hit
    hits = [best[page][1] for page in sorted(votes, key=lambda page: -votes[page])[:MAX_READING]]
    return [
        Reading(
            title=" › ".join(dict.fromkeys(filter(None, (hit["title"], hit.get("section"))))),
            url=hit["url"],
            passage=hit["text"],
            staff_only=hit["audience"] != Audience.CUSTOMER,
        )
        for hit in hits
    ]


_MOST_UNSEEN = 10
_MODEL_NOTES = {
    "playbook": "rules and templates, no language model",
    "scripted": "a script, no language model",
}


class TicketText(Record):
    subject: str
    body: str
    history: str
    notes: tuple[str, ...]
    reference: str | None
    attachments: tuple[str, ...]
    sender_name: str = ""
    sender_address: str = ""
    hint: str = ""
    earlier_findings: tuple[str, ...] = ()


class RefusedCall(Record):
    tool: str
    arguments: Any
    outcome: str


class SkillUsed(Record):
    name: str
    version: int
    digest: str
    chosen_by: Literal["model", "operator"]


class Artifact(Record):
    name: str
    """Its path within the work folder."""
    size: int
    digest: str


class Packet(Record):
    task_id: str
    uuid: str
    """Also the id of the task's grant in the audit log."""
    workspace: str | None
    status: Status
    ticket: TicketText
    result: Literal["draft", "handoff"] | None = None
    """None only while the task is unfinished."""
    reason: Reason | None = None
    component: Component | None = None
    explanation: str | None = None
    next_step: str | None = None
    reply: str | None = None
    claims: tuple[CheckedClaim, ...] = ()
    flags: tuple[Flag, ...] = ()
    """What the employee must check in the reply. Each is also among the warnings, as text."""
    escalation: Escalation | None = None
    reading: tuple[Reading, ...] = ()
    suggested_reply: str | None = None
    hypotheses: tuple[str, ...]
    open_questions: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    attempts: tuple[Attempt, ...]
    failed_checks: tuple[int, ...]
    """The numbers of the attempts whose source could not say."""
    refused_calls: tuple[RefusedCall, ...]
    """Proposed when no attempt was left, so neither debited nor sent."""
    evidence: tuple[Evidence, ...]
    artifacts: tuple[Artifact, ...]
    skills: tuple[SkillUsed, ...]
    model: str
    model_note: str | None
    usage: Usage
    turns: int
    compactions: int
    resumes: int
    profile: str
    max_attempts: int
    max_seconds: float
    started_at: str | None
    deadline: str | None
    finished_at: str | None


def build_packet(
    row: TaskRow, state: State, ending: CheckedDraft | Handoff | None = None, finished_at: float | None = None
) -> Packet:
    ticket, model_kind = state.ticket, row.setup.model.removeprefix("python:").partition(":")[0]
    commands = [data for data in _command_results(state) if "artifacts" in data]
    return Packet(
        task_id=row.name,
        uuid=row.id,
        workspace=row.workspace,
        status="done" if ending else row.status,
        ticket=TicketText(**{**vars(ticket), "attachments": [file.name for file in ticket.attachments]}),
        **_result(ending, state),
        hypotheses=state.hypotheses,
        open_questions=state.open_questions,
        notes=state.notes,
        warnings=list(dict.fromkeys(_warnings(ending, state, model_kind != "playbook"))),
        attempts=state.attempts,
        failed_checks=[a.number for a in state.attempts if a.outcome in FAILED_CHECKS and a.ended_at],
        refused_calls=[
            RefusedCall(tool=r.call.name, arguments=r.call.arguments, outcome=r.code) for r in state.refused
        ],
        evidence=state.evidence.values(),
        artifacts=commands[-1]["artifacts"] if commands else (),
        skills=[
            SkillUsed(**vars(loaded.skill), chosen_by=loaded.chosen_by) for loaded in state.skills.values()
        ],
        model=row.setup.model,
        model_note=_MODEL_NOTES.get(model_kind),
        usage=state.usage,
        turns=state.turns,
        compactions=state.compactions,
        resumes=state.resumes,
        profile=row.setup.profile_name,
        max_attempts=state.budget.attempts,
        max_seconds=state.budget.seconds,
        started_at=iso_or_none(row.started_at),
        deadline=iso_or_none(row.deadline),
        finished_at=iso_or_none(finished_at),
    )


def _result(ending: CheckedDraft | Handoff | None, state: State) -> dict[str, Any]:
    if isinstance(ending, CheckedDraft):
        pages = {id for id, evidence in state.evidence.items() if evidence.kind == "pages"}
        quotes_a_page = any(claim.evidence in pages for claim in ending.claims)
        return {
            "result": "draft",
            "reply": ending.reply,
            "claims": ending.claims,
            "flags": ending.flags,
            "escalation": ending.escalation,
            "reading": () if quotes_a_page else reading(state.evidence.values()),
        }
    if ending is None:
        return {}
    wording = WORDING[ending.reason]
    return {
        "result": "handoff",
        "reason": ending.reason,
        "component": wording.component,
        "explanation": f"{wording.what_happened} {ending.detail}".strip(),
        "next_step": next_step(ending),
        "reading": reading(state.evidence.values()),
        "suggested_reply": ending.suggested_reply,
    }


def _command_results(state: State) -> list[dict[str, Any]]:
    commands = [attempt for attempt in state.attempts if attempt.tool == RunCommand.tool]
    return [state.evidence[a.evidence].data if a.evidence else a.data or {} for a in commands]


def _warnings(ending: CheckedDraft | Handoff | None, state: State, is_language_model: bool) -> Iterator[str]:
    if isinstance(ending, CheckedDraft):
        yield from ending.warnings
    yield from state.ticket.warnings
    yield from (loaded.no_shell for loaded in state.skills.values() if loaded.no_shell)
    if ending is None or not state.turns:
        return
    if secrets := state.visible.secrets:
        yield (
            f"The customer pasted what looks like a secret ({', '.join(secrets)}). It was masked for the model, but "
            "is still in the ticket. Ask them to replace it."
        )
    if unseen := [f"{name} ({why})" for name, why in _unseen(state, is_language_model).items()]:
        more = f" and {len(unseen) - _MOST_UNSEEN} more" * (len(unseen) > _MOST_UNSEEN)
        yield f"The model did not see {', '.join(unseen[:_MOST_UNSEEN])}{more}. Look for yourself."


def _unseen(state: State, is_language_model: bool) -> dict[str, str]:
    """Why the model did not see an attachment, by its name."""
    visible = state.visible
    unseen = dict(visible.unread)
    if state.pictures_refused:
        unseen |= dict.fromkeys(visible.pictures, "its provider refused pictures")
    # The playbook searches every text without opening it, and a command may have read any.
    if is_language_model and not _command_results(state):
        opened = {found.data["name"] for found in state.evidence.values() if found.kind == "attachment"}
        shut = (name for name in visible.texts if name not in opened and name not in visible.short_texts)
        unseen |= dict.fromkeys(shut, "it did not open the file")
    return unseen
