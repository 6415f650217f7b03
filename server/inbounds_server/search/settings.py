"""The `[[docs]]` and `[search]` tables of the config."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from inbounds_common.contract.tools import Audience, Label
from inbounds_common.hub import ModelName
from inbounds_common.settings import ConfigPath, Section, is_in_the_clear

MARKDOWN = (".md", ".markdown", ".mdx")
HTML = (".html", ".htm")
MANUALS = (".pdf", ".docx")
MAX_MANUAL_BYTES = 50_000_000  # of the file, and of its text and layout once unpacked
SUFFIXES = (*MARKDOWN, ".rst", *HTML, ".txt", *MANUALS)  # the files that a folder source reads


def _site_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("must begin with https:// and a host, with no user or password")
    if parts.query or parts.fragment or parts.port == 0:
        raise ValueError("must be a plain address, with no ? or #")
    return url.removesuffix("/index.html").rstrip("/")


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a path matches these .gitignore patterns, in any letter case."""
    if not patterns:
        return lambda name: False
    from pathspec import GitIgnoreSpec  # slow to import

    lines = (pattern.replace("\\", "/").lower() for pattern in patterns)
    spec = GitIgnoreSpec.from_lines(re.sub(r"^(!?)\./", r"\1/", line) for line in lines)
    return lambda name: spec.match_file(name.lower())


def _pattern(pattern: str) -> str:
    try:
        matcher([pattern])
    except (ValueError, re.error):
        raise ValueError("must be a pattern as in .gitignore, such as changelog/**") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_pattern)]
Weight = Annotated[float, Field(gt=0, le=100)]
SiteAddress = Annotated[str, AfterValidator(_site_address)]


class _Source(Section):
    workspace: Label | None = None
    """Makes the source private to this workspace. Without it, every workspace can search it."""
    audience: Audience = Audience.CUSTOMER
    """`staff` text may inform the employee, and never backs the customer's reply. A source with `staff`,
    `internal` or `private` in its path or address must state this."""
    weight: Weight | dict[Pattern, Weight] = 1
    """Multiplies the scores of its pages, or of those that match a pattern: `{ "reference/**" = 0.3 }`."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def location(self) -> PurePath:
        """Return a path by which to tell whether one source is inside another."""
        return PurePath(self.name)

    def path_of(self, page: str) -> str:
        """Return where a page is among those of all sources, to find its versions and translations."""
        return f"{self.name}/{page}"

    def weigher(self) -> Callable[[str], float]:
        """Return a function that gives a page's weight. Of the patterns that match, the last counts."""
        weights, usual = (self.weight, 1.0) if isinstance(self.weight, dict) else ({}, self.weight)
        tests = [(matcher([pattern]), weight) for pattern, weight in reversed(weights.items())]
        return lambda page: next((w for matches, w in tests if matches(page) or matches(f"{page}/")), usual)

    def _require_audience(self, place: str) -> None:
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", place)}
        # A folder such as private/acme is explained by its `workspace`.
        telling = words & {"staff", "internal", *(() if self.workspace else ("private",))}
        if telling and "audience" not in self.model_fields_set:
            raise ValueError(
                f"{self.name} looks like a place for {min(telling)} text. Say who may read it:"
                ' add audience = "staff", or audience = "customer" if customers may'
            )


class FolderSource(_Source):
    kind: Literal["folder"]
    """A folder of Markdown, MDX, reStructuredText, HTML, text, PDF and DOCX files."""
    path: ConfigPath
    """The folder. A folder inside it that is a source of its own is left to that source."""
    url: SiteAddress | None = None
    """Where the folder is published. Without it, results link to `path/in/folder.md#heading`."""
    generator: Literal["docusaurus", "mkdocs", "mintlify", "sphinx"] | None = None
    """What builds the site from this folder, so that links use its addresses and anchors."""
    exclude: tuple[Pattern, ...] = ()
    """Files and folders to leave out, as globs like those of .gitignore: `["changelog/**", "*.txt"]`."""
    public_names: tuple[str, ...] = ()
    """Workspace ids that a file or folder here has as its name, though it is for everyone: `["slack"]`."""
    _name: str = PrivateAttr()
    _place: str = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        beside: Path = (context or {}).get("folder", Path.cwd())
        written = self.path.relative_to(beside) if self.path.is_relative_to(beside) else self.path
        self._name = written.as_posix()
        # Where the project itself is kept says nothing, and macOS keeps its temporary files in /private.
        real = Path(re.sub("^/private/(?=var|tmp)", "/", self.path.resolve().as_posix()))
        folders = [part for part in real.parts if part not in beside.resolve().parts]
        self._place = "/".join(folders if written.is_absolute() else [*folders, self._name])
        self._require_audience(self._place)

    @property
    def place(self) -> str:
        """The names of the folders that hold it, within the project."""
        return self._place

    @property
    def name(self) -> str:
        """The path as the config has it, so that the index holds for a moved project or a replica."""
        return self._name

    @property
    def location(self) -> PurePath:
        return PurePath(os.path.normpath(self.path))


class SiteSource(_Source):
    kind: Literal["site"]
    """A published site, read as its visitors see it."""
    url: SiteAddress
    """Its address, such as `https://example.com/docs/`. Only pages under it are read."""
    exclude: tuple[Pattern, ...] = ()
    """Pages to leave out, as patterns for their paths under `url`: `["changelog/**"]`."""

    def model_post_init(self, context: Any) -> None:
        self._require_audience(self.url)

    @property
    def name(self) -> str:
        return self.url


class ZendeskSource(_Source):
    kind: Literal["zendesk"]
    """A Zendesk Help Center. Drafts are left out, and restricted articles are for staff only."""
    url: SiteAddress
    """The account or brand, such as `https://example.zendesk.com`."""
    locale: str = Field(default="en-us", pattern=r"^[A-Za-z0-9-]+$")
    """The language to read. For several, write one table each."""
    client_id: str | None = None
    """The identifier of an OAuth client. Without one, only what any visitor sees is read."""
    client_secret: str | None = None
    """That client's secret, as `${NAME}`."""

    @model_validator(mode="after")
    def _has_a_whole_credential_or_none(self) -> Self:
        if (self.client_id is None) != (self.client_secret is None):
            raise ValueError("give both client_id and client_secret, or neither")
        if self.client_id and is_in_the_clear(self.url):
            raise ValueError("url must be https://, since the client's secret is sent to it")
        self._require_audience(self.url)
        return self

    @property
    def name(self) -> str:
        return f"{self.url} ({self.locale})"

    @property
    def location(self) -> PurePath:
        return PurePath(self.kind, self.name)

    def path_of(self, page: str) -> str:
        return f"{self.url}/{self.locale}/{page}"


DocsSource = Annotated[SiteSource | FolderSource | ZendeskSource, Field(discriminator="kind")]


class SearchSettings(Section):
    model: ModelName | None = None
    """An embedding model, as a hub id or a folder, to search by meaning too. It needs the extra `search`."""
    sync_minutes: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """How often `serve`, `desk` or `worker` syncs the docs, once among them all. Without it, only `docs sync` does."""


WORDS_ONLY = SearchSettings.model_construct()
