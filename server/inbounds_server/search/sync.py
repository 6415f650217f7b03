"""Bring the index in line with the sources, once or on a schedule. Each source is updated whole, or not at all."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from threading import Event
from typing import Any

from inbounds_common import metrics
from inbounds_common.background import in_background
from inbounds_common.contract.tools import Audience
from inbounds_common.database import Database
from inbounds_common.database.stores import open_database, sqlite_path, url_of
from inbounds_common.errors import Finding, InboundsError, StoreError
from inbounds_common.settings import Storage
from inbounds_server.search.access import SourceFolders, check_readers, readers_of
from inbounds_server.search.index import load_encoder
from inbounds_server.search.passages import LeftOut, Listed, Listing, Progress, Skipped, Unreadable
from inbounds_server.search.settings import WORDS_ONLY, DocsSource, FolderSource, SearchSettings, SiteSource
from inbounds_server.search.shelves import (
    MIGRATIONS,
    Revision,
    Shelf,
    drop_shelf,
    purged_workspaces,
    shelves_of,
)

log = logging.getLogger("inbounds.docs")

LOOK_EVERY_SECONDS = 60
# Corrupt data, a corrupt index or a missing table, on SQLite and on PostgreSQL.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002", "42P01")
_IF_MEANT = "If that is right, run `inbounds docs sync --allow-empty`."
Lister = Callable[[dict[str, str], Progress], Iterator[Listed]]


@dataclass
class SourceReport:
    source: str
    workspace: str | None
    audience: Audience
    pages: int = 0
    added: int = 0
    changed: int = 0
    removed: int = 0
    skipped: tuple[Skipped, ...] = ()  # pages that are not in the index, and why
    for_staff: tuple[Skipped, ...] = ()  # pages that customers do not get, and why
    left_out: dict[str, int] = field(default_factory=dict)  # what was passed over on purpose, by reason
    purged: bool = False  # its workspace was purged, so it was not read


@dataclass
class SyncReport:
    pages: int = 0
    passages: int = 0
    sources: list[SourceReport] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # why each of the other sources stays as it was
    embedded: int = 0
    model: str | None = None  # with its revision, if it is from the hub
    rebuilt: bool = False  # the index was damaged


def sync_index(
    storage: Storage,
    sources: Sequence[DocsSource],
    search: SearchSettings,
    progress: Progress,
    **options: Any,
) -> SyncReport:
    """Open the index and run `sync_docs`. A damaged one is rebuilt, since the sources have all that it held."""
    try:
        with open_database(storage, "docs") as db:
            with db.reading() as tx:  # a sync reads only part of the file, so it could miss the damage
                is_sound = tx.dialect != "sqlite" or tx.all("pragma quick_check(1)") == [
                    {"quick_check": "ok"}
                ]
            if is_sound:
                return sync_docs(sources, db, progress, search=search, **options)
    except StoreError as error:
        if not _is_damage(error.__cause__):
            raise
    if url_of(storage, "docs") is None:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{sqlite_path(storage, 'docs')}{suffix}").unlink(missing_ok=True)
    with open_database(storage, "docs") as db:
        with db.writing("sync") as tx:
            for table in tx.tables():
                tx.execute(f'drop table "{table}"')
        return replace(sync_docs(sources, db, progress, search=search, **options), rebuilt=True)


def _is_damage(cause: BaseException | None) -> bool:
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
    return code.startswith(_DAMAGE) or (code == "SQLITE_ERROR" and "no such table" in str(cause))


def sync_docs(
    sources: Sequence[DocsSource],
    db: Database,
    progress: Progress = lambda doing, done, total: None,
    *,
    search: SearchSettings = WORDS_ONLY,
    allow_empty: bool = False,
    workspaces: Sequence[str] = (),
) -> SyncReport:
    """Index what has changed. Searches see a source's old pages until its new ones are committed."""
    if faults := check_readers(sources, workspaces):
        raise InboundsError(f"{faults[0].detail} {faults[0].remedy}")
    db.migrate("docs", MIGRATIONS)
    report, encoder, shelves, folders = SyncReport(), None, shelves_of(sources), SourceFolders(sources)
    if search.model and sources:
        progress(f"Loading the model {search.model}", 0, None)
        encoder = load_encoder(search.model)
        report.model = encoder.name

    def sync_source(source: DocsSource, own: list[Shelf]) -> SourceReport:
        for _ in range(3):
            with db.reading() as tx:
                revisions = {shelf.audience: Revision(tx, shelf.id, source.workspace) for shelf in own}
            outcome = _read_source(source, partial(_list, source, sources, folders), revisions, progress)
            if not allow_empty:
                _refuse_to_empty(source, outcome)
            with db.writing("sync") as tx:
                if all(revision.is_current(tx) for revision in revisions.values()):
                    for revision in revisions.values():
                        revision.write(tx)
                    return outcome
        raise InboundsError(f"Other syncs kept changing {source.name}. Run one at a time.")

    for source, own in groupby(shelves, lambda shelf: shelf.source):
        try:
            report.sources.append(sync_source(source, list(own)))
        except StoreError:
            raise
        except InboundsError as error:
            report.failures.append(str(error))
    with db.writing("sync") as tx:
        for workspace in purged_workspaces(tx) - {source.workspace for source in sources}:
            tx.execute("delete from purged_workspaces where workspace = ?", workspace)
        retired = {row["id"] for row in tx.all("select id from shelves")} - {shelf.id for shelf in shelves}
        filled = {row["shelf"] for row in tx.all("select distinct shelf from pages")}
        if filled and filled <= retired and not allow_empty:
            report.failures.append(
                f"The config has no [[docs]] with pages, which would empty the index. {_IF_MEANT}"
            )
        else:
            for gone in retired:
                drop_shelf(tx, gone)
        if not search.model:
            tx.execute("delete from vectors")
            tx.execute("update shelves set model = null")
        report.pages, report.passages = (
            tx.all(f"select count(*) as n from {table}")[0]["n"] for table in ("pages", "passages")
        )
    # Embedding can take minutes. It comes last, so that search by words works meanwhile.
    report.embedded = sum(encoder.fill(db, shelf.id, progress) for shelf in shelves) if encoder else 0
    return report


