"""The tool `read_service_status`: the public status, from a live page, a saved summary or a function."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import anyio
import anyio.to_thread
from pydantic import Field, ValidationError, field_validator

from inbounds_common.contract.tools import NOT_CONFIGURED_META, Arguments, Failure, Json
from inbounds_common.errors import explain
from inbounds_common.health import Finding
from inbounds_common.sources import open_source
from inbounds_common.sources.settings import PythonSettings
from inbounds_common.upstream.faults import SourceError, log, revealed, within
from inbounds_common.upstream.web import Web
from inbounds_server.core import refusals
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope, owns
from inbounds_server.sources.settings import StatusSettings
from inbounds_server.sources.statuspage import Document, report, report_around, seconds

MAX_BYTES = 10_000_000
STALE_FILE = 3600  # seconds
_REMEDY = "Point [status] at a Statuspage site, or at a copy of its /api/v2/summary.json."
_FUNCTION_REMEDY = "Return a dict with an `indicator`, and any `incidents`, each with a `name`."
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
        if around is not None:
            seconds(around)
        return around


@dataclass(frozen=True)
class _Copy:
    document: Document
    taken_at: float

    @property
    def age(self) -> float:
        return time.time() - self.taken_at


class Status:
    def __init__(self, settings: StatusSettings, folder: Path) -> None:
        self._settings = settings
        self._web = Web(MAX_BYTES)
        self._copies: dict[str, _Copy] = {}
        self._fetching = {"summary": anyio.Lock(), "incidents": anyio.Lock()}
        keys = settings.model_dump(include={"kind", "function", "timeout_seconds"})
        self._function = (
            open_source(PythonSettings(**keys), folder, "status", []) if settings.function else None
        )

    async def read(self, scope: Scope, around: str | None) -> Json | Failure:
        try:
            oldest = summary = await self._summary(scope, around)
        except SourceError as error:
            return error.report("The status page", "the service's status")
        data = report(summary.document)
        if around is not None:
            history = await self._history()
            data["around"] = report_around(
                seconds(around), summary.document, history.document if history else None
            )
            oldest = history if history and history.taken_at < summary.taken_at else summary
        return data | {"age_seconds": max(0, int(oldest.age))}

    async def check(self) -> list[Finding]:
        try:
            summary = await self._summary(Scope("0"), None)
        except SourceError as error:
            return [error.finding("status")]
        indicator = summary.document.status.indicator
        detail = (
            f"It can be read, and every customer may see it. It rates the current trouble as {indicator!r}."
        )
        findings = [Finding("status", "ok", detail)]
        if indicator == "unknown":
            findings.append(Finding("status", "warning", "The summary has no overall status.", _REMEDY))
        if self._settings.path and summary.age > STALE_FILE:
            detail = f"The saved summary is {summary.age / 3600:.0f} h old."
            findings.append(Finding("status", "warning", detail, "Set [status] url to read the live page."))
        if self._settings.url and await self._history() is None:
            detail = "The page's history cannot be read, so past incidents will be unknown."
            findings.append(Finding("status", "warning", detail, "Check its /api/v2/incidents.json."))
        return findings

    async def aclose(self) -> None:
        await (self._function or self._web).aclose()

    async def _summary(self, scope: Scope, around: str | None) -> _Copy:
        if self._function:
            fetched = await self._function.fetch(scope.workspace, {"around": around})
            return _Copy(_from_function(fetched.rows, scope), time.time())
        if self._settings.path:
            return await anyio.to_thread.run_sync(_load, self._settings.path)
        return await self._fetch("summary")

    async def _history(self) -> _Copy | None:
        try:
            return await self._fetch("incidents") if self._settings.url else None
        except SourceError as error:
            log.warning("The status page's history: %s", error)
            return None

    async def _fetch(self, name: str) -> _Copy:
        """Fetch a status document if the cached one has expired. Callers share one request."""
        with within(self._settings.timeout_seconds):
            async with self._fetching[name]:
                copy = self._copies.get(name)
                if copy is None or not 0 <= copy.age < self._settings.cache_seconds:
                    url = _address(revealed(self._settings.url or ""), name)
                    reply = await self._web.send("The status page", "GET", url, {})
                    copy = self._copies[name] = _Copy(_parse(reply.json()), time.time())
                return copy


def _from_function(rows: list[Json], scope: Scope) -> Document:
    data = rows[0] if len(rows) == 1 else {}
    if not isinstance(data.get("status"), dict):  # as it is in Statuspage's own format
        if "indicator" not in data:
            raise SourceError("The function gave no indicator.", _FUNCTION_REMEDY)
        data["status"] = {name: data.get(name) for name in ("indicator", "description")}
    summary = _parse(data, _FUNCTION_REMEDY)
    parts = (summary, *summary.incidents, *summary.scheduled_maintenances, *summary.components)
    if not all(part.workspace_id is None or owns(scope, part.workspace_id) for part in parts):
        raise SourceError("It gave another workspace's status.", "Make it filter by the workspace.")
    return summary


def _address(page: str, name: str) -> str:
    """Return a status document's URL, given the page's own address or any address within its API."""
    parts = urlsplit(page)
    root = re.sub(r"/api(/v2(/.*)?)?$", "", parts.path.rstrip("/"))
    if root.endswith(".json"):  # a copy that is served from elsewhere
        return page if name == "summary" else urljoin(page, f"{name}.json")
    return parts._replace(path=f"{root}/api/v2/{name}.json", fragment="").geturl()


def _load(path: Path) -> _Copy:
    try:
        stat = path.stat()
        if stat.st_size > MAX_BYTES:
            raise SourceError(f"{path} is larger than {MAX_BYTES // 1_000_000} MB.", _REMEDY)
        return _Copy(_parse(json.loads(path.read_bytes())), stat.st_mtime)
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.", _REMEDY) from None
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{path} is not JSON: {error}.", _REMEDY) from None


def _parse(data: object, remedy: str = _REMEDY) -> Document:
    try:
        document = Document.model_validate(data)
    except ValidationError as error:
        raise SourceError(f"This is not Statuspage's format ({explain(error)}).", remedy) from None
    if not document.model_fields_set:
        raise SourceError("This JSON has no page, status, components or incidents.", _REMEDY)
    return document


def status_tool(status: Status | None) -> Tool:
    async def read(scope: Scope, asked: ReadServiceStatus) -> Json | Failure:
        return await status.read(scope, asked.around) if status else refusals.not_configured("[status]")

    return Tool(ReadServiceStatus, _DATA, read, {} if status else {NOT_CONFIGURED_META: True})
