"""A ticket as the runtime sees it, whatever it was read from."""

from pydantic import BaseModel, ConfigDict

MAX_ATTACHMENTS = 200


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
