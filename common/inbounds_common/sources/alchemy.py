"""Run a source's query on any other database, through SQLAlchemy."""

from collections.abc import Mapping

from sqlalchemy import create_engine, exc, make_url, text

from inbounds_common.errors import Finding
from inbounds_common.sources.drivers import (
    BAD_URL,
    CONNECTIONS,
    FIX_QUERY,
    FIX_URL,
    Table,
    database_url,
    said_by_database,
)
from inbounds_common.sources.queries import for_sqlalchemy
from inbounds_common.sources.settings import SqlSettings
from inbounds_common.sources.source import MAX_FETCHED, Unsuitable
from inbounds_common.upstream import SourceError


class AlchemyDriver:
    def __init__(self, settings: SqlSettings) -> None:
        try:
            self._url = make_url(database_url(settings.url))
        except (exc.ArgumentError, ValueError):
            raise SourceError(*BAD_URL) from None
        if "@" in (self._url.host or ""):  # the driver would quote half the password as a host
            raise SourceError(*BAD_URL)
        try:
            self._engine = create_engine(self._url, pool_size=CONNECTIONS, pool_pre_ping=True)
        except (ImportError, exc.ArgumentError):
            remedy = "Install SQLAlchemy's driver for it beside inbounds."
            raise SourceError(f"There is no driver for {self._url.drivername}.", remedy) from None

    def select(self, query: str, values: Mapping[str, object]) -> Table:
        remedy = FIX_URL
        try:
            with self._engine.connect() as connection:  # leaving rolls back: nothing is ever committed
                remedy = FIX_QUERY
                with connection.execute(text(for_sqlalchemy(query)), values) as result:
                    return list(result.keys()), result.fetchmany(MAX_FETCHED + 1)
        except exc.DataError as error:  # its text may quote a foreign row
            raise Unsuitable(f"The query met {type(error.orig).__name__}.", remedy) from None
        except exc.DBAPIError as error:
            passwords = self._url.password, *self._url.normalized_query.get("password", ())
            raise SourceError(said_by_database(error.orig, *passwords), remedy) from None
        except exc.SQLAlchemyError as error:
            raise SourceError(f"The query failed with {type(error).__name__}.", remedy) from None

    def check(self, subject: str, values: Mapping[str, object]) -> list[Finding]:
        detail = "Read-only mode and the timeout are enforced on SQLite and PostgreSQL only."
        remedy = "Connect as a user who can only read, and give that user a statement timeout."
        return [Finding(subject, "warning", detail, remedy)]

    def close(self) -> None:
        self._engine.dispose()
