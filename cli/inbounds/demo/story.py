"""The demo: three tickets of the sample firm, through the real server over real MCP."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
from rich.rule import Rule

from inbounds.api import Packet, Runtime, open_runtime
from inbounds.output.packets import WIDTH, print_packet
from inbounds.output.terminal import plain, stderr, stdout
from inbounds_client.state import ledger
from inbounds_common.errors import InboundsError
from inbounds_desk.tickets.incoming import ReadOptions, Unreadable
from inbounds_desk.tickets.read import read_tickets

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
