"""A worker in this process, and ways to fill and watch its queue."""

from contextlib import asynccontextmanager

import anyio

from inbounds.api import ScriptedModel, Ticket
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.tasks.worker import work_queue
from tests.support.runtime import HAND_OFF, TICKET


@asynccontextmanager
async def working(runtime, concurrency=4):
    """Yields the worker's `stop` and its cancel scope. Cancelling leaves its tasks as a crash would."""
    stop = anyio.Event()
    with anyio.fail_after(120):
        async with anyio.create_task_group() as group:
            scope = anyio.CancelScope()

            async def work():
                with scope:
                    await work_queue(runtime, concurrency=concurrency, stop=stop)

            group.start_soon(work)
            yield stop, scope
            stop.set()


async def enqueue(runtime, model="playbook", workspace="acme", ticket=TICKET):
    setup = Setup(model, "triage", runtime.settings.profile("triage"))
    return await runtime.db.write(lambda tx: ledger.add(tx, Ticket(body=ticket), workspace, setup, "queued"))


async def until(condition):
    with anyio.fail_after(90):
        while not condition():
            await anyio.sleep(0.02)


def stored(runtime, task):
    with runtime.db.reading() as tx:
        return ledger.find(tx, task.id)


async def finished(runtime, task):
    await until(lambda: stored(runtime, task).status == "done")
    return await runtime.packet(task.id)


class HeldModel:
    """The model `held` of these runtimes: it plays `steps`, waits for `release`, and hands off."""

    def __init__(self, monkeypatch, *runtimes, steps=()):
        self.release = anyio.Event()
        self.waiting = self.most_waiting = 0
        model = ScriptedModel([*steps, self._wait], repeat=True, name="held")
        for runtime in runtimes:
            monkeypatch.setitem(runtime.models._made, "held", model)

    async def _wait(self, context):
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        try:
            await self.release.wait()
        finally:
            self.waiting -= 1
        return HAND_OFF
