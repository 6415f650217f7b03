"""Bring the index in line with the sources: all of it, or none."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from inbounds_common.contract.tools import Audience
from inbounds_common.database import Database, open_database, sqlite_path, url_of
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.health import Finding
from inbounds_common.settings import Storage
from inbounds_server.search.checks import check_readers, readers_of
from inbounds_server.search.folder import list_folder
from inbounds_server.search.index import load_encoder
from inbounds_server.search.passages import LeftOut, Listed, Listing, Skipped, Unreadable
from inbounds_server.search.revision import Revision
from inbounds_server.search.settings import (
    SUFFIXES,
    WORDS_ONLY,
    DocsSource,
    FolderSource,
    SearchSettings,
    SiteSource,
)
from inbounds_server.search.shelves import MIGRATIONS, Shelf, drop_shelf, shelves_of

if TYPE_CHECKING:
    from inbounds_server.search.embeddings import Encoder

_POSTGRES_DAMAGE = ("XX001", "XX002", "42P01")  # corrupt data, a corrupt index, a missing table

# Called with what is being done, how many pages or texts are done, and of how many if that is known.
Progress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class SourceReport:
    source: str
    workspace: str | None
    audience: Audience
    pages: int
    added: int
    changed: int
    removed: int
    skipped: tuple[Skipped, ...]  # pages that are not in the index, and why
    for_staff: tuple[Skipped, ...]  # pages that customers do not get, and why
    left_out: dict[str, int]  # how much was passed over on purpose, by reason or by suffix


@dataclass(frozen=True)
class SyncReport:
    pages: int
    passages: int
    sources: tuple[SourceReport, ...]
    embedded: int
    model: str | None  # with its revision, if it is from the hub
    rebuilt: bool = False  # the index was damaged


def sync_index(
    storage: Storage,
    sources: Sequence[DocsSource],
    search: SearchSettings,
    progress: Progress,
    *,
    allow_empty: bool = False,
    workspaces: Sequence[str] = (),
) -> SyncReport:
    """Open the index and sync it. A damaged one is built again, since it holds nothing that the sources do not."""
    sync = partial(
        sync_docs, sources, progress=progress, search=search, allow_empty=allow_empty, workspaces=workspaces
    )
    try:
        with open_database(storage, "docs") as db:
            with db.reading() as tx:  # a sync reads only part of the file, and could miss the damage
                is_sound = tx.dialect != "sqlite" or tx.all("pragma quick_check(1)") == [
                    {"quick_check": "ok"}
                ]
            if is_sound:
                return sync(db)
    except StoreError as error:
        if not _is_damage(error):
            raise
    if url_of(storage, "docs") is None:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{sqlite_path(storage, 'docs')}{suffix}").unlink(missing_ok=True)
    with open_database(storage, "docs") as db:
        with db.writing("sync") as tx:
            for table in tx.tables():
                tx.execute(f'drop table "{table}"')
        return replace(sync(db), rebuilt=True)


def sync_docs(
    sources: Sequence[DocsSource],
    db: Database,
    progress: Progress = lambda doing, done, total: None,
    *,
    search: SearchSettings = WORDS_ONLY,
    allow_empty: bool = False,
    workspaces: Sequence[str] = (),
) -> SyncReport:
    """Index what has changed. Searches see the old index until the one commit at the end."""
    if faults := check_readers(sources, workspaces):
        raise InboundsError(f"{faults[0].detail} {faults[0].remedy}")
    db.migrate("docs", MIGRATIONS)
    encoder = None
    if search.model and sources:
        progress(f"Loading the model {search.model}", 0, None)
        encoder = load_encoder(search.model)
    shelves = shelves_of(sources)
    for _ in range(3):
        revisions = _revisions(db, shelves)
        reports = tuple(_read_source(source, sources, revisions, progress) for source in _distinct(shelves))
        with db.reading() as tx:
            if not allow_empty and tx.one("select 1 from pages limit 1"):
                _refuse_to_empty(reports, _distinct(shelves))
        if encoder and not any(revision.model_before for revision in revisions.values()):
            # The first embedding takes minutes, and search by words need not wait for it.
            if _commit(db, list(revisions.values())) is None:
                continue
            revisions = _revisions(db, shelves)
            for revision in revisions.values():
                revision.after = dict(revision.before)
        embedded = _embed(db, list(revisions.values()), encoder, progress) if encoder else 0
        if (passages := _commit(db, list(revisions.values()))) is not None:
            pages = sum(report.pages for report in reports)
            return SyncReport(pages, passages, reports, embedded, encoder.name if encoder else None)
    raise InboundsError("Other runs of `inbounds docs sync` kept changing the index. Run one at a time.")


def _revisions(db: Database, shelves: list[Shelf]) -> dict[Shelf, Revision]:
    with db.reading() as tx:
        return {shelf: Revision(tx, shelf.id, shelf.source.workspace) for shelf in shelves}


def _distinct(shelves: list[Shelf]) -> list[DocsSource]:
    return [shelf.source for shelf in shelves if shelf.is_main]


def check_sources(sources: Sequence[DocsSource], workspaces: Sequence[str] = ()) -> list[Finding]:
    """Say who can see each source, and whether it can be read now."""
    findings = []
    for source in sources:
        subject, readers = f"docs: {source.name}", f"Open to {readers_of(source)}."
        try:
            if _has_pages(source, sources):
                findings.append(Finding(subject, "ok", f"It can be read. {readers}"))
            elif isinstance(source, FolderSource):
                remedy = f"Add pages ({', '.join(SUFFIXES)}), or fix its `path`."
                findings.append(Finding(subject, "warning", f"It has no pages. {readers}", remedy))
            else:
                findings.append(
                    Finding(subject, "warning", f"It has no published articles. {readers}", "Check `locale`.")
                )
        except InboundsError as error:
            findings.append(Finding(subject, "fault", f"{error} {readers}", "Then run `inbounds docs sync`."))
    return findings + check_readers(sources, workspaces)


def _read_source(
    source: DocsSource,
    sources: Sequence[DocsSource],
    all_revisions: dict[Shelf, Revision],
    progress: Progress,
) -> SourceReport:
    revisions = {
        shelf.audience: revision for shelf, revision in all_revisions.items() if shelf.source == source
    }
    skipped: list[Skipped] = []
    for_staff: list[Skipped] = []
    left_out: list[str] = []
    seen: set[str] = set()
    progress(f"Reading {source.name}", 0, None)
    memos = {name: memo for revision in revisions.values() for name, memo in revision.memos.items()}
    for page in _list(source, sources, memos, partial(progress, f"Downloading {source.name}")):
        if isinstance(page, Skipped):
            skipped.append(page)
        elif isinstance(page, LeftOut):
            left_out.append(page.reason)
        elif page.name not in seen:  # an article can move to a later page of the list while we read it
            seen.add(page.name)
            try:
                _take(page, revisions[Audience.STAFF if page.restricted else source.audience])
                for_staff += [Skipped(page.name, page.restricted)] if page.restricted else []
            except Unreadable as error:
                skipped.append(Skipped(page.name, str(error)))
            progress(f"Reading {source.name}", len(seen), None)
    before = {name: digest for revision in revisions.values() for name, digest in revision.before.items()}
    after = {name: digest for revision in revisions.values() for name, digest in revision.after.items()}
    return SourceReport(
        source.name,
        source.workspace,
        source.audience,
        pages=len(after),
        added=len(after.keys() - before.keys()),
        changed=sum(before.get(name, digest) != digest for name, digest in after.items()),
        removed=len(before.keys() - after.keys()),
        skipped=tuple(skipped),
        for_staff=tuple(for_staff),
        left_out=dict(Counter(left_out)),
    )


def _take(page: Listing, revision: Revision) -> None:
    if revision.is_current(page.name, page.digest):
        revision.keep(page.name)
    elif passages := page.read():
        revision.put(page.name, page.digest, passages)
    else:
        raise Unreadable("it has no text")
    revision.remember(page.name, page.memo)


def _refuse_to_empty(reports: Sequence[SourceReport], sources: Sequence[DocsSource]) -> None:
    """A folder that is not mounted, or a site that is half deployed, looks like one whose pages were deleted."""
    for source, report in zip(sources, reports, strict=True):
        before = report.pages - report.added + report.removed
        if isinstance(source, SiteSource) and 2 * report.pages < before:
            raise InboundsError(
                f"The site {source.url} has shrunk from {before:,} pages to {report.pages:,}. If that is right,"
                " run `inbounds docs sync --allow-empty`."
            )
    emptied = [report.source for report in reports if report.removed and not report.pages]
    if emptied or not any(report.pages for report in reports):
        cause = (
            f"{', '.join(emptied or [r.source for r in reports])} has no pages now"
            if reports
            else "The config has no [[docs]]"
        )
        raise InboundsError(
            f"{cause}, so a sync would remove all that was indexed from it. If you mean that, add --allow-empty."
        )


def _embed(db: Database, revisions: list[Revision], encoder: "Encoder", progress: Progress) -> int:
    with db.reading() as tx:
        changes = [change for revision in revisions if (change := revision.use_model(tx, encoder))]
    done, total = 0, sum(len(change.missing) for change in changes)
    for change in changes:
        change.embed(lambda count: progress("Embedding texts", done + count, total))  # noqa: B023
        done += len(change.missing)
    return total


def _commit(db: Database, revisions: list[Revision]) -> int | None:
    """How many passages there are now, or None if another sync got in since the index was read."""
    with db.writing("sync") as tx:
        versions = {row["id"]: row["version"] for row in tx.all("select id, version from shelves")}
        if any(versions.get(revision.shelf) != revision.based_on for revision in revisions):
            return None
        for retired in versions.keys() - {revision.shelf for revision in revisions}:
            drop_shelf(tx, retired)
        for revision in revisions:
            revision.write(tx)
        return int(tx.all("select count(*) as n from passages")[0]["n"])


def _list(
    source: DocsSource,
    sources: Sequence[DocsSource],
    memos: dict[str, str],
    progress: Callable[[int, int], None],
) -> Iterator[Listed]:
    if isinstance(source, FolderSource):
        return list_folder(source, sources)
    from inbounds_server.search import site, zendesk  # only these need an HTTP client

    if isinstance(source, SiteSource):
        return site.list_site(source, sources, memos, progress)
    return zendesk.list_articles(source, tries=5)


def _has_pages(source: DocsSource, sources: Sequence[DocsSource]) -> bool:
    from inbounds_server.search import site, zendesk

    if isinstance(source, SiteSource):
        site.check_site(source)
        return True
    pages = (
        list_folder(source, sources)
        if isinstance(source, FolderSource)
        else zendesk.list_articles(source, tries=1)
    )
    return any(isinstance(page, Listing) for page in pages)


def _is_damage(error: StoreError) -> bool:
    cause = error.__cause__
    if isinstance(cause, sqlite3.DatabaseError):
        return getattr(cause, "sqlite_errorname", "").startswith(
            ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        ) or "no such table" in str(cause)
    return getattr(cause, "sqlstate", None) in _POSTGRES_DAMAGE
