"""One GET of the operator's URL, and only the listed fields of its reply."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import anyio
import jmespath

from inbounds_common.addresses import is_loopback
from inbounds_common.contract.tools import Json
from inbounds_common.health import Finding
from inbounds_common.upstream.faults import log, revealed, within
from inbounds_common.upstream.tokens import Tokens
from inbounds_common.upstream.web import Reply, Web
from inbounds_server.sources.backends.settings import HttpSettings
from inbounds_server.sources.backends.urls import fill, is_one_segment

MAX_REPLY = 2_000_000  # bytes
REQUESTS_FOR_ONE = 16  # at once for one workspace, of the client's 100 connections


class HttpBackend:
    def __init__(self, settings: HttpSettings, table: str) -> None:
        """`table` is what to call these settings in a message, such as `[jobs]`."""
        self._settings = settings
        self._table = table
        self._web = Web(MAX_REPLY)
        credentials = settings.oauth or settings.login
        self._sender = Tokens(credentials, self._web) if credentials else self._web
        self._shares: WeakValueDictionary[str, anyio.Semaphore] = WeakValueDictionary()

    async def get(self, workspace: str, values: Mapping[str, object]) -> Reply:
        """Raises `SourceError`. Ask `fits_a_path` first."""
        url = fill(revealed(self._settings.url), workspace, values)
        headers = {name: revealed(value) for name, value in self._settings.headers.items()}
        with within(self._settings.timeout_seconds):
            async with self._shares.setdefault(
                workspace, anyio.Semaphore(REQUESTS_FOR_ONE, fast_acquire=True)
            ):
                return await self._sender.send("The API", "GET", url, headers)

    def record_in(self, document: object) -> Json:
        return {name: self.find(name, path, document) for name, path in self._settings.fields.items()}

    def find(self, name: str, path: str, document: object) -> Any:
        try:
            return jmespath.search(path, document)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:  # its text quotes the reply
            log.warning(
                "In %s, the path of %s does not fit a reply (%s).", self._table, name, type(error).__name__
            )
            return None

    def cautions(self, subject: str) -> list[Finding]:
        url = urlsplit(revealed(self._settings.url))
        if url.scheme == "https" or is_loopback(url.hostname):
            return []
        detail = "Records and credentials cross the network unencrypted."
        return [Finding(subject, "warning", detail, f"Use https:// in {self._table} url.")]

    async def aclose(self) -> None:
        await self._web.aclose()


def fits_a_path(workspace: str) -> bool:
    return all(map(is_one_segment, workspace.split("/")))
