"""A job from the operator's query: the one row that is this workspace's."""

from collections.abc import Sequence
from pathlib import Path

from inbounds_common.contract.tools import Failure, Json
from inbounds_common.health import Finding
from inbounds_common.upstream.faults import SourceError
from inbounds_server.core.visibility import Scope, owns
from inbounds_server.sources.backends.alerts import alert
from inbounds_server.sources.backends.records import to_json
from inbounds_server.sources.backends.sql.backend import SqlBackend
from inbounds_server.sources.backends.sql.reader import DataError
from inbounds_server.sources.jobs.settings import REQUIRED_FIELDS, SqlJobs
from inbounds_server.sources.jobs.suspicions import suspect_denial, wrong_jobs


class SqlJobSource:
    def __init__(self, settings: SqlJobs, folder: Path) -> None:
        self._backend = SqlBackend(settings, folder, "[jobs]", REQUIRED_FIELDS)

    async def read(self, scope: Scope, job_id: str) -> Json | Failure | None:
        try:
            own = await self._own_rows(scope, job_id)
            if len(own) > 1:
                raise SourceError(
                    "The query gave several rows for one job.", "Add `order by … limit 1` to it."
                )
            return to_json(own[0], REQUIRED_FIELDS) if own else None
        except DataError as error:
            suspect_denial(f"{error.cause} An id of the wrong type does that too.")
            return None
        except SourceError as error:
            return error.report("The job source", "the job's state")

    async def check(self, workspaces: Sequence[str] = ()) -> list[Finding]:
        try:
            return await self._backend.check("jobs", ["job_id"]) + await wrong_jobs(self._finds, workspaces)
        except SourceError as error:
            return [error.finding("jobs")]

    async def aclose(self) -> None:
        await self._backend.aclose()

    async def _own_rows(self, scope: Scope, job_id: str) -> list[Json]:
        rows = await self._backend.select(scope.workspace, {"job_id": job_id})
        own = [row for row in rows if owns(scope, row["workspace_id"])]
        if len(own) < len(rows):
            message = "A row was withheld: its workspace_id is not exactly the caller's. Check [jobs] query."
            alert("source.foreign_row", message)
        return own

    async def _finds(self, scope: Scope, job_id: str) -> bool:
        try:
            return bool(await self._own_rows(scope, job_id))
        except DataError:
            return False
