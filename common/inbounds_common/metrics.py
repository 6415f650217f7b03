"""Counts for an operator's dashboards, through OpenTelemetry, and the endpoint where Prometheus reads them.

Every label's value comes from our code or the config. None names a workspace or holds a caller's words.
"""

import hmac
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import cache

from opentelemetry.metrics import get_meter, set_meter_provider
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from inbounds_common.errors import needs_extra
from inbounds_common.settings import secret

TOKEN_VARIABLE = "INBOUNDS_METRICS_TOKEN"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

_meter = get_meter("inbounds")
_calls = _meter.create_counter("inbounds.calls", description="Tool calls, by tool and outcome.")
_latency = _meter.create_histogram(
    "inbounds.call.duration", "s", "How long tool calls took.", explicit_bucket_boundaries_advisory=_SECONDS
)
_suspect = _meter.create_counter(
    "inbounds.source.alerts", description="Signs that a source is set up wrongly."
)
_tasks = _meter.create_counter("inbounds.tasks", description="Finished tasks, by result.")
_handoffs = _meter.create_counter("inbounds.handoffs", description="Handoffs, by reason.")
_tokens = _meter.create_counter("inbounds.tokens", description="Model tokens of finished tasks, by kind.")
_depth = _meter.create_gauge("inbounds.queue.depth", description="Tasks that wait for a worker.")
_age = _meter.create_gauge("inbounds.queue.age", "s", "How long the oldest of them has waited.")
_notes = _meter.create_gauge("inbounds.notes.undelivered", description="Notes that a help desk lacks.")
_docs_age = _meter.create_gauge("inbounds.docs.age", "s", "How long ago the docs were last synced.")


def count_call(tool: str | None, outcome: str, seconds: float) -> None:
    """Count a tool call. `tool` is None for a name that the server does not offer."""
    about = {"tool": tool or "unknown", **_process()}
    _calls.add(1, {**about, "outcome": str(outcome)})
    _latency.record(seconds, about)


def count_source_alert(event: str) -> None:
    _suspect.add(1, {"event": event, **_process()})


def count_task(reason: str | None, usage: Mapping[str, int]) -> None:
    """Count a finished task. `reason` is why it was handed off, or None for a draft."""
    _tasks.add(1, {"result": "handoff" if reason else "draft"})
    if reason:
        _handoffs.add(1, {"reason": str(reason)})
    for kind, count in usage.items():
        _tokens.add(count, {"kind": kind.removesuffix("_tokens")})


def set_backlog(queued: int, oldest_seconds: float, undelivered_notes: int) -> None:
    _depth.set(queued)
    _age.set(oldest_seconds)
    _notes.set(undelivered_notes)


def set_docs_age(seconds: float) -> None:
    _docs_age.set(seconds)


@cache
def start() -> Callable[[], bytes] | None:
    """Start counting. Return a function that writes Prometheus's text, or None without the extra."""
    try:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader
        from opentelemetry.sdk.metrics import MeterProvider
        from prometheus_client import CollectorRegistry, generate_latest
    except ImportError:
        return None
    registry = CollectorRegistry()
    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False, registry=registry)
    set_meter_provider(MeterProvider([reader], shutdown_on_exit=False))
    return lambda: generate_latest(registry)


def route(
    *,
    measure: Callable[[], Awaitable[object]] | None = None,
    admit: Callable[[Request], Awaitable[object]] | None = None,
) -> Route:
    """Serve `/metrics` to the token's holder and to whoever `admit` accepts. `measure` sets the gauges."""

    async def scrape(request: Request) -> Response:
        if not _has_token(request):
            if admit is None:
                why = f"Set {TOKEN_VARIABLE} where this process runs, and send it as a bearer token."
                return PlainTextResponse(why, 401, {"WWW-Authenticate": "Bearer"})
            await admit(request)
        if (write := start()) is None:
            return PlainTextResponse(str(needs_extra("otel", "/metrics")), 501)
        if measure:
            await measure()
        return Response(write(), media_type="text/plain; version=0.0.4")

    return Route("/metrics", scrape)


def _has_token(request: Request) -> bool:
    token = secret(TOKEN_VARIABLE) or ""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(os.fsencode(token), given.strip().encode("latin-1"))
    return bool(token) and scheme.lower() == "bearer" and matches


def _process() -> dict[str, str]:
    """Label this process. `serve --workers` shares one address, so its counts would look like resets."""
    return {"process": str(os.getpid())}
