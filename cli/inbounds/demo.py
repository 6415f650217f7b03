"""The demos on the sample firm: three tickets in the terminal, a round trip with a help desk, and the desk."""

import base64
import json
import os
import secrets
import sqlite3
import subprocess
import sys
import threading
import webbrowser
from contextlib import aclosing, closing
from pathlib import Path

import anyio
from rich.rule import Rule
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from inbounds.api import Runtime, open_runtime
from inbounds.config import load_config
from inbounds.output.packets import WIDTH, print_packet
from inbounds.output.terminal import plain, print_json, stderr, stdout
from inbounds_client.settings.desk import HelpdeskSettings, TicketSettings
from inbounds_client.state import ledger
from inbounds_common.errors import InboundsError
from inbounds_common.serving import listen, url_of, web_server
from inbounds_common.text import one_line
from inbounds_common.upstream import within
from inbounds_desk.helpdesks.custom import Generic
from inbounds_desk.tickets.incoming import Incoming, ReadOptions
from inbounds_desk.tickets.read import read_tickets
from inbounds_desk.web.app import serve_desk
from inbounds_desk.web.context import Desk

WORKSPACE = "acme"
# The desk's tickets, and the workspace that a person would pick. Without one, the lookup or the visitor decides.
_SAMPLE_TICKETS = {
    "large-export.txt": None,
    "another-workspace.txt": WORKSPACE,
    "inbox.csv": None,
    "export-failed.eml": WORKSPACE,
}
_YOUR_TURN = """\
  inbounds init my-firm --demo && cd my-firm
  echo "Where can I download an invoice?" | inbounds run - --workspace acme

Then put your own jobs, docs and status page in inbounds.toml, and run `inbounds doctor`.
`inbounds demo --desk` opens the review page, and `inbounds demo --helpdesk` shows a note in a help desk.
In a checkout, write `uv run inbounds` for `inbounds`."""


async def tell_story(config: Path, as_json: bool) -> None:
    """Run three tickets through the real server, over real MCP."""
    narrator = stderr if as_json else stdout
    width = min(narrator.width, WIDTH)

    async def run(heading: str, name: str) -> None:
        [sample] = _sample(config.parent, name)
        words = f"A customer in the workspace {WORKSPACE} writes: “{one_line(sample.ticket.body)}”\n"
        narrator.print(Rule(heading, align="left"), plain(words), sep="\n", width=width)
        print_packet(await runtime.run(sample.ticket, workspace=WORKSPACE), as_json)

    async with open_runtime(config) as runtime:
        await run("1. A draft, with its evidence", "export-failed.eml")
        await run("2. Another workspace's job is denied", "another-workspace.txt")
        narrator.print(Rule("3. A crash does not reset the limits", align="left"), width=width)
        pid, task = await _kill_a_runtime_mid_call(runtime, config)
        narrator.print(
            f"A second runtime (process {pid}) was killed in the middle of its first call. {task} now resumes "
            "with the same grant and deadline. That attempt stays spent, and its outcome is `unknown`.\n",
            width=width,
        )
        print_packet(await runtime.resume(task), as_json)
    narrator.print(Rule("Try your own ticket", align="left"), width=width)
    narrator.print(_YOUR_TURN, soft_wrap=True)


async def _kill_a_runtime_mid_call(runtime: Runtime, config: Path) -> tuple[int, str]:
    ticket = config.parent / "tickets" / "large-export.txt"
    arguments = ["run", str(ticket), "--workspace", WORKSPACE, "--config", str(config)]
    command = [sys.executable, "-m", "inbounds", *arguments]

    async def grants_in_use() -> set[str]:
        return {grant.id for grant in await runtime.operator.list_grants() if grant.attempts_used}

    known = await grants_in_use()
    with closing(sqlite3.connect(config.parent / "jobs.db", isolation_level=None)) as jobs:
        jobs.execute("begin exclusive")  # the jobs database stalls, which holds the call open
        async with await anyio.open_process(command, stdout=subprocess.DEVNULL, stderr=None) as process:
            try:
                while not (busy := await grants_in_use() - known):
                    if process.returncode is not None:
                        raise InboundsError("The demo's second runtime ended before it made a call.")
                    await anyio.sleep(0.05)
            finally:
                if process.returncode is None:
                    process.kill()
    return process.pid, (await runtime.db.read(lambda tx: ledger.find(tx, min(busy)))).name


async def show_helpdesk(path: Path, as_json: bool) -> None:
    """Run a real desk and a pretend help desk, which sign what they send each other on loopback."""
    narrator = stderr if as_json else stdout
    deliver, notes = anyio.create_memory_object_stream[dict[str, object]](1)
    secret, stop = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}", anyio.Event()

    async def take_note(request: Request) -> Response:
        glue.verify(request.headers, await request.body())
        await deliver.send(await request.json())
        return Response()

    async def write(heading: str, words: str) -> None:
        ticket = {"reference": "35436", "organization_id": "1001", "subject": "Export problem", "body": words}
        url, body = f"{url_of(ours)}/webhooks/tickets", json.dumps(ticket)
        narrator.print(Rule(heading, align="left"), f"The help desk posts to {url}:", body, sep="\n")
        with within(60):
            (await glue.post_signed(url, secrets.token_hex(), body.encode())).json()
            note = await notes.receive()
        if as_json:
            print_json(note)
        else:
            narrator.print(f"\nThe desk posts back, with private: true:\n\n{plain(note['text'])}\n")

    with listen("127.0.0.1", 0) as theirs, listen("127.0.0.1", 0) as ours, deliver, notes:
        settings = HelpdeskSettings(kind="webhook", secret=secret, notes_url=url_of(theirs), burst_seconds=0)
        tickets = TicketSettings(organizations={"1001": WORKSPACE})
        config = load_config(path).model_copy(update={"helpdesk": settings, "tickets": tickets})
        glue, [first] = Generic(settings), _sample(path.parent, "export-failed.eml")
        helpdesk = web_server(Starlette(routes=[Route("/", take_note, methods=["POST"])]), grace_seconds=1)
        async with open_runtime(config) as runtime, anyio.create_task_group() as group, aclosing(glue.web):
            group.start_soon(helpdesk.serve, [theirs])
            group.start_soon(serve_desk, Desk(runtime, url_of(ours)), ours, stop)
            await write("1. A ticket comes in, and a private note goes back", one_line(first.ticket.body))
            await write(
                "2. The customer writes again, which makes a linked task",
                "I tried again, and it still fails.",
            )
            stop.set()
            helpdesk.should_exit = True
    narrator.print("To connect your own help desk, see docs/helpdesk.md.")


async def add_sample_tickets(desk: Desk) -> None:
    for name, workspace in _SAMPLE_TICKETS.items():
        for item in _sample(desk.runtime.settings.folder, name, desk.read_options.workspace_column):
            message = item.as_message([workspace] if workspace else desk.lookup.candidates(item))
            arrival = await desk.runtime.submit(message, desk.setup, always=False, hold=True)
            if arrival.is_new and arrival.task.workspace:
                await desk.runtime.work(arrival.task)


def _sample(firm: Path, name: str, workspace_column: str | None = None) -> list[Incoming]:
    items = read_tickets(firm / "tickets" / name, ReadOptions(workspace_column))
    return [item for item in items if isinstance(item, Incoming)]


def open_in_browser(link: str) -> None:
    # With no screen, Python would start a text browser in this very terminal.
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
