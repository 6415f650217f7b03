"""A folder of Markdown, MDX, reStructuredText, HTML and text files."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from inbounds_common.errors import InboundsError
from inbounds_common.text import decode
from inbounds_server.search.links import GENERATORS, MARKDOWN, FolderLinks
from inbounds_server.search.passages import (
    Document,
    Heading,
    LeftOut,
    Listed,
    Listing,
    Passage,
    Skipped,
    Unreadable,
    split_into_passages,
)
from inbounds_server.search.readers.html import Links, charset_of, read_html
from inbounds_server.search.readers.includes import Includes
from inbounds_server.search.readers.markdown import front_matter, read_markdown
from inbounds_server.search.readers.text import read_text
from inbounds_server.search.settings import DocsSource, FolderSource, matcher

MAX_FILE_BYTES = 10_000_000
HTML = (".html", ".htm")
SUFFIXES = (*MARKDOWN, ".rst", *HTML, ".txt")

# What a built Sphinx site holds beside its pages. `_sources` has its authors' comments.
_SPHINX_EXTRAS = ("_static", "_modules", "genindex*.html", "py-modindex.html", "search.html")
_AUDIENCE = re.compile(r"""(?im)^[ \t]*+:audience:(.*)|<meta(?=[^<>]*name=["']?audience\b)([^<>]*+)""")


Identity = tuple[int, int]


def identity(folder: Path) -> Identity:
    """The same however the path is spelled: through a link, or in another letter case."""
    status = folder.stat()
    return status.st_dev, status.st_ino


class Files:
    """`paths` has them by name. Raises `OSError` for a folder that cannot be read."""

    def __init__(self, source: FolderSource, sources: Sequence[DocsSource]) -> None:
        if not source.path.is_dir():
            raise InboundsError(f"The docs folder {source.path} is not there. Fix its `path` under [[docs]].")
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


@dataclass
class _Page:
    name: str
    text: str
    about: dict[str, str]

    @property
    def is_for_staff(self) -> bool:
        return "staff" in self.about.get("audience", "").lower()

    @property
    def is_draft(self) -> bool:
        flags = {key: self.about.get(key, "").lower() for key in ("draft", "unlisted", "published")}
        return flags.pop("published") in ("false", "no") or not {"true", "yes"}.isdisjoint(flags.values())


def list_folder(source: FolderSource, sources: Sequence[DocsSource]) -> Iterator[Listed]:
    try:
        yield from _Folder(source, Files(source, sources)).listed()
    except OSError as error:
        raise InboundsError(f"Cannot read {error.filename}: {error.strerror}.") from None


class _Folder:
    def __init__(self, source: FolderSource, files: Files) -> None:
        self._source, self._files = source, files
        self._generator = GENERATORS[source.generator]
        self._snippets: set[str] = set()

    def listed(self) -> Iterator[Listed]:
        """Every page is read before any is listed, since only then is it known which are snippets."""
        excluded = matcher(self._source.exclude)
        is_built = "searchindex.js" in self._files.paths
        unpublished = matcher(
            ("_sources", *self._generator.unpublished, *(_SPHINX_EXTRAS if is_built else ()))
        )
        pages, left_out = [], {}
        for name, path in self._files.paths.items():
            if excluded(name):
                left_out[name] = "excluded"
            elif _suffix(name) not in SUFFIXES and not path.is_dir():
                left_out[name] = ascii(_suffix(name)[:20] or ".(no suffix)")[1:-1]
            elif unpublished(name):
                left_out[name] = "not published"
            else:
                try:
                    if (page := self._read(name)).is_draft:
                        left_out[name] = "marked as draft"
                    else:
                        yield from self._add_snippets(page)
                        pages.append(page)
                except Unreadable as error:
                    yield Skipped(name.encode(errors="replace").decode(), str(error))
        left_out |= dict.fromkeys(self._snippets, "included in other pages")
        yield from map(LeftOut, left_out.values())
        site = FolderLinks(self._source, {page.name: page.about for page in pages if not page.is_for_staff})
        for page in (page for page in pages if page.name not in self._snippets):
            address = site.address(page.name, page.about)
            links = site.targets(page.name, address, page.text)
            content = f"{self._source.generator}\n{address}\n{links}\n{page.about}\n{page.text}"
            read = partial(self._passages, page, address, partial(site.link, page.name, address))
            yield Listing(
                page.name,
                hashlib.sha256(content.encode(errors="replace")).hexdigest(),
                read,
                page.is_for_staff,
            )

    def _read(self, name: str) -> _Page:
        if fault := self._files.fault(name):
            raise Unreadable(fault)
        content = self._files.paths[name].read_bytes()
        try:
            text = decode(content, charset_of(content) if _suffix(name) in HTML else "utf-8")
        except UnicodeDecodeError as error:
            raise Unreadable(f"it is not {error.encoding.upper()} text; save it as UTF-8") from None
        about, text = front_matter(text) if _suffix(name) in SUFFIXES else ({}, text)
        if _suffix(name) in (*HTML, ".rst"):
            about["audience"] = about.get("audience", "") + "".join(
                map("".join, _AUDIENCE.findall(text, 0, 20_000))
            )
        return _Page(name, text, about)

    def _add_snippets(self, page: _Page) -> Iterator[Skipped]:
        def read(name: str) -> str | None:
            """Only a file of this source, and only one that the page's readers may see."""
            try:
                snippet = self._read(name) if name in self._files.paths else None
            except Unreadable:
                return None
            is_closed = (
                snippet
                and snippet.is_for_staff
                and not (page.is_for_staff or self._source.audience == "staff")
            )
            return None if snippet is None or snippet.is_draft or is_closed else snippet.text

        if _suffix(page.name) in (*MARKDOWN, ".rst"):
            includes = Includes(read, self._source.path.name)
            page.text = includes.expand(page.text, page.name)
            if page.name not in self._snippets:  # or two pages that include each other would both go
                self._snippets.update(includes.used)
            for path in dict.fromkeys(includes.missing):
                yield Skipped(
                    path,
                    f"{page.name} includes it, but it is no file of this source that its readers may see",
                )

    def _passages(self, page: _Page, address: str, links: Links) -> list[Passage]:
        document = self._parse(page, links)
        first_heading = next(
            (b.text for b in document.blocks[:3] if isinstance(b, Heading) and b.level == 1), ""
        )
        stem = posixpath.splitext(posixpath.basename(page.name))[0]
        title = document.title or first_heading or re.sub(r"[-_]+", " ", stem)
        return split_into_passages(document.blocks, title=title, url=address, keywords=document.keywords)

    def _parse(self, page: _Page, links: Links) -> Document:
        suffix = _suffix(page.name)
        if suffix in MARKDOWN:
            is_mdx = suffix == ".mdx" or self._source.generator in ("docusaurus", "mintlify")
            return read_markdown(page.text, page.about, links, self._generator.anchors, is_mdx=is_mdx)
        if suffix == ".rst":
            from inbounds_server.search.readers.rst import read_rst  # docutils is slow to import

            return read_rst(page.text, links)
        return read_html(page.text, links) if suffix in HTML else read_text(page.text)


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name not in ("node_modules", "__MACOSX")
