"""Whether a finished task's packet still holds, so that a batch need not run its ticket again."""

from collections import defaultdict
from contextlib import suppress

import anyio

from inbounds_client.instructions.prompt import instruct
from inbounds_client.runtime.skills import choose_skills
from inbounds_client.runtime.task import replay
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import WORDING, Reason
from inbounds_client.state.packet import Packet
from inbounds_client.state.task_row import Setup, TaskRow
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_common.contract.skills import SkillError, SkillRef


class Reuse:
    """For one batch: it asks the server about each workspace once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._skills: dict[str, tuple[list[SkillRef], list[SkillRef]]] = {}
        self._indexes: dict[str, object] = {}
        self._asking: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def is_current(self, task: TaskRow, setup: Setup) -> bool:
        """Whether it met no trouble, and had today's model, profile, instructions, skills and docs."""
        runtime, workspace = self._runtime, str(task.workspace)
        packet = await runtime.packet(task.id)
        if packet.reason is Reason.AUTOMATIC:
            return True
        if task.setup != setup or _met_trouble(packet):
            return False
        try:
            async with self._asking[workspace]:
                if workspace not in self._skills:
                    async with runtime.skill_library(workspace) as library:
                        self._skills[workspace] = await choose_skills(library, setup.skills, runtime.settings)
        except (ServerLost, OperatorRefused, SkillError):
            return False  # running the ticket reports it
        state = await runtime.db.read(
            lambda tx: replay(task, ledger.ticket_of(tx, task), ledger.events_of(tx, task))
        )
        if state.started != instruct(
            state.ticket, *self._skills[workspace], runtime.guidance, runtime.settings
        ):
            return False
        searched = {found.data.get("index") for found in packet.evidence if found.kind == "pages"}
        return not searched or searched == {await self._index_of(workspace)}

    async def _index_of(self, workspace: str) -> object:
        """Only a search tells what this workspace's docs are now, so the batch makes one, under its own grant."""
        async with self._asking[workspace]:
            if workspace not in self._indexes:
                self._indexes[workspace] = "unknown"
                with suppress(ServerLost, OperatorRefused):
                    async with self._runtime.outside_a_task(workspace, "(checking the index)") as server:
                        result = await server.call("search_docs", {"query": "index"})
                    if result.data:
                        self._indexes[workspace] = result.data.get("index")
        return self._indexes[workspace]


def _met_trouble(packet: Packet) -> bool:
    """Whether an outage or the deadline may have shaped it. A broken source can look like a denial."""
    if packet.reason and (packet.reason is Reason.DENIED or WORDING[packet.reason].passing):
        return True
    return not all(packet.attempts[number - 1].not_configured for number in packet.failed_checks)
