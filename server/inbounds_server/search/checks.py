"""Find the docs sources that are open to more readers than was meant. A sync and a server refuse them."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from inbounds_common.contract.tools import Audience
from inbounds_common.health import Finding
from inbounds_server.search.settings import SUFFIXES, DocsSource, FolderSource, matcher

Identity = tuple[int, int]


def identity(folder: Path) -> Identity:
    """Return what is the same however the path is spelled: through a link, or in another letter case."""
    status = folder.stat()
    return status.st_dev, status.st_ino


def readers_of(source: DocsSource) -> str:
    whose = f"the workspace {source.workspace} alone" if source.workspace else "every workspace"
    return (
        f"staff, on tickets of {whose}"
        if source.audience == Audience.STAFF
        else f"{whose}, and staff on its tickets"
    )


def check_readers(sources: Sequence[DocsSource], workspaces: Iterable[str] = ()) -> list[Finding]:
    """Return a fault for each such source. `workspaces` are ids that the rest of the config names."""
    known = {name.casefold(): name for name in (*workspaces, *(s.workspace for s in sources if s.workspace))}
    places: dict[Identity | str, list[DocsSource]] = {}
    for source in sources:
        if not isinstance(source, FolderSource):
            places.setdefault(source.name, []).append(source)
        elif source.path.is_dir():
            places.setdefault(identity(source.path), []).append(source)
    findings = []
    for same in places.values():
        first, subject = same[0], f"docs: {same[0].name}"
        if twice := next(
            ((wide, narrow) for wide in same for narrow in same if _exposes(wide, narrow)), None
        ):
            detail = f"{first.name} is listed twice: for {'; and for '.join(map(readers_of, twice))}."
            findings.append(Finding(subject, "fault", detail, "Remove one of the two [[docs]] tables."))
        elif isinstance(first, FolderSource) and (named := _named_workspace(first, known, set(places))):
            path, workspace = named
            detail = f"Every workspace's tickets can draw on {path}, which is named like the workspace {workspace}."
            remedy = (
                f'If it is theirs, make it a source with workspace = "{workspace}". If it is for everyone, add'
                f' public_names = ["{workspace}"] to the source {first.name}.'
            )
            findings.append(Finding(subject, "fault", detail, remedy))
    return findings


def _exposes(wide: DocsSource, narrow: DocsSource) -> bool:
    if wide.workspace != narrow.workspace:
        return wide.workspace is None
    return (wide.audience, narrow.audience) == (Audience.CUSTOMER, Audience.STAFF)


def _named_workspace(
    source: FolderSource, known: dict[str, str], others: set[Identity | str]
) -> tuple[str, str] | None:
    """Return a path of a shared source, and the workspace that it is named after."""
    public = {name.casefold() for name in source.public_names}
    known = (
        {} if source.workspace else {folded: name for folded, name in known.items() if folded not in public}
    )
    for folded, workspace in known.items():
        if re.search(rf"(?<![^\W_]){re.escape(folded)}(?![^\W_])", source.place.casefold()):
            return source.name, workspace
    excluded = matcher(source.exclude)
    for folder, inner, files in os.walk(source.path) if known else ():
        inner[:] = sorted(
            name
            for name in inner
            if name[0] != "." and name != "node_modules" and identity(Path(folder, name)) not in others
        )
        for name in (
            *(f"{name}/" for name in inner),
            *sorted(f for f in files if f.lower().endswith(SUFFIXES)),
        ):
            if (stem := Path(name).stem.casefold()) in known:
                path = Path(folder, name).relative_to(source.path).as_posix()
                if not excluded(path + "/" * name.endswith("/")):
                    return f"{source.name}/{path}", known[stem]
    return None
