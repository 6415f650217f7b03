"""Receive a webhook: check its signature, store what it says, and only then answer.

If the help desk can be read, a webhook only says which ticket to fetch. Otherwise it carries the message
itself.
"""

import logging
import re
from dataclasses import replace

import anyio
from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from inbounds_client.state.ticket import Ticket, digest
from inbounds_client.tasks.submit import MOST_BYTES, MOST_CHARACTERS, Message, submit
from inbounds_client.tasks.threads import LOCK
from inbounds_common.database import Transaction
from inbounds_common.errors import StoreError
from inbounds_desk.helpdesks import inbox
from inbounds_desk.helpdesks.chatwoot import conversation_of
from inbounds_desk.helpdesks.inbox import AUTOMATIC, Inbox
from inbounds_desk.helpdesks.notes import is_ours
from inbounds_desk.helpdesks.vendor import BadSignature
from inbounds_desk.tickets.conversation import Post
from inbounds_desk.tickets.exports import posts_of
from inbounds_desk.tickets.fields import BODY, Fields, fold, listing, truth
from inbounds_desk.tickets.incoming import BadInput, PassedOver, ReadOptions
from inbounds_desk.tickets.records import json_object, read_rows, unwrapped
from inbounds_desk.tickets.text import clean, paragraphs

log = logging.getLogger(__name__)

PATHS = {kind: f"/webhooks/{kind}" for kind in ("zendesk", "chatwoot", "intercom", "freshdesk", "jira")}
PATHS["webhook"] = "/webhooks/tickets"
LARGEST_WEBHOOK = 50_000_000
SMALL_WEBHOOK = 1_000_000
READ_SECONDS = 60
_MOST_NOTES = 20
_TICKET_ID = re.compile(r"([A-Z][A-Z0-9_]{0,40}-)?[0-9]{1,20}")  # safe in an address
_STAFF = ("agent", "admin", "administrator", "staff", "support", "bot", "system", "outgoing")
_PRIVACY_FLAGS = ("public", "ispublic", "private", "isprivate")
_NO_FLAG = (
    "Zendesk's webhook did not say whether this text is public, so it may be an internal note. "
    "Assign it only if the customer wrote it."
)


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
        return JSONResponse(
            {"error": f"It is over {LARGEST_WEBHOOK // 10**6} MB. Leave out its largest files."}, 413
        )
    except BadSignature as error:
        return JSONResponse({"error": str(error)}, 401)
    except PassedOver as error:
        return JSONResponse({"status": "ignored", "why": str(error)})
    except BadInput as error:
        log.warning("A webhook was refused. %s", error)
        return JSONResponse({"error": str(error)}, 422)
    except (StoreError, TimeoutError) as error:
        log.error("A webhook could not be stored. %s", str(error) or "It took too long to arrive.")
        return JSONResponse({"error": "It was not stored. Send it again."}, 503, {"Retry-After": "10"})


async def _body_of(request: Request, large: anyio.Semaphore) -> bytes:
    """Read the body. That comes before the signature check, so large ones take turns to limit memory."""
    body, chunks = bytearray(), request.stream()
    with anyio.fail_after(READ_SECONDS):
        async for chunk in chunks:
            body += chunk
            if len(body) > SMALL_WEBHOOK:
                async with large:
                    return b"".join([body, *[rest async for rest in chunks]])
    return bytes(body)


