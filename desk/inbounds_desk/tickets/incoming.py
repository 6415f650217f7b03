"""What goes into the readers, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass

from inbounds_client.state.ticket import Ticket
from inbounds_common.errors import InboundsError


@dataclass(frozen=True)
class ReadOptions:
    workspace_column: str | None = None
    body_column: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Incoming:
    ticket: Ticket
    origin: str
    """Where a person finds it, such as "tickets.csv row 7"."""
    organization: str | None = None
    """The help desk's id for the customer."""
    workspace: str | None = None
    """Only ever from the column or field that the operator named."""
    message_id: str | None = None
    """A mail's own, which tells two mails with the same words apart."""


@dataclass(frozen=True)
class Unreadable:
    origin: str
    cause: str


class BadInput(InboundsError):
    """Raised inside the readers. Their callers get an `Unreadable`."""


def read_one(origin: str, read: Callable[..., Incoming], *arguments: object) -> Incoming | Unreadable:
    """Call `read(origin, *arguments)`, so that one bad ticket does not stop the rest."""
    try:
        return read(origin, *arguments)
    except BadInput as error:
        return Unreadable(origin, str(error))
