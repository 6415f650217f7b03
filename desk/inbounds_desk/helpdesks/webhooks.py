"""A webhook: check the signature, store what it says, and only then answer."""

import json
import logging
from dataclasses import replace

from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from inbounds_common.errors import StoreError
from inbounds_desk.arrivals import LOCK, digest_of
from inbounds_desk.helpdesks import inbox, messages
from inbounds_desk.helpdesks.conversations import as_ticket, read_webhook, unanswered
from inbounds_desk.helpdesks.helpdesk import Helpdesk
from inbounds_desk.helpdesks.notes import is_ours
from inbounds_desk.helpdesks.vendor import NOT_THE_CUSTOMERS, BadSignature, Conversation, Ignored
from inbounds_desk.tickets.fields import Fields, fold
from inbounds_desk.tickets.helpdesks import messages_of
from inbounds_desk.tickets.incoming import BadInput, Incoming, ReadOptions

log = logging.getLogger(__name__)

_PRIVACY_FLAGS = ("public", "is_public", "private", "is_private", "comment", "comments")
_NO_FLAG = "Zendesk's webhook did not say whether this text is public. It may be an internal note."
_STAFF = ("agent", "admin", "administrator", "staff", "support", "bot", "system", "outgoing")


async def receive(helpdesk: Helpdesk, request: Request) -> Response:
    """What is ignored gets a 200 too, since errors make a help desk switch its webhook off."""
    body = await request.body()
    try:
        helpdesk.vendor.verify(request.headers, body)
        heard = await run_sync(_hear, helpdesk, body, request.headers.get("webhook-id"))
        if isinstance(heard, Ignored):
            return JSONResponse({"status": "ignored", "why": heard.why})
        if isinstance(heard, Conversation):
            ticket = f"{helpdesk.settings.kind}:{heard.ticket}"
            await helpdesk.db.write(lambda tx: inbox.add(tx, ticket), inbox.LOCK)
            return JSONResponse({"status": "received"})
        arrival = await helpdesk.db.write(
            lambda tx: messages.take_in(tx, heard, helpdesk.setup, helpdesk.settings), LOCK
        )
    except BadSignature as error:
        return JSONResponse({"error": str(error)}, 401)
    except BadInput as error:
        log.warning("A webhook was refused. %s", error)
        return JSONResponse({"error": str(error)}, 422)
    except StoreError as error:
        log.error("A webhook could not be stored. %s", error)
        return JSONResponse({"error": "It was not stored. Send it again."}, 503, {"Retry-After": "10"})
    return JSONResponse({"task_id": arrival.task.name, "status": arrival.task.status})


def _hear(helpdesk: Helpdesk, body: bytes, delivery: str | None) -> Ignored | Conversation | messages.Message:
    """Blocks. A conversation is one to fetch."""
    try:
        event = Fields(json.loads(body))
    except (ValueError, RecursionError):
        event = Fields(None)  # the readers say what is wrong with it
    heard = helpdesk.vendor.hear(event)
    if isinstance(heard, Conversation) and not helpdesk.settings.url:
        if not (new := unanswered(heard)):
            return NOT_THE_CUSTOMERS
        files = [(name, None) for post in new for name, _ in post.files]
        return helpdesk.message_in(heard, new, as_ticket(heard, new, files, None))
    if heard is not None:
        return heard
    record = next((inner for name in ("ticket", "detail", "data") if (inner := event.child(name)).raw), event)
    if not (_is_the_customers(event) and _is_the_customers(record)):
        return NOT_THE_CUSTOMERS
    incoming = read_webhook(body, ReadOptions(workspace_column=helpdesk.workspace_column))
    if incoming.ticket.automatic or is_ours(incoming.ticket.body):
        return NOT_THE_CUSTOMERS
    kind = helpdesk.settings.kind
    if kind == "zendesk" and not record.has(*_PRIVACY_FLAGS):
        incoming = _warned(incoming, _NO_FLAG)
    # A redelivery is known by what is signed: its body and, in Standard Webhooks, its id.
    digests = [
        digest_of(kind, body),
        *([digest_of(kind, delivery)] if delivery and kind == "webhook" else []),
    ]
    reference = incoming.ticket.reference
    ticket = None if reference == incoming.origin else reference
    return messages.Message(incoming, helpdesk.candidates(incoming), ticket, digests)


def _is_the_customers(record: Fields) -> bool:
    """Whether the newest message is. The readers would go back to the last one that the customer wrote."""
    role = record.child("author").text("role", "type") or record.text("author_role", "message_type")
    if fold(role) in _STAFF or record.flag("staff", "is_staff") or record.flag("automatic"):
        return False
    return all(message.voice == "Customer" for message in messages_of(record, None)[-1:])


def _warned(incoming: Incoming, warning: str) -> Incoming:
    warnings = (*incoming.ticket.warnings, warning)
    return replace(incoming, ticket=incoming.ticket.model_copy(update={"warnings": warnings}))
