"""Keeping the index whole and fresh: rebuilding a damaged one, and syncing at an interval."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import anyio.to_thread
from anyio import sleep

from inbounds_common.database import Database, open_database, sqlite_path, url_of
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.settings import Storage
from inbounds_server.search.settings import DocsSource, FolderSource, SearchSettings
from inbounds_server.search.shelves import MIGRATIONS

log = logging.getLogger("inbounds.docs")

T = TypeVar("T")

_POSTGRES_DAMAGE = ("XX001", "XX002", "42P01")  # corrupt data, a corrupt index, a missing table


class _Damaged(StoreError):
    pass


def with_sound_index(storage: Storage, work: Callable[[Database], T], tell: Callable[[str], None]) -> T:
    """A sync reads only part of the index, so the whole file is checked first."""

    def checked(db: Database) -> T:
        with db.reading() as tx:
            if tx.dialect == "sqlite" and tx.all("pragma quick_check(1)") != [{"quick_check": "ok"}]:
                raise _Damaged
        return work(db)

    return _surviving_damage(storage, checked, tell)


def _surviving_damage(storage: Storage, work: Callable[[Database], T], tell: Callable[[str], None]) -> T:
    """The index holds nothing that the sources do not, so a damaged one is thrown away."""
    try:
        with open_database(storage, "docs") as db:
            return work(db)
    except StoreError as error:
        if not _is_damage(error):
            raise
    tell("The index was damaged, so it is being built again.")
    if url_of(storage, "docs") is None:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{sqlite_path(storage, 'docs')}{suffix}").unlink(missing_ok=True)
    with open_database(storage, "docs") as db:
        with db.writing("sync") as tx:
            for table in tx.tables():
                tx.execute(f'drop table "{table}"')
        return work(db)


def _is_damage(error: StoreError) -> bool:
    cause = error.__cause__
    if isinstance(cause, sqlite3.DatabaseError):
        return getattr(cause, "sqlite_errorname", "").startswith(
            ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        ) or "no such table" in str(cause)
    return isinstance(error, _Damaged) or getattr(cause, "sqlstate", None) in _POSTGRES_DAMAGE


async def keep_synced(storage: Storage, sources: Sequence[DocsSource], search: SearchSettings) -> None:
    """Runs until cancelled, or returns at once if no interval is set. A sync that fails is logged."""
    if search.sync_minutes is None or not sources:
        return
    interval, stopped = 60 * search.sync_minutes, threading.Event()

    def sync_if_due() -> None:
        if _surviving_damage(storage, lambda db: _take_turn(db, interval), log.warning):
            _sync(storage, sources, search, stopped, interval)

    try:
        while True:
            # A replica without the files leaves the turn to one that has them.
            if all(source.path.is_dir() for source in sources if isinstance(source, FolderSource)):
                try:
                    await anyio.to_thread.run_sync(sync_if_due, abandon_on_cancel=True)
                except Exception as error:  # the server goes on with the index that it has
                    log.warning(
                        "Docs were not synced. %s", error, exc_info=not isinstance(error, InboundsError)
                    )
            await sleep(min(interval / 4, 60))
    finally:
        stopped.set()


def _take_turn(db: Database, interval: float) -> bool:
    """True for one caller in each interval, whichever replica it is in."""
    db.migrate("docs", MIGRATIONS)
    with db.writing("turn") as tx:
        now = tx.now()
        tx.execute("delete from turns where taken_at <= ?", now - interval)
        if is_free := tx.one("select 1 from turns") is None:
            tx.insert("turns", {"taken_at": now})
        return is_free


def _sync(
    storage: Storage,
    sources: Sequence[DocsSource],
    search: SearchSettings,
    stopped: threading.Event,
    interval: float,
) -> None:
    from inbounds_server.search.sync import SyncReport, sync_docs

    def sync(db: Database) -> SyncReport:
        renewed = time.monotonic()

        def keep_turn(doing: str, done: int, total: int | None) -> None:
            nonlocal renewed
            if stopped.is_set():
                raise InboundsError("The server is stopping.")
            if time.monotonic() - renewed > interval / 4:  # a first sync can outlast the interval
                renewed = time.monotonic()
                _take_turn(db, 0)

        return sync_docs(sources, db, keep_turn, search=search)

    report = with_sound_index(storage, sync, log.warning)
    log.info("Docs were synced: %s pages.", report.pages)
