"""A source is one of the firm's systems that we read. Each kind is written once, here, for every use of it."""

from collections.abc import Collection
from pathlib import Path

from inbounds_common.sources.settings import ApiSettings, SqlSettings
from inbounds_common.sources.source import Source


def open_source(
    settings: SqlSettings | ApiSettings, folder: Path, subject: str, required: Collection[str]
) -> Source:
    """Nothing is connected until the first read, so a system that is down does not stop the server.

    `subject` is the source's name in `doctor`, and `required` are the fields that every row must have."""
    if settings.kind == "sql":
        from inbounds_common.sources.sql import SqlSource

        return SqlSource(settings, folder, subject, required)
    from inbounds_common.sources.api import ApiSource

    return ApiSource(settings, subject)
