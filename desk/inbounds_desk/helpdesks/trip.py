"""What the desk mounts, runs and shows of the round trip."""

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from inbounds_client.runtime.runtime import Runtime
from inbounds_client.settings import RuntimeSettings
from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_client.tasks import pauses
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.health import Finding
from inbounds_common.upstream.web import Web
from inbounds_desk.helpdesks import inbox, outbox, webhooks
from inbounds_desk.helpdesks.helpdesk import Helpdesk, open_vendor

PATHS = {"webhook": "/webhooks/tickets", "zendesk": "/webhooks/zendesk", "chatwoot": "/webhooks/chatwoot"}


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
        return await webhooks.receive(self._helpdesks[kind], request)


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
