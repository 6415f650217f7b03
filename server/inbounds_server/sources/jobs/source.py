"""What the tools ask of a job source."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from inbounds_common.contract.tools import Failure, Json
from inbounds_common.health import Finding
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.jobs.settings import JobsSettings


class JobSource(Protocol):
    async def read(self, scope: Scope, job_id: str) -> Json | Failure | None:
        """The job, or None for one that is missing or not this workspace's."""

    async def check(self, workspaces: Sequence[str] = ()) -> list[Finding]:
        """Try the live backend, without needing any real job. Real `workspaces` let it show more."""

    async def aclose(self) -> None: ...


def open_jobs(settings: JobsSettings, folder: Path) -> JobSource:
    """Nothing is connected until the first read, so a backend that is down does not stop the server."""
    if settings.kind == "sql":
        from inbounds_server.sources.jobs.sql import SqlJobSource

        return SqlJobSource(settings, folder)
    from inbounds_server.sources.jobs.api import HttpJobSource

    return HttpJobSource(settings)
