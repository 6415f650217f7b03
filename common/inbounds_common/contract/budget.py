"""The budget rules. No I/O and no clock: the gate, the ledger and the audit replay all pass time in.

A budget starts open and can stop in three ways, each of them final:

    open --a denial--> denied      open --the deadline--> expired      open --an operator--> closed

A call passes two checks. `admit` debits an attempt before any work is done, so failures and crashes
count. `settle` runs after the work, and withholds the result if the budget stopped meanwhile. Running out
of attempts is not a stop: the last attempt's result is still released.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from inbounds_common.contract.tools import Code

MAX_SUBMISSIONS = 5


class Standing(StrEnum):
    OPEN = "open"
    DENIED = "denied"
    EXPIRED = "expired"
    CLOSED = "closed"


@dataclass(frozen=True)
class Budget:
    attempts: int
    seconds: float
    used: int = 0
    deadline: float | None = None  # None until the clock starts
    lapses_at: float | None = None  # when a budget whose clock never started expires
    standing: Standing = Standing.OPEN

    @property
    def attempts_left(self) -> int:
        return self.attempts - self.used if self.standing is Standing.OPEN else 0


def start(budget: Budget, now: float) -> Budget:
    """Set the deadline, unless it is set already."""
    return budget if budget.deadline is not None else replace(budget, deadline=now + budget.seconds)


def time_is_up(budget: Budget, now: float) -> bool:
    end = budget.lapses_at if budget.deadline is None else budget.deadline
    return end is not None and now >= end


def as_of(budget: Budget, now: float) -> Budget:
    """Mark the budget as expired if it is due, so that a clock set back cannot undo that."""
    return stop(budget, Standing.EXPIRED) if time_is_up(budget, now) else budget


def stop(budget: Budget, standing: Standing) -> Budget:
    return replace(budget, standing=standing) if budget.standing is Standing.OPEN else budget


def admit(budget: Budget, now: float) -> tuple[Budget, Code | None]:
    """Spend an attempt. Return the new budget, and the refusal, if any."""
    budget = as_of(budget, now)
    if refusal := _refusal(budget):
        return budget, refusal
    if budget.used >= budget.attempts:
        return budget, Code.BUDGET_EXHAUSTED
    return replace(start(budget, now), used=budget.used + 1), None


def settle(budget: Budget, now: float, *, denied: bool) -> tuple[Budget, Code | None]:
    """End an admitted call. Return the new budget, and the reason to withhold the result, if any."""
    budget = as_of(budget, now)
    if refusal := _refusal(budget):
        return budget, refusal
    return stop(budget, Standing.DENIED) if denied else budget, None


def admit_draft(budget: Budget, now: float, submitted: int) -> tuple[Budget, Code | None]:
    """Admit a draft, up to a limit. It reads no source, so it costs no attempt and starts no clock."""
    budget = as_of(budget, now)
    return budget, _refusal(budget) or (Code.BUDGET_EXHAUSTED if submitted >= MAX_SUBMISSIONS else None)


def _refusal(budget: Budget) -> Code | None:
    if budget.standing is Standing.OPEN:
        return None
    return Code.DEADLINE_EXCEEDED if budget.standing is Standing.EXPIRED else Code.GRANT_CLOSED
