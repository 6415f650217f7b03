"""Decode and normalise text that comes from outside."""

import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any, Literal

import webencodings

# Colour codes in pasted logs, control characters, and characters that are not seen or that UTF-8 cannot hold.
UNPRINTABLE = re.compile(
    "\x1b\\[[0-9;]{0,40}m|[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u200b\ufeff\ufffe\uffff\ud800-\udfff]"
)
# Signs that are neither letters nor Latin, and two kana marks: every accent is among them.
_THIRTY_MARKS = re.compile(r"((?:[^\w\x00-\u02ff]|[\uff9e\uff9f]){30})")


def decode(content: bytes, encoding: str | webencodings.Encoding = "utf-8", errors: str = "strict") -> str:
    """Decode bytes, with Unix line ends. A byte-order mark outranks `encoding`. Raises UnicodeDecodeError."""
    text: str = webencodings.decode(content, encoding, errors)[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")


def normalize(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """Normalise Unicode, splitting very long runs of accents, which take quadratic time to sort."""
    return "".join(unicodedata.normalize(form, piece) for piece in _THIRTY_MARKS.split(text))


def one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if line.isprintable() else " ".join(UNPRINTABLE.sub("", line).split())


def exact_json(text: str | bytes) -> Any:
    """Parse JSON, keeping as text any number that a float would round."""

    def number(digits: str) -> float | str:
        mantissa = digits.lower().partition("e")[0].replace(".", "").strip("-0")
        value = float(digits)
        is_exact = not mantissa or (0 < abs(value) < math.inf and Decimal(repr(value)) == Decimal(digits))
        return value if is_exact else digits

    return json.loads(text, parse_float=number)
