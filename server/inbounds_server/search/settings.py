"""The `[[docs]]` and `[search]` tables of the config."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from inbounds_common.addresses import is_loopback
from inbounds_common.contract.tools import Audience, Label
from inbounds_common.hub import ModelName
from inbounds_common.settings import ConfigPath, Section


def _site_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("must begin with https:// and a host, with no user or password")
    if parts.query or parts.fragment or parts.port == 0:
        raise ValueError("must be a plain address, with no ? or #")
    return url.rstrip("/")


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Return a test of whether a path matches these .gitignore patterns, in any letter case."""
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
SiteAddress = Annotated[str, AfterValidator(_site_address)]


class _Source(Section):
    workspace: Label | None = None
    """Makes the source private to this workspace. Without it, every workspace can search it."""
    audience: Audience = Audience.CUSTOMER
    """`staff` text may inform the employee, and never backs the customer's reply."""


class FolderSource(_Source):
    kind: Literal["folder"]
    """A folder of Markdown, MDX, reStructuredText, HTML and text files."""
    path: ConfigPath
    """The folder. A folder inside it that is a source of its own is left to that source."""
    url: SiteAddress | None = None
    """Where the folder is published. Without it, results link to `path/in/folder.md#heading`."""
    generator: Literal["docusaurus", "mkdocs", "mintlify", "sphinx"] | None = None
    """What builds the site from this folder, so that links use its addresses and anchors."""
    exclude: tuple[Pattern, ...] = ()
    """Files and folders to leave out, as globs like those of .gitignore: `["changelog/**", "*.txt"]`."""
    _name: str = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        beside: Path = (context or {}).get("folder", Path.cwd())
        written = self.path.relative_to(beside) if self.path.is_relative_to(beside) else self.path
        self._name = written.as_posix()

    @property
    def name(self) -> str:
        """The path as the config has it, so that the index holds for a moved project or a replica."""
        return self._name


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
        parts = urlsplit(self.url)
        if self.client_id and parts.scheme == "http" and not is_loopback(parts.hostname):
            raise ValueError("url must be https://, since the client's secret is sent to it")
        return self

    @property
    def name(self) -> str:
        return f"{self.url} ({self.locale})"


DocsSource = Annotated[FolderSource | ZendeskSource, Field(discriminator="kind")]


class SearchSettings(Section):
    model: ModelName | None = None
    """An embedding model, as a hub id or a folder, to search by meaning too. Without it, only words match."""
    sync_minutes: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """How often `serve` syncs the docs, once across replicas. Without it, only `docs sync` does."""


WORDS_ONLY = SearchSettings.model_construct()
