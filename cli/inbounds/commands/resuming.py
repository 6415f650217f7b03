"""What `resume` and `again` do: work on tasks that the ledger has already."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inbounds.api import open_runtime
from inbounds.commands.batch import Batch, Outcome
from inbounds.config import Config
from inbounds.options import local_user
from inbounds.output.terminal import tell
from inbounds_client.runtime.runtime import Runtime
from inbounds_client.state import ledger
from inbounds_client.state.task_row import Only, TaskRow
from inbounds_client.tasks import enqueue as queueing
from inbounds_client.tasks import holders
from inbounds_client.tasks.seats import SEAT
from inbounds_client.tools.operator_api import ServerLost
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError

_LONGEST_BURST_WAIT = 60  # a task that waits longer is held back by a limit


@dataclass(frozen=True)
class Rerun:
    names: tuple[str, ...]
    workspace: str | None
    only: Only
    hint: str
    model: str | None
    queue: bool


async def resume_tasks(
    config: Config, task: str | None, workspace: str | None, at_once: int, as_json: bool
) -> int:
    with ledger.open_ledger(config.storage) as db:
        rows = [await db.read(lambda tx: ledger.find(tx, task))] if task else await _free_tasks(db)
    if not rows:
        return 0
    async with open_runtime(config) as runtime:
        return await _work_on(runtime, rows, Batch(runtime, at_once, as_json), workspace, insist=bool(task))


async def run_again(config: Config, rerun: Rerun, at_once: int, as_json: bool) -> int:
    def chosen(tx: Transaction) -> list[TaskRow]:
        if rerun.names:
            return list(dict.fromkeys(ledger.find(tx, name) for name in rerun.names))
        found = ledger.newest(tx, sys.maxsize, rerun.workspace, rerun.only)
        return [row for row in reversed(found) if row.status == "done" and not row.replaced_by]

    with ledger.open_ledger(config.storage) as db:
        rows = await db.read(chosen)
    if not rows:
        tell("No finished task matches, apart from those that a later task has replaced.")
        return 0
    async with open_runtime(config) as runtime:
        operator, batch = await runtime.operator.me(), Batch(runtime, at_once, as_json)
        model = rerun.model and runtime.setup(rerun.model).model

        async def work(row: TaskRow) -> Outcome:
            _check_access(operator, row.workspace)
            setup = runtime.setup() if row.setup.model == SEAT else row.setup  # a seat's model is not ours
            setup = replace(setup, model=model or setup.model)
            if not rerun.queue:
                await batch.wait_for(runtime.models.get(setup.model).name)
            new = await runtime.db.write(
                lambda tx: queueing.again(tx, row, by=local_user(), hint=rerun.hint, setup=setup)
            )
            return Outcome(await (runtime.packet(new.id) if rerun.queue else runtime.work(new)))

        return await batch.work_through(rows, work, lambda row: row.name)


async def _free_tasks(db: Database) -> list[TaskRow]:
    rows, now = await db.read(lambda tx: (ledger.unfinished(tx), tx.now()))
    live = await holders.alive(db, (row.holder for row in rows))
    held = [row for row in rows if row.holder in live]
    limited = [
        row for row in rows if row.status == "queued" and (row.not_before or 0) > now + _LONGEST_BURST_WAIT
    ]
    for left, why in ((held, "A live process is at work on"), (limited, "A [helpdesk] limit holds back")):
        if left:
            names = ", ".join(row.name for row in left[:10]) + " and more" * (len(left) > 10)
            tell(f"{why} {names}. `inbounds resume TASK` takes one all the same.")
    if not rows:
        tell("Every task is finished.")
    left_alone = {row.id for row in held + limited}
    return [row for row in rows if row.id not in left_alone]


async def _work_on(
    runtime: Runtime, rows: Sequence[TaskRow], batch: Batch, workspace: str | None, *, insist: bool
) -> int:
    operator, lost = None, ""
    try:
        operator = await runtime.operator.me()  # so that a wrong key costs no task
    except ServerLost as error:
        lost = str(error)

    async def work(row: TaskRow) -> Outcome:
        if row.deadline is None:  # one whose clock runs cannot wait
            if lost:
                raise InboundsError(f"{lost} The task still waits.")
            await batch.wait_for(row.setup.model)
        if operator:
            _check_access(operator, row.workspace or workspace)
        if workspace not in (None, row.workspace):
            row = await runtime.db.write(lambda tx: queueing.assign(tx, row, workspace or "", local_user()))
        if not insist and (await runtime.db.read(lambda tx: ledger.find(tx, row.id))).epoch != row.epoch:
            return Outcome(await runtime.packet(row.id))  # another process has got to it first
        return Outcome(await runtime.work(row))

    return await batch.work_through(rows, work, lambda row: row.name)


def _check_access(operator: OperatorInfo, workspace: str | None) -> None:
    if workspace and not operator.covers(workspace):
        raise InboundsError(f"The operator {operator.name} has no access to its workspace.")
