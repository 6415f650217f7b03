"""Telling HTML from text, and reading it."""

import re

from inbounds_common.errors import InboundsError
from inbounds_common.html import text as html_text
from inbounds_desk.tickets.incoming import BadInput

_OPENING = re.compile(
    r"\s*+(?><\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(!doctype html|html|head|meta|body|div|p)[\s>]",
    re.IGNORECASE | re.DOTALL,
)


def is_html(text: str) -> bool:
    """Only text that is wrapped in tags. A customer who mentions `<div>` means it literally."""
    return bool(_OPENING.match(text)) and text.rstrip().endswith(">")


def html_to_text(html: str, warnings: list[str]) -> str:
    hidden: list[str] = []
    try:
        text = html_text.html_to_text(html, hidden)
    except InboundsError as error:
        raise BadInput(str(error)) from None
    if any(character.isalnum() for part in hidden for character in part):
        warnings.append("Text that its HTML hides from a reader was left out.")
    return text


def as_text(text: str, warnings: list[str]) -> str:
    return html_to_text(text, warnings) if is_html(text) else text
