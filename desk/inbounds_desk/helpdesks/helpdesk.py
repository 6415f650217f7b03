"""One help desk, as the desk's process holds it. Its credentials go no further than this object."""

import json
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import anyio
from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from inbounds_client.settings import RuntimeSettings
from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_client.state.identity import digest
from inbounds_client.tasks import pauses
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tasks.submit import Arrival, Message, submit, task_of
from inbounds_client.tasks.threads import LOCK
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.health import Finding
from inbounds_common.settings import reveal
from inbounds_common.upstream.faults import within
from inbounds_common.upstream.web import Web
from inbounds_desk.helpdesks import conversations, inbox, outbox
from inbounds_desk.helpdesks.chatwoot import Chatwoot
from inbounds_desk.helpdesks.conversations import as_ticket, read_webhook, unanswered
from inbounds_desk.helpdesks.generic import Generic
from inbounds_desk.helpdesks.notes import is_ours
from inbounds_desk.helpdesks.outbox import FETCH_SECONDS, Outbox, pause_after
from inbounds_desk.helpdesks.vendor import (
    LARGEST_REPLY,
    NOT_THE_CUSTOMERS,
    BadSignature,
    Conversation,
    Ignored,
    Post,
    Vendor,
)
from inbounds_desk.helpdesks.zendesk import Zendesk
from inbounds_desk.tickets.exports import messages_of
from inbounds_desk.tickets.fields import Fields, fold
from inbounds_desk.tickets.incoming import BadInput, Incoming, ReadOptions
from inbounds_desk.tickets.workspaces import WorkspaceLookup

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_VENDORS: dict[str, Callable[[HelpdeskSettings, str, Web], Vendor]] = {
    "zendesk": Zendesk,
    "chatwoot": Chatwoot,
    "webhook": Generic,
}
_PRIVACY_FLAGS = ("public", "is_public", "private", "is_private", "comment", "comments")
_NO_FLAG = "Zendesk's webhook did not say whether this text is public. It may be an internal note."
_STAFF = ("agent", "admin", "administrator", "staff", "support", "bot", "system", "outgoing")
PATHS = {"webhook": "/webhooks/tickets", "zendesk": "/webhooks/zendesk", "chatwoot": "/webhooks/chatwoot"}


def open_vendor(settings: HelpdeskSettings, config: RuntimeSettings, web: Web) -> Vendor:
    if not (secret := settings.secret or config.desk.zendesk_secret):
        raise InboundsError("[helpdesk] needs secret: the signing secret of Zendesk's webhook.")
    ours = f"{secret} {settings.client_secret} {settings.token}"
    for variable in re.findall(r"\$\{\w+\}", ours):
        if variable in config.sandbox.model_dump_json():
            raise InboundsError(
                f"[sandbox] uses {variable}, the help desk's credential. No script may have it."
            )
    return _VENDORS[settings.kind](settings, reveal(secret).strip(), web)


class Helpdesk:
    def __init__(self, settings: HelpdeskSettings, runtime: Runtime) -> None:
        self.settings, self.db, self.setup = settings, runtime.db, runtime.setup()
        self.workspace_column = runtime.settings.tickets.workspace_column
        self._lookup = WorkspaceLookup(runtime.settings.tickets)
        self._web = Web(LARGEST_REPLY)
        self.vendor = open_vendor(settings, runtime.settings, self._web)

    async def run(self, desk_url: str, stop: anyio.Event) -> None:
        """Fetches conversations and posts notes, until `stop`."""
        try:
            async with anyio.create_task_group() as group:
                if self.settings.url:
                    group.start_soon(_repeat, self._fetch_one, stop)
                if self.settings.posts_notes:
                    outbox = Outbox(self.db, self.settings.kind, self.vendor, desk_url)
                    group.start_soon(_repeat, outbox.deliver_one, stop)
                await stop.wait()
                group.cancel_scope.deadline = (
                    anyio.current_time() + 5
                )  # whatever is cut short is safe to redo
        finally:
            with anyio.CancelScope(shield=True):
                await self._web.aclose()

    def candidates(self, incoming: Incoming) -> list[str]:
        """A help desk soon gives up on a delivery, so a broken lookup leaves the choice to a person."""
        try:
            return [check_label(workspace) for workspace in self._lookup.candidates(incoming)]
        except InboundsError as error:
            log.warning("A ticket from the help desk waits for a workspace. %s", error)
            return []

    def message_in(self, conversation: Conversation, new: Sequence[Post], read: Incoming) -> Message:
        named = [replace(read, organization=name) for name in conversation.organizations]
        # An inbox that the lookup does not know is no organisation.
        unknown = [item for item in named if not (item.organization or "").startswith("inbox:")]
        incoming = next(filter(self.candidates, named), unknown[0] if unknown else read)
        message = self.delivered(incoming, [self._digest(conversation, post) for post in new])
        return replace(message, ticket_id=conversation.ticket)

    def delivered(self, incoming: Incoming, ids: Sequence[str]) -> Message:
        return replace(incoming.as_message(self.candidates(incoming)), ids=ids, helpdesk=self.settings)

    async def submit(self, message: Message) -> Arrival:
        return await self.db.write(lambda tx: submit(tx, message, self.setup), LOCK)

    async def _fetch_one(self) -> bool:
        """False if no ticket was due."""
        if not (signal := await self.db.read(lambda tx: inbox.due(tx, self.settings.kind))):
            return False
        await self.db.write(
            lambda tx: inbox.put_off(tx, signal, inbox.LEASE_SECONDS, signal.problem), inbox.LOCK
        )
        try:
            message = await self._fetch(signal.ticket.partition(":")[2])
        except StoreError:
            raise
        except InboundsError as error:
            log.warning("The ticket %s is not fetched. %s", signal.ticket, error)
            pause, problem = pause_after(signal.tries + 1, error), str(error)
            await self.db.write(lambda tx: inbox.put_off(tx, signal, pause, problem), inbox.LOCK)
            return True
        if message:
            arrival = await self.submit(message)
            if not arrival.is_new:  # another desk took in some of these messages, but perhaps not all
                return True
        await self.db.write(lambda tx: inbox.remove(tx, signal), inbox.LOCK)
        return True

    async def _fetch(self, ticket: str) -> Message | None:
        """None if the customer has said nothing new."""
        with within(FETCH_SECONDS):
            conversation = await self.vendor.fetch(ticket)
        if conversation is None:
            return None
        waiting = conversations.unanswered(conversation)
        new = await self.db.read(
            lambda tx: [post for post in waiting if not task_of(tx, self._digest(conversation, post))]
        )
        if not new:
            return None
        home = reveal(self.settings.url or "")
        files = await conversations.download_files(conversation, self.vendor, self._web, home)
        read = await run_sync(conversations.as_ticket, conversation, new, files, self.workspace_column)
        return None if read.ticket.automatic else await run_sync(self.message_in, conversation, new, read)

    def _digest(self, conversation: Conversation, post: Post) -> str:
        return digest(self.settings.kind, conversation.ticket, post.id)


