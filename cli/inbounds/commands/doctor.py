"""`inbounds doctor` and `selftest`: the commands that test a deployment."""

import sys
from collections import Counter
from dataclasses import asdict

import anyio
import click
from rich.table import Column, Table
from rich.text import Text

from inbounds.options import config_option, config_path, current_config, json_option
from inbounds.output.terminal import plain, print_json, print_table, stdout

Pairs = tuple[tuple[str, str], ...]
_MARKS = {"ok": ("ok", "green"), "warning": ("warning", "yellow"), "fault": ("FAULT", "bold red")}


@click.command()
@click.option("--model", help="Check this model instead of [model] name.")
@json_option
@config_option
def doctor(model: str | None, as_json: bool) -> None:
    """Check the config, each live source and who sees it, the model and the sandbox. A fault exits 1."""
    from inbounds.admin.doctor import examine

    findings = anyio.run(examine, config_path(), model)
    healthy = all(finding.level != "fault" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    else:
        table = Table.grid(*(Column(overflow="fold") for _ in range(3)), padding=(0, 2))
        for finding in findings:
            words = Text.assemble(plain(finding.detail), (plain(f"\n{finding.remedy}".rstrip()), "cyan"))
            table.add_row(Text(*_MARKS[finding.level]), Text(plain(finding.subject)), words)
        stdout.print(table)
    sys.exit(0 if healthy else 1)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError("it needs an equals sign, as in --job acme=J-42 or --argument invoice_id=INV-7")
    return name.strip(), value.strip()


@click.command()
@click.option(
    "--job",
    "pairs",
    metavar="W=ID",
    type=_pair,
    multiple=True,
    required=True,
    help="A workspace and one of its jobs. Give it twice, for two workspaces.",
)
@click.option(
    "--argument",
    "arguments",
    metavar="NAME=VALUE",
    type=_pair,
    multiple=True,
    help="A real value for a lookup's argument, tried for both workspaces. NAME may be LOOKUP.NAME.",
)
@click.option("--shared", metavar="FIELD", multiple=True, help="A field whose values customers may share.")
@click.option(
    "--url", help="A running server to test, with the key in INBOUNDS_OPERATOR_KEY. Needs no config."
)
@json_option
@config_option
def selftest(pairs: Pairs, arguments: Pairs, shared: tuple[str, ...], url: str | None, as_json: bool) -> None:
    """Test the boundary on this deployment, over real HTTP. Exits 1 if a check fails."""
    from inbounds.config import Config
    from inbounds.selftest import run_checks
    from inbounds.selftest.deployment import Job
    from inbounds_client.settings import RemoteServer
    from inbounds_common.contract.tools import check_label

    samples: dict[str, list[str]] = {}
    for name, value in arguments:
        samples.setdefault(name, []).append(value)
    jobs = tuple(Job(*map(check_label, pair)) for pair in pairs)
    if len(jobs) != 2 or jobs[0].workspace == jobs[1].workspace or jobs[0].id == jobs[1].id:
        raise click.UsageError(
            "Give --job for two workspaces, each with a job id that the other does not have."
        )
    try:
        config = current_config() if url is None else Config(server=RemoteServer(url=url.strip()))
    except ValueError:
        raise click.BadParameter("write it as https://inbounds.example.com", param_hint="--url") from None

    results = anyio.run(run_checks, config, jobs, samples, shared)
    counts = Counter(result.status for result in results)
    passed, failed, not_run, warnings = (counts[status] for status in ("pass", "fail", "not run", "warning"))
    if as_json:
        totals = {"passed": passed, "failed": failed, "not_run": not_run, "warnings": warnings}
        print_json({"ok": not failed, **totals, "checks": [asdict(result) for result in results]})
    else:
        rows = ([r.guarantee, r.check, "FAIL" if r.status == "fail" else r.status, r.detail] for r in results)
        print_table(["", "Check", "Result", "Detail"], rows)
        warned = f", {warnings} with a warning" if warnings else ""
        click.echo(f"\n{passed} passed, {failed} failed, {not_run} not run{warned}.")
    if failed:
        raise click.exceptions.Exit(1)
