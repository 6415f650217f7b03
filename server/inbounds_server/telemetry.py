"""Log JSON lines to stderr for `serve`, `desk` and `worker`, and send traces if a collector is named."""

import json
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from inbounds_common.errors import needs_extra
from inbounds_common.times import to_iso
from inbounds_server.core.throttle import Throttle

LINES_PER_MINUTE = 600
# We log no credential. This catches one that a caller put where a library logs it, such as in a Host header.
_CREDENTIAL = re.compile(r"inb_[a-z]+_[\w-]+|eyJ[\w-]{8,}[\w.-]*")


class JsonLines(logging.Handler):
    """One line for each record, and at most LINES_PER_MINUTE of one kind about one caller or task."""

    def __init__(self) -> None:
        super().__init__()
        self._lines = Throttle(LINES_PER_MINUTE)

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        about = fields.get("who") or fields.get("task_id")
        excess = self._lines.excess((record.pathname, record.lineno, about), record.created)
        if excess > 1:
            return
        line = {"at": to_iso(record.created), "level": record.levelname.lower(), "logger": record.name}
        line |= {"message": record.getMessage()[:1000], **fields}
        if excess:
            line["note"] = "More lines like this are left out until the next minute."
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's text can quote what it was given, so only its type and place are kept.
            frames = traceback.extract_tb(error.__traceback__)[-10:]
            line["error"] = type(error).__name__
            line["stack"] = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        try:
            sys.stderr.write(_CREDENTIAL.sub("[credential]", json.dumps(line)) + "\n")
            sys.stderr.flush()
        except OSError:  # a full disk or a closed pipe must not fail the request
            self.handleError(record)


def log_as_json(packages: Sequence[str] = ("inbounds_server",)) -> None:
    # Libraries log from WARNING up: below that, httpx logs URLs, which can hold a source's secret.
    logging.basicConfig(level=logging.WARNING, handlers=[JsonLines()], force=True)
    for package in packages:
        logging.getLogger(package).setLevel(logging.INFO)
    logging.captureWarnings(True)


@contextmanager
def exporting_traces() -> Iterator[None]:
    """Export traces as OpenTelemetry's environment variables say. The MCP SDK makes a span per request."""
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT")):
        yield
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise needs_extra("otel", "OTEL_EXPORTER_OTLP_ENDPOINT") from None
    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "inbounds")})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