def _read_source(
    source: DocsSource, pages: Lister, revisions: dict[Audience, Revision], progress: Progress
) -> SourceReport:
    report = SourceReport(source.name, source.workspace, source.audience)
    if source.workspace in revisions[source.audience].purged:
        return replace(report, purged=True)
    left_out: Counter[str] = Counter()
    after: dict[str, str] = {}
    progress(f"Reading {source.name}", 0, None)
    memos = {name: memo for revision in revisions.values() for name, memo in revision.memos.items()}
    for page in pages(memos, progress):
        if isinstance(page, Skipped):
            report.skipped += (page,)
        elif isinstance(page, LeftOut):
            left_out[page.reason] += 1
        elif page.name not in after:  # an article can move to a later page of the list while we read it
            try:
                revisions[Audience.STAFF if page.restricted else source.audience].put(page)
                after[page.name] = page.digest
                report.for_staff += (Skipped(page.name, page.restricted),) if page.restricted else ()
            except Unreadable as error:
                report.skipped += (Skipped(page.name, str(error)),)
            progress(f"Reading {source.name}", len(after), None)
    before = {name: digest for revision in revisions.values() for name, digest in revision.before.items()}
    report.pages, report.left_out = len(after), dict(left_out)
    report.added, report.removed = len(after.keys() - before.keys()), len(before.keys() - after.keys())
    report.changed = sum(before.get(name, digest) != digest for name, digest in after.items())
    return report


