"""Store what seats did in their hosts as finished tasks, so that the desk can show and review them.

Each ending, a draft or a denial, is a task of its own, which replaces the one before in the ticket's
thread. So a draft never changes under a verdict. It never replaces a message that the seat did not see,
undoes a move, or reopens a ticket that has been answered.
"""

import re
import time
import uuid
from collections.abc import Iterator, Sequence
from functools import partial

import anyio
from pydantic import TypeAdapter

from inbounds_client.runtime.task import Ending, end_without_running
from inbounds_client.settings import Profile
from inbounds_client.state import events, ledger
from inbounds_client.state.events import Call, LoadSkill, Turn
from inbounds_client.state.handoffs import Handoff, Reason, call_denied
from inbounds_client.state.ledger import Timed
from inbounds_client.state.state import Setup, TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks.retention import was_purged
from inbounds_client.tasks.threads import LOCK, SEAT, join_as_stale, take_over
from inbounds_client.tasks.worker import repeat
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_common.contract.budget import Standing
from inbounds_common.contract.grants import MAX_SEAT_WORK, GrantInfo, KeptCall, SeatWork
from inbounds_common.contract.tools import Code
from inbounds_common.database import Database, Transaction
from inbounds_common.drafts.checks import CheckedDraft
from inbounds_common.drafts.draft import Draft
from inbounds_common.times import from_iso

LOOK_BACK = 7 * 86_400  # seconds, at a process's first look
_OVERLAP = 30  # seconds, since the server's commits can come out of order
_PAUSE = 2
_ANSWERED = "A reply to this ticket was already accepted on {}. Read it before you send another."
_DRAFT = TypeAdapter(CheckedDraft)


class SeatInbox:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._after: dict[tuple[str, ...], float] = {}  # by an operator's workspaces

    async def watch(self, operator: OperatorApi, stop: anyio.Event) -> None:
        async def step() -> float:
            await self.collect(operator)
            return _PAUSE

        await repeat(step, stop, "Fetching seats' work", 15 * _PAUSE)

    async def collect(self, operator: OperatorApi) -> None:
        """Store what is new in this operator's workspaces. Any number of desks may do so at once."""
        workspaces = (await operator.me()).workspaces
        after = self._after.get(workspaces, time.time() - LOOK_BACK)
        found = page = await operator.seat_work(after - _OVERLAP)
        while len(page) == MAX_SEAT_WORK:
            page = await operator.seat_work(page[-1].updated_at)
            found = [*found, *page]
        for work in found:
            if await self._db.read(partial(_unstored, work)):
                await self._db.write(partial(_store, work), LOCK)
        # A grant can end without another call, so one that has no ending yet is asked for again.
        waiting = [
            work.updated_at for work in found if work.grant.standing is Standing.OPEN and not _endings(work)
        ]
        self._after[workspaces] = min(waiting, default=max([after, *(work.updated_at for work in found)]))


def _endings(work: SeatWork) -> list[tuple[Sequence[KeptCall], Ending]]:
    """Return each draft or denial, with the calls that led to it."""
    endings: list[tuple[Sequence[KeptCall], Ending]] = []
    for count, call in enumerate(work.calls, 1):
        if call.tool == Draft.tool and call.result.ok:
            endings.append((work.calls[:count], _DRAFT.validate_python(call.result.data)))
        elif call.result.error and call.result.error.code is Code.PERMISSION_DENIED:
            return [*endings, (work.calls[:count], call_denied(call.arguments))]
    if endings or work.grant.standing is Standing.OPEN or all(c.tool == LoadSkill.tool for c in work.calls):
        return endings
    detail = f"{work.grant.seat} looked into this ticket in a chat, and no draft passed the checks there."
    return [(work.calls, Handoff(reason=Reason.MODEL_HANDOFF, detail=detail))]


def _unstored(work: SeatWork, tx: Transaction) -> list[tuple[str, Sequence[KeptCall], Ending]]:
    """Return the endings that have no task yet, with ids. The first has its grant's id, as any task does."""
    if was_purged(tx, work.grant.workspace, from_iso(work.calls[0].started_at)):
        return []
    grant = uuid.UUID(work.grant.id)
    tasks = [
        (str(uuid.uuid5(grant, str(n)) if n else grant), *ending) for n, ending in enumerate(_endings(work))
    ]
    return [task for task in tasks if not tx.one("select 1 from tasks where id = ?", task[0])]


