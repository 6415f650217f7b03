"""The words of a note: what an employee needs in order to answer from inside the help desk."""

import re

from inbounds_client.state.packet import Packet
from inbounds_client.state.view import as_text, sections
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
    text = UNPRINTABLE.sub("", "\n".join([*opening, "", as_text(sections(packet))]))
    return text if len(text) <= LONGEST else f"{text[:LONGEST]}\n\n[Cut here. The desk has the rest.]"


def is_ours(text: str) -> bool:
    return text.lstrip("`\n \t").startswith(HEADING)


def inert(text: str) -> str:
    """Breaks what a help desk would run, with a space: an unseen character would get into a pasted reply."""
    return re.sub(r"(?i)\{(?=[{%])|mention:(?=//)", r"\g<0> ", text)