async def _repeat(step: Callable[[], Awaitable[bool]], stop: anyio.Event) -> None:
    while not stop.is_set():
        pause = POLL_SECONDS
        try:
            if await step():
                continue
        except StoreError as error:
            log.warning("The help desk waits for the store. %s", error)
            pause = 5
        except Exception:  # a bug, which must not end the desk. The lease brings the work back
            log.exception("The help desk's work failed")
        with anyio.move_on_after(pause):
            await stop.wait()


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
        arrival = await helpdesk.submit(heard)
    except BadSignature as error:
        return JSONResponse({"error": str(error)}, 401)
    except BadInput as error:
        log.warning("A webhook was refused. %s", error)
        return JSONResponse({"error": str(error)}, 422)
    except StoreError as error:
        log.error("A webhook could not be stored. %s", error)
        return JSONResponse({"error": "It was not stored. Send it again."}, 503, {"Retry-After": "10"})
    return JSONResponse({"task_id": arrival.task.name, "status": arrival.task.status})


def _hear(helpdesk: Helpdesk, body: bytes, delivery: str | None) -> Ignored | Conversation | Message:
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
    # A redelivery is known by what is signed: in Standard Webhooks its id, and otherwise its body.
    return helpdesk.delivered(incoming, [digest(kind, delivery if delivery and kind == "webhook" else body)])


def _is_the_customers(record: Fields) -> bool:
    """Whether the newest message is. The readers would go back to the last one that the customer wrote."""
    role = record.child("author").text("role", "type") or record.text("author_role", "message_type")
    if fold(role) in _STAFF or record.flag("staff", "is_staff") or record.flag("automatic"):
        return False
    return all(message.voice == "Customer" for message in messages_of(record, None)[-1:])


def _warned(incoming: Incoming, warning: str) -> Incoming:
    warnings = (*incoming.ticket.warnings, warning)
    return replace(incoming, ticket=incoming.ticket.model_copy(update={"warnings": warnings}))


class RoundTrip:
    def __init__(self, runtime: Runtime, desk_url: str) -> None:
        self._desk_url = desk_url
        self._helpdesks = {one.kind: Helpdesk(one, runtime) for one in _configured(runtime.settings)}

    async def run(self, stop: anyio.Event) -> None:
        async with anyio.create_task_group() as group:
            for helpdesk in self._helpdesks.values():
                group.start_soon(helpdesk.run, self._desk_url, stop)

    async def receive(self, kind: str, request: Request) -> Response:
        if kind not in self._helpdesks:
            why = f'This desk takes no such webhooks. Set kind = "{kind}" and secret in [helpdesk].'
            return JSONResponse({"error": why}, 404)
        return await receive(self._helpdesks[kind], request)


def check(config: RuntimeSettings, tx: Transaction | None) -> list[Finding]:
    """For `doctor`. `tx` is None if there is no store yet."""
    if not (configured := _configured(config)):
        return []
    found = []
    for settings in configured:
        try:
            open_vendor(settings, config, Web(0))
        except InboundsError as error:
            found.append(Finding("help desk", "fault", str(error), "Mend it where the desk runs."))
    if tx is not None:
        remedy = "`inbounds notes` lists them."
        if why := pauses.why(tx, "notes"):
            found.append(Finding("help desk", "fault", why, "Mend the cause, then: inbounds notes --retry"))
        if notes := outbox.undelivered(tx):
            cause = notes[-1].problem or "No desk is posting them."
            found.append(Finding("help desk", "fault", f"Notes not delivered: {len(notes)}. {cause}", remedy))
        if tickets := inbox.stuck(tx):
            detail = f"Tickets not fetched: {len(tickets)}. {tickets[-1].problem}"
            found.append(Finding("help desk", "fault", detail, remedy))
    paths = " and ".join(PATHS[settings.kind] for settings in configured)
    return found or [Finding("help desk", "ok", f"The desk takes webhooks at {paths}. No note is overdue.")]


def _configured(config: RuntimeSettings) -> list[HelpdeskSettings]:
    found = [config.helpdesk] if config.helpdesk else []
    if config.desk.zendesk_secret and not any(settings.kind == "zendesk" for settings in found):
        found.append(HelpdeskSettings(kind="zendesk", burst_seconds=0))
    return found
