"""One help desk, as the desk's process holds it. Its credentials go no further than this object."""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import anyio
from anyio.to_thread import run_sync

from inbounds_client.runtime.runtime import Runtime
from inbounds_client.settings import RuntimeSettings
from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.contract.tools import check_label
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.settings import reveal
from inbounds_common.upstream.faults import within
from inbounds_common.upstream.web import Web
from inbounds_desk.arrivals import LOCK, digest_of
from inbounds_desk.helpdesks import conversations, inbox, messages
from inbounds_desk.helpdesks.chatwoot import Chatwoot
from inbounds_desk.helpdesks.outbox import FETCH_SECONDS, Outbox, pause_after
from inbounds_desk.helpdesks.plain import Plain
from inbounds_desk.helpdesks.vendor import LARGEST_REPLY, Conversation, Post, Vendor
from inbounds_desk.helpdesks.zendesk import Zendesk
from inbounds_desk.tickets.incoming import Incoming
from inbounds_desk.tickets.workspaces import WorkspaceLookup

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_VENDORS: dict[str, Callable[[HelpdeskSettings, str, Web], Vendor]] = {
    "zendesk": Zendesk,
    "chatwoot": Chatwoot,
    "webhook": Plain,
}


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

    def message_in(self, conversation: Conversation, new: Sequence[Post], read: Incoming) -> messages.Message:
        named = [replace(read, organization=name) for name in conversation.organizations]
        # An inbox that the lookup does not know is no organisation.
        unknown = [item for item in named if not (item.organization or "").startswith("inbox:")]
        incoming = next(filter(self.candidates, named), unknown[0] if unknown else read)
        digests = [self._digest(conversation, post) for post in new]
        return messages.Message(incoming, self.candidates(incoming), conversation.ticket, digests)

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
            arrival = await self.db.write(
                lambda tx: messages.take_in(tx, message, self.setup, self.settings), LOCK
            )
            if not arrival.is_new:  # another desk took in some of these messages, but perhaps not all
                return True
        await self.db.write(lambda tx: inbox.remove(tx, signal), inbox.LOCK)
        return True

    async def _fetch(self, ticket: str) -> messages.Message | None:
        """None if the customer has said nothing new."""
        with within(FETCH_SECONDS):
            conversation = await self.vendor.fetch(ticket)
        if conversation is None:
            return None
        waiting = conversations.unanswered(conversation)
        new = await self.db.read(
            lambda tx: [
                post for post in waiting if not messages.task_of(tx, self._digest(conversation, post))
            ]
        )
        if not new:
            return None
        home = reveal(self.settings.url or "")
        files = await conversations.download_files(conversation, self.vendor, self._web, home)
        read = await run_sync(conversations.as_ticket, conversation, new, files, self.workspace_column)
        return None if read.ticket.automatic else await run_sync(self.message_in, conversation, new, read)

    def _digest(self, conversation: Conversation, post: Post) -> str:
        return digest_of(self.settings.kind, conversation.ticket, post.id)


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
