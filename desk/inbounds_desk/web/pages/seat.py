"""The page that moves a person's seat in Claude Desktop to a ticket."""

import shlex

from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.responses import Response

from inbounds_client.state import ledger
from inbounds_client.state.task_row import TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks.retention import was_purged
from inbounds_client.tasks.threads import SEAT
from inbounds_common.contract.grants import MAX_TICKET_TEXT, GrantRequest, paste_line, ticket_fields
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.masking import mask
from inbounds_common.times import from_iso
from inbounds_desk.web import reviews
from inbounds_desk.web.context import Visit, go_to, signed_in
from inbounds_desk.web.pages.task import act
from inbounds_desk.web.store import task_where


@signed_in
async def seat(visit: Visit) -> Response:
    """Show the seat's code and what has come of it. A reload shows the same code, and opens no other grant."""
    grant, to_paste = visit.desk.seats.get(visit.login.csrf_token, (None, ""))
    if (
        grant is None
        or not visit.person.covers(grant.workspace)
        or await visit.desk.db.read(lambda tx: was_purged(tx, grant.workspace, from_iso(grant.opened_at)))
    ):
        raise HTTPException(404, "The desk no longer has your seat's code. Open the ticket for it again.")
    await visit.record("seat", grant.workspace, grant=grant.id)
    await visit.desk.seat_work.collect(visit.api)

    def result(tx: Transaction) -> TaskRow | None:
        first = task_where(tx, "id", grant.id)
        return first and [task for task in ledger.thread_of(tx, first) if task.setup.model == SEAT][-1]

    return await visit.page(
        "seat.html", grant=grant, to_paste=to_paste, result=await visit.desk.db.read(result)
    )


@act
async def task_for_seat(visit: Visit, row: TaskRow) -> Response:
    if row.workspace is None:
        raise InboundsError(f"Pick the workspace of {row.name} first.")
    ticket = await visit.desk.db.read(lambda tx: ledger.ticket_of(tx, row))
    return await open_seat(visit, row.workspace, row.name, ticket, row)


async def open_seat(
    visit: Visit, workspace: str, label: str, ticket: Ticket, task: TaskRow | None = None
) -> Response:
    """Move the person's seat to a ticket. `label` is logged and shown, so it is never the subject."""
    name = visit.person.name
    if visit.desk.is_demo:
        raise InboundsError("The demo has no seats. To try one, run `inbounds init` and `inbounds connect`.")
    if not (await visit.api.me(seat=name)).has_seat:
        raise InboundsError(_no_seat(visit))
    also = visit.desk.runtime.settings.model.mask
    masked, _ = await run_sync(mask, ticket.customer_text, () if isinstance(also, bool) else also)
    text = masked[:MAX_TICKET_TEXT]
    vouched = name if visit.login.vouched_for else None
    request = GrantRequest(
        workspace=workspace,
        ticket=label,
        seat=name,
        requested_by=vouched,
        **ticket_fields(text, ticket.sender_address),
    )
    grant = await visit.api.open_grant(request)
    visit.desk.seats[visit.login.csrf_token] = grant, f"{paste_line(grant)}\n\nThe customer wrote:\n{text}"
    await visit.desk.db.write(
        lambda tx: reviews.move_seat(tx, name, task, grant.seconds), reviews.PRESENCE_LOCK
    )
    return go_to(visit.place.address("/seat"))


def _no_seat(visit: Visit) -> str:
    name, workspaces = shlex.quote(visit.person.name), shlex.quote(",".join(visit.person.workspaces))
    if visit.desk.runtime.settings.server is None:
        command = f"inbounds connect claude-desktop --seat {name} --workspaces {workspaces} --write"
        return f"You have no seat yet. Run `{command}` where the desk runs, and restart Claude Desktop."
    return (
        f"You have no seat yet. Ask whoever runs the server for a key from `inbounds key create --seat {name}`, and "
        "for the bundle for Claude Desktop. Open the bundle, and type the key in when it asks."
    )
