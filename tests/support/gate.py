"""The real gate on a real store, with a clock that the test moves and a source that records its calls."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from inbounds_common.contract.grants import GrantInfo, GrantRequest
from inbounds_server.audit.log import catch_up
from inbounds_server.core import grants, keys, refusals
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.callers import Caller
from inbounds_server.core.gate import Gate, Tool
from inbounds_server.core.operator import OperatorActions
from inbounds_server.core.store import open_store
from inbounds_server.settings import ServerSettings
from inbounds_server.sources.jobs import ReadJobStatus

ADMIN = Actor("admin", "local")
START = 1_800_000_000.0  # 2027-01-15T08:00:00Z
TASK = "5f0c0d0e-0000-4000-8000-000000000001"


@dataclass
class Opened:
    info: GrantInfo
    holder: Caller | None


class Bench:
    """Job ids that begin with X are denied. `meanwhile` is awaited once, during the next call."""

    def __init__(self, db, **settings):
        self.db, self.now, self.reached, self.meanwhile = db, START, [], None
        self.configure(**settings)

    def configure(self, **settings):
        self.settings = ServerSettings.model_validate(settings)
        self.gate = Gate(self.db, job_tool(self._run_tool), self.settings)

    def change(self, function, *arguments, **options):
        with self.db.writing() as tx:
            return function(tx, *arguments, **options)

    def rows(self, sql, *values):
        catch_up(self.db)
        with self.db.reading() as tx:
            return tx.all(sql, *values)

    def events(self, *columns, event="%"):
        rows = self.rows("select * from audit where event like ? order by seq", event)
        return [tuple(row[column] for column in columns) for row in rows]

    def key(self, kind, *workspaces, **terms):
        _, token = self.change(keys.create, ADMIN, kind, workspaces=workspaces, **terms)
        return self.change(keys.identify, token)

    def operating(self, operator=None):
        return OperatorActions(operator or self.key("operator", "*", name="dana"), "http", self.settings)

    def ask(self, workspace="acme", *, by=None, task_id=None, **terms):
        request = GrantRequest(workspace=workspace, ticket="4711", **terms)
        return self.change(self.operating(by).open, request, task_id)

    def open(self, *arguments, **options):
        info = self.ask(*arguments, **options)
        return Opened(info, info.token and self.change(keys.identify, info.token))

    def grant(self, grant_id):
        return self.change(grants.by_id, grant_id)

    def revoke(self, caller):
        self.change(grants.revoke_key, ADMIN, caller.key_id)

    async def call(self, caller, job_id="J-1", **more):
        return await self.gate.call(caller, "http", "read_job_status", {"job_id": job_id, **more})

    async def outcome(self, *arguments, **more):
        return outcome(await self.call(*arguments, **more))

    async def _run_tool(self, scope, arguments):
        self.reached.append(scope)
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            await meanwhile()
        return refusals.DENIED if arguments.job_id.startswith("X") else {"job_id": arguments.job_id}


def outcome(result):
    return result.error.code if result.error else "ok"


@contextmanager
def bench_on(storage):
    with open_store(storage) as db, pytest.MonkeyPatch.context() as patch:
        bench = Bench(db)
        with db.reading() as tx:
            patch.setattr(type(tx), "now", lambda tx: bench.now)
        yield bench


@pytest.fixture
def bench(storage):
    with bench_on(storage) as bench:
        yield bench


def job_tool(run):
    """A registry whose one tool is `read_job_status`, answered by `run(scope, arguments)`."""
    return {ReadJobStatus.tool: Tool(ReadJobStatus, {}, run)}
