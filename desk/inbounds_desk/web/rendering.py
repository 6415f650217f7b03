"""Render the templates. Every value is escaped, except the HTML made from a reply's Markdown."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import unquote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from inbounds_client.state import view
from inbounds_client.state.handoffs import NEEDS_NO_ANSWER
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.evidence import passages
from inbounds_common.drafts.reply import as_html
from inbounds_common.drafts.view import excerpt
from inbounds_common.languages import script_of
from inbounds_common.times import from_iso, to_iso
from inbounds_desk.tickets.quotes import messages_of, words_of
from inbounds_desk.web.listing import MOST_COUNTED, VIEWS, Place, whole_number
from inbounds_desk.web.report import money
from inbounds_desk.web.reviews import FENCE, LONGEST_REPLY, places_of_claims

_MOST_COMPARED = 4000  # words; comparing takes quadratic time
_WORDS = re.compile(r"\s+|[\u3000-\u9fff]|[^\W\u3000-\u9fff]+|.", re.DOTALL)
_BETWEEN_SENTENCES = re.compile(r"((?<=[.!?])\s+|(?<=[。！？])|\n+)")

_FOLLOWING_CODE = re.compile(f"(?m)\n+{FENCE}")
_STEP_NUMBER = re.compile(r"(?m)^ *\d+[.)] +\Z")
_LINK = re.compile(r'<a href=("[^"]*")[^>]*>')
_TEXT_IN_HTML = re.compile(r"(?<=>)[^<]+")


class Part(NamedTuple):
    html: Markup
    claim: CheckedClaim | None
    is_edited: bool


def parts_of(reply: str, draft: str, claims: Sequence[CheckedClaim]) -> list[Part]:
    """Render a reply's Markdown in parts, so that each claim can stand beside its quotation."""
    drafted = {
        s.strip() for text in _TEXT_IN_HTML.findall(as_html(draft)) for s in _BETWEEN_SENTENCES.split(text)
    }

    def part(markdown: str, claim: CheckedClaim | None = None) -> Part:
        def marked(sentence: str) -> str:
            is_new = reply != draft and not claim and sentence.strip() and sentence.strip() not in drafted
            return f'<span class="unchecked">{sentence}</span>' if is_new else sentence

        plain = as_html(markdown.strip())
        html = _TEXT_IN_HTML.sub(lambda text: "".join(map(marked, _BETWEEN_SENTENCES.split(text[0]))), plain)
        readable = _TEXT_IN_HTML.sub(lambda text: _readable_links(text[0]), html)
        readable = _LINK.sub(r'<a href=\1 title=\1 target="_blank" rel="noopener noreferrer">', readable)
        return Part(Markup(readable), claim, html != plain)

    parts, shown = [], 0
    for (start, end), claim in sorted(places_of_claims(reply, draft, claims).items()):
        # A step takes its number and its code with it.
        if number := _STEP_NUMBER.search(reply, max(shown, start - 20), start):
            start = number.start()
        if code := _FOLLOWING_CODE.match(reply, end):
            end = code.end()
        parts += [part(reply[shown:start]), part(reply[start:end], claim)]
        shown = end
    return [one for one in (*parts, part(reply[shown:])) if one.html]


def changes(draft: str, edit: str) -> Iterator[tuple[str, str]]:
    """Compare two texts by word, and yield each stretch as `same`, `del` or `ins`."""
    old, new = _WORDS.findall(draft), _WORDS.findall(edit)
    if len(old) + len(new) > _MOST_COMPARED:
        yield from (("del", draft), ("ins", edit))
        return
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if old_end > old_start:
            yield "same" if change == "equal" else "del", "".join(old[old_start:old_end])
        if change in ("replace", "insert"):
            yield "ins", "".join(new[new_start:new_end])


def _readable_links(text: str) -> str:
    """Show a link's encoded Russian or Chinese letters as letters, as an address bar does."""

    def decoded(run: re.Match[str]) -> str:
        letters = unquote(run[0])
        return letters if letters.isalnum() else run[0]

    return re.sub(r"(?:%[89A-F][0-9A-F])+", decoded, text)


# Our own table, since the one that Windows gives Python may call a script plain text.
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_STATIC_FILES = {
    file.name: file.read_bytes()
    for file in files("inbounds_desk.web").joinpath("static").iterdir()
    if file.name.rpartition(".")[2] in _MEDIA_TYPES
}
_STATIC_DIGEST = sha256(b"".join(sorted(_STATIC_FILES.values()))).hexdigest()[:12]


async def static_file(request: Request) -> Response:
    """Serve a script or a style sheet. Its address holds a digest, so a browser may keep it for good."""
    digest, _, name = request.path_params["path"].rpartition("/")
    if name not in _STATIC_FILES:
        raise HTTPException(404)
    headers = {"Cache-Control": "max-age=31536000, immutable"} if digest == _STATIC_DIGEST else None
    return Response(_STATIC_FILES[name], headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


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


def _seconds_between(start: str | None, end: str | None, now: float) -> float:
    return max(0, (from_iso(end) if end else now) - from_iso(start)) if start else 0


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
    in_words=lambda outcome: view.words_for(outcome).brief,
    words_for=view.words_for,
    iso=to_iso,
    language=_language,
    passages=passages,
    phrase=lambda status: HTTPStatus(status).phrase,
    folded=_folded,
    words_of=words_of,
    money=money,
    ticket_number=lambda reference: f"#{reference}" if reference.isdecimal() else reference,
    web_address=_web_address,
    whole_number=whole_number,
)
_TEMPLATES.globals.update(
    asked=view.asked,
    seconds_between=_seconds_between,
    changes=changes,
    parts_of=parts_of,
    LONGEST_REPLY=LONGEST_REPLY,
    NO_CUSTOMER=NO_CUSTOMER,
    NEEDS_NO_ANSWER=NEEDS_NO_ANSWER,
    MOST_COUNTED=MOST_COUNTED,
    VIEWS=VIEWS,
    Place=Place,
    static=f"/static/{_STATIC_DIGEST}",
)


def render(template: str, status: int = 200, **context: object) -> HTMLResponse:
    absent = dict.fromkeys(("login", "problem", "judged", "task", "is_demo", "address"))
    page = _TEMPLATES.get_template(template).render(
        absent | {"place": Place(), "query": {}, "stopped": ()} | context
    )
    return HTMLResponse(page.encode(errors="replace"), status)
