"""Decide who may read which docs: find a source's own files, refuse a source that is too open, and obey marks."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from inbounds_common.contract.tools import Audience
from inbounds_common.errors import Finding, InboundsError
from inbounds_server.search.passages import LeftOut, Skipped
from inbounds_server.search.settings import (
    MANUALS,
    MAX_MANUAL_BYTES,
    SUFFIXES,
    DocsSource,
    FolderSource,
    matcher,
)

MAX_FILE_BYTES = 10_000_000

Identity = tuple[int, int]


def identity(folder: Path) -> Identity:
    """Identify a folder however its path is spelled: through a link, or in another letter case."""
    status = folder.stat()
    return status.st_dev, status.st_ino


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _is_wanted(name: str) -> bool:
    return not name.startswith((".", "~$")) and name not in ("node_modules", "__MACOSX")


class SourceFolders:
    """Where the folder sources are. A sync looks once, since every workspace may have one."""

    def __init__(self, sources: Sequence[DocsSource]) -> None:
        self._paths = [source.path for source in sources if isinstance(source, FolderSource)]
        self._below: dict[Identity, list[Path]] = {}
        for path in self._paths:
            for parent in filter(os.path.isdir, {*path.parents, *Path(os.path.realpath(path)).parents}):
                self._below.setdefault(identity(parent), []).append(path)
        self.identities = set(map(identity, filter(os.path.isdir, self._paths)))

    def look_again(self, root: Path, is_shared: bool) -> set[Identity]:
        """Find the sources that a deploy may have put under `root` since. Any may be under a shared or a new one."""
        own = identity(root)
        paths = self._paths if is_shared or own not in self.identities else self._below.get(own, [])
        return set(map(identity, filter(os.path.isdir, paths)))


class Files:
    """The files of a folder source, by name in `paths`. Raises `OSError` for a folder that cannot be read."""

    def __init__(self, source: FolderSource, folders: SourceFolders) -> None:
        if not source.path.is_dir():
            raise InboundsError(f"The docs folder {source.path} is not there. Fix its `path` under [[docs]].")
        self._root = source.path.resolve()
        self._others = folders.look_again(self._root, is_shared=not source.workspace), folders.identities
        self.paths = dict(self._walk())

    def _is_foreign(self, folder: Path) -> bool:
        """Whether it is another source's. It is left to that one, or a public folder would publish a private one."""
        own = identity(folder)
        return any(own in others for others in self._others) and own != identity(self._root)

    def fault(self, name: str) -> str | None:
        """Return why a file may not be read."""
        path = self.paths[name]
        if path.is_symlink() and not self._leads_to_own_file(path):
            return "it links to no file of this source; make its target a source"
        if re.search("[\ud800-\udfff]", name):
            return "its name is not UTF-8; rename it"
        most = MAX_MANUAL_BYTES if suffix_of(name) in MANUALS else MAX_FILE_BYTES
        if not path.is_file() or path.stat().st_size > most:
            return f"it is not an ordinary file of at most {most // 10**6} MB"
        return None

    def _walk(self) -> Iterator[tuple[str, Path]]:
        """Yield the files, and the links to folders, which are reported and not followed."""

        def fail(error: OSError) -> None:
            raise error

        for walked, inner, files in os.walk(self._root, onerror=fail):
            folder = Path(walked)
            inner[:] = sorted(n for n in inner if _is_wanted(n) and not self._is_foreign(folder / n))
            links = [name for name in inner if (folder / name).is_symlink()]
            prefix = folder.relative_to(self._root).parts
            yield from (
                ("/".join((*prefix, name)), folder / name)
                for name in sorted([*links, *filter(_is_wanted, files)])
            )

    def _leads_to_own_file(self, link: Path) -> bool:
        if not link.is_file() or not (target := link.resolve()).is_relative_to(self._root):
            return False
        return not any(self._is_foreign(f) for f in target.parents if f.is_relative_to(self._root))


def readers_of(source: DocsSource) -> str:
    if source.audience == Audience.STAFF:
        return f"only staff on {source.workspace}'s tickets" if source.workspace else "only staff"
    return (
        f"only {source.workspace} and staff on its tickets" if source.workspace else "all customers and staff"
    )


