"""A source is one of the firm's systems that we read. Each kind is written once, here, for every use of it."""

from collections.abc import Collection
from pathlib import Path

from inbounds_common.errors import InboundsError
from inbounds_common.sources.settings import ApiSettings, PythonSettings, SqlSettings
from inbounds_common.sources.source import Source


def open_source(
    settings: SqlSettings | ApiSettings | PythonSettings,
    folder: Path,
    subject: str,
    required: Collection[str],
) -> Source:
    """Make a source. It connects at the first read, so a system that is down does not stop the server.
    `subject` is the source's name in `doctor`, and `required` are the fields that every row must have."""
    if leak := settings.leak():
        raise InboundsError(f"The source for {subject} is unsafe, so inbounds will not start with it. {leak}")
    if settings.kind == "sql":
        from inbounds_common.sources.sql import SqlSource

        return SqlSource(settings, folder, subject, required)
    if settings.kind == "http":
        from inbounds_common.sources.api import ApiSource

        return ApiSource(settings, subject)
    from inbounds_common.sources.function import FunctionSource

    return FunctionSource(settings, folder, subject, required)
