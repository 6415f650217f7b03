"""`inbounds run`, `again`, `resume` and `worker`: the commands that run tasks."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from inbounds.options import (
    address_option,
    concurrency_option,
    config_option,
    current_config,
    filter_options,
    json_option,
    local_user,
    queue_option,
)

if TYPE_CHECKING:
    from inbounds.batch import Job
    from inbounds_client.tasks.batch import Batch


@click.command()
@click.argument("tickets", metavar="TICKET...", nargs=-1, required=True)
@click.option("--workspace", help="The workspace of every ticket that names no other.")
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
@click.option("--all", "everything", is_flag=True, help="Also run solved tickets and your own sent mail.")
@queue_option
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
    everything: bool,
    queue: bool,
    concurrency: int,
    as_json: bool,
) -> None:
    """Investigate tickets, and print a draft or a handoff for each.

    TICKET is a file (text, mail, JSON, CSV or a workbook), a folder of files, or - for stdin.
    """
    from inbounds.batch import refusal, run_batch
    from inbounds.tickets import messages_of, read_to_run
    from inbounds_client.tasks.submit import together
    from inbounds_common.contract.grants import NO_CUSTOMER
    from inbounds_desk.tickets.incoming import Incoming, ReadOptions

    if workspace is not None and workspace_column:
        raise click.UsageError("Give --workspace or --workspace-column, not both.")
    if no_customer and (workspace is not None or workspace_column):
        raise click.UsageError("--no-customer takes no workspace.")
    workspace = NO_CUSTOMER if no_customer else workspace
    config = current_config()
    column = workspace_column or config.tickets.workspace_column
    options = ReadOptions(
        column, body_column, encoding, has_workspace=workspace is not None, solved=everything
    )
    if not (read := read_to_run(tickets, options)):
        return
    messages = iter(together(messages_of(read, workspace, config.tickets)))

    def jobs(batch: "Batch") -> list["Job"]:
        work = partial(
            batch.run, setup=batch.runtime.setup(model, skills, profile), always=again or len(read) == 1
        )
        return [
            (
                item.origin,
                partial(work, next(messages)) if isinstance(item, Incoming) else refusal(item.cause),
            )
            for item in read
        ]

    run_batch(config, jobs, concurrency, as_json, queue=queue, waits=len(read) > 1)


@click.command()
@click.argument("names", metavar="[TASK]...", nargs=-1)
@filter_options
@click.option(
    "--hint", default="", help="Guidance for the model, such as the corrected id. It is staff-only."
)
@click.option("--model", help="Default: the one that each task had.")
@queue_option
@concurrency_option
@json_option
@config_option
def again(
    names: tuple[str, ...],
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
    from inbounds.batch import run_batch
    from inbounds.output.terminal import tell
    from inbounds_client.state import ledger

    if bool(names) == any(value is not None for value in filters.values()):
        raise click.UsageError("Name the tasks, or choose them with a filter such as --reason, but not both.")
    config = current_config()
    with ledger.open_ledger(config.storage) as db, db.reading() as tx:
        if names:
            rows = list(dict.fromkeys(ledger.find(tx, name) for name in names))
        else:
            found = reversed(ledger.newest(tx, sys.maxsize, **filters))
            rows = [row for row in found if row.status == "done" and not row.replaced_by]
    if not rows:
        tell("No finished task matches, apart from those that a later task has replaced.")
        return

    def jobs(batch: "Batch") -> list["Job"]:
        work = partial(
            batch.again, by=local_user(), hint=hint, model=model and batch.runtime.setup(model).model
        )
        return [(row.name, partial(work, row)) for row in rows]

    run_batch(config, jobs, concurrency, as_json, queue=queue)


@click.command()
@click.argument("task", required=False)
@click.option("--workspace", help="Pick the workspace of a task that has none.")
@concurrency_option
@json_option
@config_option
def resume(task: str | None, workspace: str | None, concurrency: int, as_json: bool) -> None:
    """Continue TASK, or every unfinished task that no live process holds, with the attempts and time left."""
    from inbounds.batch import run_batch, tell_what_is_left
    from inbounds_client.state import ledger
    from inbounds_client.tasks.batch import unfinished

    if workspace is not None and task is None:
        raise click.UsageError("--workspace needs a TASK.")
    config = current_config()
    with ledger.open_ledger(config.storage) as db:
        if task:
            with db.reading() as tx:
                rows = [ledger.find(tx, task)]
        else:
            tell_what_is_left(found := unfinished(db))
            rows = found.free

    def jobs(batch: "Batch") -> list["Job"]:
        work = partial(batch.resume, workspace=workspace, by=local_user(), force=bool(task))
        return [(row.name, partial(work, row)) for row in rows]

    if rows:
        run_batch(config, jobs, concurrency, as_json)


@click.command()
@concurrency_option
@address_option("Serve /health and /metrics here. Default: nowhere.")
@config_option
def worker(concurrency: int, address: tuple[str, int] | None) -> None:
    """Run queued tasks, and take over those of a worker that is gone. The log goes to stderr, as JSON lines.

    SIGTERM or Ctrl-C lets the tasks under way finish. A second one leaves them to another worker.
    """
    from inbounds.services import run_worker

    run_worker(current_config(), address, concurrency)
