"""The tool `read_service_status`: a short report of a status in Statuspage's format, from a page, file or function."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self
from unicodedata import normalize
from urllib.parse import urljoin, urlsplit

import anyio
import anyio.to_thread
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from inbounds_common.contract.tools import NOT_CONFIGURED_META, Arguments, Failure, Json
from inbounds_common.errors import Finding, explain
from inbounds_common.sources import open_source
from inbounds_common.sources.function import PythonSettings
from inbounds_common.times import from_iso, iso_or_none, to_iso
from inbounds_common.upstream import SourceError, Web, log, revealed, within
from inbounds_server.core import refusals
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope, owns
from inbounds_server.sources.records import clip
from inbounds_server.sources.settings import StatusSettings

MAX_EVENTS = 10  # in each list of incidents or maintenance
MAX_COMPONENTS = 25
MAX_EVENT_COMPONENTS = 10
MAX_NAME = 200  # characters
MAX_UPDATE = 600

_WORST_FIRST = ("critical", "major_outage", "major", "partial_outage", "minor", "degraded_performance")
_SCHEDULE = ("scheduled_for", "scheduled_until")
_OVER = ("resolved", "postmortem", "completed")
MAX_BYTES = 10_000_000
STALE_FILE = 3600  # seconds
_NO_STATUS = "The page gave no overall status. It may have unlisted incidents."
_REMEDY = "Point [status] at a Statuspage site, or at a copy of its /api/v2/summary.json."
_FUNCTION_REMEDY = "Return a dict with an `indicator`, and any `incidents`, each with a `name`."
_DATA = {
    "properties": {
        "indicator": {"type": "string"},
        "incidents": {"type": "array", "items": {"type": "object"}},
    },
    "required": ["indicator", "incidents"],
}


def seconds(text: object) -> float:
    try:
        return from_iso(to_iso(from_iso(str(text))))  # proves now that it can be written out later
    except (ValueError, OverflowError, OSError):
        raise ValueError("not an ISO 8601 time, such as 2026-03-12T09:40:00Z") from None


def _keyword(text: object) -> str:
    """Turn a hand-written `Partial outage` into `partial_outage`."""
    return "_".join(re.findall(r"\w+", normalize("NFKC", str(text)[:MAX_NAME]).lower()))


Keyword = Annotated[str, BeforeValidator(_keyword)]
Time = Annotated[float, BeforeValidator(seconds)]
Name = Annotated[str, BeforeValidator(lambda text: clip(str(text), MAX_NAME))]


class _Lenient(BaseModel):
    """A model that allows missing and null fields, since pages that copy this API leave out empty ones."""

    model_config = ConfigDict(defer_build=True)

    workspace_id: Any = None  # a status function may say whose this is

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        if isinstance(data, str) and cls is Component:  # a status function may give just the name
            return {"name": data}
        return {k: v for k, v in data.items() if v not in (None, "")} if isinstance(data, dict) else data


class Component(_Lenient):
    id: Name = ""
    name: Name
    status: Keyword = "unknown"
    group: bool = False
    group_id: Name | None = None


class Update(_Lenient):
    body: Annotated[str, BeforeValidator(lambda text: clip(str(text), MAX_UPDATE))] = ""
    display_at: Time | None = None
    created_at: Time | None = None

    @property
    def time(self) -> float | None:
        return self.display_at or self.created_at


class Event(_Lenient):
    """An incident or a maintenance window."""

    id: Name = ""
    name: Name
    status: Keyword = "unknown"
    impact: Keyword = "unknown"
    shortlink: Name | None = None
    created_at: Time | None = None
    started_at: Time | None = None
    updated_at: Time | None = None
    resolved_at: Time | None = None
    scheduled_for: Time | None = None
    scheduled_until: Time | None = None
    incident_updates: Sequence[Update] = ()
    latest_update: str = ""  # from a status function
    components: Sequence[Component] = ()

    @model_validator(mode="after")
    def _fill_times(self) -> Self:
        self.started_at = self.started_at or self.created_at
        # An incident that was reopened can keep its old `resolved_at`.
        self.resolved_at = (self.resolved_at or self.updated_at) if self.status in _OVER else None
        return self

    def overlaps(self, time: float) -> bool:
        return (self.started_at or time) <= time <= (self.resolved_at or time)


class Page(_Lenient):
    url: Name | None = None
    updated_at: Time | None = None


class Overall(_Lenient):
    indicator: Keyword = "unknown"
    description: Name = ""


class Document(_Lenient):
    """`summary.json`, or `incidents.json`, which has the same shape with fewer parts."""

    page: Page = Field(default_factory=Page)
    status: Overall = Field(default_factory=lambda: Overall(description=_NO_STATUS))
    components: Sequence[Component] = ()
    incidents: Sequence[Event] = ()
    scheduled_maintenances: Sequence[Event] = ()


def report(summary: Document) -> Json:
    incidents = sorted((e for e in summary.incidents if e.status not in _OVER), key=_by_urgency)
    maintenance = sorted(
        (e for e in summary.scheduled_maintenances if e.status not in _OVER),
        key=lambda e: (e.status == "scheduled", e.scheduled_for or 0),
    )
    # A group only repeats the worst of its members.
    affected = sorted(
        (c for c in summary.components if c.status != "operational" and not c.group),
        key=lambda c: _severity(c.status),
    )
    return {
        "indicator": summary.status.indicator,
        "description": summary.status.description,
        "incidents": [_event(e, summary) for e in incidents[:MAX_EVENTS]],
        "maintenance": [_event(e, summary, _SCHEDULE) for e in maintenance[:MAX_EVENTS]],
        "components": [
            {"name": _full_name(c, summary), "status": c.status} for c in affected[:MAX_COMPONENTS]
        ],
        **_omitted(
            incidents=len(incidents) - MAX_EVENTS,
            maintenance=len(maintenance) - MAX_EVENTS,
            components=len(affected) - MAX_COMPONENTS,
        ),
        "page_url": _link(summary.page.url),
        "page_updated_at": iso_or_none(summary.page.updated_at),
    }


def report_around(time: float, summary: Document, history: Document | None) -> Json:
    past = history.incidents if history else ()
    known = {e.id or (e.name, e.started_at): e for e in (*summary.incidents, *past)}
    overlapping = sorted((e for e in known.values() if e.overlaps(time)), key=_by_urgency)
    # The page lists its latest incidents by when they were posted, and never says how many it left out.
    oldest = min(filter(None, (e.created_at or e.started_at for e in past)), default=None)
    reaches = oldest is not None and oldest <= time
    around = {
        "time": to_iso(time),
        "incidents": [_event(e, summary) for e in overlapping[:MAX_EVENTS]],
        **_omitted(incidents=len(overlapping) - MAX_EVENTS),
        "history_reaches": reaches,
        "history_since": iso_or_none(oldest),
    }
    if not reaches:
        gap = "The page's history does not go back this far" if history else "No history could be read"
        around["note"] = f"{gap}, so whether there were other incidents at this time is unknown."
    return around


def _event(event: Event, summary: Document, times: Sequence[str] = ("started_at", "resolved_at")) -> Json:
    updates = event.incident_updates or [Update(body=event.latest_update)]
    latest = max(updates, key=lambda update: update.time or 0)
    page = summary.page.url
    url = event.shortlink or (f"{page.rstrip('/')}/incidents/{event.id}" if page and event.id else "")
    return {
        "name": event.name,
        "status": event.status,
        "impact": event.impact,
        **{name: iso_or_none(getattr(event, name)) for name in times},
        "url": _link(url),
        "latest_update": latest.body,
        "latest_update_at": iso_or_none(latest.time),
        "components": [_full_name(c, summary) for c in event.components[:MAX_EVENT_COMPONENTS]],
        **_omitted(components=len(event.components) - MAX_EVENT_COMPONENTS),
    }


def _full_name(component: Component, summary: Document) -> str:
    """Name a component with its group, since large pages repeat the same names in every group."""
    group = next((c.name for c in summary.components if c.id == component.group_id), component.name)
    return component.name if group == component.name else f"{group} / {component.name}"


def _by_urgency(event: Event) -> tuple[int, float]:
    return _severity(event.impact), -(event.started_at or 0)


def _severity(word: str) -> int:
    return _WORST_FIRST.index(word) if word in _WORST_FIRST else len(_WORST_FIRST)


def _omitted(**excess: int) -> Json:
    counts = {name: count for name, count in excess.items() if count > 0}
    return {"omitted": counts} if counts else {}


def _link(url: str | None) -> str | None:
    return url if url and url.startswith(("https://", "http://")) else None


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

    async def check(self, workspaces: Sequence[str] = ()) -> list[Finding]:
        try:
            summary = await self._summary(Scope(workspaces[0] if workspaces else "0"), None)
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
