"""`inbounds demo` and `init`: the commands that write a new deployment's folder."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import click

from inbounds.options import address_option, json_option
from inbounds.output.terminal import print_json, tell


@click.command()
@click.option("--desk", is_flag=True, help="Open the review page on the sample firm instead.")
@click.option("--helpdesk", is_flag=True, help="Show how a help desk's ticket gets its private note.")
@address_option("With --desk: where to serve it. Default: a free port on loopback.")
@json_option
def demo(desk: bool, helpdesk: bool, address: tuple[str, int] | None, as_json: bool) -> None:
    """Run the story on a sample firm, in a temporary folder, with no account or network."""
    from inbounds.config import load_config
    from inbounds.demo import show_helpdesk, tell_story
    from inbounds.scaffold import write_sample_firm
    from inbounds.services import run_desk

    if desk and helpdesk:
        raise click.UsageError("Give --desk or --helpdesk, not both.")
    with TemporaryDirectory(prefix="inbounds-demo-", ignore_cleanup_errors=True) as folder:
        config = write_sample_firm(Path(folder))
        if desk:
            run_desk(load_config(config), address or ("127.0.0.1", 0), as_json, is_demo=True)
        else:
            anyio.run(show_helpdesk if helpdesk else tell_story, config, as_json)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--demo", is_flag=True, help="Add the sample firm, indexed and ready to run.")
@json_option
def init(folder: Path, demo: bool, as_json: bool) -> None:
    """Write a commented inbounds.toml in DIR. Nothing is overwritten."""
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
