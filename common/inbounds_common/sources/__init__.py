"""A source is one of the firm's systems that we read: given a workspace and named values, it fetches rows.

There are three kinds, each with its settings in its own module: `sql`, `api` and `function`. A source does not
judge whose rows it fetches. The tool that asked checks the owner of each.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from inbounds_common.contract.tools import Code, Failure, Json
from inbounds_common.errors import Finding, InboundsError
from inbounds_common.settings import Section
from inbounds_common.upstream import SourceError

MAX_FETCHED = 1000  # rows; this bounds the cost of a source that does not filter


@dataclass(frozen=True)
class Fetched:
    rows: list[Json]
    more: bool = False  # the source has rows beyond these


@dataclass(frozen=True)
class Use:
    """What a source is opened for."""

    subject: str  # its name in messages
    required: tuple[str, ...]  # the fields that every row must have
    folder: Path  # of the config


class Source(ABC):
    # Each field that it yields, with its name or path at the source. `check` may be needed first.
    fields: Mapping[str, str] = {}

    @abstractmethod
    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        """Fetch rows, or raise `SourceError`. `values` has every argument, with None for an absent one.
        The workspace is None only for the list of customers, which belongs to no workspace."""

    @abstractmethod
    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        """Test the source without real data, or raise `SourceError`. `arguments` says which are required."""

    @abstractmethod
    async def aclose(self) -> None: ...


class SourceSettings(Section):
    def leak(self) -> str | None:
        """Describe any known leak in these settings, and its fix."""
        return None

    @abstractmethod
    def source(self, use: Use) -> Source:
        """Make a source of this kind. Only `open_source` calls this, after looking for a leak."""


def open_source(settings: SourceSettings, folder: Path, subject: str, required: Collection[str]) -> Source:
    """Make a source. It connects at the first read, so a system that is down does not stop the server."""
    if leak := settings.leak():
        raise InboundsError(f"The source for {subject} is unsafe, so inbounds will not start with it. {leak}")
    return settings.source(Use(subject, tuple(required), folder.absolute()))


class NotFound(SourceError):
    """An API says that the record does not exist, or not for us."""

    def __init__(self, cause: str, status: int = 200, *, is_a_page: bool = False) -> None:
        super().__init__(cause, "Check `url` and `rows`, and what the credential may read.")
        self.status = status
        self.is_a_page = is_a_page  # an API refuses in JSON, so a proxy may have answered


class Unsuitable(SourceError):
    """A value did not suit its column: `J-42` against an integer, say. A foreign row can cause this too."""


class BadArgument(SourceError):
    """An argument cannot be sent. The caller may be told why."""

    def report(self, source: str, unknown: str) -> Failure:
        return Failure(Code.INVALID_ARGUMENT, str(self))
