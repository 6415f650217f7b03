"""`inbounds resume` continues unfinished tasks."""

import sys
from functools import partial

import click

from inbounds.options import (
    concurrency_option,
    config_option,
    current_config,
    json_option,
    local_user,
)


@click.command()
@click.argument("task", required=False)
@click.option("--workspace", help="Pick the workspace of a task that has none.")
@concurrency_option
@json_option
@config_option
def resume(task: str | None, workspace: str | None, concurrency: int, as_json: bool) -> None:
    """Continue TASK, or every unfinished task that no live process holds, with the attempts and time left."""
    from inbounds.api import open_runtime
    from inbounds.output.packets import tell_what_is_left, until_interrupted, work_through
    from inbounds.output.terminal import tell
    from inbounds_client.state import ledger
    from inbounds_client.tasks.batch import Batch, unfinished

    if workspace is not None and task is None:
        raise click.UsageError("--workspace needs a TASK.")
    config = current_config()

    async def resume_all() -> int:
        with ledger.open_ledger(config.storage) as db:
            if task:
                rows = [await db.read(lambda tx: ledger.find(tx, task))]
            else:
                tell_what_is_left(found := await unfinished(db))
                rows = found.free
        if not rows:
            return 0
        async with open_runtime(config) as runtime:
            batch = Batch(runtime, tell)
            work = partial(batch.resume, workspace=workspace, by=local_user(), force=bool(task))
            return await work_through(
                batch, [(row.name, partial(work, row)) for row in rows], concurrency, as_json
            )

    sys.exit(until_interrupted(resume_all))
