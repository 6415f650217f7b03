"""Run a command's batch, and show its progress, a line for each ticket, and a summary."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import anyio

from inbounds.api import open_runtime
from inbounds.config import Config
from inbounds.output.packets import print_packet
from inbounds.output.terminal import plain, progress_bar, stdout, tell
from inbounds_client.state import view
from inbounds_client.tasks.batch import Batch, Outcome, Unfinished, in_order
from inbounds_common import upstream
from inbounds_common.errors import InboundsError
from inbounds_common.text import one_line

Work = Callable[[], Awaitable[Outcome]]
Job = tuple[str, Work]  # with the name of its ticket or task


class _ReaderGone(Exception):
    """Whatever reads our output has closed it, as `| head -1` does."""


def refusal(cause: str) -> Work:
    async def refuse() -> Outcome:
        raise InboundsError(cause)

    return refuse


def run_batch(
    config: Config, jobs: Callable[[Batch], list[Job]], at_once: int, as_json: bool, **options: bool
) -> NoReturn:
    async def work() -> int:
        async with open_runtime(config) as runtime:
            batch = Batch(runtime, tell, **options)
            return await _work_through(batch, jobs(batch), at_once, as_json)

    try:
        sys.exit(anyio.run(work))
    except KeyboardInterrupt:
        tell("Interrupted. `inbounds resume` continues what was under way, within its original deadline.")
        sys.exit(130)


async def _work_through(batch: Batch, jobs: Sequence[Job], at_once: int, as_json: bool) -> int:
    """Run the jobs and return the exit status: 1 if a ticket got neither a draft nor a handoff."""
    is_many, is_unread, counts = len(jobs) > 1, False, Counter[str]()

    async def do(job: Job) -> Outcome:
        outcome = await batch.outcome_of(job[1], job[0], alone=not is_many)
        advance()
        return outcome

    def report(outcome: Outcome) -> None:
        _print(outcome, whole=as_json or not is_many, as_json=as_json)
        packet = outcome.packet
        state = "replaced" if outcome.replaced_by else "waiting" if outcome.waits_for else None
        counts["not run" if outcome.problem or not packet else state or packet.result or packet.status] += 1
        counts["reused"] += outcome.reused

    try:
        with (
            progress_bar("Tickets", len(jobs), as_json and stdout.is_terminal) as advance,
            _each_source_error_once(),
        ):
            await in_order(jobs, do, report, at_once)
    except* _ReaderGone:  # what was under way is left as after Ctrl-C
        is_unread = True
    if is_unread:
        logging.disable()  # the server on loopback would report the calls that were cut short
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 141  # as if SIGPIPE had ended it
    if batch.blocked:
        left = f"{counts['not run']} of {len(jobs)} tickets were not investigated"
        raise InboundsError(f"{batch.blocked} The batch stopped, and {left}. Fix that, and run it again.")
    if is_many:
        parts = ", ".join(_counted(n, what) for what, n in counts.items() if n and what != "reused")
        results, them = ("result", "it") if counts["reused"] == 1 else ("results", "them")
        reused = f" Reused {counts['reused']} {results}; --again redoes {them}." if counts["reused"] else ""
        tell(f"{len(jobs)} tickets: {parts}.{reused} `inbounds show TASK` prints one.")
        if counts["waiting"]:
            tell("A running `inbounds desk` or `inbounds worker` will retry those that are waiting.")
    return 1 if counts["not run"] else 0


def _counted(count: int, what: str) -> str:
    return f"{count} {what}s" if count > 1 and what in ("draft", "handoff") else f"{count} {what}"


@contextmanager
def _each_source_error_once() -> Iterator[None]:
    """Keep a broken source from printing the same error for every attempt."""
    seen = Counter[str]()

    def is_new(record: logging.LogRecord) -> bool:
        seen[record.getMessage()] += 1
        return seen[record.getMessage()] == 1

    upstream.log.addFilter(is_new)
    try:
        yield
    finally:
        upstream.log.removeFilter(is_new)


def tell_what_is_left(found: Unfinished) -> None:
    for left, why in (
        (found.held, "A live process is at work on"),
        (found.limited, "A [helpdesk] limit holds back"),
    ):
        if left:
            names = ", ".join(row.name for row in left[:10]) + " and more" * (len(left) > 10)
            tell(f"{why} {names}. `inbounds resume TASK` takes one all the same.")
    if not (found.free or found.held or found.limited):
        tell("Every task is finished.")


def _print(outcome: Outcome, *, whole: bool, as_json: bool) -> None:
    try:
        if (packet := outcome.packet) and whole:
            print_packet(packet, as_json, outcome.replaced_by, outcome.waits_for)
        elif packet:
            result = view.summary(packet, outcome.replaced_by, outcome.waits_for)
            about = "(reused) " * outcome.reused + one_line(
                (packet.ticket.subject or packet.ticket.body)[:200]
            )
            row = f"{packet.task_id:<7} {packet.workspace:<12} {result:<28} {about}"
            stdout.print(plain(row), no_wrap=True, overflow="ellipsis")
        if outcome.problem:
            tell(outcome.problem)
    except (BrokenPipeError, SystemExit):  # rich turns the first into the second
        raise _ReaderGone from None
