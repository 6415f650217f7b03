"""`inbounds again` runs finished tasks again."""

import sys
from functools import partial
from typing import Any

import click

from inbounds.options import (
    concurrency_option,
    config_option,
    current_config,
    filter_options,
    json_option,
    local_user,
    only_of,
    queue_option,
)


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
    from inbounds.api import open_runtime
    from inbounds.output.packets import until_interrupted, work_through
    from inbounds.output.terminal import tell
    from inbounds_client.state import ledger
    from inbounds_client.tasks.batch import Batch

    if bool(names) == any(value is not None for value in (workspace, *filters.values())):
        raise click.UsageError("Name the tasks, or choose them with a filter such as --reason, but not both.")
    config, only = current_config(), only_of(filters)
    with ledger.open_ledger(config.storage) as db, db.reading() as tx:
        if names:
            rows = list(dict.fromkeys(ledger.find(tx, name) for name in names))
        else:
            found = ledger.newest(tx, sys.maxsize, workspace, only)
            rows = [row for row in reversed(found) if row.status == "done" and not row.replaced_by]
    if not rows:
        tell("No finished task matches, apart from those that a later task has replaced.")
        return

    async def run_all() -> int:
        async with open_runtime(config) as runtime:
            batch, chosen = Batch(runtime, tell, queue=queue), model and runtime.setup(model).model
            jobs = [
                (row.name, partial(batch.again, row, by=local_user(), hint=hint, model=chosen))
                for row in rows
            ]
            return await work_through(batch, jobs, concurrency, as_json)

    sys.exit(until_interrupted(run_all))
