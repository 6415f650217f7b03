"""Templates. Every value is escaped, and no template marks anything as safe."""

import json
import re
from http import HTTPStatus
from urllib.parse import unquote

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.drafts.evidence import passages
from inbounds_common.drafts.highlights import excerpt
from inbounds_common.drafts.mentions import script_of
from inbounds_common.times import to_iso
from inbounds_desk.tickets.quotes import messages_of
from inbounds_desk.web import findings, reply
from inbounds_desk.web.listing import Place


def _web_address(url: str | None) -> str | None:
    """A source chose it, and `javascript:` would be more than a link."""
    return url if url and re.match(r"https?://", url, re.IGNORECASE) else None


def _language(text: str) -> str:
    """It picks the browser's fonts and line breaks. Empty means unknown."""
    script = script_of(text)
    return script if script in ("ru", "zh") else ""


def _as_fields(text: str) -> str:
    """Spaces out `name: value, name: value`, and keeps a name with its value, and a date in one piece."""
    text = re.sub(r"(\d{4}-)(\d\d-)(?=\d\d)", "\\1\u2060\\2\u2060", text)
    return re.sub(r", (?=\w+: |$)", "\xa0 ·  ", text).replace(": ", ":\xa0")


def _readable_links(text: str) -> str:
    """Shows a link's encoded Russian or Chinese letters as letters, as an address bar does."""

    def decoded(run: re.Match[str]) -> str:
        letters = unquote(run[0])
        return letters if letters.isalnum() else run[0]

    return re.sub(r"(?:%[89A-F][0-9A-F])+", decoded, text)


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
    gist=findings.gist,
    in_words=findings.outcome_in_words,
    iso=to_iso,
    language=_language,
    passages=passages,
    phrase=lambda status: HTTPStatus(status).phrase,
    readable_links=_readable_links,
    ticket_number=_ticket_number,
    web_address=_web_address,
)
_TEMPLATES.globals.update(action=findings.action, changes=reply.changes, NO_CUSTOMER=NO_CUSTOMER, Place=Place)


def render(template: str, status: int = 200, **context: object) -> HTMLResponse:
    absent = dict.fromkeys(("login", "problem", "notice", "task", "is_demo"))
    page = _TEMPLATES.get_template(template).render({**absent, "place": Place(), "stopped": (), **context})
    return HTMLResponse(page.encode(errors="replace"), status)
