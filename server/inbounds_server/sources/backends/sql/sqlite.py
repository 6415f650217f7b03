"""A query on a SQLite file. SQLAlchemy would add only its import time here."""

import re
import sqlite3
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from inbounds_common.upstream.faults import SourceError, revealed, too_slow
from inbounds_server.sources.backends.settings import SqlSettings
from inbounds_server.sources.backends.sql.reader import MAX_FETCHED, MEND_QUERY, Table

_MEND_URL = "Write {} url as sqlite:///beside-the-config.db or sqlite:////absolute/path.db."


class _Kept(threading.local):
    connection: sqlite3.Connection | None = None
    file_version: tuple[int, int] | None = None


class SqliteReader:
    confined = True

    def __init__(self, settings: SqlSettings, folder: Path, table: str) -> None:
        file = re.match(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]+)", revealed(settings.url))
        if not file:
            raise SourceError(f"{table} url names no SQLite file.", _MEND_URL.format(table))
        self._table = table
        self._path = (folder / Path(unquote(file[1])).expanduser()).absolute()
        self._uri = f"{self._path.as_uri()}?mode=ro"
        self._query = settings.query
        self._seconds = settings.timeout_seconds
        self._kept = _Kept()

    def select(self, values: Mapping[str, object]) -> Table:
        deadline = time.monotonic() + self._seconds
        try:
            connection = self._connection()
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            with closing(connection.execute(self._query, dict(values))) as cursor:
                return Table(
                    [column[0] for column in cursor.description or ()], cursor.fetchmany(MAX_FETCHED)
                )
        except OSError as error:
            raise SourceError(
                f"Cannot use {self._path}: {error.strerror}.", _MEND_URL.format(self._table)
            ) from None
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", None):
                case sqlite3.SQLITE_INTERRUPT | sqlite3.SQLITE_BUSY:
                    raise too_slow(self._seconds) from None
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_NOTADB:
                    raise SourceError(
                        f"Cannot use {self._path}: {error}.", _MEND_URL.format(self._table)
                    ) from None
            raise SourceError(f"SQLite said: {error}.", MEND_QUERY.format(self._table)) from None

    def rest(self) -> None:
        """Only reads that come back to back share a connection: an open one hinders the file's owner."""
        if self._kept.connection:
            self._kept.connection.close()
        self._kept.connection = None

    def close(self) -> None:
        pass

    def _connection(self) -> sqlite3.Connection:
        kept, file = self._kept, self._path.stat()
        version = file.st_ino, file.st_mtime_ns
        if kept.connection is None or kept.file_version != version:  # or it would read a file since replaced
            self.rest()
            kept.connection = sqlite3.connect(self._uri, timeout=self._seconds, uri=True)
            kept.connection.text_factory = lambda data: data.decode(errors="replace")
            kept.file_version = version
        return kept.connection
