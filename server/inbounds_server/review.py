"""Review a draft that a host submits, with the same checks as in the runtime."""

from inbounds_common.contract.tools import Code, Failure, Json, parse_call
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import Grounds, staff_texts
from inbounds_common.drafts.highlights import excerpt
from inbounds_common.drafts.reply import as_html, as_plain
from inbounds_common.drafts.review import Reviewer

_SAW_STAFF_TEXT = "The model saw staff-only text. Check that none of it reaches the customer in other words."
_JUDGE_SECONDS = 60.0  # a host will not wait much longer for a tool


async def review_draft(
    reviewer: Reviewer, arguments: object, grounds: Grounds, seconds: float
) -> Json | Failure:
    draft = parse_call(Draft.tool, arguments, {Draft.tool: Draft})
    if not isinstance(draft, Draft):
        return _rejected([draft.message] if isinstance(draft, Failure) else [])
    checked = await reviewer.review(draft, grounds, min(seconds, _JUDGE_SECONDS), saw_staff_text=True)
    if isinstance(checked, list):
        return _rejected(checked)
    return {
        "reply": checked.reply,
        "reply_html": as_html(checked.reply),
        "reply_text": as_plain(checked.reply),
        "flags": [flag.model_dump(mode="json") for flag in checked.flags],
        "claims": [
            c.model_dump(mode="json") | {"plain_text": as_plain(c.text), "excerpt": excerpt(c)}
            for c in checked.claims
        ],
        "warnings": [*checked.warnings, *([_SAW_STAFF_TEXT] if staff_texts(grounds) else [])],
        "escalation": checked.escalation and checked.escalation.model_dump(mode="json"),
        "hypotheses": draft.hypotheses,
        "open_questions": draft.open_questions,
    }


def _rejected(problems: list[str]) -> Failure:
    problems = [problem.replace("\n", " ") for problem in problems]
    message = f"The draft failed its checks. Fix this, and submit it again: {' '.join(problems)}"
    return Failure(Code.DRAFT_REJECTED, message, tuple(problems))
