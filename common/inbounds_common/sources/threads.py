"""Threads for a source that may hang, shared so that no workspace can take them all.

The stock pools will not do. Both anyio's and `ThreadPoolExecutor` hold up exit for a stuck thread, and anyio
frees a cancelled call's slot while its thread still runs.
"""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from inbounds_common.upstream import within

T = TypeVar("T")
_Item = tuple[Callable[[], Any], Future[Any]]


class Threads:
    idle_seconds: float = 600  # after which a thread with no work ends
    quick_seconds: float = 0  # how long the event loop may stand still for a result

    def __init__(self, most: int, most_for_one: int, at_end: Callable[[], None] = lambda: None) -> None:
        """Each thread calls `at_end` last."""
        self._most, self._most_for_one, self._at_end = most, most_for_one, at_end
        self._changed = threading.Condition(threading.Lock())  # guards all below
        self._waiting: dict[str, deque[_Item]] = {}
        self._running = Counter[str]()
        self._started = self._busy = 0
        self._batch: list[Future[Any]] = []

    async def run(self, workspace: str, work: Callable[[], T], seconds: float) -> T:
        """Run `work` in a thread. A timeout or a cancellation is immediate, and work that has not begun never runs."""
        outcome: Future[T] = Future()
        with self._changed:
            # Slow work keeps a thread busy, so the loop does not wait again until it ends.
            if self.quick_seconds and not (self._busy or self._waiting or self._batch):
                asyncio.get_running_loop().call_soon(self._run_batch)
                self._batch = [outcome]
            elif self._batch:
                self._batch.append(outcome)
            self._waiting.setdefault(workspace, deque()).append((work, outcome))
            self._wake_one()
        try:
            await asyncio.sleep(0)
            if outcome.done():
                return outcome.result()
            with within(seconds):
                return await asyncio.wrap_future(outcome)
        finally:
            outcome.cancel()

    def _run_batch(self) -> None:
        """Give the work that came together to one thread, and make the loop wait a moment for it. Quick work
        costs less that way than if several threads and the loop compete for the interpreter's lock."""
        with self._changed:
            self._wake_one(for_batch=True)
        wait(self._batch, self.quick_seconds)
        with self._changed:
            self._batch = []
            self._wake_one()

    def close(self) -> None:
        with self._changed:
            self.idle_seconds = 0
            self._changed.notify_all()

    def _whose_turn(self) -> str | None:
        """Pick the workspace that holds the fewest threads, if it holds fewer than are free."""
        workspace = min(self._waiting, key=self._running.__getitem__, default=None)
        share = min(self._most - self._busy, self._most_for_one)
        return workspace if workspace is not None and self._running[workspace] < share else None

    def _wake_one(self, *, for_batch: bool = False) -> None:
        if (self._batch and not for_batch) or self._whose_turn() is None:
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
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
        self._at_end()

    def _take(self, finished: str | None) -> tuple[str, _Item] | None:
        """Give up the turn of the workspace `finished`, and wait for the next piece of work."""
        with self._changed:
            if finished is not None:
                self._running[finished] -= 1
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
