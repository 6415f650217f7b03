"""Markdown and MDX, by way of HTML."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import quote

import pyromark

from inbounds_server.search.pages import MAX_TITLE, Block, Heading
from inbounds_server.search.readers.dialects import INLINE, to_commonmark
from inbounds_server.search.readers.document import Document
from inbounds_server.search.readers.html import Links, blocks_of

# From a heading's text, and how many earlier headings came to the same anchor, to its own.
Anchors = Callable[[str, int], str]

_PARSER = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH)
_ATTRIBUTES = re.compile(r"\{(?::| ?[.#]| ?[\w-]++=)([^{}]*+)\}$")
_OWN_ANCHOR = re.compile(r"[{: ]#([^\s}]++)")


def read_markdown(
    body: str, about: dict[str, str], links: Links, anchors: Anchors, *, is_mdx: bool
) -> Document:
    html = _PARSER.html(to_commonmark(body, about, is_mdx=is_mdx)).replace(INLINE, "")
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
