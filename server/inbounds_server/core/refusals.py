"""The gate's refusal messages, written for a host's model and for the person who uses it."""

from inbounds_common.contract.budget import MAX_SUBMISSIONS, Standing
from inbounds_common.contract.tools import Code, Failure
from inbounds_common.times import to_iso
from inbounds_server.core.grants import Grant

# One constant, so that a foreign job and a missing job cannot be told apart.
DENIED = Failure(
    Code.PERMISSION_DENIED,
    "Access to this job was denied, and its details are unavailable. This does not tell whether the job "
    "exists. Do not try other ids: the grant is now closed. Say that the cause is not established, and "
    "that someone with the right access must look.",
)
NO_IDENTITY = Failure(
    Code.GRANT_CLOSED,
    "This credential is not valid, or was revoked. Ask the server's operator for a new one.",
)
OPERATOR_KEY = Failure(
    Code.GRANT_CLOSED,
    "An operator key cannot call tools. Use it with `inbounds grant open`, and connect with that token.",
)
WRONG_TICKET = Failure(
    Code.GRANT_CLOSED,
    "This chat has no open ticket: its ticket_code is missing or is not the current one. Do not guess a "
    "code. Ask the employee to run `inbounds grant open --workspace W --ticket T --seat NAME`, and to paste "
    "the line that it prints into a new chat.",
)
NOT_ENTITLED = Failure(
    Code.GRANT_CLOSED,
    "This seat no longer has access to the ticket's workspace. Stop, and ask the server's operator.",
)
TOO_MANY_REFUSALS = Failure(
    Code.RATE_LIMITED, "Too many calls were refused this minute. Stop calling, and tell the person why."
)
STORE_DOWN = Failure(
    Code.UNAVAILABLE, "The server could not record this call, so it gives no result. Tell its operator."
)
SOURCE_TIMEOUT = Failure(
    Code.TIMEOUT, "The source did not answer in time, so nothing is known. Trying again costs an attempt."
)
SOURCE_FAULT = Failure(
    Code.UNAVAILABLE, "The source failed, so nothing is known. Its operator can run `inbounds doctor`."
)
NO_MORE_SKILLS = "This token's grant was closed, was denied or ran out of time, so it reads no more skills."
NO_MORE_DRAFTS = Failure(
    Code.BUDGET_EXHAUSTED,
    f"All {MAX_SUBMISSIONS} submissions of this grant are used. Stop, and tell the person what is known.",
)


def not_configured(section: str) -> Failure:
    return Failure(
        Code.UNAVAILABLE,
        f"This server has no {section} source. Its operator can add one.",
        not_configured=True,
    )


def by_budget(code: Code, grant: Grant) -> Failure:
    budget = grant.budget
    what_happened = {
        Standing.OPEN: f"All {budget.attempts} attempts of this grant are used.",
        Standing.DENIED: "This grant closed when access was denied.",
        Standing.EXPIRED: "The time of this grant has run out.",
        Standing.CLOSED: "This grant was closed.",
    }[budget.standing]
    if grant.kind == "workspace" and budget.deadline is not None:
        what_next = f"This credential is refused until {to_iso(budget.deadline)}."
    else:
        what_next = "Only a person can open another, with `inbounds grant open`."
    return Failure(
        code, f"{what_happened} Stop calling, and report what is known and what is not. {what_next}"
    )
