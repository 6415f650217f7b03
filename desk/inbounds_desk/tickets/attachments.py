"""Attachments under names that are safe to create in one folder on any system."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from inbounds_client.state.ticket import Attachment
from inbounds_common.text import normalize
from inbounds_desk.tickets.incoming import BadInput

MAX_ATTACHMENTS = 200
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


def name_safely(files: Sequence[tuple[str, bytes]]) -> list[Attachment]:
    if len(files) > MAX_ATTACHMENTS:
        raise BadInput(f"It has over {MAX_ATTACHMENTS} attachments.")
    named: dict[str, Attachment] = {}
    for wanted, content in files:
        stem, suffix = _safe_parts(wanted)
        name, copy = stem + suffix, 1
        while name.casefold() in named:
            copy += 1
            name = f"{stem}-{copy}{suffix}"
        named[name.casefold()] = Attachment(name=name, content=content)
    return list(named.values())


def _safe_parts(name: str) -> tuple[str, str]:
    name = normalize("NFKC", re.split(r"[/\\]", name)[-1])
    name = re.sub(r"[^\w .()+,=@-]", "_", name).strip(" .-") or "attachment"
    path = PurePosixPath("_" + name if _WINDOWS_DEVICE.match(name) else name)
    # File systems count bytes, and allow 255.
    return path.stem.encode()[:180].decode(errors="ignore"), path.suffix[:12].rstrip()
