"""A query on a database server, through SQLAlchemy."""

import math
import re
from collections.abc import Mapping
from urllib.parse import quote

from sqlalchemy import URL, create_engine, exc, make_url, text

from inbounds_common.sources.drivers import CONNECTIONS, FIX_QUERY, Table
from inbounds_common.sources.queries import for_sqlalchemy, with_null_tests
from inbounds_common.sources.settings import SqlSettings
from inbounds_common.sources.source import MAX_FETCHED, Unsuitable
from inbounds_common.upstream.faults import SourceError, revealed, too_slow

_QUERY_CANCELED = "57014"
# Without these, a network that drops packets would hold every connection for hours.
_NOTICE_DEAD_NETWORK = {"keepalives_idle": 15, "tcp_user_timeout": 15_000}


class RemoteDriver:
    def __init__(self, settings: SqlSettings) -> None:
        self._url = _parse(settings.url)
        self._seconds = settings.timeout_seconds
        self._query = text(for_sqlalchemy(settings.query))
        self.confined = self._url.get_backend_name() == "postgresql"
        patience = {"connect_timeout": math.ceil(self._seconds), **_NOTICE_DEAD_NETWORK}
        try:
            self._engine = create_engine(
                self._url,
                connect_args=patience if "psycopg" in self._url.drivername else {},
                pool_size=CONNECTIONS,
                pool_pre_ping=True,
            )
        except (ImportError, exc.ArgumentError):
            raise SourceError(
                f"There is no driver for {self._url.drivername}.",
                "For PostgreSQL, install inbounds with its `postgres` extra; otherwise install the driver.",
            ) from None

    def select(self, values: Mapping[str, object]) -> Table:
        remedy = "Check `url`, and that the database is up."
        try:
            with self._engine.connect() as connection:  # leaving rolls back: nothing is ever committed
                if self.confined:  # for the transaction, not the session, which a pooler may share
                    timeout = f"set local statement_timeout = {math.ceil(self._seconds * 1000)}"
                    connection.exec_driver_sql(f"set transaction read only; {timeout}")
                remedy = FIX_QUERY
                with connection.execute(self._query, with_null_tests(values)) as result:
                    return list(result.keys()), result.fetchmany(MAX_FETCHED)
        except exc.DBAPIError as error:
            if isinstance(error, exc.DataError):  # its text may quote a foreign row
                raise Unsuitable(f"The query met {type(error.orig).__name__}.", remedy) from None
            if getattr(error.orig, "sqlstate", None) == _QUERY_CANCELED:
                raise too_slow(self._seconds) from None
            raise SourceError(f"The database said: {self._told(error)}.", remedy) from None
        except exc.SQLAlchemyError as error:
            raise SourceError(f"The query failed with {type(error).__name__}.", remedy) from None

    def close(self) -> None:
        self._engine.dispose()

    def _told(self, error: exc.DBAPIError) -> str:
        cause = str(error.orig)
        for secret in filter(None, (self._url.password, *self._url.normalized_query.get("password", ()))):
            cause = cause.replace(secret, "***")
        return cause.partition("\n")[0][:300]


def _parse(url: str) -> URL:
    # A variable that stands for the password alone holds it as typed, with any @ or / in it.
    url = re.sub(r"(?<=:)\$\{\w+\}(?=@)", lambda match: quote(revealed(match[0]), ""), url)
    try:
        parsed = make_url(revealed(url))
    except (exc.ArgumentError, ValueError):
        parsed = None
    if parsed is None or "@" in (parsed.host or ""):  # the driver would quote half the password as a host
        raise SourceError(
            "`url` is not a database URL.",
            "Write it like sqlite:///jobs.db or postgresql://reader:${PASSWORD}@host/app.",
        )
    if parsed.drivername in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    return parsed
