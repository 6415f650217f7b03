"""What every kind of source does: given a workspace and named values, it fetches rows.

A source does not judge whose rows they are. The tool that asked checks the owner of each.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from inbounds_common.contract.tools import Code, Failure, Json
from inbounds_common.errors import Finding
from inbounds_common.upstream import SourceError

MAX_FETCHED = 1000  # rows; this bounds the cost of a source that does not filter


@dataclass(frozen=True)
class Fetched:
    rows: list[Json]
    more: bool = False  # the source has rows beyond these


class Source(Protocol):
    @property
    def fields(self) -> Mapping[str, str]:
        """Each field that it yields, with its name or path at the source. `check` may be needed first."""

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        """Fetch rows, or raise `SourceError`. `values` has every argument, with None for an absent one.
        The workspace is None only for the list of customers, which belongs to no workspace."""

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        """Test the source without real data, or raise `SourceError`. `arguments` says which are required."""

    async def aclose(self) -> None: ...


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
