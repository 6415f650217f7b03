"""How long a person waits: for a server's first `tools/list`, for `inbounds run`, and for its exit at a deadline.

python -m benchmarks.startup
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks.peers import servers, wire
from inbounds_common.times import from_iso

ROUNDS = 11
MOST_OF_A_BARE_CALL, MOST_PAST_DEADLINE = 1.3, 0.3  # a ratio, and seconds
BARE_CALL = """
import anyio, mcp
from mcp.server.mcpserver import MCPServer

server = MCPServer("echo")
server.tool(name="echo")(lambda: "hello")

async def main():
    async with mcp.Client(server) as client:
        assert not (await client.call_tool("echo")).is_error

anyio.run(main)
"""


def over_stdio(command, config, token):
    options = {"cwd": config.folder, "env": {**os.environ, "INBOUNDS_TOKEN": token}, "text": True}
    started = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:
        print(wire.message("tools/list"), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["result"]["tools"]
        return figures_of(psutil.Process(process.pid), started)


def over_http(command_for, config, token):
    async def list_tools(port):
        async with wire.connection(port) as send:
            assert (await send(wire.request(port, token, "tools/list")))["tools"]

    started = time.perf_counter()
    with servers.serving(command_for, config) as server:
        asyncio.run(list_tools(server.port))
        return figures_of(server.process, started)


def figures_of(process, started):
    return time.perf_counter() - started, sum(process.cpu_times()[:2]), servers.megabytes(process)


def compare(title, start, ours, theirs, *arguments):
    rounds = [(start(ours, *arguments), start(theirs, *arguments)) for _ in range(1 + ROUNDS)][1:]
    print(f"{title}, medians of {ROUNDS} starts after a first:")
    for place, unit in enumerate(("s", "s of processor", "MB")):
        mine, other = (median(pair[side][place] for pair in rounds) for side in (0, 1))
        print(f"  inbounds {mine:.2f} {unit}, FastMCP {other:.2f}: {mine / other:.2f} times", flush=True)


def seconds_for(command, folder):
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def compare_a_run(folder):
    ours = [*servers.INBOUNDS, "run", "tickets/export-failed.eml", "--workspace", "acme"]
    bare = [sys.executable, "-c", BARE_CALL]
    rounds = [(seconds_for(ours, folder), seconds_for(bare, folder)) for _ in range(1 + ROUNDS)][1:]
    mine, other = map(median, zip(*rounds, strict=True))
    ratio = median(first / second for first, second in rounds)  # in pairs, since a machine's speed drifts
    print(f"inbounds run: {mine:.2f} s, a bare import of mcp and one call {other:.2f}: {ratio:.2f} times")
    return ratio


def seconds_past_deadline(folder):
    """From the deadline of a task whose model hangs to the command's exit."""
    config = Path(folder, "short.toml")
    config.write_text(Path(folder, "inbounds.toml").read_text() + "\n[profiles.triage]\nseconds = 1\n")
    Path(folder, "hang.json").write_text(json.dumps({"turns": [{"wait": 60, "calls": []}]}))
    options = ["--workspace", "acme", "--model", "scripted:hang.json", "--config", config, "--json"]
    command = [*servers.INBOUNDS, "run", "tickets/large-export.txt", *options]
    packet = json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)
    assert packet["reason"] == "deadline"
    return time.time() - from_iso(packet["deadline"])


def main():
    with tempfile.TemporaryDirectory() as folder:
        config = servers.make_firm(folder)
        [token] = servers.make_keys(config, ["acme"])
        compare("stdio", over_stdio, [*servers.INBOUNDS, "serve"], servers.FASTMCP, config, token)
        compare("HTTP", over_http, servers.inbounds, servers.fastmcp, config, token)
        run, late = compare_a_run(folder), median(seconds_past_deadline(folder) for _ in range(ROUNDS))
    print(f"From the deadline to the exit: {late:.2f} s")
    sys.exit(0 if run <= MOST_OF_A_BARE_CALL and late <= MOST_PAST_DEADLINE else "`run` is too slow.")


if __name__ == "__main__":
    main()
