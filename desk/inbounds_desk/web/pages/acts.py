"""What a person does to a task: edit, judge, undo, give it a workspace, run it again, or move it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps

from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import Response

from inbounds_client.state.task_row import TaskRow
from inbounds_client.tasks import enqueue as queueing
from inbounds_client.tools.operator_api import ServerLost
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_desk.seats import SEAT
from inbounds_desk.web import cards, edits, presence, verdicts
from inbounds_desk.web.edits import Edit, as_typed
from inbounds_desk.web.listing import neighbours
from inbounds_desk.web.pages.task import task_page
from inbounds_desk.web.pages.workspace import picked
from inbounds_desk.web.place import whole_number
from inbounds_desk.web.visits import Visit, is_background, signed_in

LONGEST_HINT = 2000


def act(page: Callable[[Visit, TaskRow], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
    """A refusal is shown on the task's page."""

    @signed_in
    @wraps(page)
    async def endpoint(visit: Visit) -> Response:
        row = await visit.desk.db.read(visit.task)
        try:
            return await page(visit, row)
        except (ServerLost, StoreError):
            raise
        except InboundsError as error:
            return await task_page(visit, error)

    return endpoint


@act
async def review(visit: Visit, row: TaskRow) -> Response:
    db, person, typed = visit.desk.db, visit.person, _typed(visit)
    decision = verdicts.Decision(visit.field("verdict"), typed.reason, typed.reply, typed.seen)
    try:
        if await db.read(lambda tx: verdicts.prepare(tx, row, person.name, decision)):
            await visit.record("verdict", row, verdict=decision.verdict)
            await db.write(lambda tx: verdicts.record(tx, visit.task(tx), person.name, decision), row.id)
    except InboundsError:
        with suppress(InboundsError):
            await db.write(lambda tx: _keep_after_refusal(tx, visit, typed), row.id)
        raise
    await run_sync(cards.catch_up, db)
    previous, following = await db.read(lambda tx: neighbours(tx, person, row, visit.place))
    if visit.place.view in ("open", "drafts", "handoffs", "unassigned"):  # what lies behind is unjudged too
        following = following or previous
    return visit.go_to(following, judged=row.number, row=not following and row.number)


@act
async def undo(visit: Visit, row: TaskRow) -> Response:
    db, name, number = visit.desk.db, visit.person.name, whole_number(visit.field("number")) or 0
    if verdict := await db.read(lambda tx: verdicts.undoable(tx, row, name, number)):
        await visit.record("undo", row, verdict=verdict.verdict)
        await db.write(lambda tx: verdicts.undo(tx, visit.task(tx), name, number), row.id)
    return visit.go_to(row, said="undone")


@act
async def edit(visit: Visit, row: TaskRow) -> Response:
    typed, discards = _typed(visit), bool(visit.field("discard"))
    verdicts.check_lengths(typed.reason, typed.reply)
    kept = replace(typed, seen=edits.DISCARDED) if discards else typed
    await visit.desk.db.write(lambda tx: edits.keep(tx, visit.task(tx), visit.person.name, kept), row.id)
    if is_background(visit.request):
        return Response(status_code=204)
    return visit.go_to(row, said="discarded" if discards else "saved")


@act
async def attend(visit: Visit, row: TaskRow) -> Response:
    note = presence.leave if visit.field("leaving") else presence.arrive
    await visit.desk.db.write(lambda tx: note(tx, visit.task(tx), visit.person.name), "desk presence")
    return Response(status_code=204)


@act
async def assign(visit: Visit, row: TaskRow) -> Response:
    workspace = await visit.desk.db.read(lambda tx: picked(tx, visit, row.candidates))
    if row.workspace is None:
        await visit.record("assign", replace(row, workspace=workspace))
    await visit.desk.db.write(lambda tx: queueing.assign(tx, visit.task(tx), workspace, visit.person.name))
    return visit.go_to(row)


@act
async def start_now(visit: Visit, row: TaskRow) -> Response:
    await visit.record("start", row)
    await visit.desk.db.write(lambda tx: queueing.start_now(tx, row, by=visit.person.name))
    return visit.go_to(row)


@act
async def run_again(visit: Visit, row: TaskRow) -> Response:
    if len(hint := as_typed(visit.field("hint"))) > LONGEST_HINT:
        raise InboundsError(f"A hint may have {LONGEST_HINT:,} characters. Shorten it.")
    await visit.record("again", row, with_hint=bool(hint))
    return await _linked_task(visit, row, hint, None)


@act
async def move(visit: Visit, row: TaskRow) -> Response:
    if (workspace := await visit.desk.db.read(lambda tx: picked(tx, visit))) == row.workspace:
        raise InboundsError(f"{row.name} is in {workspace} already.")
    await visit.record("move", row, to=workspace)
    return await _linked_task(visit, row, "", workspace)


async def _linked_task(visit: Visit, row: TaskRow, hint: str, workspace: str | None) -> Response:
    usual = visit.desk.setup  # the first model may be out of this desk's reach, and a seat's was its host's
    setup = usual if row.setup.model == SEAT else replace(row.setup, model=usual.model)

    def again(tx: Transaction) -> TaskRow:
        return queueing.again(tx, row, by=visit.person.name, hint=hint, workspace=workspace, setup=setup)

    return visit.go_to(await visit.desk.db.write(again))


def _typed(visit: Visit) -> Edit:
    seen = min(whole_number(visit.field("seen")) or 0, 2**30)
    return Edit(as_typed(visit.field("reply")), as_typed(visit.field("reason")), seen)


def _keep_after_refusal(tx: Transaction, visit: Visit, typed: Edit) -> None:
    """Their own words stay in the box. Words that they only saw give way to a colleague's."""
    row = visit.task(tx)
    review = verdicts.review_of(tx, row)
    reply = review.reply if review.has_shown(typed.reply) or not typed.reply else typed.reply
    verdicts.check_lengths("", reply)
    edits.keep(
        tx, row, visit.person.name, Edit(reply, typed.reason[: verdicts.LONGEST_REASON], review.revision)
    )
