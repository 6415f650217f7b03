"""`inbounds eval` measures a model, instructions and skills on the user's own cases."""

import sys
from pathlib import Path

import anyio
import click

from inbounds.options import concurrency_option, config_option, current_config, json_option
from inbounds.output.terminal import print_json, tell

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("eval")
@click.argument("paths", metavar="CASES...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--baseline", type=_FILE, help="A set-up file: changes to [model] and [skills]. Default: none.")
@click.option("--candidate", type=_FILE, help="A second set-up, to compare with the baseline.")
@click.option("--model", help="The model, unless a set-up names its own. Default: [model] name.")
@click.option("--profile", default="triage", show_default=True, help="The limits: triage, deep, or your own.")
@click.option(
    "--repeat", type=click.IntRange(1, 100), default=1, show_default=True, help="Runs of each case."
)
@click.option(
    "--min", "floors", metavar="NAME=N", multiple=True, help="Exit 1 under this, as in accuracy=80%."
)
@click.option(
    "--max", "ceilings", metavar="NAME=N", multiple=True, help="Exit 1 over this, as in tokens=20000."
)
@concurrency_option
@json_option
@config_option
def evaluate(
    paths: tuple[Path, ...],
    baseline: Path | None,
    candidate: Path | None,
    model: str | None,
    profile: str,
    repeat: int,
    floors: tuple[str, ...],
    ceilings: tuple[str, ...],
    concurrency: int,
    as_json: bool,
) -> None:
    """Measure a model, instructions and skills on your own cases.

    CASES are TOML files, or folders of them. `inbounds init DIR --demo` writes examples in DIR/cases.
    """
    from inbounds.api import open_runtime
    from inbounds.evaluation.cases import read_cases
    from inbounds.evaluation.report import Report, Threshold, build_report, print_report
    from inbounds.evaluation.runs import read_setup, run_cases

    thresholds = [
        Threshold.parse(kind, text, compares=bool(candidate))
        for kind, texts in (("min", floors), ("max", ceilings))
        for text in texts
    ]
    config, cases = current_config(), read_cases(paths)
    setups = [read_setup("baseline", config, baseline, model, profile)]
    if candidate:
        setups.append(read_setup("candidate", config, candidate, model, profile))

    async def measure() -> Report:
        async with open_runtime(config) as runtime:
            return build_report(await run_cases(runtime, cases, setups, repeat, concurrency), thresholds)

    report = anyio.run(measure)
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print_report(report)
    for failure in report.failures:
        tell(f"Failed: {failure}")
    sys.exit(1 if report.failures else 0)
