"""The loop. The model proposes; code checks and acts. A resumed task enters it like any other."""

from inbounds_client.instructions.context import offered_tools
from inbounds_client.model.protocol import Model
from inbounds_client.runtime import answers
from inbounds_client.runtime.answers import load_skill
from inbounds_client.runtime.attempt import Tools, attempt, preload
from inbounds_client.runtime.task import Ending, Task
from inbounds_client.runtime.turn import consult
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import HandOff, LoadSkill, NoReply, Note, Reread
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_common.contract.tools import Failure, parse_call
from inbounds_common.drafts.draft import Draft


async def investigate(task: Task, model: Model, tools: Tools, settings: RuntimeSettings) -> Ending:
    ending: Ending | None = await preload(task, tools)
    while ending is None and task.time_left() > 0:
        offered = offered_tools(task.state, tools.server.configured)
        if not task.state.pending:
            ending = await consult(task, model, offered, settings.model.context_tokens)
            continue
        call = task.state.pending[0]
        # A skill may name a tool that has no source here. Calling it is a failed check, not a bad call.
        match proposal := parse_call(call.name, call.arguments, tools.server.listed | offered):
            case Draft():
                ending = await answers.review_draft(task, call, proposal, model, settings)
            case Failure() if call.name == Draft.tool:
                ending = answers.reject_draft(task, call, [proposal.message])
            case HandOff():
                ending = answers.hand_off(task, proposal)
            case NoReply():
                ending = Handoff(reason=Reason.NO_REPLY, detail=proposal.reason)
            case Note():
                answers.note(task, call, proposal)
            case Reread():
                answers.reread(task, call, proposal)
            case LoadSkill():
                await load_skill(task, tools, call, proposal)
            case _:  # a tool, a command, or something not allowed: each costs an attempt
                ending = await attempt(task, tools, call, proposal)
    return ending or Handoff(reason=Reason.DEADLINE)
