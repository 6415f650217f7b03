"""Run a task to its end. The Python API, the commands, the desk and the worker all use `Runtime.work`."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import anyio
import anyio.to_thread

from inbounds_client.model.protocol import Model
from inbounds_client.runtime.investigator import Connect, Investigator
from inbounds_client.runtime.task import Ending, Task, packet_of
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state import ledger, trail
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.ledger import Superseded
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Setup, TaskRow
from inbounds_client.state.ticket import Ticket, ticket_id_in
from inbounds_client.tasks import outages, threads, waiting
from inbounds_client.tasks.claims import Claims, is_held
from inbounds_client.tasks.submit import Arrival, Message, submit
from inbounds_client.tasks.waiting import SERVER, STORE
from inbounds_client.tools.connection import connect
from inbounds_client.tools.operator_api import OperatorApi, OperatorRefused, ServerLost
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError

log = logging.getLogger(__name__)

SERVER_PATIENCE = 2
PAUSE_SECONDS = 0.5


class CannotRun(InboundsError):
    """This process lacks the task's model or workspace. Another may have them, so the task goes on waiting."""


class OverCeiling(InboundsError):
    def __init__(self) -> None:
        super().__init__("Tasks have used the tokens that [limits] allows in 24 hours, so this one waits.")


class Runtime(Investigator):
    """Runs tasks, many at once if need be. `run`, `resume` and `packet` are the public API."""

    def __init__(
        self, settings: RuntimeSettings, db: Database, operator: OperatorApi, connect: Connect = connect
    ) -> None:
        super().__init__(settings, db, operator, connect)
        self.claims = Claims(db)
        self.store_failed_at = -math.inf  # when a worker last could not write, on the event loop's clock

    async def run(
        self,
        ticket: Ticket | str,
        *,
        workspace: str,
        model: Model | str | None = None,
        skills: Sequence[str] = (),
        profile: str = "triage",
    ) -> Packet:
        """Investigate one ticket. Whatever the model and the sources do, the answer is a packet."""
        content = Ticket(body=ticket) if isinstance(ticket, str) else ticket
        message = Message(content, [workspace], ticket_id_in(content.reference), is_pinned=True)
        arrival = await self.submit(message, self.setup(model, skills, profile), always=True, hold=True)
        return await self.work(arrival.task, None if isinstance(model, str) else model)

    async def resume(self, task: str, *, model: Model | None = None) -> Packet:
        """Continue a task, such as `T-17`. Pass `model` if the task was run with a model object."""
        return await self.work(await self.db.read(lambda tx: ledger.find(tx, task)), model, force=True)

    async def packet(self, task: str) -> Packet:
        """Return a stored task's packet, and record that it was read."""

        def read(tx: Transaction) -> Packet:
            trail.note(tx, *trail.acts_about("task.read", [row := ledger.find(tx, task)]))
            return packet_of(tx, row)

        return await self.db.write(read, "trail")

    def setup(
        self, model: Model | str | None = None, skills: Sequence[str] = (), profile: str = "triage"
    ) -> Setup:
        """Check the model and the profile now, before any task or clock depends on them."""
        name = self.models.get(model).name if isinstance(model, str | None) else f"python:{model.name}"
        return Setup(name, profile, self.settings.profile(profile), (*self.settings.skills.load, *skills))

    def setup_for_rerun(self, task: TaskRow, model: str | None = None) -> Setup:
        """Return a task's earlier setup, unless its model was a seat's or a Python object."""
        if task.setup.model == threads.SEAT:
            return self.setup(model)
        if model or task.setup.model.startswith("python:"):
            return replace(task.setup, model=self.setup(model).model)
        return task.setup

    async def submit(self, message: Message, setup: Setup, *, always: bool, hold: bool) -> Arrival:
        """Submit a message. `always` gives even a known one a new task, and `hold` keeps workers from it."""

        def add(tx: Transaction) -> Arrival:
            arrival = submit(tx, message, setup)
            task = arrival.task
            if always and not arrival.is_new and task.workspace:
                is_waiting = task.status == "queued" and not is_held(task, tx.now()) and not task.dismissed
                if not (is_waiting and task.setup == setup and not message.ticket.hint):
                    new = ledger.add(tx, message.ticket, task.workspace, setup, "queued")
                    task = threads.repeat(tx, task, new)
                arrival = Arrival(task, is_new=True)
            if hold and arrival.is_new and task.workspace:
                self.claims.hold(tx, task.id)
            return arrival

        return await self.db.write(add, threads.LOCK)

    async def check_access(self, workspace: str | None) -> None:
        """Ask the server before a task's clock starts, so that an outage or a wrong key costs no task."""
        try:
            with anyio.fail_after(SERVER_PATIENCE):
                operator = await self.operator.me()
        except TimeoutError:
            raise ServerLost(f"The server did not answer within {SERVER_PATIENCE} s.") from None
        if workspace and not operator.covers(workspace):
            raise CannotRun(f"The operator {operator.name} has no access to its workspace.")

    async def work(
        self, row: TaskRow, model: Model | None = None, *, force: bool = False, by_worker: bool = False
    ) -> Packet:
        """Claim a task and finish it. Raises `Superseded` if another process holds it, or takes it over.

        With `force` it is taken from whoever holds it. If the server is lost, the task waits for it, except that
        a command which has not reached the server at all says so at once.
        """

        def hold(tx: Transaction) -> None:
            if row.status == "queued" and waiting.is_over_ceiling(tx, self.settings.limits, row.workspace):
                raise OverCeiling
            if (now := ledger.find(tx, row.id)).status == "done":
                return
            if not self.claims.hold(tx, row.id, force=force):
                raise Superseded(f"Another process is at work on {row.name}.")
            if now.epoch == 0 and now.parent:
                threads.carry_over(tx, now)

        with self.claims.keeping(row.id):
            if model is None and await self.needs_model(row):
                model = await self._model_for(row)  # before the claim, since it can be slow or fail
            task = await Task.claim(self.db, row.id, first=hold)
            if isinstance(task, Packet):
                return await self.packet(row.id)
            ending = await self.pursue(task, model)
            age = task.now() - (task.row.started_at or 0)
            interrupted_by = STORE if anyio.current_time() - self.store_failed_at < age else None
            while (
                _lost_server(ending)
                and (by_worker or task.state.started)
                and await self._server_returns(task)
            ):
                log.warning("%s lost the server, and is resumed", row.name)
                task.resume()
                ending, interrupted_by = await self.pursue(task, model), SERVER
            outage = await outages.cause_of(self, task, ending, interrupted_by)
            packet = await self.conclude(task, ending, outage)
        _log_finished(packet, outage)
        return packet

    async def needs_model(self, row: TaskRow) -> bool:
        """Whether finishing a task needs its model. Any process can end one whose time is up."""
        if row.status == "done":
            return False
        return row.deadline is None or await self.db.read(lambda tx: tx.now()) < row.deadline

    async def _model_for(self, row: TaskRow) -> Model:
        try:  # in a thread, since importing a provider's library takes seconds
            return await anyio.to_thread.run_sync(self.models.get, row.setup.model)
        except InboundsError as error:
            raise CannotRun(str(error)) from None

    async def _server_returns(self, task: Task) -> bool:
        """Wait for the server, or another replica of it, while the task has time to use it."""
        await task.record()
        while task.time_left() > 2 * PAUSE_SECONDS:
            await anyio.sleep(PAUSE_SECONDS)
            with anyio.move_on_after(min(SERVER_PATIENCE, task.time_left() - PAUSE_SECONDS)):
                with suppress(ServerLost):
                    with suppress(OperatorRefused):  # opening the grant reports it
                        await self.operator.me()
                    return True
        return False


def _log_finished(packet: Packet, outage: str | None) -> None:
    fields = packet.model_dump(include={"task_id", "workspace", "result", "reason", "model", "resumes"})
    fields |= {"event": "task", "attempts": len(packet.attempts), "tokens": packet.usage.total}
    log.info("%s is done", packet.task_id, extra={"fields": fields | {"waits_for": outage}})


def _lost_server(ending: Ending) -> bool:
    return isinstance(ending, Handoff) and ending.reason is Reason.SERVER_LOST
