"""Why a task ends without a draft, who is responsible and who should act. Code writes these words."""

from enum import StrEnum
from typing import Literal, NamedTuple

from inbounds_common.contract.tools import Json, Record

Component = Literal["model", "instructions", "tools", "state", "runtime"]
Topic = Literal["security", "data_loss", "billing", "engineering", "person"]


class Reason(StrEnum):
    DENIED = "denied"
    DEADLINE = "deadline"
    BUDGET = "budget"
    TURNS = "turns"
    BAD_CALL = "bad_call"
    DRAFT_REJECTED = "draft_rejected"
    MODEL_HANDOFF = "model_handoff"
    MODEL_LOST = "model_lost"
    SERVER_LOST = "server_lost"
    GRANT_CLOSED = "grant_closed"
    GRANT_REFUSED = "grant_refused"
    SKILL_UNAVAILABLE = "skill_unavailable"
    AUTOMATIC = "automatic"
    NO_REPLY = "no_reply"
    RESTORED = "restored"
    MOVED = "moved"


NEEDS_NO_ANSWER = (Reason.AUTOMATIC, Reason.NO_REPLY)


class Handoff(Record):
    reason: Reason
    detail: str = ""
    topic: Topic | None = None
    contact: str | None = None
    """Who takes it, from `[drafts] contacts`."""
    suggested_reply: str | None = None


class Wording(NamedTuple):
    component: Component
    what_happened: str
    next_step: str
    passing: bool = False  # the same ticket may well end otherwise next time


_GO_ON = "Someone in support should take over, starting from what is known."
_RUN_AGAIN = "Run the ticket again, or take over from what is known."

WORDING = {
    Reason.DENIED: Wording(
        "tools", "", "The cause is not established. Someone with the right access must look."
    ),
    Reason.DEADLINE: Wording("runtime", "The time ran out before there was a draft.", _RUN_AGAIN, True),
    Reason.BUDGET: Wording(
        "runtime", "The model wanted to look up more, and had used all its attempts.", _GO_ON
    ),
    Reason.TURNS: Wording("runtime", "The model used all its turns without finishing.", _GO_ON),
    Reason.BAD_CALL: Wording("model", "The model proposed a call that is not allowed.", _GO_ON),
    Reason.DRAFT_REJECTED: Wording("model", "The model's draft failed the checks twice.", _GO_ON),
    Reason.MODEL_HANDOFF: Wording("model", "", _GO_ON),
    Reason.MODEL_LOST: Wording("model", "The model gave no usable reply.", _RUN_AGAIN, True),
    Reason.SERVER_LOST: Wording("tools", "The inbounds server could not be reached.", _RUN_AGAIN, True),
    Reason.GRANT_CLOSED: Wording(
        "tools",
        "The task's access to the customer's data (its grant) was closed.",
        "Ask the server's operator why.",
        True,
    ),
    Reason.GRANT_REFUSED: Wording(
        "tools",
        "The server refused this task access to the customer's data.",
        "Ask the server's operator for access.",
        True,
    ),
    Reason.SKILL_UNAVAILABLE: Wording(
        "instructions",
        "A skill could not be loaded.",
        "Check `inbounds skill list`, then run it again.",
        True,
    ),
    Reason.RESTORED: Wording(
        "state",
        "This task was unfinished in the backup that the store was restored from. What it did later is unknown.",
        "Check whether the customer was answered, then run the ticket again.",
        True,
    ),
    Reason.MOVED: Wording(
        "runtime",
        "The ticket was moved to another workspace before this task started.",
        "Go on with the task that took its place.",
    ),
    Reason.NO_REPLY: Wording("model", "", "It needs no answer."),
    Reason.AUTOMATIC: Wording(
        "runtime", "This is an automatic reply or a bounce, so nothing was looked up.", "It needs no answer."
    ),
}


def next_step(handoff: Handoff) -> str:
    usual, contact = WORDING[handoff.reason].next_step, handoff.contact
    if not contact:
        return usual
    if handoff.reason is Reason.DENIED:
        return f"The cause is not established. If the id is right, pass this to {contact}."
    return (
        f"Pass this to {contact}." if usual == _GO_ON else f"{usual} If that does not help, tell {contact}."
    )


def denied(what: str) -> Handoff:
    detail = (
        f"Access to {what} was denied, and its details are unavailable. This does not tell whether it exists. "
        "The lookup was limited to this workspace, and the id may be mistyped."
    )
    return Handoff(reason=Reason.DENIED, detail=detail)


def call_denied(arguments: Json) -> Handoff:
    job_id = arguments.get("job_id")
    return denied(f"job {job_id}" if job_id else "what was asked for")
