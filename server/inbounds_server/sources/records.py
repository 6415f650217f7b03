"""What leaves the server of a source's row: bounded JSON, and what the operator is told about its fields."""

import json
import logging
import math
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from uuid import UUID

from inbounds_common import metrics
from inbounds_common.contract.tools import Json
from inbounds_common.health import Finding
from inbounds_common.upstream.faults import SourceError, log

MAX_FIELD = 4_000  # characters
MAX_RESULT = 32_000
MAX_DEPTH = 10
CUT = " […]"

_Scalar = str | int | Decimal | UUID

MAIL, SECRET = "a mail address", "a secret"
_NAMES = {
    MAIL: re.compile(r"(?<![a-z])e?_?mails?(_?address(es)?)?$"),
    SECRET: re.compile(
        r"(?<![a-z])(secret|pass(word|wd|phrase)|token|credentials?|authorization|cookie|dsn"
        r"|(api|access|private|secret|ssh|signing)_?key|connection_string|signed_url)(_?hash|_digest)?$"
    ),
}
_VALUES = {
    MAIL: re.compile(r"[\w.+-]@[\w-]{1,63}\.[\w.-]*[a-z]{2}", re.IGNORECASE),
    SECRET: re.compile(
        r"://[^/\s:@]{1,100}:[^/\s@]{1,200}@|[?&][\w-]{0,20}(sig|signature|token)=", re.IGNORECASE
    ),
}


def to_json(record: Json, required: Collection[str]) -> Json:
    """The row as JSON, with the `required` fields first and as text.

    Check its owner first, so that no fault in a foreign row ever shows."""
    kept: Json = {}
    for name in required:
        if not isinstance(record[name], _Scalar):
            raise SourceError(
                f"A record's {name} is empty, or is not text or a whole number.",
                f"Make the source yield a {name} for every record.",
            )
        kept[name] = clip(str(record[name]), MAX_FIELD)
    room = MAX_RESULT - sum(map(len, kept.values()))
    for name, value in record.items():
        if name not in kept:
            kept[name], size = _fit(_plain(value), max(0, min(MAX_FIELD, room)))
            room -= size
    return kept


def clip(text: str, limit: int) -> str:
    """At most `limit` characters and a mark, with nothing that UTF-8 or PostgreSQL cannot hold."""
    return re.sub("[\x00\ud800-\udfff]", "\ufffd", text[:limit]) + (CUT if len(text) > limit else "")


def _fit(value: object, limit: int) -> tuple[object, int]:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return (value, len(text)) if len(text) <= limit else (clip(text, limit), limit)


def _plain(value: object, depth: int = 0) -> object:
    match value:
        case None | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case date() | time():
            return value.isoformat()
        case bytes() | memoryview():
            return f"[{len(value)} bytes]"
        case dict() | list() | tuple() if depth == MAX_DEPTH:
            return CUT.strip()
        case dict():
            return {clip(str(key), MAX_FIELD): _plain(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, depth + 1) for item in value]
    return clip(str(value), MAX_FIELD)


def who_sees(subject: str, fields: Mapping[str, str]) -> list[Finding]:
    """`fields` gives each field's name at its source, or its path there."""
    detail = "Seen by the workspace that owns it, by staff on that workspace's tickets, and by their models: "
    found = {name: kind for name, path in fields.items() if (kind := _named_like(name) or _named_like(path))}
    return [Finding(subject, "ok", f"{detail}{', '.join(fields)}."), *cautions(subject, found)]


def cautions(subject: str, found: Mapping[str, str]) -> list[Finding]:
    remedy = "Leave it out, unless every user of a workspace and the model's provider may see it."
    return [
        Finding(subject, "warning", f"The field {name} looks like {kind}.", remedy)
        for name, kind in found.items()
    ]


def sensitive_fields(records: Iterable[Json]) -> dict[str, str]:
    """Each field whose value looks like `MAIL` or `SECRET`, or that has one inside it."""
    found: dict[str, str] = {}
    for record in records:
        for name, value in record.items():
            text = json.dumps({name: value}, ensure_ascii=False)
            by_name = {_named_like(key) for key in re.findall(r'"([\w-]{1,64})": "[^"]', text)}
            for kind, pattern in _VALUES.items():
                if (kind in by_name or pattern.search(text)) and found.get(name) != SECRET:
                    found[name] = kind
    return found


def _named_like(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name.strip('"')).lower()
    return next((kind for kind, pattern in _NAMES.items() if pattern.search(words)), None)


def alert(event: str, message: str, level: int = logging.WARNING) -> None:
    """A log line that an alert can match by its `event`, and a count. Neither holds a record's values."""
    log.log(level, "%s", message, extra={"fields": {"event": event}})
    metrics.count_source_alert(event)
