"""What a person is shown of a packet. The terminal, the desk, the notes and the export only lay it out."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from inbounds_client.state.events import LATE, OK, UNKNOWN
from inbounds_client.state.handoffs import NEEDS_NO_ANSWER, Reason
from inbounds_client.state.packet import Packet, TicketText
from inbounds_client.state.state import TaskRow
from inbounds_common.contract.tools import Code, Json
from inbounds_common.drafts.evidence import COMMAND_TOOL, REREAD_TOOL, Evidence, passages
from inbounds_common.drafts.view import Item, Result, Section, Tone, View, as_text, view_of
from inbounds_common.text import shorten

_LONGEST_MESSAGE = 1500
_STAFF_ONLY = "Staff only"
_WILL_RETRY = "A running `inbounds desk` or `inbounds worker` will retry this ticket once that works again."
# A tool's name for people, and the argument that says what was asked of it.
_ACTIONS = {
    "read_job_status": ("Job", "job_id"),
    "search_docs": ("Docs search", "query"),
    "read_service_status": ("Status page", None),
    REREAD_TOOL: ("Attachment", "id"),
    COMMAND_TOOL: ("Command", "command"),
}


class Words(NamedTuple):
    brief: str
    why: str = "its source gave no answer"  # completes "could not be checked, because"
    tone: Tone = "warn"


# For an attempt's outcome or a handoff's reason.
_WORDS = {
    OK: Words("ok", tone="good"),
    UNKNOWN: Words("unknown", "the task stopped before the answer came"),
    LATE: Words("too late", "the answer came too late"),
    Code.PERMISSION_DENIED: Words("denied", "access was denied", "bad"),
    Code.INVALID_ARGUMENT: Words("bad call", "the call was not allowed"),
    Code.BUDGET_EXHAUSTED: Words("no attempt left", "no attempt was left"),
    Code.DEADLINE_EXCEEDED: Words("past the deadline", "the time had run out"),
    Code.GRANT_CLOSED: Words("grant closed", "the task's access was closed"),
    Code.TIMEOUT: Words("timed out"),
    Reason.DEADLINE: Words("out of time"),
    Reason.BUDGET: Words("out of attempts"),
    Reason.TURNS: Words("out of turns"),
    Reason.DRAFT_REJECTED: Words("draft failed checks"),
    Reason.MODEL_HANDOFF: Words("needs a person"),
    Reason.MODEL_LOST: Words("the model failed"),
    Reason.SERVER_LOST: Words("the server was lost"),
    Reason.NO_REPLY: Words("no reply needed"),
}


def words_for(outcome: str) -> Words:
    return _WORDS.get(outcome) or Words(outcome.lower().replace("_", " "))


def sections(packet: Packet, waits_for: str | None = None) -> View:
    """Add what the task found to the view of its draft. `waits_for` is the outage that ended it."""
    calls = {found.id: asked(found.tool, found.arguments) for found in packet.evidence}
    cited = {claim.evidence for claim in packet.claims}
    known = [
        Item(gist(found), calls[found.id], tag=found.id, at=found.observed_at, found=found, longest=500)
        for found in packet.evidence
        if not packet.reply or (found.id in cited and found.kind != "pages")
    ]
    reading = [
        Item(page.passage, page.title, page.url, mark=_STAFF_ONLY * page.staff_only, tone="ask")
        for page in packet.reading
    ]
    view = view_of(Result(**vars(packet)), calls, list(_gaps(packet)))
    return view._replace(
        result=_handoff(packet, waits_for) or view.result,
        suggestion=Section(
            "Suggested reply, not sent", packet.suggested_reply or "", tone="good", is_reply=True
        ),
        known=Section("What is known", items=known),
        reading=Section("Worth reading", items=reading),
        staff=Section(f"{_STAFF_ONLY}, never for the customer", items=list(_staff_only(packet))),
    )


def summary(task: Packet | TaskRow, replaced_by: str | None = None, waits_for: str | None = None) -> str:
    """Say in a few words what became of a task."""
    if replaced_by:
        return f"replaced by {replaced_by}"
    if waits_for:
        return f"waiting for {waits_for}"
    return f"handoff: {words_for(task.reason).brief}" if task.reason else task.result or task.status


def as_json(packet: Packet, replaced_by: str | None = None, waits_for: str | None = None) -> Json:
    return packet.model_dump(mode="json") | {"replaced_by": replaced_by, "waiting_for": waits_for}


def handoff_note(packet: Packet, link: str) -> str:
    """The whole ticket and packet, to paste to a colleague who may have no desk."""
    ticket = packet.ticket
    name = f"Ticket {ticket.reference}, {packet.task_id}" if ticket.reference else packet.task_id
    heading = f"{name} ({packet.workspace}) {ticket.subject}".strip()
    return "\n\n".join([heading, as_text([*_ticket(ticket), *sections(packet)]), link])


def asked(tool: str, arguments: object) -> str:
    """Describe a call, as in "Job J-1". A malformed call is shown as it was made."""
    name, main = _ACTIONS.get(tool, (tool, ""))
    if main is None or (not main and arguments == {}):
        return name
    given = arguments.get(main) if isinstance(arguments, dict) else None
    what = given if isinstance(given, str) else json.dumps(arguments, ensure_ascii=False)
    return shorten(f"{name} {what}", 120)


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


def _handoff(packet: Packet, waits_for: str | None) -> Section | None:
    if packet.reason is None:
        return None
    if waits_for:
        return Section(f"Waiting for {waits_for}", f"{packet.explanation}\n\n{_WILL_RETRY}", tone="warn")
    why = words_for(packet.reason).brief
    title = "No reply is needed" if packet.reason in NEEDS_NO_ANSWER else f"Handoff ({why})"
    return Section(title, f"{packet.explanation}\n\n{packet.next_step}", tone="warn")


def _gaps(packet: Packet) -> Iterator[Item]:
    """Yield the calls that failed, unless another attempt got the answer."""
    answered = [(attempt.tool, attempt.arguments) for attempt in packet.attempts if attempt.evidence]
    for attempt in packet.attempts:
        if attempt.ended_at and (attempt.tool, attempt.arguments) not in answered:
            words = words_for(attempt.outcome)
            text = f"{asked(attempt.tool, attempt.arguments)} could not be checked, because {words.why}."
            yield Item(text, mark=words.brief.capitalize(), tone=words.tone, at=attempt.started_at)


def _staff_only(packet: Packet) -> Iterator[Item]:
    if packet.ticket.hint:
        yield Item(packet.ticket.hint, "Hint for this run", longest=_LONGEST_MESSAGE)
    listed = {page.url for page in packet.reading}  # so their first words are enough
    found = {p.text: (e.id, p) for e in reversed(packet.evidence) for p in passages(e) if p.staff_only}
    for tag, page in found.values():
        text = page.text.removeprefix(page.title or "").strip()
        yield Item(text, page.title or "", page.url, tag, longest=60 if page.url in listed else 300)


def _ticket(ticket: TicketText) -> list[Section]:
    sender = " ".join(filter(None, (ticket.sender_name, ticket.sender_address))) or "The customer"
    return [
        Section(f"{sender} wrote", _quoted(ticket.body)),
        Section("Earlier messages", _quoted(ticket.history)),
        Section("Attachments", items=ticket.attachments),
        Section("Internal notes", items=[shorten(note, _LONGEST_MESSAGE) for note in ticket.notes]),
        Section("Earlier tasks on this ticket", "\n".join(ticket.earlier_findings)),
    ]


def _quoted(message: str) -> str:
    cut = message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}…"
    return "\n".join(f"> {line}" for line in cut.splitlines())