def _refuse_to_empty(source: DocsSource, report: SourceReport) -> None:
    """Refuse to empty a source: an unmounted folder or a half-deployed site also seems to have no pages."""
    before = report.pages - report.added + report.removed
    if before and not report.pages:
        raise InboundsError(f"{source.name} has no pages now. {_IF_MEANT}")
    if isinstance(source, SiteSource) and 2 * report.pages < before:
        raise InboundsError(
            f"{source.name} has shrunk from {before:,} pages to {report.pages:,}. {_IF_MEANT}"
        )


def _list(
    source: DocsSource,
    sources: Sequence[DocsSource],
    folders: SourceFolders,
    memos: dict[str, str],
    progress: Progress,
    tries: int = 5,
) -> Iterator[Listed]:
    if isinstance(source, FolderSource):
        from inbounds_server.search.folder import list_folder  # its parsers would slow the server's start

        return list_folder(source, folders)
    from inbounds_server.search import site, zendesk  # only these need an HTTP client

    if isinstance(source, SiteSource):
        return site.list_site(source, sources, memos, progress)
    return zendesk.list_articles(source, tries)


def check_sources(sources: Sequence[DocsSource], workspaces: Sequence[str] = ()) -> list[Finding]:
    """Say who can see each source, and whether it can be read now."""
    from inbounds_server.search.site import check_site

    findings, folders = [], SourceFolders(sources)
    for source in sources:
        who = readers_of(source)
        subject, readers = f"docs: {source.name}", f"{who[0].upper()}{who[1:]} can read it."
        finding = Finding(subject, "ok", readers)
        try:
            if isinstance(source, SiteSource):
                check_site(source)
            elif not any(
                isinstance(p, Listing) for p in _list(source, sources, folders, {}, lambda *_: None, tries=1)
            ):
                setting = "path" if isinstance(source, FolderSource) else "locale"
                finding = Finding(
                    subject, "warning", f"It has no pages. {readers}", f"Check its `{setting}`."
                )
        except InboundsError as error:
            finding = Finding(subject, "fault", f"{error} {readers}", "Then run `inbounds docs sync`.")
        findings.append(finding)
    return findings + check_readers(sources, workspaces)


def kept_fresh(
    storage: Storage,
    sources: Sequence[DocsSource],
    search: SearchSettings,
    workspaces: Callable[[], Sequence[str]],
) -> AbstractContextManager[None]:
    """While the block runs, sync every `sync_minutes` if that is set, and report the index's age as a metric."""
    interval, renewed = 60 * (search.sync_minutes or 0), time.monotonic()

    def keep_turn(stopped: Event, doing: str, done: int, total: int | None) -> None:
        nonlocal renewed
        if stopped.is_set():
            raise CancelledError
        if time.monotonic() - renewed > interval / 4:  # a first sync can outlast the interval
            renewed = time.monotonic()
            _take_turn(storage, 0)
            _report_age(storage)

    def keep(stopped: Event) -> None:
        while sources and not stopped.is_set():
            _report_age(storage)
            # A replica without the files leaves the turn to one that has them.
            present = [not isinstance(source, FolderSource) or source.path.is_dir() for source in sources]
            has_files = all(present) if url_of(storage, "docs") else any(present)
            if interval and has_files and _take_turn(storage, interval):
                try:
                    progress = partial(keep_turn, stopped)
                    _log(sync_index(storage, sources, search, progress, workspaces=workspaces()))
                except CancelledError:
                    return
                except Exception as error:  # searches go on with the index as it was
                    is_bug = not isinstance(error, InboundsError)
                    log.warning("Docs were not synced. %s", error, exc_info=is_bug)
                _report_age(storage)
            stopped.wait(min(interval / 4 or LOOK_EVERY_SECONDS, LOOK_EVERY_SECONDS))

    return in_background("docs sync", keep, patience=1)  # a source whose sync is cut short stays as it was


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


def _log(report: SyncReport) -> None:
    if report.rebuilt:
        log.warning("The docs index was damaged, so it was built again.")
    for failure in report.failures:
        log.warning("A docs source keeps its old pages. %s", failure)
    log.info("Docs were synced: %s pages.", report.pages)
