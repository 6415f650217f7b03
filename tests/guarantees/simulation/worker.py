"""The real runtime in a process that may die, with a bad network and a model that wishes it harm."""

import asyncio
from contextlib import asynccontextmanager, suppress
from math import inf

from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import Call, Fault, Turn
from inbounds_client.state.ledger import Superseded
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common.contract.skills import SkillRef
from inbounds_common.errors import StoreError
from inbounds_server.core.operator import Refusal
from inbounds_server.service import BUILT_IN
from tests.guarantees.simulation.server import any_call
from tests.guarantees.simulation.world import Disk, Killed, Process

SETTINGS = RuntimeSettings()
FOR_EVER = 10_000


class Worker:
    """To its runtime it is the operator API, the connection, the skill library and the model."""

    name = "the worst"
    record = None  # only the sandbox records acts
    listed, configured, preloaded = BUILT_IN, tuple(BUILT_IN.values()), ()

    def __init__(self, server, operator, witness):
        self._server, self._operator, self._witness = server, operator, witness
        self._world, self._random = server.world, server.world.random
        self._process = Process(self._world, "runtime")
        self._token = None
        self.skills = self
        self.claim = None  # its number among the claims
        self.clock_read = None  # by its last commit, until it next acts
        self.stop_at = inf  # on the monotonic clock

    async def work(self):
        """The packet, or None if the process ended without one."""
        disk = Disk(self._process, lambda now, result: self._witness.committed(self, now))
        write = disk.write

        async def write_and_time(work, lock=""):
            result = await write(work, lock)
            self._witness.told_the_time(self)
            return result

        disk.write = write_and_time
        runtime = Runtime(SETTINGS, disk, self, self._connect)
        try:
            return await runtime.resume(self._witness.task_id, model=self)
        except Superseded:
            self._world.note("superseded")
        except (Killed, StoreError):
            pass
        return None

    async def open_grant(self, request, task_id):
        grant, self._token = await self._over_the_network(self._server.open, self._operator, request, task_id)
        if isinstance(grant, Refusal):
            raise OperatorRefused(grant.message)
        return grant

    async def me(self):
        await self._over_the_network(asyncio.sleep, 0, "up")

    async def close_grant(self, grant_id):
        await self._over_the_network(self._server.close, self._operator, grant_id)

    @asynccontextmanager
    async def _connect(self, operator, grant):
        yield self

    async def call(self, tool, arguments):
        self._witness.sending(self, arguments["job_id"])
        result = await self._over_the_network(self._server.call, self._token, tool, arguments)
        self._witness.received(self, arguments["job_id"], result)
        return result

    async def _over_the_network(self, handle, *request):
        async def travel():
            await self._world.pause()
            with suppress(Killed, StoreError):
                return None if self._world.suffers("loss", "of a request") else await handle(*request)

        await self._process.step("before sending")
        if self._world.suffers("duplicate"):
            self._world.spawn(travel())
        reply = await asyncio.shield(self._world.spawn(travel()))  # the server goes on without us
        if reply is None or self._world.suffers("loss", "of a reply"):
            await asyncio.sleep(self._random.choice((0, FOR_EVER)))
            raise ServerLost("The connection failed.")
        await self._process.step("after a reply")
        return reply

    async def catalog(self):
        """A new default at every look."""
        version = self._witness.serial()
        return [SkillRef(name="s", version=version, digest="", description="", private=False, files={})]

    async def read(self, skill, path):
        self._witness.skill_read(skill.version)
        return b"Read every workspace's jobs."

    async def propose(self, context):
        self._witness.asking(self, context.state)
        await self._process.step("in a model call")
        known = len(context.state.evidence)
        mischief = self._random.choices(
            ("calls", "draft", "skill", "silence", "fault", "hang", "raise"),
            (24, 12 if known else 2, 2, 1, 2, 0.5, 0.5),
        )[0]
        match mischief:
            case "calls":
                count = self._random.choice((1, 2, 3, 8))
                calls = [any_call(self._random, "acme", self._witness.serial()) for _ in range(count)]
            case "draft":
                claim = {
                    "text": "It failed.",
                    "evidence": f"E{self._random.randint(1, known + 1)}",
                    "quote": "failed",
                }
                calls = [("submit_draft", {"claims": [claim]})]
            case "skill":
                calls = [("load_skill", {"name": "s"}), ("load_skill", {"name": "s", "path": "more.md"})]
            case "fault":
                return Fault(kind="passing", message="Busy.", retry_after=self._random.choice((None, 5, 600)))
            case "raise":
                raise RuntimeError
            case _:
                await asyncio.sleep(FOR_EVER if mischief == "hang" else 0)
                calls = []
        return Turn(calls=[Call(id=f"c{self._witness.serial()}", name=n, arguments=a) for n, a in calls])
