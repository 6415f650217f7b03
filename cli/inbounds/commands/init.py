"""`inbounds init` writes a new deployment's folder."""

import shlex
from pathlib import Path

import click

from inbounds.options import json_option


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--demo", is_flag=True, help="Add the sample firm, indexed and ready to run.")
@json_option
def init(folder: Path, demo: bool, as_json: bool) -> None:
    """Write a commented inbounds.toml in DIR. Nothing is overwritten."""
    from inbounds.output.terminal import print_json, tell
    from inbounds.scaffold import write_config, write_sample_firm

    path = write_sample_firm(folder) if demo else write_config(folder)
    if as_json:
        print_json({"config": str(path.absolute())})
        return
    steps = (
        ["inbounds run tickets/export-failed.eml --workspace acme", "inbounds run tickets/inbox.csv"]
        if demo
        else ["(name your sources in inbounds.toml)", "inbounds docs sync", "inbounds doctor"]
    )
    tell("\n  ".join([f"Wrote {path}. Next:", f"cd {shlex.quote(str(folder))}", *steps]))
