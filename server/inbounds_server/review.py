"""The verdict on a draft that a host submits, by the same checks and judge as in the runtime."""

from inbounds_common.contract.tools import Code, Failure, Json, parse_call
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import SAW_STAFF_TEXT, Grounds, staff_texts
from inbounds_common.drafts.highlights import excerpt
from inbounds_common.drafts.review import Reviewer


async def review_draft(
    reviewer: Reviewer, arguments: object, grounds: Grounds, seconds: float
) -> Json | Failure:
    draft = parse_call(Draft.tool, arguments, {Draft.tool: Draft})
    if not isinstance(draft, Draft):
        return _rejected([draft.message] if isinstance(draft, Failure) else [])
    checked = await reviewer.review(draft, grounds, seconds)
    if isinstance(checked, list):
        return _rejected(checked)
    return {
        "reply": checked.reply,
        "claims": [c.model_dump(mode="json") | {"excerpt": excerpt(c)} for c in checked.claims],
        "warnings": [*checked.warnings, *([SAW_STAFF_TEXT] if staff_texts(grounds) else [])],
        "escalation": checked.escalation and checked.escalation.model_dump(mode="json"),
        "hypotheses": draft.hypotheses,
        "open_questions": draft.open_questions,
    }


def _rejected(problems: list[str]) -> Failure:
    problems = [problem.replace("\n", " ") for problem in problems]
    message = f"The draft failed its checks. Mend this, and submit it again: {' '.join(problems)}"
    return Failure(Code.DRAFT_REJECTED, message, tuple(problems))
