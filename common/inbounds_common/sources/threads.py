"""Threads for a source that may hang, shared so that no workspace can take them all.

The stock pools will not do. Both anyio's and `ThreadPoolExecutor` hold up exit for a stuck thread, and anyio
frees a cancelled call's slot while its thread still runs.
"""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from inbounds_common.upstream import too_slow

T = TypeVar("T")
_Item = tuple[Callable[[], Any], asyncio.Future[Any]]


@dataclass
class Threads:
    most: int
    most_for_one: int
    idle_seconds: float = 600  # after which a thread with no work ends
    at_end: Callable[[], None] = lambda: None  # each thread calls it last

    def __post_init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())  # guards all below
        self._waiting: dict[str, deque[_Item]] = {}
        self._running = Counter[str]()
        self._started = self._busy = 0

    async def run(self, workspace: str, work: Callable[[], T], seconds: float) -> T:
        """Run `work` in a thread. A timeout or a cancellation is immediate, and work that has not begun never runs."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()
        with self._changed:
            self._waiting.setdefault(workspace, deque()).append((work, outcome))
            self._wake_one()
        timer = loop.call_later(seconds, lambda: _finish(outcome, None, too_slow(seconds)))
        try:
            return await outcome
        finally:
            timer.cancel()

    def close(self) -> None:
        with self._changed:
            self.idle_seconds = 0
            self._changed.notify_all()

    def _whose_turn(self) -> str | None:
        """Pick the workspace that holds the fewest threads, if it holds fewer than are free."""
        workspace = min(self._waiting, key=self._running.__getitem__, default=None)
        share = min(self.most - self._busy, self.most_for_one)
        return workspace if workspace is not None and self._running[workspace] < share else None

    def _wake_one(self) -> None:
        if self._whose_turn() is None:
            return
        if self._started > self._busy:
            self._changed.notify()
        else:
            threading.Thread(target=self._serve, name="inbounds-source", daemon=True).start()
            self._started += 1

    def _serve(self) -> None:
        workspace = None
        while turn := self._take(finished=workspace):
            workspace, (work, outcome) = turn
            if not outcome.done():
                result = error = None
                try:
                    result = work()
                except Exception as raised:
                    error = raised
                with suppress(RuntimeError):  # the caller's loop has closed
                    outcome.get_loop().call_soon_threadsafe(_finish, outcome, result, error)
        self.at_end()

    def _take(self, finished: str | None) -> tuple[str, _Item] | None:
        """Give up the turn of the workspace `finished`, and wait for the next piece of work."""
        with self._changed:
            if finished is not None:
                self._running -= Counter([finished])
                self._busy -= 1
            is_wanted = True
            while (workspace := self._whose_turn()) is None:
                if not is_wanted:
                    self._started -= 1
                    return None
                is_wanted = self._changed.wait(self.idle_seconds)
            line = self._waiting.pop(workspace)
            item = line.popleft()
            if line:
                self._waiting[workspace] = line  # behind the others, so that equals take turns
            self._running[workspace] += 1
            self._busy += 1
            self._wake_one()
            return workspace, item


def _finish(outcome: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if outcome.done():
        return
    if error:
        outcome.set_exception(error)
    else:
        outcome.set_result(result)
