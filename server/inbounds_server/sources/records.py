"""Turn a source's row into masked JSON of limited size, and warn the operator about its fields."""

import json
import logging
import math
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

from inbounds_common import metrics
from inbounds_common.contract.tools import Json
from inbounds_common.errors import Finding
from inbounds_common.masking import mask, mask_json, name_of, names_a_secret
from inbounds_common.upstream import SourceError, log

MAX_FIELD = 4_000  # characters
MAX_RESULT = 32_000
MAX_DEPTH = 10
CUT = " […] "
MAX_EXACT = 2**53 - 1  # JavaScript rounds a larger number
_MAX_MASKED = 4 * MAX_FIELD  # masking takes time, and the middle of a longer text is cut anyway

_NESTED = (dict, list, tuple, Mapping)
_IDS = (str, int, Decimal, UUID, Enum)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")  # in UTF-8, or in PostgreSQL

MAIL, SECRET = "a mail address", "a secret"
_MAIL_NAME = re.compile(r"(?i)mails?(_?address(es)?)?$")


def to_json(record: Json, required: Collection[str]) -> Json:
    """Return the row as masked JSON, with the `required` fields first and as text. Check its owner first,
    so that no fault in a foreign row ever shows."""
    kept: Json = {}
    for name in required:
        if not isinstance(record.get(name), _IDS):
            raise SourceError(
                f"A record's {name} is empty, or is not text or a whole number.",
                f"Make the source yield a {name} for every record.",
            )
        kept[name] = clip(str(_plain(record[name], name)), MAX_FIELD)
    room = MAX_RESULT - sum(map(len, kept.values()))
    for name, value in record.items():
        if name not in kept:
            kept[name], size = _fit(value, name_of(name, record), max(0, min(MAX_FIELD, room)))
            room -= size
    return kept


def clip(text: str, limit: int) -> str:
    """Cut a text to `limit` characters. Both ends are kept, since a traceback ends with its cause."""
    if len(text) > limit:
        half = max(0, limit - len(CUT)) // 2
        text = text[:half] + CUT + text[len(text) - half :]
    return _UNSTORABLE.sub("\ufffd", text)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _fit(value: object, name: str, limit: int) -> tuple[object, int]:
    if isinstance(value, _NESTED) and len(text := as_text(_plain(value))) > _MAX_MASKED:
        value = text
    text = as_text(value := _plain(value, name))
    return (value, len(text)) if len(text) <= limit else (clip(text, limit), limit)


def _plain(value: object, name: str | None = None, depth: int = 0) -> object:
    """Convert a value to JSON's types, or to text if JSON would change it. With a `name`, mask it too."""
    match value:
        case Enum():
            return _plain(value.value, name, depth)
        case str():
            pass
        case None:
            return None
        case int():
            return mask_json(value, name=name or "") if abs(value) <= MAX_EXACT else str(value)
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case Decimal():
            return f"{value:f}" if abs(value.adjusted()) < MAX_FIELD else str(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return f"-{-value}" if value < timedelta() else str(value)
        case bytes() | memoryview():
            return f"[{len(value)} bytes]"
        case Mapping() | list() | tuple() | set() if depth == MAX_DEPTH:
            return CUT.strip()
        case Mapping():
            keys = (clip(str(key), MAX_FIELD) for key in value)
            return {
                key: _plain(item, name and name_of(key, value, name), depth + 1)
                for key, item in zip(keys, value.values(), strict=True)
            }
        case list() | tuple() | set():
            return [_plain(item, name, depth + 1) for item in value]
    text = clip(str(value), _MAX_MASKED)
    return text if name is None else mask_json(text, name=name)


def who_sees(subject: str, fields: Mapping[str, str]) -> list[Finding]:
    """Tell the operator who will see these fields. `fields` gives each one's name or path at its source."""
    listed = ", ".join(fields) or "every field that the function returns"
    detail = f"Fields that the customer, staff and the model can see: {listed}."
    found = {
        name: MAIL for name, path in fields.items() if _MAIL_NAME.search(name) or _MAIL_NAME.search(path)
    }
    found |= {name: SECRET for name in fields if names_a_secret(name)}
    return [Finding(subject, "ok", detail), *cautions(subject, found)]


def cautions(subject: str, found: Mapping[str, str]) -> list[Finding]:
    remedies = {
        MAIL: "Leave it out, unless all of that customer's users and the model's provider may see it.",
        SECRET: "The server masks it, but it is safer to leave it out.",
    }
    return [
        Finding(subject, "warning", f"The field {name} looks like {kind}.", remedies[kind])
        for name, kind in found.items()
    ]


def sensitive_fields(records: Iterable[Json]) -> dict[str, str]:
    """Find the fields of these results that hold a mail address or a masked secret."""
    texts = [(name, as_text(value)) for record in records for name, value in record.items()]
    found = {name: MAIL for name, text in texts if "mail address" in mask(text, ["mail"])[1]}
    return found | {name: SECRET for name, text in texts if "[masked " in text}


def alert(event: str, message: str, level: int = logging.WARNING) -> None:
    """Log and count an `event` that an alert can match. Neither holds a record's values."""
    log.log(level, "%s", message, extra={"fields": {"event": event}})
    metrics.count_source_alert(event)
