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
from inbounds_common.drafts.checks import CheckedDraft
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.judge import INSTRUCTIONS, Report
from inbounds_common.drafts.review import Reviewer
from inbounds_common.errors import InboundsError

REPAIRS = 1
# The repair ran out of time or went wrong. Any other ending is a newer decision, which stands.
_UNREPAIRED = (Reason.DRAFT_REJECTED, Reason.DEADLINE, Reason.TURNS, Reason.MODEL_LOST)


async def review_draft(
    task: Task, call: Call, draft: Draft, model: Model, settings: RuntimeSettings
) -> Ending | None:
    """Only code sends a draft back. What the judge finds goes to the employee, and never to the model."""
    ask = partial(_ask_as_judge, model, task.state) if isinstance(model, RemoteModel) else None
    reviewer, grounds = Reviewer(settings.drafts, settings.model.anthropic_url, ask), task.state.grounds
    checked = reviewer.run_checks(draft, grounds)
    if not isinstance(checked, CheckedDraft):
        return reject_draft(task, call, checked)
    keep_doubts(task, draft)
    if checked.doubts and task.state.rejected_drafts < REPAIRS:
        unjudged, _ = await reviewer.review(draft, checked, grounds, seconds=0)
        return reject_draft(task, call, checked.doubts, marked=unjudged)
    checked, tokens = await reviewer.review(draft, checked, grounds, task.time_left())
    if tokens:
        task.stage(Judged(usage=Usage(**tokens)))
    return checked


async def _ask_as_judge(model: RemoteModel, state: State, case: str) -> tuple[object, Mapping[str, int]]:
    tool = ToolSpec(name=Report.tool, description=Report.description(), input_schema=Report.input_schema())
    message = UserMessage(text=case, pictures=range(len(state.pictures)))
    answer = await model.ask(INSTRUCTIONS, [tool], [message], list(state.visible.pictures.values()))
    if isinstance(answer, Fault):
        raise InboundsError(answer.message)
    return answer.calls[0].arguments if answer.calls and not answer.cut_short else None, vars(answer.usage)


def reject_draft(
    task: Task, call: Call, problems: list[str], marked: CheckedDraft | None = None
) -> Handoff | None:
    listed = "\n".join("- " + problem.replace("\n", " ") for problem in problems)
    task.stage(
        Answered(call=call, is_error=True, text=f"The draft failed its checks.\n{listed}", marked=marked)
    )
    if task.state.rejected_drafts > REPAIRS:
        return Handoff(reason=Reason.DRAFT_REJECTED, detail=" ".join(map(_without_advice, problems)))
    return None


def _without_advice(problem: str) -> str:
    """What is wrong is on a problem's first line. The rest tells the model what to do."""
    return problem.partition("\n")[0]


def unless_marked(task: Task, ending: Ending) -> Ending:
    """A draft that went back only for an unsupported claim is delivered, marked, if no better one came."""
    unrepaired = isinstance(ending, Handoff) and ending.reason in _UNREPAIRED
    return (unrepaired and task.state.marked_draft) or ending
