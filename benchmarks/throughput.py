"""Guarded `read_job_status` over HTTP from 32 clients, and from one, beside a bare SDK tool, FastMCP and MCP Toolbox.

python -m benchmarks.throughput       It exits 1 if our lead over FastMCP is lost.
"""

import asyncio
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.peers import servers, wire

CLIENTS, ROUNDS, SECONDS = 32, 25, 0.4
LEAST_LEADS = {wire.NEWEST: 1.9, wire.WITH_HANDSHAKE: 1.7}  # a tenth under the usual, since runs vary by that
SERVERS = {
    "inbounds": servers.inbounds,
    "bare SDK": servers.echo,
    "FastMCP": servers.fastmcp,
    "FastMCP, tuned": lambda config, port: [*servers.fastmcp(config, port), "--tuned"],
    "Toolbox": servers.toolbox,
}


async def load(server, tokens, protocol):
    """Calls a second, and the server's processor milliseconds a call."""

    async def client(token):
        request, calls = wire.read_job(server.port, token, "J-42", protocol), 0
        async with wire.connection(server.port) as send:
            while time.perf_counter() - started < SECONDS:
                assert "J-42" in (await send(request))["content"][0]["text"]
                calls += 1
        return calls

    cpu, started = server.cpu_seconds(), time.perf_counter()
    calls = sum(await asyncio.gather(*map(client, tokens)))
    return calls / (time.perf_counter() - started), (server.cpu_seconds() - cpu) / calls * 1000


async def compare(running, tokens, protocol):
    rounds = [
        {name: await load(server, tokens, protocol) for name, server in running.items()}
        for _ in range(1 + ROUNDS)
    ][1:]  # the first warms up
    print(f"protocol {protocol}, {len(tokens)} at once, medians of {ROUNDS} rounds:")
    for name in running:
        rate, cpu = map(median, zip(*(figures[name] for figures in rounds), strict=True))
        ratio = median(figures["inbounds"][0] / figures[name][0] for figures in rounds)
        beside = f"; inbounds has {ratio:.2f} times its rate" if name != "inbounds" else ""
        print(f"  {name}: {rate:.0f} calls/s, {cpu:.2f} ms of processor a call{beside}")
    return median(figures["inbounds"][0] / figures["FastMCP"][0] for figures in rounds)


def main():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        config = servers.make_firm(folder)
        tokens = servers.make_keys(config, ["acme"] * CLIENTS)
        running = {name: stack.enter_context(servers.serving(how, config)) for name, how in SERVERS.items()}
        held = [asyncio.run(compare(running, tokens, each)) >= least for each, least in LEAST_LEADS.items()]
        asyncio.run(compare(running, tokens[:1], wire.NEWEST))
    sys.exit(0 if all(held) else f"The lead over FastMCP is under its limit: {LEAST_LEADS}.")


if __name__ == "__main__":
    main()
