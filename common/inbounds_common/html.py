"""Turn HTML into the text that its reader sees, for help pages and for mail."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from inbounds_common.html_tags import BLOCKS, HEADINGS, MAX_TAGS, BadHtml, Element, read_tags

MAX_COLUMNS = 100
MAX_REPEATED = 300  # characters of a column's name, or of a cell that spans rows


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
            reader.write(part)
        elif part.ended:
            reader.end(part)
        elif part.tag in _NOT_TEXT or "line-through" in part.attributes.get("style", ""):
            unseen, is_secret = part, False
        elif part.tag not in ("html", "body") and hides(part):
            unseen, is_secret = part, True
            if "aria-hidden" in part.attributes and not is_hidden(part):  # those who can see, see it
                reader.note_icon(part)
        else:
            reader.start(part)
    reader.end_block()
    return reader.page


def visible_text(html: str, hidden: list[str] | None = None) -> str:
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


class _Reader:
    def __init__(self, link: Callable[[str, str], str], room: int) -> None:
        self.page = Page()
        self._words: list[str] = []
        self._whole: Element | None = None  # the heading or <pre> that is open: nothing splits it
        self._link = link
        self._room = room
        self._holders = [("", 0)]  # each open block's tag, and how many blocks came before it
        self._spans: list[tuple[list[str], int]] = []  # where each open link, <sup> or <sub> began
        self._tables: list[_Table] = []
        self._quoted = 0
        self._anchor = self._icon = ""

    def write(self, text: str) -> None:
        if self._whole and self._whole.tag == "pre":
            self._words.append(text)
        elif self._words or not text.isspace():
            self._words.append(text.replace("\n", " "))

    def start(self, element: Element) -> None:
        tag, attributes = element.tag, element.attributes
        if self._whole:
            self._anchor = self._anchor or attributes.get("id") or attributes.get("name", "")
            if tag in BLOCKS:
                self._end_line()
        elif tag in BLOCKS or attributes.get("role") == "main":
            self._start_block(element)
        if tag == "br":
            self._words.append("\n")
        elif tag in ("a", "sup", "sub"):
            self._words.append("")  # room for a `^`
            self._spans.append((self._words, len(self._words)))
        elif tag == "img" or tag in _APART:
            self._words.append(f" {attributes.get('alt' if tag == 'img' else 'aria-label', '')} ")
        if self._tables:
            self.note_icon(element)

    def end(self, element: Element) -> None:
        tag = element.tag
        if tag in ("a", "sup", "sub"):
            self._end_span(element)
        elif tag in _APART:
            self._words.append(" ")
        if self._whole and element is not self._whole:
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
        if not self._words:
            return
        text, tag = "".join(self._words), self._holders[-1][0]
        self._words = []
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
        if self._words and not self._words[-1].endswith("\n"):
            self._words.append("\n")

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
            self._whole = element
        elif tag == "blockquote":
            self._quoted += 1
        elif tag == "table":
            self._tables.append(_Table())
        elif tag == "tr" and self._tables:
            self._tables[-1].rows.append([])

    def _finish_block(self, element: Element) -> None:
        self.end_block()
        tag, blocks = element.tag, self.page.blocks
        self._whole, first = None, self._holders.pop()[1]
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
        table.rows[-1].append(_Cell(" ".join(text.split()), element.tag == "th", rows or MAX_TAGS, columns))

    def _end_table(self, first: int) -> None:
        table = self._tables.pop()
        is_data = any(cell.is_header or cell.rows > 1 for row in table.rows for cell in row)
        if table.is_layout or (table.has_paragraphs and not is_data):
            return
        blocks = self.page.blocks
        blocks[first:] = [block for block in blocks[first:] if block.tag != "td"]  # its caption
        for line in _table_lines(table.rows):
            self._room -= len(line) + line.count(";")
            if self._room < 0:
                raise BadHtml("Its tables repeat too much text.")
            if line:
                blocks.append(Block("tr", line, self._quoted))

    def _end_span(self, element: Element) -> None:
        words, start = self._spans.pop()
        text = "".join(words[start : start + 20]).strip()
        if element.tag == "a":
            if not self._whole and (after := self._link(element.attributes.get("href", "").strip(), text)):
                self._words.append(after)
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


@dataclass(slots=True, eq=False)
class _Cell:
    text: str
    is_header: bool
    rows: int
    columns: int


@dataclass
class _Table:
    rows: list[list[_Cell]] = field(default_factory=list)
    is_layout: bool = False  # it holds what no line can, such as another table or a heading
    has_paragraphs: bool = False


def _table_lines(rows: list[list[_Cell]]) -> Iterator[str]:
    """Yield a table as lines that can each be quoted alone: `Plan: Free; Format: CSV; Rows: 500`."""
    names: dict[int, list[str]] = {}
    in_head = len(rows) > 1 and sum(cell.columns for cell in rows[0]) > 1 and _is_head(rows[0])
    for number, (own, row) in enumerate(zip(rows, _grid(rows), strict=True)):
        if not own:
            continue
        spans: dict[_Cell, list[int]] = {}
        for column, cell in sorted(row.items()):
            spans.setdefault(cell, []).append(column)
        is_banner = len(spans) == 1 < len(row) and number > 0  # one cell across the table names a group
        in_head = in_head and _is_head(own) and not is_banner and number < min(len(rows) - 1, 5)
        if in_head:
            for cell in filter(lambda cell: cell.text, own):
                for column in spans[cell]:
                    names.setdefault(column, []).append(cell.text[:MAX_REPEATED])
            continue
        line, fresh = [], set(own)
        for cell, columns in spans.items():
            name = " / ".join(dict.fromkeys(" ".join(names[column]) for column in columns if column in names))
            text = cell.text if cell in fresh else cell.text[:MAX_REPEATED]
            if text:
                is_label = text[-1] == ":" != text[0]  # as "From:" is, but not the emoji ":x:"
                line += [f"{name}: {text}" if name and not is_banner else text, " " if is_label else "; "]
        yield "".join(line[:-1])


def _is_head(row: list[_Cell]) -> bool:
    return any(cell.is_header for cell in row) and all(cell.is_header or not cell.text for cell in row)


def _grid(rows: list[list[_Cell]]) -> Iterator[dict[int, _Cell]]:
    """Each row by column, with the cells that reach down into it."""
    reaching: dict[int, tuple[_Cell, int]] = {}
    for number, cells in enumerate(rows):
        reaching = {
            at: (cell, end) for at, (cell, end) in reaching.items() if end > number and at < MAX_COLUMNS
        }
        column = 0
        for cell in cells:
            while column in reaching:
                column += 1
            width = max(min(cell.columns, MAX_COLUMNS - column), 1)
            reaching.update(
                {at: (cell, number + cell.rows) for at in range(column, column + width) if at not in reaching}
            )
            column += width
        yield {at: cell for at, (cell, _) in reaching.items()}
