"""The interface that runs a query on one kind of database, and its SQLite version. Threads share a driver."""

import re
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote

from inbounds_common.health import Finding
from inbounds_common.sources.settings import SqlSettings
from inbounds_common.sources.source import MAX_FETCHED
from inbounds_common.upstream.faults import SourceError, revealed, too_slow

CONNECTIONS = 8
FIX_QUERY = "Check `query`, and that the database user may read its tables."
FIX_URL = "Check `url`, and that the database is up."
BAD_URL = "`url` is not a database URL.", "Write it like postgresql://reader:${PASSWORD}@host/app."
_FIX_FILE = "Put the database there, or point `url` at where it is."
_FIX_PATH = "Write `url` as sqlite:///beside-the-config.db or sqlite:////absolute/path.db."

Table = tuple[Sequence[str], Sequence[Sequence[object]]]  # the columns' names, and the rows


class Driver(Protocol):
    def select(self, query: str, values: Mapping[str, object]) -> Table:
        """Run the query, blocking until it ends. Raises `SourceError`."""

    def check(self, subject: str, values: Mapping[str, object]) -> list[Finding]:
        """Return what `doctor` should report about this kind of database."""

    def close(self) -> None: ...


class SqliteDriver:
    """Opens the file for each query, since an open connection hinders its owner and misses a replaced file."""

    def __init__(self, settings: SqlSettings, folder: Path) -> None:
        file = re.match(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]+)", revealed(settings.url))
        if not file:
            raise SourceError("`url` names no SQLite file.", _FIX_PATH)
        self._path = (folder / Path(unquote(file[1])).expanduser()).absolute()
        self._seconds = settings.timeout_seconds

    def select(self, query: str, values: Mapping[str, object]) -> Table:
        deadline = time.monotonic() + self._seconds
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", self._seconds, uri=True)) as db:
                db.text_factory = lambda data: data.decode(errors="replace")
                db.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
                cursor = db.execute(query, dict(values))
                return [column[0] for column in cursor.description or ()], cursor.fetchmany(MAX_FETCHED + 1)
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", None):
                case sqlite3.SQLITE_INTERRUPT | sqlite3.SQLITE_BUSY:
                    raise too_slow(self._seconds) from None
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_NOTADB:
                    with suppress(OSError):  # its folder may be unreadable
                        if not self._path.exists():
                            raise SourceError(f"The file {self._path} does not exist.", _FIX_FILE) from None
                    raise SourceError(f"Cannot use {self._path}: {error}.", _FIX_PATH) from None
            raise SourceError(f"SQLite said: {error}.", FIX_QUERY) from None

    def check(self, subject: str, values: Mapping[str, object]) -> list[Finding]:
        return []

    def close(self) -> None:
        pass


def database_url(url: str) -> str:
    """Fill in the URL's variables. One that stands for the password alone may hold any @ or /."""
    return revealed(re.sub(r"(?<=:)\$\{\w+\}(?=@)", lambda match: quote(revealed(match[0]), ""), url))


def said_by_database(error: object, *passwords: str | None) -> str:
    said = str(error)
    for password in filter(None, passwords):
        said = said.replace(password, "***")
    return "The database said: " + said.partition("\n")[0][:300] + "."
