"""Keep the docs in sync while a server, desk or worker runs. They take turns, so one syncs in each interval."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from inbounds_common import metrics
from inbounds_common.database import open_database, url_of
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.settings import Storage
from inbounds_server.search.passages import Progress
from inbounds_server.search.settings import DocsSource, FolderSource, SearchSettings
from inbounds_server.search.shelves import MIGRATIONS

log = logging.getLogger("inbounds.docs")

LOOK_EVERY_SECONDS = 60


@contextmanager
def kept_fresh(
    storage: Storage,
    sources: Sequence[DocsSource],
    search: SearchSettings,
    workspaces: Callable[[], Sequence[str]],
) -> Iterator[None]:
    """While the block runs, sync every `sync_minutes` if that is set, and report the index's age as a metric."""
    stopped, interval = threading.Event(), 60 * (search.sync_minutes or 0)
    renewed = time.monotonic()

    def keep_turn(doing: str, done: int, total: int | None) -> None:
        nonlocal renewed
        if stopped.is_set():
            raise CancelledError
        if time.monotonic() - renewed > interval / 4:  # a first sync can outlast the interval
            renewed = time.monotonic()
            _take_turn(storage, 0)
            _report_age(storage)

    def keep() -> None:
        while sources and not stopped.is_set():
            _report_age(storage)
            # A replica without the files leaves the turn to one that has them.
            present = [not isinstance(source, FolderSource) or source.path.is_dir() for source in sources]
            has_files = all(present) if url_of(storage, "docs") else any(present)
            if interval and has_files and _take_turn(storage, interval):
                try:
                    _sync(storage, sources, search, keep_turn, workspaces())
                except CancelledError:
                    return
                except Exception as error:  # searches go on with the index as it was
                    log.warning(
                        "Docs were not synced. %s", error, exc_info=not isinstance(error, InboundsError)
                    )
                _report_age(storage)
            stopped.wait(min(interval / 4 or LOOK_EVERY_SECONDS, LOOK_EVERY_SECONDS))

    keeper = threading.Thread(target=keep, name="docs sync", daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopped.set()
        keeper.join(timeout=1)  # a source whose sync is cut short stays as it was


def _report_age(storage: Storage) -> None:
    with suppress(StoreError), open_database(storage, "docs", create=False) as db, db.reading() as tx:
        if (synced := tx.all("select min(synced_at) as oldest from shelves")[0]["oldest"]) is not None:
            metrics.set_docs_age(tx.now() - synced)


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
    progress: Progress,
    known: Sequence[str],
) -> None:
    from inbounds_server.search.sync import sync_index  # its parsers would slow the server's start

    report = sync_index(storage, sources, search, progress, workspaces=known)
    if report.rebuilt:
        log.warning("The docs index was damaged, so it was built again.")
    for failure in report.failures:
        log.warning("A docs source keeps its old pages. %s", failure)
    log.info("Docs were synced: %s pages.", report.pages)
