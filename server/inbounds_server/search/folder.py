"""List the pages of a folder source, and read each with the reader for its format."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from inbounds_common.errors import InboundsError
from inbounds_common.html_tags import declared_charset
from inbounds_common.text import decode
from inbounds_server.search import access
from inbounds_server.search.access import Files, suffix_of
from inbounds_server.search.passages import (
    LeftOut,
    Listed,
    Listing,
    Passage,
    Skipped,
    Unreadable,
    passages_of,
)
from inbounds_server.search.paths import GENERATORS, FolderLinks, other_versions
from inbounds_server.search.readers.documents import read_document
from inbounds_server.search.readers.html import Links, outline_of
from inbounds_server.search.readers.markdown import front_matter
from inbounds_server.search.readers.templates import Includes, without_templates
from inbounds_server.search.settings import (
    HTML,
    MANUALS,
    MARKDOWN,
    SUFFIXES,
    FolderSource,
    matcher,
)

# What a built Sphinx site holds beside its pages. `_sources` has its authors' comments.
_SPHINX_EXTRAS = ("_static", "_modules", "genindex*.html", "py-modindex.html", "search.html")
_RST_FIELD = re.compile(r"(?m)^(?:[ \t]*+(?=:(?:audience|robots))|):([\w -]{1,40}):(?!`)(.*)")


@dataclass
class _Page:
    name: str
    text: str  # for a PDF or Word file, a hash of it
    fields: access.Fields
    restricted: str  # why only staff may read it


def list_folder(source: FolderSource, folders: access.SourceFolders) -> Iterator[Listed]:
    try:
        yield from _Folder(source, Files(source, folders)).listed()
    except OSError as error:
        raise InboundsError(f"Cannot read {error.filename}: {error.strerror}.") from None


class _Folder:
    def __init__(self, source: FolderSource, files: Files) -> None:
        self._source, self._files = source, files
        self._snippets: set[str] = set()

    def listed(self) -> Iterator[Listed]:
        """Read every page before listing any, since only then is it known which are snippets."""
        excluded = matcher(self._source.exclude)
        extras = _SPHINX_EXTRAS if "searchindex.js" in self._files.paths else ()
        unpublished = matcher(
            ("_sources", "_drafts", *GENERATORS[self._source.generator].unpublished, *extras)
        )
        pages: list[_Page] = []
        left_out: dict[str, Listed] = {}
        for name, path in self._files.paths.items():
            if excluded(name):
                left_out[name] = LeftOut("excluded")
            elif suffix_of(name) not in SUFFIXES and not path.is_dir():
                left_out[name] = LeftOut(ascii(suffix_of(name)[:20] or ".(no suffix)")[1:-1])
            elif unpublished(name):
                left_out[name] = LeftOut("not published")
            else:
                try:
                    page = self._read(name)
                    if refusal := access.why_not_indexed(name, page.fields, self._source):
                        left_out[name] = refusal
                    else:
                        yield from self._expand(page)
                        pages.append(page)
                except Unreadable as error:
                    yield Skipped(name.encode(errors="replace").decode(), str(error))
        # A page that only staff may read replaces no version that customers may.
        replaced = other_versions(page.name for page in pages if not page.restricted)
        left_out |= dict.fromkeys(replaced, LeftOut("of another version"))
        left_out |= dict.fromkeys(self._snippets, LeftOut("included in other pages"))
        yield from left_out.values()
        public = [page for page in pages if not page.restricted]
        links = FolderLinks(self._source, {p.name: p.fields for p in public}, (p.text for p in public))
        for page in (page for page in pages if page.name not in left_out):
            address = links.address(page.name, page.fields)
            targets = links.targets(page.name, address, page.text)
            content = f"{self._source.generator}\n{address}\n{targets}\n{page.fields}\n{page.text}"
            digest = hashlib.sha256(content.encode(errors="replace")).hexdigest()
            read = partial(self._passages, page, address, partial(links.link, page.name, address))
            yield Listing(page.name, digest, read, page.restricted)

    def _read(self, name: str) -> _Page:
        if fault := self._files.fault(name):
            raise Unreadable(fault)
        content, suffix = self._files.paths[name].read_bytes(), suffix_of(name)
        try:
            text = (
                hashlib.sha256(content).hexdigest()
                if suffix in MANUALS
                else decode(content, (suffix in HTML and declared_charset(content)) or "utf-8")
            )
        except UnicodeDecodeError as error:
            raise Unreadable(f"it is not {error.encoding.upper()} text; save it as UTF-8") from None
        fields, text = front_matter(text) if suffix in SUFFIXES else ({}, text)
        if suffix in HTML:
            fields = outline_of(text[:100_000]).fields | fields
        elif suffix == ".rst":
            found = _RST_FIELD.findall(text, 0, 20_000)
            fields = {access.field_name(key): value.strip() or "true" for key, value in found} | fields
        return _Page(name, text, fields, access.why_for_staff(name, fields, self._source))

    def _expand(self, page: _Page) -> Iterator[Listed]:
        """Put a page's snippets in, and take its template constructs out."""

        def read(name: str) -> str | None:
            """Read a snippet, if it is a file of this source that the page's readers may see."""
            try:
                snippet = self._read(name) if name in self._files.paths else None
            except Unreadable:
                return None
            if snippet is None or (snippet.restricted and not page.restricted):
                return None
            refusal = access.why_not_indexed(name, snippet.fields, self._source)
            return None if refusal else snippet.text

        suffix = suffix_of(page.name)
        if suffix in (*MARKDOWN, ".rst"):
            includes = Includes(read, self._source.path.name)
            page.text = includes.expand(page.text, page.name)
            if page.name not in self._snippets:  # or two pages that include each other would both go
                self._snippets.update(includes.used)
            for path in dict.fromkeys(includes.missing):
                yield Skipped(
                    path, f"{page.name} includes it, but it is missing, or not for the same readers"
                )
        page.text, withheld = without_templates(page.text, "markdown" if suffix in MARKDOWN else suffix[1:])
        yield from [LeftOut("unknown or hidden template constructs")] * withheld

    def _passages(self, page: _Page, address: str, links: Links) -> list[Passage]:
        content = self._files.paths[page.name].read_bytes
        document = read_document(suffix_of(page.name), page.text, content, page.fields, links, self._source)
        return passages_of(document, page.name, address, page.fields)
