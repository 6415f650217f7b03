"""Find signs that a docs source is open to more readers than was meant."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from inbounds_common.contract.tools import Audience
from inbounds_common.health import Finding
from inbounds_server.search.folder import identity
from inbounds_server.search.settings import DocsSource, FolderSource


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
