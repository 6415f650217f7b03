"""Crawl a published docs site, and read it as its visitors see it."""

import hashlib
import html
import json
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from urllib.parse import quote, unquote, urljoin, urlsplit

from anyio import sleep
from anyio.from_thread import start_blocking_portal
from protego import Protego

from inbounds_common.errors import InboundsError
from inbounds_common.html_tags import declared_charset
from inbounds_common.http import retry_after
from inbounds_common.text import decode
from inbounds_common.upstream import OAuth, Reply, SourceError, Tokens, Web, within
from inbounds_server.search import access
from inbounds_server.search.access import suffix_of
from inbounds_server.search.passages import (
    LeftOut,
    Listed,
    Listing,
    Passage,
    Progress,
    Skipped,
    Unreadable,
    passages_of,
    resolved,
)
from inbounds_server.search.paths import other_versions
from inbounds_server.search.readers.documents import read_document
from inbounds_server.search.readers.html import Outline, outline_of
from inbounds_server.search.readers.markdown import front_matter
from inbounds_server.search.readers.templates import without_templates
from inbounds_server.search.settings import MANUALS, MAX_MANUAL_BYTES, DocsSource, SiteSource, matcher

MAX_ADDRESSES = 20_000
MAX_TOTAL_BYTES = 2_000_000_000
MAX_SITEMAPS = 200
MAX_FAILURES = 10  # pages that do not answer, before the site counts as down
MAX_CRAWL_DELAY = 30  # seconds
MAX_WAIT = 120  # seconds before trying again
SECONDS_A_REQUEST = 60
AT_ONCE = 4

_NARROW = "Give a longer `url`, or add `exclude`."
_AGENT = "inbounds"
_HEADERS = {"Accept": "text/html, */*;q=0.5", "Accept-Encoding": "gzip"}
_SITEMAPS = ("sitemap.xml", "sitemap.xml.gz", "sitemap_index.xml", "sitemap-index.xml")
_ODD_PATH = re.compile(r"(^|/)\.\.?(/|$)|//|[\\\x00-\x1f]")  # a server might read it as a path outside
_LOCATION = re.compile(r"<loc>\s*+(?:<!\[CDATA\[)?([^<\]\s]++)")
# Not .js or .json, since /guides/next.js is a page.
_NO_PAGE = re.compile(
    r"(?i)\.(png|jpe?g|gif|svg|webp|avif|ico|xml|zip|gz|tgz|mp[34]|webm|woff2?|csv|xlsx?|exe|dmg)$"
    r"|(^|/)(_sources|_static|_modules|_print|cdn-cgi)/|(^|/)(genindex[\w-]*|py-modindex|search|404|print)\.html$"
)


# Starts a request, given its address, its headers and the seconds to wait first. It follows no redirect.
Download = Callable[[str, dict[str, str], float], futures.Future[Reply]]


@contextmanager
def downloads(max_bytes: int, tries: int, client: OAuth | None = None) -> Iterator[Download]:
    """Let a sync download side by side. A source that stays busy or down gives a `SourceError`."""
    web = Web(max_bytes)
    sender = Tokens(client, web) if client else web

    async def get(url: str, headers: dict[str, str], wait: float) -> Reply:
        for tried in range(tries):
            await sleep(wait)
            asked = None
            try:
                with within(SECONDS_A_REQUEST):
                    reply = await sender.send("It", "GET", url, headers)
                if not (reply.rate_limited or reply.status >= 500):
                    return reply
                asked = retry_after(reply.headers)
                fault = SourceError(f"It answered {reply.status}.", "It is busy or down; try again later.")
            except SourceError as error:
                fault = error
            if (wait := 2**tried if asked is None else asked) > MAX_WAIT:
                break
        raise fault

    with start_blocking_portal() as portal:
        try:
            yield partial(portal.start_task_soon, get)
        finally:
            portal.call(web.aclose)


@dataclass
class _Visit:
    """What is stored with a page, so that the next sync need not download it unless it has changed."""

    url: str
    digest: str
    content: str  # the same for two addresses of one text
    restricted: str
    validators: dict[str, str]
    links: list[str] | None  # kept only for a site that has no list of its pages


