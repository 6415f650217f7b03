"""A small firm on disk, and its server, for tests."""

import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mcp import Client
from mcp.client.oauth import BearerAuth

from inbounds.config import load_config
from inbounds_common.database.stores import open_database
from inbounds_server.audit.log import catch_up
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from inbounds_server.search.sync import sync_docs
from inbounds_server.transport.serve import local_server

SQL_JOBS = """
[jobs]
kind = "sql"
url = "sqlite:///jobs.db"
query = "select * from jobs where workspace_id = :workspace and job_id = :job_id"
"""
OTHER_SOURCES = """
[[docs]]
kind = "folder"
path = "help"
url = "https://help.example.com"

[[docs]]
kind = "folder"
path = "staff"
audience = "staff"

[[docs]]
kind = "folder"
path = "globex"
workspace = "globex"

[status]
kind = "statuspage"
path = "summary.json"
"""
FILES = {
    "help/exports.md": "# Exports\n\nEXPORT_ROLE_REQUIRED means that exporting needs the editor role.\n",
    "staff/runbook.md": "# Runbook\n\nFor slow exports restart the bluebird queue from the hidden admin console.\n",
    "globex/contract.md": "# Contract\n\nGlobex exports go to the zeppelin bucket.\n",
    "summary.json": '{"page": {"name": "Firm"}, "status": {"indicator": "none", "description": "All fine"},'
    ' "components": [], "incidents": [], "scheduled_maintenances": []}',
}
JOBS = [
    ("J-1", "acme", "failed", "EXPORT_ROLE_REQUIRED", "viewer"),
    ("J-2", "acme", "succeeded", None, "viewer"),
    ("J-9", "globex", "failed", "GLOBEX_ONLY_CODE", "owner"),
]


@dataclass
class Firm:
    folder: Path

    @property
    def config(self):
        return load_config(self.folder / "inbounds.toml")

    def key(self, kind="workspace", *workspaces, **terms):
        """Returns (id, token)."""
        with open_store(self.config.storage) as db, db.writing() as tx:
            return keys.create(tx, Actor("test", "local"), kind, workspaces=workspaces, **terms)

    def rows(self, sql, *values, store="server"):
        with open_database(self.config.storage, store) as db:
            if "from audit" in sql:
                catch_up(db)
            with db.reading() as tx:
                return tx.all(sql, *values)

    @contextmanager
    def serving(self):
        """Real HTTP on loopback, in a thread. Yields something with `url` and `operator_key`."""
        with local_server(self.config, "test") as server:
            yield server


def make_firm(folder, *, extra="", jobs=SQL_JOBS, storage=None):
    """J-1 and J-2 are acme's and J-9 is globex's. `extra` is more TOML; `storage` is the fixture."""
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with closing(sqlite3.connect(folder / "jobs.db")) as db, db:
        db.execute("create table jobs (job_id, workspace_id, status, error_code, current_role)")
        db.executemany("insert into jobs values (?, ?, ?, ?, ?)", JOBS)
    where = f'\n[storage]\nurl = "{storage.url}"\n' if storage and storage.url else ""
    (folder / "inbounds.toml").write_text(jobs + OTHER_SOURCES + where + "\n" + extra, encoding="utf-8")
    firm = Firm(folder)
    with open_database(firm.config.storage, "docs") as db:
        sync_docs(firm.config.docs, db)
    return firm


@asynccontextmanager
async def mcp_client(url, token, **options):
    async with Client(f"{url}/mcp", auth=BearerAuth(token), **options) as client:
        yield client


async def call(client, tool, **arguments):
    """Sends once, and returns `structuredContent`."""
    return (await client.session.call_tool(tool, arguments)).structured_content
