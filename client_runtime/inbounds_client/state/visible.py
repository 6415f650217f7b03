"""A ticket as a model may see it: its attachments as text or pictures, and no secret that the customer pasted."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from inbounds_client.state.ticket import Attachment, Ticket
from inbounds_common.masking import mask
from inbounds_common.text import UNPRINTABLE, decode

MAX_TEXT = 1_000_000  # characters. Of a longer file, the beginning and the end are read
MAX_PICTURE_BYTES = 3_750_000  # providers take 5 MB, in base64
MAX_PICTURES = 4
_PICTURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def text_of(file: Attachment) -> str | None:
    """None for a binary file. Text is UTF-8, unless a byte-order mark says otherwise."""
    if picture_type(file) or file.content.startswith(b"%PDF-"):
        return None
    text = decode(file.content, errors="replace")
    if len(text) > MAX_TEXT:  # at the ends of lines, since half a secret would not be masked
        first, last = text[: MAX_TEXT // 2].rpartition("\n")[0], text[-MAX_TEXT // 2 :].partition("\n")[2]
        text = f"{first}\n[The middle of this long file is left out.]\n{last}"
    return None if "\0" in text or b"\0\0\0\0" in file.content[:1000] else UNPRINTABLE.sub("", text)


def can_be_shown(file: Attachment) -> bool:
    return picture_type(file) is not None and len(file.content) <= MAX_PICTURE_BYTES


def picture_type(file: Attachment) -> str | None:
    """By its first bytes: a provider refuses a picture whose name or declared type is wrong."""
    return next((kind for kind, start in _PICTURES.items() if re.match(start, file.content)), None)


def encode_picture(file: Attachment) -> tuple[str | None, str]:
    return picture_type(file), base64.b64encode(file.content).decode()


MAX_TEXTS = 10


@dataclass(frozen=True)
class Visible:
    ticket: Ticket
    texts: Mapping[str, str]  # of the attachments that are text, by name
    secrets: tuple[str, ...] = ()  # the kinds that were masked

    @classmethod
    def of(cls, ticket: Ticket) -> Self:
        """Files that share a name, as those of one thread often do, are told apart by a number."""
        files: dict[str, Attachment] = {}
        texts: dict[str, str] = {}
        for number, file in enumerate(ticket.attachments, 1):
            name = f"{file.name} ({number})" if file.name in files else file.name
            files[name] = file.model_copy(update={"name": name})
            if len(texts) < MAX_TEXTS and (text := text_of(file)) is not None:
                texts[name] = text
        return cls(ticket.model_copy(update={"attachments": tuple(files.values())}), texts)


def masked(whole: Visible) -> Visible:
    kinds: list[str] = []

    def hide(text: str) -> str:
        shown, found = mask(text)
        kinds.extend(found)
        return shown

    ticket = whole.ticket
    hidden = {name: hide(getattr(ticket, name)) for name in ("subject", "body", "history", "sender_name")}
    texts = {name: hide(text) for name, text in whole.texts.items()}
    lists = {
        name: tuple(mask(text)[0] for text in getattr(ticket, name)) for name in ("notes", "earlier_findings")
    }
    staff = {**lists, "hint": mask(ticket.hint)[0]}
    return Visible(ticket.model_copy(update=hidden | staff), texts, tuple(dict.fromkeys(kinds)))
