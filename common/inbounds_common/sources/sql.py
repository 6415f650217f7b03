"""A source that is a database: the operator's one query, run read-only and off the event loop."""

import os
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from inbounds_common.contract.tools import Json
from inbounds_common.health import Finding
from inbounds_common.sources.drivers import CONNECTIONS, Driver, SqliteDriver
from inbounds_common.sources.queries import echoes_workspace
from inbounds_common.sources.settings import SqlSettings
from inbounds_common.sources.source import Fetched
from inbounds_common.sources.threads import Threads
from inbounds_common.upstream.faults import SourceError, revealed, within

GRACE = 4  # seconds past the query's timeout, for connecting, after which a database counts as hung


class SqlSource:
    def __init__(self, settings: SqlSettings, folder: Path, subject: str, required: Collection[str]) -> None:
        self.fields: Mapping[str, str] = {}
        self._settings = settings
        self._folder = folder
        self._subject = subject
        self._required = required
        self._driver: Driver | None = None
        self._opening = threading.Lock()
        self._threads = Threads(CONNECTIONS, _most_for_one(settings))

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        bound = {**values, "workspace": workspace}
        with within(self._settings.timeout_seconds + GRACE):
            names, rows = await self._threads.run(workspace or "", lambda: self._open().select(bound))
        columns = [name.lower() if name.lower() in self._required else name for name in names]
        if wrong := [name for name in self._required if columns.count(name) != 1]:
            raise SourceError(
                f"The query must yield exactly one column named {' and one named '.join(wrong)}.",
                f"Name the columns with `as`, as in `select … as {wrong[0]}`.",
            )
        self.fields = {name: name for name in columns}
        return Fetched([dict(zip(columns, row, strict=True)) for row in rows])

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        """Run the query with every parameter null."""
        findings = [Finding(self._subject, "ok", "The query runs.")]
        if (await self.fetch(None, dict.fromkeys(arguments))).rows:
            detail = "The query returns rows when given no workspace."
            remedy = "Make it require `workspace_id = :workspace`, and put any `or` in brackets."
            findings.append(Finding(self._subject, "fault", detail, remedy))
        if not self._open().confined:
            detail = "Read-only mode and the timeout are enforced on SQLite and PostgreSQL only."
            remedy = "Connect as a user who can only read, and give that user a statement timeout."
            findings.append(Finding(self._subject, "warning", detail, remedy))
        if echoes_workspace(self._settings.query):
            detail = "The query seems to select :workspace as workspace_id, so the owner check cannot fail."
            findings.append(
                Finding(self._subject, "warning", detail, "Select the row's own workspace column.")
            )
        return findings

    async def aclose(self) -> None:
        self._threads.close()
        if self._driver:
            self._driver.close()

    def _open(self) -> Driver:
        with self._opening:
            if self._driver is None:
                self._driver = self._new_driver()
            return self._driver

    def _new_driver(self) -> Driver:
        if _is_sqlite(self._settings):
            return SqliteDriver(self._settings, self._folder)
        from inbounds_common.sources.remote import RemoteDriver  # SQLAlchemy is slow to import

        return RemoteDriver(self._settings)


def _is_sqlite(settings: SqlSettings) -> bool:
    return revealed(settings.url).startswith("sqlite")


def _most_for_one(settings: SqlSettings) -> int:
    """SQLite computes on the server's own cores, so one workspace gets no more than half of those."""
    with suppress(SourceError):  # the first read reports it
        if _is_sqlite(settings):
            return max(1, (os.cpu_count() or 1) // 2)
    return CONNECTIONS
