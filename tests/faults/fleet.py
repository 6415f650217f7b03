"""A whole deployment on loopback: real replicas behind a balancer, real workers, two databases, a backend."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

from inbounds.config import load_config
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_server.core.store import open_store
from tests.faults.balancer import Balancer
from tests.support.cli import COMMAND
from tests.support.firm import make_firm
from tests.support.processes import wait_for
from tests.support.runtime import DRAFT, READ_JOB, SEARCH, TICKET
from tests.support.upstream import Response, Upstream

JOBS = """
[jobs]
kind = "http"
url = "{url}/{{workspace}}/{{job_id}}"
fields = {{ job_id = "id", workspace_id = "owner", status = "status" }}
"""
# Of five tasks, three end in a draft, one calls until it is stopped, and one is denied.
MIX = ["drafts", "greedy", "drafts", "denied", "drafts"]
SCRIPTS = {"drafts": [READ_JOB, SEARCH, DRAFT], "greedy": [READ_JOB], "denied": [READ_JOB]}


class Member:
    """One `inbounds` process, which can be started again. PostgreSQL knows its connections by its name."""

    def __init__(self, name, arguments, folder, ready, env=None):
        self.name, self._arguments, self._folder, self._ready = name, arguments, folder, ready
        self._env = {**os.environ, "PGAPPNAME": name, **(env or {})}
        self._log = folder / f"{name}.log"
        self._starts = 0
        self.start()

    def start(self):
        self._starts += 1
        with self._log.open("ab") as log:
            command = [*COMMAND, *self._arguments]
            self.process = subprocess.Popen(command, cwd=self._folder, env=self._env, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self._log.read_text(encoding="utf-8")

    def is_ready(self):
        assert self.process.poll() is None, self.log()
        return self.log().count(self._ready) == self._starts


class Fleet:
    """Each task has a workspace of its own, which ties a call that the backend saw to its audit rows."""

    def __init__(self, stack, folder, cluster, replicas, model_seconds):
        self.cluster, self._stack, self._folder = cluster, stack, folder
        self.backend_calls = []  # (workspace, time)
        self.workers = []
        self.enqueued = 0
        backend = stack.enter_context(Upstream(self._answer))
        storage = f'[storage]\nurl = "{cluster.new_database("server")}"'
        firm = make_firm(folder / "server", jobs=JOBS.format(url=backend.url), extra=storage)
        _, self._operator_key = firm.key("operator", "*", name="workers")
        self.store = stack.enter_context(open_store(firm.config.storage))

        self.ports = _free_ports(replicas)
        self.replicas = [
            self._member(f"replica-{n}", ["serve", "--http", f"127.0.0.1:{port}"], firm.folder, "Serving MCP")
            for n, port in enumerate(self.ports)
        ]
        self.balancer = stack.enter_context(Balancer(self.ports))
        (folder / "inbounds.toml").write_text(
            f'[server]\nurl = "http://127.0.0.1:{self.balancer.port}"\n'
            f'[storage]\nurl = "{cluster.new_database("runtime")}"'
        )
        self.config = load_config(folder)
        self.ledger = stack.enter_context(ledger.open_ledger(self.config.storage))
        self._setups = {kind: self._setup(kind, model_seconds) for kind in SCRIPTS}

    def add_workers(self, count, concurrency):
        key = {"INBOUNDS_OPERATOR_KEY": self._operator_key}
        arguments = ["worker", "--concurrency", str(concurrency)]
        for number in range(count):
            self.workers.append(self._member(f"worker-{number}", arguments, self._folder, "Working on", key))
        self.slots = count * concurrency
        self.wait_until_whole()

    def wait_until_whole(self):
        wait_for(lambda: all(member.is_ready() for member in self.replicas + self.workers))
        wait_for(lambda: all(map(self.balancer.sends_to, self.ports)))

    def keep_busy(self, waiting):
        """Enqueue until so many wait."""
        for _ in range(waiting - self.count("queued")):
            kind = MIX[self.enqueued % len(MIX)]
            with self.ledger.writing() as tx:
                ledger.add(tx, Ticket(body=TICKET), f"{kind}-{self.enqueued}", self._setups[kind], "queued")
            self.enqueued += 1

    def drain(self):
        def unfinished():
            time.sleep(0.2)
            return self.rows("select 1 from tasks where status != 'done' or waits_for is not null limit 1")

        wait_for(lambda: not unfinished(), seconds=90 + self.enqueued)

    def rows(self, sql, *values):
        with self.ledger.reading() as tx:
            return tx.all(sql, *values)

    def count(self, status):
        return self.rows("select count(*) as tasks from tasks where status = ?", status)[0]["tasks"]

    def _setup(self, kind, wait):
        turns = [{"calls": [call.model_dump(exclude={"id"})], "wait": wait} for call in SCRIPTS[kind]]
        (path := self._folder / f"{kind}.json").write_text(json.dumps({"turns": turns, "repeat": True}))
        return Setup(f"scripted:{path}", "triage", self.config.profile("triage"))

    def _member(self, *arguments):
        member = Member(*arguments)
        self._stack.callback(member.kill)
        return member

    def _answer(self, request):
        _, workspace, job_id = request.path.split("/")
        self.backend_calls.append((workspace, time.time()))
        if workspace.startswith("denied"):
            return Response(404, {})
        return Response(json={"id": job_id, "owner": workspace, "status": "failed"})


@contextmanager
def running_fleet(folder, cluster, *, replicas=2, workers=3, concurrency=8, model_seconds=0.1):
    with ExitStack() as stack:
        fleet = Fleet(stack, folder, cluster, replicas, model_seconds)
        fleet.add_workers(workers, concurrency)
        yield fleet


def _free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]
