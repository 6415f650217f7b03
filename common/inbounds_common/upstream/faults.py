"""Faults of an outside system. The operator is told the cause, and the caller only that it failed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from inbounds_common.contract.tools import Code, Failure
from inbounds_common.errors import InboundsError
from inbounds_common.health import Finding
from inbounds_common.settings import reveal

log = logging.getLogger("inbounds.sources")

_FOR_CALLERS = {
    Code.TIMEOUT: "did not answer in time, so {} is unknown. Try again later.",
    Code.RATE_LIMITED: "is limiting requests, so {} is unknown. Try again later.",
    Code.UNAVAILABLE: "could not be read, so {} is unknown. The operator can run `inbounds doctor`.",
}


class SourceError(InboundsError):
    """An outside system failed. `cause` and `remedy` are for the log and `doctor`, and hold no secret."""

    def __init__(self, cause: str, remedy: str, code: Code = Code.UNAVAILABLE) -> None:
        super().__init__(f"{cause} {remedy}".rstrip())
        self.cause, self.remedy, self.code = cause, remedy, code

    def report(self, source: str, unknown: str) -> Failure:
        log.warning("%s: %s", source, self)
        return Failure(self.code, f"{source} {_FOR_CALLERS[self.code].format(unknown)}")

    def finding(self, subject: str) -> Finding:
        passing = self.code is Code.RATE_LIMITED
        return Finding(subject, "warning" if passing else "fault", self.cause, self.remedy)


def too_slow(seconds: float) -> SourceError:
    return SourceError(
        f"There was no answer within {seconds:g} s.",
        "Check that the source is reachable from the server, and not overloaded.",
        Code.TIMEOUT,
    )


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Set a deadline for a whole exchange. A socket's timeout restarts with every byte of a slow reply."""
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise too_slow(seconds)


def revealed(text: str) -> str:
    try:
        return reveal(text).strip()  # a secret read from a file often ends in a line break
    except InboundsError as error:
        raise SourceError(str(error), "Set it where the server runs.") from None
