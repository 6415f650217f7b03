"""The words of a note: what an employee needs in order to answer from inside the help desk."""

import re

from inbounds_client.state.packet import Packet
from inbounds_client.state.threads import finding
from inbounds_common.text import UNPRINTABLE

HEADING = "Private note from inbounds"
# Escaped for HTML, it stays under the 64 kB past which Zendesk cuts a comment without a word.
LONGEST = 12_000


def note_text(packet: Packet, desk_url: str, replaced_by: str | None) -> str:
    """Its first lines hold the link and the note's id, so that no cut can take them."""
    opening = [
        f"{HEADING}: {packet.task_id}, workspace {packet.workspace}. Nothing was sent to the customer.",
        f"Review it: {desk_url}/tasks/{packet.task_id}",
        f"Note id: {packet.uuid}",
        *([f"This is out of date: {replaced_by} has taken its place."] if replaced_by else []),
    ]
    cited = {claim.evidence for claim in packet.claims}
    pages = [f"{claim.title or 'Page'}: {claim.url}" for claim in packet.claims if claim.url]
    pages += [f"{page.title}{' (staff only)' * page.staff_only}: {page.url}" for page in packet.reading]
    others = [e for e in packet.evidence if packet.reason or (e.id in cited and e.kind != "pages")]
    parts = [
        "\n".join(opening),
        _listed("Warnings", list(packet.warnings)),
        f"Handoff: {packet.explanation} {packet.next_step}" if packet.reason else "",
        _listed("Escalate", [f"{name}: {value}" for name, value in packet.escalation or ()]),
        f"Draft reply:\n\n{packet.reply}" if packet.reply else "",
        f"Suggested reply:\n\n{packet.suggested_reply}" if packet.suggested_reply else "",
        _listed("Sources", [*(f"{finding(e)} (read {e.observed_at})" for e in others), *pages]),
        _listed("Open questions", list(packet.open_questions)),
    ]
    text = UNPRINTABLE.sub("", "\n\n".join(filter(None, parts)))
    return text if len(text) <= LONGEST else f"{text[:LONGEST]}\n\n[Cut here. The desk has the rest.]"


def is_ours(text: str) -> bool:
    return text.lstrip("`\n \t").startswith(HEADING)


def inert(text: str) -> str:
    """Breaks what a help desk would run, with a space: an unseen character would get into a pasted reply."""
    return re.sub(r"(?i)\{(?=[{%])|mention:(?=//)", r"\g<0> ", text)


def _listed(title: str, lines: list[str]) -> str:
    return "\n- ".join([f"{title}:", *dict.fromkeys(lines)]) if lines else ""
