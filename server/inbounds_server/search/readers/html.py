"""Read a help page's HTML without the site around it. Markdown and Zendesk articles use this too."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote

from inbounds_common import html
from inbounds_common.html_tags import HEADINGS, BadHtml, Element, read_tags
from inbounds_common.text import one_line
from inbounds_server.search.access import Fields, field_name
from inbounds_server.search.passages import MAX_TITLE, Block, Code, Document, Heading, Unreadable

# Turns a link as written into the address that it leads to, or "" if that is not known.
Links = Callable[[str], str]

_REFRESH = re.compile(r"""(?i)\s*+0\s*+;\s*+url=["']?([^"']++)""")
# these are for search engines, and restrict nothing
_ABOUT_THE_FIRM = ("owner", "organization", "classification", "category")
_MARKS = ("class", "audience", "data-audience", "data-visibility", "data-mc-conditions")
_FOR_STAFF = re.compile(r"(?i)(?<![\w-])(?:internal|staff|agents?(?=-only))(?:-only|-note)?(?![\w-])")
_CONTROLS = frozenset(("headerlink", "hash-link", "header-anchor", "lang", "linenos", "viewcode-link"))
# The classes and ids of what surrounds a page's own text. Some sites give a menu's to what holds the text too.
_NAMED = (
    r"(?!(?:has|no|with|is|not|show|hide)[-_])(?:[a-z]++[-_]++){0,2}(?:%s)"
    r"(?:[-_]*+(?:list|area|section|thread|container|wrapper|body|overview|\d++))?(?:_\w*__[\w-]++)?"
)
_COMMENTS = re.compile(_NAMED % "comments?|disqus|giscus|pagesection|page-metadata")
_MENUS = re.compile(
    _NAMED
    % (
        "(?:sphinx)?sidebar|navbar|breadcrumbs?|pagination|toc|footer|feedback|masthead|cookie-banner|votes"
        "|(?:related|recent|similar)[-_]*+(?:articles|posts|pages|content)|article-relatives"
    )
)
_OPENS_COMMENTS = re.compile(r"(?i)\d+ (?:comments?)|comments \(\d+\)|leave a reply")
_OPENS_RELATED = re.compile(r"(?i)(?:related|similar|recommended|recently viewed) (?:articles|posts):?")
_HIDDEN = frozenset(("hidden", "hide", "is-hidden", "u-hidden", "d-none", "invisible"))
# As in `hidden md:block` and `d-none d-lg-flex`, which hide text only on a phone.
_SHOWN_WHEN_WIDE = re.compile(
    r"\b(?:sm|md|lg|2?x?xl)[:-](?:block|flex|grid|inline|table|contents|visible|not-sr)"
)
_FOR_SCREEN_READERS = re.compile(
    r"(?i)(?<![\w:-])(?:sr-only|visually-?hidden|screen-reader-(?:text|only))(?!\w)"
)


@dataclass
class Outline:
    """What a page says about itself and about other pages."""

    fields: Fields = field(default_factory=dict)
    links: list[str] = field(default_factory=list)
    base: str = ""  # what its links are relative to
    canonical: str = ""
    has_scripts: bool = False
    has_headings: bool = False


def outline_of(markup: str) -> Outline:
    outline = Outline(has_scripts="<script" in markup)
    with _within_limits():
        for part in read_tags(markup):
            if isinstance(part, str) or part.ended:
                continue
            said = part.attributes
            if part.tag == "a" and "href" in said:
                outline.links.append(said["href"])
            elif part.tag == "base":
                outline.base = said.get("href", "")
            elif part.tag == "link" and said.get("rel", "").lower() == "canonical":
                outline.canonical = said.get("href", "")
            elif part.tag == "meta" and (target := _REFRESH.match(said.get("content", ""))):
                outline.canonical = outline.canonical or target[1]
            elif part.tag == "meta" and (name := field_name(said.get("name", ""))) not in _ABOUT_THE_FIRM:
                outline.fields[name] = f"{outline.fields.get(name, '')} {said.get('content', '')}".strip()
            outline.has_headings |= part.tag in HEADINGS
    return outline


def read_html(markup: str, links: Links) -> Document:
    page = _read(markup, links, partial(_is_around_the_article, (_COMMENTS, _MENUS)))
    has_article = page.main is not None or any(block.tag == "h1" for block in page.blocks)
    if not has_article and re.search("<(main|h1)", markup):  # it was inside what is named like a menu
        page = _read(markup, links, partial(_is_around_the_article, (_COMMENTS,)))
    article = page.main or page.blocks
    titles = [number for number, block in enumerate(page.blocks) if block.tag == "h1"]
    if len(titles) == 1 and (own := next((span for span in page.articles if titles[0] in span), None)):
        inside = page.blocks[titles[0] : own.stop]
        article = inside if len(inside) > 1 and len(own) <= len(article) else article
    title = next((block.text for block in (*article, *page.blocks) if block.tag == "h1"), page.title)
    return Document(_as_blocks(_own_text(article)), title)


def _own_text(article: list[html.Block]) -> Iterator[html.Block]:
    """Leave out readers' comments and lists of related articles that only a heading marks as such."""
    related = ""  # the tag of such a list's heading, until one of the same rank or higher ends it
    for block in article:
        if block.tag in HEADINGS[1:] and _OPENS_COMMENTS.fullmatch(block.text):
            return
        if block.tag in HEADINGS and (not related or block.tag <= related):
            related = block.tag if block.tag != "h1" and _OPENS_RELATED.fullmatch(block.text) else ""
        if not related:
            yield block


def blocks_of(markup: str, links: Links) -> list[Block]:
    return _as_blocks(_read(markup, links, _is_unseen).blocks)


def _read(markup: str, links: Links, hides: Callable[[Element], bool]) -> html.Page:
    def link(href: str, words: str) -> str:
        address = links(href) if href and words else ""
        return f" ({address})" if address and address.removeprefix("mailto:").rstrip("/") not in words else ""

    with _within_limits():
        return html.read_page(markup, hides=hides, link=link)


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        yield
    except BadHtml as error:
        raise Unreadable(f"i{str(error)[1:-1]}; split it") from None


def _is_unseen(element: Element) -> bool:
    attributes = element.attributes
    if element.tag in ("nav", "noscript") or (element.tag == "button" and element.parent in ("pre", "code")):
        return True
    if element.parent == "svg":  # a drawing's labels make no sentence
        return True
    if (
        attributes
        and element.tag != "a"
        and _FOR_STAFF.search(" ".join(attributes.get(k, "") for k in _MARKS))
    ):
        return True  # but Sphinx calls a link within the site `internal`
    if not attributes or attributes.get("role") == "tabpanel" or attributes.get("hidden") == "until-found":
        return False
    return (
        html.is_hidden(element)
        or attributes.get("aria-hidden") == "true"
        or attributes.get("role") == "navigation"
        or _is_hidden_by_class(attributes.get("class", ""), element.parent)
    )


def _is_hidden_by_class(classes: str, parent: str) -> bool:
    names = classes.split()
    # In a table's cell, the text for screen readers says what an icon means.
    is_only_spoken = parent not in ("td", "th") and _FOR_SCREEN_READERS.search(classes)
    if (is_only_spoken or not _HIDDEN.isdisjoint(names)) and not _SHOWN_WHEN_WIDE.search(classes):
        return True
    return not _CONTROLS.isdisjoint(names)


def _is_around_the_article(patterns: tuple[re.Pattern[str], ...], element: Element) -> bool:
    tag, attributes = element.tag, element.attributes
    if tag in ("footer", "dialog") or (tag in ("header", "aside") and element.parent in ("", "html", "body")):
        return True
    if _is_unseen(element) or attributes.get("role") in ("banner", "contentinfo", "search", "dialog"):
        return True
    if tag not in ("div", "section", "aside", "article", "ul", "ol", "li", "form") or not attributes:
        return False
    names = f"{attributes.get('class', '')} {attributes.get('itemprop', '')}".lower().split()
    # A section of the page itself can be about comments, and then has that id.
    if "section" not in names and (tag, element.parent) != ("section", "section"):
        names.append(attributes.get("id", "").lower())
    return any(pattern.fullmatch(name) for name in names for pattern in patterns)


def _as_blocks(found: Iterable[html.Block]) -> list[Block]:
    blocks: list[Block] = []
    for block in found:
        if block.tag == "pre":
            blocks.append(Code(block.text))
        elif text := block.text if block.text.isprintable() else one_line(block.text):
            anchor = block.anchor and quote(block.anchor[:MAX_TITLE], errors="replace")
            blocks.append(Heading(int(block.tag[1]), text, anchor) if block.tag in HEADINGS else text)
    return blocks
