"""Logs written by the real gate, on a clock that the test moves."""

import io

import anyio

from inbounds_common.contract.grants import GrantRequest
from inbounds_common.contract.tools import Code, Failure
from inbounds_common.database.sqlite import Sqlite
from inbounds_server.audit.log import all_rows, export_line, read_export
from inbounds_server.audit.verify import verify
from inbounds_server.core import audit_log as chain
from inbounds_server.core import keys, store
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.callers import Operator
from inbounds_server.core.gate import Gate
from inbounds_server.core.operator import OperatorActions
from inbounds_server.settings import ServerSettings
from tests.support.gate import job_tool

ADMIN = Actor("local:ada", "local")


class Crash(BaseException):
    """The server dies between admitting a call and settling it."""


class World:
    """Jobs whose ids begin with X are denied. `meanwhile` runs once, during the next call."""

    def __init__(self, db, **settings):
        self.db = db
        self.settings = ServerSettings.model_validate(settings)
        self.gate = Gate(db, job_tool(self._run_tool), self.settings)
        self.meanwhile = None

    @classmethod
    def with_clock(cls, path, **settings):
        db = Sqlite(path, clock=lambda: world.now)
        world = cls(db, **settings)
        world.now = 1_800_000_000.0
        db.migrate("server", store.MIGRATIONS)
        return world

    def operating(self, name="ada"):
        return OperatorActions(Operator(name=name, workspaces=("*",)), "http", self.settings)

    def open(self, workspace="acme", ticket="T-1", task_id=None, by="ada", **limits):
        """The holder of a new grant."""
        request = GrantRequest(workspace=workspace, ticket=ticket, **limits)
        with self.db.writing() as tx:
            return keys.identify(tx, self.operating(by).open(tx, request, task_id).token)

    def close(self, holder):
        with self.db.writing() as tx:
            self.operating().close(tx, holder.grant_id)

    def workspace_host(self, workspace="acme", **limits):
        with self.db.writing() as tx:
            return keys.identify(
                tx, keys.create(tx, ADMIN, "workspace", workspaces=(workspace,), **limits)[1]
            )

    def revoke(self, caller):
        with self.db.writing() as tx:
            keys.revoke(tx, ADMIN, caller.key_id)

    async def acall(self, caller, job_id="J-1"):
        try:
            result = await self.gate.call(caller, "http", "read_job_status", {"job_id": job_id})
        except Crash:
            return None
        return result.error.code if result.error else "ok"

    def call(self, caller, job_id="J-1"):
        return anyio.run(self.acall, caller, job_id)

    def sql(self, statement, *values):
        with self.db.writing() as tx:
            tx.execute(statement, *values)

    def rows(self):
        return list(all_rows(self.db))

    def problems(self, checkpoints=()):
        """As (row, kind). The store and its export must agree."""
        in_store = verify(all_rows(self.db), checkpoints)
        assert verify(read_export(io.StringIO(exported(self.rows()))), checkpoints) == in_store
        return found(in_store)

    async def _run_tool(self, scope, arguments):
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            meanwhile()
        await anyio.lowlevel.checkpoint()
        denied = arguments.job_id.startswith("X")
        return Failure(Code.PERMISSION_DENIED, "No.") if denied else {"job_id": arguments.job_id}


def two_tickets(world):
    """Ten rows: 1 to 5 are acme's and 6 to 10 are globex's."""
    for workspace, person in (("acme", "ada"), ("globex", "bob")):
        holder = world.open(workspace, f"{workspace} ticket Ж", by=person)
        world.call(holder, f"J-{workspace}")
        world.call(holder, f"X-{workspace}")


def exported(rows):
    return "".join(map(export_line, rows))


def found(verdict):
    return [(problem.row, problem.kind) for problem in verdict.problems]


def rechained(rows):
    """What someone who can write to the store, and has read our code, would leave."""
    previous = chain.FIRST_HASH
    for seq, row in enumerate(rows, start=1):
        row = {**row, "seq": seq, "content_digest": chain.content_digest(row)}
        previous = row["hash"] = chain.row_hash(previous, row)
        yield row
