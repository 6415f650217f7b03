"""What an evaluation found, as JSON and for a person at a terminal."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from inbounds.evaluation.figures import Figures, Threshold, change_of, figures_of, mean_cost
from inbounds.evaluation.runs import EvalSetup, Run
from inbounds.output.packets import print_packet
from inbounds.output.terminal import plain, print_table, stdout
from inbounds_common.records import Record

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
