"""What a person is shown of a draft, in the chat's card and as part of a packet."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from inbounds_common.contract.tools import Record
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.draft import Escalation, Flag
from inbounds_common.drafts.evidence import (
    ELLIPSIS,
    Evidence,
    comparable,
    contains,
    without_full_stop,
    without_markup,
)
from inbounds_common.text import one_line, shorten

Tone = Literal["plain", "good", "warn", "bad", "ask"]
CONTEXT = 140  # characters on each side of a quotation
_BETWEEN_FIELDS = re.compile(rf'"?\b\w+"?: ?\[? ?\{{|{ELLIPSIS.pattern}|[][{{}}]|,(?=\s*"?\w+"? ?:)')
Span = tuple[int, int]


@dataclass(frozen=True)
class Item:
    """An entry of a list that says where its words come from."""

    text: str
    source: str = ""
    url: str | None = None
    tag: str = ""  # the evidence's id
    mark: str = ""  # a word or two to notice, such as "Staff only"
    tone: Tone = "warn"  # of the mark
    at: str = ""
    found: Evidence | None = None  # set if the text sums it up
    longest: int = 300  # characters of the text, in a layout that cannot fold it

    @property
    def origin(self) -> str:
        mark = f"({self.mark.lower()})" if self.mark and self.source else ""
        return one_line(f"{self.tag} {self.source} {mark} {self.url or ''}")

    def __str__(self) -> str:
        text = shorten(self.text, self.longest)
        if self.found:
            text += f" (read {self.at[:19].replace('T', ' ')} UTC)"
        return ("\n  " if self.url else ": ").join(filter(None, (self.origin, text)))


@dataclass(frozen=True)
class Section:
    """A title over either a text or a list. An empty one is false."""

    title: str = ""
    text: str = ""
    items: Sequence[Item | str] = ()
    tone: Tone = "plain"
    is_reply: bool = False  # so its text is Markdown

    def __bool__(self) -> bool:
        return bool(self.text or self.items)

    @property
    def lines(self) -> list[str]:
        """The items as text. Others' words stay on one line, so that they cannot pass for a section."""
        return list(dict.fromkeys(one_line(i) if isinstance(i, str) else str(i) for i in self.items))


_EMPTY = Section()


class View(NamedTuple):
    """Everything that an employee should read, with what needs their attention first."""

    flags: Section = _EMPTY
    escalation: Section = _EMPTY
    warnings: Section = _EMPTY
    result: Section = _EMPTY  # the draft, or why there is none
    suggestion: Section = _EMPTY
    quotations: Section = _EMPTY  # one for each claim
    known: Section = _EMPTY
    unknown: Section = _EMPTY
    hypotheses: Section = _EMPTY
    reading: Section = _EMPTY
    staff: Section = _EMPTY


class Result(Record):
    """What a packet and the answer to `submit_draft` have in common."""

    reply: str | None
    claims: tuple[CheckedClaim, ...]
    flags: tuple[Flag, ...]
    escalation: Escalation | None
    warnings: tuple[str, ...]
    hypotheses: tuple[str, ...]
    open_questions: tuple[str, ...]


def view_of(result: Result, asked: Mapping[str, str] = {}, gaps: Sequence[Item] = ()) -> View:
    """Describe a draft. `asked` names each piece of evidence by its id, and `gaps` are the calls that failed."""
    flags, escalation = list(map(str, result.flags)), result.escalation
    warnings = [warning for warning in result.warnings if warning not in flags]
    is_unjudged = any(claim.support == "unchecked" for claim in result.claims)
    # That a draft was written without an answer is a warning. In a handoff, it is just not known.
    missed, unknown = (gaps, ()) if result.reply else ((), gaps)
    return View(
        flags=Section("CHECK BEFORE SENDING", items=flags, tone="bad"),
        escalation=Section(
            "ESCALATE: a reply is not enough",
            f"To: {one_line(escalation.to)}\nWhy: {one_line(escalation.why)}" if escalation else "",
            tone="bad",
        ),
        warnings=Section("Warnings", items=[*warnings, *missed], tone="warn"),
        result=Section("Draft, not sent", result.reply or "", tone="bad" if flags else "good", is_reply=True),
        quotations=Section(
            f"Quotations, each found in its source{' (check that the reply says no more)' * is_unjudged}",
            items=[quotation(claim, asked) for claim in result.claims],
        ),
        unknown=Section("What is not known", items=[*unknown, *result.open_questions]),
        hypotheses=Section("Hypotheses, not established", items=result.hypotheses),
    )


def quotation(claim: CheckedClaim, asked: Mapping[str, str] = {}) -> Item:
    source = f"computed by `{claim.command}`" if claim.command else claim.title or asked.get(claim.evidence)
    return Item(
        f"“{claim.quote}”" if claim.quote else shorten(claim.passage, 300),
        source or "",
        claim.url,
        tag=claim.evidence if re.fullmatch(r"E\d+", claim.evidence) else "",  # the ticket goes by its title
        at=claim.observed_at,
        longest=2002,  # a quotation is never cut
    )


def as_text(sections: Iterable[Section]) -> str:
    return "\n\n".join(
        f"{part.title}:\n\n{part.text}" if part.text else "\n- ".join([f"{part.title}:", *part.lines])
        for part in sections
        if part
    )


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
