"""Read Markdown, including what MDX, MkDocs and MyST add to it.

A page is rewritten as CommonMark, rendered to HTML and read as HTML. Two rules of CommonMark would lose text:
the lines after a tag are left unparsed, and what is indented under a tag or a note is code. So the rewriting
sets each tag apart, turns code into a `<pre>`, and removes indentation.
"""

import re
import tomllib
from collections.abc import Callable, Iterator
from html import escape
from typing import Any
from urllib.parse import quote

import pyromark
import yaml

from inbounds_server.search.marks import Fields, field_name
from inbounds_server.search.passages import MAX_TITLE, Block, Document, Heading, Unreadable
from inbounds_server.search.readers import jsx
from inbounds_server.search.readers.html import Links, blocks_of
from inbounds_server.search.readers.templates import INLINE_CODE

# From a heading's text, and how many earlier headings came to the same anchor, to its own.
Anchors = Callable[[str, int], str]

_PARSER = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH)
_ATTRIBUTES = re.compile(r"\{(?::| ?[.#]| ?[\w-]++=)([^{}]*+)\}$")
_OWN_ANCHOR = re.compile(r"[{: ]#([^\s}]++)")


_FRONT_MATTER = re.compile(
    r"\s*+(---|\+\+\+)[ \t]*\n(.{0,20000}?)^(?:\1|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE
)
_FIELD = re.compile(r"""^[ \t]*+["']?([\w-]++)["']? *+[:=](.*(?:\n[ \t]*+- .*)*)""", re.MULTILINE)
_GROUPS = ("params", "meta", "metadata", "extra", "build", "search", "seo")  # fields that hold more fields
_PLAIN_YAML = re.compile(r"""(?:\w++: ++(?:\w[^\n#:]*+|"[^\n"'\\]*+")\n)++""")


# Put before a tag, so that CommonMark does not take the line for a block of HTML.
INLINE = "\u200b"

_START = re.compile(r"(?P<margin>[ \t>]*+)(?P<item>(?:[-*+]|\d{1,9}[.)])[ \t]++)?")
_FENCE = re.compile(r"(`{3,}+(?=[^`]*+$)|~{3,}+)[ \t]*+(.*)")
_NOTE = re.compile(
    r"""(?::{3,}+|!!!|\?\?\?\+?|///|===[+!]*+(?=\ "))\ ?(?:\{[\w-]++\}|[\w-]*+)"""
    r"""(?:\[(.*)\]|\{.*\}|[\w\ -]*+"(.*)"\ *+$|[\ |]*+(.*))|\[![A-Za-z]++\]\ *+$|\([\w.-]++\)=$"""
)
_STATEMENT = re.compile(
    r"""import\s++(?:[\w\s{},*]{1,1000}\sfrom\s*+)?["'][^\n"']++["'][ \t]*+(?:;|$)"""
    r"|export\s++(?:default\s++(?:async\s|function\b|class\b|[(\[{]|\w++[ \t]*+(?:[;(]|$))"
    r"|(?:async\s++)?function\s++\w++\s*+\(|(?:const|let|var)\s++(?P<name>\w++)\s*+=|\{)",
    re.MULTILINE,
)
_BRACKET = re.compile(r"[({\[]|[)}\]]|\n(?=[ \t]*+\n|import\s|export\s)")
_SPECIAL = re.compile(
    r"\\.|<[a-z][a-z0-9+.-]{1,30}:[^\s<>]*+>|<[\w.+-]++@[\w.-]++>|\]\(<[^<>\n]*+>"  # these stay as they are
    rf"|{INLINE_CODE}|(?P<markup>[<{{])"
)
# MkDocs' attributes of a link or a paragraph, and the name of a MyST role.
_UNSHOWN = re.compile(r"(?:(?<=\))|^)\{(?::| ?\.| ?[\w-]++=)[^{}\n]*+\}|\{[a-z:]++\}(?=`)", re.MULTILINE)
_COMMENTS = {"<!--": "-->", "{/*": "*/}"}
_VERBATIM = re.compile(r"<(pre|script|style)(?=[\s>])(?![^<>]*/>)")
_NEED_NO_CLOSING = ("br", "hr", "wbr", "img", "p", "li", "dd", "dt", "tr", "td", "th")
_SWALLOWING = ("script", "style", "title", "textarea", "iframe", "select", "template", "noscript", "video")


def front_matter(text: str) -> tuple[Fields, str]:
    """Return the fields above a page's text, and that text."""
    found = _FRONT_MATTER.match(text)
    if found is None:
        return {}, text
    fields = _parse(found[2], is_yaml=found[1] == "---")
    if fields is not None and not (fields and isinstance(fields, dict)):  # two rules with text between them
        return {}, text
    flat = {field_name(key): _as_text(value) for key, value in (fields or {}).items()}
    for group, inner in (fields or {}).items():
        if isinstance(inner, dict) and field_name(group) in _GROUPS:
            prefix = "search" if group == "search" else ""
            flat = {prefix + field_name(key): _as_text(value) for key, value in inner.items()} | flat
    return flat, text[found.end() :]


