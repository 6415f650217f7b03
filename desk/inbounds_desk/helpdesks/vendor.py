"""What we ask of a help desk, whichever it is."""

import hmac
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from inbounds_common.errors import InboundsError
from inbounds_common.http import retry_after
from inbounds_common.upstream.web import Reply
from inbounds_desk.tickets.exports import Voice
from inbounds_desk.tickets.fields import Fields

FRESH_SECONDS = 300
LARGEST_REPLY = 20_000_000
MOST_POSTS = 500


@dataclass(frozen=True)
class Post:
    """One message of a conversation."""

    id: str
    voice: Voice
    text: str
    files: Sequence[tuple[str, str]] = ()  # names and addresses
    automatic: bool = False


@dataclass(frozen=True)
class Conversation:
    ticket: str
    subject: str
    posts: Sequence[Post]  # the oldest first
    organizations: Sequence[str] = ()  # what the help desk vouches for, the most exact first
    fields: Fields | None = None  # where `[tickets] workspace_column` is looked for
    sender_name: str = ""
    sender_address: str = ""
    is_cut: bool = False


@dataclass(frozen=True)
class Ignored:
    why: str


NOT_THE_CUSTOMERS = Ignored("It is not a new message from the customer.")


class BadSignature(InboundsError):
    pass


class Refused(InboundsError):
    """The help desk answered, and did not do it."""

    def __init__(self, reply: Reply, cause: str) -> None:
        super().__init__(cause)
        self.is_about_the_ticket = reply.status in (400, 404, 410, 413, 422)
        self.retry_after = retry_after(reply.headers) or 0


class Vendor(Protocol):
    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        """Raises `BadSignature`."""

    def hear(self, event: Fields) -> Ignored | Conversation | None:
        """What a webhook says. None if it is a ticket in a shape that the readers know."""

    async def fetch(self, ticket: str) -> Conversation | None:
        """None if this help desk cannot be read."""

    async def download(self, url: str) -> Reply:
        """`url` is on the help desk's own origin."""

    async def post_note(self, ticket: str, task_name: str, note_id: str, text: str) -> bool | None:
        """Whether the help desk says that the note is private. None if it does not say."""


def check_signature(
    expected: str, given: Sequence[str], timestamp: str, read: Callable[[str], float]
) -> None:
    if not any(hmac.compare_digest(expected.encode(), one.encode()) for one in given):
        raise BadSignature("The signature is missing or wrong. Check the webhook's secret in the config.")
    try:
        age = time.time() - read(timestamp)
    except (ValueError, OverflowError):
        raise BadSignature("The signature's timestamp is not a time.") from None
    if abs(age) > FRESH_SECONDS:
        raise BadSignature(
            f"The signature's time is over {FRESH_SECONDS // 60} minutes from the desk's clock."
        )


def answer_of(reply: Reply) -> Fields:
    try:
        return Fields(reply.json())
    except InboundsError as error:
        raise Refused(reply, str(error)) from None
