"""Print a packet at a terminal, and save its files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from inbounds.output.terminal import plain, print_json, stdout, tell
from inbounds_client.state import view
from inbounds_client.state.packet import Packet
from inbounds_common.drafts.reply import as_plain
from inbounds_common.drafts.view import Section
from inbounds_common.text import shorten

if TYPE_CHECKING:
    from inbounds_client.tools.sandbox.shell import Shell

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


def save_artifacts(shell: "Shell", task_id: str, names: Iterable[str], folder: Path) -> None:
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
