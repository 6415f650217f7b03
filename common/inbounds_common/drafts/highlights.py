"""Find where a quotation lies in its passage, so that the desk and the card can highlight it."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.evidence import ELLIPSIS, comparable, contains, without_full_stop, without_markup

CONTEXT = 140  # characters on each side of a quotation
_BETWEEN_FIELDS = re.compile(rf'"?\b\w+"?: ?\[? ?\{{|{ELLIPSIS.pattern}|[][{{}}]|,(?=\s*"?\w+"? ?:)')
Span = tuple[int, int]


def excerpt(claim: CheckedClaim) -> list[tuple[str, bool]]:
    """The passage around the quotation, as stretches that are quoted or not."""
    passage, spans = locate(claim)
    return list(_stretches(passage, spans))


def locate(claim: CheckedClaim) -> tuple[str, list[Span]]:
    """The passage as a reader sees it, and the quotation's places in it."""
    quote, whole = without_markup(claim.quote), without_markup(claim.passage)
    # The title is shown above the passage, so it is left in only if it is what was quoted.
    passages = whole.removeprefix(f"{claim.title}\n\n"), whole, claim.passage
    unclosed = without_full_stop(quote)
    for pieces in ([quote], ELLIPSIS.split(quote), ELLIPSIS.split(unclosed)):
        for passage in passages:
            if spans := _in_order(pieces, passage):
                return passage, spans
    # A record's fields may be quoted as JSON, and in any order.
    spans = sorted(span for field in _BETWEEN_FIELDS.split(unclosed) for span in _in_order([field], whole))
    return (whole, spans) if spans or not quote else (quote, [(0, len(quote))])


def _stretches(passage: str, spans: list[Span]) -> Iterator[tuple[str, bool]]:
    shown = 0
    for start, end in spans:
        if start >= shown:
            before = passage[shown:start]
            if len(before) > CONTEXT:
                before = "…" + re.sub(r"^\S{0,20}\s", "", before[-CONTEXT:])
            yield before, False
            yield passage[start:end], True
            shown = end
    after = passage[shown:]
    yield re.sub(r"\s\S{0,20}$", "", after[:CONTEXT]) + "…" if len(after) > CONTEXT else after, False


def _in_order(pieces: list[str], passage: str) -> list[Span]:
    """Find the pieces in order, ignoring spacing, case and quotation marks as the checks do."""
    searched, places = _searchable(passage)
    spans, position = [], 0
    for wanted in filter(None, ("".join(map(_bare, piece.strip(" ,"))) for piece in pieces)):
        for match in islice(re.compile(f"(?={re.escape(wanted)})").finditer(searched, position), 100):
            start, end = places[match.start()], places[match.start() + len(wanted) - 1] + 1
            if contains(passage[max(0, start - 1) : end + 1], passage[start:end]):  # not J-4 in J-42
                spans.append((start, end))
                position = match.start() + len(wanted)
                break
        else:
            return []
    return spans


@lru_cache(maxsize=2)
def _searchable(passage: str) -> tuple[str, list[int]]:
    places = [place for place, character in enumerate(passage) for _ in _bare(character)]
    return "".join(map(_bare, passage)), places


@lru_cache(maxsize=10_000)
def _bare(character: str) -> str:
    return unicodedata.normalize("NFKD", comparable(character)).replace(" ", "")
