"""`inbounds doctor` checks the config and everything that it names."""

import sys
from dataclasses import asdict

import anyio
import click
from rich.table import Column, Table
from rich.text import Text

from inbounds.options import config_option, config_path, json_option
from inbounds.output.terminal import plain, print_json, stdout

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
