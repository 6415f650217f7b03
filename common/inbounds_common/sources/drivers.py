"""Run a source's query on SQLite, or on any other database through SQLAlchemy."""

import re
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from inbounds_common.errors import Finding
from inbounds_common.sources import MAX_FETCHED, Unsuitable
from inbounds_common.sources.queries import for_sqlalchemy
from inbounds_common.upstream import SourceError, too_slow

FIX_QUERY = "Check `query`, and that the database user may read its tables."
FIX_URL = "Check `url`, and that the database is up."
BAD_URL = "`url` is not a database URL.", "Write it like postgresql://reader:${PASSWORD}@host/app."
_FIX_FILE = "Put the database there, or point `url` at where it is."
_FIX_PATH = "Write `url` as sqlite:///beside-the-config.db or sqlite:////absolute/path.db."

Table = tuple[tuple[str, ...], Sequence[Sequence[object]]]  # the columns' names, and the rows


class Driver(ABC):
    """One thread's connection, which is made again whenever it is lost."""

    @abstractmethod
    def select(self, query: str, values: Mapping[str, object]) -> Table:
        """Run the query, blocking until it ends. Raises `SourceError`."""

    def check(self, subject: str, query: str, values: Mapping[str, object]) -> list[Finding]:
        """Return what `doctor` should report about this kind of database."""
        return []

    @abstractmethod
    def close(self) -> None: ...


class SqliteDriver(Driver):
    def __init__(self, url: str, folder: Path, seconds: float) -> None:
        if not (file := re.match(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]+)", url)):
            raise SourceError("`url` names no SQLite file.", _FIX_PATH)
        self._path = folder / Path(unquote(file[1])).expanduser()
        self._seconds = seconds
        self._db: sqlite3.Connection | None = None
        self._version = (0, 0)

    def select(self, query: str, values: Mapping[str, object]) -> Table:
        deadline = time.monotonic() + self._seconds
        try:
            db = self._connection()
            db.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            with closing(db.execute(query, values)) as cursor:
                names = tuple(column[0] for column in cursor.description or ())
                return names, cursor.fetchmany(MAX_FETCHED + 1)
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

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _connection(self) -> sqlite3.Connection:
        file = self._path.stat()
        version = file.st_ino, file.st_mtime_ns  # so that a replaced file is opened again
        if self._db is None or self._version != version:
            self.close()
            self._db = sqlite3.connect(f"{self._path.as_uri()}?mode=ro", self._seconds, uri=True)
            self._db.text_factory = lambda data: data.decode(errors="replace")
            self._version = version
        return self._db


class AlchemyDriver(Driver):
    def __init__(self, url: str) -> None:
        from sqlalchemy import create_engine, exc, make_url

        try:
            self._url = make_url(url)
        except (exc.ArgumentError, ValueError):
            raise SourceError(*BAD_URL) from None
        if "@" in (self._url.host or ""):  # the driver would quote half the password as a host
            raise SourceError(*BAD_URL)
        try:
            self._engine = create_engine(self._url, pool_size=1, pool_pre_ping=True)
        except (ImportError, exc.ArgumentError):
            remedy = "Install SQLAlchemy's driver for it beside inbounds."
            raise SourceError(f"There is no driver for {self._url.drivername}.", remedy) from None

    def select(self, query: str, values: Mapping[str, object]) -> Table:
        from sqlalchemy import exc, text

        remedy = FIX_URL
        try:
            with self._engine.connect() as connection:  # leaving rolls back: nothing is ever committed
                remedy = FIX_QUERY
                with connection.execute(text(for_sqlalchemy(query)), values) as result:
                    return tuple(result.keys()), result.fetchmany(MAX_FETCHED + 1)
        except exc.DataError as error:  # its text may quote a foreign row
            raise Unsuitable(f"The query met {type(error.orig).__name__}.", remedy) from None
        except exc.DBAPIError as error:
            passwords = self._url.password, *self._url.normalized_query.get("password", ())
            raise SourceError(said_by_database(error.orig, *passwords), remedy) from None
        except exc.SQLAlchemyError as error:
            raise SourceError(f"The query failed with {type(error).__name__}.", remedy) from None

    def check(self, subject: str, query: str, values: Mapping[str, object]) -> list[Finding]:
        detail = "Read-only mode and the timeout are enforced on SQLite and PostgreSQL only."
        remedy = "Connect as a user who can only read, and give that user a statement timeout."
        return [Finding(subject, "warning", detail, remedy)]

    def close(self) -> None:
        self._engine.dispose()


def said_by_database(error: object, *passwords: str | None) -> str:
    said = str(error)
    for password in filter(None, passwords):
        said = said.replace(password, "***")
    return "The database said: " + said.partition("\n")[0][:300] + "."
