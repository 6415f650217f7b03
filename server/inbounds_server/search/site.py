"""The addresses of a folder's pages, and where the links in them lead."""

import posixpath
import re
from functools import lru_cache
from urllib.parse import quote, unquote, urljoin, urlsplit

from inbounds_server.search.generators import GENERATORS
from inbounds_server.search.pages import followable
from inbounds_server.search.settings import FolderSource

MARKDOWN = (".md", ".markdown", ".mdx")

_LINK = re.compile(
    r"""(?:\]\(<?|\]: ++|href=["']?|:doc:`(?:[^`<]{0,200}<)?)(?!https?:)([^\s"'`()<>]{1,500})"""
)


class Site:
    def __init__(self, source: FolderSource, public: dict[str, dict[str, str]]) -> None:
        """`public` has the front matter of each page that a link may lead to."""
        self._source, self._url = source, source.url
        self._addresses = {name: self.address(name, about) for name, about in public.items()}
        self._published = {address.rstrip("/") for address in self._addresses.values()}
        self._from_root = lru_cache(maxsize=None)(self._on_site)

    def address(self, name: str, about: dict[str, str]) -> str:
        if self._url is None:
            return quote(name)
        folder, file = posixpath.split(name)
        stem, suffix = posixpath.splitext(file)
        if suffix.lower() in (*MARKDOWN, ".rst"):
            generator = GENERATORS[self._source.generator or ("sphinx" if suffix.lower() == ".rst" else None)]
            name = generator.path(folder, stem, about)
        return f"{self._url}/{quote(name, errors='replace')}"

    def link(self, name: str, address: str, href: str) -> str:
        """Where a link leads from the page with this name and address, or "" if nobody could follow it."""
        path, mark, fragment = href.partition("#")
        if ":" in path or "//" in path or not path.isprintable():
            return followable(href)
        if not path:
            return followable(f"{address}#{fragment}", relative=True) if fragment else ""
        target = self._from_root(path) if path[0] == "/" else self._beside(name, address, path)
        return target and followable(target + mark + fragment, relative=True)

    def targets(self, name: str, address: str, text: str) -> str:
        """Where a page's links lead, found without parsing it. If this changes, so does the page."""
        found = _LINK.findall(text)
        return " ".join(
            self.link(name, address, f"{href}.rst" if name.endswith(".rst") else href) for href in found
        )

    def _beside(self, name: str, address: str, path: str) -> str:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(path)))
        if found := self._addresses.get(file) or self._addresses.get(unquote(path)):
            return found
        return urljoin(address, path) if self._url and not path.endswith((*MARKDOWN, ".rst")) else ""

    def _on_site(self, path: str) -> str:
        if (
            (found := self._addresses.get(unquote(path[1:]), ""))
            or not self._url
            or path.endswith((*MARKDOWN, ".rst"))
        ):
            return found
        # Docs under /docs link to their own pages both as /docs/page and as /page.
        is_own = self._source.generator == "mintlify" or f"{self._url}{path}".rstrip("/") in self._published
        has_prefix = path.startswith(f"{urlsplit(self._url).path}/")
        return self._url + path if is_own and not has_prefix else urljoin(self._url, path)
