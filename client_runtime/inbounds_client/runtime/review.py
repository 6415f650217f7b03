"""Reviewing a proposed draft: it passes its checks and ends the task, or goes back for its one repair."""

from collections.abc import Mapping
from functools import partial

from inbounds_client.model.protocol import Model, RemoteModel
from inbounds_client.runtime.answers import keep_doubts
from inbounds_client.runtime.task import Ending, Task
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import Answered, Judged
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.messages import Call, Fault, ToolSpec, Usage, UserMessage
from inbounds_client.state.state import State
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.judge import INSTRUCTIONS, Report
from inbounds_common.drafts.review import Reviewer
from inbounds_common.errors import InboundsError

REPAIRS = 1


async def review_draft(
    task: Task, call: Call, draft: Draft, model: Model, settings: RuntimeSettings
) -> Ending | None:
    """Only a refusal sends a draft back. Its flags go to the employee, and never to the model."""
    ask = partial(_ask_as_judge, model, task.state) if isinstance(model, RemoteModel) else None
    reviewer = Reviewer(settings.drafts, settings.model.anthropic_url, ask)
    checked = await reviewer.review(draft, task.state.grounds, task.time_left())
    if isinstance(checked, list):
        return reject_draft(task, call, checked)
    keep_doubts(task, draft)
    if checked.judge_tokens:
        task.stage(Judged(usage=Usage(**checked.judge_tokens)))
    return checked


async def _ask_as_judge(model: RemoteModel, state: State, case: str) -> tuple[object, Mapping[str, int]]:
    tool = ToolSpec(name=Report.tool, description=Report.description(), input_schema=Report.input_schema())
    message = UserMessage(text=case, pictures=range(len(state.pictures)))
    answer = await model.ask(INSTRUCTIONS, [tool], [message], list(state.visible.pictures.values()))
    if isinstance(answer, Fault):
        raise InboundsError(answer.message)
    return answer.calls[0].arguments if answer.calls and not answer.cut_short else None, vars(answer.usage)


def reject_draft(task: Task, call: Call, problems: list[str]) -> Handoff | None:
    """A problem's first line says what is wrong. The rest is advice, which only the model needs."""
    listed = "\n".join("- " + problem.replace("\n", " ") for problem in problems)
    task.stage(Answered(call=call, is_error=True, text=f"The draft failed its checks.\n{listed}"))
    if task.state.rejected_drafts <= REPAIRS:
        return None
    return Handoff(reason=Reason.DRAFT_REJECTED, detail=" ".join(p.partition("\n")[0] for p in problems))
