"""The configured help desk, as the desk runs it and `doctor` checks it. Its credentials go no further than this."""

import re
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import anyio

from inbounds_client.settings import RuntimeSettings
from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_client.tasks import waiting
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tasks.worker import repeat
from inbounds_common.database import Transaction
from inbounds_common.errors import Finding, InboundsError
from inbounds_common.times import DAY
from inbounds_common.upstream import within
from inbounds_desk.helpdesks import inbox, outbox
from inbounds_desk.helpdesks.chatwoot import Chatwoot
from inbounds_desk.helpdesks.custom import Custom, Generic
from inbounds_desk.helpdesks.freshdesk import Freshdesk
from inbounds_desk.helpdesks.intercom import Intercom
from inbounds_desk.helpdesks.jira import Jira
from inbounds_desk.helpdesks.vendor import FETCH_SECONDS, Vendor
from inbounds_desk.helpdesks.webhooks import PATHS
from inbounds_desk.helpdesks.zendesk import Zendesk

IDLE_SECONDS = 0.25
VENDORS: dict[str, type[Vendor]] = {
    "zendesk": Zendesk,
    "chatwoot": Chatwoot,
    "intercom": Intercom,
    "freshdesk": Freshdesk,
    "jira": Jira,
    "webhook": Generic,
}
_SUBJECT = "help desk"
_NO_TICKET = "It logged in, and found no ticket of the last 30 days."


def open_vendor(settings: HelpdeskSettings, config: RuntimeSettings) -> Vendor:
    ours = f"{settings.secret} {settings.client_secret} {settings.token} {settings.options}"
    for variable in re.findall(r"\$\{\w+\}", ours):
        if variable in config.sandbox.model_dump_json():
            raise InboundsError(
                f"[sandbox] uses {variable}, the help desk's credential. No script may have it."
            )
    return Custom(settings, config.folder) if settings.kind == "python" else VENDORS[settings.kind](settings)


class Helpdesk:
    def __init__(self, settings: HelpdeskSettings, runtime: Runtime) -> None:
        self._vendor = open_vendor(settings, runtime.settings)
        self.inbox = inbox.Inbox(runtime, self._vendor)

    async def run(self, desk_url: str, stop: anyio.Event) -> None:
        """Poll, fetch conversations and post notes, until `stop`."""
        settings = self._vendor.settings
        try:
            async with anyio.create_task_group() as group:
                if settings.can_read:
                    group.start_soon(self._repeat, self.inbox.fetch_one, stop)
                if settings.can_read and settings.polls_every:
                    group.start_soon(self._repeat, self.inbox.poll, stop)
                if settings.posts_notes:
                    notes = outbox.Outbox(self.inbox.db, self._vendor, desk_url)
                    group.start_soon(self._repeat, notes.deliver_one, stop)
                await stop.wait()
                group.cancel_scope.deadline = anyio.current_time() + 5  # what is cut short is safe to redo
        finally:
            with anyio.CancelScope(shield=True):
                await self._vendor.web.aclose()

    async def _repeat(self, step: Callable[[], Awaitable[float | None]], stop: anyio.Event) -> None:
        """Repeat `step`, which returns the seconds until its next run, or None if it was idle."""

        async def politely() -> float:
            pause, quiet = await step(), self._vendor.quiet_until - time.monotonic()
            return max(IDLE_SECONDS if pause is None else pause, min(quiet, 60))

        await repeat(politely, stop, "The help desk's work", 5)


async def check_login(config: RuntimeSettings) -> list[Finding]:
    """Log in, and read the newest ticket."""
    if not (settings := config.helpdesk):
        return []
    try:
        vendor = open_vendor(settings, config)
        if not settings.can_read:
            return [Finding(_SUBJECT, "ok", f"The desk takes webhooks at {PATHS[settings.kind]}.")]
        async with aclosing(vendor.web), aclosing(vendor.changed_since(time.time() - 30 * DAY)) as changes:
            with within(FETCH_SECONDS):
                if not (change := await anext(changes, None)):
                    return [Finding(_SUBJECT, "warning", _NO_TICKET)]
                found = await vendor.fetch(change[0])
    except InboundsError as error:
        return [Finding(_SUBJECT, "fault", str(error), "Check [helpdesk], where the desk runs.")]
    whose = f"the organisation {found.organizations[0]}" if found.organizations else "no organisation"
    return [Finding(_SUBJECT, "ok", f"It logged in and read ticket {change[0]}, which names {whose}.")]


def check_backlog(tx: Transaction) -> list[Finding]:
    faults = [f"Its changes cannot be listed. {problem}" for problem in inbox.failing_polls(tx).values()]
    if why := waiting.why_paused(tx, "notes"):
        faults.append(f"{why} Fix the cause, then run `inbounds notes --retry`.")
    if notes := outbox.undelivered(tx):
        faults.append(f"Notes not delivered: {len(notes)}. {notes[-1].problem or 'No desk is posting them.'}")
    if tickets := inbox.stuck(tx):
        faults.append(f"Tickets not fetched: {len(tickets)}. {tickets[-1]['problem']}")
    return [Finding(_SUBJECT, "fault", fault, "`inbounds notes` has the list.") for fault in faults]