def check_readers(sources: Sequence[DocsSource], workspaces: Iterable[str] = ()) -> list[Finding]:
    """Return a fault for each source that is too open. `workspaces` are ids that the rest of the config names."""
    known = {name.casefold(): name for name in (*workspaces, *(s.workspace for s in sources if s.workspace))}
    places: dict[Identity | str, list[DocsSource]] = {}
    for source in sources:
        if not isinstance(source, FolderSource):
            places.setdefault(source.name, []).append(source)
        elif source.path.is_dir():
            places.setdefault(identity(source.path), []).append(source)
    findings, folders = [], SourceFolders(sources)
    for same in places.values():
        first, subject = same[0], f"docs: {same[0].name}"
        if twice := next(
            ((wide, narrow) for wide in same for narrow in same if _exposes(wide, narrow)), None
        ):
            detail = f"{first.name} is listed twice: for {'; and for '.join(map(readers_of, twice))}."
            findings.append(Finding(subject, "fault", detail, "Remove one of the two [[docs]] tables."))
        elif isinstance(first, FolderSource) and (named := _named_workspace(first, known, folders)):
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
    source: FolderSource, known: dict[str, str], folders: SourceFolders
) -> tuple[str, str] | None:
    """Return a path of a shared source, and the workspace that it is named after."""
    public = {name.casefold() for name in source.public_names}
    known = (
        {} if source.workspace else {folded: name for folded, name in known.items() if folded not in public}
    )
    place = source.place.casefold()
    for folded, workspace in known.items():
        if folded in place and re.search(rf"(?<![^\W_]){re.escape(folded)}(?![^\W_])", place):
            return source.name, workspace
    excluded = matcher(source.exclude)
    with suppress(OSError):  # a sync reports a folder that it cannot read
        for name in Files(source, folders).paths if known else ():
            parts = posixpath.splitext(name)[0].split("/")
            named = next((n for n, part in enumerate(parts) if part.casefold() in known), None)
            if named is not None and suffix_of(name) in SUFFIXES and not excluded(name):
                return "/".join([source.name, *name.split("/")[: named + 1]]), known[parts[named].casefold()]
    return None


# A page's fields. Names are in lower case, with no `-`, `_` or space.
Fields = dict[str, str]

_NO = ("", "false", "no", "off", "0", "none", "null", "~")
_PUBLIC = {"customer", "customers", "public", "external", "everyone", "all"}
_READERS = re.compile(
    r"audiences?|visibility|visible(to|for)|access(level)?|classification|sensitivity|confidentiality|privacy"
    r"|(allowed|user)?(groups|roles)|readers|sharing"
)
_PRIVATE = re.compile(
    r"(is|for)?(private|internal|staff|agents?|employees?|confidential|secret|restricted|protected|sensitive)"
    r"(use)?(only)?|password|nda"
)
_PRIVATE_LABEL = re.compile(
    r"(?i)(?<![\w-])(private|internal|staff|confidential|restricted)([-_]only)?(?![\w-])"
)
_LABELS = ("tags", "tag", "labels", "category", "categories", "status", "type", "scope")
_OWNER = re.compile(r"(workspace|tenant|customer|client|account|organi[sz]ation|org|owner)(s|ids?|name)?")
_HIDING = ("draft", "unlisted", "hidden", "noindex", "nosearch", "headless", "unpublished", "searchexclude")
_SHOWING = ("published", "publish", "visible", "searchable", "search")


def field_name(written: str) -> str:
    return re.sub(r"[-_\s]", "", written.lower())


def why_not_indexed(name: str, fields: Fields, source: DocsSource) -> LeftOut | Skipped | None:
    for key, value in fields.items():
        if _OWNER.fullmatch(key) and value.lower() not in (*_NO, *_PUBLIC) and value != source.workspace:
            # Not even staff get it, since they would see it on other customers' tickets.
            return Skipped(name, f"it says `{key}: {value[:60]}`; move it to a source with that `workspace`")
    lower = {key: value.lower() for key, value in fields.items()}
    if lower.get("draft", "") not in _NO or lower.get("status") in ("draft", "unpublished"):
        return LeftOut("marked as draft")
    is_hidden = (
        any(lower.get(key, "") not in _NO for key in _HIDING)
        or any(lower.get(key) in _NO[1:] for key in _SHOWING)
        or re.search(r"\b(noindex|none)\b", lower.get("robots", ""))
        or lower.get("render") in ("never", "link", "false")
    )
    if is_hidden:
        return LeftOut("hidden")
    if any(_is_past(fields.get(key)) is False for key in ("publishdate", "pubdate", "published", "date")):
        return LeftOut("dated in the future")
    if any(_is_past(fields.get(key)) for key in ("expirydate", "unpublishdate")):
        return LeftOut("expired")
    return None


def why_for_staff(name: str, fields: Fields, source: DocsSource) -> str:
    """Return why a page in a source for customers is staff-only, or "" if it is not."""
    if source.audience == Audience.STAFF:
        return ""
    for key, value in fields.items():
        words = set(re.findall(r"[^\s,\[\]]+", value.lower()))
        if (
            (_READERS.fullmatch(key) and not words <= _PUBLIC)
            or (_PRIVATE.fullmatch(key) and value.lower() not in _NO)
            or (key in ("public", "ispublic", "external", "customerfacing") and value.lower() in _NO[1:])
            or (key in _LABELS and _PRIVATE_LABEL.search(value))
        ):
            return "it has a password" if key == "password" else f"it says `{key}: {value[:60]}`"
    kept_in = re.search(r"(?i)(?:^|/)(_?(?:staff|internal|private)(?:[-_ ]only)?)(?:/|\.\w+$|$)", name)
    return f"its path has `{kept_in[1]}`" if kept_in and not fields.get("audience") else ""


def _is_past(written: str | None) -> bool | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(re.sub(r" (?=[-+]\d)", "", written or ""))
        return moment.replace(tzinfo=moment.tzinfo or UTC) <= datetime.now(UTC)
    return None
