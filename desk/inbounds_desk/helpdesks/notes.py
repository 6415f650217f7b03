"""Write the private note: flags first, then the reply ready to copy, then the evidence."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from inbounds_client.state.packet import Packet
from inbounds_client.state.state import TaskRow
from inbounds_client.state.view import sections
from inbounds_common.drafts.reply import as_html, as_plain
from inbounds_common.drafts.view import Section, as_text
from inbounds_common.text import UNPRINTABLE

HEADING = "Private note from inbounds"
# Escaped for HTML, it stays under the 64 kB past which Zendesk silently cuts a comment.
LONGEST = 12_000
_LEFT_OUT = "More is in the desk"
_ALTERED = (
    "A space was added after some braces or mentions, so that the help desk does not run them. "
    "Copy any code from the desk."
)
_CODE_TAG_OR_PLACEHOLDER = re.compile(r"(<code\b.*?</code>)|(<[^>]*>)|\{[{%](?:[^<{}]*[%}]\})?", re.DOTALL)


@dataclass(frozen=True)
class Note:
    id: str
    """It stands in the note's first lines, where a later fetch finds it."""
    task: str
    opening: str
    sections: Sequence[Section] = ()

    @property
    def text(self) -> str:
        return "\n\n".join(self.blocks())

    @property
    def html(self) -> str:
        markup = "".join([_paragraph(self.opening), *map(_section_html, self.sections)])
        return _CODE_TAG_OR_PLACEHOLDER.sub(_literal, UNPRINTABLE.sub("", markup))

    def blocks(self, active: str = "(?!)") -> list[str]:
        """Return the note as blocks of plain text, with the reply in its own. `active` matches what this
        help desk would run. A space breaks that, since an invisible character would be copied."""
        blocks = [[self.opening]]
        for section in self.sections:
            blocks[-1].append(f"{section.title}:" if section.is_reply else as_text([section]))
            blocks += [[as_plain(section.text)], []] if section.is_reply else []
        plain = [UNPRINTABLE.sub("", "\n\n".join(block)) for block in blocks if block]
        safe = [re.sub(active, r"\g<0> ", block) for block in plain]
        if safe != plain:
            safe[0] = safe[0].replace(self.opening, f"{self.opening}\n{_ALTERED}", 1)
        return safe


def result_note(task: TaskRow, packet: Packet, desk_url: str) -> Note:
    opening = _opening(task, task.id, desk_url)
    if task.replaced_by:
        opening += f"\nThis is out of date: {task.replaced_by} has taken its place."
    # Beside a draft, pages that it never cited would pass for its sources.
    view = sections(packet.model_copy(update={"reading": ()}) if packet.reply else packet)
    shown = list(filter(None, view))
    kept: list[Section] = []
    for at, section in enumerate(shown):
        if len(as_text([*kept, section])) > LONGEST:  # what follows goes too, so no reply loses its flags
            kept.append(Section(_LEFT_OUT, items=tuple(rest.title for rest in shown[at:])))
            break
        kept.append(section)
    return Note(task.id, task.name, opening, kept)


def waiting_note(task: TaskRow, why: str, desk_url: str) -> Note:
    note_id = f"waiting-{task.id}"
    return Note(note_id, task.name, f"{_opening(task, note_id, desk_url)}\n\nThere is no draft yet. {why}")


def is_ours(text: str) -> bool:
    return text.lstrip("`\n \t").startswith(HEADING)


def _opening(task: TaskRow, note_id: str, desk_url: str) -> str:
    whose = f", workspace {task.workspace}" if task.workspace else ""
    return (
        f"{HEADING}: {task.name}{whose}. Nothing was sent to the customer.\n"
        f"Review it: {desk_url}/tasks/{task.name}\nNote id: {note_id}"
    )


def _section_html(section: Section) -> str:
    title = f"<p><b>{html.escape(section.title)}:</b></p>"
    if section.is_reply:
        return f"{title}<hr>{as_html(section.text)}<hr>"
    items = "".join(f"<li>{html.escape(item, quote=False)}</li>" for item in section.lines)
    return title + (_paragraph(section.text) if section.text else f"<ul>{items}</ul>")


def _paragraph(text: str) -> str:
    return "<p>" + html.escape(text, quote=False).replace("\n", "<br>") + "</p>"


def _literal(found: re.Match[str]) -> str:
    """Wrap text in `<code>`, where help desks do not fill in `{{placeholders}}`."""
    code, tag = found.groups()
    return code or (tag.replace("{", "%7B") if tag else f"<code>{found[0]}</code>")
