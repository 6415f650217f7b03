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
from inbounds_desk.helpdesks import inbox, outbox
from inbounds_desk.helpdesks.chatwoot import Chatwoot
from inbounds_desk.helpdesks.generic import Generic
from inbounds_desk.helpdesks.notes import is_ours
from inbounds_desk.helpdesks.outbox import FETCH_SECONDS, Outbox, pause_after
from inbounds_desk.helpdesks.vendor import (
    CUT,
    LARGEST_REPLY,
    NOT_THE_CUSTOMERS,
    BadSignature,
    Changed,
    Ignored,
    Vendor,
    download_files,
)
from inbounds_desk.helpdesks.zendesk import Zendesk
from inbounds_desk.tickets.conversation import Conversation, Post
from inbounds_desk.tickets.exports import posts_of
from inbounds_desk.tickets.fields import Fields, fold
from inbounds_desk.tickets.incoming import BadInput, Incoming, ReadOptions, Unreadable, name_safely
from inbounds_desk.tickets.read import parse_tickets
from inbounds_desk.tickets.records import workspace_in
from inbounds_desk.tickets.workspaces import WorkspaceLookup

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_LONGEST_POST, _MOST_CHARACTERS = 200_000, 600_000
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
    ours = f"{settings.secret} {settings.client_secret} {settings.token}"
    for variable in re.findall(r"\$\{\w+\}", ours):
        if variable in config.sandbox.model_dump_json():
            raise InboundsError(
                f"[sandbox] uses {variable}, the help desk's credential. No script may have it."
            )
    return _VENDORS[settings.kind](settings, reveal(settings.secret or "").strip(), web)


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

    def message_in(
        self,
        ticket: str,
        conversation: Conversation,
        new: Sequence[Post],
        files: dict[tuple[str, str], bytes],
    ) -> Message:
        posts: list[Post] = []
        room = _MOST_CHARACTERS
        for post in reversed(conversation.posts):
            # Our earlier notes hold old evidence, which may even be another workspace's.
            if room > 0 and (post in new or not is_ours(post.text)):
                lacking = [file for file in post.files if file not in files]
                posts.insert(0, replace(post, text=post.text[:_LONGEST_POST], files=lacking))
                room -= len(posts[0].text)
        is_cut = room <= 0 or any(len(post.text) > _LONGEST_POST for post in conversation.posts)
        kept = replace(conversation, posts=posts, warnings=[*conversation.warnings, *[CUT] * is_cut])
        ids = {post.id for post in new}
        attachments = name_safely([(name, content) for (name, _), content in files.items()])
        read = Incoming(
            replace(kept, attachments=attachments).as_ticket(
                [post for post in posts if post.id in ids], ticket
            ),
            "",
        )
        read = replace(read, workspace=workspace_in(conversation.fields, self.workspace_column))
        named = [replace(read, organization=name) for name in conversation.organizations]
        # An inbox that the lookup does not know is no organisation.
        unknown = [item for item in named if not (item.organization or "").startswith("inbox:")]
        incoming = next(filter(self.candidates, named), unknown[0] if unknown else read)
        return self.delivered(incoming, [self._digest(ticket, post) for post in new])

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
        waiting = conversation.unanswered()
        new = await self.db.read(
            lambda tx: [post for post in waiting if not task_of(tx, self._digest(ticket, post))]
        )
        if not new:
            return None
        home = reveal(self.settings.url or "")
        files = await download_files(conversation, self.vendor, self._web, home)
        message = await run_sync(self.message_in, ticket, conversation, new, files)
        return None if message.ticket.automatic else message

    def _digest(self, ticket: str, post: Post) -> str:
        return digest(self.settings.kind, ticket, post.id)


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


async def receive_webhook(helpdesk: Helpdesk | None, kind: str, request: Request) -> Response:
    """What is ignored gets a 200 too, since errors make a help desk switch its webhook off."""
    if not helpdesk or helpdesk.settings.kind != kind:
        why = f'This desk takes no such webhooks. Set kind = "{kind}" and secret in [helpdesk].'
        return JSONResponse({"error": why}, 404)
    body = await request.body()
    try:
        helpdesk.vendor.verify(request.headers, body)
        heard = await run_sync(_hear, helpdesk, body, request.headers.get("webhook-id"))
        if isinstance(heard, Ignored):
            return JSONResponse({"status": "ignored", "why": heard.why})
        if isinstance(heard, Changed):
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


def _hear(helpdesk: Helpdesk, body: bytes, delivery: str | None) -> Ignored | Changed | Message:
    """Decide what a webhook means: ignore it, fetch the conversation, or use its message."""
    try:
        event = Fields(json.loads(body))
    except (ValueError, RecursionError):
        event = Fields(None)  # the readers say what is wrong with it
    heard = helpdesk.vendor.hear(event)
    if isinstance(heard, Changed) and heard.conversation and not helpdesk.settings.url:
        if not (new := heard.conversation.unanswered()):
            return NOT_THE_CUSTOMERS
        return helpdesk.message_in(heard.ticket, heard.conversation, new, {})
    if heard is not None:
        return heard
    record = next((inner for name in ("ticket", "detail", "data") if (inner := event.child(name)).raw), event)
    if not (_is_the_customers(event) and _is_the_customers(record)):
        return NOT_THE_CUSTOMERS
    incoming = _read_webhook(body, ReadOptions(helpdesk.workspace_column, solved=True))
    if incoming.ticket.automatic or is_ours(incoming.ticket.body):
        return NOT_THE_CUSTOMERS
    kind = helpdesk.settings.kind
    if kind == "zendesk" and not record.has(*_PRIVACY_FLAGS):
        incoming = _warned(incoming, _NO_FLAG)
    # A redelivery is known by what is signed: in Standard Webhooks its id, and otherwise its body.
    return helpdesk.delivered(incoming, [digest(kind, delivery if delivery and kind == "webhook" else body)])


def _read_webhook(body: bytes, options: ReadOptions) -> Incoming:
    items = parse_tickets("webhook.json", body, options)
    if isinstance(first := next(items), Unreadable):
        raise BadInput(first.cause)
    if next(items, None) is not None:
        raise BadInput("A webhook must hold one ticket, and this has more.")
    return first


def _is_the_customers(record: Fields) -> bool:
    """Whether the newest message is. The readers would go back to the last one that the customer wrote."""
    role = record.child("author").text("role", "type") or record.text("author_role", "message_type")
    if fold(role) in _STAFF or record.flag("staff", "is_staff") or record.flag("automatic"):
        return False
    return all(post.role == "Customer" for post in posts_of(record, None, [])[-1:])


def _warned(incoming: Incoming, warning: str) -> Incoming:
    warnings = (*incoming.ticket.warnings, warning)
    return replace(incoming, ticket=incoming.ticket.model_copy(update={"warnings": warnings}))


def check(config: RuntimeSettings, tx: Transaction | None) -> list[Finding]:
    """For `doctor`. `tx` is None if there is no store yet."""
    if not (settings := config.helpdesk):
        return []
    found = []
    try:
        open_vendor(settings, config, Web(0))
    except InboundsError as error:
        found.append(Finding("help desk", "fault", str(error), "Fix it where the desk runs."))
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
    paths = PATHS[settings.kind]
    return found or [Finding("help desk", "ok", f"The desk takes webhooks at {paths}. No note is overdue.")]
