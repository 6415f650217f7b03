"""`skill run`: try a skill's commands in the agent's own sandbox."""

import shlex
import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import click

from inbounds.options import config_option, current_config, json_option

if TYPE_CHECKING:
    from inbounds.config import Config
    from inbounds_client.tools.sandbox.results import CommandResult

LARGEST_ATTACHMENTS_MB = 200
TIMED_OUT, STOPPED = 124, 125  # as timeout(1) exits


@click.command()
@click.argument("name", metavar="NAME[@VERSION]")
@click.argument("command", nargs=-1, required=True)
@click.option("--workspace", required=True, help="The workspace in which the skill is approved.")
@click.option(
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file to put in /attachments. May be repeated.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Copy the files left in /work to this folder. None is overwritten.",
)
@json_option
@config_option
def run(
    name: str,
    command: tuple[str, ...],
    workspace: str,
    attach: tuple[Path, ...],
    out: Path | None,
    as_json: bool,
) -> None:
    """Run a command, given after `--`, in an approved skill's sandbox, and exit as it does.

    A single argument is a line for bash. Several are a program and its arguments.
    """
    import anyio

    from inbounds.output.terminal import plain, print_json, tell

    if sum(path.stat().st_size for path in attach) > LARGEST_ATTACHMENTS_MB * 2**20:
        raise click.ClickException(f"Attach at most {LARGEST_ATTACHMENTS_MB} MB in all.")
    line = command[0] if len(command) == 1 else shlex.join(command)
    result = anyio.run(_run, current_config(), name, workspace, line, attach, out)
    if as_json:
        print_json(result.model_dump())
    else:
        text = plain(result.output.replace("\r\n", "\n"))
        click.echo(text, nl=bool(text) and not text.endswith("\n"))
        for each in result.network:
            tell(f"{each.decision}: {each.method} {each.url} {each.status or ''} {each.reason}".rstrip())
    if result.artifacts and not out:
        tell(f"It left {', '.join(file.name for file in result.artifacts)}. Pass --out DIR to keep them.")
    sys.exit(result.exit_code if result.exit_code is not None else TIMED_OUT if result.timed_out else STOPPED)


async def _run(
    config: "Config", name: str, workspace: str, command: str, attach: tuple[Path, ...], out: Path | None
) -> "CommandResult":
    from inbounds.api import open_runtime
    from inbounds.output.packets import save_artifacts
    from inbounds_client.state.ticket import Attachment

    attachments = [Attachment(name=path.name, content=path.read_bytes()) for path in attach]
    task_id = str(uuid.uuid4())
    async with open_runtime(config) as runtime:
        shell = runtime.shell
        skill, _ = await runtime.fetch_skill(name, workspace)
        try:
            result = await shell.run(
                command,
                skill=skill,
                workspace=workspace,
                task_id=task_id,
                attachments=attachments,
                seconds=config.sandbox.seconds,
            )
            if out:
                save_artifacts(shell, task_id, [file.name for file in result.artifacts], out)
            return result
        finally:
            shell.discard(task_id)
