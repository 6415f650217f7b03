"""Print a packet for a person at a terminal, and save the files that its commands wrote."""

import json
from collections.abc import Iterable
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from inbounds.output.terminal import plain, print_json, stdout, tell
from inbounds_client.state import view
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Attempt
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.drafts.reply import as_plain

_OUTCOME_STYLES = {"ok": "green", "PERMISSION_DENIED": "bold red"}
WIDTH = 100
_STYLES = {"plain": "", "good": "green", "warn": "yellow", "bad": "red"}


def print_packet(
    packet: Packet, as_json: bool = False, replaced_by: str | None = None, waits_for: str | None = None
) -> None:
    if as_json:
        print_json(packet.model_dump(mode="json"))
    else:
        stdout.print(Group(*_parts(packet, replaced_by, waits_for)), width=min(stdout.width, WIDTH))
        stdout.print()


def _parts(packet: Packet, replaced_by: str | None, waits_for: str | None) -> Iterable[RenderableType]:
    model = f"{packet.model} ({packet.model_note})" if packet.model_note else packet.model
    yield _text(
        f"Task {packet.task_id}, workspace {packet.workspace or 'unknown'}. {packet.ticket.subject}", "bold"
    )
    yield _text(f"Model: {model}", "dim")
    if replaced_by:
        yield _text(f"Out of date: replaced by {replaced_by}. See `inbounds show {replaced_by}`.", "bold red")
    if packet.result is None:
        yield _text(f"Not finished: it is {packet.status}.", "yellow")
    for section in view.sections(packet, waits_for):
        style = _STYLES[section.tone]
        if section.text:
            yield Panel(_marked(section, packet), title=section.title, title_align="left", border_style=style)
        yield from _section(section.title, [f"• {item}" for item in section.items], style)
    yield from _section(
        "Skills", [f"• {s.name}@{s.version}, chosen by the {s.chosen_by}" for s in packet.skills]
    )
    yield from _section("Artifacts", [f"• {file.name} ({file.size:,} bytes)" for file in packet.artifacts])
    yield _text(f"Attempts: {len(packet.attempts)} of {packet.max_attempts}", "bold")
    yield Padding(_attempts(packet), (0, 0, 0, 2), expand=False)


def _marked(section: view.Section, packet: Packet) -> Text:
    text = _text(section.text)
    flagged = [plain(as_plain(flag.sentence)) for flag in packet.flags if flag.sentence]
    if section.is_reply and flagged:
        text.highlight_words(flagged, "red underline")
    return text


def _attempts(packet: Packet) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in range(4):
        table.add_column(overflow="fold")
    for attempt in packet.attempts:
        outcome = _text(_outcome(attempt), _OUTCOME_STYLES.get(attempt.outcome, "yellow"))
        when = _text(f"{attempt.started_at[11:19]} UTC", "dim")
        table.add_row(str(attempt.number), _call(attempt.tool, attempt.arguments), outcome, when)
    for refused in packet.refused_calls:
        table.add_row(
            "-", _call(refused.tool, refused.arguments), _text(f"{refused.outcome}, not sent", "yellow")
        )
    return table


def _outcome(attempt: Attempt) -> str:
    if attempt.evidence:
        return f"ok: {attempt.evidence}"
    return attempt.outcome if attempt.sent else f"{attempt.outcome}, not sent"


def _call(tool: str, arguments: object) -> Text:
    values = arguments.values() if isinstance(arguments, dict) else [arguments]
    shown = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
    return _text(f"{tool}({view.shorten(shown, 60)})")


def _section(title: str, lines: list[str], style: str = "") -> Iterable[RenderableType]:
    if lines:
        yield _text(title, f"bold {style}")
        table = Table.grid(padding=(0, 1))  # so that a long line wraps under itself
        table.add_column()
        table.add_column(overflow="fold")
        for line in lines:
            table.add_row(*(_text(part, style) for part in line.split(" ", 1)))
        yield Padding(table, (0, 0, 0, 2), expand=False)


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
