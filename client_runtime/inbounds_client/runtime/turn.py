"""One model call: counted before it is made, and cut off at the deadline."""

import random

import anyio
import anyio.to_thread

from inbounds_client.instructions.context import Offered, select_context
from inbounds_client.model.protocol import Context, Model
from inbounds_client.runtime.task import Task
from inbounds_client.state import events
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.messages import Fault, Turn
from inbounds_client.state.state import State

MAX_FRUITLESS_TURNS = 4  # in a row: overflows, and replies that propose nothing
_LONG_TICKET = 50_000  # characters
MAX_PAUSE = 4.0  # seconds between tries during an outage


async def consult(task: Task, model: Model, offered: Offered, context_tokens: int) -> Handoff | None:
    state = task.state
    if state.turns_left <= 0:
        return Handoff(reason=Reason.TURNS)
    if state.ticket.attachments or len(state.ticket.customer_text) > _LONG_TICKET:
        # Reading and masking big files would stall other tasks.
        await anyio.to_thread.run_sync(lambda: state.visible, abandon_on_cancel=True)
    await task.record(select_context(state, offered, task.now(), task.time_left(), context_tokens))
    reply = await _propose(task, model)
    if reply is None:
        return Handoff(reason=Reason.DEADLINE, detail="The model had not answered.")
    if isinstance(reply, Turn):
        task.stage(events.Replied(turn=reply))
        if reply.cut_short == "refusal" or state.fruitless_turns >= MAX_FRUITLESS_TURNS:
            why = f"Its reply stopped on {reply.cut_short}." if reply.cut_short else "It proposed nothing."
            return Handoff(reason=Reason.MODEL_LOST, detail=why)
        return None

    await task.record(events.ModelFailed(fault=reply))
    pause = _pause(reply, state.outages_in_a_row) if reply.kind == "passing" else 0
    hopeless = reply.kind in ("fatal", "blocked") or state.fruitless_turns >= MAX_FRUITLESS_TURNS
    if hopeless or pause >= task.time_left():
        return Handoff(reason=Reason.MODEL_LOST, detail=reply.message)
    await anyio.sleep(pause)
    return None


def _pause(fault: Fault, tries: int) -> float:
    """Return how long to wait, with jitter, so that tasks do not all come back at once after an outage."""
    longest = min(MAX_PAUSE, 0.25 * 2 ** min(tries, 10))
    return (fault.retry_after or longest / 2) + random.uniform(0, longest / 2)


async def _propose(task: Task, model: Model) -> Turn | Fault | None:
    if task.time_left() > 0:
        with anyio.move_on_after(task.time_left()):
            try:
                return _usable(await model.propose(context_of(task.state)))
            except Exception as error:  # only its type is kept: its text may hold a key
                return Fault(kind="fatal", message=f"It raised {type(error).__name__}.")
    return None


def _usable(reply: object) -> Turn | Fault:
    """Check that a reply can be stored. An operator's own model may return anything, and strand the task."""
    if not isinstance(reply, Turn | Fault):
        return Fault(kind="fatal", message=f"It returned {type(reply).__name__}, not a Turn or a Fault.")
    try:
        return type(reply).model_validate_json(reply.model_dump_json(warnings=False))
    except ValueError:
        return Fault(
            kind="fatal", message="Its reply holds a lone surrogate, or something else that is not JSON."
        )


def context_of(state: State) -> Context:
    system = state.started.system if state.started else ""
    return Context(system, state.conversation.tools, tuple(state.conversation.messages), state)
