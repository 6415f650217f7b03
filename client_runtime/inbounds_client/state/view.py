"""What a person is shown of a packet. The terminal, the desk and the notes only lay it out."""

import json
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from inbounds_client.state.events import LATE, OK, UNKNOWN
from inbounds_client.state.handoffs import NEEDS_NO_ANSWER, Reason
from inbounds_client.state.packet import Packet, TicketText
from inbounds_client.state.state import Attempt
from inbounds_common.contract.tools import Code
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.evidence import COMMAND_TOOL, REREAD_TOOL, Evidence, Passage, passages
from inbounds_common.drafts.reply import as_plain
from inbounds_common.text import one_line, shorten

Tone = Literal["plain", "good", "warn", "bad"]

_PAGES_SHOWN = 3
_LONGEST_MESSAGE = 1500
_WILL_RETRY = "A running `inbounds desk` or `inbounds worker` will retry this ticket once that works again."
# A tool's name for people, and the argument that says what was asked of it.
_ACTIONS = {
    "read_job_status": ("Job", "job_id"),
    "search_docs": ("Docs search", "query"),
    "read_service_status": ("Status page", None),
    REREAD_TOOL: ("Attachment", "id"),
    COMMAND_TOOL: ("Command", "command"),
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
    Reason.MODEL_HANDOFF: "needs a person",
    Reason.MODEL_LOST: "the model failed",
    Reason.SERVER_LOST: "the server was lost",
    Reason.NO_REPLY: "no reply needed",
}
_WHY_UNCHECKED = {
    UNKNOWN: "the task stopped before the answer came",
    LATE: "the answer came too late",
    Code.DEADLINE_EXCEEDED: "the time had run out",
    Code.BUDGET_EXHAUSTED: "no attempt was left",
    Code.PERMISSION_DENIED: "access was denied",
    Code.GRANT_CLOSED: "the task's access was closed",
    Code.INVALID_ARGUMENT: "the call was not allowed",
}


@dataclass(frozen=True)
class Section:
    """A title over either a text or a list."""

    title: str
    text: str = ""
    items: tuple[str, ...] = ()
    tone: Tone = "plain"
    is_reply: bool = False


def sections(packet: Packet, waits_for: str | None = None) -> list[Section]:
    """Everything that an employee should read, with what needs their attention first."""
    escalation = packet.escalation and f"To: {packet.escalation.to}\nWhy: {packet.escalation.why}"
    handoff = packet.reason and f"{packet.explanation}\n\n{_WILL_RETRY if waits_for else packet.next_step}"
    unjudged = " (check that the reply says no more)" * any(c.support == "unchecked" for c in packet.claims)
    ids = {evidence.id for evidence in packet.evidence}
    cited = {claim.evidence for claim in packet.claims}
    found = [e for e in packet.evidence if not packet.reply or (e.id in cited and e.kind != "pages")]
    return _filled(
        _list("CHECK BEFORE SENDING", map(str, packet.flags), "bad"),
        Section("ESCALATE: a reply is not enough", escalation or "", tone="bad"),
        _list("Warnings", packet.other_warnings, "warn"),
        Section(
            f"Waiting for {waits_for}" if waits_for else headline(packet.reason), handoff or "", tone="warn"
        ),
        Section(
            "Draft, not sent",
            as_plain(packet.reply or ""),
            tone="bad" if packet.flags else "good",
            is_reply=True,
        ),
        Section("Suggested reply, not sent", packet.suggested_reply or "", tone="good", is_reply=True),
        _list(
            f"Quotations, each found in its source{unjudged}",
            (_quotation(claim, ids) for claim in packet.claims),
        ),
        _list(
            "What is known",
            (f"{e.id} {finding(e)} (read {e.observed_at[:19].replace('T', ' ')} UTC)" for e in found),
        ),
        _list("What is not known", [*_gaps(packet), *packet.open_questions]),
        _list("Hypotheses, not established", packet.hypotheses),
        _list("Worth reading", _reading(packet)),
        _list("Staff only, never for the customer", _staff_only(packet)),
    )


def ticket_sections(ticket: TicketText) -> list[Section]:
    """The ticket itself, for a reader who does not have it open."""
    sender = " ".join(filter(None, (ticket.sender_name, ticket.sender_address))) or "The customer"
    return _filled(
        Section(f"{sender} wrote", _quoted(ticket.body)),
        Section("Earlier messages", _quoted(ticket.history)),
        _list("Attachments", ticket.attachments),
        _list("Internal notes", (shorten(note, _LONGEST_MESSAGE) for note in ticket.notes)),
        Section("Earlier tasks on this ticket", "\n".join(ticket.earlier_findings)),
    )


