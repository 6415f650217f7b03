"""What every help desk must do: list the tickets that changed, fetch a conversation, and post a private note."""

import base64
import hmac
import html
import re
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.drafts.reply import as_html, as_plain
from inbounds_common.drafts.view import Section, as_text
from inbounds_common.errors import InboundsError
from inbounds_common.http import retry_after
from inbounds_common.settings import reveal
from inbounds_common.text import UNPRINTABLE
from inbounds_common.times import from_iso
from inbounds_common.upstream import Reply, Web, within
from inbounds_desk.tickets.conversation import WORDS, Conversation, Post, comments_of, marks_of
from inbounds_desk.tickets.exports import check_is_ticket, conversation_in, reference_of
from inbounds_desk.tickets.incoming import BadInput, ReadOptions
from inbounds_desk.tickets.records import BODY, Fields, fold, unwrapped

HEADING = "Private note from inbounds"
FRESH_SECONDS = 300
LARGEST_REPLY = 20_000_000
MOST_POSTS = 500
FETCH_SECONDS, DOWNLOAD_SECONDS = 60, 30
RETRY_SECONDS = (2, 4, 8, 15, 30, 60, 300)  # after each failure in turn. The last is repeated
_MOST_REDIRECTS = 3
_ALTERED = (
    "A space was added after some braces or mentions, so that the help desk does not run them. "
    "Copy any code from the desk."
)
_CODE_TAG_OR_PLACEHOLDER = re.compile(r"(<code\b.*?</code>)|(<[^>]*>)|\{[{%](?:[^<{}]*[%}]\})?", re.DOTALL)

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


@dataclass(frozen=True)
class Note:
    id: str
    """It stands in the note's first lines, where a later fetch finds it."""
    task: str
    opening: str
    sections: Sequence[Section] = ()

    @property
    def text(self) -> str:
        return "\n\n".join(self.blocks())

    @property
    def html(self) -> str:
        markup = "".join([_paragraph(self.opening), *map(_section_html, self.sections)])
        return _CODE_TAG_OR_PLACEHOLDER.sub(_literal, UNPRINTABLE.sub("", markup))

    def blocks(self, active: str = "(?!)") -> list[str]:
        """Return the note as blocks of plain text, with the reply in its own. `active` matches what this
        help desk would run. A space breaks that, since an invisible character would be copied."""
        blocks = [[self.opening]]
        for section in self.sections:
            blocks[-1].append(f"{section.title}:" if section.is_reply else as_text([section]))
            blocks += [[as_plain(section.text)], []] if section.is_reply else []
        plain = [UNPRINTABLE.sub("", "\n\n".join(block)) for block in blocks if block]
        safe = [re.sub(active, r"\g<0> ", block) for block in plain]
        if safe != plain:
            safe[0] = safe[0].replace(self.opening, f"{self.opening}\n{_ALTERED}", 1)
        return safe


class Vendor:
    name: str
    default_url = ""
    missing = ""
    """Words that only the vendor's own 404 has. A proxy answers 404 too, as during a deploy."""
    file_paths = file_hosts = "(?!)"
    """Patterns for where it keeps attachments: the paths on its own host, and the other hosts."""
    signed_with = "sha256"

    def __init__(self, settings: HelpdeskSettings) -> None:
        self.settings, self.web = settings, Web(LARGEST_REPLY)
        self.url = reveal(settings.url or self.default_url).rstrip("/")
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
        return reference_of(unwrapped(event))

    def carried_by(self, event: Fields) -> Conversation:
        """Read the message that a webhook carries, for a help desk that cannot be asked. It is the last post."""
        record = unwrapped(event)
        try:
            found = conversation_in(record)
        except BadInput:  # whatever else it says, what staff wrote is safe to keep as a note
            newest = [record, *comments_of(record)][-1]
            if not (is_by_staff(record) or is_by_staff(newest)):
                raise
            return Conversation("", [Post("Note", newest.text("value", *BODY))])
        if (last := found.posts[-1]).role != "Customer":
            return found
        if "Support" in marks_of(record):  # the event says that staff wrote it, and its comment does not
            is_public = any("Public" in marks_of(comment) for comment in comments_of(record)[-1:])
            return replace(found, posts=[replace(last, role="Support" if is_public else "Note")])
        check_is_ticket(record, ReadOptions())
        return found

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


def basic_login(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def pause_after(tries: int, error: InboundsError) -> float:
    asked = error.retry_after if isinstance(error, Refused) else 0
    return asked or RETRY_SECONDS[min(tries, len(RETRY_SECONDS)) - 1]


def check_signature(expected: str, given: str, timestamp: str | None = None) -> None:
    if not hmac.compare_digest(expected.encode(), given.encode()):
        raise BadSignature("The signature is missing or wrong. Check the webhook's secret in the config.")
    if timestamp is not None and abs(time.time() - (seconds_of(timestamp) or 0)) > FRESH_SECONDS:
        raise BadSignature(f"Its timestamp is not within {FRESH_SECONDS // 60} minutes of the desk's clock.")


def seconds_of(stamp: str) -> float | None:
    """A time in ISO 8601 or in seconds, as vendors write them."""
    try:
        return float(stamp) if stamp.replace(".", "", 1).isdecimal() else from_iso(stamp)
    except (ValueError, OverflowError):
        return None


def is_by_staff(record: Fields) -> bool:
    """Whether a webhook says that staff wrote it. Unlike `marks_of`, this refuses no unknown word."""
    author = record.child("author")
    role = author.text("role", "type") or record.text("author_role", "author_type", "message_type")
    flags = (author.flag("is_staff"), *map(record.flag, ("staff", "is_staff", "by_staff")))
    return WORDS.get(fold(role)) == "Support" or any(flags)


def is_ours(text: str) -> bool:
    return text.lstrip("`\n \t").startswith(HEADING)


def _section_html(section: Section) -> str:
    title = f"<p><b>{html.escape(section.title)}:</b></p>"
    if section.is_reply:
        return f"{title}<hr>{as_html(section.text)}<hr>"
    items = "".join(f"<li>{html.escape(item, quote=False)}</li>" for item in section.lines)
    return title + (_paragraph(section.text) if section.text else f"<ul>{items}</ul>")


def _paragraph(text: str) -> str:
    return "<p>" + html.escape(text, quote=False).replace("\n", "<br>") + "</p>"


def _literal(found: re.Match[str]) -> str:
    """Wrap text in `<code>`, where help desks do not fill in `{{placeholders}}`."""
    code, tag = found.groups()
    return code or (tag.replace("{", "%7B") if tag else f"<code>{found[0]}</code>")
