"""What the desk remembers for a while, in this process only."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
MOST_KEPT = 10_000


class Lately(Generic[T]):
    """It has no lock: use it from the event loop."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._kept: OrderedDict[Hashable, tuple[float, T]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        now = time.monotonic()
        while self._kept and (len(self._kept) > MOST_KEPT or next(iter(self._kept.values()))[0] <= now):
            self._kept.popitem(last=False)
        return self._kept[key][1] if key in self._kept else None

    def put(self, key: Hashable, value: T) -> None:
        if self.get(key) is not None:
            del self._kept[key]
        self._kept[key] = time.monotonic() + self._seconds, value
