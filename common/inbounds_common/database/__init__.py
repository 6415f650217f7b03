"""One thin class over SQLite and PostgreSQL, so that stores hold plain SQL and share every query.

SQL uses `?` placeholders, and only what both databases understand.
"""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from inbounds_common.errors import StoreError

Row = dict[str, Any]
Migrations = Sequence[Sequence[str | Callable[["Transaction"], None]]]
LARGEST_GROUP = 32  # writes in one transaction. Other processes wait while it runs
_STALLED_SECONDS = 0.25  # then the next group starts anyway, so that one dead connection stops no others
# Set by a process that is about to exit and has nothing left to save, so that it does not wait out an outage.
exiting = threading.Event()


class Transaction(ABC):
    dialect: ClassVar[str]
    # What `{serial}` and `{bytes}` stand for in a migration.
    column_types: ClassVar[dict[str, str]]
    # Whether it excludes every writer that is under the default lock. A file's writer always does.
    holds_default_lock = True

    @abstractmethod
    def execute(self, sql: str, *values: object) -> int:
        """Run a statement, and return how many rows changed."""

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    @abstractmethod
    def all(self, sql: str, *values: object) -> list[Row]: ...

    @abstractmethod
    def now(self) -> float:
        """Return the time by the database's clock, which all its users share, in whole milliseconds."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Hold one more of the locks that `Database.writing` takes."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    def send(self, sql: str, *values: object) -> None:
        """Like `execute`, but with no result, so that it can be sent together with the commit."""
        self.execute(sql, *values)

    def one(self, sql: str, *values: object) -> Row | None:
        rows = self.all(sql, *values)
        return rows[0] if rows else None

    def insert(self, table: str, row: Row) -> None:
        marks = ", ".join("?" * len(row))
        self.send(f"insert into {table} ({', '.join(row)}) values ({marks})", *row.values())

    def migrations_applied(self, part: str) -> int:
        if "migrations" not in self.tables():
            return 0
        return len(self.all("select number from migrations where part = ?", part))

    def migrate(self, part: str, migrations: Migrations) -> None:
        """Apply the numbered migrations, each a list of statements and functions, that `part` has not had yet."""
        self.lock("migrations")
        self.execute(
            "create table if not exists migrations (part text, number integer, unique (part, number))"
        )
        applied = self.migrations_applied(part)
        if applied > len(migrations):
            raise StoreError("This data was written by a newer inbounds. Upgrade to open it.")
        for number, statements in enumerate(migrations[applied:], start=applied + 1):
            for statement in statements:
                if isinstance(statement, str):
                    self.execute(statement.format_map(self.column_types))
                else:
                    statement(self)
            self.insert("migrations", {"part": part, "number": number})


T = TypeVar("T")


class NoStore(StoreError):
    def __init__(self, where: object) -> None:
        super().__init__(
            f"There is no store at {where}. Either nothing has been stored yet, or it was deleted, "
            "or [storage] in the config names another place."
        )


@dataclass(slots=True)
class Write:
    work: Callable[[Transaction], Any]
    lock: str = ""
    give_up_at: float = 0  # by `time.monotonic`
    result: Any = None
    error: BaseException | None = None


_Waiting = list[tuple[Write, asyncio.Future[None]]]


class GroupCommit:
    """Hands writes that wait together to `commit`, so that they share a transaction and its sync to disk."""

    def __init__(self, commit: Callable[[list[Write]], Awaitable[None]]) -> None:
        self._commit = commit
        # Each event loop has a queue for as long as one of its tasks is serving it.
        self._queues: dict[object, tuple[_Waiting, asyncio.Task[None]]] = {}
        self._running: set[asyncio.Task[None]] = set()

    async def run(self, write: Write) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._queues:
            self._queues[loop] = [], loop.create_task(self._serve(loop))
        self._queues[loop][0].append((write, done := loop.create_future()))
        await done
        if write.error:
            raise write.error
        return write.result

    async def _serve(self, loop: object) -> None:
        queue, _ = self._queues[loop]
        try:
            while queue:
                seen = 0
                while seen < len(queue) < LARGEST_GROUP:  # more are still coming
                    seen = len(queue)
                    await asyncio.sleep(0)
                group, queue[:] = queue[:LARGEST_GROUP], queue[LARGEST_GROUP:]
                self._running.add(running := asyncio.create_task(self._finish(group)))
                running.add_done_callback(self._running.discard)
                await asyncio.wait([running], timeout=_STALLED_SECONDS)
        finally:
            del self._queues[loop]

    async def _finish(self, group: _Waiting) -> None:
        try:
            await self._commit([write for write, _ in group])
        except Exception as error:
            for write, _ in group:
                write.error = write.error or error
        for _, done in group:
            if not done.cancelled():
                done.set_result(None)


class Database(ABC):
    """A database that threads can share. Any fault in it is raised as `StoreError`."""

    dialect: ClassVar[str]
    patience: float  # the seconds after which `read` and `write` give up on a database that does not answer
    _ready_until = 0.0

    @abstractmethod
    def writing(self, lock: str = "") -> AbstractContextManager[Transaction]:
        """A transaction that is durable on exit, and never overlaps another with the same `lock`.

        A lock whose name begins with `/` is under the default lock: holders of different ones do not wait for
        each other, but none of them overlaps a holder of the default lock.

        Do nothing slow inside it: PostgreSQL ends one that falls silent, as it would a frozen process's.
        """

    @abstractmethod
    def reading(self) -> AbstractContextManager[Transaction]:
        """Open a consistent snapshot, which blocks no writer."""

    @abstractmethod
    def rewrite(self) -> str | None:
        """Rewrite the files, so that nothing that was deleted stays inside. Returns why not, if that failed."""

    @abstractmethod
    def faults(self) -> AbstractContextManager[None]:
        """Turn the driver's errors into `StoreError`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write(self, work: Callable[[Transaction], T], lock: str) -> Awaitable[T]: ...

    async def write(self, work: Callable[[Transaction], T], lock: str = "") -> T:
        """Run `work` in a write transaction, off the event loop. Once begun it runs to its end, even if
        cancelled."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):
            result = await self._write(work, lock)
        return result  # noqa: RET504 (mypy thinks that the scope may swallow a return)

    def write_briefly(self, work: Callable[[Transaction], T], lock: str = "") -> Awaitable[T]:
        """Like `write`, for work that touches a few rows by their keys, and can be run again after a rollback.
        That saves round trips to PostgreSQL. A cancelled caller leaves at once, and the work may still commit."""
        return self._write(work, lock)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        def read_now() -> T:
            with self.reading() as tx:
                return work(tx)

        return await anyio.to_thread.run_sync(read_now)

    @abstractmethod
    async def read_briefly(self, work: Callable[[Transaction], T]) -> T:
        """Like `read`, for a few rows found by key. Each query may see a later moment than the last."""

    async def ready(self) -> None:
        """Raise `StoreError` unless a write succeeds. It writes at most about once a second."""

        def probe(tx: Transaction) -> None:
            # As many pages as a call writes, since a full disk may still have room for one.
            tx.insert("migrations", {"part": " " * 16_000, "number": 0})
            tx.execute("delete from migrations where number = 0")

        if time.monotonic() >= self._ready_until:
            await self.write(probe, "ready")
            self._ready_until = time.monotonic() + 1

    def migrate(self, part: str, migrations: Migrations) -> None:
        with self.reading() as tx:  # as a rule nothing is left to do, and then a start waits for no writer
            if tx.migrations_applied(part) == len(migrations):
                return
        with self.writing("migrations") as tx:
            tx.migrate(part, migrations)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
