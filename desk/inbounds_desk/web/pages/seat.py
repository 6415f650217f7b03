"""Moving a person's seat in Claude Desktop to a ticket."""

import shlex

from starlette.exceptions import HTTPException
from starlette.responses import Response

from inbounds_client.state import ledger
from inbounds_client.state.task_row import TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.grants import MAX_TICKET_TEXT, GrantRequest, paste_line, ticket_terms
from inbounds_common.errors import InboundsError
from inbounds_desk.web.context import Visit, go_to, signed_in
from inbounds_desk.web.pages.task import act


@signed_in
async def seat(visit: Visit) -> Response:
    """A page of its own, so that a reload shows the same code instead of opening another grant."""
    opened = visit.desk.seats.get(visit.login.csrf_token)
    if opened is None or not visit.person.covers(opened[0].workspace):
        raise HTTPException(
            404, "The desk no longer has your seat's code. Open the ticket for your seat again."
        )
    return await visit.page("seat.html", grant=opened[0], to_paste=opened[1])


@act
async def task_for_seat(visit: Visit, row: TaskRow) -> Response:
    if row.workspace is None:
        raise InboundsError(f"Pick the workspace of {row.name} first.")
    ticket = await visit.desk.db.read(lambda tx: ledger.ticket_of(tx, row))
    return await open_seat(visit, row.workspace, row.name, ticket)


async def open_seat(visit: Visit, workspace: str, label: str, ticket: Ticket) -> Response:
    """`label` is never the subject: it goes into the audit log, and into the part of a chat that gives orders."""
    name = visit.person.name
    if visit.login.own_api is None:
        raise InboundsError(
            "A seat is opened with your own key. Sign out, and sign in with your operator key."
        )
    if not visit.person.has_seat:
        raise InboundsError(
            f"You have no seat yet. Ask whoever runs the server for `inbounds key create --seat {shlex.quote(name)}`, "
            "and give that key to `inbounds connect claude-desktop`."
        )
    text = ticket.customer_text[:MAX_TICKET_TEXT]
    request = GrantRequest(
        workspace=workspace, ticket=label, seat=name, **ticket_terms(text, ticket.sender_address)
    )
    grant = await visit.login.own_api.open_grant(request)
    visit.desk.seats[visit.login.csrf_token] = grant, f"{paste_line(grant)}\n\nThe customer wrote:\n{text}"
    return go_to(visit.place.address("/seat"))
