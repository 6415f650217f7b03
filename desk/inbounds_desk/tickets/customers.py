"""Ask the firm's own system which workspaces belong to a help desk's organisation."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import anyio
from cachetools import TTLCache

from inbounds_client.settings.desk import CUSTOMER_FIELDS, CustomerSource
from inbounds_common.errors import InboundsError
from inbounds_common.sources import open_source
from inbounds_common.sources.source import BadArgument, Fetched, NotFound, Unsuitable
from inbounds_common.upstream.faults import SourceError
from inbounds_desk.tickets.records import organization_id

FRESH_SECONDS = 10  # so that a batch of tickets does not ask once for each


class Customers:
    def __init__(self, settings: CustomerSource) -> None:
        self._settings = settings
        self._found: TTLCache[str | None, list[tuple[str, str]]] = TTLCache(10_000, FRESH_SECONDS)
        self._asking = threading.Lock()

    def pairs(self, organization: str | None) -> list[tuple[str, str]]:
        """Each (organisation, workspace) of this organisation, or for None of all that the source lists.

        It blocks. An organisation that was not found is asked for again, so a new customer is known at once."""
        with self._asking:
            if found := self._found.get(organization):
                return found
            with ThreadPoolExecutor(1) as thread:  # the caller's thread may already run an event loop
                fetched = thread.submit(anyio.run, self._fetch, organization).result()
            if not all(name in row for row in fetched.rows for name in CUSTOMER_FIELDS):
                raise InboundsError(
                    "[tickets.lookup] must give organization_id and workspace_id in each row."
                )
            rows = [[row[name] for name in CUSTOMER_FIELDS] for row in fetched.rows]
            pairs = [(organization_id(str(a)), str(b)) for a, b in rows if a is not None and b is not None]
            if organization is not None:
                if fetched.more:  # half a list could bind a ticket to the wrong one of two workspaces
                    raise InboundsError(
                        "[tickets.lookup] gave too many rows. Make it filter by organization_id."
                    )
                pairs = [pair for pair in pairs if pair[0] == organization]
            self._found[organization] = pairs
            return pairs

    async def _fetch(self, organization: str | None) -> Fetched:
        async with aclosing(
            open_source(self._settings, self._settings.folder, "[tickets.lookup]", CUSTOMER_FIELDS)
        ) as it:
            try:
                return await it.fetch(None, {"organization_id": organization})
            except (NotFound, Unsuitable, BadArgument):
                return Fetched([])
            except SourceError as error:
                raise InboundsError(f"[tickets.lookup] cannot be read. {error}") from None
