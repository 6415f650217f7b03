"""What `run`, `resume` and `again` share: several tasks at a time, reported in order, and an exit status."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from rich.progress import MofNCompleteColumn, Progress

from inbounds.output.packets import print_packet
from inbounds.output.terminal import plain, stderr, stdout, tell
from inbounds_client.runtime.runtime import Runtime
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.packet import Packet
from inbounds_client.tasks.batch import in_order
from inbounds_client.tasks.holders import keep_beating
from inbounds_client.tasks.outage import Outage
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.text import one_line

Item = TypeVar("Item")

PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Outcome:
    packet: Packet | None = None
    problem: str | None = None  # why the ticket was not investigated
    reused: bool = False


class _Blocked(Exception):
    """A bad key or a spend cap, which every other ticket would meet too."""


class _ReaderGone(Exception):
    """As with `| head -1`."""


def until_interrupted(work: Callable[..., Awaitable[int]], *arguments: Any) -> int:
    try:
        return anyio.run(work, *arguments)
    except KeyboardInterrupt:
        tell("Interrupted. `inbounds resume` continues what was under way, within its original deadline.")
        return 130


class Batch:
    def __init__(self, runtime: Runtime, at_once: int, as_json: bool) -> None:
        self._runtime, self._at_once, self._as_json = runtime, at_once, as_json
        self._outage = Outage(runtime, tell)
        self._counts: Counter[str] = Counter()
        self._is_many = False
        self._blocked: str | None = None

    async def wait_for(self, model: str) -> None:
        """Call it before a task's clock starts. It returns when the model's provider is up."""
        await self._stop_if_blocked(model)
        while await self._outage.fault_of(model):
            await anyio.sleep(PAUSE_SECONDS)
            await self._stop_if_blocked(model)

    async def work_through(
        self,
        items: Sequence[Item],
        work: Callable[[Item], Awaitable[Outcome]],
        name_of: Callable[[Item], str],
    ) -> int:
        """The exit status is 1 if any ticket was not investigated. A handoff counts as investigated."""
        self._is_many = len(items) > 1
        progress = Progress(
            *Progress.get_default_columns()[:2],
            MofNCompleteColumn(),
            console=stderr,
            transient=True,
            redirect_stdout=stdout.is_terminal,
            disable=not (self._is_many and stderr.is_terminal) or (self._as_json and stdout.is_terminal),
        )
        bar = progress.add_task("Tickets", total=len(items))

        async def attempt(item: Item) -> Outcome:
            try:
                return await self._guarded(lambda: work(item), name_of(item))
            finally:
                progress.advance(bar)

        is_unread = False
        try:
            with progress:
                async with anyio.create_task_group() as group:
                    group.start_soon(keep_beating, self._runtime.db)
                    await in_order(items, attempt, self._report, self._at_once)
                    group.cancel_scope.cancel()
        except* _ReaderGone:  # what was under way is left as after Ctrl-C
            is_unread = True
        if is_unread:
            logging.disable()  # the server on loopback would report the calls that were cut short
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
            return 141  # as if SIGPIPE had ended it
        return self._sum_up(len(items))

    async def _guarded(self, work: Callable[[], Awaitable[Outcome]], name: str) -> Outcome:
        if self._blocked:
            return Outcome()
        try:
            outcome = await work()
            if self._is_many and outcome.packet and outcome.packet.reason is Reason.MODEL_LOST:
                await self._stop_if_blocked(outcome.packet.model)
        except _Blocked:
            return Outcome()
        except StoreError:
            raise
        except InboundsError as error:
            return Outcome(problem=f"{name}: {error}")
        if outcome.packet and outcome.packet.reason in (Reason.GRANT_REFUSED, Reason.SKILL_UNAVAILABLE):
            return Outcome(outcome.packet, f"{name}: {outcome.packet.explanation}")
        return outcome

    async def _stop_if_blocked(self, model: str) -> None:
        if (
            not self._blocked
            and (fault := await self._runtime.models.health(model))
            and fault.kind == "blocked"
        ):
            self._blocked = fault.message
        if self._blocked:
            raise _Blocked

    def _report(self, outcome: Outcome) -> None:
        packet = outcome.packet
        try:
            if packet and (self._as_json or not self._is_many):
                print_packet(packet, self._as_json)
            elif packet:
                stdout.print(plain(_row(packet, outcome.reused)), no_wrap=True, overflow="ellipsis")
            if outcome.problem:
                tell(outcome.problem)
        except (BrokenPipeError, SystemExit):  # rich turns the first into the second
            raise _ReaderGone from None
        self._counts["not run" if outcome.problem or not packet else packet.result or packet.status] += 1
        self._counts["reused"] += outcome.reused

    def _sum_up(self, total: int) -> int:
        counts = self._counts
        if self._blocked:
            left = f"{counts['not run']} of {total} tickets were not investigated"
            raise InboundsError(
                f"{self._blocked} The batch stopped, and {left}. Mend that, and run it again."
            )
        if self._is_many:
            parts = ", ".join(
                f"{count} {what}" for what, count in counts.items() if count and what != "reused"
            )
            reused = f" Reused {counts['reused']} packets; --again redoes them." if counts["reused"] else ""
            tell(f"{total} tickets: {parts}.{reused} `inbounds show TASK` prints one.")
        return 1 if counts["not run"] else 0


def _row(packet: Packet, reused: bool) -> str:
    result = f"handoff: {packet.reason}" if packet.reason else packet.result or packet.status
    about = one_line((packet.ticket.subject or packet.ticket.body)[:200])
    return f"{packet.task_id:<7} {packet.workspace:<12} {result:<23} {'(reused) ' * reused}{about}"
