"""Replay the budget rules over the log, to find a faulty gate even when the hash chain is intact.

Only what was allowed can be a breach. The gate may refuse or withhold for reasons that the log does not
hold, such as an expiry that it saw during a throttled refusal, before the clock was set back.
"""

import json
import pickle
import sqlite3
from collections import deque
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Budget, Standing
from inbounds_common.contract.tools import Code
from inbounds_common.database import Row
from inbounds_common.errors import InboundsError
from inbounds_common.times import from_iso
from inbounds_server.audit.log import BadLine, Checkpoint, Filter
from inbounds_server.core.audit_log import ERASABLE, FIRST_HASH, content_digest, row_hash

T = TypeVar("T")
IN_MEMORY = 2000  # grants. Clocks jump, so any grant may be named again, and none can be forgotten


class SpillingMap(Generic[T]):
    """A map that keeps its newest entries in memory, and the rest on disk."""

    def __init__(self, scratch: sqlite3.Connection, table: str) -> None:
        scratch.execute(f"create table {table} (key text primary key, value blob) without rowid")
        self._scratch = scratch
        self._table = table
        self._recent: dict[str, T] = {}

    def get(self, key: str) -> T | None:
        if key in self._recent:
            return self._recent[key]
        found = self._scratch.execute(f"select value from {self._table} where key = ?", [key]).fetchone()
        return pickle.loads(found[0]) if found else None

    def put(self, key: str, value: T) -> None:
        self._recent[key] = value
        if len(self._recent) > IN_MEMORY:
            rows = ((key, pickle.dumps(value)) for key, value in self._recent.items())
            self._scratch.executemany(f"replace into {self._table} values (?, ?)", rows)
            self._recent.clear()


@dataclass
class _Grant:
    workspace: str
    budget: Budget
    unsettled: set[int]  # the rows that admitted them; after a crash they stay for ever
    drafts: int = 0


class Replay:
    def __init__(self, scratch: sqlite3.Connection) -> None:
        self.grants_opened = 0
        self._grants = SpillingMap[_Grant](scratch, "grants")
        self._windows = SpillingMap[Budget](scratch, "windows")  # each workspace credential's last grant

    def breach_in(self, row: Row) -> str | None:
        """Apply the next row of the log, and return the rule that it breaks, if any."""
        event, grant_id = row["event"], row["grant_id"]
        if event == "grant.open":
            return self._open(row)
        if event not in _STEPS:
            return None
        grant = grant_id and self._grants.get(grant_id)
        if not grant:
            return None if row["decision"] == "refused" else "It uses a grant that was never opened."
        if row["workspace"] != grant.workspace:
            return "Its workspace is not that of its grant."
        breach = _STEPS[event](grant, row)
        self._grants.put(grant_id, grant)
        return breach

    def _open(self, row: Row) -> str | None:
        terms = json.loads(row["detail"])
        budget = Budget(
            terms["attempts"], terms["seconds"], deadline=terms["deadline"], lapses_at=terms["lapses_at"]
        )
        if self._grants.get(row["grant_id"]):
            return "It opens a grant for the second time, which resets its budget."
        if terms["kind"] == "workspace":
            holder = f"{row['who']}\n{row['workspace']}"
            previous = self._windows.get(holder)
            if previous and not rules.time_is_up(previous, from_iso(row["at"])):
                return "It renews a workspace credential's grant before the last one's time ran out."
            self._windows.put(holder, budget)
        self._grants.put(row["grant_id"], _Grant(row["workspace"], budget, set()))
        self.grants_opened += 1
        return None


def _admit(grant: _Grant, row: Row) -> str | None:
    now = from_iso(row["at"])
    if row["decision"] == "refused":
        grant.budget = rules.as_of(grant.budget, now)
        return None
    if row["event"] == "draft.admit":
        grant.budget, refusal = rules.admit_draft(grant.budget, now, grant.drafts)
        grant.drafts += 1
    else:
        grant.budget, refusal = rules.admit(grant.budget, now)
    grant.unsettled.add(row["seq"])
    return refusal and f"It admits a call that the budget rules refuse with {refusal}."


def _settle(grant: _Grant, row: Row) -> str | None:
    admitted_in = json.loads(row["detail"])["admit"]
    if admitted_in not in grant.unsettled:
        return "It settles a call that was not admitted on its grant, or was settled before."
    grant.unsettled.remove(admitted_in)
    denied = row["outcome"] == Code.PERMISSION_DENIED
    grant.budget, refusal = rules.settle(grant.budget, from_iso(row["at"]), denied=denied)
    if refusal and row["decision"] != "withheld":
        return f"It releases a result that the budget rules withhold with {refusal}."
    return None


def _close(grant: _Grant, row: Row) -> str | None:
    grant.budget = rules.stop(grant.budget, Standing.CLOSED)
    return None


_STEPS = {
    "call.admit": _admit,
    "call.settle": _settle,
    "draft.admit": _admit,
    "draft.settle": _settle,
    "grant.close": _close,
}


Kind = Literal["unreadable", "sequence", "edited", "erased", "rewritten", "truncated", "rules"]
PURGES_SHOWN = 20
# `erased` holds the erased rows that no purge has explained yet.
_SCRATCH = """pragma journal_mode = off;
    create table erased (seq integer primary key, workspace text, at text, grant_id text);
    create index erased_by_time on erased (at);
    create index erased_by_workspace on erased (workspace, at)"""
