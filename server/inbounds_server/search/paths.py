"""Work out from a page's path where it is published, where its links lead, and its version and language."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple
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


class Generator(NamedTuple):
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


_LANGUAGE = re.compile(
    r"(ar|bg|bn|ca|cs|da|de|el|en|es|et|fa|fi|fr|he|hi|hr|hu|id|it|ja|ko|lt|lv|ms|nb|nl|no|pl|pt|ro|ru|sk|sl|sr|sv"
    r"|th|tr|uk|vi|zh)(?:[-_](?:[a-z]{2}|han[st]|419))?"
)
_NUMBERED = re.compile(
    r"(?:v|version-v?)(\d{1,9}(?:\.\d{1,9})*)(?:\.x)?|(\d{1,9}(?:\.\d{1,9})*)\.(?:x|\d{1,9})"
)
# A page with no version in its path is the current one, unless a site keeps its releases apart and says so.
_UNRELEASED, _NUMBER, _LATEST, _PLAIN, _RELEASED = range(5)
_NAMED = {
    **dict.fromkeys(("next", "nightly", "canary", "unreleased"), _UNRELEASED),
    "latest": _LATEST,
    "current": _PLAIN,
    "stable": _RELEASED,
}
_DOCUSAURUS = re.compile(r"versioned_docs|i18n/([^/]+)/docusaurus-plugin-content-docs")


class Edition(NamedTuple):
    page: str  # the path without its version and language
    language: str  # "" if the path has none
    version: tuple[int, ...]  # the highest is the current one


def edition_of(path: str) -> Edition:
    path = re.sub(r"\.(?:mdx?|markdown|rst|html?)$", "", path.lower())
    path = _DOCUSAURUS.sub(lambda found: f"{found[1]}/docs" if found[1] else "docs", path)
    *folders, file = re.sub(rf"([^/]+)\.({_LANGUAGE.pattern})$", r"\2/\1", path).split("/")
    page, language = [], ""
    version: tuple[int, ...] = (_PLAIN,)
    for folder in folders:
        if found := _LANGUAGE.fullmatch(folder):
            language = found[1]
        elif folder in _NAMED:
            version = (_NAMED[folder],)
        elif _NUMBERED.fullmatch(folder):
            numbers = map(int, re.findall(r"\d+", folder))
            version = (_RELEASED if folder.startswith("version-") else _NUMBER, *numbers)
        else:
            page.append(folder)
    return Edition("/".join([*page, file]), language, version)


def other_versions(paths: Iterable[str]) -> set[str]:
    """Return the pages that a current version replaces.

    A version that shares most of its pages with the current one goes whole, since the rest no longer exist."""
    editions = {path: edition_of(path) for path in paths}
    current: dict[str, tuple[int, ...]] = {}
    for page, _, version in editions.values():
        current[page] = max(version, current.get(page, version))
    # Every folder has an index, so two of those say nothing: release-notes/1.0/ is no copy of release-notes/2.0/.
    replaced = {
        path
        for path, (page, _, version) in editions.items()
        if version < current[page] and not page.endswith(("index", "readme"))
    }
    trees: defaultdict[str, set[str]] = defaultdict(set)
    for path in editions:
        if ends := [found.end() for found in re.finditer("[^/]+", path.lower()) if _is_version(found[0])]:
            trees[path[: ends[-1]]].add(path)
    return replaced.union(*(tree for tree in trees.values() if 2 * len(tree & replaced) >= len(tree)))


def _is_version(folder: str) -> bool:
    return folder in _NAMED or bool(_NUMBERED.fullmatch(folder))
