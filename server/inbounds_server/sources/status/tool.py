"""The tool `read_service_status`."""

from pydantic import Field, field_validator

from inbounds_common.contract.tools import Arguments, Failure, Json
from inbounds_common.times import from_iso, to_iso
from inbounds_server.core import refusals
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.status.source import StatusSource

_DATA = {
    "properties": {
        "indicator": {"type": "string"},
        "incidents": {"type": "array", "items": {"type": "object"}},
    },
    "required": ["indicator", "incidents"],
}


class ReadServiceStatus(Arguments):
    """Read the public status page, which is the same for every workspace. Returns the overall `indicator`,
    open `incidents`, `maintenance` and affected `components`. An incident is not proof of why a job failed.
    Costs one attempt. TIMEOUT, RATE_LIMITED and UNAVAILABLE mean that the status is unknown, not that it
    is fine. Other errors: INVALID_ARGUMENT, and the grant's BUDGET_EXHAUSTED, DEADLINE_EXCEEDED and
    GRANT_CLOSED."""

    tool = "read_service_status"
    around: str | None = Field(
        default=None,
        max_length=64,
        description="An ISO 8601 time, such as when a job failed: also list the incidents that overlap it.",
    )

    @field_validator("around")
    @classmethod
    def _is_a_time(cls, around: str | None) -> str | None:
        try:
            if around is not None:
                to_iso(from_iso(around))
        except (ValueError, OverflowError, OSError):
            raise ValueError("not an ISO 8601 time, such as 2026-03-12T09:40:00Z") from None
        return around


def status_tool(status: StatusSource | None) -> Tool:
    async def read(scope: Scope, asked: ReadServiceStatus) -> Json | Failure:
        return await status.read(asked.around) if status else refusals.not_configured("[status]")

    return Tool(ReadServiceStatus, _DATA, read)
