"""Fetching a lookup's rows, whoever's they are, from a database or a JSON API."""

from dataclasses import dataclass
from pathlib import Path

from inbounds_common.contract.tools import Code, Failure, Json
from inbounds_common.health import Finding
from inbounds_common.upstream.faults import SourceError, log
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.backends.api import HttpBackend, fits_a_path
from inbounds_server.sources.backends.exposure import who_sees
from inbounds_server.sources.backends.sql.backend import SqlBackend
from inbounds_server.sources.backends.sql.reader import MAX_FETCHED, DataError
from inbounds_server.sources.backends.urls import as_text, in_path, is_one_segment
from inbounds_server.sources.lookups.settings import HttpLookup, SqlLookup


@dataclass(frozen=True)
class Fetched:
    rows: list[Json]
    more: bool = False  # the source has a next page


class SqlRows:
    def __init__(self, settings: SqlLookup, folder: Path, subject: str) -> None:
        self._settings = settings
        self._subject = subject
        self.backend = SqlBackend(settings, folder, f"the {subject}'s", ["workspace_id"])

    async def fetch(self, scope: Scope, values: Json) -> Fetched | Failure:
        try:
            return Fetched(await self.backend.select(scope.workspace, values))
        except DataError as error:
            if all(value is None for value in values.values()):
                raise
            log.warning("The %s: %s", self._subject, error)
            return Failure(
                Code.INVALID_ARGUMENT, "An argument does not seem to suit the source. Check its form."
            )

    async def check(self) -> list[Finding]:
        return await self.backend.check(self._subject, self._settings.arguments)


class HttpRows:
    def __init__(self, settings: HttpLookup, subject: str) -> None:
        self._settings = settings
        self._subject = subject
        self.backend = HttpBackend(settings, f"the {subject}'s")

    async def fetch(self, scope: Scope, values: Json) -> Fetched | Failure:
        for name, value in values.items():
            if in_path(self._settings.url, name) and not is_one_segment(as_text(value)):
                return Failure(Code.INVALID_ARGUMENT, f"{name} cannot hold a slash or be only dots.")
        if not fits_a_path(scope.workspace):
            return Fetched([])
        reply = await self.backend.get(scope.workspace, values)
        rows = self.backend.find("rows", self._settings.rows, reply.json())
        if not isinstance(rows, list):
            raise SourceError(
                "The reply has no list where `rows` says.", "Set `rows` to the list's JMESPath."
            )
        more = 'rel="next"' in reply.headers.get("link", "")
        return Fetched([self.backend.record_in(row) for row in rows[:MAX_FETCHED]], more)

    async def check(self) -> list[Finding]:
        made_up = {name: "0" if it.required else None for name, it in self._settings.arguments.items()}
        reply = await self.backend.get("0", made_up)
        if reply.rate_limited or reply.status not in (400, 403, 404, 422):  # as a made-up workspace may get
            reply.json()
        return [
            Finding(self._subject, "ok", f"The API answers HTTP {reply.status} for a made-up workspace."),
            *who_sees(self._subject, self._settings.fields),
            *self.backend.cautions(self._subject),
        ]
