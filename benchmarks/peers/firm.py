"""Call a feature as a user would, and measure the processor time that inbounds spends on it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path

import httpx2
import psutil

from benchmarks.peers import wire
from tests.desk.web.support import Person
from tests.support.cli import COMMAND, inbounds, inbounds_json
from tests.support.processes import server_process

stack = ExitStack()
CONFIG = """
grants.max_attempts = 1000000
http = { requests_per_minute = 1000000, reads_per_minute = 1000000 }
desk.concurrency = 0
[[lookups]]
name = "list_jobs"
description = "Jobs."
kind = "sql"
url = "sqlite:///jobs.db"
query = '''with recursive up(i) as (select 1 union all select i + 1 from up where i < :rows)
select i, workspace_id, status from up, jobs where workspace_id = :workspace and id = 'J-42' '''
arguments = { rows = { type = "integer" } }
"""


def spent(process, act, repeat=False):
    """The processor time that `act` costs a process and its ended children. Repeated, it is a warm mean."""
    if repeat:
        act()
    before, count, cost = sum(process.cpu_times()[:4]), 0, 0
    while not count or (repeat and cost < 0.15):
        act()
        count, cost = count + 1, sum(process.cpu_times()[:4]) - before
    return max(cost, 0.01) / count


class Firm:
    """A copy of a firm's folder. Each method that calls a feature returns what that cost."""

    def __init__(self, like=None, config=""):
        self.env = {}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(like.folder if like else sample(), self.folder, dirs_exist_ok=True)
        with (self.folder / "inbounds.toml").open("a") as file:
            file.write(f"\n{config}\n")

    def write(self, name, content):
        if isinstance(content, dict):
            for inner, data in content.items():
                self.write(f"{name}/{inner}", data)
        else:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def python(self, *arguments):
        def run():
            done = subprocess.run(
                [sys.executable, *arguments],
                cwd=self.folder,
                env=os.environ | self.env,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, (arguments, done.stdout[-1000:], done.stderr[-1000:])
            self.printed = done.stdout.strip()

        return spent(psutil.Process(), run)

    def command(self, *lines):
        """Runs each, and returns the cost of the last."""
        return [self.python("-m", "inbounds", *line.split()) for line in lines][-1]

    def start(self, line, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = psutil.Popen([*COMMAND, *line.split()], cwd=self.folder, env=os.environ | env, **pipes)
        stack.callback(lambda: (process.kill(), process.wait()))
        return process

    @cached_property
    def servers(self):
        key = (sample() / "workspace.key").read_text()
        piped = self.start("serve", INBOUNDS_TOKEN=key)
        server = stack.enter_context(server_process(self.folder))
        client = stack.enter_context(httpx2.Client(base_url=server.url, trust_env=False, timeout=60))
        bridge = self.start(f"bridge {server.url}", INBOUNDS_TOKEN=key)
        return {"stdio": piped, "bridge": bridge, "HTTP": psutil.Process(server.process.pid)}, client

    def ask(self, way, method, token=None, **params):
        processes, client = self.servers
        body = wire.message(method, **params)
        if way != "HTTP":
            processes[way].stdin.write(f"{body}\n".encode())
            processes[way].stdin.flush()
            answer = json.loads(processes[way].stdout.readline())
        else:
            headers = {
                "Authorization": f"Bearer {token or (sample() / 'workspace.key').read_text()}",
                "Accept": "application/json, text/event-stream",
                "Content-Type": "application/json",
                "MCP-Protocol-Version": wire.NEWEST,
                "Mcp-Method": method,
                "Mcp-Name": params.get("name") or params.get("uri", ""),
            }
            answer = client.post("/mcp", content=body, headers=headers).json()
        assert not answer.get("result", {"isError": True}).get("isError"), answer

    def mcp(self, way, method, **params):
        return spent(self.servers[0][way], lambda: self.ask(way, method, **params), repeat=True)

    def tool(self, way, tool, **arguments):
        return self.mcp(way, "tools/call", name=tool, arguments=arguments)

    @cached_property
    def desk(self):
        process = self.start("desk --http 127.0.0.1:0 --json")
        person = stack.enter_context(Person(json.loads(process.stdout.readline())["url"]))
        person.sign_in(key=(sample() / "operator.key").read_text())
        return process, person

    def visit(self, path):
        return spent(self.desk[0], lambda: self.desk[1].get(path).raise_for_status(), repeat=True)

    def post(self, **form):
        return spent(self.desk[0], lambda: self.desk[1].submit("/new", **form).raise_for_status())


@cache
def sample():
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    inbounds("init", ".", "--demo", cwd=folder)
    (folder / "inbounds.toml").write_text(CONFIG + (folder / "inbounds.toml").read_text())
    for kind, terms in (
        ("workspace", "acme --attempts 1000000 --seconds 3600"),
        ("operator", "ada --workspaces *"),
        ("publisher", "ci"),
    ):
        key = inbounds_json("key", "create", f"--{kind}", *terms.split(), cwd=folder)
        (folder / f"{kind}.key").write_text(key["token"])
    return folder
