"""`inbounds tasks`, `show` and `trace`: the commands that only read tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from inbounds.options import config_option, current_config, filter_options, json_option
from inbounds.output.terminal import plain, print_json, print_table, stdout, tell
from inbounds_common.database import Database, NoStore
from inbounds_common.text import shorten
from inbounds_common.times import to_iso

if TYPE_CHECKING:
    from inbounds_client.state.state import TaskRow

_LISTED = ("workspace", "status", "result", "reason", "subject", "reference", "attempts_used")
_LINKS = ("parent", "replaced_by", "requested_by")


@click.command()
@filter_options
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=100, show_default=True, help="The most to list."
)
@json_option
@config_option
def tasks(limit: int, as_json: bool, **filters: Any) -> None:
    """List tasks, the newest first."""
    from inbounds.admin.trail import reading_tasks
    from inbounds_client.state import ledger, view
    from inbounds_client.tasks import waiting

    newest = partial(ledger.newest, limit=limit, **filters)
    try:
        with reading_tasks(current_config(), "tasks", newest) as (db, rows), db.reading() as tx:
            if len(rows) == limit and len(ledger.newest(tx, limit + 1, **filters)) > limit:
                tell(f"Only the newest {limit} are listed. Raise --limit for more.")
            waits = {row: why.what for row in rows if row.workspace and (why := waiting.why(tx, row))}
    except NoStore:
        rows, waits = [], {}
    if as_json:
        print_json([_as_json(row, waits.get(row)) for row in rows])
    elif rows:
        headings = ["Task", "Workspace", "Result", "Attempts", "Ticket"]
        print_table(headings, (_as_cells(r, view.summary(r, r.replaced_by, waits.get(r))) for r in rows))
    elif any(value is not None for value in filters.values()):
        tell("No task matches.")
    else:
        tell("There are no tasks yet. `inbounds run TICKET --workspace W` starts one.")


def _as_json(row: "TaskRow", waits_for: str | None) -> dict[str, object]:
    listed = {name: getattr(row, name) for name in (*_LISTED, *_LINKS)}
    return {"task_id": row.name, **listed, "waiting_for": waits_for, "created_at": to_iso(row.created_at)}


def _as_cells(row: "TaskRow", result: str) -> tuple[str | None, ...]:
    attempts = f"{row.attempts_used} of {row.setup.profile.attempts}"
    return row.name, row.workspace, result, attempts, shorten(row.subject, 60)


@click.command()
@click.argument("task")
@click.option(
    "--save", type=click.Path(file_okay=False), metavar="DIR", help="Write its artifacts to this folder."
)
@json_option
@config_option
def show(task: str, save: str | None, as_json: bool) -> None:
    """Print the packet of TASK, such as T-17."""
    from inbounds.output.packets import print_packet, save_artifacts
    from inbounds_client.runtime.task import packet_of
    from inbounds_client.tasks import waiting

    config = current_config()
    with _reading("show", task) as (db, row):
        with db.reading() as tx:
            packet, waits_for = packet_of(tx, row), waiting.retried_after(tx, row)
        print_packet(packet, as_json, row.replaced_by, waits_for)
        if save:
            from inbounds_client.tools.sandbox.shell import Shell

            shell = Shell(config.sandbox, db, config.storage.path)
            save_artifacts(shell, packet.uuid, [file.name for file in packet.artifacts], Path(save))


@click.command("trace")
@click.argument("task")
@click.option("--brief", is_flag=True, help="Leave out the prompts and messages.")
@json_option
@config_option
def print_trace(task: str, brief: bool, as_json: bool) -> None:
    """Print a timeline of TASK: each prompt, tool and message sent, each proposal, and the verdict on it.

    A model call shows what it added to the conversation. With --json, it holds the whole request.
    """
    from inbounds_client.runtime.trace import trace

    with _reading("trace", task) as (db, row), db.reading() as tx:
        entries = list(trace(tx, row))
    if as_json:
        timeline = [entry.as_json(brief) for entry in entries]
        print_json({"task_id": row.name, "model": row.setup.model, "events": timeline})
        return
    for entry in entries:
        stdout.print(plain(f"{entry.seconds:8.3f} s  {entry.headline}"), style="bold", soft_wrap=True)
        for label, text in () if brief else entry.texts:
            stdout.print(plain(f"{'':12}{label}:"), style="cyan", soft_wrap=True)
            stdout.print(indent(plain(text), " " * 14), soft_wrap=True)


@contextmanager
def _reading(command: str, task: str) -> Iterator[tuple[Database, "TaskRow"]]:
    from inbounds.admin.trail import reading_tasks
    from inbounds_client.state import ledger

    try:
        with reading_tasks(current_config(), command, lambda tx: [ledger.find(tx, task)]) as (db, [row]):
            yield db, row
    except NoStore as error:
        raise NoStore(f"There is no task {task}. {error}") from None
