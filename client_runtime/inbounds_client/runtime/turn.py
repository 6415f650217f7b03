"""Ask the model for one turn, which is counted first and cut off at the deadline, or try it for `doctor`."""

import random
import time
from collections.abc import Sequence
from contextlib import aclosing

import anyio
import anyio.to_thread

from inbounds_client.instructions.context import Offered, offered_tools, select_context
from inbounds_client.instructions.prompt import instruct, read_instructions
from inbounds_client.model.protocol import Context, Model, RemoteModel
from inbounds_client.model.providers import Models
from inbounds_client.runtime.task import Task
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state import events
from inbounds_client.state.events import Answered, Fault, LoadSkill, Replied, Turn
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.state import State
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.budget import Budget
from inbounds_common.contract.tools import Arguments
from inbounds_common.errors import Finding

MAX_FRUITLESS_TURNS = 4  # in a row: overflows, and replies that propose nothing
_LONG_TICKET = 50_000  # characters
MAX_PAUSE = 4.0  # seconds between tries during an outage
_TEST_TICKET = Ticket(subject="A test of the connection", body="Where do I find my invoices?")
# As long as the results of a whole task, so that a context too small for real work shows.
_TEST_RESULT = "This is a test of the connection, and nothing was looked up. " * 300 + "Now call hand_off."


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


async def check_model(
    settings: RuntimeSettings, name: str | None, served: Sequence[type[Arguments]]
) -> list[Finding]:
    """Try a provider with the first two requests of a made-up task, and act on nothing."""
    profile = settings.profile("triage")
    state = State(_TEST_TICKET, profile, Budget(profile.attempts, profile.seconds))
    state.apply(0, instruct(_TEST_TICKET, (), (), read_instructions(settings.model), settings))
    offered = offered_tools(state, [*served, LoadSkill] if settings.skills.offer else served)
    async with aclosing(Models(settings)) as models:
        model = models.get(name)
        if not isinstance(model, RemoteModel):
            return [Finding("model", "ok", f"{model.name} uses fixed rules, and needs no key.")]

        async def ask() -> Turn | Fault:
            state.apply(
                0, select_context(state, offered, time.time(), profile.seconds, settings.model.context_tokens)
            )
            return await model.propose(context_of(state))

        with anyio.move_on_after(profile.seconds):
            first = await ask()
            if isinstance(first, Fault) or first.cut_short or not first.calls:
                return [_trouble(model, first)]
            state.apply(0, Replied(turn=first))
            for place, call in enumerate(first.calls):
                state.apply(0, Answered(call=call, text="Not run." if place else _TEST_RESULT))
            if isinstance(second := await ask(), Fault):
                return [_trouble(model, second)]
            detail = f"{model.name} calls a tool, and goes on from a tool's result."
            if model.refused:
                detail += f" It refuses {' and '.join(sorted(model.refused))}, so tasks do without."
            return [Finding("model", "ok", detail)]
    late = f"{model.name} gave no answer in a task's {profile.seconds:g} s."
    return [Finding("model", "fault", late, "Check [model] base_url, or raise [limits] seconds.")]


def _trouble(model: RemoteModel, reply: Turn | Fault) -> Finding:
    if isinstance(reply, Fault):
        remedy = "Check [model] base_url and the network, or try again." if reply.kind == "passing" else ""
        return Finding("model", "fault", reply.message, remedy)
    what = f"stopped on {reply.cut_short}" if reply.cut_short else "called no tool"
    remedy = "Check [model] max_tokens, and that the model can call tools."
    return Finding("model", "warning", f"{model.name} answers, but its reply {what}.", remedy)
