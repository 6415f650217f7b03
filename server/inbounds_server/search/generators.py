"""Where each site generator puts a page, what it calls a heading, and which files it does not publish."""

import posixpath
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from inbounds_common.text import normalize
from inbounds_server.search.readers.markdown import Anchors

_NUMBER_PREFIX = re.compile(r"^(?!\d+[-_.]\d)\d+\s*[-_.]+\s*(?=[^-_.\s])")  # but not a date or a version


@dataclass(frozen=True)
class Generator:
    # From a page's folder, its name without the suffix and its front matter, to its path on the site.
    path: Callable[[str, str, dict[str, str]], str]
    anchors: Anchors
    unpublished: tuple[str, ...] = ()


def _usual_path(folder: str, stem: str, about: dict[str, str]) -> str:
    return _joined(folder, about.get("slug") or ("" if stem.lower() in ("index", "readme") else stem))


def _docusaurus_path(folder: str, stem: str, about: dict[str, str]) -> str:
    def plain(name: str) -> str:
        return (
            name
            if about.get("parse_number_prefixes", "").lower() == "false"
            else _NUMBER_PREFIX.sub("", name)
        )

    opens_folder = stem.lower() in ("index", "readme", posixpath.basename(folder).lower())
    page = about.get("slug") or ("" if opens_folder else about.get("id") or plain(stem))
    return _joined("/".join(map(plain, folder.split("/"))), page)


def _mkdocs_path(folder: str, stem: str, about: dict[str, str]) -> str:
    return f"{_joined(folder, '' if stem in ('index', 'README') else stem)}/".lstrip("/")


def _joined(folder: str, page: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, page)).lstrip("/")


def _github_anchor(text: str, earlier: int) -> str:
    kept = (
        text.lower()
        if text.isascii()
        else "".join(c for c in text.lower() if unicodedata.category(c) != "No")
    )
    anchor = re.sub(r"[^\w\- \u0300-\u036f\u0900-\u0963\u0e31-\u0e4e]", "", kept).replace(" ", "-")
    return f"{anchor}-{earlier}" if earlier else anchor


def _mkdocs_anchor(text: str, earlier: int) -> str:
    letters = normalize("NFKD", text).encode("ascii", "ignore").decode()
    anchor = re.sub(r"[-\s]+", "-", re.sub(r"[^\w\s-]", "", letters).strip().lower())
    return f"{anchor}_{earlier + (not anchor)}" if earlier or not anchor else anchor


def _mintlify_anchor(text: str, earlier: int) -> str:
    """As its published source has it. Its sites cannot be built offline."""
    dashed = re.sub(r"[\s.!*~()-]+", "-", text.lower().replace("'", "’")).strip("-")
    anchor = re.sub(r'[?,;:"\[\]{}\u200d\ufe0f\u2600-\u27bf\U0001f000-\U0001faff]', "", dashed)
    return f"{anchor}-{earlier + 1}" if earlier else anchor


def _sphinx_anchor(text: str, earlier: int) -> str:
    """For Markdown, through MyST. A heading that Sphinx can only number gets the link of the one above it."""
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
