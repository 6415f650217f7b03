"""No task starts while its model's provider is down, since its clock would run and nothing could be done."""

from collections.abc import Callable

import anyio

from inbounds_client.runtime.runtime import Runtime
from inbounds_client.state.messages import Fault
from inbounds_client.tasks import pauses

_NOTICE_SECONDS = 30  # longer than the question to a silent provider can take
_NOTICE = "The model's provider {}. Tickets wait, with no clock running."
_STATES = {"blocked": "refuses our key or account"}


class Outage:
    """Says when one begins and ends: through `say`, and in the store, for the desk."""

    def __init__(self, runtime: Runtime, say: Callable[[str], None]) -> None:
        self._runtime, self._say = runtime, say
        self._down: dict[str, str] = {}  # by model, the kind of its fault
        self._renew_at = 0.0

    async def fault_of(self, model: str) -> Fault | None:
        fault = await self._runtime.models.health(model)
        if fault is None:
            if self._down.pop(model, None):
                self._say("The model's provider answers again. Tickets go on.")
                self._renew_at = 0
                await self._runtime.db.write(lambda tx: pauses.end(tx, "tasks"), "pauses")
            return None
        notice = _NOTICE.format(_STATES.get(fault.kind, "is down"))
        if self._down.get(model) != fault.kind:
            self._down[model], self._renew_at = fault.kind, 0
            self._say(f"{notice} {fault.message}")
        if anyio.current_time() >= self._renew_at:
            self._renew_at = anyio.current_time() + _NOTICE_SECONDS / 6
            await self._runtime.db.write(
                lambda tx: pauses.begin(tx, "tasks", notice, _NOTICE_SECONDS), "pauses"
            )
        return fault
