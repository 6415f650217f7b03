"""For `doctor`: try a provider with the first two requests of a made-up task, and act on nothing."""

import time
from collections.abc import Sequence
from contextlib import aclosing

import anyio

from inbounds_client.instructions.context import offered_tools, select_context
from inbounds_client.instructions.prompt import instruct, read_instructions
from inbounds_client.model.protocol import RemoteModel
from inbounds_client.model.providers import Models
from inbounds_client.runtime.turn import context_of
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import Answered, Replied
from inbounds_client.state.messages import Fault, Turn
from inbounds_client.state.proposals import LoadSkill
from inbounds_client.state.state import State
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.budget import Budget
from inbounds_common.contract.tools import Arguments
from inbounds_common.errors import Finding

_TICKET = Ticket(subject="A test of the connection", body="Where do I find my invoices?")
# As long as the results of a whole task, so that a context too small for real work shows.
_RESULT = "This is a test of the connection, and nothing was looked up. " * 300 + "Now call hand_off."


async def check_model(
    settings: RuntimeSettings, name: str | None, served: Sequence[type[Arguments]]
) -> list[Finding]:
    profile = settings.profile("triage")
    state = State(_TICKET, profile, Budget(profile.attempts, profile.seconds))
    state.apply(0, instruct(_TICKET, (), (), read_instructions(settings.model), settings))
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
                state.apply(0, Answered(call=call, text="Not run." if place else _RESULT))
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
