"""Verify an audit log in one pass: its chain, its erasures, its checkpoints and the budget rules.

The rules are replayed to find a faulty gate even when the chain is intact. Only what was allowed can be a
breach. The gate may refuse or withhold for reasons that the log does not hold, such as an expiry that it saw
during a throttled refusal, before the clock was set back.
"""

import json
import pickle
import sqlite3
from collections import deque
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Literal

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Budget, Standing
from inbounds_common.contract.tools import Code
from inbounds_common.database import Row
from inbounds_common.errors import InboundsError
from inbounds_common.times import from_iso
from inbounds_server.audit.log import BadLine, Checkpoint, Filter
from inbounds_server.core.audit_log import ERASABLE, FIRST_HASH, SETTLES, content_digest, row_hash

Kind = Literal["unreadable", "sequence", "edited", "erased", "rewritten", "truncated", "rules"]
IN_MEMORY = 2000  # grants. Clocks jump, so any grant may be named again, and none can be forgotten
PURGES_SHOWN = 20
# `erased` holds the erased rows that no purge has explained yet.
_SCRATCH = """pragma journal_mode = off;
    create table grants (key text primary key, grant blob) without rowid;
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
        self._replay = _Replay(scratch)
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
    return all(row[column] is None for column in ERASABLE)


@dataclass
class _Grant:
    """A grant as the log has shown it so far. Each step returns the rule that its row breaks, if any."""

    workspace: str
    budget: Budget
    unsettled: set[int] = field(
        default_factory=set
    )  # the rows that admitted them; a crash leaves some for ever
    drafts: int = 0

    def admit(self, row: Row) -> str | None:
        now = from_iso(row["at"])
        if row["decision"] == "refused":
            self.budget = rules.as_of(self.budget, now)
            return None
        if row["event"] == "draft.admit":
            self.budget, refusal = rules.admit_draft(self.budget, now, self.drafts)
            self.drafts += 1
        else:
            self.budget, refusal = rules.admit(self.budget, now)
        self.unsettled.add(row["seq"])
        return refusal and f"It admits a call that the budget rules refuse with {refusal}."

    def settle(self, row: Row) -> str | None:
        if (admitted_in := json.loads(row["detail"])["admit"]) not in self.unsettled:
            return "It settles a call that was not admitted on its grant, or was settled before."
        self.unsettled.remove(admitted_in)
        denied = row["outcome"] == Code.PERMISSION_DENIED
        self.budget, refusal = rules.settle(self.budget, from_iso(row["at"]), denied=denied)
        if refusal and row["decision"] != "withheld":
            return f"It releases a result that the budget rules withhold with {refusal}."
        return None

    def close(self, row: Row) -> None:
        self.budget = rules.stop(self.budget, Standing.CLOSED)


class _Replay:
    def __init__(self, scratch: sqlite3.Connection) -> None:
        self.grants_opened = 0
        self._scratch = scratch
        self._recent: dict[str, _Grant] = {}  # the rest are on disk

    def breach_in(self, row: Row) -> str | None:
        """Apply the next row of the log, and return the rule that it breaks, if any."""
        event, grant_id = row["event"], row["grant_id"]
        if event == "grant.open":
            return self._open(row)
        if event not in (*SETTLES, "call.admit", "draft.admit", "grant.close"):
            return None
        if not (grant := grant_id and self._get(f"id {grant_id}")):
            return None if row["decision"] == "refused" else "It uses a grant that was never opened."
        if row["workspace"] != grant.workspace:
            return "Its workspace is not that of its grant."
        step = grant.settle if event in SETTLES else grant.close if event == "grant.close" else grant.admit
        breach: str | None = step(row)
        self._put(f"id {grant_id}", grant)
        return breach

    def _open(self, row: Row) -> str | None:
        terms = json.loads(row["detail"])
        budget = Budget(**{name: terms[name] for name in ("attempts", "seconds", "deadline", "lapses_at")})
        if self._get(key := f"id {row['grant_id']}"):
            return "It opens a grant for the second time, which resets its budget."
        if terms["kind"] == "workspace":  # the credential's last grant is also kept under its holder's name
            previous = self._get(holder := f"holder {row['who']}\n{row['workspace']}")
            if previous and not rules.time_is_up(previous.budget, from_iso(row["at"])):
                return "It renews a workspace credential's grant before the last one's time ran out."
            self._put(holder, _Grant(row["workspace"], budget))
        self._put(key, _Grant(row["workspace"], budget))
        self.grants_opened += 1
        return None

    def _get(self, key: str) -> _Grant | None:
        if key in self._recent:
            return self._recent[key]
        found = self._scratch.execute("select grant from grants where key = ?", [key]).fetchone()
        return pickle.loads(found[0]) if found else None

    def _put(self, key: str, grant: _Grant) -> None:
        self._recent[key] = grant
        if len(self._recent) > IN_MEMORY:
            rows = ((key, pickle.dumps(grant)) for key, grant in self._recent.items())
            self._scratch.executemany("replace into grants values (?, ?)", rows)
            self._recent.clear()
