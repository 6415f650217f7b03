"""What a person can fix: errors, how they are worded, and the findings of `inbounds doctor`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # a command's --help does not wait for it
    from pydantic import ValidationError


class InboundsError(Exception):
    """An error whose message says what is wrong and what to do. It holds no secret and needs no traceback."""


class StoreError(InboundsError):
    """The database could not be read or written."""


def needs_extra(extra: str, what: str) -> InboundsError:
    """The error for a feature, named in `what`, whose libraries are not installed."""
    return InboundsError(
        f"{what} needs the extra `{extra}`. In your clone of inbounds, run: "
        f"uv tool install -c constraints.txt '.[{extra}]' (list any other extras that you use too, or take `all`)."
    )


def explain(error: "ValidationError") -> str:
    """Name each wrong key and why. Values are left out, since they may be secrets."""
    causes = {"extra_forbidden": "unknown key", "missing": "required"}
    problems = []
    for item in error.errors()[:10]:
        where = ".".join(str(part)[:80] for part in item["loc"])
        cause = causes.get(item["type"], item["msg"].removeprefix("Value error, "))
        problems.append(f"{where}: {cause}" if where else cause)
    return "; ".join(problems)


@dataclass(frozen=True)
class Finding:
    subject: str
    level: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str = ""


def first_cause(error: BaseException) -> BaseException:
    """Return the first error inside a task group's, or else the error itself."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
