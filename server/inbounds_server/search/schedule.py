"""Sync the docs at an interval, in one process at a time."""

import logging
import threading
import time
from collections.abc import Sequence

import anyio.to_thread
from anyio import sleep

from inbounds_common.database import open_database
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.settings import Storage
from inbounds_server.search.settings import DocsSource, FolderSource, SearchSettings
from inbounds_server.search.shelves import MIGRATIONS

log = logging.getLogger("inbounds.docs")


async def keep_synced(storage: Storage, sources: Sequence[DocsSource], search: SearchSettings) -> None:
    """Runs until cancelled, or returns at once if no interval is set. A sync that fails is logged."""
    if search.sync_minutes is None or not sources:
        return
    interval, stopped = 60 * search.sync_minutes, threading.Event()

    def sync_if_due() -> None:
        if _take_turn(storage, interval):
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


def _take_turn(storage: Storage, interval: float) -> bool:
    """Return True to one caller in each interval, whichever replica it is in."""
    try:
        with open_database(storage, "docs") as db:
            db.migrate("docs", MIGRATIONS)
            with db.writing("turn") as tx:
                now = tx.now()
                tx.execute("delete from turns where taken_at <= ?", now - interval)
                if is_free := tx.one("select 1 from turns") is None:
                    tx.insert("turns", {"taken_at": now})
                return is_free
    except StoreError:  # a sync rebuilds a damaged index, and reports any other fault
        return True


def _sync(
    storage: Storage,
    sources: Sequence[DocsSource],
    search: SearchSettings,
    stopped: threading.Event,
    interval: float,
) -> None:
    from inbounds_server.search.sync import sync_index  # its parsers would slow the server's start

    renewed = time.monotonic()

    def keep_turn(doing: str, done: int, total: int | None) -> None:
        nonlocal renewed
        if stopped.is_set():
            raise InboundsError("The server is stopping.")
        if time.monotonic() - renewed > interval / 4:  # a first sync can outlast the interval
            renewed = time.monotonic()
            _take_turn(storage, 0)

    report = sync_index(storage, sources, search, keep_turn)
    if report.rebuilt:
        log.warning("The docs index was damaged, so it was built again.")
    log.info("Docs were synced: %s pages.", report.pages)