def _parse(source: str, is_yaml: bool) -> Any:
    try:
        if not is_yaml:
            return tomllib.loads(source)
        if not _PLAIN_YAML.fullmatch(source):  # every sync reads every page's, and PyYAML is slow
            fields = yaml.load(source, yaml.BaseLoader)
            if not isinstance(fields, str):
                return fields
    except (yaml.YAMLError, tomllib.TOMLDecodeError):
        pass  # lenient site generators take `title: Error: disk full`, so people write it
    except RecursionError:
        raise Unreadable("its front matter is nested too deeply") from None
    return {key: value.strip("\"' ") for key, value in _FIELD.findall(source)}


def _as_text(value: Any) -> str:
    items = list(value) if isinstance(value, list | dict) else [value]
    return " ".join(
        "…" if isinstance(item, list | dict) else str(item)[:2000] for item in items[:100]
    ).strip()


def read_markdown(
    body: str, about: dict[str, str], links: Links, anchors: Anchors, *, is_mdx: bool
) -> Document:
    html = _PARSER.html(_Rewriter(body, about, is_mdx).rewrite()).replace(INLINE, "")
    keywords = " ".join(about.get(key, "") for key in ("description", "keywords", "tags"))
    return Document(list(_with_anchors(blocks_of(html, links), anchors)), about.get("title", ""), keywords)


def _with_anchors(blocks: list[Block], anchors: Anchors) -> Iterator[Block]:
    """A heading can name itself, with `{#id}` or `{ #id .class }`."""
    taken: dict[str, int] = {}
    for block in blocks:
        if not isinstance(block, Heading) or block.anchor:
            yield block
            continue
        text, anchor = block.text, ""
        if listed := _ATTRIBUTES.search(text):
            own = _OWN_ANCHOR.search(listed[0])
            text, anchor = text[: listed.start()].strip(), own[1][:MAX_TITLE] if own else ""
        if not anchor:
            anchor = first = anchors(text[:MAX_TITLE], 0)
            while anchor and anchor in taken:
                taken[first] += 1
                anchor = anchors(text[:MAX_TITLE], taken[first])
        taken.setdefault(anchor, 0)
        yield Heading(block.level, text, quote(anchor))


