"""The demos on the sample firm: three tickets in the terminal, a round trip with a help desk, and the desk."""

import base64
import json
import math
import os
import secrets
import sqlite3
import subprocess
import sys
import threading
import webbrowser
from contextlib import closing
from pathlib import Path

import anyio
from rich.rule import Rule
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from inbounds.api import Packet, Runtime, open_runtime
from inbounds.config import load_config
from inbounds.output.packets import WIDTH, print_packet
from inbounds.output.terminal import plain, print_json, stderr, stdout
from inbounds_client.settings.desk import HelpdeskSettings, TicketSettings
from inbounds_client.state import ledger
from inbounds_common.errors import InboundsError
from inbounds_common.serving import listen, url_of, web_server
from inbounds_common.upstream import Web, within
from inbounds_desk.helpdesks.generic import Generic
from inbounds_desk.tickets.incoming import Incoming, ReadOptions, Unreadable
from inbounds_desk.tickets.read import read_tickets
from inbounds_desk.web.app import serve_desk
from inbounds_desk.web.context import Desk

WORKSPACE = "acme"
_YOUR_TURN = """\
  inbounds init my-firm --demo && cd my-firm
  echo "Where can I download an invoice?" | inbounds run - --workspace acme

Then put your own jobs, docs and status page in inbounds.toml, and run `inbounds doctor`.
`inbounds demo --desk` opens the review page, and `inbounds demo --helpdesk` shows a note in a help desk.
In a checkout, write `uv run inbounds` for `inbounds`."""


async def tell_story(config: Path, as_json: bool) -> None:
    narrator = stderr if as_json else stdout
    tickets = config.parent / "tickets"

    def say(text: str, *, heading: bool = False) -> None:
        narrator.print(
            Rule(text, align="left") if heading else plain(text) + "\n", width=min(narrator.width, WIDTH)
        )

    async def run(runtime: Runtime, path: Path) -> Packet:
        [read] = read_tickets(path, ReadOptions())
        if isinstance(read, Unreadable):
            raise InboundsError(read.cause)
        say(f"A customer in the workspace {WORKSPACE} writes: “{' '.join(read.ticket.body.split())}”")
        return await runtime.run(read.ticket, workspace=WORKSPACE)

    async with open_runtime(config) as runtime:
        say("1. A draft, with its evidence", heading=True)
        print_packet(await run(runtime, tickets / "export-failed.eml"), as_json)

        say("2. Another workspace's job is denied", heading=True)
        print_packet(await run(runtime, tickets / "another-workspace.txt"), as_json)

        say("3. A crash does not reset the limits", heading=True)
        pid, task = await _kill_a_runtime_mid_call(runtime, config, tickets / "large-export.txt")
        say(
            f"A second runtime (process {pid}) was killed in the middle of its first call. {task} now resumes "
            "with the same grant and deadline. That attempt stays spent, and its outcome is `unknown`."
        )
        print_packet(await runtime.resume(task), as_json)

    say("Try your own ticket", heading=True)
    narrator.print(_YOUR_TURN, soft_wrap=True)


async def _kill_a_runtime_mid_call(runtime: Runtime, config: Path, ticket: Path) -> tuple[int, str]:
    command = [
        sys.executable,
        "-m",
        "inbounds",
        "run",
        str(ticket),
        "--workspace",
        WORKSPACE,
        "--config",
        str(config),
    ]
    known = {grant.id for grant in await runtime.operator.list_grants()}
    with closing(sqlite3.connect(config.parent / "jobs.db", isolation_level=None)) as jobs:
        jobs.execute("begin exclusive")  # the jobs database stalls, which holds the call open
        async with await anyio.open_process(command, stdout=subprocess.DEVNULL, stderr=None) as process:
            try:
                while not (
                    busy := [
                        g
                        for g in await runtime.operator.list_grants()
                        if g.attempts_used and g.id not in known
                    ]
                ):
                    if process.returncode is not None:
                        raise InboundsError("The demo's second runtime ended before it made a call.")
                    await anyio.sleep(0.05)
            finally:
                if process.returncode is None:
                    process.kill()
    return process.pid, (await runtime.db.read(lambda tx: ledger.find(tx, busy[0].id))).name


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


# The workspace that a person would pick. Without one, the lookup or the visitor decides.
_SAMPLE_TICKETS = {
    "large-export.txt": None,
    "another-workspace.txt": "acme",
    "inbox.csv": None,
    "export-failed.eml": "acme",
}


async def add_sample_tickets(desk: Desk) -> None:
    for name, workspace in _SAMPLE_TICKETS.items():
        for item in read_tickets(desk.runtime.settings.folder / "tickets" / name, desk.read_options):
            if not isinstance(item, Incoming):
                continue
            message = item.as_message([workspace] if workspace else desk.lookup.candidates(item))
            arrival = await desk.runtime.submit(message, desk.setup, always=False, hold=True)
            if arrival.is_new and arrival.task.workspace:
                await desk.runtime.work(arrival.task)


def open_in_browser(link: str) -> None:
    # With no screen, Python would start a text browser in this very terminal.
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
