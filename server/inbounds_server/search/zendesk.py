"""Read a Zendesk Help Center through its API."""

import hashlib
from collections.abc import Iterator
from functools import partial
from urllib.parse import urljoin

from pydantic import AliasPath, BaseModel, Field, ValidationError

from inbounds_common.errors import InboundsError
from inbounds_common.upstream import OAuth, SourceError
from inbounds_server.search.passages import Document, LeftOut, Listed, Listing, Passage, passages_of, resolved
from inbounds_server.search.readers.html import blocks_of
from inbounds_server.search.settings import ZendeskSource
from inbounds_server.search.site import Download, downloads

MAX_REPLY_BYTES = 100_000_000


class _Article(BaseModel):
    id: int | str
    title: str
    html_url: str = Field(pattern=r"^https?://[^\x00-\x1f]+$")
    body: str | None = None
    draft: bool = False
    label_names: list[str] | None = None
    user_segment_id: int | str | None = None
    user_segment_ids: list[int | str] | None = None


class _Articles(BaseModel):
    articles: list[_Article]
    has_more: bool = Field(validation_alias=AliasPath("meta", "has_more"))
    next: str | None = Field(default=None, validation_alias=AliasPath("links", "next"))


def list_articles(source: ZendeskSource, tries: int) -> Iterator[Listed]:
    """List every published article. Only the whole list shows which were deleted or restricted."""
    origin, client = urljoin(source.url, "/").removesuffix("/"), None
    if source.client_id and source.client_secret:
        client = OAuth(
            token_url=f"{origin}/oauth/tokens",
            client_id=source.client_id,
            client_secret=source.client_secret,
            scope="hc:read",
            secret_in="json",
        )
    with downloads(MAX_REPLY_BYTES, tries, client) as download:
        try:
            for article in _articles(download, origin, source):
                digest = hashlib.sha256(article.model_dump_json().encode()).hexdigest()
                has_segment = article.user_segment_id is not None or article.user_segment_ids
                restricted = "Zendesk shows it only to some users" if has_segment else ""
                listing = Listing(str(article.id), digest, partial(_passages, article), restricted)
                yield LeftOut("marked as draft") if article.draft else listing
        except SourceError as error:
            raise InboundsError(f"Zendesk at {source.url} could not be read. {error}") from None


def _articles(download: Download, origin: str, source: ZendeskSource) -> Iterator[_Article]:
    url = f"{origin}/api/v2/help_center/{source.locale.lower()}/articles?page[size]=100"
    seen = {url}
    while True:
        page = _page(download, url, source)
        yield from page.articles
        if not page.has_more:
            return
        url = page.next or url
        if not url.lower().startswith(f"{origin.lower()}/"):
            raise SourceError(
                "It links its next page to another site.", "Set `url` to its zendesk.com address."
            )
        if url in seen:
            raise SourceError("It says that there are more articles, but links to no new page.", "Try again.")
        seen.add(url)


def _page(download: Download, url: str, source: ZendeskSource) -> _Articles:
    credential = "Check `client_id` and `client_secret`, and that they may read articles."
    try:
        reply = download(url, {}, 0).result()
    except SourceError as error:  # signing in may be what failed
        raise SourceError(str(error), credential if source.client_id else "") from None
    if reply.status >= 300:
        is_denied = reply.status in (400, 401, 403)
        remedy = credential if is_denied else "Check `url` and `locale`; redirects are not followed."
        raise SourceError(f"It answered {reply.status}.", remedy)
    try:
        return _Articles.model_validate(reply.json())
    except ValidationError:
        raise SourceError("It did not answer as the Zendesk API does.", "Check `url`.") from None


def _passages(article: _Article) -> list[Passage]:
    blocks = blocks_of(article.body or "", partial(resolved, article.html_url))
    labels = {"tags": " ".join(article.label_names or ())}
    return passages_of(Document(blocks, article.title), str(article.id), article.html_url, labels)
