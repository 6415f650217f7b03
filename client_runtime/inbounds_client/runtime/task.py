"""A task that this process has claimed: its state, its clock, and the only way to add to its record."""

from collections.abc import Callable, Sequence
from typing import Self

import anyio

from inbounds_client.state import events, ledger
from inbounds_client.state.events import Event
from inbounds_client.state.handoffs import Handoff
from inbounds_client.state.ledger import Timed
from inbounds_client.state.packet import Packet, build_packet
from inbounds_client.state.state import State, TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_common import metrics
from inbounds_common.database import Database, Transaction
from inbounds_common.drafts.checks import CheckedDraft

Ending = CheckedDraft | Handoff


def replay(row: TaskRow, ticket: Ticket, history: Sequence[Timed]) -> State:
    state = State(ticket, row.setup.profile, row.unspent_budget)
    for at, event in history:
        state.apply(at, event)
    return state


def state_of(tx: Transaction, row: TaskRow) -> State:
    return replay(row, ledger.ticket_of(tx, row), ledger.events_of(tx, row))


def packet_of(tx: Transaction, row: TaskRow) -> Packet:
    """Return the stored packet or, for a task that is not finished, what there is so far."""
    return ledger.stored_packet(tx, row) or build_packet(row, state_of(tx, row))


def end_without_running(tx: Transaction, row: TaskRow, ending: Ending, done: Sequence[Timed] = ()) -> None:
    """End an unfinished task with no server and no model. `done` is work that happened elsewhere."""
    stored, at = ledger.events_of(tx, row), done[-1][0] if done else tx.now()
    state = replay(row, ledger.ticket_of(tx, row), [*stored, *done])
    judged = [] if isinstance(ending, Handoff) else events.judged(ending.judge_tokens)
    last = [(at, event) for event in (*judged, *_last_events(state, ending))]
    for timed in last:
        state.apply(*timed)
    ledger.append(tx, row, len(stored), [*done, *last], state)
    ledger.finish(tx, row, build_packet(row, state, ending, at), at)


def _last_events(state: State, ending: Ending) -> list[Event]:
    return [*_giving_up(state), events.Finished(handoff=ending if isinstance(ending, Handoff) else None)]


def _giving_up(state: State) -> list[Event]:
    message = "No result was recorded. The call may or may not have run."
    return [events.Settled(outcome=events.UNKNOWN, message=message)] if state.open_attempt else []


class Task:
    def __init__(
        self, db: Database, row: TaskRow, ticket: Ticket, history: Sequence[Timed], now: float
    ) -> None:
        if row.workspace is None or row.deadline is None:
            raise ValueError("Only a claimed task can be worked on.")
        self.row, self.workspace, self._deadline = row, row.workspace, row.deadline
        self.state = replay(row, ticket, history)
        self._db = db
        self._stored = len(history)
        self._staged: list[Timed] = []
        # Time runs on the monotonic clock, from no earlier than the record, so setting a clock back gains none.
        last_known = history[-1][0] if history else row.started_at or now
        self._clock_offset = max(now, last_known) - anyio.current_time()

    @classmethod
    async def claim(
        cls, db: Database, task_id: str, first: Callable[[Transaction], None] | None = None
    ) -> Self | Packet:
        """Take the task over from whoever had it, unless `first` raises. A finished one gives its packet."""

        def take(tx: Transaction) -> tuple[TaskRow, Ticket, list[Timed], float] | Packet:
            if first:
                first(tx)
            row = ledger.claim(tx, task_id)
            if row.status == "done":
                return packet_of(tx, row)
            return row, ledger.ticket_of(tx, row), ledger.events_of(tx, row), tx.now()

        taken = await db.write(take, lock=task_id)
        if isinstance(taken, Packet):
            return taken
        task = cls(db, *taken)
        if task.row.epoch > 1:
            task.resume()
        return task

    def resume(self) -> None:
        """Go on after a crash or a lost server. A call that was under way stays spent."""
        self.stage(events.Resumed(), *_giving_up(self.state))

    def now(self) -> float:
        return anyio.current_time() + self._clock_offset

    def time_left(self) -> float:
        return self._deadline - self.now()

    def stage(self, *new_events: Event) -> None:
        """Apply events now, and store them with the next `record`, which comes before anything is sent."""
        for event in new_events:
            self.state.apply(at := self.now(), event)
            self._staged.append((at, event))

    async def record(self, *new_events: Event) -> None:
        """Store the events and all that was staged. Raises `Superseded` if the task was taken over."""
        self.stage(*new_events)
        stored_at = await self._db.write(self._store_staged, lock=self.row.id)
        self._stored += len(self._staged)
        self._staged.clear()
        # The monotonic clock may stand still while a machine sleeps.
        self._clock_offset = max(self._clock_offset, stored_at - anyio.current_time())

    async def finish(self, ending: Ending, outage: str | None = None) -> Packet:
        self.stage(*_last_events(self.state, ending))
        now = self.now()
        packet = build_packet(self.row, self.state, ending, now)

        def store(tx: Transaction) -> None:
            self._store_staged(tx)
            ledger.finish(tx, self.row, packet, now, outage)

        await self._db.write(store, lock=self.row.id)
        metrics.count_task(packet.reason, packet.usage.model_dump())
        return packet

    def _store_staged(self, tx: Transaction) -> float:
        ledger.append(tx, self.row, self._stored, self._staged, self.state)
        return tx.now()
