"""Work out an evaluation's figures, check them against --min and --max, and print them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import NormalDist, fmean, median, pstdev
from typing import NamedTuple, Self

from inbounds.evaluation.runs import Run
from inbounds.output.packets import print_packet
from inbounds.output.terminal import plain, print_table, stdout
from inbounds_common.contract.tools import Record
from inbounds_common.errors import InboundsError
from inbounds_common.text import count_of

Figures = dict[str, float | None]  # None where nothing was measured


class Figure(NamedTuple):
    label: str
    form: str
    of: Callable[[Run], float | None]
    average: Callable[[list[float]], float] = fmean


def _routed_right(run: Run) -> bool | None:
    return not run.routing_faults if run.needed_skills or run.unwanted_skills else None


_SHARES = {  # of the cases. Each has a 95% interval
    "accuracy": Figure("Accuracy", ".0%", lambda run: not run.misses),
    "routing": Figure("Skill routing", ".0%", _routed_right),
}
_COSTS = {
    "attempts": Figure("Attempts, mean", ".1f", lambda run: len(run.packet.attempts)),
    "tokens": Figure("Tokens, mean", ",.0f", lambda run: run.packet.usage.total),
    "cost": Figure("Cost of a ticket, mean", ".4f", lambda run: run.cost),
    "first_token": Figure("First token, median s", ".2f", lambda run: run.first_token, median),
    "seconds": Figure("Task, median s", ".2f", lambda run: run.seconds, median),
}
_COUNTS: dict[str, Callable[[Run], Iterable[bool]]] = {
    "Right runs": lambda run: [not run.misses],
    "Needed skills loaded": lambda run: run.needed_skills.values(),
    "Unwanted skills loaded": lambda run: run.unwanted_skills.values(),
    "Runs with a failed check": lambda run: [bool(run.packet.failed_checks)],
}
_ENDINGS = ("", "_low", "_high")  # of the names of an estimate's three figures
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
    reach = _Z * math.sqrt(count * mean * (1 - mean) + _Z**2 / 4) / (count + _Z**2)
    return Estimate(mean, max(0, min(mean, centre - reach)), min(1, max(mean, centre + reach)))


def paired_change(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Estimate a change with Bonett and Price's interval, under which a few agreeing cases prove little."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    padded = [*changes, 1, -1]
    centre, reach = fmean(padded), _Z * pstdev(padded) / math.sqrt(len(padded))
    return Estimate(fmean(changes), max(-1, centre - reach), min(1, centre + reach))


def figures_of(runs: Sequence[Run]) -> Figures:
    figures: Figures = {}
    for name, figure in _SHARES.items():
        scores = list(_by_case(runs, figure).values())
        figures |= _named(name, share(scores) if scores else None)
    for name, figure in _COSTS.items():
        values = [value for value in map(figure.of, runs) if value is not None]
        lacks_a_price = name == "cost" and len(values) < len(runs)  # only its runs with no tokens have a cost
        figures[name] = figure.average(values) if values and not lacks_a_price else None
    return figures


def _change(baseline: "Result", candidate: "Result") -> Figures:
    """Subtract the baseline from the candidate. Shares are compared on the cases that both score."""
    change: Figures = {}
    for name, figure in _SHARES.items():
        old, new = _by_case(baseline.runs, figure), _by_case(candidate.runs, figure)
        pairs = [(old[case], new[case]) for case in old if case in new]
        change |= _named(name, paired_change(*zip(*pairs, strict=True)) if pairs else None)
    for name in _COSTS:
        was, now = baseline.figures[name], candidate.figures[name]
        change[name] = None if was is None or now is None else now - was
    return change


def _named(name: str, estimate: Estimate | None) -> Figures:
    return {name + end: value for end, value in zip(_ENDINGS, estimate or [None] * 3, strict=True)}


def _by_case(runs: Sequence[Run], figure: Figure) -> dict[str, float]:
    """Give each case one score, so that repeats never count as more cases."""
    scores = defaultdict(list)
    for run in runs:
        if (score := figure.of(run)) is not None:
            scores[run.case].append(score)
    return {case: fmean(repeats) for case, repeats in scores.items()}


class Threshold(NamedTuple):
    kind: str  # min or max
    name: str
    bound: float

    @classmethod
    def parse(cls, kind: str, text: str, compares: bool) -> Self:
        name, _, number = (part.strip() for part in text.partition("="))
        figure, shares = name.removeprefix(_CHANGE), [name + end for name in _SHARES for end in _ENDINGS]
        try:
            bound = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            bound = math.nan
        if figure not in (*shares, *_COSTS):
            problem = f"choose from {', '.join((*shares, *_COSTS))}, or change.NAME"
        elif not math.isfinite(bound):
            problem = "write NAME=NUMBER, such as accuracy=80%"
        elif figure in shares and abs(bound) > 1:
            problem = "write a share as 80% or 0.8"
        elif figure in _COSTS and number.endswith("%"):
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


def build_report(runs: Mapping[str, Sequence[Run]], thresholds: Sequence[Threshold]) -> Report:
    results = [
        Result(name=name, model=own[0].packet.model, figures=figures_of(own), runs=own)
        for name, own in runs.items()
    ]
    change = _change(*results) if len(runs) == 2 else None
    # Otherwise any candidate would beat a baseline whose key had expired.
    failures = [
        f"An outage ended {len(lost)} of the {name}'s {len(own)} runs, so its figures do not hold. "
        f"{lost[0].packet.explanation}"
        for name, own in runs.items()
        if (lost := [run for run in own if run.outage])
    ]
    failures += filter(None, (t.failure(results[-1].figures, change or {}) for t in thresholds))
    return Report(
        cases=len({run.case for run in results[0].runs}), setups=results, change=change, failures=failures
    )


def print_report(report: Report) -> None:
    for result in report.setups:
        if report.cases == 1:  # someone is writing this case, or looking into a miss
            for run in result.runs:
                print_packet(run.packet)
        _print_list(f"Misses of the {result.name}", result.runs, lambda run: run.misses)
        # With no skill loaded anywhere, the table's count says it all.
        if report.cases == 1 or any(run.packet.skills for run in result.runs):
            _print_list(f"Routing faults of the {result.name}", result.runs, lambda run: run.routing_faults)
    if report.change:
        before, after = (Counter(run.case for run in r.runs if not run.misses) for r in report.setups)
        for title, cases in (("better", after - before), ("worse", before - after)):
            if cases:
                stdout.print(plain(f"The candidate is {title} on: {', '.join(cases)}\n"), soft_wrap=True)
    columns = [count_of(report.cases, "case"), *(result.name for result in report.setups)]
    print_table([*columns, "change"] if report.change else columns, _rows(report))
    stdout.print("In brackets: 95% intervals.", style="dim")
    if notes := [result.runs[0].packet.model_note for result in report.setups if result.model == "playbook"]:
        stdout.print(f"The playbook is {notes[0]}. It loads no skills.", style="dim")


def _rows(report: Report) -> Iterator[list[str]]:
    results = report.setups
    yield ["Model", *(result.model for result in results)]
    for name, figure in (_SHARES | _COSTS).items():
        change = [_cell(report.change, name, f"+{figure.form}")] if report.change else []
        yield [figure.label, *(_cell(result.figures, name, figure.form) for result in results), *change]
    if any(result.figures["cost"] is not None for result in results):
        for workspace in sorted({str(run.packet.workspace) for run in results[0].runs}):
            own = ([run for run in result.runs if run.packet.workspace == workspace] for result in results)
            yield [
                f"Cost of a ticket of {workspace}",
                *(_cell(figures_of(runs), "cost", ".4f") for runs in own),
            ]
    for label, answers_of in _COUNTS.items():
        counted = ([answer for run in result.runs for answer in answers_of(run)] for result in results)
        yield [label, *(f"{sum(answers)} of {len(answers)}" if answers else "-" for answers in counted)]


def _cell(figures: Figures, name: str, form: str) -> str:
    if figures[name] is None:
        return "-"
    if name not in _SHARES:
        return format(figures[name], form)
    return "{} ({} to {})".format(*(format(figures[name + end], form) for end in _ENDINGS))


def _print_list(title: str, runs: Sequence[Run], faults_of: Callable[[Run], Sequence[str]]) -> None:
    repeats = Counter(run.case for run in runs)
    faults: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        for fault in faults_of(run):
            faults[run.case][" ".join(fault[:300].split())] += 1
    if faults:
        stdout.print(title, style="bold")
        for case, counts in faults.items():
            told = (f"{f} ({n} of {repeats[case]})" if repeats[case] > 1 else f for f, n in counts.items())
            stdout.print(plain(f"  {case}: {'; '.join(told)}"), soft_wrap=True)
        stdout.print()
