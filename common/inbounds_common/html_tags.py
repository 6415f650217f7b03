"""Split HTML into text and elements, in linear time and memory.

No library does that: HTML5 parsers copy every open `<font>` into each later paragraph, and `html.parser`
scans to the end for each unfinished tag. Here a tag that was left open simply ends with its parent.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from html import unescape

import webencodings

from inbounds_common.errors import InboundsError

MAX_TAGS = 200_000
HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
BLOCKS = frozenset(
    """address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol p pre section summary table td th title tr
    ul""".split()  # noqa: SIM905
)
_VOID = frozenset(
    ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr")
)
_IN_A_TABLE = ("td", "th", "tr", "thead", "tbody", "tfoot", "caption")
# Which open tags a new one ends, unless one of the second kind has opened since.
_ENDS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "a": (("a",), ("table",)),
    "li": (("li",), ("ul", "ol", "table")),
    "tr": (("td", "th", "tr", "caption"), ("table",)),
    **dict.fromkeys(("td", "th"), (("td", "th"), ("table",))),
    **dict.fromkeys(("thead", "tbody", "tfoot"), (_IN_A_TABLE, ("table",))),
    **dict.fromkeys(("dd", "dt"), (("dd", "dt"), ("dl", "table"))),
    **dict.fromkeys(HEADINGS, (HEADINGS, ("table",))),
}

# Whatever is unfinished runs to the end, as in a browser, so no text is scanned twice.
_MARKUP = re.compile(
    r"""<(?: (script|style)(?=[\s>])(?![^<>]*/>) .*?(?:</\1[^>]*+>?|\Z)
    | (/?)([a-z][^\s/>]*+) ((?:[^>=]++|=\s*+"[^"]*+"|=\s*+'[^']*+'|=)*+) >?
    | !--(?:-?>|.*?(?:--!?>|\Z))
    | [!?/][^>]*+>? )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_ATTRIBUTE = re.compile(r"""([^\s=/]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
_HUGE_NUMBER = re.compile(r"&#[0-9]{100,}")
_CHARSET = re.compile(rb"""<meta[^<>]{0,200}charset\s*=\s*["']?([\w:.-]{1,40})""", re.IGNORECASE)


class BadHtml(InboundsError):
    """The HTML is too large or too deeply nested."""


@dataclass(slots=True)
class Element:
    """An element, which is yielded where it starts and again, with `ended` set, where it ends."""

    tag: str
    attributes: dict[str, str]
    parent: str
    ended: bool = False


def declared_charset(page: bytes, content_type: str = "") -> str | None:
    """Return the charset that a page or its header names, unless it is UTF-8, or UTF-16, which is a mistake."""
    declared = _CHARSET.search(b"<meta " + content_type.encode(errors="replace") + b">" + page[:4096])
    encoding = declared and webencodings.lookup(declared[1].decode())
    return str(encoding.name) if encoding and not encoding.name.startswith("utf-") else None


def read_tags(html: str) -> Iterator[str | Element]:
    """Yield the text and the elements, without comments, scripts and styles."""
    if html.count("<") > MAX_TAGS:
        raise BadHtml(f"Its HTML has over {MAX_TAGS:,} tags.")
    opened = _Opened()
    stack, parts = opened.stack, _MARKUP.split(html)  # text, then the pattern's four groups, and so on
    for text, closing, tag, rest in zip(parts[::5], parts[2::5], parts[3::5], parts[4::5], strict=False):
        if text:
            yield _text(text)
        if not tag:
            continue
        tag = tag.lower()
        if closing and stack and stack[-1].tag == tag:  # as most do
            yield opened.end_last()
        elif closing and tag != "br":
            yield from opened.end(
                HEADINGS if tag in HEADINGS else (tag,), () if tag == "table" else ("table",)
            )
        else:
            if tag in BLOCKS and opened.places["p"]:
                yield from opened.end(("p",), ())
            if tag in _ENDS and stack:
                yield from opened.end(*_ENDS[tag])
            yield opened.start(tag, _attributes(rest) if rest else {})
            if tag in _VOID or rest == "/" or rest.endswith((" /", '"/', "'/")):
                yield opened.end_last()
    yield _text(parts[-1])
    yield from opened.end_from(0)


class _Opened:
    def __init__(self) -> None:
        self.stack: list[Element] = []
        self.places: defaultdict[str, list[int]] = defaultdict(list)  # so that the stack is never searched

    def start(self, tag: str, attributes: dict[str, str]) -> Element:
        element = Element(tag, attributes, self.stack[-1].tag if self.stack else "")
        self.places[tag].append(len(self.stack))
        self.stack.append(element)
        return element

    def end(self, tags: tuple[str, ...], fences: tuple[str, ...]) -> list[Element]:
        if not (latest := [self.places[tag][-1] for tag in tags if self.places[tag]]):
            return []
        fence = max([self.places[tag][-1] for tag in fences if self.places[tag]] or [-1])
        return self.end_from(min([place for place in latest if place > fence] or [len(self.stack)]))

    def end_from(self, place: int) -> list[Element]:
        return [self.end_last() for _ in range(len(self.stack) - place)]

    def end_last(self) -> Element:
        element = self.stack.pop()
        self.places[element.tag].pop()
        element.ended = True
        return element


def _attributes(text: str) -> dict[str, str]:
    pairs = reversed(_ATTRIBUTE.findall(text))  # of two with one name, the first counts
    return {
        name.lower(): _text(double or single or bare, is_value=True) for name, double, single, bare in pairs
    }


def _text(text: str, is_value: bool = False) -> str:
    if "&" not in text:
        return text
    if is_value:  # in an address, `&region=` is not `®ion=`
        text = re.sub(r"&(?!#?\w{1,32};)", "&amp;", text)
    return unescape(_HUGE_NUMBER.sub("\ufffd", text))
