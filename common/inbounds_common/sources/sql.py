"""A source that is a database: the operator's one query, run read-only and off the event loop."""

import os
import re
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal, cast
from urllib.parse import quote

from pydantic import Field

from inbounds_common.contract.tools import Json
from inbounds_common.errors import Finding, needs_extra
from inbounds_common.sources import MAX_FETCHED, Fetched, Source, SourceSettings, Unsuitable, Use
from inbounds_common.sources.drivers import BAD_URL, AlchemyDriver, Driver, SqliteDriver
from inbounds_common.sources.queries import echoes_workspace, owners_only
from inbounds_common.sources.threads import Threads
from inbounds_common.upstream import SourceError, revealed

CONNECTIONS = 8
GRACE = 4  # seconds past the query's timeout, for connecting, after which a database counts as hung


class SqlSettings(SourceSettings):
    kind: Literal["sql"]
    """Read from a database."""
    url: str = Field(min_length=1)
    """Such as `sqlite:///jobs.db` or `postgresql://reader:${PASSWORD}@host/app`, or a SQLAlchemy URL."""
    query: str
    workspace_setting: str | None = Field(default=None, pattern=r"^\w+(\.\w+)+$")
    """A PostgreSQL setting, such as `app.workspace`, that holds the workspace for a row-level policy."""
    timeout_seconds: float = Field(default=5, gt=0, le=10)
    """How long the query may run before the database stops it."""

    def leak(self) -> str | None:
        if echoes_workspace(self.query):
            return (
                "The query gives :workspace back as workspace_id, so any customer's row would pass as the"
                " caller's. Select the row's own workspace column instead."
            )
        return None

    def source(self, use: Use) -> Source:
        return SqlSource(self, use)


class SqlSource(Source):
    def __init__(self, settings: SqlSettings, use: Use) -> None:
        self._settings, self._use = settings, use
        self._patience = settings.timeout_seconds + GRACE
        self._own = threading.local()  # each thread's driver
        is_a_file = False
        with suppress(SourceError):  # the first read reports it
            is_a_file = revealed(settings.url).startswith("sqlite")
        # SQLite's queries run on the server's own cores.
        share = max(1, (os.cpu_count() or 1) // 2) if is_a_file else CONNECTIONS
        self._threads = Threads(CONNECTIONS, share, at_end=self._close_driver)
        if is_a_file:  # which answers quickly, and hinders its owner while we have it open
            self._threads.quick_seconds, self._threads.idle_seconds = 0.002, 0.05

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        bound = {**values, "workspace": workspace}
        return await self._threads.run(workspace or "", lambda: self._select(bound), self._patience)

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        """Check the source by running its query with every parameter null."""
        subject, query, nulls = (
            self._use.subject,
            self._settings.query,
            dict.fromkeys(["workspace", *arguments]),
        )
        findings = [Finding(subject, "ok", "The query runs.")]
        if (await self.fetch(None, nulls)).rows:
            detail = "The query returns rows when given no workspace."
            remedy = "Make it require `workspace_id = :workspace`, and put any `or` in brackets."
            findings.append(Finding(subject, "fault", detail, remedy))
        return findings + await self._threads.run(
            "", lambda: self._driver().check(subject, query, nulls), self._patience
        )

    async def aclose(self) -> None:
        self._threads.close()

    def _select(self, bound: Json) -> Fetched:
        driver, query = self._driver(), self._settings.query
        try:
            names, rows = driver.select(query, bound)
        except Unsuitable as error:
            # Asked for the owner alone, the database skips a column that it could not compute.
            with suppress(Unsuitable):
                _, owners = driver.select(owners_only(query), bound)
                if any(str(owner) == bound["workspace"] for (owner,) in owners):
                    cause = f"{error.cause} The row is there, but cannot be read."
                    raise SourceError(cause, error.remedy) from None
            raise
        self.fields = fields = _fields(names, self._use.required)
        found = [dict(zip(fields, row, strict=True)) for row in rows[:MAX_FETCHED]]
        return Fetched(found, more=len(rows) > MAX_FETCHED)

    def _driver(self) -> Driver:
        if not hasattr(self._own, "driver"):
            self._own.driver = self._new_driver()
        return cast(Driver, self._own.driver)

    def _close_driver(self) -> None:
        if hasattr(self._own, "driver"):
            self._own.driver.close()

    def _new_driver(self) -> Driver:
        settings = self._settings
        # A variable that stands for the password alone may hold any @ or /.
        url = revealed(
            re.sub(r"(?<=:)\$\{\w+\}(?=@)", lambda name: quote(revealed(name[0]), ""), settings.url)
        )
        if not (scheme := re.match(r"(\w+)[\w+]*://", url)):
            raise SourceError(*BAD_URL)
        is_postgres = scheme[1] in ("postgres", "postgresql")
        if settings.workspace_setting and not is_postgres:
            raise SourceError("Only PostgreSQL has row-level security.", "Remove `workspace_setting`.")
        if scheme[1] == "sqlite":
            return SqliteDriver(url, self._use.folder, settings.timeout_seconds)
        try:
            if not is_postgres:
                return AlchemyDriver(url)
            from inbounds_common.sources.postgres import PostgresDriver
        except ImportError:
            missing = needs_extra("postgres" if is_postgres else "sql", f"A {scheme[1]} source")
            raise SourceError(str(missing), "") from None
        return PostgresDriver(url, settings.timeout_seconds, settings.workspace_setting)


@lru_cache
def _fields(names: tuple[str, ...], required: Collection[str]) -> dict[str, str]:
    """Name the fields after the query's columns, which must be distinct and include the required ones."""
    columns = [name.lower() if name.lower() in required else name for name in names]
    if wrong := [name for name in dict.fromkeys([*required, *columns]) if columns.count(name) != 1]:
        raise SourceError(
            f"The query must yield exactly one column named {' and one named '.join(wrong)}.",
            f"Name the columns with `as`, as in `select … as {wrong[0]}`.",
        )
    return {name: name for name in columns}
