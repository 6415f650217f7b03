"""What `doctor` and a sync say of the index, and of who can see each source."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from inbounds_common.contract.tools import Audience
from inbounds_common.database import Database, NoStore
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.health import Finding
from inbounds_common.times import to_iso
from inbounds_server.search.folder import identity
from inbounds_server.search.settings import DocsSource, FolderSource
from inbounds_server.search.shelves import Shelf

STALE_AFTER_DAYS = 30
_SYNC = "Run `inbounds docs sync`."


def readers_of(source: DocsSource) -> str:
    whose = f"the workspace {source.workspace} alone" if source.workspace else "every workspace"
    return (
        f"staff, on tickets of {whose}"
        if source.audience == Audience.STAFF
        else f"{whose}, and staff on its tickets"
    )


def check_readers(sources: Sequence[DocsSource], workspaces: Iterable[str] = ()) -> list[Finding]:
    """Signs that a source is open to more readers than was meant. `workspaces` are ids known elsewhere."""
    known = {name.casefold(): name for name in (*workspaces, *(s.workspace for s in sources if s.workspace))}
    folders: dict[tuple[int, int], list[FolderSource]] = {}
    for source in sources:
        if isinstance(source, FolderSource) and source.path.is_dir():
            folders.setdefault(identity(source.path), []).append(source)
    findings = []
    for same in folders.values():
        subject = f"docs: {same[0].name}"
        if twice := next(
            ((wide, narrow) for wide in same for narrow in same if _exposes(wide, narrow)), None
        ):
            detail = (
                f"The folder {same[0].name} is listed twice: for {'; and for '.join(map(readers_of, twice))}."
            )
            findings.append(Finding(subject, "fault", detail, "Remove one of the two [[docs]] tables."))
        elif same[0].workspace is None and (named := _named_workspace(same[0], known, set(folders))):
            detail = f"Every workspace's tickets can draw on {named[0]}, which is named like the workspace {named[1]}."
            findings.append(
                Finding(
                    subject, "warning", detail, f'If it is theirs, list it with workspace = "{named[1]}".'
                )
            )
    return findings


def _exposes(wide: DocsSource, narrow: DocsSource) -> bool:
    if wide.workspace != narrow.workspace:
        return wide.workspace is None
    return (wide.audience, narrow.audience) == (Audience.CUSTOMER, Audience.STAFF)


def _named_workspace(
    source: FolderSource, known: dict[str, str], others: set[tuple[int, int]]
) -> tuple[str, str] | None:
    """A path, and the workspace whose id is a word of the source's path, or the name of something in it."""
    for folded, workspace in known.items():
        if re.search(rf"(?<![^\W_]){re.escape(folded)}(?![^\W_])", source.name.casefold()):
            return source.name, workspace
    for folder, inner, files in os.walk(source.path) if known else ():
        inner[:] = sorted(
            name for name in inner if name[0] != "." and identity(Path(folder, name)) not in others
        )
        for name in (*inner, *sorted(files)):
            if (stem := Path(name).stem.casefold()) in known:
                return Path(source.name, Path(folder, name).relative_to(source.path)).as_posix(), known[stem]
    return None


def check_index(open_db: Callable[[], Database], shelves: list[Shelf], model: str | None) -> list[Finding]:
    from inbounds_server.search.words import ANALYSER

    subject = "docs index"
    if not shelves:
        return [Finding(subject, "warning", "There are no sources.", "Add [[docs]] to the config.")]
    try:
        with open_db().reading() as tx:
            now, rows = tx.now(), {row["id"]: row for row in tx.all("select * from shelves")}
            pages = tx.all("select count(*) as n from pages")[0]["n"]
    except NoStore:
        rows = {}
    except StoreError as error:
        return [Finding(subject, "fault", f"{error}.", f"{_SYNC} It rebuilds a damaged index.")]
    if missing := sorted({shelf.source.name for shelf in shelves if shelf.is_main and shelf.id not in rows}):
        return [Finding(subject, "fault", f"Not indexed as now configured: {', '.join(missing)}.", _SYNC)]
    synced = min(row["synced_at"] for row in rows.values())
    detail = f"{pages:,} pages, synced at {to_iso(synced)}."
    if rows.keys() - {shelf.id for shelf in shelves}:
        return [Finding(subject, "warning", f"{detail} It still stores a removed source.", _SYNC)]
    if any(row["analyser"] != ANALYSER for row in rows.values()):
        return [Finding(subject, "warning", f"{detail} Another version of inbounds made it.", _SYNC)]
    if not pages or now - synced > STALE_AFTER_DAYS * 86400:
        return [Finding(subject, "warning", detail, _SYNC)]
    return [
        Finding(subject, "ok", detail),
        *([_check_model(model, {row["model"] for row in rows.values()})] if model else []),
    ]


def _check_model(model: str, indexed_with: set[str | None]) -> Finding:
    from inbounds_server.search.embeddings import Encoder

    try:
        if indexed_with == {Encoder(model).fingerprint}:
            return Finding("search model", "ok", f"Docs are also searched by meaning, with {model}.")
    except InboundsError as error:
        return Finding("search model", "fault", str(error), "Until then, only words are matched.")
    return Finding(
        "search model", "warning", f"The index was not made with {model}, so only words are matched.", _SYNC
    )
