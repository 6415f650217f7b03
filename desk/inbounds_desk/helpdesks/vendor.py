"""What we ask of a help desk, whichever it is."""

import hmac
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urljoin, urlsplit

from inbounds_common.errors import InboundsError
from inbounds_common.http import retry_after
from inbounds_common.upstream.faults import within
from inbounds_common.upstream.web import Reply, Web
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.fields import Fields

FRESH_SECONDS = 300
LARGEST_REPLY = 20_000_000
MOST_POSTS = 500
CUT = f"The conversation's start was left out: it is over {MOST_POSTS} messages, or too long."
MOST_FILES, MOST_BYTES, DOWNLOAD_SECONDS = 20, 25_000_000, 30
_MOST_REDIRECTS = 3


@dataclass(frozen=True)
class Changed:
    """A webhook's word that a ticket changed, with its new message if the webhook carried that."""

    ticket: str
    conversation: Conversation | None = None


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

    def hear(self, event: Fields) -> Ignored | Changed | None:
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


async def download_files(
    conversation: Conversation, vendor: Vendor, web: Web, home: str
) -> dict[tuple[str, str], bytes]:
    """The customer's newest files. One that cannot be had is left out, and costs only a warning."""
    files: dict[tuple[str, str], bytes] = {}
    for file in [file for post in reversed(conversation.questions()) for file in post.files][:MOST_FILES]:
        content = await _download(file[1], vendor, web, home)
        if content is not None and len(content) + sum(map(len, files.values())) <= MOST_BYTES:
            files[file] = content
    return files


async def _download(url: str, vendor: Vendor, web: Web, home: str) -> bytes | None:
    """Only from the help desk, or from where it sends us over TLS. The credential stays with the help desk."""
    try:
        with within(DOWNLOAD_SECONDS):
            for redirects in range(_MOST_REDIRECTS + 1):
                if urlsplit(url)[:2] == urlsplit(home)[:2]:
                    reply = await vendor.download(url)
                elif redirects and urlsplit(url).scheme in ("https", urlsplit(home).scheme):
                    reply = await web.send("The file's host", "GET", url, {})
                else:
                    break
                if "location" not in reply.headers:
                    return reply.body if reply.status == 200 else None
                url = urljoin(url, reply.headers["location"])
    except (InboundsError, ValueError):
        pass
    return None
