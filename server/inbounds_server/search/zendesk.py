"""A Zendesk Help Center, read through its API."""

import hashlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import urljoin

from anyio import sleep
from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel, Field, ValidationError

from inbounds_common.errors import InboundsError
from inbounds_common.http import retry_after
from inbounds_common.upstream.faults import SourceError, within
from inbounds_common.upstream.settings import OAuth
from inbounds_common.upstream.tokens import Tokens
from inbounds_common.upstream.web import Web
from inbounds_server.search.passages import (
    LeftOut,
    Listed,
    Listing,
    Passage,
    followable,
    split_into_passages,
)
from inbounds_server.search.readers.html import blocks_of
from inbounds_server.search.settings import ZendeskSource

MAX_REPLY_BYTES = 100_000_000
MAX_WAIT_SECONDS = 120
SECONDS_A_PAGE = 60


class _Article(BaseModel):
    id: int | str
    title: str
    html_url: str = Field(pattern=r"^https?://[^\x00-\x1f]+$")
    body: str | None = None
    draft: bool = False
    label_names: list[str] | None = None
    user_segment_id: int | str | None = None
    user_segment_ids: list[int | str] | None = None


class _Meta(BaseModel):
    has_more: bool


class _Links(BaseModel):
    next: str | None = None


class _Articles(BaseModel):
    articles: list[_Article]
    meta: _Meta
    links: _Links = _Links()


def list_articles(source: ZendeskSource, *, tries: int) -> Iterator[Listed]:
    """Every published article. Only the whole list shows which were deleted or restricted."""
    web = Web(MAX_REPLY_BYTES)
    with start_blocking_portal() as portal:
        center = _HelpCenter(source, web, tries)
        try:
            for article in center.articles(lambda url: portal.call(center.page, url)):
                digest = hashlib.sha256(article.model_dump_json().encode()).hexdigest()
                restricted = article.user_segment_id is not None or bool(article.user_segment_ids)
                listing = Listing(str(article.id), digest, partial(_passages, article), restricted)
                yield LeftOut("marked as draft") if article.draft else listing
        finally:
            portal.call(web.aclose)


def _passages(article: _Article) -> list[Passage]:
    def link(href: str) -> str:
        try:
            return followable(urljoin(article.html_url, href))
        except ValueError:
            return ""

    blocks, labels = blocks_of(article.body or "", link), " ".join(article.label_names or ())
    return split_into_passages(blocks, title=article.title, url=article.html_url, keywords=labels)


class _HelpCenter:
    def __init__(self, source: ZendeskSource, web: Web, tries: int) -> None:
        self._source, self._tries, self._send = source, tries, web.send
        if source.client_id and source.client_secret:
            client = OAuth(
                token_url=f"{_origin(source.url)}/oauth/tokens",
                client_id=source.client_id,
                client_secret=source.client_secret,
                scope="hc:read",
                secret_in="json",
            )
            self._send = Tokens(client, web).send

    def articles(self, fetch: Callable[[str], _Articles]) -> Iterator[_Article]:
        origin = _origin(self._source.url)
        url = f"{origin}/api/v2/help_center/{self._source.locale.lower()}/articles?page[size]=100"
        seen = {url}
        while True:
            page = fetch(url)
            yield from page.articles
            if not page.meta.has_more:
                return
            url = page.links.next or url
            if not url.lower().startswith(f"{origin.lower()}/"):
                raise self._fault("links its next page to another site. Set `url` to its zendesk.com address")
            if url in seen:
                raise self._fault("says that there are more articles, but links to no new page. Try again")
            seen.add(url)

    async def page(self, url: str) -> _Articles:
        tried = 0
        while True:
            tried += 1
            wait, may_pass = 2.0 ** (tried - 1), True
            try:
                with within(SECONDS_A_PAGE):
                    reply = await self._send("It", "GET", url, {})
                may_pass = reply.rate_limited or reply.status >= 500
                wait = asked if (asked := retry_after(reply.headers)) is not None else wait
                if reply.status >= 300:
                    raise SourceError(_problem(reply.status), "")
                return _Articles.model_validate(reply.json())
            except ValidationError:
                raise self._fault("did not answer as the Zendesk API does. Check `url`") from None
            except SourceError as error:
                refused = re.search(r"HTTP 40[013]|environment variable", error.cause)  # when signing in
                if refused or not may_pass or tried >= self._tries or wait > MAX_WAIT_SECONDS:
                    remedy = "Check `client_id` and `client_secret`." if refused else error.remedy
                    raise self._fault(f"could not be read. {error.cause} {remedy}".rstrip(" .")) from None
            await sleep(wait)

    def _fault(self, problem: str) -> InboundsError:
        return InboundsError(f"Zendesk at {self._source.url} {problem}.")


def _origin(url: str) -> str:
    return urljoin(url, "/").removesuffix("/")


def _problem(status: int) -> str:
    if status in (400, 401, 403):
        return (
            f"It answered {status}. Check `client_id` and `client_secret`, and that they may read articles."
        )
    if status == 429 or status >= 500:
        return f"It answered {status}. It is busy or down; try again later."
    return f"It answered {status}. Check `url` and `locale`; redirects are not followed."
