"""A source that is a JSON API: one request to the operator's URL, and only the listed fields of its reply."""

import re
import uuid
from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

import anyio
import jmespath

from inbounds_common.contract.tools import Json
from inbounds_common.errors import Finding
from inbounds_common.sources.settings import ApiSettings
from inbounds_common.sources.source import MAX_FETCHED, BadArgument, Fetched, NotFound
from inbounds_common.sources.templates import as_text, fill, fill_body, in_path, is_one_segment
from inbounds_common.upstream import Reply, SourceError, Tokens, Web, log, revealed, within

MAX_REPLY = 2_000_000  # bytes
REQUESTS_FOR_ONE = 16  # at once for one workspace, of the client's 100 connections
# 400 and 422 are how APIs answer an id of the wrong type, and 410 one that was deleted.
_NOT_FOUND = {400, 403, 404, 410, 422}
_INDEXES_THE_REPLY = re.compile(r"(?:^|[(@])\s*\[")  # as `[0].id` does
_GRAPHQL_NOT_FOUND = {"NOT_FOUND", "FORBIDDEN", "BAD_USER_INPUT"}


class ApiSource:
    def __init__(self, settings: ApiSettings, subject: str) -> None:
        self.fields = settings.fields
        self._settings = settings
        self._subject = subject
        self._web = Web(MAX_REPLY)
        credentials = settings.oauth or settings.login
        self._sender = Tokens(credentials, self._web) if credentials else self._web
        self._shares: WeakValueDictionary[str, anyio.Semaphore] = WeakValueDictionary()

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        for name, value in values.items():
            if in_path(self._settings.url, name) and (value is None or not is_one_segment(as_text(value))):
                raise BadArgument(
                    f"{name} cannot hold a slash or be only dots.", "Give it alone, not as a link."
                )
        if (
            workspace
            and "workspace}" in self._settings.url
            and not all(map(is_one_segment, workspace.split("/")))
        ):
            return Fetched([])
        reply = await self._ask(workspace or "", values)
        found = self._document_in(reply)
        if self._settings.rows is not None:
            found = self._find("rows", self._settings.rows, found)
            if found is None:
                raise NotFound("The reply has nothing where `rows` says.")
            if not isinstance(found, list | dict):
                raise SourceError("The reply has no list where `rows` says.", "Set `rows` to its JMESPath.")
        # Without `rows`, a reply is one row, unless it is a list that the fields do not index themselves.
        is_one = self._settings.rows is None and any(map(_INDEXES_THE_REPLY.search, self.fields.values()))
        if found != [] and (is_one or not isinstance(found, list)):
            found = [found]
        rows = [
            {name: self._find(name, path, row) for name, path in self.fields.items()}
            for row in found[:MAX_FETCHED]
        ]
        return Fetched(rows, more=len(found) > MAX_FETCHED or 'rel="next"' in reply.headers.get("link", ""))

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        """Ask with made-up values. An API that refuses a number for its form may take a UUID."""
        for value in ("0", str(uuid.uuid4())):
            made_up = {name: value if required else None for name, required in arguments.items()}
            try:
                self._document_in(await self._ask("0", made_up))
            except NotFound as error:
                is_doubtful = error.status not in (200, 404) and "job_id" in arguments
                if error.is_a_page or is_doubtful:
                    detail = (
                        f"The API answers HTTP {error.status} to made-up values, where a 404 in JSON was expected."
                        " If it does so for real ones, nothing can be read."
                    )
                    doubt = Finding(self._subject, "warning", detail, error.remedy)
                    continue
            detail = (
                "The API answers. Only a real job can prove the path and fields: run `inbounds selftest`."
            )
            return [Finding(self._subject, "ok", detail)]
        return [doubt]

    async def aclose(self) -> None:
        await self._web.aclose()

    async def _ask(self, workspace: str, values: Json) -> Reply:
        settings = self._settings
        url = fill(revealed(settings.url), workspace, values)
        headers = {name: revealed(value) for name, value in settings.headers.items()}
        body = None if settings.body is None else fill_body(settings.body, {**values, "workspace": workspace})
        share = self._shares.setdefault(workspace, anyio.Semaphore(REQUESTS_FOR_ONE, fast_acquire=True))
        with within(settings.timeout_seconds):
            async with share:
                return await self._sender.send("The API", settings.method, url, headers, json=body)

    def _document_in(self, reply: Reply) -> Any:
        if reply.status in _NOT_FOUND and not reply.rate_limited:
            is_json = reply.body is not None and reply.body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b'{["'
            raise NotFound(f"The API answered HTTP {reply.status}.", reply.status, is_a_page=not is_json)
        document = reply.json()
        if self._settings.is_graphql and isinstance(document, dict) and document.get("errors"):
            # GraphQL reports every fault with HTTP 200, and puts null where the data would be.
            codes = self._find("errors", "errors[].not_null(extensions.code, type, 'none')", document) or [""]
            if all(str(code).upper() in _GRAPHQL_NOT_FOUND for code in codes):
                raise NotFound("The GraphQL API found nothing that we may read.")
            raise SourceError("The GraphQL API answered with errors.", "Try the query in its own console.")
        return document

    def _find(self, name: str, path: str, document: object) -> Any:
        try:
            return jmespath.search(path, document)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:  # its text quotes the reply
            log.warning(
                "%s: the path of %s does not fit a reply (%s).", self._subject, name, type(error).__name__
            )
            return None
