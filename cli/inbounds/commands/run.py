"""`inbounds run`, `again`, `resume` and `worker`: the commands that run tasks."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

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
from inbounds_common.errors import InboundsError

if TYPE_CHECKING:
    from inbounds.config import Config
    from inbounds.output.batch import Job
    from inbounds_client.tasks.batch import Batch
    from inbounds_client.tasks.submit import Message
    from inbounds_desk.tickets.incoming import Incoming, Unreadable
    from inbounds_desk.tickets.workspaces import WorkspaceLookup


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
    from inbounds.output.batch import refusal
    from inbounds.output.terminal import tell
    from inbounds_client.tasks.submit import together
    from inbounds_common.contract.grants import NO_CUSTOMER
    from inbounds_desk.tickets.incoming import Incoming, ReadOptions, Unreadable
    from inbounds_desk.tickets.read import MAX_BYTES, parse_tickets, read_tickets
    from inbounds_desk.tickets.workspaces import WorkspaceLookup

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
    read: list[Incoming | Unreadable] = []
    for name in tickets:
        if name == "-":
            read += parse_tickets("stdin", sys.stdin.buffer.read(MAX_BYTES + 1), options)
        else:
            read += read_tickets(Path(name), options)
    for item in read:
        if isinstance(item, Unreadable) and item.passed_over:
            tell(f"{item.origin}: {item.cause} To run it all the same, pass --all.")
    if not (read := [item for item in read if isinstance(item, Incoming) or not item.passed_over]):
        return
    messages = iter(together(_messages(read, workspace, WorkspaceLookup(config.tickets))))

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

    _run_batch(config, jobs, concurrency, as_json, queue=queue, waits=len(read) > 1)


def _messages(
    read: Sequence["Incoming | Unreadable"], workspace: str | None, lookup: "WorkspaceLookup"
) -> list["Message"]:
    """Find each readable ticket's possible workspaces. A single ticket needs exactly one."""
    from inbounds_common.contract.tools import check_label
    from inbounds_desk.tickets.incoming import Incoming, Unreadable

    items = [item for item in read if isinstance(item, Incoming)]
    if len(read) == 1 and isinstance(read[0], Unreadable):
        raise InboundsError(f"{read[0].origin}: {read[0].cause}")
    if workspace is not None:
        if len(read) == 1:
            lookup.refuse_others(items[0], workspace)
        return [item.as_message(lookup.candidates(item, check_label(workspace))) for item in items]
    if len(read) == 1:
        return [items[0].as_message([_pick(items[0].origin, lookup.candidates(items[0]))])]
    if items and not (lookup.is_configured or any(item.workspace for item in items)):
        raise InboundsError(
            "Whose tickets are these? Pass --workspace or --workspace-column, or set [tickets]."
        )
    return [item.as_message(lookup.candidates(item)) for item in items]


def _pick(origin: str, candidates: Sequence[str]) -> str:
    from inbounds.output.terminal import tell
    from inbounds_client.tasks.batch import no_single_workspace

    if len(candidates) == 1:
        return candidates[0]
    problem = f"{origin}: {no_single_workspace(candidates)}"
    if not (candidates and sys.stdin.isatty()):
        raise InboundsError(f"{problem} Pass --workspace, or --no-customer if it has none.")
    tell(problem)
    return str(click.prompt("Workspace", type=click.Choice(candidates), show_choices=False, err=True))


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

    _run_batch(config, jobs, concurrency, as_json, queue=queue)


@click.command()
@click.argument("task", required=False)
@click.option("--workspace", help="Pick the workspace of a task that has none.")
@concurrency_option
@json_option
@config_option
def resume(task: str | None, workspace: str | None, concurrency: int, as_json: bool) -> None:
    """Continue TASK, or every unfinished task that no live process holds, with the attempts and time left."""
    from inbounds.output.batch import tell_what_is_left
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
        _run_batch(config, jobs, concurrency, as_json)


def _run_batch(
    config: "Config", jobs: Callable[["Batch"], list["Job"]], at_once: int, as_json: bool, **options: bool
) -> NoReturn:
    import anyio

    from inbounds.api import open_runtime
    from inbounds.output.batch import work_through
    from inbounds.output.terminal import tell
    from inbounds_client.tasks.batch import Batch

    async def work() -> int:
        async with open_runtime(config) as runtime:
            batch = Batch(runtime, tell, **options)
            return await work_through(batch, jobs(batch), at_once, as_json)

    try:
        sys.exit(anyio.run(work))
    except KeyboardInterrupt:
        tell("Interrupted. `inbounds resume` continues what was under way, within its original deadline.")
        sys.exit(130)


@click.command()
@concurrency_option
@address_option("Serve /health and /metrics here. Default: nowhere.")
@config_option
def worker(concurrency: int, address: tuple[str, int] | None) -> None:
    """Run queued tasks, and take over those of a worker that is gone. The log goes to stderr, as JSON lines.

    SIGTERM or Ctrl-C lets the tasks under way finish. A second one leaves them to another worker.
    """
    import anyio

    from inbounds.admin.retention import start_retention
    from inbounds.api import open_runtime
    from inbounds.connection import docs_kept_fresh
    from inbounds_client.tasks.worker import log, serve_endpoint, work_queue
    from inbounds_client.tools.operator_api import ServerLost
    from inbounds_common.serving import listen, stop_on_signal
    from inbounds_server.telemetry import log_as_json

    async def work() -> None:
        stop = stop_on_signal(lambda: log.info("Finishing the tasks under way"))
        async with open_runtime(config) as runtime, docs_kept_fresh(config):
            # A wrong model or key stops it now, before it costs a task. A server that is down may come back.
            runtime.setup()
            start_retention(config)
            with suppress(ServerLost):
                await runtime.operator.me()
            log.info("Working on up to %d tasks at a time", concurrency)
            async with anyio.create_task_group() as group:
                group.start_soon(runtime.claims.hurry_when_done, stop)
                if listener:
                    group.start_soon(serve_endpoint, runtime.db, listener)
                await work_queue(runtime, concurrency=concurrency, stop=stop)

    config = current_config()
    log_as_json(["inbounds_client"])
    with listen(*address) if address else nullcontext() as listener:
        anyio.run(work)
    log.info("Stopped")
