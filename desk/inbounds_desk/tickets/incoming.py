"""The options that the ticket readers take, and the tickets and errors that they return."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath
from typing import TypeVar

from inbounds_client.state.ticket import MAX_ATTACHMENTS, Attachment, Ticket, digest
from inbounds_client.tasks.submit import Message
from inbounds_common.errors import InboundsError
from inbounds_common.text import normalize, one_line

MAX_ITEMS = 100_000
Item = TypeVar("Item")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    workspace_column: str | None = None
    body_column: str | None = None
    encoding: str | None = None
    has_workspace: bool = False
    """A person gave the workspace, so a table need not have `workspace_column`."""
    solved: bool = False
    """Read solved tickets and the firm's own sent mail too."""


@dataclass(frozen=True)
class Incoming:
    ticket: Ticket
    origin: str
    """Where a person finds it, such as "tickets.csv row 7"."""
    organization: str | None = None
    """The help desk's id for the customer."""
    workspace: str | None = None
    """Only ever from the column or field that the operator named."""
    named: tuple[str | None, str | None] = (None, None)
    """The organisation and workspace that it names in any column or file. These only ever hold it back."""
    message_id: str | None = None
    """A mail's own, which tells two mails with the same words apart."""
    replies_to: tuple[str, ...] = ()
    """The ids of the mails before it in its thread, the oldest first."""

    def as_message(self, candidates: Sequence[str]) -> Message:
        has_id = self.ticket.reference != one_line(self.origin)[:200]  # without one, its origin stands in
        return Message(
            self.ticket,
            candidates,
            self.ticket.reference if has_id else None,
            self.organization,
            ids=[digest("mail", self.message_id)] if self.message_id else [],
            replies_to=[digest("mail", mail_id) for mail_id in self.replies_to],
        )


@dataclass(frozen=True)
class Unreadable:
    origin: str
    cause: str
    passed_over: bool = False
    """Nothing is wrong with it, but it needs no answer."""


class BadInput(InboundsError):
    """Input that cannot be read. The readers raise it, and their callers get an `Unreadable`."""


class PassedOver(BadInput):
    pass


def within_limit(items: Iterable[Item]) -> list[Item]:
    """Collect all of a file's rows, objects or mails, so that too many are refused before any is run."""
    found = list(islice(items, MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise BadInput(f"It has over {MAX_ITEMS:,} tickets or rows. Split it into smaller files.")
    return found


def read_one(origin: str, read: Callable[..., Incoming], *arguments: object) -> Incoming | Unreadable:
    """Call `read(origin, *arguments)`, so that one bad ticket does not stop the rest."""
    try:
        return read(origin, *arguments)
    except BadInput as error:
        return Unreadable(origin, str(error), isinstance(error, PassedOver))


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