def as_text(shown: Iterable[Section]) -> str:
    return "\n\n".join(
        f"{part.title}:\n\n{part.text}" if part.text else "\n- ".join([f"{part.title}:", *part.items])
        for part in shown
    )


def handoff_note(packet: Packet, link: str) -> str:
    """The whole ticket and packet, to paste to a colleague who may have no desk."""
    ticket = packet.ticket
    name = f"Ticket {ticket.reference}, {packet.task_id}" if ticket.reference else packet.task_id
    heading = f"{name} ({packet.workspace}) {ticket.subject}".strip()
    return "\n\n".join([heading, as_text([*ticket_sections(ticket), *sections(packet)]), link])


def headline(reason: Reason | None) -> str:
    return "No reply is needed" if reason in NEEDS_NO_ANSWER else f"Handoff: {in_words(reason or '')}"


def action(tool: str, arguments: object) -> tuple[str, str]:
    """Describe a call in two parts, such as ("Job", "J-1"). A malformed call is shown as it was made."""
    name, main = _ACTIONS.get(tool, (tool, ""))
    if main is None or (not main and arguments == {}):
        return name, ""
    given = arguments.get(main) if isinstance(arguments, dict) else None
    return name, given if isinstance(given, str) else json.dumps(arguments, ensure_ascii=False)


def asked(tool: str, arguments: object) -> str:
    return shorten(" ".join(action(tool, arguments)), 100)


def in_words(outcome: str) -> str:
    """An attempt's outcome or a handoff's reason, as a few plain words."""
    return _OUTCOMES.get(outcome, outcome.lower().replace("_", " "))


def gist(evidence: Evidence) -> str:
    """What a call found, in brief."""
    data, found = evidence.data, passages(evidence)
    match evidence.kind:
        case "pages":
            titles = (f"{page.title}{' (staff only)' * page.staff_only}" for page in found)
            return "; ".join(dict.fromkeys(titles)) or "No page matched."
        case "rows":
            return "\n".join(row.text for row in found)[:1500] if data["rows"] else "No rows."
        case "status":
            troubles = data.get("incidents") or data.get("components", ())
            overall = str(data.get("description") or data.get("indicator"))
            return "; ".join([overall, *(f"{item['name']} ({item['status']})" for item in troubles)])
    return found[0].text[:500]


def finding(evidence: Evidence) -> str:
    """One line on what was asked and what was found."""
    return f"{asked(evidence.tool, evidence.arguments)}: {shorten(gist(evidence), 500)}"


def unanswered(packet: Packet) -> list[Attempt]:
    """The calls that failed, unless another attempt got the answer."""
    answered = [(attempt.tool, attempt.arguments) for attempt in packet.attempts if attempt.evidence]
    return [a for a in packet.attempts if a.ended_at and (a.tool, a.arguments) not in answered]


def _gaps(packet: Packet) -> Iterator[str]:
    for attempt in unanswered(packet):
        why = _WHY_UNCHECKED.get(attempt.outcome, "its source gave no answer")
        yield f"{asked(attempt.tool, attempt.arguments)} could not be checked, because {why}."


def staff_passages(packet: Packet) -> list[tuple[Evidence, Passage]]:
    found = {p.text: (e, p) for e in reversed(packet.evidence) for p in passages(e) if p.staff_only}
    return list(found.values())


def _quotation(claim: CheckedClaim, ids: Container[str]) -> str:
    source = f"computed by `{claim.command}`" if claim.command else claim.url or claim.title
    if not claim.quote:
        return f"{source}: {shorten(claim.passage, 300)}"
    label = claim.evidence if claim.evidence in ids else ""  # the ticket and attachments go by their titles
    return f"{label} “{one_line(claim.quote)}”\n  {source or ''}"


def _reading(packet: Packet) -> Iterator[str]:
    for page in packet.reading[:_PAGES_SHOWN]:
        yield f"{page.title}{' (staff only)' * page.staff_only} {page.url}\n  {shorten(page.passage, 240)}"


def _staff_only(packet: Packet) -> Iterator[str]:
    if packet.ticket.hint:
        yield f"Hint for this run: {shorten(packet.ticket.hint, _LONGEST_MESSAGE)}"
    listed = {page.url for page in packet.reading[:_PAGES_SHOWN]}
    for _, page in staff_passages(packet):
        if page.url not in listed:
            yield f"{shorten(page.text, 300)} {page.url}"


def _quoted(message: str) -> str:
    cut = message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}…"
    return "\n".join(f"> {line}" for line in cut.splitlines())


def _list(title: str, lines: Iterable[str], tone: Tone = "plain") -> Section:
    return Section(title, items=tuple(dict.fromkeys(line.strip() for line in lines)), tone=tone)


def _filled(*candidates: Section) -> list[Section]:
    return [section for section in candidates if section.text or section.items]
