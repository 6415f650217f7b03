"""A task's life around the loop: add it, claim it, open its grant, investigate, store its packet."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import anyio

from inbounds_client.instructions.prompt import instruct, read_instructions
from inbounds_client.model.protocol import Model
from inbounds_client.model.providers import Models
from inbounds_client.runtime.answers import brief
from inbounds_client.runtime.attempt import Tools
from inbounds_client.runtime.loop import investigate
from inbounds_client.runtime.skills import choose_skills, load_forced_skills
from inbounds_client.runtime.task import Ending, Task, packet_of
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import Handoff, Reason, denied
from inbounds_client.state.packet import Packet
from inbounds_client.state.task_row import Setup, TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_client.tools.connection import Connection, connect
from inbounds_client.tools.operator_api import OperatorApi, OperatorRefused, ServerLost
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_client.tools.skills import SkillError, SkillLibrary
from inbounds_common.contract.budget import Standing
from inbounds_common.contract.grants import GrantInfo, GrantRequest
from inbounds_common.contract.skills import SkillRef
from inbounds_common.contract.tools import Audience, check_label
from inbounds_common.database import Database

# How long past the deadline a result is waited for, so that it can be kept as `late`.
GRACE_SECONDS = 0.1

Connect = Callable[[OperatorApi, GrantInfo], AbstractAsyncContextManager[Connection]]


class Runtime:
    """`run`, `resume` and `packet` are the public API. Many tasks may run at once."""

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

    async def run(
        self,
        ticket: Ticket | str,
        *,
        workspace: str,
        model: Model | str | None = None,
        skills: Sequence[str] = (),
        profile: str = "triage",
    ) -> Packet:
        """Investigate one ticket. Whatever the model and the sources do, the answer is a packet."""
        content = Ticket(body=ticket) if isinstance(ticket, str) else ticket
        setup = self.setup(model, skills, profile)
        return await self.start(content, workspace, setup, None if isinstance(model, str) else model)

    async def resume(self, task: str, *, model: Model | None = None) -> Packet:
        """Continue a task, such as `T-17`. Pass `model` if the task was run with a model object."""
        return await self.work(await self.db.read(lambda tx: ledger.find(tx, task)), model)

    async def packet(self, task: str) -> Packet:
        return await self.db.read(lambda tx: packet_of(tx, ledger.find(tx, task)))

    def setup(
        self, model: Model | str | None = None, skills: Sequence[str] = (), profile: str = "triage"
    ) -> Setup:
        """Checks the model and the profile now, before any task or clock depends on them."""
        name = self.models.get(model).name if isinstance(model, str | None) else f"python:{model.name}"
        return Setup(name, profile, self.settings.profile(profile), (*self.settings.skills.load, *skills))

    async def start(self, ticket: Ticket, workspace: str, setup: Setup, model: Model | None = None) -> Packet:
        check_label(workspace)
        return await self.work(
            await self.db.write(lambda tx: ledger.add(tx, ticket, workspace, setup, "running")), model
        )

    async def work(self, row: TaskRow, model: Model | None = None) -> Packet:
        """Take the task over and finish it. Raises `Superseded` if another process then does the same."""
        if (
            model is None
            and row.status != "done"
            and (row.deadline is None or await self.db.read(lambda tx: tx.now()) < row.deadline)
        ):
            model = self.models.get(row.setup.model)  # before the claim, since it can be slow or fail
        task = await Task.claim(self.db, row.id)
        if isinstance(task, Packet):
            return task
        return await self.conclude(task, await self.pursue(task, model))

    async def pursue(self, task: Task, model: Model | None) -> Ending:
        if task.state.ticket.automatic:
            return Handoff(reason=Reason.AUTOMATIC)
        if model is not None and task.time_left() > 0:
            with anyio.move_on_after(task.time_left() + GRACE_SECONDS):
                return await self._investigate(task, model)
        return Handoff(reason=Reason.DEADLINE)

    async def conclude(self, task: Task, ending: Ending) -> Packet:
        if isinstance(ending, Handoff):
            ending = brief(ending, task.state, self.settings.drafts)
        packet = await task.finish(ending)
        # Only tidiness: no token was stored, and the grant ends at the deadline in any case.
        if task.time_left() > 0 and not task.state.ticket.automatic:
            with anyio.move_on_after(min(1, task.time_left())), suppress(ServerLost, OperatorRefused):
                await self.operator.close_grant(task.row.id)
        return packet

    async def _investigate(self, task: Task, model: Model) -> Ending:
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
        ending = None
        try:
            grant = await self.operator.open_grant(request, task.row.id)
            if grant.standing is not Standing.OPEN:
                return _stopped(task, grant.standing)
            async with self._connect(self.operator, grant) as server:
                tools = Tools(server, self.shell)
                if task.state.started is None:
                    catalog, forced = await choose_skills(server.skills, task.row.setup.skills, self.settings)
                    task.stage(instruct(task.state.ticket, catalog, forced, self.guidance, self.settings))
                await load_forced_skills(task, tools)
                ending = await investigate(task, model, tools, self.settings)
        except OperatorRefused as error:
            return Handoff(reason=Reason.GRANT_REFUSED, detail=str(error))
        except ServerLost as error:  # a fault while hanging up does not undo the work
            return ending or Handoff(reason=Reason.SERVER_LOST, detail=str(error))
        except SkillError as error:
            return Handoff(reason=Reason.SKILL_UNAVAILABLE, detail=str(error))
        return ending

    @asynccontextmanager
    async def skill_library(self, workspace: str) -> AsyncIterator[SkillLibrary]:
        """A workspace's skills outside any task, through a grant whose clock never starts."""
        request = GrantRequest(
            workspace=check_label(workspace),
            ticket="(reading skills)",
            attempts=1,
            seconds=1,
            audience=Audience.STAFF,
        )
        grant = await self.operator.open_grant(request)
        try:
            async with self._connect(self.operator, grant) as server:
                yield server.skills
        finally:
            with suppress(ServerLost):
                await self.operator.close_grant(grant.id)

    async def fetch_skill(self, name_and_version: str, workspace: str) -> tuple[SkillRef, dict[str, bytes]]:
        async with self.skill_library(workspace) as library:
            if (skill := await library.find(name_and_version)) is None:
                raise SkillError(f"This workspace has no skill {name_and_version}.")
            return skill, {path: await library.read(skill, path) for path in skill.files}


def _stopped(task: Task, standing: Standing) -> Handoff:
    """The server knows what a crash kept from the ledger, such as a denial."""
    if standing is Standing.DENIED:
        jobs = [a.arguments["job_id"] for a in task.state.attempts[-1:] if "job_id" in a.arguments]
        return denied(f"job {jobs[0]}" if jobs else "a job")
    return Handoff(reason=Reason.DEADLINE if standing is Standing.EXPIRED else Reason.GRANT_CLOSED)
