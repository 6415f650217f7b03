"""What the SQL backend asks of a database. Readers block, and are shared between threads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from inbounds_common.upstream.faults import SourceError

CONNECTIONS = 8
MAX_FETCHED = 1000  # rows; this bounds the cost of a query that does not filter
MEND_QUERY = "Check {} query, and that the database user may read its tables."


class DataError(SourceError):
    """A value did not suit its column: `J-42` against an integer, say. A foreign row can cause one too."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


class Reader(Protocol):
    confined: bool  # whether read-only mode and the timeout are enforced

    def select(self, values: Mapping[str, object]) -> Table:
        """Raises `SourceError`."""

    def rest(self) -> None:
        """The calling thread has nothing more to select for now."""

    def close(self) -> None: ...
