"""Run a claimed task from end to end: open its grant, run the loop, and store its packet."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

import anyio

from inbounds_client.instructions.prompt import instruct, read_instructions
from inbounds_client.model.protocol import Model
from inbounds_client.model.providers import Models
from inbounds_client.runtime.answers import brief, choose_skills, load_forced_skills
from inbounds_client.runtime.attempt import Tools
from inbounds_client.runtime.loop import investigate
from inbounds_client.runtime.task import Ending, Task
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.handoffs import Handoff, Reason, denied
from inbounds_client.state.packet import Packet
from inbounds_client.tools.connection import Connection, SkillLibrary, connect
from inbounds_client.tools.operator_api import OperatorApi, OperatorRefused, ServerLost
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract.budget import Standing
from inbounds_common.contract.grants import GrantInfo, GrantRequest
from inbounds_common.contract.skills import SkillError, SkillRef
from inbounds_common.contract.tools import Audience, check_label
from inbounds_common.database import Database

# How long past the deadline a result is waited for, so that it can be kept as `late`.
GRACE_SECONDS = 0.1

Connect = Callable[[OperatorApi, GrantInfo], AbstractAsyncContextManager[Connection]]


class Investigator:
    """What all tasks of a process share: the settings, the ledger, the server, the models and the sandbox."""

    def __init__(
        self, settings: RuntimeSettings, db: Database, operator: OperatorApi, connect: Connect = connect
    ) -> None:
        self.settings = settings
        self.db = db
        self.operator = operator
        self.models = Models(settings)
        self.shell = Shell(settings.sandbox, db, settings.storage.path, operator.record)
        self.guidance = read_instructions(settings.model)
        self.grant_label = "{}"  # how the audit log names a task
        self._connect = connect

    async def pursue(self, task: Task, model: Model | None) -> Ending:
        if task.state.ticket.automatic:
            return Handoff(reason=Reason.AUTOMATIC)
        ending: Ending | None = None  # once there is one, no fault or deadline while hanging up undoes it
        if model is not None and task.time_left() > 0:
            try:
                with anyio.move_on_after(task.time_left() + GRACE_SECONDS):
                    async with AsyncExitStack() as connection:
                        ending = await self._investigate(task, model, connection)
            except OperatorRefused as error:
                return Handoff(reason=Reason.GRANT_REFUSED, detail=str(error))
            except ServerLost as error:
                return ending or Handoff(reason=Reason.SERVER_LOST, detail=str(error))
            except SkillError as error:
                return Handoff(reason=Reason.SKILL_UNAVAILABLE, detail=str(error))
        return ending or Handoff(reason=Reason.DEADLINE)

    async def conclude(self, task: Task, ending: Ending, outage: str | None) -> Packet:
        if isinstance(ending, Handoff):
            ending = brief(ending, task.state, self.settings.drafts)
        packet = await task.finish(ending, outage)
        # Only tidiness: no token was stored, and the grant ends at the deadline in any case.
        if task.time_left() > 0 and not task.state.ticket.automatic:
            with anyio.move_on_after(min(1, task.time_left())), suppress(ServerLost, OperatorRefused):
                await self.operator.close_grant(task.row.id)
        return packet

    async def _investigate(self, task: Task, model: Model, connection: AsyncExitStack) -> Ending:
        profile = task.row.setup.profile
        if profile.shell and await self.shell.was_denied(task.row.id):  # a crash kept it from the ledger
            return denied("what was asked for")
        label = f"{self.grant_label.format(task.row.name)} {task.row.reference or ''}"
        request = GrantRequest(
            workspace=task.workspace,
            ticket=" ".join(filter(str.isprintable, label.split()))[:200],
            attempts=profile.attempts,
            seconds=profile.seconds,
            audience=Audience.STAFF,
            requested_by=task.row.requested_by,
        )
        grant = await self.operator.open_grant(request, task.row.id)
        if grant.standing is not Standing.OPEN:
            return _stopped(task, grant.standing)
        server = await connection.enter_async_context(self._connect(self.operator, grant))
        tools = Tools(server, self.shell)
        if task.state.started is None:
            catalog, forced = await choose_skills(server.skills, task.row.setup.skills, self.settings)
            task.stage(instruct(task.state.ticket, catalog, forced, self.guidance, self.settings))
        await load_forced_skills(task, tools)
        return await investigate(task, model, tools, self.settings)

    @asynccontextmanager
    async def outside_a_task(self, workspace: str, purpose: str) -> AsyncIterator[Connection]:
        """Connect for reading skills or for one call, under a grant that the audit log names by `purpose`."""
        request = GrantRequest(
            workspace=check_label(workspace), ticket=purpose, attempts=1, audience=Audience.STAFF
        )
        grant = await self.operator.open_grant(request)
        try:
            async with self._connect(self.operator, grant) as server:
                yield server
        finally:
            with suppress(ServerLost):
                await self.operator.close_grant(grant.id)

    @asynccontextmanager
    async def skill_library(self, workspace: str) -> AsyncIterator[SkillLibrary]:
        async with self.outside_a_task(workspace, "(reading skills)") as server:
            yield server.skills

    async def fetch_skill(self, name_and_version: str, workspace: str) -> tuple[SkillRef, dict[str, bytes]]:
        async with self.skill_library(workspace) as library:
            if (skill := await library.find(name_and_version)) is None:
                raise SkillError(f"This workspace has no skill {name_and_version}.")
            return skill, {path: await library.read(skill, path) for path in skill.files}


def _stopped(task: Task, standing: Standing) -> Handoff:
    """Hand off a task whose grant has stopped. The server may know of a denial that a crash lost here."""
    if standing is Standing.DENIED:
        jobs = [a.arguments["job_id"] for a in task.state.attempts[-1:] if "job_id" in a.arguments]
        return denied(f"job {jobs[0]}" if jobs else "a job")
    return Handoff(reason=Reason.DEADLINE if standing is Standing.EXPIRED else Reason.GRANT_CLOSED)