async def _store(desk: Inbox, body: bytes, delivery: str | None) -> dict[str, str]:
    kind, event = desk.settings.kind, await run_sync(json_object, body)
    ticket = (await run_sync(desk.vendor.ticket_in, event))[:200]
    name = f"{kind}:{ticket}"
    if (desk.settings.can_read or kind == "chatwoot") and not _TICKET_ID.fullmatch(ticket):
        raise BadInput('It names no ticket. Send a body such as {"id": "{{ticket.id}}"}.')
    if desk.settings.can_read:
        await desk.db.write(lambda tx: inbox.add(tx, name), inbox.LOCK)
        return {"status": "received"}
    try:
        if kind == "chatwoot":
            heard = await run_sync(_chatwoot_message, desk, ticket, event)
        else:
            # A redelivery is known by what is signed: in Standard Webhooks its id, and otherwise its body.
            message_id = digest(kind, delivery if kind == "webhook" else body)
            heard = await run_sync(_json_message, desk, event, message_id)
    except PassedOver as error:
        why = str(error)
        await desk.db.write(lambda tx: inbox.pass_over(tx, name, why), inbox.LOCK)
        raise
    if isinstance(heard, Post):
        await desk.db.write(lambda tx: _keep(tx, name, heard), LOCK)
        raise PassedOver("It is not a new message from the customer.")
    arrival = await desk.db.write(lambda tx: submit(tx, _with_staff(tx, heard), desk.setup), LOCK)
    arrival.log(kind)
    task = arrival.task
    return {"task_id": task.name, "status": task.status, **({"why": _NO_FLAG} if heard.hold else {})}


def _chatwoot_message(desk: Inbox, ticket: str, event: Fields) -> Message | Post:
    conversation = conversation_of(event.child("conversation"), [event])
    post = conversation.posts[0] if conversation.posts else Post("Note", "")
    return desk.message_in(ticket, conversation, [post], {}) if post.role == "Customer" else post


def _json_message(desk: Inbox, event: Fields, message_id: str) -> Message | Post:
    """The customer's message in a webhook, or else what staff wrote."""
    record = unwrapped(event)
    newest = (record.children("comments") or [record])[-1]
    newest = record.child("comment") if record.child("comment").raw else newest
    text, hold = newest.text("body", "value", "comment", *BODY), False
    if desk.settings.kind == "zendesk":
        flags = {name: truth(value) for name, value in newest.raw.items() if fold(name) in _PRIVACY_FLAGS}
        hold = not flags or None in flags.values()
        if hold or newest is not record:  # the description is a copy of the first comment, without its flag
            dropped = ("description", *_PRIVACY_FLAGS, "comment", "comments") if hold else ("description",)
            rest = {name: value for name, value in record.raw.items() if fold(name) not in dropped}
            record = Fields({**rest, "body": text if hold else ""})
    if _is_from_staff(record) or _is_from_staff(newest):
        is_public = not hold and (newest.flag("public", "is_public") or newest.flag("private") is False)
        return Post("Support" if is_public else "Note", text, automatic=bool(newest.flag("automatic")))
    if (last := posts_of(record, None, [])[-1]).role != "Customer" or is_ours(last.text):
        return last
    incoming = read_rows("webhook.json", [record], ReadOptions(desk.workspace_column, solved=True))
    if incoming.ticket.automatic:
        raise PassedOver(AUTOMATIC)
    message = desk.delivered(replace(incoming, ticket=_fit_files(incoming.ticket, hold)), [message_id])
    return replace(message, hold=True, ticket_id=None) if hold else message


def _is_from_staff(record: Fields) -> bool:
    role = record.child("author").text("role", "type") or record.text("author_role", "message_type")
    return fold(role) in _STAFF or bool(record.flag("staff", "is_staff"))


def _fit_files(ticket: Ticket, hold: bool) -> Ticket:
    """Drop a ticket's largest files if they are more than a task can hold."""
    files, left_out = list(ticket.attachments), []
    while sum(len(file.content) for file in files) > MOST_BYTES:
        files.remove(largest := max(files, key=lambda file: len(file.content)))
        left_out.append(largest.name)
    warnings = [*[_NO_FLAG] * hold, *ticket.warnings]
    if left_out:
        warnings.append(f"These files are too large, and were left out: {listing(left_out)}.")
    return ticket.model_copy(update={"attachments": tuple(files), "warnings": tuple(warnings)})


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
