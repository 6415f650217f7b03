"""Tell from their paths which pages are versions or translations of one page."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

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
