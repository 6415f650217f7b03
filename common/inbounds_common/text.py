"""Decode, normalise and shorten text that comes from outside."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches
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


def shorten(text: str, length: int) -> str:
    line = one_line(text)
    if len(line) <= length:
        return line
    space = line.rfind(" ", length // 2, length)  # Chinese, or a long address, has none
    return f"{line[: space if space > 0 else length - 1]}…"


def count_of(count: int, noun: str) -> str:
    """Write a number with its noun, as in `1 task` or `1,200 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence to append that suggests the nearest known name, or "" if none is near."""
    by_spelling = {each.casefold(): each for each in known}
    close = get_close_matches(name.casefold(), by_spelling, n=1)
    return f" Did you mean {by_spelling[close[0]]}?" if close else ""


def exact_json(text: str | bytes) -> Any:
    """Parse JSON, keeping as text any number that a float would round."""

    def number(digits: str) -> float | str:
        mantissa = digits.lower().partition("e")[0].replace(".", "").strip("-0")
        value = float(digits)
        is_exact = not mantissa or (0 < abs(value) < math.inf and Decimal(repr(value)) == Decimal(digits))
        return value if is_exact else digits

    return json.loads(text, parse_float=number)
