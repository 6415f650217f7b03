"""Turn HTML into the text that its reader sees, for help pages and for mail."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import webencodings

from inbounds_common.html.tables import Cell, table_lines
from inbounds_common.html.tags import BLOCKS, HEADINGS, MAX_TAGS, BadHtml, Element, read_tags

_NOT_TEXT = frozenset(
    ("template", "iframe", "video", "audio", "select", "xml", "annotation", "del", "s", "strike")
)
_NOT_SHOWN = re.compile(r"(?<![\w-])(?:display\s*+:\s*+none|visibility\s*+:\s*+hidden)", re.IGNORECASE)
# Mail hides text in these ways too. On a web page they mark a panel that a click opens.
_FOLDED = re.compile(
    r"(?<![\w-])(?:mso-hide\s*+:\s*+all|(?:max-height|opacity)\s*+:\s*+[0.]++(?![1-9]))", re.IGNORECASE
)
_APART = frozenset(("button", "label", "svg", "mi", "mn", "mo"))  # these never share a word with a neighbour
_NO_POWER = re.compile(r"st|nd|rd|th|TM|[^\w]*")
_ICON = re.compile(
    r"(?:\b(?:fa|icon|lucide|bi|mdi|octicon|glyphicon)-(?!solid|regular|fw|lg|sm)"
    r"|(?<!\S)#|(?<![^/ ])(?=[a-z-]++\.svg|(?:[a-z]++[-_])?(?:yes|no|tick|check|cross|x)(?:mark)?\.))([a-z][a-z_-]*+)"
)
_CHARSET = re.compile(rb"""<meta[^<>]{0,200}charset\s*=\s*["']?([\w:.-]{1,40})""", re.IGNORECASE)
_WHOLE = frozenset((*HEADINGS, "pre"))


@dataclass(slots=True)
class Block:
    tag: str  # what holds it: a heading, `pre`, `p`, `li`, `tr`…
    text: str  # with a line break for each <br>, and for each line of a <pre>
    quoted: int = 0  # how many <blockquote>s are around it
    anchor: str = ""


@dataclass
class Page:
    blocks: list[Block] = field(default_factory=list)
    main: list[Block] | None = None  # those in its <main>
    articles: list[range] = field(default_factory=list)  # where each <article> is among its blocks
    title: str = ""
    hidden: list[str] = field(default_factory=list)  # the text that `hides` left out


def declared_charset(page: bytes, content_type: str = "") -> str | None:
    """Return the charset that a page or its header names, unless it is UTF-8, or UTF-16, which is a mistake."""
    declared = _CHARSET.search(b"<meta " + content_type.encode(errors="replace") + b">" + page[:4096])
    encoding = declared and webencodings.lookup(declared[1].decode())
    return str(encoding.name) if encoding and not encoding.name.startswith("utf-") else None


def is_hidden(element: Element) -> bool:
    attributes = element.attributes
    return "hidden" in attributes or ("style" in attributes and bool(_NOT_SHOWN.search(attributes["style"])))


def read_page(html: str, *, hides: Callable[[Element], bool], link: Callable[[str, str], str]) -> Page:
    """Read HTML into blocks. `link` returns what to write after a link, given its address and words."""
    reader = _Reader(link, room=20 * len(html) + 100_000)
    unseen: Element | None = None
    is_secret = False
    for part in read_tags(html):
        if unseen is not None:
            if part is unseen:
                unseen = None
            elif is_secret and isinstance(part, str) and part.strip():
                reader.page.hidden.append(part)
        elif isinstance(part, str):
            if reader.whole == "pre":
                reader.words.append(part)
            elif reader.words or not part.isspace():
                reader.words.append(part.replace("\n", " "))
        elif part.ended:
            reader.end(part)
        elif part.tag in _NOT_TEXT or "line-through" in part.attributes.get("style", ""):
            unseen, is_secret = part, False
        elif part.tag not in ("html", "body") and hides(part):
            unseen, is_secret = part, True
            if not is_hidden(part):  # an icon is hidden only from those who cannot see it
                reader.note_icon(part)
        else:
            reader.start(part)
            reader.note_icon(part)
    reader.end_block()
    return reader.page


