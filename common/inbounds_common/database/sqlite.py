"""Keep a store in a SQLite file, in WAL mode and synced to disk at every commit."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import ClassVar

from filelock import lock_descriptor, unlock_descriptor

from inbounds_common.database import Database, GroupCommit, NoStore, Row, T, Transaction, Write
from inbounds_common.errors import StoreError

# secure_delete: what `purge` removes must not stay behind in free pages.
_PRAGMAS = ("journal_mode = wal", "synchronous = full", "foreign_keys = on", "secure_delete = on")
READERS_WAIT = 10  # seconds for which a rewrite waits for those who still read the old rows
# Python runs one thread at a time, and sqlite3 offers the turn to others at every column that it reads. So a group
# ends sooner if the event loop stands still for it. The loop does not wait for that group's sync to disk, but the
# wait does include another process's hold on the file, hence the limit.
_LOOP_WAITS = 0.01  # seconds, at most


class SqliteTransaction(Transaction):
    dialect = "sqlite"
    column_types: ClassVar = {"serial": "integer primary key autoincrement", "bytes": "blob"}

    def __init__(self, connection: sqlite3.Connection, clock: Callable[[], float]) -> None:
        self.connection = connection
        self._clock = clock

    def execute(self, sql: str, *values: object) -> int:
        return self.connection.execute(sql, values).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self.connection.executemany(sql, rows)

    def all(self, sql: str, *values: object) -> list[Row]:
        cursor = self.connection.execute(sql, values)
        names = tuple(map(itemgetter(0), cursor.description))
        return [dict(zip(names, row, strict=False)) for row in cursor.fetchall()]

    def now(self) -> float:
        return round(self._clock(), 3)

    def lock(self, name: str) -> None:
        """Do nothing, since a writer already holds the whole file."""

    def tables(self) -> list[str]:
        sql = "select name from sqlite_master where type = 'table' and name not glob 'sqlite_*'"
        return [row["name"] for row in self.all(sql)]


class Sqlite(Database):
    dialect = "sqlite"

    def __init__(
        self, path: Path, *, clock: Callable[[], float] = time.time, patience: float = 10, create: bool = True
    ) -> None:
        self._groups = GroupCommit(self._commit)
        self._thread = ThreadPoolExecutor(
            1, "inbounds-store"
        )  # its own, so that no slow job holds up a write
        self.path, self._log_path = path, Path(f"{path}-wal")
        self._clock = clock
        self.patience = patience
        self._idle_readers: list[sqlite3.Connection] = []
        self._is_closed = False
        self._one_thread = threading.Lock()
        with self.faults():
            if not create and not (path.exists() and path.stat().st_size):
                raise NoStore(path)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.writers_lock():
                if not path.exists():  # closing a second handle on an open file would drop SQLite's locks
                    path.touch(mode=0o600)
                self._writer = self._connect(*_PRAGMAS, "schema_version")  # reading it opens the log
                self._files, self._written_at = self._files_now()

    @contextmanager
    def writers_lock(self) -> Iterator[None]:
        """Hold the lock that all writers share. Before 3.51.3, SQLite can lose a WAL commit that overlaps
        another connection's checkpoint. Checkpoints happen inside commits, so one lock around every write
        keeps the two apart."""
        give_up_at = time.monotonic() + self.patience
        with ExitStack() as held:
            if not self._one_thread.acquire(timeout=self.patience):
                raise TimeoutError("it is locked")
            held.callback(self._one_thread.release)
            # By descriptor, since a `FileLock` costs more than the rest of a small write.
            descriptor = os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            held.callback(os.close, descriptor)
            while not lock_descriptor(descriptor, blocking=False):
                if time.monotonic() >= give_up_at:
                    raise TimeoutError("it is locked")
                time.sleep(0.001)
            held.callback(unlock_descriptor, descriptor)
            yield

    @contextmanager
    def writing(self, lock: str = "") -> Iterator[SqliteTransaction]:
        with self.faults(), self.writers_lock():
            self._require_same_files()
            with self._transaction(self._writer, "begin immediate") as tx:
                yield tx
            self._require_same_files()  # or the commit went where nobody will find it

    def _write(self, work: Callable[[Transaction], T], lock: str) -> Awaitable[T]:
        return self._groups.run(Write(work))

    async def _commit(self, group: list[Write]) -> None:
        worked = threading.Event()

        def commit() -> None:
            try:
                with self.writing() as tx:
                    for write in group:
                        self._run_in_savepoint(tx, write)
                    worked.set()
            finally:
                worked.set()

        committed = asyncio.get_running_loop().run_in_executor(self._thread, commit)
        worked.wait(_LOOP_WAITS)
        await committed

    def _run_in_savepoint(self, tx: Transaction, write: Write) -> None:
        """Run one write so that, if it fails, it leaves nothing behind and the others still succeed."""
        tx.execute("savepoint write")
        try:
            with self.faults():
                write.result = write.work(tx)
        except Exception as error:
            write.error = error
            tx.execute("rollback to write")
        tx.execute("release write")

    async def read_briefly(self, work: Callable[[Transaction], T]) -> T:
        with self._reader() as reader:  # in WAL mode a reader waits for no writer
            return work(SqliteTransaction(reader, self._clock))

    @contextmanager
    def reading(self) -> Iterator[SqliteTransaction]:
        with self._reader() as reader, self._transaction(reader, "begin") as tx:
            yield tx

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        with self.faults():
            self._require_same_files()
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = self._connect("query_only = on")
            try:
                yield reader
            finally:
                self._idle_readers.append(reader)

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use {self.path}: {error}") from error

    def rewrite(self) -> str | None:
        # `secure_delete` misses the copies left when a row moved between pages, and the log holds whole old pages.
        try:
            with closing(sqlite3.connect(self.path, timeout=0.1, isolation_level=None)) as file:
                with self.writers_lock():
                    file.execute("vacuum")
                give_up_at = time.monotonic() + READERS_WAIT
                while time.monotonic() < give_up_at:
                    with self.writers_lock():
                        if not file.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
                            return None
                    time.sleep(0.1)
        except (sqlite3.Error, OSError) as error:
            return f"Old copies may be left in {self.path} ({error}). Purge again once that is fixed."
        return f"A long read keeps old pages in {self._log_path}. Purge again when it ends."

    def close(self) -> None:
        self._is_closed = True
        while self._idle_readers:
            self._idle_readers.pop().close()
        with self._one_thread:
            self._writer.close()

    def _files_now(self) -> tuple[tuple[int, int, bool], int]:
        """Identify the files now at our paths, and when the main one was last written."""
        file, log = self.path.stat(), self._log_path.stat()
        return (file.st_ino, log.st_ino, file.st_size > 0), file.st_mtime_ns

    def _require_same_files(self) -> None:
        """Fail if the files were replaced, or SQLite would keep the old ones and miss a revoked key."""
        if self._is_closed:
            raise StoreError(f"Cannot use {self.path}: it is closed")
        with suppress(FileNotFoundError):
            files, written_at = self._files_now()
            if files == self._files:
                # By a checkpoint, or by a copy over it: see that it still opens.
                if written_at != self._written_at:
                    self._connect("table_list").close()
                    self._written_at = written_at
                return
        raise StoreError(f"{self.path} was deleted or replaced while in use. Restart whatever uses it.")

    def _connect(self, *pragmas: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=self.patience, isolation_level=None, check_same_thread=False
        )
        with ExitStack() as on_failure:
            on_failure.enter_context(closing(connection))
            for pragma in pragmas:
                connection.execute(f"pragma {pragma}").fetchall()
            on_failure.pop_all()
        return connection

    @contextmanager
    def _transaction(self, connection: sqlite3.Connection, begin: str) -> Iterator[SqliteTransaction]:
        connection.execute(begin)
        try:
            yield SqliteTransaction(connection, self._clock)
            connection.execute("commit")
        finally:
            if connection.in_transaction:
                connection.execute("rollback")
