"""A source that is a database: the operator's one query, run read-only and off the event loop."""

import os
import re
import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from inbounds_common.contract.tools import Json
from inbounds_common.errors import Finding, needs_extra
from inbounds_common.sources.drivers import BAD_URL, CONNECTIONS, Driver, SqliteDriver, Table, open_file
from inbounds_common.sources.queries import owners_only
from inbounds_common.sources.settings import SqlSettings
from inbounds_common.sources.source import MAX_FETCHED, Fetched, Unsuitable
from inbounds_common.sources.threads import Threads
from inbounds_common.upstream import SourceError, revealed, within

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
        self._threads = Threads(CONNECTIONS, _most_for_one(settings), when_idle=open_file.close)

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        with within(self._settings.timeout_seconds + GRACE):
            names, rows = await self._threads.run(workspace or "", lambda: self._select(workspace, values))
        columns = [name.lower() if name.lower() in self._required else name for name in names]
        counts = Counter(columns)
        if wrong := [name for name in dict.fromkeys([*self._required, *columns]) if counts[name] != 1]:
            raise SourceError(
                f"The query must yield exactly one column named {' and one named '.join(wrong)}.",
                f"Name the columns with `as`, as in `select … as {wrong[0]}`.",
            )
        self.fields = {name: name for name in columns}
        found = [dict(zip(columns, row, strict=True)) for row in rows]
        return Fetched(found[:MAX_FETCHED], more=len(found) > MAX_FETCHED)

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        """Check the source by running its query with every parameter null."""
        findings = [Finding(self._subject, "ok", "The query runs.")]
        nulls = dict.fromkeys(["workspace", *arguments])
        if (await self.fetch(None, nulls)).rows:
            detail = "The query returns rows when given no workspace."
            remedy = "Make it require `workspace_id = :workspace`, and put any `or` in brackets."
            findings.append(Finding(self._subject, "fault", detail, remedy))
        with within(self._settings.timeout_seconds + GRACE):
            return findings + await self._threads.run("", lambda: self._open().check(self._subject, nulls))

    async def aclose(self) -> None:
        self._threads.close()
        if self._driver:
            self._driver.close()

    def _select(self, workspace: str | None, values: Json) -> Table:
        driver, query, bound = self._open(), self._settings.query, {**values, "workspace": workspace}
        try:
            return driver.select(query, bound)
        except Unsuitable as error:
            # Asked for the owner alone, the database skips a column that it could not compute.
            owners: Sequence[Sequence[object]] = ()
            with suppress(Unsuitable):
                _, owners = driver.select(owners_only(query), bound)
            if any(str(owner) == workspace for (owner,) in owners):
                raise SourceError(
                    f"{error.cause} The row is there, but cannot be read.", error.remedy
                ) from None
            raise

    def _open(self) -> Driver:
        with self._opening:
            if self._driver is None:
                self._driver = _new_driver(self._settings, self._folder)
            return self._driver


def _new_driver(settings: SqlSettings, folder: Path) -> Driver:
    scheme = re.match(r"(\w+)[\w+]*://", revealed(settings.url))
    if not scheme:
        raise SourceError(*BAD_URL)
    is_postgres = scheme[1] in ("postgres", "postgresql")
    if settings.workspace_setting and not is_postgres:
        raise SourceError("Only PostgreSQL has row-level security.", "Remove `workspace_setting`.")
    try:
        if scheme[1] == "sqlite":
            return SqliteDriver(settings, folder)
        if is_postgres:
            from inbounds_common.sources.postgres import PostgresDriver

            return PostgresDriver(settings)
        from inbounds_common.sources.alchemy import AlchemyDriver

        return AlchemyDriver(settings)
    except ImportError:
        missing = needs_extra("postgres" if is_postgres else "sql", f"A {scheme[1]} source")
        raise SourceError(str(missing), "") from None


def _most_for_one(settings: SqlSettings) -> int:
    """Return how many queries a workspace may run at once: on SQLite, half the server's cores."""
    with suppress(SourceError):  # the first read reports it
        if revealed(settings.url).startswith("sqlite"):
            return max(1, (os.cpu_count() or 1) // 2)
    return CONNECTIONS
