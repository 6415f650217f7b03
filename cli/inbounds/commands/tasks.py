"""`inbounds tasks`, `show` and `trace`: the commands that only read tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from inbounds.options import config_option, current_config, filter_options, json_option, only_of

if TYPE_CHECKING:
    from inbounds_client.state.state import TaskRow
    from inbounds_common.database import Database


@click.command()
@filter_options
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=100, show_default=True, help="The most to list."
)
@json_option
@config_option
def tasks(workspace: str | None, limit: int, as_json: bool, **filters: Any) -> None:
    """List tasks, the newest first."""
    from inbounds.admin.trail import reading_tasks
    from inbounds.output.terminal import print_json, print_table, tell
    from inbounds_client.state import ledger
    from inbounds_client.tasks import waiting
    from inbounds_common.database import NoStore
    from inbounds_common.times import to_iso

    only = only_of(filters)
    try:
        listing = reading_tasks(
            current_config(), "tasks", lambda tx: ledger.newest(tx, limit, workspace, only)
        )
        with listing as (db, rows), db.reading() as tx:
            if len(rows) == limit and len(ledger.newest(tx, limit + 1, workspace, only)) > limit:
                tell(f"Only the newest {limit} are listed. Raise --limit for more.")
            waits = {row.id: why.what for row in rows if row.workspace and (why := waiting.why(tx, row))}
    except NoStore:
        rows = []
    if as_json:
        copied: tuple[str, ...] = (
            "workspace",
            "status",
            "result",
            "reason",
            "subject",
            "reference",
            "attempts_used",
        )
        copied += ("parent", "replaced_by", "requested_by")
        print_json(
            [
                {
                    "task_id": row.name,
                    **{name: vars(row)[name] for name in copied},
                    "waiting_for": waits.get(row.id),
                    "created_at": to_iso(row.created_at),
                }
                for row in rows
            ]
        )
    elif rows:
        print_table(
            ["Task", "Workspace", "Result", "Attempts", "Ticket"],
            (
                (
                    row.name,
                    row.workspace,
                    f"waiting for {waits[row.id]}" if row.id in waits else _result(row),
                    f"{row.attempts_used} of {row.setup.profile.attempts}",
                    row.subject[:60],
                )
                for row in rows
            ),
        )
    elif any(value is not None for value in filters.values()):
        tell("No task matches.")
    else:
        tell("There are no tasks yet. `inbounds run TICKET --workspace W` starts one.")


@click.command()
@click.argument("task")
@click.option(
    "--save", type=click.Path(file_okay=False), metavar="DIR", help="Write its artifacts to this folder."
)
@json_option
@config_option
def show(task: str, save: str | None, as_json: bool) -> None:
    """Print the packet of TASK, such as T-17."""
    from pathlib import Path

    from inbounds.output.packets import print_packet
    from inbounds_client.runtime.task import packet_of
    from inbounds_client.tasks.batch import outcome_now

    config = current_config()
    with _reading("show", task) as (db, row):
        with db.reading() as tx:
            now = outcome_now(tx, row, packet := packet_of(tx, row))
        print_packet(packet, as_json, now.replaced_by, now.waits_for)
        if save:
            from inbounds.output.packets import save_artifacts
            from inbounds_client.tools.sandbox.shell import Shell

            shell = Shell(config.sandbox, db, config.storage.path)
            save_artifacts(shell, packet.uuid, [file.name for file in packet.artifacts], Path(save))


@click.command()
@click.argument("task")
@click.option("--brief", is_flag=True, help="Leave out the prompts and messages.")
@json_option
@config_option
def trace(task: str, brief: bool, as_json: bool) -> None:
    """Print a timeline of TASK: each prompt, tool and message sent, each proposal, and the verdict on it.

    A model call shows what it added to the conversation. With --json, it holds the whole request.
    """
    from textwrap import indent

    from pydantic_core import to_jsonable_python

    from inbounds.output.terminal import plain, print_json, stdout
    from inbounds_client.runtime.trace import trace as entries_of

    with _reading("trace", task) as (db, row), db.reading() as tx:
        entries = list(entries_of(tx, row))
    if as_json:
        timeline = [
            {
                "at": e.at,
                "seconds": e.seconds,
                "kind": e.kind,
                "headline": e.headline,
                **({} if brief else e.data),
            }
            for e in entries
        ]
        print_json({"task_id": row.name, "model": row.setup.model, "events": to_jsonable_python(timeline)})
        return
    for entry in entries:
        stdout.print(plain(f"{entry.seconds:8.3f} s  {entry.headline}"), style="bold", soft_wrap=True)
        for label, text in () if brief else entry.texts:
            stdout.print(plain(f"{'':12}{label}:"), style="cyan", soft_wrap=True)
            stdout.print(indent(plain(text), " " * 14), soft_wrap=True)


def _result(row: "TaskRow") -> str:
    if row.replaced_by:
        return f"replaced by {row.replaced_by}"
    return f"handoff: {row.reason}" if row.reason else row.result or row.status


@contextmanager
def _reading(command: str, task: str) -> Iterator[tuple["Database", "TaskRow"]]:
    from inbounds.admin.trail import reading_tasks
    from inbounds_client.state import ledger
    from inbounds_common.database import NoStore

    try:
        with reading_tasks(current_config(), command, lambda tx: [ledger.find(tx, task)]) as (db, [row]):
            yield db, row
    except NoStore as error:
        raise NoStore(f"There is no task {task}. {error}") from None
