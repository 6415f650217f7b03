"""Download from a docs source on the web, and try again when it is busy or the connection breaks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from anyio import sleep
from anyio.from_thread import BlockingPortal, start_blocking_portal

from inbounds_common.http import retry_after
from inbounds_common.upstream import OAuth, Reply, SourceError, Tokens, Web, within

MAX_WAIT_SECONDS = 120
SECONDS_A_REQUEST = 60


class Downloader:
    """A blocking wrapper of our HTTP client, for use by a sync. It follows no redirect."""

    def __init__(self, portal: BlockingPortal, sender: Web | Tokens, tries: int) -> None:
        self._portal, self._sender, self._tries = portal, sender, tries

    def get(self, url: str, headers: Mapping[str, str] = {}) -> Reply:
        reply = self.get_all([(url, headers)])[0]
        if isinstance(reply, SourceError):
            raise reply
        return reply

    def get_all(self, requests: Sequence[tuple[str, Mapping[str, str]]]) -> list[Reply | SourceError]:
        """Send the requests side by side. A source that stays busy or down gives a `SourceError`."""
        started = [self._portal.start_task_soon(self._get, *request) for request in requests]
        return [request.result() for request in started]

    def pause(self, seconds: float) -> None:
        self._portal.call(sleep, seconds)

    async def _get(self, url: str, headers: Mapping[str, str]) -> Reply | SourceError:
        tried = 0
        while True:
            asked, tried = None, tried + 1
            try:
                with within(SECONDS_A_REQUEST):
                    reply = await self._sender.send("It", "GET", url, dict(headers))
                if not (reply.rate_limited or reply.status >= 500):
                    return reply
                asked = retry_after(reply.headers)
                fault = SourceError(f"It answered {reply.status}.", "It is busy or down; try again later.")
            except SourceError as error:
                fault = error
            wait = 2 ** (tried - 1) if asked is None else asked
            if tried >= self._tries or wait > MAX_WAIT_SECONDS:
                return fault
            await sleep(wait)


@contextmanager
def open_downloader(max_bytes: int, tries: int, client: OAuth | None = None) -> Iterator[Downloader]:
    web = Web(max_bytes)
    with start_blocking_portal() as portal:
        try:
            yield Downloader(portal, Tokens(client, web) if client else web, tries)
        finally:
            portal.call(web.aclose)
