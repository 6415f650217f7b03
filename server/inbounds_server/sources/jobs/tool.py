"""The tool `read_job_status`."""

from pydantic import Field

from inbounds_common.contract.tools import Arguments, Failure, Json, Label
from inbounds_server.core import refusals, visibility
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.jobs.settings import REQUIRED_FIELDS
from inbounds_server.sources.jobs.source import JobSource
from inbounds_server.sources.jobs.suspicions import Denials

ASKED_FOR = "asked_for"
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


def jobs_tool(jobs: JobSource | None) -> Tool:
    denials = Denials()

    async def read(scope: Scope, asked: ReadJobStatus) -> Json | Failure:
        if jobs is None:
            return refusals.not_configured("[jobs]")
        job = visibility.own_job(scope, await jobs.read(scope, asked.job_id))
        denials.see(scope, job)
        if isinstance(job, Failure) or job.get("job_id") == asked.job_id:
            return job
        return job | {ASKED_FOR: asked.job_id}  # the source may map ids on purpose, or may be wrong

    return Tool(ReadJobStatus, _DATA, read)