def html_to_text(html: str, hidden: list[str] | None = None) -> str:
    """Write HTML as a mail program would: quotations get `>`, and links keep their address.

    Text that the reader would not see is left out, and added to `hidden`.
    """

    def link(address: str, words: str) -> str:  # a link to a job often holds the only copy of its id
        return (
            f" <{address}>" if address.lower().startswith("http") and address.rstrip("/") not in words else ""
        )

    page = read_page(
        html, hides=lambda e: is_hidden(e) or bool(_FOLDED.search(e.attributes.get("style", ""))), link=link
    )
    if hidden is not None:
        hidden += page.hidden
    lines: list[str] = []
    for block, following in zip(page.blocks, [*page.blocks[1:], Block("", "")], strict=False):
        text = f"- {block.text}" if block.tag == "li" else block.text
        lines += [("> " * min(block.quoted, 10) + line).rstrip() for line in text.split("\n")]
        if block.tag == "p" or block.tag in _WHOLE or following.quoted < block.quoted:
            lines.append(("> " * min(block.quoted, following.quoted, 10)).rstrip())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


@dataclass
class _Table:
    rows: list[list[Cell]] = field(default_factory=list)
    is_layout: bool = False  # it holds what no line can, such as another table or a heading
    has_paragraphs: bool = False


