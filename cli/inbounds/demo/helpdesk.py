"""The help desk demo: a real desk and a pretend help desk, which sign what they send each other on loopback."""

import base64
import json
import math
import secrets
from pathlib import Path

import anyio
from rich.rule import Rule
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from inbounds.api import open_runtime
from inbounds.config import load_config
from inbounds.output.terminal import plain, print_json, stderr, stdout
from inbounds_client.settings.desk import HelpdeskSettings, TicketSettings
from inbounds_common.errors import InboundsError
from inbounds_common.serving import listen, url_of, web_server
from inbounds_common.upstream.faults import within
from inbounds_common.upstream.web import Web
from inbounds_desk.helpdesks.generic import Generic
from inbounds_desk.tickets.incoming import ReadOptions, Unreadable
from inbounds_desk.tickets.read import read_tickets
from inbounds_desk.web.app import serve_desk
from inbounds_desk.web.context import Desk

_TICKET = {"reference": "35436", "organization_id": "1001", "subject": "Export problem"}


def _messages(firm: Path) -> dict[str, str]:
    """What the customer writes, by the heading of each step."""
    [first] = read_tickets(firm / "tickets" / "export-failed.eml", ReadOptions())
    if isinstance(first, Unreadable):
        raise InboundsError(first.cause)
    return {
        "1. A ticket comes in, and a private note goes back": " ".join(first.ticket.body.split()),
        "2. The customer writes again, which makes a linked task": "I tried again, and it still fails.",
    }


async def show_helpdesk(path: Path, as_json: bool) -> None:
    narrator = stderr if as_json else stdout
    deliver, notes = anyio.create_memory_object_stream[dict[str, object]](math.inf)
    secret, web, stop = (
        f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
        Web(10_000),
        anyio.Event(),
    )

    async def take_note(request: Request) -> Response:
        glue.verify(request.headers, await request.body())
        await deliver.send(await request.json())
        return Response()

    with listen("127.0.0.1", 0) as theirs, listen("127.0.0.1", 0) as ours, deliver, notes:
        settings = HelpdeskSettings(kind="webhook", secret=secret, notes_url=url_of(theirs), burst_seconds=0)
        tickets = TicketSettings(organizations={_TICKET["organization_id"]: "acme"})
        config = load_config(path).model_copy(update={"helpdesk": settings, "tickets": tickets})
        glue = Generic(settings, web)
        helpdesk = web_server(Starlette(routes=[Route("/", take_note, methods=["POST"])]), grace_seconds=1)
        async with open_runtime(config) as runtime, anyio.create_task_group() as group:
            group.start_soon(helpdesk.serve, [theirs])
            group.start_soon(serve_desk, Desk(runtime, url_of(ours)), ours, stop)
            for number, (heading, words) in enumerate(_messages(path.parent).items()):
                body, url = (
                    json.dumps({**_TICKET, "body": words}).encode(),
                    f"{url_of(ours)}/webhooks/tickets",
                )
                narrator.print(
                    Rule(heading, align="left"), f"The help desk posts to {url}:", body.decode(), sep="\n"
                )
                with within(60):
                    (
                        await web.send(
                            "The desk", "POST", url, glue.signed(f"msg_{number}", body), content=body
                        )
                    ).json()
                    note = await notes.receive()
                if as_json:
                    print_json(note)
                else:
                    narrator.print(f"\nThe desk posts back, with private: true:\n\n{plain(note['text'])}\n")
            await web.aclose()
            stop.set()
            helpdesk.should_exit = True
    narrator.print("To connect your own help desk, see docs/helpdesk.md.")
