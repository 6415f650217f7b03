"""Read the skills in a folder or a zip into memory, and write one as a zip.

Paths, links and sizes are judged from the listing, before any content is read. Nothing is written to disk.
"""

import io
import os
import posixpath
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from inbounds_common.archives import is_plain
from inbounds_common.contract.skills import MAIN_FILE, MAX_BYTES, MAX_FILES, SkillError
from inbounds_common.text import normalize

MAX_LISTED = 200_000  # files in one folder or zip, of all its skills together
MAX_PATH = 400  # characters
_UTF_8_NAME = 0x800
_TOOL_FOLDERS = {".git", ".venv", "node_modules", "__pycache__"}
_LEAVES = re.compile(r"^/|(^|/)([A-Za-z]:|\.\.(/|$))")
_LITTER = re.compile(r"(^|/)(__MACOSX/|\._)")
_FAULTS = (SkillError, OSError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


@dataclass
class Found:
    """A skill's files as they came, or why they were not read."""

    origin: str
    folder: str | None  # its name, if the skill has a folder of its own
    files: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    cause: str | None = None
    namesakes: frozenset[str] = frozenset()  # the folder names of all the skills that came together


@dataclass(frozen=True)
class _Entry:
    path: str
    size: int
    read: Callable[[], bytes]
    link: str | None = None  # what a link points to, from the top of the folder or zip
    is_guessed: bool = False  # its zip does not say how its name is encoded


def find_skills(source: Path) -> Iterator[Found]:
    """Yield one skill at a time, so that a large collection is never all in memory."""
    try:
        if source.is_dir():
            # Not the resolved name: a link to a skill is named for the skill, whatever it points to.
            name = Path(os.path.normpath(source.absolute())).name
            yield from _skills_in(_walk(source.resolve()), source, name)
        elif source.is_file() and source.suffix.lower() == ".md":
            # Its folder may be Downloads, and a shared skill is served to every customer.
            [found] = _skills_in([_file(source, MAIN_FILE)], source, None)
            found.warnings.append("Only this file was read. Give its folder to include the files beside it.")
            yield found
        else:
            with _open_zip(source) as archive:
                yield from _skills_in(_members(archive), source, None)
    except _FAULTS as error:
        yield Found(str(source), None, cause=_cause(error))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, SkillError) else f"It cannot be read: {error}."


def _skills_in(listing: Iterable[_Entry], source: Path, top_name: str | None) -> Iterator[Found]:
    entries = sorted(islice(listing, MAX_LISTED + 1), key=lambda entry: entry.path)
    if len(entries) > MAX_LISTED:
        raise SkillError(f"It holds over {MAX_LISTED:,} files. Give the folder that holds the skills.")
    litter = [entry for entry in entries if _LITTER.search(entry.path)]
    entries = [entry for entry in entries if not _LITTER.search(entry.path)]
    tops = {e.path[: -len(MAIN_FILE)] for e in entries if _is_main(e.path) and not _LEAVES.search(e.path)}
    skills: dict[str | None, list[_Entry]] = {}
    for entry in entries:
        skills.setdefault(_outermost(entry.path, tops), []).append(entry)
    for stray in skills.pop(None, []):
        if _LEAVES.search(stray.path):
            raise SkillError(f"The path {stray.path[:MAX_PATH]!r} leaves the zip.")
        if stray.link and _LEAVES.search(stray.link) and (source / stray.path / MAIN_FILE).is_file():
            cause = "It is a link to a folder elsewhere. Add that folder itself."
            yield Found(str(source / stray.path), None, cause=cause)
    if not skills:
        raise SkillError(f"There is no {MAIN_FILE} in it.")
    littered = {_outermost(entry.path.replace("__MACOSX/", ""), tops) for entry in litter}
    names = {top: posixpath.basename(top.rstrip("/")) or top_name for top in skills if top is not None}
    namesakes = frozenset(filter(None, names.values()))
    for top, name in names.items():
        found = Found(str(source / top), name, namesakes=namesakes)
        if top in littered:
            found.warnings.append("The __MACOSX and ._ files that macOS adds were left out.")
        if name is None and source.suffix.lower() != ".md":
            found.warnings.append(f"{MAIN_FILE} is at the zip's root, and not in a folder with its name.")
        try:
            found.files = _read(top, skills[top], found.warnings)
        except _FAULTS as error:
            found.cause = _cause(error)
        yield found


