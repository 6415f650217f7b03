"""Work out an evaluation's figures, check them against --min and --max, and print them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean, median, pstdev
from typing import Literal, NamedTuple, Self

from inbounds.evaluation.runs import EvalSetup, Run
from inbounds.output.packets import print_packet
from inbounds.output.terminal import plain, print_table, stdout
from inbounds_common.contract.tools import Record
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


_ROWS = {  # figure: (label, format)
    "accuracy": ("Accuracy", ".0%"),
    "routing": ("Skill routing", ".0%"),
    "attempts": ("Attempts, mean", ".1f"),
    "tokens": ("Tokens, mean", ",.0f"),
    "cost": ("Cost of a ticket, mean", ".4f"),
    "first_token": ("First token, median s", ".2f"),
    "seconds": ("Task, median s", ".2f"),
}
_COUNTS: dict[str, Callable[[Sequence[Run]], str]] = {
    "Right runs": lambda runs: _so_many([not run.misses for run in runs]),
    "Needed skills loaded": lambda runs: _so_many([v for run in runs for v in run.needed_skills.values()]),
    "Unwanted skills loaded": lambda runs: _so_many(
        [v for run in runs for v in run.unwanted_skills.values()]
    ),
    "Runs with a failed check": lambda runs: _so_many([bool(run.packet.failed_checks) for run in runs]),
}


class Result(Record):
    name: str
    model: str
    figures: Figures
    runs: tuple[Run, ...]


class Report(Record):
    cases: int
    setups: tuple[Result, ...]
    change: Figures | None
    failures: tuple[str, ...]
    """Why the exit status is 1."""


def build_report(
    setups: Sequence[EvalSetup], runs: Sequence[Sequence[Run]], thresholds: Sequence[Threshold]
) -> Report:
    results = [
        Result(name=setup.name, model=own[0].packet.model, figures=figures_of(own), runs=own)
        for setup, own in zip(setups, runs, strict=True)
    ]
    change = change_of(*runs) if len(runs) == 2 else None
    # Otherwise any candidate would beat a baseline whose key had expired.
    failures = [
        f"An outage ended {len(lost)} of the {result.name}'s {len(result.runs)} runs, so its figures do not hold. "
        f"{lost[0].packet.explanation}"
        for result in results
        if (lost := [run for run in result.runs if run.outage])
    ]
    failures += filter(None, (t.failure(results[-1].figures, change or {}) for t in thresholds))
    return Report(cases=len({run.case for run in runs[0]}), setups=results, change=change, failures=failures)


def print_report(report: Report) -> None:
    for result in report.setups:
        if report.cases == 1:  # someone is writing this case, or looking into a miss
            for run in result.runs:
                print_packet(run.packet)
        _print_list(f"Misses of the {result.name}", result, lambda run: run.misses)
        # With no skill loaded anywhere, the table's count says it all.
        if report.cases == 1 or any(run.packet.skills for run in result.runs):
            _print_list(f"Routing faults of the {result.name}", result, _routing_faults)
    if report.change:
        _print_moves(*report.setups)
    columns = [f"{report.cases} case{'s' * (report.cases > 1)}", *(result.name for result in report.setups)]
    print_table([*columns, "change"] if report.change else columns, _rows(report))
    stdout.print("In brackets: 95% intervals.", style="dim")
    for note in dict.fromkeys(r.runs[0].packet.model_note for r in report.setups if r.model == "playbook"):
        stdout.print(f"The playbook is {note}. It loads no skills.", style="dim")


def _rows(report: Report) -> Iterator[list[str]]:
    yield ["Model", *(result.model for result in report.setups)]
    for name, (label, form) in _ROWS.items():
        change = [_cell(report.change, name, f"+{form}")] if report.change else []
        yield [label, *(_cell(result.figures, name, form) for result in report.setups), *change]
    if any(result.figures["cost"] is not None for result in report.setups):
        for workspace in sorted({str(run.packet.workspace) for run in report.setups[0].runs}):
            costs = [
                mean_cost([r for r in one.runs if r.packet.workspace == workspace]) for one in report.setups
            ]
            yield [
                f"Cost of a ticket of {workspace}",
                *("-" if cost is None else f"{cost:.4f}" for cost in costs),
            ]
    for label, count in _COUNTS.items():
        yield [label, *(count(result.runs) for result in report.setups)]


def _cell(figures: Figures, name: str, form: str) -> str:
    if figures[name] is None:
        return "-"
    if f"{name}_low" not in figures:
        return format(figures[name], form)
    return f"{figures[name]:{form}} ({figures[f'{name}_low']:{form}} to {figures[f'{name}_high']:{form}})"


def _so_many(answers: Sequence[bool]) -> str:
    return f"{sum(answers)} of {len(answers)}" if answers else "-"


def _routing_faults(run: Run) -> list[str]:
    return [
        *(f"did not load {name}" for name, loaded in run.needed_skills.items() if not loaded),
        *(f"loaded {name}" for name, loaded in run.unwanted_skills.items() if loaded),
    ]


def _print_list(title: str, result: Result, faults_of: Callable[[Run], Sequence[str]]) -> None:
    repeats = Counter(run.case for run in result.runs)
    faults: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for run in result.runs:
        for fault in faults_of(run):
            faults[run.case][" ".join(fault[:300].split())] += 1
    if faults:
        stdout.print(title, style="bold")
        for case, counts in faults.items():
            told = (f"{f} ({n} of {repeats[case]})" if repeats[case] > 1 else f for f, n in counts.items())
            stdout.print(plain(f"  {case}: {'; '.join(told)}"), soft_wrap=True)
        stdout.print()


def _print_moves(baseline: Result, candidate: Result) -> None:
    before, after = (Counter(run.case for run in r.runs if not run.misses) for r in (baseline, candidate))
    for title, cases in (("better", after - before), ("worse", before - after)):
        if cases:
            stdout.print(plain(f"The candidate is {title} on: {', '.join(cases)}\n"), soft_wrap=True)
