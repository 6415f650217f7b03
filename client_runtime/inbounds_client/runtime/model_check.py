"""For `doctor`: send a provider the first request of a task, with a made-up ticket, and act on nothing."""

from collections.abc import Sequence
from contextlib import aclosing

import anyio

from inbounds_client.instructions.context import offered_tools, select_context
from inbounds_client.instructions.prompt import instruct, read_instructions
from inbounds_client.model.protocol import RemoteModel
from inbounds_client.model.providers import Models
from inbounds_client.runtime.turn import context_of
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.messages import Fault, Turn
from inbounds_client.state.proposals import LoadSkill
from inbounds_client.state.state import State
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.budget import Budget
from inbounds_common.contract.tools import Arguments
from inbounds_common.health import Finding

_TICKET = Ticket(subject="A test of the connection", body="Where do I find my invoices?")


async def check_model(
    settings: RuntimeSettings, name: str | None, served: Sequence[type[Arguments]]
) -> list[Finding]:
    profile = settings.profile("triage")
    state = State(_TICKET, profile, Budget(profile.attempts, profile.seconds))
    state.apply(0, instruct(_TICKET, (), (), read_instructions(settings.model), settings))
    offered = offered_tools(state, [*served, LoadSkill] if settings.skills.offer else served)
    state.apply(0, select_context(state, offered, profile.seconds, settings.model.context_tokens))
    async with aclosing(Models(settings)) as models:
        model = models.get(name)
        if not isinstance(model, RemoteModel):
            return [Finding("model", "ok", f"{model.name} is no language model, and needs no key.")]
        with anyio.move_on_after(profile.seconds):
            return [_finding(model, await model.propose(context_of(state)))]
    late = f"{model.name} gave no answer in a task's {profile.seconds:g} s."
    return [Finding("model", "fault", late, "Check [model] base_url, or raise [limits] seconds.")]


def _finding(model: RemoteModel, reply: Turn | Fault) -> Finding:
    if isinstance(reply, Fault):
        remedy = "Check [model] base_url and the network, or try again." if reply.kind == "passing" else ""
        return Finding("model", "fault", reply.message, remedy)
    if reply.cut_short or not reply.calls:
        what = f"stopped on {reply.cut_short}" if reply.cut_short else "called no tool"
        remedy = "Check [model] max_tokens, and that the model can call tools."
        return Finding("model", "warning", f"{model.name} answers, but its reply {what}.", remedy)
    without = (
        f" It refuses {' and '.join(sorted(model.refused))}, so tasks do without." if model.refused else ""
    )
    return Finding("model", "ok", f"{model.name} answers a task's first request.{without}")
