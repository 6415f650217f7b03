"""Lease a task and run it to its end. The Python API, the commands, the desk and the worker all do so here.

The unfinished rows of the ledger are the queue, on SQLite and on PostgreSQL alike. Every process that
works on a task holds a short lease on it, and renews it from a thread. A task whose lease has run out is
free. A wrong guess only wastes work, since the ledger refuses the writes of whoever was superseded.
"""

import logging
import math
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property

import anyio
import anyio.to_thread

from inbounds_client.model.protocol import Model
from inbounds_client.runtime.investigator import Investigator
from inbounds_client.runtime.task import Ending, Task, packet_of
from inbounds_client.state import ledger, trail
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.ledger import Superseded
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Setup, TaskRow
from inbounds_client.state.ticket import Ticket, ticket_id_in
from inbounds_client.tasks import outages, threads, waiting
from inbounds_client.tasks.submit import Arrival, Message, submit
from inbounds_client.tasks.waiting import REPEATED, SERVER, STORE
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common.background import in_background
from inbounds_common.database import Database, Transaction, exiting
from inbounds_common.errors import InboundsError, StoreError

log = logging.getLogger(__name__)

SERVER_PATIENCE = 2
PAUSE_SECONDS = 0.5
LEASE_SECONDS = 3
HEARTBEAT_SECONDS = 0.5
_STUCK_SECONDS = 60  # a task this far past its deadline is stuck, and its lease is not renewed


def is_held(task: TaskRow, now: float) -> bool:
    return task.status != "done" and task.holder is not None and task.free_at > now


def still_held(db: Database, tasks: Sequence[TaskRow]) -> set[str]:
    """Return the ids of tasks whose holder is alive, after waiting for each lease to be renewed or end."""
    watched, alive = {task.id: task.free_at for task in tasks if task.holder}, set[str]()
    while watched.keys() - alive:
        time.sleep(HEARTBEAT_SECONDS / 5)
        with db.reading() as tx:
            leased = ledger.select(tx, "status in ('queued', 'running') and holder is not null")
            held = [task for task in leased if task.id in watched and is_held(task, tx.now())]
        alive |= {task.id for task in held if task.free_at != watched[task.id]}
        watched = {task.id: task.free_at for task in held}
    return alive


class Claims:
    """One runtime's leases."""

    def __init__(self, db: Database) -> None:
        self.name = str(uuid.uuid4())
        self._db = db
        self._kept: list[str] = []
        self._last_served = ""

    def hold(self, tx: Transaction, task_id: str, *, force: bool = False) -> bool:
        """Lease one task. Returns False if another process holds it, unless `force` takes it from them."""
        now = tx.now()
        sql = """update tasks set holder = ?, free_at = ?
            where id = ? and (? or holder is null or holder = ? or free_at <= ?)"""
        return bool(tx.execute(sql, self.name, now + LEASE_SECONDS, task_id, force, self.name, now))

    def take_abandoned(self, tx: Transaction) -> TaskRow | None:
        """Lease a task whose clock runs, and whose holder is gone."""
        return self._take(tx, "status = 'running'")

    def take_in_turn(self, tx: Transaction, but: str = "") -> TaskRow | None:
        """Lease a queued task. Workspaces take turns, so that one long queue delays no other."""
        may_start = """status = 'queued' and workspace > ? and workspace != ? and dismissed = 0
            and coalesce(not_before, 0) <= ? and coalesce(waits_for, '') != ?"""
        for after in dict.fromkeys((self._last_served, "")):
            if task := self._take(tx, may_start, after, but, tx.now(), REPEATED):
                self._last_served = str(task.workspace)
                return task
        return None

    def postpone(self, tx: Transaction, task_id: str, seconds: float) -> None:
        """Give a task back. It goes to the end of its workspace's queue, and waits at least so many seconds."""
        sql = "update tasks set holder = null, free_at = ? where id = ? and holder = ?"
        tx.execute(sql, tx.now() + seconds, task_id, self.name)

    @contextmanager
    def keeping(self, task_id: str) -> Iterator[None]:
        """Keep a task's lease for as long as the block runs."""
        self._kept.append(task_id)
        try:
            yield
        finally:
            self._kept.remove(task_id)

    async def hurry_when_done(self, stop: anyio.Event) -> None:
        """Once the process is stopping and its last task has ended, stop waiting for a store that is down."""
        await stop.wait()
        while self._kept:  # noqa: ASYNC110 (only while it stops)
            await anyio.sleep(0.1)
        exiting.set()

    def heartbeat(self) -> AbstractContextManager[None]:
        """Renew the leases from a thread, so that a program whose event loop is busy still counts as alive."""

        def beat(stop: threading.Event) -> None:
            while not stop.wait(HEARTBEAT_SECONDS):
                if kept := sorted(self._kept):
                    with suppress(StoreError):  # the tasks meet it too, and report it
                        self._renew(kept)

        return in_background("inbounds-heartbeat", beat, patience=LEASE_SECONDS)

    def _renew(self, task_ids: list[str]) -> None:
        sql = "update tasks set free_at = ? where id = ? and holder = ? and coalesce(deadline, ?) > ?"
        with self._db.writing(f"heartbeat {self.name}") as tx:
            now = tx.now()
            rows = [(now + LEASE_SECONDS, id, self.name, now, now - _STUCK_SECONDS) for id in task_ids]
            tx.execute_many(sql, rows)

    def _take(self, tx: Transaction, condition: str, *values: object) -> TaskRow | None:
        skipping = "for update skip locked" if tx.dialect == "postgres" else ""  # SQLite has one writer
        in_turn = f"{condition} and free_at <= ? order by workspace, free_at, number limit 1 {skipping}"
        for task in ledger.select(tx, in_turn, *values, tx.now()):
            self.hold(tx, task.id, force=True)
            return task
        return None


class CannotRun(InboundsError):
    """This process lacks the task's model or workspace. Another may have them, so the task goes on waiting."""


class OverCeiling(InboundsError):
    def __init__(self) -> None:
        super().__init__("Tasks have used the tokens that [limits] allows in 24 hours, so this one waits.")


class Runtime(Investigator):
    """Runs tasks, many at once if need be. `run`, `resume` and `packet` are the public API."""

    store_failed_at = -math.inf  # when a worker last could not write, on the event loop's clock

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.db)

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
            while _lost_server(ending) and (by_worker or task.state.started):
                await task.record()
                if not await self._server_returns(task):
                    break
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
