"""The figures of an evaluation, their 95% intervals, and the bounds that --min and --max put on them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean, median, pstdev
from typing import Literal, NamedTuple, Self

from inbounds.evaluation.runs import Run
from inbounds_common.errors import InboundsError

Figures = dict[str, float | None]  # None where nothing was measured

_SCORES: dict[str, Callable[[Run], bool | None]] = {
    "accuracy": lambda run: not run.misses,
    "routing": lambda run: run.routed_right,
}
SHARES = tuple(name + end for name in _SCORES for end in ("", "_low", "_high"))
COSTS = ("attempts", "tokens", "cost", "first_token", "seconds")


_Z = NormalDist().inv_cdf(0.975)
_CHANGE = "change."


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def share(scores: Sequence[float]) -> Estimate:
    """Estimate a share with Wilson's interval, which is a little too wide when cases are repeated."""
    count, mean = len(scores), fmean(scores)
    centre = (count * mean + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * sqrt(count * mean * (1 - mean) + _Z**2 / 4) / (count + _Z**2)
    return Estimate(mean, max(0, min(mean, centre - reach)), min(1, max(mean, centre + reach)))


def paired_change(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Estimate a change with Bonett and Price's interval, under which a few agreeing cases prove little."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    padded = [*changes, 1, -1]
    centre, reach = fmean(padded), _Z * pstdev(padded) / sqrt(len(padded))
    return Estimate(fmean(changes), max(-1, centre - reach), min(1, centre + reach))


def figures_of(runs: Sequence[Run]) -> Figures:
    figures: Figures = {}
    for name in _SCORES:
        scores = list(_by_case(runs, name).values())
        figures |= _named(name, share(scores) if scores else None)
    timed = [run.first_token for run in runs if run.first_token is not None]
    return figures | {
        "attempts": fmean(len(run.packet.attempts) for run in runs),
        "tokens": fmean(run.packet.usage.total for run in runs),
        "cost": mean_cost(runs),
        "first_token": median(timed) if timed else None,
        "seconds": median(run.seconds for run in runs),
    }


def mean_cost(runs: Sequence[Run]) -> float | None:
    costs = [run.cost for run in runs if run.cost is not None]
    return fmean(costs) if len(costs) == len(runs) else None


def change_of(baseline: Sequence[Run], candidate: Sequence[Run]) -> Figures:
    """Subtract the baseline from the candidate. Shares are compared on the cases that both score."""
    before, after = figures_of(baseline), figures_of(candidate)
    change: Figures = {}
    for name in _SCORES:
        old, new = _by_case(baseline, name), _by_case(candidate, name)
        both = [case for case in old if case in new]
        change |= _named(
            name, paired_change([old[c] for c in both], [new[c] for c in both]) if both else None
        )
    for name in COSTS:
        was, now = before[name], after[name]
        change[name] = None if was is None or now is None else now - was
    return change


def _by_case(runs: Sequence[Run], name: str) -> dict[str, float]:
    """Give each case one score, so that repeats never count as more cases."""
    scores = defaultdict(list)
    for run in runs:
        if (score := _SCORES[name](run)) is not None:
            scores[run.case].append(score)
    return {case: fmean(repeats) for case, repeats in scores.items()}


def _named(name: str, estimate: Estimate | None) -> Figures:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None, None, None), strict=True))


@dataclass(frozen=True)
class Threshold:
    kind: Literal["min", "max"]
    name: str
    bound: float

    @classmethod
    def parse(cls, kind: Literal["min", "max"], text: str, compares: bool) -> Self:
        name, _, number = (part.strip() for part in text.partition("="))
        figure = name.removeprefix(_CHANGE)
        try:
            bound = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            bound = math.nan
        if figure not in (*SHARES, *COSTS):
            problem = f"choose from {', '.join((*SHARES, *COSTS))}, or change.NAME"
        elif not math.isfinite(bound):
            problem = "write NAME=NUMBER, such as accuracy=80%"
        elif figure in SHARES and abs(bound) > 1:
            problem = "write a share as 80% or 0.8"
        elif figure in COSTS and number.endswith("%"):
            problem = f"{figure} is not a share, so leave out the %"
        elif name != figure and not compares:
            problem = "a change needs --candidate"
        else:
            return cls(kind, name, bound)
        raise InboundsError(f"--{kind} {text}: {problem}.")

    def failure(self, figures: Figures, change: Figures) -> str | None:
        """Say how the bound is broken, if it is. A figure that was not measured fails too."""
        value = (change if self.name.startswith(_CHANGE) else figures)[self.name.removeprefix(_CHANGE)]
        if value is None:
            return f"{self.name} was not measured, so it cannot meet --{self.kind}."
        short = self.bound - value if self.kind == "min" else value - self.bound
        if short <= 0 or math.isclose(value, self.bound, abs_tol=1e-9):
            return None
        return f"{self.name} is {value:g}, {'under' if self.kind == 'min' else 'over'} {self.bound:g}."
