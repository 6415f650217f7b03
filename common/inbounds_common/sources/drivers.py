"""The interface that runs a query on one kind of database, and its SQLite version. Threads share a driver."""

import re
import sqlite3
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote

from inbounds_common.errors import Finding
from inbounds_common.sources.settings import SqlSettings
from inbounds_common.sources.source import MAX_FETCHED
from inbounds_common.upstream import SourceError, revealed, too_slow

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


class _OpenFile(threading.local):
    """A thread's SQLite connection. Only queries that come back to back share it, since it hinders the file's owner."""

    connection: sqlite3.Connection | None = None
    version: object = None

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None


open_file = _OpenFile()


class SqliteDriver:
    def __init__(self, settings: SqlSettings, folder: Path) -> None:
        file = re.match(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]+)", revealed(settings.url))
        if not file:
            raise SourceError("`url` names no SQLite file.", _FIX_PATH)
        self._path = (folder / Path(unquote(file[1])).expanduser()).absolute()
        self._seconds = settings.timeout_seconds

    def select(self, query: str, values: Mapping[str, object]) -> Table:
        deadline = time.monotonic() + self._seconds
        try:
            db = self._connection()
            db.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            with closing(db.execute(query, dict(values))) as cursor:
                return [column[0] for column in cursor.description or ()], cursor.fetchmany(MAX_FETCHED + 1)
        except FileNotFoundError:
            raise SourceError(f"The file {self._path} does not exist.", _FIX_FILE) from None
        except OSError as error:
            raise SourceError(f"Cannot use {self._path}: {error.strerror}.", _FIX_PATH) from None
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", None):
                case sqlite3.SQLITE_INTERRUPT | sqlite3.SQLITE_BUSY:
                    raise too_slow(self._seconds) from None
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_NOTADB:
                    raise SourceError(f"Cannot use {self._path}: {error}.", _FIX_PATH) from None
            raise SourceError(f"SQLite said: {error}.", FIX_QUERY) from None

    def check(self, subject: str, values: Mapping[str, object]) -> list[Finding]:
        return []

    def close(self) -> None:
        pass

    def _connection(self) -> sqlite3.Connection:
        file = self._path.stat()
        version = file.st_ino, file.st_mtime_ns  # so that a replaced file is opened again
        if open_file.connection is None or open_file.version != version:
            open_file.close()
            open_file.connection = sqlite3.connect(f"{self._path.as_uri()}?mode=ro", self._seconds, uri=True)
            open_file.connection.text_factory = lambda data: data.decode(errors="replace")
            open_file.version = version
        return open_file.connection


def database_url(url: str) -> str:
    """Fill in the URL's variables. One that stands for the password alone may hold any @ or /."""
    return revealed(re.sub(r"(?<=:)\$\{\w+\}(?=@)", lambda match: quote(revealed(match[0]), ""), url))


def said_by_database(error: object, *passwords: str | None) -> str:
    said = str(error)
    for password in filter(None, passwords):
        said = said.replace(password, "***")
    return "The database said: " + said.partition("\n")[0][:300] + "."
