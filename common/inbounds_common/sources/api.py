"""A source that is a JSON API: one request to the operator's URL, and only the listed fields of its reply."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import anyio
import jmespath

from inbounds_common.addresses import is_loopback
from inbounds_common.contract.tools import Json
from inbounds_common.health import Finding
from inbounds_common.sources.settings import ApiSettings
from inbounds_common.sources.source import MAX_FETCHED, BadArgument, Fetched, NotFound
from inbounds_common.sources.templates import as_text, fill, in_path, is_one_segment
from inbounds_common.upstream.faults import SourceError, log, revealed, within
from inbounds_common.upstream.tokens import Tokens
from inbounds_common.upstream.web import Reply, Web

MAX_REPLY = 2_000_000  # bytes
REQUESTS_FOR_ONE = 16  # at once for one workspace, of the client's 100 connections
# 400 and 422 are how APIs answer an id of the wrong type, and 410 one that was deleted.
_NOT_FOUND = {400, 403, 404, 410, 422}


class ApiSource:
    def __init__(self, settings: ApiSettings, subject: str) -> None:
        self.fields = settings.fields
        self._settings = settings
        self._subject = subject
        self._web = Web(MAX_REPLY)
        credentials = settings.oauth or settings.login
        self._sender = Tokens(credentials, self._web) if credentials else self._web
        self._shares: WeakValueDictionary[str, anyio.Semaphore] = WeakValueDictionary()

    async def fetch(self, workspace: str, values: Json) -> Fetched:
        for name, value in values.items():
            if in_path(self._settings.url, name) and not is_one_segment(as_text(value)):
                raise BadArgument(
                    f"{name} cannot hold a slash or be only dots.", "Give it alone, not as a link."
                )
        if not all(map(is_one_segment, workspace.split("/"))):
            return Fetched([])
        reply = await self._ask(workspace, values)
        document = reply.json()
        found = (
            [document] if self._settings.rows is None else self._find("rows", self._settings.rows, document)
        )
        if not isinstance(found, list):
            raise SourceError(
                "The reply has no list where `rows` says.", "Set `rows` to the list's JMESPath."
            )
        rows = [
            {name: self._find(name, path, row) for name, path in self.fields.items()}
            for row in found[:MAX_FETCHED]
        ]
        return Fetched(rows, 'rel="next"' in reply.headers.get("link", ""))

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        made_up = {name: "0" if required else None for name, required in arguments.items()}
        detail = (
            "The API answers a request with made-up values. Only a real job can prove the path and fields."
        )
        findings = [Finding(self._subject, "ok", detail)]
        try:
            (await self._ask("0", made_up)).json()
        except NotFound as error:
            if error.is_a_page or (error.status != 404 and self._settings.rows is None):
                detail = (
                    f"The API answers HTTP {error.status} to made-up values, and not a JSON 404."
                    " If it does so for real ones, nothing can be read."
                )
                findings = [Finding(self._subject, "warning", detail, error.remedy)]
        url = urlsplit(revealed(self._settings.url))
        if url.scheme != "https" and not is_loopback(url.hostname):
            detail = "Records and credentials cross the network unencrypted."
            findings.append(Finding(self._subject, "warning", detail, "Use https:// in `url`."))
        return findings

    async def aclose(self) -> None:
        await self._web.aclose()

    async def _ask(self, workspace: str, values: Json) -> Reply:
        url = fill(revealed(self._settings.url), workspace, values)
        headers = {name: revealed(value) for name, value in self._settings.headers.items()}
        share = self._shares.setdefault(workspace, anyio.Semaphore(REQUESTS_FOR_ONE, fast_acquire=True))
        with within(self._settings.timeout_seconds):
            async with share:
                reply = await self._sender.send("The API", "GET", url, headers)
        if reply.status in _NOT_FOUND and not reply.rate_limited:
            is_json = reply.body is not None and reply.body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b'{["'
            raise NotFound(reply.status, is_a_page=not is_json)
        return reply

    def _find(self, name: str, path: str, document: object) -> Any:
        try:
            return jmespath.search(path, document)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:  # its text quotes the reply
            log.warning(
                "%s: the path of %s does not fit a reply (%s).", self._subject, name, type(error).__name__
            )
            return None
