"""A ticket as the runtime sees it, and the marks that tell its message, thread and customer from others."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, ConfigDict

from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.database import Row, Transaction

MAX_ATTACHMENTS = 200
_SUBJECT_PREFIXES = re.compile(r"^(\s*(\w{1,6}(\[\d+\])?\s*[:：]|\[[^\]]{0,40}\]))+")  # Re:, AW:, [#17]
_ORIGIN = re.compile(r".*\.[a-z]\w{1,4}|.* (row|line|message|ticket|item) \d+", re.IGNORECASE)


class Attachment(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    content: bytes


class Ticket(BaseModel):
    """A customer's ticket. All of it is untrusted text, and none of it ever selects a workspace."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    subject: str = ""
    body: str
    """The newest message from the customer."""
    history: str = ""
    """Earlier messages that the customer has seen."""
    notes: tuple[str, ...] = ()
    """Internal notes. They are staff-only."""
    earlier_findings: tuple[str, ...] = ()
    """What earlier tasks on this ticket found. No claim can cite it."""
    sent_at: str | None = None
    """When the newest message was sent, in ISO 8601."""
    reference: str | None = None
    """The help desk's id for it, or the name of its file. Tickets with the same id are one thread."""
    attachments: tuple[Attachment, ...] = ()
    sender_name: str = ""
    sender_address: str = ""
    """For people to see and search. Anyone can write any address, so it decides nothing."""
    warnings: tuple[str, ...] = ()
    """What its reader left out, or was unsure of."""
    automatic: bool = False
    """An automatic reply or a bounce, which nobody should answer."""
    hint: str = ""
    """An employee's guidance for this run, such as the corrected id. The reply may follow it."""

    @property
    def customer_text(self) -> str:
        return "\n".join(part for part in (self.subject, self.body, self.history) if part)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Identity:
    """What identifies a message: a row of `messages`. File names, notes and later replies play no part."""

    words: str  # a digest of what the customer wrote
    conversation: str | None  # a digest of the ticket's id, or of a mail thread's
    subject: str | None
    sender: str | None
    repeats: int  # how often the ticket's history holds the same words
    organization: str | None
    candidates: tuple[str, ...]  # the workspaces that it came with, whatever a person chose later
    has_id: bool = False  # whether its source gave the message an id of its own
    batch: str | None = None  # the file or form that it came in
    place: int = 0  # in that batch

    @classmethod
    def of(
        cls, ticket: Ticket, ticket_id: str | None, organization: str | None, candidates: Sequence[str]
    ) -> Self:
        files = [hashlib.sha256(file.content).hexdigest() for file in ticket.attachments]
        sender = ticket.sender_address.lower()
        subject = _SUBJECT_PREFIXES.sub("", ticket.subject).casefold().split()
        conversation = digest(ticket_id.strip().removeprefix("#").casefold()) if ticket_id else None
        if conversation:  # an export has neither the files nor the exact history that a webhook has
            words = digest(conversation, ticket.body.split() or files)
        else:
            texts = [text.split() for text in (ticket.subject, ticket.body, ticket.history)]
            words = digest(sender or ticket.sender_name, texts, files)
        return cls(
            words,
            conversation,
            digest(subject) if subject else None,
            digest(sender) if sender else None,
            times_in_history(ticket.body, ticket),
            organization,
            tuple(candidates),
        )

    @classmethod
    def from_row(cls, row: Row) -> Self:
        row = {**row, "candidates": tuple(json.loads(row["candidates"]))}
        return cls(**{name: row[name] for name in cls.__annotations__})

    def store(self, tx: Transaction, task_id: str) -> None:
        columns = {"candidates": json.dumps(self.candidates), "has_id": int(self.has_id), "task_id": task_id}
        tx.insert("messages", vars(self) | columns)

    @property
    def workspace(self) -> str | None:
        """The one customer that it is known to be from."""
        return self.candidates[0] if len(self.candidates) == 1 and self.candidates != (NO_CUSTOMER,) else None

    @property
    def names_nobody(self) -> bool:
        return not self.organization and self.candidates in ((), (NO_CUSTOMER,))

    @property
    def is_anonymous(self) -> bool:
        """Whether another customer could have sent exactly the same message."""
        return not (self.conversation or self.sender or self.organization)

    def has_owner_of(self, earlier: "Identity") -> bool:
        """Whether both name the same customer. A lookup that has since failed changes nothing."""
        if self.organization and self.organization == earlier.organization:
            return self.candidates in ((), earlier.candidates)
        return self.candidates == earlier.candidates and not (self.organization and earlier.organization)

    def has_topic_of(self, earlier: "Identity") -> bool:
        """Whether both are on one topic. An id is not enough, as two files may both number tickets from 1."""
        return not _differ(self.subject, earlier.subject) or self.has_sender_of(earlier)

    def has_sender_of(self, earlier: "Identity") -> bool:
        return self.sender is not None and self.sender == earlier.sender

    def is_from_someone_else(self, earlier: "Identity") -> bool:
        """Whether the senders differ, or one file lists the two under different customers."""
        side_by_side = self.batch is not None and self.batch == earlier.batch and self.place != earlier.place
        owners = {(one.organization, one.candidates) for one in (self, earlier)}
        return _differ(self.sender, earlier.sender) or (side_by_side and len(owners) > 1)


def ticket_id_in(reference: str | None) -> str | None:
    """Return the reference if it is a ticket's id, and not a file's name or a label such as `email`."""
    is_an_id = reference and re.search(r"\d", reference) and not _ORIGIN.fullmatch(reference)
    return reference if is_an_id else None


def times_in_history(body: str, ticket: Ticket) -> int:
    """How often `body` is a whole message in the ticket's history, where each follows its author's label."""
    return f"{ticket.history}\n\n".count(f":\n{body}\n\n")


def _differ(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and one != other
