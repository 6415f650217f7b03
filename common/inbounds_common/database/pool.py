"""A pool of PostgreSQL connections that survives restarts, and gives up when the database freezes."""

import logging
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool, PoolTimeout

from inbounds_common.database import Row, exiting
from inbounds_common.errors import StoreError

T = TypeVar("T")

WAIT_SECONDS = 10  # a shorter outage only delays a transaction that has not begun
TOO_SLOW = "PostgreSQL did not answer in time: it is down or frozen, or [storage] connections is too low."
# So that a machine that vanishes is noticed in seconds, not in a quarter of an hour. The URL can override them.
_DEFAULTS = {
    "fallback_application_name": "inbounds",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "tcp_user_timeout": 10_000,
}

logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # in an outage it warns ten times a second


class Connection(psycopg.Connection[Row]):
    """A connection with its own time limit, since a frozen server still answers TCP's probes."""

    until = math.inf  # by `time.monotonic`

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        if self.until == math.inf:
            return super().wait(gen, interval, timeout)
        try:
            return super().wait(gen, interval, max(0.001, self.until - time.monotonic()))
        except psycopg.OperationalError:
            if time.monotonic() < self.until:
                raise
            self.close()
            raise StoreError(TOO_SLOW) from None


class Pool:
    def __init__(self, url: str, size: int, setup: str) -> None:
        try:
            parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
            psycopg.connect(**parameters).close()  # the pool would not say why it cannot connect
        except psycopg.ProgrammingError:  # its text may quote the URL, password and all
            raise StoreError("That is not a PostgreSQL URL. Write postgresql://USER@HOST/DATABASE.") from None
        except psycopg.Error as error:
            raise StoreError(f"Cannot reach PostgreSQL: {str(error).splitlines()[0]}") from None

        def configure(connection: Connection) -> None:
            connection.execute(setup)

        self._lent: set[Connection] = set()
        self._pool = ConnectionPool(
            connection_class=Connection,
            kwargs={
                "autocommit": True,
                "row_factory": dict_row,
                "cursor_factory": psycopg.RawCursor,
                **parameters,
            },
            configure=configure,
            min_size=1,
            max_size=size,
            reconnect_timeout=0.1,  # `lend` asks again, so that no back-off outlasts an outage
            open=True,
        )

    @contextmanager
    def lend(self, begin: Callable[[Connection], T], until: float = math.inf) -> Iterator[T]:
        """Borrow a connection and yield `begin`'s result. `begin` may be repeated if a connection is dead."""
        give_up_at = min(until, time.monotonic() + WAIT_SECONDS)
        while (left := give_up_at - time.monotonic()) > 0:
            try:
                connection = self._pool.getconn(timeout=min(left, 0.25))
            except PoolTimeout:
                if exiting.is_set() and not self._lent:
                    break
                continue
            connection.until = until
            self._lent.add(connection)
            try:
                try:
                    begun = begin(connection)
                except psycopg.Error:
                    if connection.broken:
                        continue
                    raise
                yield begun
                return
            finally:
                self._lent.remove(connection)
                with suppress(psycopg.Error, StoreError):
                    connection.rollback()  # sends nothing after a commit
                self._pool.putconn(connection)
        raise StoreError(TOO_SLOW)

    def close(self) -> None:
        """Close the pool, and wake any thread that waits for an answer, or it would delay the exit."""
        self._pool.close(timeout=0.5)
        for connection in list(self._lent):
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(connection.fileno())) as end,
            ):
                end.shutdown(socket.SHUT_RDWR)
