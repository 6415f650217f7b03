"""Decide whether a finished task's packet is still valid, so that a batch need not run it again."""

from collections import defaultdict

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

_Offered = tuple[
    list[SkillRef], list[SkillRef], object
]  # the catalogue, the forced skills and the docs index


class Reuse:
    """Decides what one batch can reuse. It asks the server about each workspace once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known: dict[str, _Offered] = {}
        self._asking: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def is_current(self, task: TaskRow, setup: Setup) -> bool:
        """Whether it met no trouble, and had today's model, profile, instructions, skills and docs."""
        runtime = self._runtime
        packet = await runtime.packet(task.id)
        if packet.reason is Reason.AUTOMATIC:
            return True
        if task.setup != setup or _met_trouble(packet):
            return False
        try:
            catalog, forced, index = await self._skills_and_index(str(task.workspace), setup)
        except (ServerLost, OperatorRefused, SkillError):
            return False  # running the ticket reports it
        state = await runtime.db.read(
            lambda tx: replay(task, ledger.ticket_of(tx, task), ledger.events_of(tx, task))
        )
        searched = {found.data.get("index") for found in packet.evidence if found.kind == "pages"}
        today = instruct(state.ticket, catalog, forced, runtime.guidance, runtime.settings)
        return state.started == today and searched <= {index}

    async def _skills_and_index(self, workspace: str, setup: Setup) -> _Offered:
        """Ask for a workspace's skills and docs version. That takes a search, under the batch's own grant."""
        async with self._asking[workspace]:
            if workspace not in self._known:
                async with self._runtime.outside_a_task(workspace, "(checking skills and docs)") as server:
                    skills = await choose_skills(server.skills, setup.skills, self._runtime.settings)
                    found = await server.call("search_docs", {"query": "index"})
                self._known[workspace] = *skills, found.data.get("index") if found.data else "unknown"
        return self._known[workspace]


def _met_trouble(packet: Packet) -> bool:
    """Whether an outage or the deadline may have shaped it. A broken source can look like a denial."""
    if packet.reason and (packet.reason is Reason.DENIED or WORDING[packet.reason].passing):
        return True
    return not all(packet.attempts[number - 1].not_configured for number in packet.failed_checks)