# The errors raised by a row that has a valid hash but that inbounds never wrote.
_MALFORMED = (
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    OverflowError,
    RecursionError,
    sqlite3.ProgrammingError,
)


@dataclass(frozen=True)
class Problem:
    row: int
    kind: Kind
    message: str


@dataclass(frozen=True)
class Purge:
    row: int
    at: str
    who: str | None
    workspace: str | None
    before: str | None
    erased: int
    grant: str | None = None


@dataclass(frozen=True)
class Verdict:
    problems: list[Problem]  # the first of each kind, in order of row
    rows: int  # how many, from the first, have a valid hash
    grants: int
    erased: int
    vouched_for: int  # the last row that matched a checkpoint
    # Anyone who can write to the store can append a purge row, so these are for a person to recognise.
    recent_purges: list[Purge]


def verify(rows: Iterable[Row | BadLine], checkpoints: Iterable[Checkpoint] = ()) -> Verdict:
    try:
        # A private temporary file keeps memory flat. No ticket or argument is written to it.
        with closing(sqlite3.connect("")) as scratch:
            scratch.executescript(_SCRATCH)
            walk = _Walk(scratch, checkpoints)
            for row in rows:
                walk.take(row)
            return walk.verdict()
    except sqlite3.OperationalError as error:
        raise InboundsError(f"Verifying needs a temporary file ({error}). Set TMPDIR, or free it.") from None


class _Walk:
    def __init__(self, scratch: sqlite3.Connection, checkpoints: Iterable[Checkpoint]) -> None:
        self._replay = Replay(scratch)
        self._scratch = scratch
        self._checkpoints = deque(sorted(checkpoints, key=lambda checkpoint: checkpoint.seq))
        self._problems: dict[Kind, Problem] = {}
        self._purges: deque[Purge] = deque(maxlen=PURGES_SHOWN)
        self._seq, self._hash, self._broken = 0, FIRST_HASH, False
        self._erased = self._vouched_for = 0
        self._meet_checkpoints()

    def take(self, row: Row | BadLine) -> None:
        if isinstance(row, BadLine):
            self._break("unreadable", row.why)
        elif not self._broken and self._is_next(row):
            self._seq, self._hash = row["seq"], row["hash"]
            try:
                self._study(row)
            except _MALFORMED:
                self._report(self._seq, "rules", "It is not a row that inbounds writes.")
            self._meet_checkpoints()
        elif row["event"] == "purge":  # past a break too, or honest erasures before it would get the blame
            with suppress(*_MALFORMED):
                self._explain(row)

    def verdict(self) -> Verdict:
        if (erased := self._scratch.execute("select min(seq) from erased").fetchone()[0]) is not None:
            self._report(erased, "erased", "Its ticket and arguments were erased, and no purge covers it.")
        if self._checkpoints and not self._broken:
            known = self._checkpoints[-1].seq
            message = (
                f"It is missing: the log ends at row {self._seq}, and a checkpoint has seen row {known}."
            )
            self._report(self._seq + 1, "truncated", message)
        return Verdict(
            problems=sorted(self._problems.values(), key=lambda problem: problem.row),
            rows=self._seq,
            grants=self._replay.grants_opened,
            erased=self._erased,
            vouched_for=self._vouched_for,
            recent_purges=[purge for purge in self._purges if purge.row > self._vouched_for],
        )

    def _is_next(self, row: Row) -> bool:
        if row["seq"] != self._seq + 1:
            found = ascii(row["seq"])[:30]
            self._break("sequence", f"Row {found} stands in its place: rows were deleted, added or moved.")
        elif row["hash"] != row_hash(self._hash, row):
            self._break(
                "edited", "It does not match its hash: it was edited, or the row before was replaced."
            )
        elif not _is_erased(row) and row["content_digest"] != content_digest(row):
            self._break("edited", "Its ticket or arguments were edited.")
        return not self._broken

    def _study(self, row: Row) -> None:
        if row["event"] == "purge":
            self._purges.append(self._explain(row))
        elif breach := self._replay.breach_in(row):
            self._report(self._seq, "rules", breach)
        if _is_erased(row):
            self._erased += 1
            self._scratch.execute("insert into erased values (:seq, :workspace, :at, :grant_id)", row)

    def _explain(self, purge: Row) -> Purge:
        workspace, terms = purge["workspace"], json.loads(purge["detail"])
        before, scope = terms["before"], "workspace_or_none" if terms.get("no_workspace") else "workspace"
        covered, values = Filter(until=before, grant=purge["grant_id"], **{scope: workspace}).to_sql()
        erased = self._scratch.execute(f"delete from erased where {covered}", values).rowcount
        return Purge(purge["seq"], purge["at"], purge["who"], workspace, before, erased, purge["grant_id"])

    def _meet_checkpoints(self) -> None:
        while self._checkpoints and self._checkpoints[0].seq == self._seq:
            if self._checkpoints.popleft().hash == self._hash:
                self._vouched_for = self._seq
            else:
                message = (
                    "It does not match the checkpoint: the log was rewritten somewhere after row "
                    f"{self._vouched_for} and up to this one, or the checkpoint is another log's."
                )
                self._report(self._seq, "rewritten", message)

    def _break(self, kind: Kind, message: str) -> None:
        if not self._broken:
            self._broken = True
            self._report(self._seq + 1, kind, message)

    def _report(self, row: int, kind: Kind, message: str) -> None:
        self._problems.setdefault(kind, Problem(row, kind, message))


def _is_erased(row: Row) -> bool:
    return row["salt"] is None and all(row[column] is None for column in ERASABLE)
