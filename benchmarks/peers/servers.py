"""The sample firm, and each server as a process in its folder."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import psutil

from inbounds.config import load_config
from inbounds.scaffold import write_sample_firm
from inbounds_client.settings import RemoteServer
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store

INBOUNDS = [sys.executable, "-m", "inbounds"]
FASTMCP = [sys.executable, Path(__file__).with_name("fastmcp_server.py")]
_ECHO = [sys.executable, Path(__file__).with_name("echo_server.py")]


def make_firm(folder):
    return load_config(write_sample_firm(Path(folder)))


def make_keys(config, workspaces, kind="workspace"):
    """A token for each. A workspace key's budget is too large to run out in a benchmark."""
    terms = {"attempts": 10**6, "seconds": 3600} if kind == "workspace" else {}
    with open_store(config.storage) as db, db.writing() as tx:
        return [keys.create(tx, Actor("ada", "local"), kind, workspaces=(w,), **terms)[1] for w in workspaces]


def inbounds(config, port):
    return [*INBOUNDS, "serve", "--http", f"127.0.0.1:{port}"]


def fastmcp(config, port):
    return [*FASTMCP, str(port)]


def echo(config, port):
    return [*_ECHO, str(port)]


def toolbox(config, port):
    """The same query for one fixed workspace. It checks no token and writes nothing."""
    tool = {
        "kind": "sqlite-sql",
        "source": "jobs",
        "description": "Read a job.",
        "parameters": [{"name": "job_id", "type": "string", "description": "Its id."}],
        "statement": config.jobs.query.replace(":workspace", "'acme'").replace(":job_id", "?"),
    }
    source = {"kind": "sqlite", "database": "jobs.db"}
    (config.folder / "tools.yaml").write_text(
        json.dumps({"sources": {"jobs": source}, "tools": {"read_job_status": tool}})
    )
    options = ["--disable-version-check", "--disable-reload", "--log-level", "WARN", "--port", str(port)]
    return [files("toolbox_server") / "bin" / "toolbox", "--config", "tools.yaml", *options]


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process

    def cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])


@contextmanager
def serving(command_for, config):
    """Yields once the port accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log_path = config.folder / f"{port}.log"
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command_for(config, port), cwd=config.folder, stdout=log, stderr=log) as process,
    ):
        try:
            while not _accepts(port):
                assert process.poll() is None, log_path.read_text(encoding="utf-8")
                time.sleep(0.005)
            yield Server(port, psutil.Process(process.pid))
        finally:
            process.kill()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def megabytes(process):
    return process.memory_info().rss / 2**20


@contextmanager
def remote_server(folder):
    """Our server as a process of its own. Yields it, and the config of a runtime that uses it."""
    config = make_firm(folder)
    [os.environ["INBOUNDS_OPERATOR_KEY"]] = make_keys(config, ["acme"], "operator")
    with serving(inbounds, config) as server:
        yield (
            server,
            config.model_copy(update={"server": RemoteServer(url=f"http://127.0.0.1:{server.port}")}),
        )
