"""Read Markdown, including what MDX, MkDocs and MyST add to it.

A page is rewritten as CommonMark, rendered to HTML and read as HTML. Two rules of CommonMark would lose text:
the lines after a tag are left unparsed, and what is indented under a tag or a note is code. So the rewriting
sets each tag apart, turns code into a `<pre>`, and removes indentation.
"""

import re
import tomllib
from collections.abc import Iterator
from html import escape
from typing import Any
from urllib.parse import quote

import pyromark
import yaml

from inbounds_server.search.access import Fields, field_name
from inbounds_server.search.passages import MAX_TITLE, Block, Document, Heading, Unreadable
from inbounds_server.search.paths import Anchors
from inbounds_server.search.readers import jsx
from inbounds_server.search.readers.html import Links, blocks_of
from inbounds_server.search.readers.templates import COMMENT, FENCED, INLINE_CODE

_PARSER = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH)
_ATTRIBUTES = re.compile(r"\{(?::| ?[.#]| ?[\w-]++=)([^{}]*+)\}$")
_OWN_ANCHOR = re.compile(r"[{: ]#([^\s}]++)")
_FRONT_MATTER = re.compile(
    r"\s*+(---|\+\+\+)[ \t]*\n(.{0,20000}?)^(?:\1|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE
)
_FIELD = re.compile(r"""^[ \t]*+["']?([\w-]++)["']? *+[:=](.*(?:\n[ \t]*+- .*)*)""", re.MULTILINE)
_GROUPS = ("params", "meta", "metadata", "extra", "build", "search", "seo")  # fields that hold more fields
_PLAIN_YAML = re.compile(r"""(?:\w++: ++(?:\w[^\n#:]*+|"[^\n"'\\]*+")\n)++""")

_INLINE = "\u200b"  # put before a tag, so that CommonMark does not take the line for a block of HTML
_ITEM = r"(?:[-*+]|\d{1,9}[.)])[ \t]++"
# Under a list item, a tag or a note, indentation is only layout.
_INDENTED_CODE = re.compile(
    rf"(?m){FENCED}|^(?:{_ITEM}|[<:!?/=]).*+(?:\n(?!```|~~~).++|\n++[ \t].*+)*+"
    r"|(?<=\n\n)(?P<code>(?:\n*+(?: {4}|\t).*\n)++)"
)
_NOTE = (
    r"""(?::{3,}+|!!!|\?\?\?\+?|///|===[+!]*+(?=\ "))\ ?(?:\{[\w-]++\}|[\w-]*+)"""
    r"""(?:\[(?P<title>.*)\]|\{.*\}|[\w\ -]*+"(?P<quoted>.*)"\ *+$|[\ |]*+(?P<bare>.*)).*"""
    r"|\[![A-Za-z]++\]\ *+$|\([\w.-]++\)=$"
)
_BRACKETS = jsx.nested(r"({\[", r")}\]")
_SCRIPT = (  # an import or an export, up to the next one or to the next paragraph
    r"""import\s++(?:[\w\s{},*]{1,1000}\sfrom\s*+)?["'][^\n"']++["'][ \t]*+(?:;.*|$)"""
    r"|export\s++(?:default\s++(?=async\s|function\b|class\b|[(\[{]|\w++[ \t]*+(?:[;(]|$))"
    r"|(?:async\s++)?function\s++\w++\s*+\(|(?:const|let|var)\s++(?P<constant>\w++)\s*+=|(?=\{))"
    rf"(?P<value>(?:{_BRACKETS}|.|\n(?!import\s|export\s|[ \t]*+$))*+)"
)
_ANY_TAG = re.sub(r"\(\?P<\w+>", "(?:", jsx.TAG.pattern)  # a pattern can use a group's name only once
_LEAD = rf"^[ \t>]*+(?:{_ITEM})?"
_PIECES = (  # what is not plain prose, by the name that `_Rewriter` knows it by
    FENCED,
    f"^(?P<script>{_SCRIPT})",
    f"{_LEAD}(?P<note>{_NOTE})",
    rf"{_LEAD}(?P<verbatim><(?P<element>pre|script|style)[\s>](?s:(?!<(?P=element)[\s>]).)*?</(?P=element)>)",
    rf"{_LEAD}(?P<tags>(?:{_ANY_TAG}[ \t]*+)++)$",
    rf"^(?P<margin>[ \t>]*+{_ITEM}|[ \t>]++)",
    r"\{/\* (?P<anchor>#\S++) \*/\}",
    rf"\\.|<[a-z][a-z0-9+.-]{{1,30}}:[^\s<>]*+>|<[\w.+-]++@[\w.-]++>|\]\(<[^<>\n]*+>|{INLINE_CODE}",  # kept as it is
    f"(?P<markup>{COMMENT}|{jsx.TAG.pattern})|<",
)
# A piece starts a line, or starts with one of a few signs. Taking the prose between them in one step is quicker.
_PIECE = r"(?m)(?:(?=[\\<`{\]])|^)(?:" + "|".join(_PIECES) + r"|%s)|(?P<prose>[^\\<`{\]\n]++)"
_MDX = re.compile(_PIECE % rf"(?P<braces>(?!\{{:? ?#){jsx.BRACES})")
# MkDocs' attributes of a link or a paragraph, and the name of a MyST role.
_UNSHOWN = r"(?:(?<=\))|^)\{(?::| ?\.| ?[\w-]++=)[^{}\n]*+\}|\{[a-z:]++\}(?=`)"
_MARKDOWN = re.compile(_PIECE % rf"(?P<unshown>{_UNSHOWN})|(?P<braces>\{{\w[\w.]*+\}})")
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
    html = _PARSER.html(_Rewriter(body, about, is_mdx).rewrite()).replace(_INLINE, "")
    return Document(list(_with_anchors(blocks_of(html, links), anchors)), about.get("title", ""))


