"""Who wrote a message, and whether the customer may see it, by the marks that exports put on it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from inbounds_desk.tickets.fields import NOTES, Fields, fold, listing, truth
from inbounds_desk.tickets.incoming import BadInput

Voice = Literal["Customer", "Support", "Note"]
Mark = Voice | Literal["Public", "Unsure"]

_WHO = "author|sender|actor|creator|createdby|sentby|poster|from"
_STAFF = "agent|staff|admin|support|operator|teammate|employee"
# A field that holds yes or no: what each means.
_FLAGS: dict[str, tuple[Mark, Mark | None]] = {
    rf"(is)?(private|internal|confidential|hidden|({_STAFF})only)(note|comment|message|only|flag)?|isnote": (
        "Note",
        "Public",
    ),
    r"(is|jsd)?public(comment|reply|flag)?|(is)?(visibleto(customer|client|requester)|(customer|client)visible)": (
        "Public",
        "Note",
    ),
    rf"({_WHO})?(is|by|from)({_STAFF})|(is)?(outgoing|outbound)": ("Support", "Customer"),
    r"(is)?(from|by)(customer|client)|(is)?(incoming|inbound)": ("Customer", "Support"),
}
_SAYS_WHO = re.compile(rf"(message|comment)?(({_WHO})(type|role|kind)|direction|visibility|privacy)")
_SAYS_KIND = re.compile("(message|part|comment|entry|thread|event)?(type|kind)")
_WORDS: dict[str, Mark] = {
    **dict.fromkeys(("user", "enduser", "customer", "client", "contact", "lead", "visitor"), "Customer"),
    **dict.fromkeys(("requester", "incoming", "inbound", "in"), "Customer"),
    **dict.fromkeys(
        (*_STAFF.split("|"), "team", "bot", "agentbot", "system", "outgoing", "outbound", "out"), "Support"
    ),
    **dict.fromkeys(
        ("note", "internal", "private", "internalnote", "privatenote", "whisper", "activity"), "Note"
    ),
    **dict.fromkeys(
        ("public", "external", "comment", "message", "conversationmessage", "reply", "email"), "Public"
    ),
}
_CHATWOOT: dict[str, Mark] = {
    "0": "Customer",
    "1": "Support",
    "2": "Note",
    "3": "Support",
    "template": "Support",
}


def marks_of(record: Fields) -> set[Mark]:
    """Raises BadInput if a field speaks of authors or privacy in words that are not known."""
    return set(_marks(record))


def says_who(record: Fields) -> bool:
    """By its fields' names alone, so that a table's header can be asked."""
    return any(_SAYS_WHO.fullmatch(fold(name)) for name in record.raw)


def voice_of(marks: set[Mark]) -> Voice | None:
    """The most careful reading wins. Help desks keep adding kinds of message: staff's are notes until known."""
    if "Note" in marks or {"Support", "Unsure"} <= marks:
        return "Note"
    return "Support" if "Support" in marks else "Customer" if "Customer" in marks else None


def _marks(record: Fields) -> Iterator[Mark]:
    for name, value in record.raw.items():
        key = fold(name)
        if isinstance(value, dict) and re.fullmatch(_WHO, key):
            role = Fields(value).text("role", "type")
            # Help Scout's `user` is an agent, and Intercom's a customer.
            yield from (
                [_word(name, "agent" if (key, role) == ("createdby", "user") else role)] if role else []
            )
        elif not _may_mark(key) or value is None or value == "":
            continue
        elif _SAYS_WHO.fullmatch(key):
            yield _word(name, value)
        elif _SAYS_KIND.fullmatch(key):
            yield from _kind(key, fold(str(value)[:100]))
        elif (flag := truth(value)) is not None:
            meanings = next(meanings for pattern, meanings in _FLAGS.items() if re.fullmatch(pattern, key))
            yield from filter(None, [meanings[0 if flag else 1]])
        elif key not in NOTES:  # which hold a note's text
            yield _word(name, value)


def _kind(key: str, word: str) -> Iterator[Mark]:
    """A ticket's own `type` is a category, such as Question or Support, unless it says that it is a note."""
    mark = (_CHATWOOT.get(word) if key == "messagetype" else None) or _WORDS.get(word)
    if key not in ("type", "kind"):
        yield "Note" if word.startswith("note") else mark or "Unsure"
    elif mark == "Note" and word not in ("internal", "private", "activity"):
        yield mark


@lru_cache(maxsize=4096)
def _may_mark(key: str) -> bool:
    return any(re.fullmatch(pattern, key) for pattern in (_SAYS_WHO.pattern, _SAYS_KIND.pattern, *_FLAGS))


def _word(name: str, value: object) -> Mark:
    word = str(value)[:100]
    if mark := _WORDS.get(fold(word)):
        return mark
    raise BadInput(
        f"Its field {listing([name])} says {listing([word])}, and it is not known whether that means the "
        "customer, staff or an internal note. Export only the customer's messages, without that field."
    )
