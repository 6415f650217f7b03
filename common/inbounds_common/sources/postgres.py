"""Run a source's query on PostgreSQL: read-only, with a timeout, and under any row-level policy."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader

from inbounds_common.errors import Finding
from inbounds_common.sources import MAX_FETCHED, Unsuitable
from inbounds_common.sources.drivers import BAD_URL, FIX_QUERY, FIX_URL, Driver, Table, said_by_database
from inbounds_common.sources.queries import for_postgres
from inbounds_common.text import exact_json
from inbounds_common.upstream import SourceError, too_slow

# Without these, a network that drops packets would hold every connection for hours.
_NOTICE_DEAD_NETWORK = {"keepalives_idle": 15, "tcp_user_timeout": 15_000}
# A transaction holds a lock on every table and view that it has read.
_READ_SO_FAR = """
select distinct c.oid::regclass::text, c.relkind = 'v', c.relrowsecurity, row_security_active(c.oid)
from pg_locks l join pg_class c on c.oid = l.relation
where l.pid = pg_backend_pid() and c.relnamespace <> 'pg_catalog'::regnamespace and not c.relispartition
  and (c.relkind in ('r', 'p', 'm')
    or c.relkind = 'v' and coalesce(c.reloptions::text, '') !~ 'security_invoker=(t|on|y|1)')
order by 1"""


class PostgresDriver(Driver):
    def __init__(self, url: str, seconds: float, workspace_setting: str | None) -> None:
        self._seconds, self._workspace_setting = seconds, workspace_setting
        try:
            given = conninfo_to_dict(re.sub(r"^[\w+]+:", "postgresql:", url))
        except psycopg.Error:  # its text quotes the URL
            raise SourceError(*BAD_URL) from None
        if "@" in str(given.get("host")):  # the driver would quote half the password as a host
            raise SourceError(*BAD_URL)
        patience = {"connect_timeout": math.ceil(seconds), **_NOTICE_DEAD_NETWORK}
        self._address: dict[str, Any] = patience | given
        self._db: psycopg.Connection | None = None

    def select(self, query: str, values: Mapping[str, object]) -> Table:
        with self._transaction(values["workspace"]) as connection:
            cursor = psycopg.RawCursor(connection).execute(*for_postgres(query, values))
            names = tuple(column.name for column in cursor.description or ())
            return names, cursor.fetchmany(MAX_FETCHED + 1)

    def check(self, subject: str, query: str, values: Mapping[str, object]) -> list[Finding]:
        """Say whether row-level security holds on what the query reads."""
        if not self._workspace_setting:
            return []
        with self._transaction(None) as connection:
            psycopg.RawCursor(connection).execute(*for_postgres(query, values))
            read, role = connection.execute(_READ_SO_FAR).fetchall(), connection.info.user
        held = ", ".join(name for name, _, _, active in read if active)
        if bypassed := ", ".join(name for name, _, enabled, active in read if enabled and not active):
            detail = f"The role {role} bypasses the row-level policy on {bypassed}."
            remedy = "Connect as a role that is no superuser, has no BYPASSRLS and does not own the table."
            return [Finding(subject, "fault", detail, remedy)]
        if views := ", ".join(name for name, is_view, _, _ in read if is_view):
            detail = f"The view {views} reads with its owner's rights, which may bypass the row-level policy."
            return [Finding(subject, "warning", detail, "Run: alter view … set (security_invoker = true)")]
        if not held:
            detail = "workspace_setting protects nothing: no table in the query has row-level security."
            return [Finding(subject, "fault", detail, "Enable it, with a policy that uses the setting.")]
        rest = ", ".join(name for name, _, enabled, _ in read if not enabled)
        detail = f"Row-level security holds on {held}." + (f" It is not enabled on {rest}." if rest else "")
        return [Finding(subject, "ok", detail)]

    def close(self) -> None:
        if self._db:
            self._db.close()

    @contextmanager
    def _transaction(self, workspace: object) -> Iterator[psycopg.Connection]:
        remedy = FIX_URL
        try:
            connection = self._begin(workspace)
            remedy = FIX_QUERY
            yield connection
        except psycopg.DataError as error:  # its text may quote a foreign row
            raise Unsuitable(f"The query met {type(error).__name__}.", remedy) from None
        except psycopg.errors.QueryCanceled:
            raise too_slow(self._seconds) from None
        except psycopg.Error as error:
            raise SourceError(said_by_database(error, self._address.get("password")), remedy) from None
        finally:
            if self._db:
                with suppress(psycopg.Error):
                    self._db.rollback()

    def _begin(self, workspace: object) -> psycopg.Connection:
        """Begin a transaction. Settings apply to it and not to the session, which a pooler may share."""
        settings = ["statement_timeout", str(math.ceil(self._seconds * 1000))]
        if self._workspace_setting:
            settings += [self._workspace_setting, str(workspace or "")]
        statement = "select " + ", ".join(["set_config(%s, %s, true)"] * (len(settings) // 2))
        if self._db:
            with suppress(psycopg.OperationalError):  # the database has dropped it
                return self._db.execute(statement, settings).connection
            self.close()
        self._db = connection = psycopg.connect(**self._address, prepare_threshold=None)
        connection.read_only = True
        for name in ("date", "time", "timetz", "timestamp", "timestamptz"):
            connection.adapters.register_loader(name, _TimeOrText)
        connection.adapters.register_loader("interval", TextLoader)  # Python's has no months
        set_json_loads(exact_json, connection)
        return connection.execute(statement, settings).connection


class _TimeOrText(Loader):
    """Keeps as text a time that Python cannot hold, such as `infinity`, 24:00 or a year before 1."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual: Any = psycopg.adapters.get_loader(oid, Format.TEXT)
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> object:
        try:
            return self._usual.load(data)
        except (psycopg.DataError, NotImplementedError, OverflowError):
            return bytes(data).decode()
