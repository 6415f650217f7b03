"""JSON and JSON Lines: find the tickets inside whatever a help desk wrapped them in."""

import json
import re
from collections.abc import Iterator
from itertools import chain

from inbounds_desk.tickets import fields
from inbounds_desk.tickets.fields import Fields
from inbounds_desk.tickets.helpdesks import is_intercom
from inbounds_desk.tickets.incoming import Incoming, ReadOptions, Unreadable
from inbounds_desk.tickets.records import read_records

MAX_WRAPPERS = 8

_DECODER = json.JSONDecoder(strict=False)  # typed JSON has real line breaks in its strings
_WRAPPERS = (
    *("ticket", "tickets", "helpdesk_ticket", "freshdesk_webhook", "request", "requests"),
    *("conversation", "conversations", "results", "data", "item", "items", "detail", "payload"),
)
_VISIBLE = re.compile(r"[^\s,]")
_NEXT_VALUE = re.compile(r"\n(?=\{)|(?<=\})[ \t]*\n(?=\s*\{)")
_OPENING = re.compile(r'\s*((//|#).*\n\s*)?(\[\s*)?\{\s*"|\s*(\[\s*\]|\{\s*\})\s*$')
_TICKET_KEY = re.compile(r'"(subject|body|description|tickets?|comments|conversations)"\s*:', re.IGNORECASE)


def looks_like_json(text: str) -> bool:
    """A customer may open with a pasted error. A broken export is not prose, and may hold internal notes."""
    if not _OPENING.match(text):
        return False
    text = text.strip()
    try:
        rest = text[_DECODER.raw_decode(text)[1] :].lstrip()
    except (ValueError, RecursionError):
        return bool(_TICKET_KEY.search(text))
    return not rest or rest[0] in "{[," or bool(_TICKET_KEY.search(text))


def read_json(name: str, text: str, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    found = (
        [value] if isinstance(value, Unreadable) else _records(*value, depth=0)
        for value in _values(name, text)
    )
    return read_records(chain.from_iterable(found), options)


def _values(name: str, text: str) -> Iterator[tuple[str, object] | Unreadable]:
    """One document, or else objects one after another, of which any may be broken."""
    try:
        yield name, _DECODER.decode(text)
        return
    except (ValueError, RecursionError):
        pieces = [text] if text.lstrip().startswith("[") else _NEXT_VALUE.split(text)
    line = 1
    for piece in pieces:
        start, position = line, 0
        try:
            while value_text := _VISIBLE.search(piece, position):
                start += piece.count("\n", position, value_text.start())
                value, position = _DECODER.raw_decode(piece, value_text.start())
                yield f"{name} line {start}", value
                start += piece.count("\n", value_text.start(), position)
        except json.JSONDecodeError as error:
            cause = f"It is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
            yield Unreadable(f"{name} line {line + error.lineno - 1}", cause)
        except (ValueError, RecursionError):
            yield Unreadable(f"{name} line {start}", "Its JSON is nested too deeply, or has a huge number.")
        line += piece.count("\n") + 1


def _records(origin: str, value: object, depth: int) -> Iterator[tuple[str, Fields] | Unreadable]:
    if depth > MAX_WRAPPERS:
        yield Unreadable(origin, f"Its JSON has no ticket within {MAX_WRAPPERS} levels.")
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _records(f"{origin} item {number}", item, depth + 1)
    elif not isinstance(value, dict):
        yield Unreadable(origin, 'A ticket in JSON is an object, such as {"subject": "…", "body": "…"}.')
    elif (inner := _unwrap(Fields(value))) is not None:
        yield from _records(origin, inner, depth + 1)
    else:
        yield origin, Fields(value)


def _unwrap(outer: Fields) -> object:
    if outer.text("type").startswith("zen:event-type:") and outer.child("detail").raw:
        return {**outer.child("detail").raw, "comment": outer.child("event").get("comment")}
    holds_tickets = outer.child("ticket").raw or outer.children("tickets")
    if is_intercom(outer) or (outer.has(*fields.BODY, *fields.SUBJECT) and not holds_tickets):
        return None
    name = next((name for name in _WRAPPERS if isinstance(outer.get(name), dict | list)), None)
    if name is None:
        return None
    inner = outer.get(name)
    if not isinstance(inner, dict):
        return inner
    # Comments and users come from other endpoints, and are saved beside their ticket.
    return {key: value for key, value in outer.raw.items() if value is not inner} | inner
