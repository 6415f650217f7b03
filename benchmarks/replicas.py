"""Two replicas and 32 workspaces, with PostgreSQL near and 3 ms away, beside an older checkout.

python -m benchmarks.replicas [CHECKOUT]       Linux only. By default the older one is the first release.
"""

import asyncio
import io
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import psutil

from benchmarks.peers import servers, wire
from tests.faults.balancer import Balancer
from tests.faults.cluster import own_cluster
from tests.support.needs import ROOT

FIRST_RELEASE = "db47e56"
WORKSPACES, DELAY, ROUNDS, SECONDS = 32, 0.003, 3, 3.0
LEAST_RATIOS = {"near": 1.25, "far": 10}
CONFIG = """
[storage]
url = "{url}"
[grants]
max_attempts = 1000000
[jobs]
kind = "sql"
url = "sqlite:///jobs.db"
query = "select :job_id as job_id, workspace_id, 'failed' as status from owners where workspace_id = :workspace"
"""


def command_of(checkout):
    packages = [str(checkout / name) for name in ("cli", "desk", "client_runtime", "common", "server")]
    return ["env", f"PYTHONPATH={os.pathsep.join(packages)}", *servers.INBOUNDS]


def deploy(stack, checkout, url):
    """Two replicas on an empty database, and a grant's token for each workspace."""
    folder, command = Path(stack.enter_context(tempfile.TemporaryDirectory())), command_of(checkout)
    (folder / "inbounds.toml").write_text(CONFIG.format(url=url))
    with closing(sqlite3.connect(folder / "jobs.db")) as db, db:
        db.execute("create table owners (workspace_id text primary key)")
        db.executemany("insert into owners values (?)", [(f"w{n}",) for n in range(WORKSPACES)])
    create = [*command, "key", "create", "--operator", "ada", "--workspaces", "*", "--json"]
    key = json.loads(subprocess.run(create, cwd=folder, check=True, capture_output=True).stdout)["token"]

    def serve(config, port):
        return [*command, "serve", "--http", f"127.0.0.1:{port}"]

    replicas = [stack.enter_context(servers.serving(serve, SimpleNamespace(folder=folder))) for _ in range(2)]
    terms = {"ticket": "1", "attempts": 10**6, "seconds": 3600}
    with httpx.Client(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=60) as http:
        grants = f"http://127.0.0.1:{replicas[0].port}/operator/grants"
        tokens = [
            http.post(grants, json={"workspace": f"w{n}", **terms}).json()["token"] for n in range(WORKSPACES)
        ]
    return SimpleNamespace(replicas=replicas, tokens=tokens, folder=folder, command=command)


async def load(deployment):
    """Calls a second, the replicas' processor milliseconds a call, and how busy the whole machine was."""

    async def client(number, token):
        port, calls = deployment.replicas[number % 2].port, 0
        async with wire.connection(port) as send:
            while time.perf_counter() - started < SECONDS:
                await send(wire.read_job(port, token, "J-1"))
                calls += 1
        return calls

    def cpu():
        return sum(replica.cpu_seconds() for replica in deployment.replicas)

    psutil.cpu_percent()
    before, started = cpu(), time.perf_counter()
    calls = sum(await asyncio.gather(*(client(*each) for each in enumerate(deployment.tokens))))
    return calls / (time.perf_counter() - started), 1000 * (cpu() - before) / calls, psutil.cpu_percent()


def older_checkout(stack, release=FIRST_RELEASE):
    if sys.argv[1:]:
        return Path(sys.argv[1]).absolute()
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, check=True, capture_output=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return Path(folder)


def main():
    with ExitStack() as stack:
        cluster = stack.enter_context(own_cluster())
        port = urlsplit(cluster.url).port
        distant = stack.enter_context(Balancer([port], check=False, delay=DELAY))
        running = {}
        for name, checkout in (("older", older_checkout(stack)), ("ours", ROOT)):
            for where, through in (("near", port), ("far", distant.port)):
                url = cluster.new_database(f"{name}_{where}").replace(f":{port}/", f":{through}/")
                running[name, where] = deploy(stack, checkout, url)
        rounds = [
            {name: asyncio.run(load(each)) for name, each in running.items()} for _ in range(1 + ROUNDS)
        ][1:]
        ours = running["ours", "far"]
        subprocess.run([*ours.command, "audit", "verify"], cwd=ours.folder, check=True)
    for name in running:
        rate, cpu, busy = map(median, zip(*(figures[name] for figures in rounds), strict=True))
        print(
            f"{', '.join(name)}: {rate:.0f} calls/s, {cpu:.1f} ms of processor a call, machine {busy:.0f}% busy"
        )
    held = True
    for where, least in LEAST_RATIOS.items():
        ratio = median(figures["ours", where][0] / figures["older", where][0] for figures in rounds)
        print(
            f"With PostgreSQL {where}, ours has {ratio:.2f} times the older rate. The least allowed is {least}."
        )
        held &= ratio >= least
    sys.exit(0 if held else "A rate is too low.")


if __name__ == "__main__":
    main()
