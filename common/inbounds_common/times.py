"""Convert between seconds since the epoch, which the code uses, and the ISO 8601 that people see."""

import re
from datetime import UTC, datetime

DAY = 86400
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


def to_iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_or_none(seconds: float | None) -> str | None:
    return None if seconds is None else to_iso(seconds)


def from_iso(text: str) -> float:
    """Parse an ISO time, as UTC if it has no offset. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def seconds_in(duration: str) -> float:
    """Read a duration such as `30m`, `24h` or `2w`. A bare number is days. Raises ValueError."""
    match = re.fullmatch(
        r"(\d{1,5}(?:\.\d+)?) ?([smhdw]|(?:second|minute|hour|day|week)s?)?", duration.strip().lower()
    )
    if not match:
        raise ValueError("write a number and a unit, such as 90d, 24h or 30m")
    return float(match[1]) * _UNITS[(match[2] or "d")[0]]
