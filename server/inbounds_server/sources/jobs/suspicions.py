"""Signs that a job source is broken, in answers that a caller must take at face value."""

import secrets
from collections.abc import Awaitable, Callable, Sequence

from inbounds_common.contract.tools import Code, Failure, Json
from inbounds_common.health import Finding
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.backends.alerts import alert

DENIALS_IN_A_ROW = 5
WORKSPACES_DENIED = 3  # so that one customer who guesses ids raises no alarm


def suspect_denial(cause: str) -> None:
    alert(
        "source.suspect_denial",
        f"A job was denied, but the source may be broken. {cause} Run `inbounds doctor`.",
    )


class Denials:
    """A gateway with no route, or an emptied table, denies everything in just the way that a sound source does."""

    def __init__(self) -> None:
        self._in_a_row = 0
        self._workspaces: set[str] = set()

    def see(self, scope: Scope, outcome: Json | Failure) -> None:
        if not isinstance(outcome, Failure):
            self._in_a_row, self._workspaces = 0, set()
        elif outcome.code is Code.PERMISSION_DENIED:
            self._in_a_row += 1
            self._workspaces.add(scope.workspace)
            if self._in_a_row >= DENIALS_IN_A_ROW and len(self._workspaces) >= WORKSPACES_DENIED:
                suspect_denial(f"So were the last {self._in_a_row}, for {len(self._workspaces)} workspaces.")


async def wrong_jobs(
    finds: Callable[[Scope, str], Awaitable[bool]], workspaces: Sequence[str]
) -> list[Finding]:
    """Asks for ids that no job has. One sorts early and one late, for a source that gives the nearest."""
    number = 10**9 + secrets.randbelow(10**9)
    for workspace in workspaces:
        for job_id in (str(number), f"z{number}"):
            if await finds(Scope(workspace), job_id):
                detail = f"The source gives the wrong job: {workspace} got one for the made-up id {job_id}."
                return [Finding("jobs", "fault", detail, "Make [jobs] match the id exactly.")]
    return []
