"""A proposed draft: it passes its checks and ends the task, or goes back for its one repair."""

from inbounds_client.runtime.answers import keep_doubts
from inbounds_client.runtime.task import Ending, Task
from inbounds_client.state.events import Answered
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.messages import Call
from inbounds_common.drafts.checks import CheckedDraft
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.review import Reviewer
from inbounds_common.drafts.settings import DraftSettings

REPAIRS = 1
# The repair ran out of time or went wrong. Any other ending is a newer decision, which stands.
_UNREPAIRED = (Reason.DRAFT_REJECTED, Reason.DEADLINE, Reason.TURNS, Reason.MODEL_LOST)


async def review_draft(
    task: Task, call: Call, draft: Draft, settings: DraftSettings, base_url: str | None = None
) -> Ending | None:
    checked = await Reviewer(settings, base_url).review(draft, task.state.grounds, task.time_left())
    if not isinstance(checked, CheckedDraft):
        return reject_draft(task, call, checked)
    keep_doubts(task, draft)
    if checked.doubts and task.state.rejected_drafts < REPAIRS:
        return reject_draft(task, call, checked.doubts, marked=checked)
    return checked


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