class _Reader:
    def __init__(self, link: Callable[[str, str], str], room: int) -> None:
        self.page = Page()
        self.words: list[str] = []
        self.whole = ""  # the heading or <pre> that is open: nothing splits it
        self._link = link
        self._room = room
        self._holders = [("", 0)]  # each open block's tag, and how many blocks came before it
        self._spans: list[tuple[list[str], int]] = []  # where each open link, <sup> or <sub> began
        self._tables: list[_Table] = []
        self._quoted = 0
        self._anchor = self._icon = ""
        self._whole_element: Element | None = None

    def start(self, element: Element) -> None:
        tag, attributes = element.tag, element.attributes
        if self.whole:
            self._anchor = self._anchor or attributes.get("id") or attributes.get("name", "")
            if tag in BLOCKS:
                self._end_line()
        elif tag in BLOCKS or attributes.get("role") == "main":
            self._start_block(element)
        if tag == "br":
            self.words.append("\n")
        elif tag in ("a", "sup", "sub"):
            self.words.append("")  # room for a `^`
            self._spans.append((self.words, len(self.words)))
        elif tag == "img" or tag in _APART:
            self.words.append(f" {attributes.get('alt' if tag == 'img' else 'aria-label', '')} ")

    def end(self, element: Element) -> None:
        tag = element.tag
        if tag in ("a", "sup", "sub"):
            self._end_span(element)
        elif tag in _APART:
            self.words.append(" ")
        if self.whole and element is not self._whole_element:
            if tag in BLOCKS:
                self._end_line()
        elif tag in BLOCKS or element.attributes.get("role") == "main":
            self._finish_block(element)

    def note_icon(self, element: Element) -> None:
        """Remember an icon's name. In a table of plans, a tick or a cross is often all that a cell says."""
        if not self._tables or element.tag not in ("i", "span", "svg", "use", "img", "td", "th"):
            return
        said = element.attributes
        found = _ICON.findall(
            " ".join(said.get(key, "") for key in ("class", "href", "xlink:href", "src", "style"))
        )
        named = said.get("aria-label") or said.get("title") or said.get("data-icon") or " ".join(found)
        if element.tag in ("td", "th"):
            self._icon = ""
        elif named or (element.tag == "svg" and not self._icon):
            self._icon = named[:60] or "(an icon)"

    def end_block(self) -> None:
        if not self.words:
            return
        text, tag = "".join(self.words), self._holders[-1][0]
        self.words = []
        if tag != "pre":
            text = "\n".join(map(_collapsed, text.split("\n")))
        if not text:
            return
        if tag == "title":
            self.page.title = self.page.title or text
        else:
            self.page.blocks.append(Block(tag, text.removesuffix("\n"), self._quoted, self._anchor))
        self._anchor = ""

    def _end_line(self) -> None:
        if self.words and not self.words[-1].endswith("\n"):
            self.words.append("\n")

    def _start_block(self, element: Element) -> None:
        tag, name = element.tag, element.attributes.get("id")
        self.end_block()
        # A list's item is still one when its text is in a paragraph.
        opens_item = tag in ("p", "div") and self._holders[-1] == ("li", len(self.page.blocks))
        self._holders.append(("li" if opens_item else tag, len(self.page.blocks)))
        if name and (tag in _WHOLE or tag == "section" or element.attributes.get("class") == "section"):
            self._anchor = name
        if self._tables and (tag in _WHOLE or tag in ("table", "blockquote")):
            self._tables[-1].is_layout = True
        if tag in _WHOLE:
            self.whole, self._whole_element = tag, element
        elif tag == "blockquote":
            self._quoted += 1
        elif tag == "table":
            self._tables.append(_Table())
        elif tag == "tr" and self._tables:
            self._tables[-1].rows.append([])

    def _finish_block(self, element: Element) -> None:
        self.end_block()
        tag, blocks = element.tag, self.page.blocks
        self.whole, first = "", self._holders.pop()[1]
        if tag == "blockquote":
            self._quoted -= 1
        elif tag in ("td", "th") and self._tables:
            self._end_cell(element, first)
        elif tag == "table":
            self._end_table(first)
        elif tag == "article":
            self.page.articles.append(range(first, len(blocks)))
        elif _is_main(element) and self.page.main is None and len(blocks) > first:  # the innermost ends first
            self.page.main = blocks[first:]

    def _end_cell(self, element: Element, first: int) -> None:
        table = self._tables[-1]
        table.is_layout = table.is_layout or not table.rows or element.parent in ("td", "th")
        if table.is_layout:
            return
        text = "\n".join(block.text for block in self.page.blocks[first:]).strip() or self._icon
        table.has_paragraphs = table.has_paragraphs or "\n" in text
        for block in self.page.blocks[first:]:
            block.tag = "td"
        rows, columns = (_number(element.attributes.get(name, "")) for name in ("rowspan", "colspan"))
        table.rows[-1].append(Cell(" ".join(text.split()), element.tag == "th", rows or MAX_TAGS, columns))

    def _end_table(self, first: int) -> None:
        table = self._tables.pop()
        is_data = any(cell.is_header or cell.rows > 1 for row in table.rows for cell in row)
        if table.is_layout or (table.has_paragraphs and not is_data):
            return
        blocks = self.page.blocks
        blocks[first:] = [block for block in blocks[first:] if block.tag != "td"]  # its caption
        for line in table_lines(table.rows):
            self._room -= len(line) + line.count(";")
            if self._room < 0:
                raise BadHtml("Its tables repeat too much text.")
            if line:
                blocks.append(Block("tr", line, self._quoted))

    def _end_span(self, element: Element) -> None:
        words, start = self._spans.pop()
        text = "".join(words[start : start + 20]).strip()
        if element.tag == "a":
            if not self.whole and (after := self._link(element.attributes.get("href", "").strip(), text)):
                self.words.append(after)
        elif element.tag == "sub":
            if "".join(words[max(start - 2, 0) : start])[-1:].isdigit():
                words[start - 1] = "_"
        elif text.startswith("["):
            words[start - 1] = " "
        elif not _NO_POWER.fullmatch(text):  # 10<sup>6</sup> is not 106
            words[start - 1] = "^" if text.lstrip("-−").isalnum() else "^("
            words.append("" if words[start - 1] == "^" else ")")


def _is_main(element: Element) -> bool:
    said = element.attributes
    return (
        "main" in (element.tag, said.get("role"))
        or said.get("id") == "main-content"
        or said.get("itemprop") == "articleBody"
    )


def _collapsed(line: str) -> str:
    return line.strip() if line.isprintable() and "  " not in line else " ".join(line.split())


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"\s*[0-9]{1,6}\s*", text) else 1