def _read(top: str, entries: list[_Entry], warnings: list[str]) -> dict[str, bytes]:
    listed: dict[str, _Entry] = {}
    hidden = []
    for entry in entries:
        path = entry.path.removeprefix(top)
        if _LEAVES.search(path):
            raise SkillError(f"The path {entry.path[:MAX_PATH]!r} leaves the skill.")
        if re.search(r"(^|/)(\.|(Thumbs\.db|desktop\.ini)$)", path):  # .env is the one that matters
            hidden.append(path)
        elif not path.isprintable() or "\\" in path or len(path) > MAX_PATH:
            raise SkillError(f"Rename {path[:MAX_PATH]!r}: use up to {MAX_PATH} printable characters, no \\.")
        elif listed.setdefault(path, entry) is not entry:
            raise SkillError(f"It holds {path} twice.")
    warnings += [
        f"The zip does not say how the name {path} is encoded, so it may be garbled. Zip it again as UTF-8."
        for path, entry in islice(listed.items(), MAX_FILES)
        if entry.is_guessed and not path.isascii()
    ]
    if hidden:
        warnings.append(f"Hidden files were left out: {', '.join(hidden[:5])}{', …' * (len(hidden) > 5)}.")
    if len(listed) <= MAX_FILES:
        listed = dict(pair for path in listed for pair in _follow(path, top, listed))
    if len(listed) > MAX_FILES:
        raise SkillError(f"It has {len(listed):,} files, and a skill may have {MAX_FILES}.")
    if (size := sum(entry.size for entry in listed.values())) > MAX_BYTES:
        raise SkillError(f"It holds {size:,} bytes, and a skill may hold {MAX_BYTES // 2**20} MiB.")
    if clash := next((path for path in listed if any(p[:-1] in listed for p in _folders(path))), None):
        raise SkillError(f"A folder of {clash} is also a file.")
    main = min((path for path in listed if path.upper() == MAIN_FILE.upper()), default=MAIN_FILE)
    if main != MAIN_FILE and MAIN_FILE not in listed:
        warnings.append(f"{main} was renamed {MAIN_FILE}.")
        listed[MAIN_FILE] = listed.pop(main)
    if MAIN_FILE not in listed:
        raise SkillError(f"{MAIN_FILE} is not a file.")
    return {normalize("NFC", path): entry.read() for path, entry in listed.items()}


def _follow(path: str, top: str, listed: dict[str, _Entry]) -> list[tuple[str, _Entry]]:
    """Replace a link with a copy of the skill's own file or folder that it points to."""
    if (link := listed[path].link) is None:
        return [(path, listed[path])]
    copies = [
        (path + entry.path.removeprefix(link), entry)
        for entry in listed.values()
        if entry.link is None and f"{entry.path}/".startswith(f"{link}/")
    ]
    if not copies:
        raise SkillError(f"The link {path} leaves the skill, or points to nothing in it. Copy the file in.")
    return copies


def _is_main(path: str) -> bool:
    return posixpath.basename(path).upper() == MAIN_FILE.upper()


def _folders(path: str) -> list[str]:
    """Return the folders that hold a path: `a/` and `a/b/` for `a/b/c`."""
    return [path[: slash.end()] for slash in re.finditer("/", path[: 4 * MAX_PATH])]


def _outermost(path: str, tops: set[str]) -> str | None:
    return next((folder for folder in ("", *_folders(path)) if folder in tops), None)


def _walk(root: Path) -> Iterator[_Entry]:
    folders = [root]
    while folders:
        for child in folders.pop().iterdir():
            path = child.relative_to(root).as_posix()
            if child.name in _TOOL_FOLDERS:
                continue
            # Comparing with the real path catches Windows junctions too.
            if (real := Path(os.path.realpath(child))) != child or child.is_symlink():
                link = real.relative_to(root).as_posix() if real.is_relative_to(root) else ".."
                yield _Entry(path, 0, bytes, link)
            elif child.is_dir():
                folders.append(child)
            elif child.is_file():
                yield _file(child, path)


def _file(file: Path, path: str) -> _Entry:
    return _Entry(path, file.stat().st_size, file.read_bytes)


def _open_zip(source: Path) -> zipfile.ZipFile:
    if not source.is_file() or not zipfile.is_zipfile(source):
        raise SkillError(f"It is not a folder, a whole zip or a {MAIN_FILE}.")
    try:
        return zipfile.ZipFile(source, metadata_encoding="utf-8")  # macOS writes UTF-8 without saying so
    except UnicodeDecodeError:
        return zipfile.ZipFile(source)


def _members(archive: zipfile.ZipFile) -> Iterator[_Entry]:
    for member in archive.infolist():
        # Windows PowerShell writes backslashes, and `tar -a` starts every name with `./`.
        path = re.sub(r"/(\./|/)+", "/", "/" + member.filename.replace("\\", "/"))[1:]
        path = "/" * member.filename.startswith(("/", "\\")) + path
        if not path or path.endswith("/") or not _TOOL_FOLDERS.isdisjoint(path.split("/")):
            continue
        link = None
        if stat.S_ISLNK(member.external_attr >> 16):
            try:
                target = _unzip(archive, member, MAX_PATH).decode()
            except _FAULTS:
                target = "/"
            link = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        is_guessed = not (getattr(archive, "metadata_encoding", None) or member.flag_bits & _UTF_8_NAME)
        yield _Entry(
            path, member.file_size, partial(_unzip, archive, member, member.file_size), link, is_guessed
        )


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo, size: int) -> bytes:
    if not is_plain(member):
        raise SkillError("The zip has a password or an unusual compression. Unpack it, and add the folder.")
    with archive.open(member) as content:
        return content.read(size)


def to_zip(name: str, files: dict[str, bytes]) -> bytes:
    """Zip the files under one top folder. It holds no times, so a version always gives the same zip."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            member = zipfile.ZipInfo(f"{name}/{path}")
            member.external_attr = (stat.S_IFREG | (0o755 if content.startswith(b"#!") else 0o644)) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
