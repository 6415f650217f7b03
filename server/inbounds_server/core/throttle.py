"""Limit how often each caller may do something in a minute.

It keeps repeated refusals and failed logins from filling the audit log, and repeated lines from filling
the server's own log. The HTTP guards and skill reads use it as their rate limit.
"""

from collections import Counter


class Throttle:
    """A counter for one process. It has no lock, so use it from the event loop or under one lock."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._minute = 0
        self._counts: Counter[object] = Counter()

    def excess(self, who: object, now: float) -> int:
        """Count one more, and return how far past the limit that is, or 0 within it."""
        if (minute := int(now // 60)) != self._minute:
            self._minute, self._counts = minute, Counter()
        self._counts[who] += 1
        return max(0, self._counts[who] - self._per_minute)
