"""Telling the operator what a caller may not learn: that a source seems broken, or set up wrongly."""

import logging

from inbounds_common import metrics
from inbounds_common.upstream.faults import log


def alert(event: str, message: str, level: int = logging.WARNING) -> None:
    """A log line that an alert can match by its `event`, and a count. Neither holds a record's values."""
    log.log(level, "%s", message, extra={"fields": {"event": event}})
    metrics.count_source_alert(event)
