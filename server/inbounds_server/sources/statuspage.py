"""Parse Statuspage's public JSON, and make a short report from it."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self
from unicodedata import normalize

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from inbounds_common.contract.tools import Json
from inbounds_common.times import from_iso, to_iso
from inbounds_server.sources.records import clip

MAX_EVENTS = 10  # in each list of incidents or maintenance
MAX_COMPONENTS = 25
MAX_EVENT_COMPONENTS = 10
MAX_NAME = 200  # characters
MAX_UPDATE = 600

_WORST_FIRST = ("critical", "major_outage", "major", "partial_outage", "minor", "degraded_performance")
_SCHEDULE = ("scheduled_for", "scheduled_until")
_OVER = ("resolved", "postmortem", "completed")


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

    page: Page = Page()
    status: Overall = Overall(description="The page gave no overall status. It may have unlisted incidents.")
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
        "page_updated_at": _iso(summary.page.updated_at),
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
        "history_since": _iso(oldest),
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
        **{name: _iso(getattr(event, name)) for name in times},
        "url": _link(url),
        "latest_update": latest.body,
        "latest_update_at": _iso(latest.time),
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


def _iso(seconds: float | None) -> str | None:
    return None if seconds is None else to_iso(seconds)
