"""One line of what `inbounds doctor` reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    subject: str
    level: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str = ""
