"""Turn a backend's record into bounded JSON. Ask `owns` first: no fault in a foreign record may ever show."""

import json
import math
import re
from collections.abc import Collection
from datetime import date, time
from decimal import Decimal
from uuid import UUID

from inbounds_common.contract.tools import Json
from inbounds_common.upstream.faults import SourceError

MAX_FIELD = 4_000  # characters
MAX_RESULT = 32_000
MAX_DEPTH = 10
CUT = " […]"

_Scalar = str | int | Decimal | UUID


def to_json(record: Json, required: Collection[str]) -> Json:
    """The `required` fields come first, as text."""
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
