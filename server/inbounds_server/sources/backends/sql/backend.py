"""Run the query off the event loop, and give its rows by their columns' names."""

import os
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from inbounds_common.contract.tools import Json
from inbounds_common.health import Finding
from inbounds_common.upstream.faults import SourceError, revealed, within
from inbounds_server.sources.backends.exposure import who_sees
from inbounds_server.sources.backends.settings import SqlSettings
from inbounds_server.sources.backends.sql.queries import echoes_workspace
from inbounds_server.sources.backends.sql.reader import CONNECTIONS, Reader, Table
from inbounds_server.sources.backends.sql.sqlite import SqliteReader
from inbounds_server.sources.backends.sql.threads import Threads

GRACE = 4  # seconds past the query's timeout, for connecting, after which a database counts as hung


class SqlBackend:
    def __init__(self, settings: SqlSettings, folder: Path, table: str, required: Collection[str]) -> None:
        """`table` is what to call these settings in a message. The query must yield the `required` columns."""
        self._settings = settings
        self._folder = folder
        self._table = table
        self._required = required
        self._reader: Reader | None = None
        self._opening = threading.Lock()
        self._threads = Threads(CONNECTIONS, _most_for_one(settings), self._rest)

    async def select(self, workspace: str, values: Mapping[str, object]) -> list[Json]:
        """Whoever's rows they are. Raises `SourceError`."""
        table = await self._run(workspace, values)
        return [dict(zip(table.columns, row, strict=True)) for row in table.rows]

    async def check(self, subject: str, arguments: Collection[str]) -> list[Finding]:
        """Runs the query with every parameter null. Raises `SourceError`."""
        table = await self._run(None, dict.fromkeys(arguments))
        findings = [Finding(subject, "ok", "The query runs.")]
        findings += who_sees(subject, {name: name for name in table.columns})
        if table.rows:
            detail = "The query returns rows when given no workspace."
            remedy = "Make it require `workspace_id = :workspace`, and put any `or` in brackets."
            findings.append(Finding(subject, "fault", detail, remedy))
        if not self._open().confined:
            detail = "Read-only mode and the timeout are enforced on SQLite and PostgreSQL only."
            remedy = "Connect as a user who can only read, and give that user a statement timeout."
            findings.append(Finding(subject, "warning", detail, remedy))
        if echoes_workspace(self._settings.query):
            detail = "The query seems to select :workspace as workspace_id, so the owner check cannot fail."
            findings.append(Finding(subject, "warning", detail, "Select the row's own workspace column."))
        return findings

    async def aclose(self) -> None:
        self._threads.close()
        if self._reader:
            self._reader.close()

    async def _run(self, workspace: str | None, values: Mapping[str, object]) -> Table:
        bound = {**values, "workspace": workspace}
        with within(self._settings.timeout_seconds + GRACE):
            table = await self._threads.run(workspace or "", lambda: self._open().select(bound))
        columns = [name.lower() if name.lower() in self._required else name for name in table.columns]
        if wrong := [name for name in self._required if columns.count(name) != 1]:
            raise SourceError(
                f"The query must yield exactly one column named {' and one named '.join(wrong)}.",
                f"Name the columns with `as`, as in `select … as {wrong[0]}`.",
            )
        return Table(columns, table.rows)

    def _open(self) -> Reader:
        with self._opening:
            if self._reader is None:
                self._reader = self._new_reader()
            return self._reader

    def _new_reader(self) -> Reader:
        if _is_sqlite(self._settings):
            return SqliteReader(self._settings, self._folder, self._table)
        from inbounds_server.sources.backends.sql.remote import RemoteReader  # SQLAlchemy is slow to import

        return RemoteReader(self._settings, self._table)

    def _rest(self) -> None:
        if self._reader:
            self._reader.rest()


def _is_sqlite(settings: SqlSettings) -> bool:
    return revealed(settings.url).startswith("sqlite")


def _most_for_one(settings: SqlSettings) -> int:
    """SQLite computes on the server's own cores, so one workspace gets no more than half of those."""
    with suppress(SourceError):  # the first read reports it
        if _is_sqlite(settings):
            return max(1, (os.cpu_count() or 1) // 2)
    return CONNECTIONS
