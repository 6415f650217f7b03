"""A help page's HTML, without the site around it. Markdown and Zendesk articles come through here too."""

import re
from collections.abc import Callable
from urllib.parse import quote

import webencodings

from inbounds_common.html import text as html_text
from inbounds_common.html.tags import HEADINGS, BadHtml, Element
from inbounds_common.text import one_line
from inbounds_server.search.passages import MAX_TITLE, Block, Code, Document, Heading, Unreadable

# From a link as the page has it to where it leads, or to "" if that is not known.
Links = Callable[[str], str]

_CHARSET = re.compile(rb"""<meta[^<>]{0,200}charset\s*=\s*["']?([\w:.-]{1,40})""", re.IGNORECASE)
_CONTROLS = frozenset(("headerlink", "hash-link", "linenos", "viewcode-link"))


def charset_of(content: bytes) -> str:
    """Return the charset that a page declares. Like a browser, this takes a claim of UTF-16 for a mistake."""
    declared = _CHARSET.search(content, 0, 4096)
    encoding = declared and webencodings.lookup(declared[1].decode())
    return str(encoding.name) if encoding and not encoding.name.startswith("utf-") else "utf-8"


def read_html(html: str, links: Links) -> Document:
    page = _read(html, links, lambda element: _is_unseen(element) or _is_around_the_article(element))
    article = page.blocks if page.main is None else page.main
    title = next((block.text for block in (*article, *page.blocks) if block.tag == "h1"), page.title)
    keywords = " ".join(page.meta.get(name, "") for name in ("description", "keywords"))
    return Document(_as_blocks(article), title, keywords)


def blocks_of(html: str, links: Links) -> list[Block]:
    return _as_blocks(_read(html, links, _is_unseen).blocks)


def _read(html: str, links: Links, hides: Callable[[Element], bool]) -> html_text.Page:
    def link(href: str, words: str) -> str:
        address = links(href) if href and words else ""
        return f" ({address})" if address and address.removeprefix("mailto:").rstrip("/") not in words else ""

    try:
        return html_text.read_page(html, hides=hides, link=link)
    except BadHtml as error:
        raise Unreadable(f"i{str(error)[1:-1]}; split it") from None


def _is_unseen(element: Element) -> bool:
    attributes = element.attributes
    if element.tag in ("nav", "noscript") or (element.tag == "button" and element.parent in ("pre", "code")):
        return True
    if element.parent == "svg":  # a drawing's labels make no sentence
        return True
    if not attributes or attributes.get("role") == "tabpanel" or attributes.get("hidden") == "until-found":
        return False
    return (
        html_text.is_hidden(element)
        or attributes.get("aria-hidden") == "true"
        or attributes.get("role") == "navigation"
        or not _CONTROLS.isdisjoint(attributes.get("class", "").split())
    )


def _is_around_the_article(element: Element) -> bool:
    return (
        element.tag == "footer"
        or (element.tag in ("header", "aside") and element.parent in ("", "html", "body"))
        or element.attributes.get("role") in ("banner", "contentinfo")
    )


def _as_blocks(found: list[html_text.Block]) -> list[Block]:
    blocks: list[Block] = []
    for block in found:
        if block.tag == "pre":
            blocks.append(Code(block.text))
        elif text := block.text if block.text.isprintable() else one_line(block.text):
            is_heading = block.tag in HEADINGS
            blocks.append(
                Heading(int(block.tag[1]), text, quote(block.anchor[:MAX_TITLE], errors="replace"))
                if is_heading
                else text
            )
    return blocks
