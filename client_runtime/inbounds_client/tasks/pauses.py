"""Record what has paused and why, for every process to see."""

from collections.abc import Callable
from typing import Literal

import anyio

from inbounds_client.runtime.investigator import Investigator
from inbounds_client.state.messages import Fault
from inbounds_common.database import Transaction

What = Literal["tasks", "notes"]

_NOTICE_SECONDS = 30  # longer than the question to a silent provider can take
_NOTICE = "The model's provider {}. Tickets wait, with no clock running."
_STATES = {"blocked": "refuses our key or account"}


def begin(tx: Transaction, what: What, why: str, seconds: float | None = None) -> None:
    """Record a pause. With `seconds` it expires, so that a process that died leaves no notice behind."""
    sql = """insert into pauses (name, why, ends_at) values (?, ?, ?)
        on conflict (name) do update set why = excluded.why, ends_at = excluded.ends_at"""
    tx.execute(sql, what, why, seconds and tx.now() + seconds)


def end(tx: Transaction, what: What) -> None:
    tx.execute("delete from pauses where name = ?", what)


def why(tx: Transaction, what: What) -> str | None:
    row = tx.one("select why from pauses where name = ? and (ends_at is null or ends_at > ?)", what, tx.now())
    return row["why"] if row else None


class Outage:
    """Watches the model's provider. It says when an outage begins and ends, through `say` and in the store."""

    def __init__(self, runtime: Investigator, say: Callable[[str], None]) -> None:
        self._runtime, self._say = runtime, say
        self._down: dict[str, str] = {}  # by model, the kind of its fault
        self._renew_at = 0.0

    async def fault_of(self, model: str) -> Fault | None:
        fault = await self._runtime.models.health(model)
        if fault is None:
            if self._down.pop(model, None):
                self._say("The model's provider answers again. Tickets go on.")
                self._renew_at = 0
                await self._runtime.db.write(lambda tx: end(tx, "tasks"), "pauses")
            return None
        notice = _NOTICE.format(_STATES.get(fault.kind, "is down"))
        if self._down.get(model) != fault.kind:
            self._down[model], self._renew_at = fault.kind, 0
            self._say(f"{notice} {fault.message}")
        if anyio.current_time() >= self._renew_at:
            self._renew_at = anyio.current_time() + _NOTICE_SECONDS / 6
            await self._runtime.db.write(lambda tx: begin(tx, "tasks", notice, _NOTICE_SECONDS), "pauses")
        return fault
