"""Threads for a source that may hang, shared so that no workspace can take them all.

The stock pools will not do. Both anyio's and `ThreadPoolExecutor` hold up exit for a stuck thread, and anyio
frees a cancelled call's slot while its thread still runs.
"""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_Item = tuple[str, Callable[[], Any], Future[Any]]


class Threads:
    def __init__(self, most: int, most_for_one: int, when_idle: Callable[[], None] = lambda: None) -> None:
        self._when_idle = when_idle
        self._most = most
        self._most_for_one = most_for_one
        self._changed = threading.Condition()  # guards all below
        self._waiting: dict[str, deque[_Item]] = {}
        self._running = Counter[str]()
        self._started = self._idle = 0
        self._closed = False

    async def run(self, workspace: str, work: Callable[[], T]) -> T:
        """Run `work` in a thread. Cancelling returns at once, and work that has not begun never runs."""
        outcome: Future[T] = Future()
        with self._changed:
            self._waiting.setdefault(workspace, deque()).append((workspace, work, outcome))
            self._wake_one()
        return await asyncio.wrap_future(outcome)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _whose_turn(self) -> str | None:
        """Pick the workspace that holds the fewest threads, if it holds fewer than are free."""
        workspace = min(self._waiting, key=self._running.__getitem__, default=None)
        share = min(self._most - self._running.total(), self._most_for_one)
        return workspace if workspace is not None and self._running[workspace] < share else None

    def _wake_one(self) -> None:
        if self._whose_turn() is None:
            return
        if self._idle:
            self._changed.notify()
        elif self._started < self._most:
            self._started += 1
            threading.Thread(target=self._serve, name="inbounds-source", daemon=True).start()

    def _serve(self) -> None:
        while item := self._take():
            workspace, work, outcome = item
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
            with self._changed:
                self._running -= Counter([workspace])

    def _take(self) -> _Item | None:
        with self._changed:
            while (workspace := self._whose_turn()) is None:
                self._when_idle()
                if self._closed:
                    return None
                self._idle += 1
                self._changed.wait()
                self._idle -= 1
            line = self._waiting.pop(workspace)
            item = line.popleft()
            if line:
                self._waiting[workspace] = line  # behind the others, so that equals take turns
            self._running[workspace] += 1
            self._wake_one()
            return item
