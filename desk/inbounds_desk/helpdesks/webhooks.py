"""Receive a webhook: check its signature, store what it says, and only then answer.

If the help desk can be read, a webhook only says which ticket to fetch. Otherwise it carries the message
itself.
"""

import logging
import re
from dataclasses import replace
from tempfile import SpooledTemporaryFile

import anyio
from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from inbounds_client.state.ticket import digest
from inbounds_client.tasks.submit import MOST_CHARACTERS, Message, submit
from inbounds_client.tasks.threads import LOCK
from inbounds_common.database import Transaction
from inbounds_common.errors import StoreError
from inbounds_desk.helpdesks import inbox
from inbounds_desk.helpdesks.inbox import Inbox
from inbounds_desk.helpdesks.vendor import BadSignature, is_ours
from inbounds_desk.tickets.conversation import Post
from inbounds_desk.tickets.incoming import BadInput, PassedOver, clean, paragraphs
from inbounds_desk.tickets.records import json_object

log = logging.getLogger(__name__)

PATHS = {kind: f"/webhooks/{kind}" for kind in ("zendesk", "chatwoot", "intercom", "freshdesk", "jira")}
PATHS["webhook"] = "/webhooks/tickets"
LARGEST_WEBHOOK = 50_000_000
SMALL_WEBHOOK = 1_000_000
MOST_ARRIVING = 10 * LARGEST_WEBHOOK  # bytes of all the large bodies that are on their way
READ_SECONDS = 60
_MOST_NOTES = 20
_TICKET_ID = re.compile(r"([A-Z][A-Z0-9_]{0,40}-)?[0-9]{1,20}")  # safe in an address


async def receive_webhook(desk: Inbox | None, kind: str, request: Request) -> Response:
    """Handle a webhook. An ignored one gets a 200 too, since errors make a help desk switch it off."""
    if not desk or desk.settings.kind != kind or not desk.vendor.secret:
        why = f'This desk takes no such webhooks. Set kind = "{kind}" and secret in [helpdesk].'
        return JSONResponse({"error": why}, 404)
    try:
        body = await _body_of(request, desk.large_webhooks)
        desk.vendor.verify(request.headers, body)
        return JSONResponse(await _store(desk, body, request.headers.get("webhook-id")))
    except HTTPException:  # the desk's limit on size
        why = f"It is over {LARGEST_WEBHOOK // 10**6} MB. Leave out its largest files."
        return JSONResponse({"error": why}, 413)
    except BadSignature as error:
        return JSONResponse({"error": str(error)}, 401)
    except PassedOver as error:
        return JSONResponse({"status": "ignored", "why": str(error)})
    except BadInput as error:
        log.warning("A webhook was refused. %s", error)
        return JSONResponse({"error": str(error)}, 422)
    except (StoreError, OSError) as error:
        log.error("A webhook could not be stored. %s", str(error) or "It took too long to arrive.")
        return JSONResponse({"error": "It was not stored. Send it again."}, 503, {"Retry-After": "10"})


async def _body_of(request: Request, arriving: dict[anyio.CancelScope, int]) -> bytes:
    """Read the body. Anyone can send one, so a large one waits in a file, and never holds up another.

    If there is no more room, the one that has been arriving longest is given up.
    """
    with SpooledTemporaryFile(SMALL_WEBHOOK) as body, anyio.fail_after(READ_SECONDS) as scope:
        try:
            async for chunk in request.stream():
                body.write(chunk)
                if body.tell() > SMALL_WEBHOOK:
                    arriving[scope] = body.tell()
                while sum(arriving.values()) > MOST_ARRIVING:
                    del arriving[slowest := next(iter(arriving))]
                    slowest.deadline = anyio.current_time()
        finally:
            arriving.pop(scope, None)
        body.seek(0)
        return body.read()


async def _store(desk: Inbox, body: bytes, delivery: str | None) -> dict[str, str]:
    kind, event = desk.settings.kind, await run_sync(json_object, body)
    ticket = (await run_sync(desk.vendor.ticket_in, event))[:200]
    name = f"{kind}:{ticket}"
    if (desk.settings.can_read or kind == "chatwoot") and not _TICKET_ID.fullmatch(ticket):
        raise BadInput('It names no ticket. Send a body such as {"id": "{{ticket.id}}"}.')
    if desk.settings.can_read:
        await desk.db.write(lambda tx: inbox.add(tx, name), inbox.LOCK)
        return {"status": "received"}
    found = await run_sync(desk.vendor.carried_by, event)
    last = found.posts[-1] if found.posts else Post("Note", "")
    if last.role != "Customer" or is_ours(last.text):
        await desk.db.write(lambda tx: _keep(tx, name, last), LOCK)
        raise PassedOver("It is not a new message from the customer.")
    # A redelivery is known by what is signed: the message's id, the delivery's, or else the whole body.
    known_by = {"chatwoot": (ticket, last.id), "webhook": (delivery,)}.get(kind, (body,))
    try:
        message = await desk.message_in(ticket, found, found.request(), [digest(kind, *known_by)])
    except PassedOver as error:
        why = str(error)
        await desk.db.write(lambda tx: inbox.pass_over(tx, name, why), inbox.LOCK)
        raise
    arrival = await desk.db.write(lambda tx: submit(tx, _with_staff(tx, message), desk.setup), LOCK)
    arrival.log(kind)
    answer = {"task_id": arrival.task.name, "status": arrival.task.status}
    return answer | {"why": found.hold} if found.hold else answer


def _keep(tx: Transaction, ticket: str, post: Post) -> None:
    """Keep a reply or a note with the ticket's newest task, so that it is erased with that."""
    if post.text and not post.automatic and not is_ours(post.text):
        sql = """insert into staff_messages (task_id, role, text)
            select id, ?, ? from tasks where helpdesk_ticket = ? order by number desc limit 1"""
        tx.execute(sql, post.role, clean(post.text[: MOST_CHARACTERS // _MOST_NOTES]), ticket)


def _with_staff(tx: Transaction, message: Message) -> Message:
    """Add what staff wrote on this ticket for this same customer. Earlier tasks carry the earlier replies."""
    sql = """select role, text, replaced_by from staff_messages join tasks on id = task_id
        where helpdesk_ticket = ? and workspace = ? order by serial desc limit ?"""
    workspace = message.candidates[0] if len(message.candidates) == 1 else None
    rows, ticket = tx.all(sql, message.helpdesk_ticket, workspace, _MOST_NOTES)[::-1], message.ticket
    replies = dict.fromkeys(
        row["text"] for row in rows if row["role"] == "Support" and not row["replaced_by"]
    )
    notes = dict.fromkeys([*(row["text"] for row in rows if row["role"] == "Note"), *ticket.notes])
    history = paragraphs(
        *(f"Support:\n{text}" for text in replies if text not in ticket.history), ticket.history
    )
    return replace(message, ticket=ticket.model_copy(update={"history": history, "notes": tuple(notes)}))
