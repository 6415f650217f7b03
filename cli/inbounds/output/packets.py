"""Print packets at a terminal: one in full, or a line for each of a batch."""

import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import anyio
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from inbounds.output.terminal import plain, print_json, progress_bar, stdout, tell
from inbounds_client.state import view
from inbounds_client.state.packet import Packet
from inbounds_client.tasks.batch import Batch, Outcome, Unfinished, in_order
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common import upstream
from inbounds_common.drafts.reply import as_plain
from inbounds_common.drafts.view import Section
from inbounds_common.errors import InboundsError
from inbounds_common.text import one_line, shorten

WIDTH = 100
_STYLES = {"good": "green", "warn": "yellow", "bad": "red"}  # by tone


def print_packet(
    packet: Packet, as_json: bool = False, replaced_by: str | None = None, waits_for: str | None = None
) -> None:
    if as_json:
        print_json(view.as_json(packet, replaced_by, waits_for))
    else:
        stdout.print(Group(*_parts(packet, replaced_by, waits_for), ""), width=min(stdout.width, WIDTH))


def _parts(packet: Packet, replaced_by: str | None, waits_for: str | None) -> Iterator[RenderableType]:
    model = f"{packet.model} ({packet.model_note})" if packet.model_note else packet.model
    workspace = packet.workspace or "unknown"
    yield _text(f"Task {packet.task_id}, workspace {workspace}. {packet.ticket.subject}", "bold")
    yield _text(f"Model: {model}", "dim")
    if replaced_by:
        yield _text(f"Out of date: replaced by {replaced_by}. See `inbounds show {replaced_by}`.", "bold red")
    if packet.result is None:
        yield _text(f"Not finished: it is {packet.status}.", "yellow")
    for section in (
        *view.sections(packet, waits_for),
        Section(
            "Skills", items=[f"{s.name}@{s.version}, chosen by the {s.chosen_by}" for s in packet.skills]
        ),
        Section("Artifacts", items=[f"{file.name} ({file.size:,} bytes)" for file in packet.artifacts]),
    ):
        style = _STYLES.get(section.tone, "")
        if section.text:
            text = _reply(section.text, packet) if section.is_reply else _text(section.text)
            yield Panel(text, title=section.title, title_align="left", border_style=style)
        elif section.items:
            yield _list(
                section.title, ([_text("•", style), _text(line, style)] for line in section.lines), style
            )
    yield _list(f"Attempts: {len(packet.attempts)} of {packet.max_attempts}", _attempts(packet), gap=2)


def _reply(markdown: str, packet: Packet) -> Text:
    text = _text(as_plain(markdown))
    if flagged := [plain(as_plain(flag.sentence)) for flag in packet.flags if flag.sentence]:
        text.highlight_words(flagged, "red underline")
    return text


def _attempts(packet: Packet) -> Iterator[list[Text]]:
    for attempt in packet.attempts:
        outcome = attempt.outcome if attempt.sent else f"{attempt.outcome}, not sent"
        style = _STYLES[view.words_for(attempt.outcome).tone]
        yield [
            _text(attempt.number),
            _call(attempt.tool, attempt.arguments),
            _text(f"ok: {attempt.evidence}" if attempt.evidence else outcome, style),
            _text(f"{attempt.started_at[11:19]} UTC", "dim"),
        ]
    for call in packet.refused_calls:
        yield [_text("-"), _call(call.tool, call.arguments), _text(f"{call.outcome}, not sent", "yellow")]


def _call(tool: str, arguments: object) -> Text:
    values = arguments.values() if isinstance(arguments, dict) else [arguments]
    shown = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
    return _text(f"{tool}({shorten(shown, 60)})")


def _list(title: str, rows: Iterable[list[Text]], style: str = "", gap: int = 1) -> Group:
    """Lay rows out as a table under a title, so that a long line wraps under itself."""
    table = Table.grid(padding=(0, gap))
    for row in rows:
        table.add_row(*row)
    for column in table.columns:
        column.overflow = "fold"
    return Group(_text(title, f"bold {style}"), Padding(table, (0, 0, 0, 2), expand=False))


def _text(value: object, style: str = "") -> Text:
    return Text(plain(value), style)


def save_artifacts(shell: Shell, task_id: str, names: Iterable[str], folder: Path) -> None:
    """Save a task's files. A command chose the names, so none may leave the folder or replace a file."""
    for name in names:
        path = folder / name
        content = shell.read_artifact(task_id, name)
        if content is None or not path.resolve().is_relative_to(folder.resolve()) or path.exists():
            tell(f"Not saved: {path} exists already, or cannot be written there.")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        tell(f"Saved {path}")


Work = Callable[[], Awaitable[Outcome]]
Job = tuple[str, Work]  # with the name of its ticket or task


class _ReaderGone(Exception):
    """Whatever reads our output has closed it, as `| head -1` does."""


def until_interrupted(work: Callable[[], Awaitable[int]]) -> int:
    try:
        return anyio.run(work)
    except KeyboardInterrupt:
        tell("Interrupted. `inbounds resume` continues what was under way, within its original deadline.")
        return 130


def refusal(cause: str) -> Work:
    async def refuse() -> Outcome:
        raise InboundsError(cause)

    return refuse


async def work_through(batch: Batch, jobs: Sequence[Job], at_once: int, as_json: bool) -> int:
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
        parts = ", ".join(f"{count} {what}" for what, count in counts.items() if count and what != "reused")
        results, them = ("result", "it") if counts["reused"] == 1 else ("results", "them")
        reused = f" Reused {counts['reused']} {results}; --again redoes {them}." if counts["reused"] else ""
        tell(f"{len(jobs)} tickets: {parts}.{reused} `inbounds show TASK` prints one.")
        if counts["waiting"]:
            tell("A running `inbounds desk` or `inbounds worker` will retry those that are waiting.")
    return 1 if counts["not run"] else 0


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
