"""Many tickets at once, without redoing the ones that are done."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import anyio

from inbounds_client.instructions.prompt import instruct
from inbounds_client.runtime.reuse import reuse_key
from inbounds_client.runtime.runtime import Runtime
from inbounds_client.runtime.skills import choose_skills
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.packet import Packet
from inbounds_client.state.task_row import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tools.connection import connect
from inbounds_client.tools.operator_api import OperatorRefused, ServerLost
from inbounds_client.tools.skills import SkillError
from inbounds_common.contract.grants import GrantRequest
from inbounds_common.contract.skills import SkillRef
from inbounds_common.contract.tools import Audience

Item = TypeVar("Item")
Result = TypeVar("Result")


async def in_order(
    items: Sequence[Item],
    work: Callable[[Item], Awaitable[Result]],
    report: Callable[[Result], None],
    at_once: int,
) -> None:
    """Work on several at a time, and report in the order given."""
    waiting = iter(enumerate(items))
    done: dict[int, Result] = {}
    reported = 0

    async def take_turns() -> None:
        nonlocal reported
        for number, item in waiting:
            done[number] = await work(item)
            while reported in done:
                report(done.pop(reported))
                reported += 1

    async with anyio.create_task_group() as group:
        for _ in range(min(at_once, len(items))):
            group.start_soon(take_turns)


class FinishedWork:
    """Finds a packet made from the same workspace, ticket, model, profile, instructions, skills and index."""

    def __init__(self, runtime: Runtime, setup: Setup) -> None:
        self._runtime = runtime
        self._setup = setup
        self._skills: dict[str, tuple[list[SkillRef], list[SkillRef]]] = {}
        self._indexes: dict[str, object] = {}
        self._asking: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def find(self, ticket: Ticket, workspace: str) -> Packet | None:
        runtime = self._runtime
        try:
            async with self._asking[workspace]:
                if workspace not in self._skills:
                    async with runtime.skill_library(workspace) as library:
                        self._skills[workspace] = await choose_skills(
                            library, self._setup.skills, runtime.settings
                        )
        except (ServerLost, OperatorRefused, SkillError):
            return None  # running the ticket reports it
        started = instruct(ticket, *self._skills[workspace], runtime.guidance, runtime.settings)
        key = reuse_key(workspace, ticket, self._setup, started)
        row = await runtime.db.read(lambda tx: ledger.reusable(tx, key))
        if row is None or row.reason == Reason.DENIED:  # the first release gave denials a key
            return None
        packet = await runtime.packet(row.id)
        searched = {found.data.get("index") for found in packet.evidence if found.kind == "pages"}
        return packet if not searched or searched == {await self._index_of(workspace)} else None

    async def _index_of(self, workspace: str) -> object:
        """Only a search tells what this workspace's docs are now, so the batch makes one, under its own grant."""
        operator = self._runtime.operator
        async with self._asking[workspace]:
            if workspace not in self._indexes:
                self._indexes[workspace] = "unknown"
                request = GrantRequest(
                    workspace=workspace, ticket="(checking the index)", attempts=1, audience=Audience.STAFF
                )
                with suppress(ServerLost, OperatorRefused):
                    grant = await operator.open_grant(request)
                    async with connect(operator, grant) as server:
                        result = await server.call("search_docs", {"query": "index"})
                    await operator.close_grant(grant.id)
                    if result.data:
                        self._indexes[workspace] = result.data.get("index")
        return self._indexes[workspace]
