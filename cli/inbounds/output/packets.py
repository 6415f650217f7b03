"""A packet for a person at a terminal, and the files that its commands wrote."""

import json
from collections.abc import Iterable
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from inbounds.output.terminal import plain, print_json, stdout, tell
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import Attempt
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract.tools import Json
from inbounds_common.drafts.evidence import Evidence
from inbounds_common.text import one_line

_OUTCOME_STYLES = {"ok": "green", "PERMISSION_DENIED": "bold red"}
WIDTH = 100
_PAGES_SHOWN = 3


def print_packet(packet: Packet, as_json: bool = False) -> None:
    if as_json:
        print_json(packet.model_dump(mode="json"))
    else:
        stdout.print(Group(*_parts(packet)), width=min(stdout.width, WIDTH))
        stdout.print()


def _parts(packet: Packet) -> Iterable[RenderableType]:
    model = f"{packet.model} ({packet.model_note})" if packet.model_note else packet.model
    yield _text(f"{packet.task_id}  {packet.workspace or '(no workspace)'}  {packet.ticket.subject}", "bold")
    yield _text(f"Model: {model}", "dim")
    if escalation := packet.escalation:
        yield _panel(
            "ESCALATE: a reply is not enough", f"To: {escalation.to}\nWhy: {escalation.why}", "bold red"
        )
    doubted = [claim for claim in packet.claims if claim.support == "unsupported"]
    if packet.result == "draft":
        reply = _text(packet.reply)
        for claim in doubted:
            reply.highlight_words([plain(claim.text.strip())], "red underline")
        title = "Draft, not sent" + (": part of it is NOT SUPPORTED" if doubted else "")
        yield _panel(title, reply, "red" if doubted else "green")
    elif packet.result == "handoff":
        title = f"Handoff: {packet.reason} (component: {packet.component})"
        yield _panel(title, f"{packet.explanation}\n\n{packet.next_step}", "yellow")
    else:
        yield _text(f"Not finished: it is {packet.status}.", "yellow")
    if packet.suggested_reply:
        yield _panel("Suggested reply, not sent", packet.suggested_reply, "green")
    yield from _section(
        "NOT SUPPORTED", [f"• “{claim.text}”\n{claim.doubt or ''}".strip() for claim in doubted], "red"
    )
    yield from _section("Warnings", [f"• {warning}" for warning in packet.warnings], "yellow")
    unjudged = any(claim.support == "unchecked" for claim in packet.claims)
    checked = "Quotations (only these were checked, not the claims)" if unjudged else "Checked quotations"
    yield from _section(checked, _quotations(packet))
    yield from _section("Worth reading", _reading(packet))
    if packet.result != "draft":
        yield from _section("What is known", [f"{found.id} {_known(found)}" for found in packet.evidence])
    yield from _section("Hypotheses, not established", [f"• {text}" for text in packet.hypotheses])
    yield from _section("Open questions", [f"• {text}" for text in packet.open_questions])
    yield from _section(
        "Skills", [f"• {s.name}@{s.version}, chosen by the {s.chosen_by}" for s in packet.skills]
    )
    yield from _section("Artifacts", [f"• {file.name} ({file.size:,} bytes)" for file in packet.artifacts])
    yield _text(f"Attempts: {len(packet.attempts)} of {packet.max_attempts}", "bold")
    yield Padding(_attempts(packet), (0, 0, 0, 2), expand=False)


def _quotations(packet: Packet) -> list[str]:
    lines = []
    for claim in packet.claims:
        source = f"computed by `{claim.command}`" if claim.command else claim.url or claim.title
        lines.append(f"{claim.evidence} “{claim.quote}”" + (f"\n{source}" if source else ""))
    return lines


def _reading(packet: Packet) -> list[str]:
    lines = []
    for number, page in enumerate(packet.reading[:_PAGES_SHOWN], 1):
        title = f"{page.title} (staff only)" if page.staff_only else page.title
        lines.append(f"{number}. {title}\n{page.url}\n{_short(page.passage, 240)}")
    return lines


def _known(evidence: Evidence) -> str:
    data = evidence.data
    match evidence.kind:
        case "pages":
            pages = dict.fromkeys(f"{hit['source']} ({hit['audience']})" for hit in data["results"])
            return ", ".join(pages) or "no results"
        case "status":
            troubles = [
                f"{item['name']} ({item['status']})" for item in data["incidents"] or data["components"]
            ]
            return "; ".join([f"status page: {data['indicator']}", *troubles])
        case "computed":
            return f"computed by `{data['command']}`: {data['output'][:200]}"
        case "attachment":
            return f"the customer's {data['name']}: {_short(data['text'], 200)}"
        case "rows":
            return "\n".join([f"{evidence.tool}: {len(data['rows'])} found", *map(_fields, data["rows"][:5])])
    return _fields(data)


def _fields(record: Json) -> str:
    return ", ".join(f"{name}: {value}" for name, value in record.items() if value is not None)


def _short(text: str, length: int) -> str:
    line = one_line(text)
    return line if len(line) <= length else line[: length - 1] + "…"


def _panel(title: str, content: Text | str, style: str) -> Panel:
    text = content if isinstance(content, Text) else _text(content)
    return Panel(text, title=title, title_align="left", border_style=style)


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
    return _text(f"{tool}({_short(shown, 60)})")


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
    """A command chose the names, so none may leave the folder or replace a file in it."""
    for name in names:
        path = folder / name
        content = shell.read_artifact(task_id, name)
        if content is None or not path.resolve().is_relative_to(folder.resolve()) or path.exists():
            tell(f"Not saved: {path} exists already, or cannot be written there.")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        tell(f"Saved {path}")