def _with_anchors(blocks: list[Block], anchors: Anchors) -> Iterator[Block]:
    """Give each heading the anchor that it sets with `{#id}` or `{ #id .class }`."""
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
    def __init__(self, page: str, about: dict[str, str], is_mdx: bool) -> None:
        self._page, self._is_mdx = f"\n\n{page}\n", is_mdx
        self._closed = {name.lower() for name in re.findall(r"</([\w.-]*)", page)}
        self._constants = {f"frontmatter.{key}": f"`{value}`" for key, value in about.items()}
        self._room = 20 * len(page) + 1_000_000

    def rewrite(self) -> str:
        page = self._page
        if not self._is_mdx and re.search(r"\n\n(?: {4}|\t)", page):
            page = _INDENTED_CODE.sub(_fenced, page)
        return (_MDX if self._is_mdx else _MARKDOWN).sub(
            lambda found: found["prose"] or self._counted(self._piece(found)), page
        )

    def _piece(self, found: re.Match[str]) -> str:
        """Return what to write for a piece of the page that is not plain prose."""
        match found.lastgroup:
            case "inside":  # a fence
                code = re.sub(
                    rf"(?m)^[ \t>]{{0,{found.start('fence') - found.start()}}}", "", found["inside"]
                )
                return f"\n<pre>{escape(code, quote=False)}</pre>\n\n"
            case "script":
                if found["constant"]:
                    self._constants[found["constant"]] = found["value"].strip().removesuffix(";")[:20_000]
            case "note":
                return (
                    f"\n{escape(found['title'] or found['quoted'] or found['bare'] or '', quote=False)}\n\n"
                )
            case "verbatim":
                return f"\n{found['verbatim']}\n\n"
            case "tags":
                tags = jsx.TAG.finditer(found.string, *found.span("tags"))
                return f"\n<hr>{''.join(self._tag(tag, '<p>{}</p>') for tag in tags)}\n"
            case "margin":
                item = found[0].lstrip(" \t>")
                return "\n" * bool(item) + "> " * (">" in found[0]) + item
            case "anchor":
                return f"{{{found['anchor']}}}"
            case "markup":
                html = self._tag(found, "{} ")
                return html and _INLINE + html
            case "braces":
                if (value := jsx.value_of(found[0], self._constants)) is not None:
                    is_shown = self._is_mdx or found[0][1:-1] in self._constants
                    return escape(value.replace("\n", " ")) if is_shown else found[0]
                return found[0] if re.fullmatch(r"\{[\w. ]++\}", found[0]) else "&#123;…}"
            case None | "ticks":  # inline code, an escape, an address, or a `<` that opens no tag
                return "&lt;" if found[0] == "<" else found[0].replace("\n", " ")
        return ""

    def _tag(self, tag: re.Match[str], template: str) -> str:
        """Return the HTML for a comment, an HTML tag or a component."""
        if tag["end"] is None:
            return ""
        name = tag["name"] or ""
        if not self._is_markup(tag):
            return "&lt;" + tag[0][1:]
        if name and not jsx.is_component(name):
            return jsx.as_html(tag, self._constants)
        return self._counted("".join(map(template.format, jsx.shown_by(tag, self._constants))))

    def _is_markup(self, tag: re.Match[str]) -> bool:
        """Whether a tag is markup. One that is never closed, such as <your-api-key>, is text."""
        name = (tag["name"] or "").lower()
        if name in _SWALLOWING and not tag["end"] and not tag["empty"]:
            # "Add the <script> tag" must not hide the rest of the page.
            inside, closing, _ = tag.string[tag.end() : tag.end() + 4000].partition(f"</{tag['name']}>")
            return bool(closing) and "```" not in inside
        return bool(tag["empty"]) or name in self._closed or name in _NEED_NO_CLOSING or "=" in tag[0]

    def _counted(self, html: str) -> str:
        self._room -= len(html)
        if self._room < 0:
            raise Unreadable("its constants repeat too much text")
        return html


def _fenced(found: re.Match[str]) -> str:
    code = re.sub(r"(?m)^(?: {4}|\t)", "", found["code"] or "")
    return f"~~~~~~~~\n{code}~~~~~~~~\n" if code else found[0]
