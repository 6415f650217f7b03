"""The tool `read_job_status`: one job from the `[jobs]` source, if it is the caller's."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from inbounds_common.contract.tools import NOT_CONFIGURED_META, Arguments, Code, Failure, Json, Label
from inbounds_common.errors import Finding
from inbounds_common.sources import NotFound, Unsuitable, open_source
from inbounds_common.upstream import SourceError
from inbounds_server.core import refusals, visibility
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.records import alert, to_json, who_sees
from inbounds_server.sources.settings import REQUIRED_FIELDS, HttpJobs, JobsSettings

ASKED_FOR = "asked_for"
DENIALS_IN_A_ROW = 5
WORKSPACES_DENIED = 3  # so that one customer who guesses ids raises no alarm
_DATA = {"properties": {name: {"type": "string"} for name in REQUIRED_FIELDS}, "required": REQUIRED_FIELDS}


class ReadJobStatus(Arguments):
    """Read one job of this workspace. The credential fixes the workspace; no argument can change it.
    Returns `job_id`, `workspace_id`, `status` and the other fields that the operator listed. Fields named
    `current_*` describe now, not the time when the job ran. `asked_for` appears if the job's id is not the one
    that you gave: it may be another job. Costs one attempt. PERMISSION_DENIED does not
    tell whether the job exists, and ends the investigation, so never guess an id. Other errors:
    INVALID_ARGUMENT, TIMEOUT, RATE_LIMITED, UNAVAILABLE, and the grant's BUDGET_EXHAUSTED,
    DEADLINE_EXCEEDED and GRANT_CLOSED."""

    tool = "read_job_status"
    job_id: Label = Field(description="The id, exactly as the customer gave it.")


class Jobs:
    def __init__(self, settings: JobsSettings, folder: Path) -> None:
        self._source = open_source(settings, folder, "jobs", REQUIRED_FIELDS)
        self._is_unscoped = isinstance(settings, HttpJobs) and not settings.is_scoped

    async def read(self, scope: Scope, job_id: str) -> Json | Failure | None:
        """Return the job, or None if it is missing or belongs to another workspace."""
        try:
            own = await self._own_rows(scope, job_id)
            if len(own) > 1:
                raise SourceError("It gave several rows for one job.", "Make it give one, as with `limit 1`.")
            return to_json(own[0], REQUIRED_FIELDS) if own else None
        except NotFound as error:
            if error.is_a_page:
                _suspect_denial(f"Its HTTP {error.status} was not JSON, so a proxy may have answered.")
        except Unsuitable as error:
            _suspect_denial(f"{error.cause} An id of the wrong type does that too.")
        except SourceError as error:
            return error.report("The job source", "the job's state")
        return None

    async def check(self, workspaces: Sequence[str] = ()) -> list[Finding]:
        """Try the live source, without needing any real job. Real `workspaces` let it show more."""
        try:
            first, *rest = await self._source.check({"job_id": True})
            findings = [first, *who_sees("jobs", self._source.fields), *rest]
            findings += await self._wrong_jobs(workspaces)
        except SourceError as error:
            findings = [error.finding("jobs")]
        if self._is_unscoped:
            detail = "With accept_unscoped_url, an API error on another customer's job shows that it exists."
            findings.append(Finding("jobs", "ok", detail))
        return findings

    async def aclose(self) -> None:
        await self._source.aclose()

    async def _own_rows(self, scope: Scope, job_id: str) -> list[Json]:
        rows = (await self._source.fetch(scope.workspace, {"job_id": job_id})).rows
        own = [row for row in rows if visibility.owns(scope, row["workspace_id"])]
        if any(row["workspace_id"] is None for row in rows):
            _suspect_denial("It gave a job with no workspace_id.")
        elif len(own) < len(rows) and not self._is_unscoped:
            message = "A job was withheld: its workspace_id is not exactly the caller's. Check [jobs]."
            alert("source.foreign_row", message)
        return own

    async def _wrong_jobs(self, workspaces: Sequence[str]) -> list[Finding]:
        """Ask for ids that no job has. One sorts early and one late, for a source that gives the nearest."""
        number = 10**9 + secrets.randbelow(10**9)
        for workspace in workspaces:
            for job_id in (str(number), f"z{number}"):
                with suppress(NotFound, Unsuitable):
                    if await self._own_rows(Scope(workspace), job_id):
                        detail = f"The source gives the wrong job: {workspace} got one for the made-up id {job_id}."
                        return [Finding("jobs", "fault", detail, "Make [jobs] match the id exactly.")]
        return []


def jobs_tool(jobs: Jobs | None) -> Tool:
    denied: list[str] = []  # the workspace of each of the latest reads, while all are denied

    async def read(scope: Scope, asked: ReadJobStatus) -> Json | Failure:
        if jobs is None:
            return refusals.not_configured("[jobs]")
        job = visibility.own_job(scope, await jobs.read(scope, asked.job_id))
        if not isinstance(job, Failure):
            denied.clear()
            # The source may map ids on purpose, or may be wrong.
            return job if job.get("job_id") == asked.job_id else job | {ASKED_FOR: asked.job_id}
        if job.code is Code.PERMISSION_DENIED:
            # A gateway with no route, or an emptied table, denies in just the way that a sound source does.
            denied[:] = [*denied[-99:], scope.workspace]
            if len(denied) >= DENIALS_IN_A_ROW and len(set(denied)) >= WORKSPACES_DENIED:
                _suspect_denial(f"So were the last {len(denied)}, for {len(set(denied))} workspaces.")
        return job

    return Tool(ReadJobStatus, _DATA, read, {} if jobs else {NOT_CONFIGURED_META: True})


def _suspect_denial(cause: str) -> None:
    message = f"A job was denied, but the source may be broken. {cause} Run `inbounds doctor`."
    alert("source.suspect_denial", message)
