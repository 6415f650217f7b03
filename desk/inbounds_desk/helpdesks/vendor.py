"""What every help desk must do: list the tickets that changed, fetch a conversation, and post a private note."""

import hmac
import re
import time
from collections.abc import AsyncGenerator, Mapping
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.errors import InboundsError
from inbounds_common.http import retry_after
from inbounds_common.settings import reveal
from inbounds_common.times import from_iso
from inbounds_common.upstream import Reply, Web, within
from inbounds_desk.helpdesks.notes import Note
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.fields import REFERENCE, Fields
from inbounds_desk.tickets.records import unwrapped

FRESH_SECONDS = 300
LARGEST_REPLY = 20_000_000
MOST_POSTS = 500
FETCH_SECONDS, DOWNLOAD_SECONDS = 60, 30
RETRY_SECONDS = (2, 4, 8, 15, 30, 60, 300)  # after each failure in turn. The last is repeated
_MOST_REDIRECTS = 3

Change = tuple[str, float | None]  # a ticket, and when it last changed


class BadSignature(InboundsError):
    pass


class Refused(InboundsError):
    """The help desk, or a proxy in front of it, answered with an error."""

    def __init__(self, reply: Reply, cause: str) -> None:
        super().__init__(cause)
        self.status, self.retry_after = reply.status, retry_after(reply.headers) or 0


class Final(InboundsError):
    """The help desk itself said no, and would say so again: the ticket is deleted or closed."""


class Vendor:
    name: str
    missing = ""
    """Words that only the vendor's own 404 has. A proxy answers 404 too, as during a deploy."""
    file_paths = file_hosts = "(?!)"
    """Patterns for where it keeps attachments: the paths on its own host, and the other hosts."""
    signed_with = "sha256"

    def __init__(self, settings: HelpdeskSettings, web: Web) -> None:
        self.settings, self.web = settings, web
        self.url = reveal(settings.url or "").rstrip("/")
        self.secret, self.token = (reveal(text or "").strip() for text in (settings.secret, settings.token))
        self.quiet_until = 0.0

    def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        raise NotImplementedError

    async def fetch(self, ticket: str) -> Conversation:
        raise NotImplementedError

    async def post_note(self, ticket: str, note: Note) -> bool | None:
        """Return whether the help desk says that the note is private, or None to have it read back."""
        raise NotImplementedError

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        """Raise `BadSignature` unless the help desk sent this webhook. Most sign it as WebSub says."""
        expected = hmac.digest(self.secret.encode(), body, self.signed_with).hex()
        check_signature(f"{self.signed_with}={expected}", headers.get("x-hub-signature", ""))

    def ticket_in(self, event: Fields) -> str:
        """The ticket that a webhook is about. Raises `PassedOver` if it is about something else."""
        return unwrapped(event).text(*REFERENCE)

    def credentials(self) -> dict[str, str]:
        return {}

    async def send(self, method: str, url: str, **body: Any) -> Reply:
        return await self.web.send(self.name, method, url, self.credentials(), **body)

    async def ask(self, method: str, path: str, **body: Any) -> Fields:
        """Make one request of the API. A reply that is a list comes back under the name `items`."""
        reply = await self.send(method, self.url + path, **body)
        try:
            answer = reply.json()
        except InboundsError as error:
            raise self.refusal(reply, str(error)) from None
        return Fields({"items": answer} if isinstance(answer, list) else answer)

    def refusal(self, reply: Reply, cause: str) -> InboundsError:
        said = f"{dict(reply.headers)} {(reply.body or b'')[:1000]!r}"
        if reply.status == 410 or (reply.status == 404 and self.missing and self.missing in said):
            return Final(
                f"{self.name} has no such ticket. It was deleted, or this credential may not see it."
            )
        if reply.status in (400, 413, 422) and "json" in reply.headers.get("content-type", ""):
            return Final(f"{self.name} refused it with HTTP {reply.status}, as it does for a closed ticket.")
        refused = Refused(reply, cause)
        self.quiet_until = time.monotonic() + refused.retry_after  # a rate limit is the whole account's
        return refused

    async def download(self, url: str) -> bytes | None:
        """Fetch an attachment, following the help desk's redirects.

        A customer may have chosen the address, so the credential goes to no other host, and to no other path.
        """
        home = urlsplit(self.url)
        try:
            with within(DOWNLOAD_SECONDS):
                for redirects in range(_MOST_REDIRECTS + 1):
                    place = urlsplit(url)
                    path = unquote(place.path).removeprefix(home.path)
                    if place[:2] == home[:2] and re.match(self.file_paths, path) and "/.." not in path:
                        reply = await self.send("GET", url)
                    elif place.scheme in ("https", home.scheme) and (
                        redirects or re.fullmatch(self.file_hosts, place.netloc)
                    ):
                        reply = await self.web.send("The file's host", "GET", url, {})
                    else:
                        break
                    if "location" not in reply.headers:
                        return reply.body if reply.status == 200 else None
                    url = urljoin(url, reply.headers["location"])
        except (InboundsError, ValueError):
            pass
        return None


def pause_after(tries: int, error: InboundsError) -> float:
    asked = error.retry_after if isinstance(error, Refused) else 0
    return asked or RETRY_SECONDS[min(tries, len(RETRY_SECONDS)) - 1]


def check_signature(expected: str, given: str) -> None:
    if not hmac.compare_digest(expected.encode(), given.encode()):
        raise BadSignature("The signature is missing or wrong. Check the webhook's secret in the config.")


def check_age(timestamp: str) -> None:
    if abs(time.time() - (seconds_of(timestamp) or 0)) > FRESH_SECONDS:
        raise BadSignature(f"Its timestamp is not within {FRESH_SECONDS // 60} minutes of the desk's clock.")


def seconds_of(stamp: str) -> float | None:
    """A time in ISO 8601 or in seconds, as vendors write them."""
    try:
        return float(stamp) if stamp.replace(".", "", 1).isdecimal() else from_iso(stamp)
    except (ValueError, OverflowError):
        return None
