"""Work out the published address of each page in a docs folder, and where its links lead."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, unquote, urljoin, urlsplit

from inbounds_common.text import normalize
from inbounds_server.search.passages import followable
from inbounds_server.search.settings import MARKDOWN, FolderSource

# Makes a heading's anchor from its text and the number of earlier headings with the same anchor.
Anchors = Callable[[str, int], str]

_LINK = re.compile(
    r"""(?:\]\(<?|\]: ++|href=["']?|:doc:`(?:[^`<]{0,200}<)?)(?!https?:)([^\s"'`()<>]{1,500})"""
)
_NUMBER_PREFIX = re.compile(r"^(?!\d+[-_.]\d)\d+\s*[-_.]+\s*(?=[^-_.\s])")  # but not a date or a version


@dataclass(frozen=True)
class Generator:
    # Makes a page's path on the site from its folder, its name without the suffix and its front matter.
    path: Callable[[str, str, dict[str, str]], str]
    anchors: Anchors
    unpublished: tuple[str, ...] = ()


def _usual_path(folder: str, stem: str, about: dict[str, str]) -> str:
    return _joined(folder, about.get("slug") or ("" if stem.lower() in ("index", "readme") else stem))


def _docusaurus_path(folder: str, stem: str, about: dict[str, str]) -> str:
    plain = partial(_NUMBER_PREFIX.sub, r"\g<0>" if about.get("parsenumberprefixes") == "false" else "")
    # Of several versions only the current one is indexed, and it is published with no number.
    folder = re.sub(r"^(?:versioned_(docs)/)?version-\d[^/]*", r"\1", folder)
    opens_folder = stem.lower() in ("index", "readme", posixpath.basename(folder).lower())
    page = about.get("slug") or ("" if opens_folder else about.get("id") or plain(stem))
    return _joined("/".join(map(plain, folder.split("/"))), page)


def _mkdocs_path(folder: str, stem: str, about: dict[str, str]) -> str:
    return f"{_joined(folder, '' if stem in ('index', 'README') else stem)}/".lstrip("/")


def _joined(folder: str, page: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, page)).lstrip("/")


def _github_anchor(text: str, earlier: int) -> str:
    kept = "".join(c for c in text.lower() if c.isascii() or unicodedata.category(c) != "No")
    anchor = re.sub(r"[^\w\- \u0300-\u036f\u0900-\u0963\u0e31-\u0e4e]", "", kept).replace(" ", "-")
    return f"{anchor}-{earlier}" if earlier else anchor


def _mkdocs_anchor(text: str, earlier: int) -> str:
    letters = normalize("NFKD", text).encode("ascii", "ignore").decode()
    anchor = re.sub(r"[-\s]+", "-", re.sub(r"[^\w\s-]", "", letters).strip().lower())
    return f"{anchor}_{earlier + (not anchor)}" if earlier or not anchor else anchor


def _mintlify_anchor(text: str, earlier: int) -> str:
    """Make an anchor as Mintlify's published source does. Its sites cannot be built offline to check."""
    dashed = re.sub(r"[\s.!*~()-]+", "-", text.lower().replace("'", "’")).strip("-")
    anchor = re.sub(r'[?,;:"\[\]{}\u200d\ufe0f\u2600-\u27bf\U0001f000-\U0001faff]', "", dashed)
    return f"{anchor}-{earlier + 1}" if earlier else anchor


def _sphinx_anchor(text: str, earlier: int) -> str:
    """Make an anchor as MyST does. A heading that Sphinx can only number links to the one above it."""
    from docutils.nodes import make_id

    return "" if earlier else make_id(text)


GENERATORS = {
    None: Generator(_usual_path, _github_anchor),
    "docusaurus": Generator(_docusaurus_path, _github_anchor, ("_*",)),
    "mkdocs": Generator(_mkdocs_path, _mkdocs_anchor, ("/templates",)),
    "mintlify": Generator(
        lambda folder, stem, about: _joined(folder, "" if stem == "index" else stem),
        _mintlify_anchor,
        ("/snippets", "README.md"),
    ),
    "sphinx": Generator(
        lambda folder, stem, about: _joined(folder, f"{stem}.html"),
        _sphinx_anchor,
        ("_build", "_templates", "_static"),
    ),
}


class FolderLinks:
    def __init__(self, source: FolderSource, public: dict[str, dict[str, str]], texts: Iterable[str]) -> None:
        """`public` has the front matter of each page that a link may lead to, and `texts` their text."""
        self._source, self._url = source, source.url
        self._addresses = {name: self.address(name, about) for name, about in public.items()}
        published = {address.rstrip("/") for address in self._addresses.values()}
        # Docs that are published under /docs link to a page of theirs either as /docs/page or as /page.
        paths = (path for text in texts for path in re.findall(r"""(?:\]\(|href=["'])(/[\w/.-]*\w)""", text))
        self._omits_prefix = source.generator == "mintlify" or any(
            f"{self._url}{path}" in published for path in (paths if self._url else ())
        )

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
        """Return where a link leads from the page with this name and address, or "" if nobody could follow it."""
        path, mark, fragment = href.partition("#")
        if ":" in path or "//" in path or not path.isprintable():
            return followable(href)
        if "{" in unquote(path):  # a template would have computed it
            return ""
        if not path:
            return followable(f"{address}#{fragment}", relative=True) if fragment else ""
        target = self._from_root(path) if path[0] == "/" else self._beside(name, address, path)
        return target and followable(target + mark + fragment, relative=True)

    def targets(self, name: str, address: str, text: str) -> str:
        """Return where a page's links lead, found without parsing it. If this changes, so does the page."""
        found = _LINK.findall(text)
        return " ".join(
            self.link(name, address, f"{href}.rst" if name.endswith(".rst") else href) for href in found
        )

    def _beside(self, name: str, address: str, path: str) -> str:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(path)))
        if found := self._addresses.get(file) or self._addresses.get(unquote(path)):
            return found
        return urljoin(address, path) if self._url and not path.endswith((*MARKDOWN, ".rst")) else ""

    def _from_root(self, path: str) -> str:
        found = self._addresses.get(unquote(path[1:]), "")
        if found or not self._url or path.endswith((*MARKDOWN, ".rst")):
            return found
        has_prefix = f"{path}/".startswith(f"{urlsplit(self._url).path}/")
        return self._url + path if self._omits_prefix and not has_prefix else urljoin(self._url, path)
