"""A job from a JSON API: one GET, and the owner checked on the reply."""

from collections.abc import Sequence

from inbounds_common.contract.tools import Code, Failure, Json
from inbounds_common.health import Finding
from inbounds_common.upstream.faults import SourceError
from inbounds_common.upstream.web import Reply
from inbounds_server.core.visibility import Scope, owns
from inbounds_server.sources.backends.api import HttpBackend, fits_a_path
from inbounds_server.sources.backends.exposure import who_sees
from inbounds_server.sources.backends.records import to_json
from inbounds_server.sources.backends.urls import is_one_segment, names_workspace
from inbounds_server.sources.jobs.settings import REQUIRED_FIELDS, HttpJobs
from inbounds_server.sources.jobs.suspicions import suspect_denial, wrong_jobs

# 400 and 422 are how APIs answer an id of the wrong type; 410, a job that was deleted.
_NO_SUCH_JOB = {400, 403, 404, 410, 422}


class HttpJobSource:
    def __init__(self, settings: HttpJobs) -> None:
        self._settings = settings
        self._backend = HttpBackend(settings, "[jobs]")

    async def read(self, scope: Scope, job_id: str) -> Json | Failure | None:
        if not is_one_segment(job_id):
            message = "A job id cannot hold a slash or be only dots. Give the id alone, not a link or a path."
            return Failure(Code.INVALID_ARGUMENT, message)
        if not fits_a_path(scope.workspace):
            return None
        try:
            reply = await self._backend.get(scope.workspace, {"job_id": job_id})
            if not _denies(reply):
                return self._job_in(reply.json(), scope)
        except SourceError as error:
            return error.report("The job source", "the job's state")
        if _is_a_page(reply):
            suspect_denial(f"Its HTTP {reply.status} was not JSON, so a proxy may have answered.")
        return None

    async def check(self, workspaces: Sequence[str] = ()) -> list[Finding]:
        try:
            return [
                _judge(await self._backend.get("0", {"job_id": "0"})),
                *who_sees("jobs", self._settings.fields),
                *self._backend.cautions("jobs"),
                *await wrong_jobs(self._finds, list(filter(fits_a_path, workspaces))),
                *self._unscoped(),
            ]
        except SourceError as error:
            return [error.finding("jobs"), *self._unscoped()]

    async def aclose(self) -> None:
        await self._backend.aclose()

    def _job_in(self, document: object, scope: Scope) -> Json | None:
        owner = self._owner_in(document)
        if owner is None:
            suspect_denial("Its reply has no workspace_id where [jobs] fields says.")
        return to_json(self._backend.record_in(document), REQUIRED_FIELDS) if owns(scope, owner) else None

    def _owner_in(self, document: object) -> object:
        return self._backend.find("workspace_id", self._settings.fields["workspace_id"], document)

    async def _finds(self, scope: Scope, job_id: str) -> bool:
        reply = await self._backend.get(scope.workspace, {"job_id": job_id})
        return reply.status == 200 and owns(scope, self._owner_in(reply.json()))

    def _unscoped(self) -> list[Finding]:
        if names_workspace(self._settings.url):
            return []
        detail = (
            "The URL has no {workspace}, so other workspaces' jobs are fetched and then withheld. "
            "An API error or too large a reply for one of them would show that it exists."
        )
        if self._settings.accept_unscoped_url:
            return [Finding("jobs", "ok", f"{detail} You have accepted that.")]
        remedy = "Put {workspace} in it. If the API has no such URL, set [jobs] accept_unscoped_url = true."
        return [Finding("jobs", "fault", detail, remedy)]


def _denies(reply: Reply) -> bool:
    return reply.status in _NO_SUCH_JOB and not reply.rate_limited


def _is_a_page(reply: Reply) -> bool:
    """An API refuses in JSON, or with no body."""
    return reply.body is None or reply.body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] not in b'{["'


def _judge(reply: Reply) -> Finding:
    """What the answer for a job that should not exist says of the config."""
    said = f"The job API answers HTTP {reply.status} for a made-up job"
    if not _denies(reply):
        reply.json()
    elif reply.status != 404 or _is_a_page(reply):
        detail = f"{said}, and not a JSON 404. If it does so for real jobs, every read will be denied."
        return Finding("jobs", "warning", detail, "Check [jobs] url and what the credential may read.")
    return Finding("jobs", "ok", f"{said}. Only a real job can prove the path and fields.")