class _Rewriter:
    """Each method takes a place in the page, writes what stands there, and returns where that ends."""

    def __init__(self, page: str, about: dict[str, str], is_mdx: bool) -> None:
        self._page, self._is_mdx = page + "\n", is_mdx
        self._closed = {name.lower() for name in re.findall(r"</([\w.-]*)", page)}
        self._constants = {f"frontmatter.{key}": f"`{value}`" for key, value in about.items()}
        self._out: list[str] = []
        self._room = 10 * len(page) + 1_000_000
        self._is_nested = False  # under a list item, a tag or a note, where indentation is only layout
        self._after_blank, self._after_item = True, False

    def rewrite(self) -> str:
        at = 0
        while at < len(self._page):
            end = self._page.index("\n", at)
            if end == at:
                self._out.append("\n")
                self._after_blank = True
            else:
                end = self._line(at, end)
            at = end + 1
        return "".join(self._out)

    def _line(self, at: int, end: int) -> int:
        page, out = self._page, self._out
        lead = _START.match(page, at, end)
        assert lead is not None
        margin, item, start = lead["margin"], lead["item"], lead.end()
        after_blank, after_item = self._after_blank, self._after_item
        self._after_blank, self._after_item = start == end, bool(item)
        if not margin:
            self._is_nested = bool(item) or (self._is_nested and not after_blank) or page[at] in "<:"
        elif (
            after_blank
            and margin.startswith(("    ", "\t"))
            and start < end
            and not (self._is_nested or self._is_mdx)
        ):
            return self._indented_code(at)
        first = page[start]
        if first in "`~" and (fence := _FENCE.match(page, start, end)):
            return self._fence(fence, start - at)
        if first in ":!?/=[(" and (note := _NOTE.match(page, start, end)):
            self._is_nested = self._after_blank = True
            out.append(f"\n{escape(note[1] or note[2] or note[3] or '', quote=False)}\n\n")
            return end
        if first in "ie" and start == at and after_blank and (statement := _STATEMENT.match(page, at)):
            return self._statement(statement)
        if first in "<{" and (last := self._line_of_markup(start)) is not None:
            self._after_blank = True
            return last
        out.append(("\n" if item and not after_item else "") + ("> " if ">" in margin else "") + (item or ""))
        return self._prose(start, end)

    def _indented_code(self, at: int) -> int:
        code = re.compile(r"(?:\n*+(?: {4}|\t).*\n)++").match(self._page, at)
        assert code is not None
        self._code(re.sub(r"(?m)^(?: {4}|\t)", "", code[0]))
        return code.end() - 1

    def _fence(self, fence: re.Match[str], indent: int) -> int:
        marks = fence[1]
        closing = re.compile(rf"\n[ \t>]{{0,{indent + 3}}}+{marks[0]}{{{len(marks)},}}+[ \t]*+(?=\n)|\n\Z")
        found = closing.search(self._page, fence.end())
        assert found is not None
        code = self._page[fence.end() + 1 : found.start()]
        self._code(re.sub(rf"(?m)^[ \t>]{{0,{indent}}}", "", code) if indent else code)
        return found.end()

    def _code(self, code: str) -> None:
        self._out.append(f"\n<pre>{escape(code, quote=False)}</pre>\n\n")
        self._after_blank = True

    def _statement(self, statement: re.Match[str]) -> int:
        depth, end = 0, len(self._page) - 1
        for mark in _BRACKET.finditer(self._page, statement.start()):
            if mark[0] == "\n" and depth <= 0:
                end = mark.start()
                break
            depth += (mark[0] in "({[") - (mark[0] in ")}]")
        if statement["name"]:
            self._constants[statement["name"]] = (
                self._page[statement.end() : end].strip().removesuffix(";")[:20_000]
            )
        self._after_blank = True
        return end

    def _line_of_markup(self, start: int) -> int | None:
        page, html, end = self._page, [], start
        if (verbatim := _VERBATIM.match(page, start)) and verbatim[1] in self._closed:
            end = self._after(f"</{verbatim[1]}>", start)
            self._out.append(f"\n{page[start:end]}\n\n")
            return self._prose(end, page.index("\n", end))
        while page[end] != "\n" and (markup := self._markup(end, "<p>{}</p>")):
            if page[end] == "{" and markup[0] and not markup[0].startswith("&#123;…"):  # a value
                return None
            html.append("" if page[end] == "{" else markup[0])
            end = markup[1]
            while page[end] in " \t":
                end += 1
        if page[end] != "\n":
            return None
        self._out.append(f"\n<hr>{''.join(html)}\n\n")
        return end

    def _prose(self, at: int, end: int) -> int:
        page, out = self._page, self._out
        line = page[at:end]
        # Quicker than the search, which also has to pair backticks.
        needs_care = "<" in line or "{" in line or line.count("`") % 2
        while (
            needs_care
            and (found := _SPECIAL.search(page, at, min(end + 1000, len(page))))
            and found.start() < end
        ):
            out.append(page[at : found.start()])
            markup = self._markup(found.start(), "{} ") if found["markup"] else None
            if markup:
                out.append(INLINE + markup[0])
            else:
                out.append("&lt;" if found[0] == "<" else found[0].replace("\n", " "))
            at = markup[1] if markup else found.end()
            end = end if at <= end else page.index("\n", at)
        out.append(page[at : end + 1])
        return end

    def _markup(self, start: int, template: str) -> tuple[str, int] | None:
        """The HTML for a comment, a tag or an expression, and where it ends."""
        markup = self._read_markup(start, template)
        self._room -= len(markup[0]) if markup else 0
        if self._room < 0:
            raise Unreadable("its constants repeat too much text")
        return markup

    def _read_markup(self, start: int, template: str) -> tuple[str, int] | None:
        page = self._page
        if page.startswith("{/* #", start) and (own := re.compile(r"\{/\* (#\S++) \*/\}").match(page, start)):
            return f"{{{own[1]}}}", own.end()  # a heading's id
        for opening, closing in _COMMENTS.items():
            if page.startswith(opening, start):  # one that is never closed hides the rest, as in a browser
                return "", self._after(closing, start)
        if (tag := jsx.TAG.match(page, start)) and self._is_markup(tag):
            name = tag["name"] or ""
            if name[:1].islower() or (
                name.isupper() and name != "FAQ"
            ):  # <BR> is HTML, and <Note> is a component
                return jsx.as_html(tag, self._constants), tag.end()
            return "".join(map(template.format, jsx.shown_by(tag, self._constants))), tag.end()
        if not self._is_mdx and (listed := _UNSHOWN.match(page, start)):
            return "", listed.end()
        if (found := jsx.EXPRESSION.match(page, start)) and not re.match(r"\{:? ?#", found[0]):
            value = jsx.value_of(found[0], self._constants)
            if self._is_mdx and not re.fullmatch(r"\{[\w. ]++\}", found[0]) and value is None:
                return "&#123;…}", found.end()  # so that the sentence does not pass for a whole one
            if value is not None and (self._is_mdx or found[0][1:-1] in self._constants):
                return escape(value.replace("\n", " ")), found.end()
        return None

    def _is_markup(self, tag: re.Match[str]) -> bool:
        """What is never closed is text, such as <your-api-key> or List<String>."""
        name = (tag["name"] or "").lower()
        if name in _SWALLOWING and not tag["end"] and not tag["empty"]:
            # "Add the <script> tag" must not hide the rest of the page.
            closing = self._page.find(f"</{tag['name']}>", tag.end(), tag.end() + 4000)
            return closing >= 0 and "```" not in self._page[tag.end() : closing]
        return bool(tag["empty"]) or name in self._closed or name in _NEED_NO_CLOSING or "=" in tag[0]

    def _after(self, closing: str, start: int) -> int:
        found = self._page.find(closing, start)
        return len(self._page) - 1 if found < 0 else found + len(closing)
