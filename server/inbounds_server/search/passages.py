"""Split the pages that a source lists into the passages that are searched."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urljoin

from inbounds_common.text import UNPRINTABLE, one_line

MAX_PASSAGE = 1500
MAX_TITLE = 300
MAX_ADDRESS = 500
FENCE = "```"
CODE = re.compile(r"(?s)```\n.*?\n```")  # in a passage, a fence always opens or closes code

_ADDRESS = re.compile(
    r" \((?:(?:https?://|mailto:)[^\s()]++|[\w%/.~-]+\.(?:mdx?|rst|html?)(?:#[^\s()]*+)?)\)"
)
_NOT_IN_AN_ADDRESS = re.compile(r"""[^!-~]|[()<>"'`]""")
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？]")


class Heading(NamedTuple):
    level: int
    text: str
    anchor: str = ""


class Code(NamedTuple):
    text: str


# A plain string is a paragraph.
Block = Heading | Code | str


class Document(NamedTuple):
    blocks: list[Block]
    title: str = ""


class Unreadable(Exception):
    """The file cannot be indexed. The message says why and what to do."""


class Passage(NamedTuple):
    title: str
    section: str
    url: str
    text: str
    keywords: str  # searched but not shown: the page's description and labels


class Listing(NamedTuple):
    """A page as its source lists it. It is parsed only if the index lacks this `digest`."""

    name: str
    digest: str
    read: Callable[[], list[Passage]]
    restricted: str = ""  # why only staff may read it
    memo: str = ""  # a note that its source gets back at the next sync


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


class LeftOut(NamedTuple):
    """A file that is deliberately not indexed. Reports count these and do not name them."""

    reason: str  # a suffix, such as `.pdf`, for a kind of file that is not read


Listed = Listing | Skipped | LeftOut
# Called with what a sync is doing, how many pages or texts are done, and of how many if that is known.
Progress = Callable[[str, int, int | None], None]


def followable(address: str, *, relative: bool = False) -> str:
    """Return an address as a passage shows it, or "" unless it is a web or mail address."""
    if len(address) > MAX_ADDRESS or not (relative or address.startswith(("https://", "http://", "mailto:"))):
        return ""
    return _NOT_IN_AN_ADDRESS.sub(lambda sign: quote(sign[0], errors="replace"), address)


def resolved(page: str, href: str) -> str:
    """Return where a link on the page at this address leads, or "" if nobody could follow it."""
    try:
        return followable(urljoin(page, href.strip()))
    except ValueError:
        return ""


def without_addresses(text: str) -> str:
    """Remove the addresses of links, which say little of what a passage is about."""
    return _ADDRESS.sub("", text)


def passages_of(document: Document, name: str, url: str, fields: Mapping[str, str] = {}) -> list[Passage]:
    """Split a page at its headings. One with no title takes it from its first heading, or from its name."""
    first_heading = next((b.text for b in document.blocks[:3] if isinstance(b, Heading) and b.level == 1), "")
    stem = re.sub(r"[-_]+", " ", posixpath.splitext(posixpath.basename(name))[0])
    title = one_line(document.title or first_heading or stem)[:MAX_TITLE]
    keywords = one_line(" ".join(fields.get(key, "") for key in ("description", "keywords", "tags")))
    passages: list[Passage] = []
    for trail, body in _sections(document.blocks):
        section = " > ".join(h.text[:MAX_TITLE] for h in trail if h.text != title)
        anchor = next((h.anchor for h in reversed(trail) if h.anchor and h.text != title), "")
        link = f"{url}#{anchor}" if anchor else url
        for text in _packed(body):
            passages.append(Passage(title, section, link, text, "" if passages else keywords[:MAX_PASSAGE]))
    return passages


def _sections(blocks: Iterable[Block]) -> Iterator[tuple[list[Heading], list[Code | str]]]:
    """Yield each run of text with the headings above it. A heading over nothing stands as its own text."""
    trail: list[Heading] = []
    body: list[Code | str] = []
    for block in [*blocks, Heading(0, "")]:
        if not isinstance(block, Heading):
            body.append(block)
            continue
        if body or (trail and trail[-1].level >= block.level):
            yield trail, body or [trail[-1].text]
        trail, body = [*(h for h in trail if h.level < block.level), block], []


def _packed(body: list[Code | str]) -> Iterator[str]:
    passage = ""
    for piece in _with_examples(piece for block in body for piece in _pieces(block)):
        if passage and len(passage) + 2 + len(piece) > MAX_PASSAGE:
            yield passage
            passage = ""
        passage = f"{passage}\n\n{piece}" if passage else piece
    if passage:
        yield passage


def parts_of(text: str) -> list[str]:
    """Split a passage into the parts that can stand alone."""
    return list(_with_examples(re.findall(rf"(?s){CODE.pattern[4:]}|[^\n]+", text)))


def _with_examples(pieces: Iterable[str]) -> Iterator[str]:
    """Join each paragraph to the code after it, and one that ends in a colon to whatever follows."""
    part = ""
    for piece in pieces:
        introduces = not part.endswith(FENCE) if piece.startswith(FENCE) else part.endswith((":", "："))
        if part and not (introduces and len(part) <= MAX_PASSAGE):
            yield part
            part = ""
        part = f"{part}\n\n{piece}" if part else piece
    if part:
        yield part


def _pieces(block: Code | str) -> Iterator[str]:
    """Cut a long paragraph. Code stays whole, however long."""
    if isinstance(block, str):
        yield from (piece.strip() for piece in _cut(block.replace(FENCE, "'''"), MAX_PASSAGE))
    elif code := UNPRINTABLE.sub("", block.text).replace(FENCE, "'''").strip("\n").rstrip():
        yield f"{FENCE}\n{code}\n{FENCE}"


def _cut(text: str, size: int) -> Iterator[str]:
    """Cut after a line, or failing that a sentence, or failing that a word."""
    start = 0
    while start < len(text):
        piece = text[start : start + size]
        if start + size < len(text):
            sentence = max((end.end() for end in _SENTENCE_END.finditer(piece)), default=0)
            piece = piece[: piece.rfind("\n") + 1 or sentence or piece.rfind(" ") + 1 or size]
        start += len(piece)
        if piece.strip():
            yield piece
