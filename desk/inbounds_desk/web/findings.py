"""A packet's evidence and attempts, in the words that the page uses."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from inbounds_client.state.events import LATE, OK, UNKNOWN
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.packet import Packet
from inbounds_client.state.proposals import RunCommand
from inbounds_client.state.state import Attempt
from inbounds_common.contract.tools import Code
from inbounds_common.drafts.evidence import Evidence, Passage, passages
from inbounds_common.times import from_iso

NOTED_CHARACTERS = 1500

_ACTIONS = {
    "read_job_status": ("Job", "job_id"),
    "search_docs": ("Docs search", "query"),
    "read_service_status": ("Status page", None),
    "attachment": ("Attachment", "name"),
    RunCommand.tool: ("Command", "command"),
}
_OUTCOMES = {
    OK: "ok",
    UNKNOWN: "unknown",
    LATE: "too late",
    Code.PERMISSION_DENIED: "denied",
    Code.INVALID_ARGUMENT: "bad call",
    Code.BUDGET_EXHAUSTED: "no attempt left",
    Code.DEADLINE_EXCEEDED: "past the deadline",
    Code.TIMEOUT: "timed out",
    Reason.DEADLINE: "out of time",
    Reason.BUDGET: "out of attempts",
    Reason.TURNS: "out of turns",
    Reason.DRAFT_REJECTED: "draft failed checks",
    Reason.MODEL_HANDOFF: "by the model",
}


@dataclass(frozen=True)
class Step:
    attempt: Attempt
    outcome: str
    tone: str
    seconds: float  # from the task's start
    start: float  # these two are percentages of the task's time
    width: float


def action(tool: str, arguments: object) -> tuple[str, str]:
    """What was asked of whom, such as ("Job", "J-1"). A malformed call is shown as it was made."""
    name, main = _ACTIONS.get(tool, (tool, ""))
    if main is None or (not main and arguments == {}):
        return name, ""
    given = arguments.get(main) if isinstance(arguments, dict) else None
    return name, given if isinstance(given, str) else json.dumps(arguments, ensure_ascii=False)


def outcome_in_words(outcome: str) -> str:
    return _OUTCOMES.get(outcome, outcome.lower().replace("_", " "))


def seconds_used(packet: Packet, now: float) -> float:
    if packet.started_at is None:
        return 0
    return max(0, (from_iso(packet.finished_at) if packet.finished_at else now) - from_iso(packet.started_at))


def steps(packet: Packet, now: float) -> Iterator[Step]:
    for attempt in packet.attempts:
        began = from_iso(attempt.started_at)
        seconds = max(0, began - from_iso(packet.started_at or attempt.started_at))
        length = (from_iso(attempt.ended_at) if attempt.ended_at else now) - began
        start = min(99, 100 * seconds / packet.max_seconds)
        width = min(100 - start, max(1, 100 * length / packet.max_seconds))
        if attempt.ended_at is None:
            outcome, tone = "under way", "busy"
        else:
            outcome = outcome_in_words(attempt.outcome)
            tone = {OK: "good", Code.PERMISSION_DENIED: "bad"}.get(attempt.outcome, "warn")
        yield Step(attempt, outcome, tone, seconds, round(start, 2), round(width, 2))


def staff_passages(packet: Packet) -> list[tuple[Evidence, Passage]]:
    found = {p.text: (e, p) for e in reversed(packet.evidence) for p in passages(e) if p.staff_only}
    return list(found.values())


def handoff_note(packet: Packet, link: str) -> str:
    """For pasting to the colleague who takes over, who may have no desk. It is not for the customer."""
    ticket = packet.ticket
    sections = {
        "Found": [f"{_asked(e.tool, e.arguments)}: {gist(e)}" for e in packet.evidence],
        "Not known": [
            *(
                f"{_asked(a.tool, a.arguments)}: {outcome_in_words(a.outcome)}"
                for a in packet.attempts
                if a.outcome != OK
            ),
            *packet.open_questions,
        ],
        "Hypotheses, not established": packet.hypotheses,
        "To read": [f"{page.title} {page.url or ''}".strip() for page in packet.reading],
    }
    lists = ["\n- ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    name = f"Ticket {ticket.reference}, {packet.task_id}" if ticket.reference else packet.task_id
    sender = " ".join(filter(None, (ticket.sender_name, ticket.sender_address))) or "The customer"
    request = ticket.body if len(ticket.body) <= NOTED_CHARACTERS else f"{ticket.body[:NOTED_CHARACTERS]}…"
    return "\n\n".join(
        [
            f"{name} ({packet.workspace}) {ticket.subject}".strip(),
            "\n> ".join([f"{sender} wrote:", *request.splitlines()]),
            f"{packet.explanation} {packet.next_step}",
            *lists,
            link,
        ]
    )


def _asked(tool: str, arguments: object) -> str:
    return " ".join(action(tool, arguments)).strip()


def gist(evidence: Evidence) -> str:
    data = evidence.data
    match evidence.kind:
        case "pages":
            titles = [f"{p.title} (staff only)" if p.staff_only else f"{p.title}" for p in passages(evidence)]
            return "; ".join(titles) or "No page matched."
        case "rows":
            return "\n".join(passage.text for passage in passages(evidence))[:1500] or "No rows."
        case "status":
            overall = data.get("description") or data.get("indicator")
            return "; ".join([str(overall), *(incident["name"] for incident in data.get("incidents", ()))])
    return passages(evidence)[0].text[:500]