def list_site(
    source: SiteSource, sources: Sequence[DocsSource], memos: Mapping[str, str], progress: Progress
) -> Iterator[Listed]:
    """List the site's pages. `memos` are those of the pages that the index already has."""
    with downloads(MAX_MANUAL_BYTES, tries=3) as download:
        yield from _Crawl(source, sources, memos, download).listed(progress)


def check_site(source: SiteSource) -> None:
    """Raise if the site does not answer."""
    with downloads(MAX_MANUAL_BYTES, tries=1) as download:
        _Crawl(source, [], {}, download)  # it begins with robots.txt


class _Crawl:
    def __init__(
        self, source: SiteSource, sources: Sequence[DocsSource], memos: Mapping[str, str], download: Download
    ) -> None:
        self._source, self._download = source, download
        self._root = urlsplit(f"{source.url}/")
        self._excluded = matcher(source.exclude)
        # A part of the site that is a source of its own is left to it, since it may have other readers.
        self._foreign = tuple(
            f"{inner.name}/" for inner in sources if source.location in inner.location.parents
        )
        self._before = {name: _Visit(**json.loads(memo)) for name, memo in memos.items()}
        self._queue: deque[tuple[str, ...]] = deque()  # an address, then others to try if it has no page
        self._seen: set[str] = set()
        self._pages: dict[str, tuple[_Visit, list[Passage]]] = {}
        self._others: list[Listed] = []
        self._failures: list[SourceError] = []
        self._hint = ""  # the likeliest reason, should there be no pages
        self._bytes, self._follows_links = 0, False
        self._robots = Protego.parse(self._file(urljoin(source.url, "/robots.txt")))

    def listed(self, progress: Progress) -> Iterator[Listed]:
        listed = self._from_sitemaps() or self._from_llms_txt()
        replaced = other_versions(self._name(addresses[0]) or "" for addresses in listed)
        for addresses in listed:
            if self._name(addresses[0]) in replaced:
                self._others.append(LeftOut("of another version"))
            else:
                self._add(*addresses)
        self._visit_all(progress)
        if not self._pages:
            self._follows_links = True
            self._add(f"{self._source.url}/", self._source.url)
            self._visit_all(progress)
        if self._failures and 2 * len(self._failures) >= len(self._pages):
            raise self._fault(f"could not be read. {self._failures[0]}")
        if not self._pages:
            raise self._fault(f"has no pages that can be read. {self._hint or 'Check `url`.'}")
        yield from self._others
        replaced, contents = other_versions(self._pages), set()
        for name in sorted(self._pages, key=lambda name: (len(name), name)):
            visit, passages = self._pages[name]
            if name in replaced or visit.content in contents:
                yield LeftOut("of another version" if name in replaced else "copies of other pages")
            else:
                contents.add(visit.content)
                yield Listing(name, visit.digest, passages.copy, visit.restricted, json.dumps(asdict(visit)))

    def _from_sitemaps(self) -> list[tuple[str, ...]]:
        usual = (url for name in _SITEMAPS for url in self._places_for(name))
        read: set[str] = set()
        for first in ([*self._robots.sitemaps], *([url] for url in usual)):
            pages, waiting = [], deque(first)
            while waiting:
                if (url := self._on_site(waiting.popleft())) is None or url in read:
                    continue
                read.add(url)
                if len(read) > MAX_SITEMAPS:
                    raise self._fault(f"has over {MAX_SITEMAPS} sitemaps.")
                xml = self._file(url)
                found = [resolved(url, html.unescape(address)) for address in _LOCATION.findall(xml)]
                if "<sitemapindex" in xml:
                    waiting += found
                else:
                    pages += [address for address in found if self._name(address)]
            if pages:
                return [(address,) for address in pages]
        return []

    def _from_llms_txt(self) -> list[tuple[str, ...]]:
        """List the pages in llms.txt, each before the Markdown copy that it often links to."""
        for url in self._places_for("llms.txt"):
            links = (resolved(url, link) for link in re.findall(r"\]\(([^\s()]++)", self._file(url)))
            if pages := [(link.removesuffix(".md"), link) for link in links if self._name(link)]:
                return [tuple(dict.fromkeys(addresses)) for addresses in pages]
        return []

    def _places_for(self, file: str) -> list[str]:
        return list(dict.fromkeys((f"{self._source.url}/{file}", urljoin(self._source.url, f"/{file}"))))

    def _file(self, url: str) -> str:
        """Return the text of robots.txt, llms.txt or a sitemap, or "" if the site has no such file."""
        try:
            reply = self._download(url, _HEADERS, 0).result()
            for _ in range(5):
                if not (target := self._on_site(_redirect(url, reply))):
                    break
                reply = self._download(url := target, _HEADERS, 0).result()
            content = self._counted(reply) if reply.status == 200 else b""
            if content.startswith(b"\x1f\x8b"):
                content = zlib.decompressobj(31).decompress(content, MAX_MANUAL_BYTES)
        except (SourceError, zlib.error) as error:
            raise self._fault(f"could not be read at {url}. {error}") from None
        return decode(content, errors="replace")

    def _on_site(self, address: str) -> str | None:
        """Return the address as it is asked for, or None if it is on another site."""
        try:
            parts = urlsplit(address)
        except ValueError:
            return None
        if parts.netloc.lower() != self._root.netloc.lower() or parts.scheme not in (
            "http",
            self._root.scheme,
        ):
            return None
        path = quote(parts.path or "/", safe="/%:@!$&*+,;=", errors="replace")
        return self._root._replace(path=path, query=parts.query).geturl()

    def _name(self, address: str) -> str | None:
        """Return a page's path under the source's address, or None if it is not under it."""
        parts = urlsplit(self._on_site(address) or "")
        path, root = unquote(parts.path), unquote(self._root.path)
        if not path or not f"{path}/".startswith(root) or _ODD_PATH.search(path):
            return None
        name = re.sub(r"(^|/)(index(\.html?)?)?$|\.html?$", "", path[len(root) :]) or "index"
        return f"{name}?{parts.query}" if parts.query else name

    def _add(self, *addresses: str) -> None:
        url, name = self._on_site(addresses[0]), self._name(addresses[0])
        if url is None or name is None or url in self._seen or name in self._pages or _NO_PAGE.search(url):
            return
        self._seen.add(url)
        if len(self._seen) > MAX_ADDRESSES:
            raise self._fault(f"has over {MAX_ADDRESSES:,} addresses. {_NARROW}")
        if self._excluded(name) or self._excluded(unquote(url.removeprefix(self._root.geturl())) + "/"):
            self._others.append(LeftOut("excluded"))
        elif not self._robots.can_fetch(url, _AGENT):
            self._others.append(LeftOut("forbidden by robots.txt"))
            self._hint = f"Its robots.txt must allow the agent `{_AGENT}`."
        elif not f"{self._source.url}/{name}/".startswith(self._foreign):
            self._queue.append((url, *addresses[1:]))

    def _visit_all(self, progress: Progress) -> None:
        delay = min(self._robots.crawl_delay(_AGENT) or 0, MAX_CRAWL_DELAY)
        while self._queue:
            progress(f"Downloading {self._source.url}", len(self._seen) - len(self._queue), len(self._seen))
            batch = [self._queue.popleft() for _ in range(min(1 if delay else AT_ONCE, len(self._queue)))]
            replies = [self._download(url, _HEADERS | self._validators(url), delay) for url, *_ in batch]
            futures.wait(replies)
            for (url, *others), reply in zip(batch, replies, strict=True):
                name = self._name(url) or ""
                try:
                    self._take(name, url, reply)
                except Unreadable as error:
                    if others:
                        self._add(*others)
                    else:
                        self._others.append(Skipped(name, str(error)))

    def _validators(self, url: str) -> dict[str, str]:
        before = self._before.get(self._name(url) or "")
        is_enough = before and before.url == url and (before.links is not None or not self._follows_links)
        return before.validators if before and is_enough else {}

    def _take(self, name: str, url: str, download: futures.Future[Reply]) -> None:
        try:
            reply = download.result()
        except SourceError as error:
            self._failures.append(error)
            if len(self._failures) >= MAX_FAILURES:
                raise self._fault(f"could not be read. {error}") from None
            if name not in self._before:
                raise Unreadable(f"it did not answer ({error.cause.rstrip('.')})") from None
            self._others.append(Skipped(name, "it did not answer, so its old text stays in the index"))
            reply = None
        if reply is None or (reply.status == 304 and name in self._before):
            self._pages[name] = self._before[name], []
            self._follow(self._before[name].links)
        elif target := _redirect(url, reply):
            if self._name(target) is None:
                self._hint = f"{url} redirects to {target.partition('?')[0]}. Is that the right `url`?"
                raise Unreadable("it redirects to a page that is not under `url`")
            self._add(target)
        elif reply.status != 200:
            self._hint = self._hint or f"{url} answered {reply.status}. Is `url` right, with no sign-in?"
            raise Unreadable(f"it answered {reply.status}")
        elif left_out := self._read(name, url, reply):
            self._others.append(left_out)

    def _read(self, name: str, url: str, reply: Reply) -> Listed | None:
        """Keep a page, or return why it is left out."""
        if (content := reply.body) is None:
            raise Unreadable(f"it is larger than {MAX_MANUAL_BYTES // 10**6} MB")
        self._counted(reply)
        suffix, text, outline = _page_in(url, reply)
        robots = f"{outline.fields.get('robots', '')} {reply.headers.get('x-robots-tag', '')}".lower()
        links, link_to = None, partial(resolved, resolved(url, outline.base) or url)
        if self._follows_links:
            found = (link_to(link).partition("?")[0].partition("#")[0] for link in outline.links)
            links = [] if "nofollow" in robots else list(filter(self._name, dict.fromkeys(found)))
        self._follow(links)
        canonical = resolved(url, outline.canonical) if outline.canonical else url
        if canonical and self._name(canonical) != name:
            self._add(canonical)
            self._hint = f"{url} says that its real address is {canonical}. If so, set `url` to that site."
            return LeftOut("copies of other pages")
        fields = outline.fields | {"robots": robots}
        if refusal := access.why_not_indexed(name, fields, self._source):
            self._hint = "Its pages are marked `noindex`, or as private."
            return refusal
        document = read_document(suffix, text, lambda: content, fields, link_to, self._source)
        passages = passages_of(document, name, url, fields)
        if outline.has_scripts and not outline.has_headings and sum(len(p.text) for p in passages) < 100:
            self._hint = 'It draws its text by script. Index its files with kind = "folder".'
            raise Unreadable("it draws its text by script, which is not run")
        if not passages:
            raise Unreadable("it has no text")
        asking = {
            "If-None-Match": reply.headers.get("etag"),
            "If-Modified-Since": reply.headers.get("last-modified"),
        }
        visit = _Visit(
            url,
            digest=_digest(passages),
            content=_digest([document.title, *(passage.text for passage in passages)]),
            restricted=access.why_for_staff(name, fields, self._source),
            validators={key: value for key, value in asking.items() if value and value.isascii()},
            links=links,
        )
        self._pages[name] = visit, passages
        return None

    def _follow(self, links: list[str] | None) -> None:
        for link in links if links and self._follows_links else ():
            self._add(link)

    def _counted(self, reply: Reply) -> bytes:
        self._bytes += len(reply.body or b"")
        if self._bytes > MAX_TOTAL_BYTES:
            raise self._fault(f"has over {MAX_TOTAL_BYTES / 10**9:g} GB. {_NARROW}")
        return reply.body or b""

    def _fault(self, problem: str) -> InboundsError:
        return InboundsError(f"The site {self._source.url} {problem}")


def _page_in(url: str, reply: Reply) -> tuple[str, str, Outline]:
    """Return the suffix of a page's format, its text, and what it says about itself."""
    kind, content = reply.headers.get("content-type", "text/html").lower(), reply.body or b""
    suffix = ".pdf" if "/pdf" in kind else suffix_of(urlsplit(url).path)
    if suffix in MANUALS and "html" not in kind.partition(".")[0]:
        return suffix, "", Outline()
    text = decode(content, declared_charset(content, kind) or "utf-8", errors="replace")
    if "html" in kind:
        return ".html", text, outline_of(text)
    if suffix == ".md" or "markdown" in kind:
        fields, text = front_matter(text)
        return ".md", without_templates(text, "markdown")[0], Outline(fields)
    if kind.startswith("text/plain"):
        return ".txt", text, Outline()
    raise Unreadable("it is not HTML, Markdown, text, PDF or DOCX")


def _redirect(url: str, reply: Reply) -> str:
    is_redirect = 300 <= reply.status < 400 and "location" in reply.headers
    return resolved(url, reply.headers["location"]) if is_redirect else ""


def _digest(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()
