import sys
from pathlib import Path
from typing import Any

import click

from inbounds.commands.tasks import filter_options, only_of
from inbounds.options import config_option, current_config, json_option

concurrency_option = click.option(
    "--concurrency", type=click.IntRange(1, 500), default=8, show_default=True, help="Tasks at a time."
)


@click.command()
@click.argument("tickets", metavar="TICKET...", nargs=-1, required=True)
@click.option("--workspace", help="The workspace of every ticket. Otherwise a column or [tickets] decides.")
@click.option(
    "--no-customer", is_flag=True, help="Use only the public docs and the status page, as for pre-sales."
)
@click.option("--workspace-column", metavar="NAME", help="The CSV column or JSON field with each workspace.")
@click.option("--body-column", metavar="NAME", help="The CSV column or JSON field with each ticket's text.")
@click.option("--encoding", help="The files' encoding, if it is not Unicode, such as cp1252.")
@click.option("--model", help="playbook, claude, a model id, or scripted:FILE. Default: [model] name.")
@click.option(
    "--skill", "skills", metavar="NAME[@V]", multiple=True, help="Load this skill, at this version."
)
@click.option("--profile", default="triage", show_default=True, help="The limits: triage, deep, or your own.")
@click.option("--again", is_flag=True, help="In a batch, also redo the tickets that have a packet.")
@click.option("--queue", is_flag=True, help="Leave the tasks for `inbounds worker` or the desk.")
@concurrency_option
@json_option
@config_option
def run(
    tickets: tuple[str, ...],
    workspace: str | None,
    no_customer: bool,
    workspace_column: str | None,
    body_column: str | None,
    encoding: str | None,
    model: str | None,
    skills: tuple[str, ...],
    profile: str,
    again: bool,
    queue: bool,
    concurrency: int,
    as_json: bool,
) -> None:
    """Investigate tickets, and print a draft or a handoff for each.

    TICKET is a file (text, mail, JSON, CSV or a workbook), a folder of files, or - for stdin.
    """
    from inbounds.commands.batch import until_interrupted
    from inbounds.commands.running import Plan, run_tickets
    from inbounds_common.contract.grants import NO_CUSTOMER
    from inbounds_desk.tickets.read import MAX_BYTES, ReadOptions, parse_tickets, read_tickets

    if workspace is not None and workspace_column:
        raise click.UsageError("Give --workspace or --workspace-column, not both.")
    if no_customer and (workspace is not None or workspace_column):
        raise click.UsageError("--no-customer takes no workspace.")
    workspace = NO_CUSTOMER if no_customer else workspace
    config = current_config()
    column = None if workspace else workspace_column or config.tickets.workspace_column
    options = ReadOptions(column, body_column, encoding)
    read = [
        item
        for name in tickets
        for item in (
            parse_tickets("stdin", sys.stdin.buffer.read(MAX_BYTES + 1), options)
            if name == "-"
            else read_tickets(Path(name), options)
        )
    ]
    plan = Plan(workspace, model, skills, profile, again, queue, concurrency, as_json)
    sys.exit(until_interrupted(run_tickets, config, read, plan))


@click.command()
@click.argument("task", required=False)
@click.option("--workspace", help="Pick the workspace of a task that has none.")
@concurrency_option
@json_option
@config_option
def resume(task: str | None, workspace: str | None, concurrency: int, as_json: bool) -> None:
    """Continue TASK, or every unfinished task that no live process holds, with the attempts and time left."""
    from inbounds.commands.batch import until_interrupted
    from inbounds.commands.resuming import resume_tasks

    if workspace is not None and task is None:
        raise click.UsageError("--workspace needs a TASK.")
    sys.exit(until_interrupted(resume_tasks, current_config(), task, workspace, concurrency, as_json))


@click.command()
@click.argument("names", metavar="[TASK]...", nargs=-1)
@filter_options
@click.option(
    "--hint", default="", help="Guidance for the model, such as the corrected id. It is staff-only."
)
@click.option("--model", help="Default: the one that each task had.")
@click.option("--queue", is_flag=True, help="Leave the tasks for `inbounds worker` or the desk.")
@concurrency_option
@json_option
@config_option
def again(
    names: tuple[str, ...],
    workspace: str | None,
    hint: str,
    model: str | None,
    queue: bool,
    concurrency: int,
    as_json: bool,
    **filters: Any,
) -> None:
    """Run finished tasks again, each as a linked task with a new grant, which the audit log puts to your name.

    Name the tasks, or choose them as `inbounds tasks` does: inbounds again --reason model_lost --newer-than 2h
    """
    from inbounds.commands.batch import until_interrupted
    from inbounds.commands.resuming import Rerun, run_again

    if bool(names) == any(value is not None for value in (workspace, *filters.values())):
        raise click.UsageError("Name the tasks, or choose them with a filter such as --reason, but not both.")
    rerun = Rerun(names, workspace, only_of(filters), hint, model, queue)
    sys.exit(until_interrupted(run_again, current_config(), rerun, concurrency, as_json))
