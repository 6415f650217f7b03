"""Bring the index in line with the sources: all of it, or none."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from inbounds_common.contract.tools import Audience
from inbounds_common.database import Database, open_database, sqlite_path, url_of
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.health import Finding
from inbounds_common.settings import Storage
from inbounds_server.search.checks import check_readers, readers_of
from inbounds_server.search.embeddings import Encoder
from inbounds_server.search.folder import SUFFIXES, list_folder
from inbounds_server.search.passages import LeftOut, Listed, Listing, Skipped, Unreadable
from inbounds_server.search.revision import Revision
from inbounds_server.search.settings import WORDS_ONLY, DocsSource, FolderSource, SearchSettings
from inbounds_server.search.shelves import MIGRATIONS, Shelf, drop_shelf, shelves_of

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
    left_out: dict[str, int]  # how many files were passed over on purpose, by reason
    passed_over: dict[str, int]  # how many files are of a kind that is not read, by suffix


@dataclass(frozen=True)
class SyncReport:
    pages: int
    passages: int
    sources: tuple[SourceReport, ...]
    embedded: int
    rebuilt: bool = False  # the index was damaged


def sync_index(
    storage: Storage,
    sources: Sequence[DocsSource],
    search: SearchSettings,
    progress: Progress,
    *,
    allow_empty: bool = False,
) -> SyncReport:
    """Open the index and sync it. A damaged one is built again, since it holds nothing that the sources do not."""
    sync = partial(sync_docs, sources, progress=progress, search=search, allow_empty=allow_empty)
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
) -> SyncReport:
    """Index what has changed. Searches see the old index until the one commit at the end."""
    for finding in check_readers(sources):
        if finding.level == "fault":
            raise InboundsError(f"{finding.detail} {finding.remedy}")
    db.migrate("docs", MIGRATIONS)
    encoder = cache(Encoder)
    for _ in range(3):
        shelves = shelves_of(sources)
        with db.reading() as tx:
            revisions = {shelf: Revision(tx, shelf.id, shelf.source.workspace) for shelf in shelves}
            had_pages = tx.one("select 1 from pages limit 1") is not None
        reports = tuple(
            _read_source(source, sources, revisions, progress)
            for source in dict.fromkeys(s.source for s in shelves)
        )
        if had_pages and not allow_empty:
            _refuse_to_empty(reports)
        embedded = 0
        if search.model and any(report.pages for report in reports):
            progress(f"Loading the model {search.model}", 0, None)
            embedded = _embed(db, list(revisions.values()), encoder(search.model), progress)
        if (passages := _commit(db, list(revisions.values()))) is not None:
            return SyncReport(sum(report.pages for report in reports), passages, reports, embedded)
    raise InboundsError("Other runs of `inbounds docs sync` kept changing the index. Run one at a time.")


def check_sources(sources: Sequence[DocsSource], workspaces: Sequence[str] = ()) -> list[Finding]:
    """Who can see each source, and whether it can be read now, judged by its first page."""
    findings = []
    for source in sources:
        subject, readers = f"docs: {source.name}", f"Open to {readers_of(source)}."
        try:
            if any(isinstance(page, Listing) for page in _list(source, sources, tries=1)):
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
    left_out: list[str] = []
    seen: set[str] = set()
    progress(f"Reading {source.name}", 0, None)
    for page in _list(source, sources):
        if isinstance(page, Skipped):
            skipped.append(page)
        elif isinstance(page, LeftOut):
            left_out.append(page.reason)
        elif page.name not in seen:  # an article can move to a later page of the list while we read it
            seen.add(page.name)
            try:
                _take(page, revisions[Audience.STAFF if page.restricted else source.audience])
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
        left_out=dict(Counter(reason for reason in left_out if not reason.startswith("."))),
        passed_over=dict(Counter(reason for reason in left_out if reason.startswith("."))),
    )


def _take(page: Listing, revision: Revision) -> None:
    if revision.is_current(page.name, page.digest):
        revision.keep(page.name)
    elif passages := page.read():
        revision.put(page.name, page.digest, passages)
    else:
        raise Unreadable("it has no text")


def _refuse_to_empty(reports: Sequence[SourceReport]) -> None:
    """A folder that is not mounted looks like one whose pages were all deleted."""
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


def _embed(db: Database, revisions: list[Revision], encoder: Encoder, progress: Progress) -> int:
    with db.reading() as tx:
        changes = [change for revision in revisions if (change := revision.use_model(tx, encoder))]
    done, total = 0, sum(len(change.missing) for change in changes)
    for change in changes:
        change.embed(lambda count: progress("Embedding", done + count, total))  # noqa: B023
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


def _list(source: DocsSource, sources: Sequence[DocsSource], tries: int = 5) -> Iterator[Listed]:
    if isinstance(source, FolderSource):
        return list_folder(source, sources)
    from inbounds_server.search.zendesk import list_articles

    return list_articles(source, tries=tries)


def _is_damage(error: StoreError) -> bool:
    cause = error.__cause__
    if isinstance(cause, sqlite3.DatabaseError):
        return getattr(cause, "sqlite_errorname", "").startswith(
            ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        ) or "no such table" in str(cause)
    return getattr(cause, "sqlstate", None) in _POSTGRES_DAMAGE
