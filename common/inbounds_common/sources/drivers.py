"""What runs a query on one make of database, and how SQLite does it. Drivers block, and threads share them."""

import re
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from inbounds_common.sources.settings import SqlSettings
from inbounds_common.sources.source import MAX_FETCHED
from inbounds_common.upstream.faults import SourceError, revealed, too_slow

CONNECTIONS = 8
FIX_QUERY = "Check `query`, and that the database user may read its tables."
_FIX_PATH = "Write `url` as sqlite:///beside-the-config.db or sqlite:////absolute/path.db."

Table = tuple[Sequence[str], Sequence[Sequence[object]]]  # the columns' names, and the rows


class Driver(Protocol):
    confined: bool  # whether read-only mode and the timeout are enforced

    def select(self, values: Mapping[str, object]) -> Table:
        """Raises `SourceError`."""

    def close(self) -> None: ...


class SqliteDriver:
    """Opens the file for each query, since an open connection hinders its owner and misses a replaced file."""

    confined = True

    def __init__(self, settings: SqlSettings, folder: Path) -> None:
        file = re.match(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]+)", revealed(settings.url))
        if not file:
            raise SourceError("`url` names no SQLite file.", _FIX_PATH)
        self._path = (folder / Path(unquote(file[1])).expanduser()).absolute()
        self._query = settings.query
        self._seconds = settings.timeout_seconds

    def select(self, values: Mapping[str, object]) -> Table:
        deadline = time.monotonic() + self._seconds
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", self._seconds, uri=True)) as db:
                db.text_factory = lambda data: data.decode(errors="replace")
                db.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
                cursor = db.execute(self._query, dict(values))
                return [column[0] for column in cursor.description or ()], cursor.fetchmany(MAX_FETCHED)
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", None):
                case sqlite3.SQLITE_INTERRUPT | sqlite3.SQLITE_BUSY:
                    raise too_slow(self._seconds) from None
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_NOTADB:
                    raise SourceError(f"Cannot use {self._path}: {error}.", _FIX_PATH) from None
            raise SourceError(f"SQLite said: {error}.", FIX_QUERY) from None

    def close(self) -> None:
        pass
