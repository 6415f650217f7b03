"""Replay the budget rules over the log, to find a faulty gate even when the hash chain is intact.

Only what was allowed can be a breach. The gate may refuse or withhold for reasons that the log does not
hold, such as an expiry that it saw during a throttled refusal, before the clock was set back.
"""

import json
import pickle
import sqlite3
from dataclasses import dataclass
from typing import Generic, TypeVar

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Budget, Standing
from inbounds_common.contract.tools import Code
from inbounds_common.database import Row
from inbounds_common.times import from_iso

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