def _store(work: SeatWork, tx: Transaction) -> None:
    grant = work.grant
    setup = Setup(SEAT, SEAT, Profile(attempts=grant.attempts, seconds=grant.seconds))
    for task_id, calls, ending in _unstored(work, tx):
        named = _named_task(tx, grant)
        # Only the text that the grant was opened with was checked, but an earlier task knows more of the ticket.
        ticket = (
            ledger.ticket_of(tx, named, alone=True)
            if named and (named.setup.model != SEAT or not work.ticket_text)
            else Ticket(
                subject=f"Ticket {grant.ticket}",
                body=work.ticket_text or "",
                reference=grant.ticket,
                sender_address=work.ticket_sender or "",
            )
        )
        answered = _answered_since(tx, named) if named else []
        warnings = [*ticket.warnings, *(_ANSWERED.format(name) for name in answered)]
        ticket = ticket.model_copy(update={"warnings": tuple(dict.fromkeys(warnings))})
        task = ledger.add(tx, ticket, grant.workspace, setup, "running", by=grant.seat, task_id=task_id)
        began = from_iso(calls[0].started_at)
        task = ledger.update(tx, task, started_at=began, deadline=began + grant.seconds)
        end_without_running(tx, task, ending, list(_history(calls)))
        if named:  # only now, so that the task posts no note
            _link(tx, task, named, grant)


def _named_task(tx: Transaction, grant: GrantInfo) -> TaskRow | None:
    """Find the task in a grant's workspace that its ticket names, as T-17 or by the help desk's id. An id
    means the ticket's newest task when the grant was opened or, if it had none yet, its first."""
    name = re.fullmatch(r"T-(\d{1,15})", grant.ticket or "")
    condition = """workspace = ? and (number = ? or reference = ? or helpdesk_ticket = ?)
        order by case when created_at <= ? and (model != ? or parent is null) then -number else number end"""
    labels = (int(name[1]) if name else 0, grant.ticket, grant.ticket)
    return ledger.first(tx, condition, grant.workspace, *labels, from_iso(grant.opened_at), SEAT)


def _link(tx: Transaction, task: TaskRow, named: TaskRow, grant: GrantInfo) -> TaskRow:
    thread, seen = ledger.thread_of(tx, named), ledger.ticket_of(tx, named, alone=True).body
    if not (live := [row for row in thread if row.replaced_by is None]):  # the ticket was moved
        return join_as_stale(tx, task, named, thread[-1].replaced_by or named.name)
    newest = next((row for row in reversed(thread) if row.setup.model != SEAT), None)
    if newest and newest.name != grant.ticket:
        is_later = newest.created_at > from_iso(grant.opened_at)
        if is_later or (named.replaced_by and ledger.ticket_of(tx, newest, alone=True).body != seen):
            return join_as_stale(tx, task, named, newest.name)
    last = live[-1]
    if last.name in _answered_since(tx, named):
        return join_as_stale(tx, task, last)
    return take_over(tx, task, last)


def _answered_since(tx: Transaction, task: TaskRow) -> list[str]:
    """The names of the tasks in its thread, from this one on, whose reply a person accepted."""
    sql = "select number from tasks join accepted_replies on task_id = id where thread = ? and number >= ?"
    return [f"T-{row['number']}" for row in tx.all(sql, task.thread, task.number)]


def _history(calls: Sequence[KeptCall]) -> Iterator[Timed]:
    """Turn calls into the events that the runtime would have recorded, with the same evidence numbers."""
    for kept in calls:
        call, result = Call(name=kept.tool, arguments=kept.arguments), kept.result
        began, ended = from_iso(kept.started_at), from_iso(result.observed_at)
        message = result.error.message if result.error else None
        yield began, events.Replied(turn=Turn(calls=(call,)))
        if kept.tool not in (Draft.tool, LoadSkill.tool):
            outcome = result.error.code.value if result.error else events.OK
            yield began, events.Attempted(call=call)
            yield ended, events.Settled(outcome=outcome, message=message, data=result.data)
            continue
        yield ended, events.Answered(call=call, is_error=not result.ok, text=message or "")
        yield from ((ended, noted) for noted in events.doubts(result.data or {}))
