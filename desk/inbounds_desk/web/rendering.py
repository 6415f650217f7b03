"""Render the templates. Every value is escaped, except the HTML made from a reply's Markdown."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from inbounds_client.state import view
from inbounds_client.state.events import OK
from inbounds_client.state.handoffs import NEEDS_NO_ANSWER
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Attempt
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.contract.tools import Code
from inbounds_common.drafts.evidence import passages
from inbounds_common.drafts.highlights import excerpt
from inbounds_common.drafts.mentions import script_of
from inbounds_common.times import from_iso, to_iso
from inbounds_desk.tickets.quotes import messages_of, words_of
from inbounds_desk.web import reply
from inbounds_desk.web.listing import Place
from inbounds_desk.web.report import money
from inbounds_desk.web.reviews import LONGEST_REPLY

# Our own table, since the one that Windows gives Python may call a script plain text.
MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
STATIC_FILES = {
    file.name: file.read_bytes()
    for file in files("inbounds_desk.web").joinpath("static").iterdir()
    if file.name.rpartition(".")[2] in MEDIA_TYPES
}
STATIC_DIGEST = sha256(b"".join(sorted(STATIC_FILES.values()))).hexdigest()[:12]


def _web_address(url: str | None) -> str | None:
    """Return the address only if it is a web one, since a source could give `javascript:`."""
    return url if url and re.match(r"https?://", url, re.IGNORECASE) else None


def _language(text: str) -> str:
    """Guess a text's language for the browser's fonts and line breaks. Empty means unknown."""
    script = script_of(text)
    return script if script in ("ru", "zh") else ""


def _as_fields(text: str) -> str:
    """Space out `name: value, name: value`, and keep a name with its value, and a date in one piece."""
    text = re.sub(r"(\d{4}-)(\d\d-)(?=\d\d)", "\\1\u2060\\2\u2060", text)
    return re.sub(r", (?=\w+: |$)", "\xa0 ·  ", text).replace(": ", ":\xa0")


def _folded(text: str) -> list[str]:
    """Cut a long text into a start, a middle to fold away, and an end, where the question often is."""
    lines = re.findall(r"[^\n]{1,60}(?:[ \n]|\Z)|[^\n]{1,60}|\n", text)
    return [text] if len(lines) <= 30 else ["".join(part) for part in (lines[:12], lines[12:-8], lines[-8:])]


def _ticket_number(reference: str) -> str:
    return f"#{reference}" if reference.isdecimal() else reference


def _as_json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


_TEMPLATES = Environment(
    loader=PackageLoader("inbounds_desk.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    as_fields=_as_fields,
    as_json=_as_json,
    excerpt=excerpt,
    messages=messages_of,
    gist=view.gist,
    in_words=view.in_words,
    iso=to_iso,
    language=_language,
    passages=passages,
    phrase=lambda status: HTTPStatus(status).phrase,
    folded=_folded,
    words_of=words_of,
    money=money,
    ticket_number=_ticket_number,
    web_address=_web_address,
)
_TEMPLATES.globals.update(
    action=view.action,
    changes=reply.changes,
    parts_of=reply.parts_of,
    LONGEST_REPLY=LONGEST_REPLY,
    NO_CUSTOMER=NO_CUSTOMER,
    NEEDS_NO_ANSWER=NEEDS_NO_ANSWER,
    Place=Place,
    static=f"/static/{STATIC_DIGEST}",
)


def render(template: str, status: int = 200, **context: object) -> HTMLResponse:
    absent = dict.fromkeys(("login", "problem", "notice", "task", "is_demo", "address"))
    page = _TEMPLATES.get_template(template).render({**absent, "place": Place(), "stopped": (), **context})
    return HTMLResponse(page.encode(errors="replace"), status)


@dataclass(frozen=True)
class Step:
    attempt: Attempt
    outcome: str
    tone: str
    is_unanswered: bool  # by any attempt
    seconds: float  # from the task's start
    start: float  # these two are percentages of the task's time
    width: float


def seconds_used(packet: Packet, now: float) -> float:
    if packet.started_at is None:
        return 0
    return max(0, (from_iso(packet.finished_at) if packet.finished_at else now) - from_iso(packet.started_at))


def steps(packet: Packet, now: float) -> Iterator[Step]:
    unanswered = view.unanswered(packet)
    for attempt in packet.attempts:
        began = from_iso(attempt.started_at)
        seconds = max(0, began - from_iso(packet.started_at or attempt.started_at))
        length = (from_iso(attempt.ended_at) if attempt.ended_at else now) - began
        start = min(99, 100 * seconds / packet.max_seconds)
        width = min(100 - start, max(1, 100 * length / packet.max_seconds))
        if attempt.ended_at is None:
            outcome, tone = "under way", "busy"
        else:
            outcome = view.in_words(attempt.outcome)
            tone = {OK: "good", Code.PERMISSION_DENIED: "bad"}.get(attempt.outcome, "warn")
        yield Step(attempt, outcome, tone, attempt in unanswered, seconds, round(start, 2), round(width, 2))
