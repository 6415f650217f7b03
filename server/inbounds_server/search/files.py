"""The files that belong to a folder source, and no others."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from inbounds_common.errors import InboundsError
from inbounds_server.search.settings import DocsSource, FolderSource

MAX_FILE_BYTES = 10_000_000

Identity = tuple[int, int]


def identity(folder: Path) -> Identity:
    """The same however the path is spelled: through a link, or in another letter case."""
    status = folder.stat()
    return status.st_dev, status.st_ino


class Files:
    """`paths` has them by name. Raises `OSError` for a folder that cannot be read."""

    def __init__(self, source: FolderSource, sources: Sequence[DocsSource]) -> None:
        if not source.path.is_dir():
            raise InboundsError(
                f"The docs folder {source.path} is not there. Mend its `path` under [[docs]]."
            )
        self._root = source.path.resolve()
        others = [other.path for other in sources if isinstance(other, FolderSource) and other.path.is_dir()]
        # A folder that is another source is left to it, or a public folder would publish a private one.
        self._foreign = set(map(identity, others)) - {identity(self._root)}
        self.paths = dict(self._walk())

    def fault(self, name: str) -> str | None:
        """Why a file may not be read."""
        path = self.paths[name]
        if path.is_symlink() and not self._leads_to_own_file(path):
            return "it links to no file of this source; make its target a source"
        if re.search("[\ud800-\udfff]", name):
            return "its name is not UTF-8; rename it"
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return f"it is not an ordinary file of at most {MAX_FILE_BYTES // 10**6} MB"
        return None

    def _walk(self) -> Iterator[tuple[str, Path]]:
        """With links to folders, which are reported and not followed."""

        def fail(error: OSError) -> None:
            raise error

        for walked, inner, files in os.walk(self._root, onerror=fail):
            folder = Path(walked)
            inner[:] = sorted(n for n in inner if _is_wanted(n) and identity(folder / n) not in self._foreign)
            links = [name for name in inner if (folder / name).is_symlink()]
            prefix = folder.relative_to(self._root).parts
            yield from (
                ("/".join((*prefix, name)), folder / name)
                for name in sorted([*links, *filter(_is_wanted, files)])
            )

    def _leads_to_own_file(self, link: Path) -> bool:
        if not link.is_file() or not (target := link.resolve()).is_relative_to(self._root):
            return False
        return self._foreign.isdisjoint(identity(f) for f in target.parents if f.is_relative_to(self._root))


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name not in ("node_modules", "__MACOSX")


def matcher(globs: Iterable[str]) -> re.Pattern[str]:
    """As in .gitignore: a glob with no slash inside matches at any depth, and a folder takes all that is in it."""
    signs = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    patterns = []
    for glob in (glob.replace("\\", "/").rstrip("/") for glob in globs):
        parts = re.findall(r"\*\*/?|\[\w[\w-]*\]|.", re.sub(r"^\.?/", "", glob))
        translated = "".join(
            signs.get(part) or (_letters(part) if len(part) > 1 else re.escape(part)) for part in parts
        )
        patterns.append(translated if "/" in glob else signs["**/"] + translated)
    return re.compile(f"(?:{'|'.join(patterns) or '(?!)'})(?:/|$)", re.IGNORECASE)


def _letters(group: str) -> str:
    try:
        return re.compile(group).pattern
    except re.error:  # such as [z-a]
        return re.escape(group)
