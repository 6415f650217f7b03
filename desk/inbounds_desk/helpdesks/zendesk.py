"""Read and post to Zendesk. A comment is public unless it says `"public": false`."""

import base64
import hmac
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import replace
from typing import Any

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.settings import reveal
from inbounds_common.upstream import OAuth, Reply, Tokens
from inbounds_desk.helpdesks.vendor import (
    MOST_POSTS,
    Change,
    Note,
    Vendor,
    check_signature,
    is_by_staff,
    seconds_of,
)
from inbounds_desk.tickets.conversation import Conversation, comments_of
from inbounds_desk.tickets.exports import conversation_in
from inbounds_desk.tickets.records import BODY, Fields, fold, truth, unwrapped

_MESSAGING = ("native_messaging", "chat", "whatsapp", "sunshine_conversations_api")
_TRANSCRIPT = "chat_transcript"
_PRIVACY_FLAGS = ("public", "ispublic", "private", "isprivate")
_NO_FLAG = (
    "Zendesk's webhook did not say whether this text is public, so it may be an internal note. "
    "Assign it only if the customer wrote it."
)


class Zendesk(Vendor):
    name, missing = "Zendesk", "RecordNotFound"
    file_paths = "(/sc)?/attachments/"

    def __init__(self, settings: HelpdeskSettings) -> None:
        super().__init__(settings)
        self.url = self.url.removesuffix("/api/v2")
        if settings.client_id and settings.client_secret:
            reveal(settings.client_secret)  # so that a missing variable stops the start
            client = OAuth(
                token_url=f"{self.url}/oauth/tokens",
                client_id=settings.client_id,
                client_secret=settings.client_secret,
                scope="read tickets:write" if settings.posts_notes else "read",
                secret_in="json",
            )
            self._tokens = Tokens(client, self.web)

    async def send(self, method: str, url: str, **body: Any) -> Reply:
        return await self._tokens.send(self.name, method, url, {}, **body)

    async def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        async for page in self._pages("", sort="-updated_at"):
            for ticket in page.children("tickets"):
                if (at := seconds_of(ticket.text("updated_at"))) and at < since:
                    return
                yield ticket.text("id"), at

    async def fetch(self, ticket: str) -> Conversation:
        record = (await self.ask("GET", f"/api/v2/tickets/{ticket}")).child("ticket")
        found = await self._newest(
            f"/{ticket}/comments", "comments", include="users", include_inline_images="true"
        )
        comments = found["comments"]
        if record.flag("from_messaging_channel") or record.child("via").text("channel") in _MESSAGING:
            events = (await self._newest(f"/{ticket}/conversation_log", "events"))["events"]
            comments = [one for one in comments if one.child("via").text("channel") != _TRANSCRIPT]
            comments += [_as_comment(one) for one in events if one.text("type").startswith("Messaging::")]
        comments.sort(key=lambda comment: (comment.text("created_at"), comment.text("id").zfill(20)))
        users = {user.text("id"): user.raw for user in found["users"]}
        thread = {
            "description": "",  # a copy of the first comment, without its privacy flag
            "comments": [comment.raw for comment in comments],
            "users": list(users.values()),
            "requester": users.get(record.text("requester_id")),
        }
        return conversation_in(Fields({**record.raw, **thread}))

    async def post_note(self, ticket: str, note: Note) -> bool | None:
        comment = {"html_body": note.html, "public": False}
        answer = await self.ask("PUT", f"/api/v2/tickets/{ticket}", json={"ticket": {"comment": comment}})
        made = [
            event for event in answer.child("audit").children("events") if event.text("type") == "Comment"
        ]
        ours = (event.flag("public") for event in made if note.id in event.text("body", "html_body"))
        return None if (public := next(ours, None)) is None else not public

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        timestamp = headers.get("x-zendesk-webhook-signature-timestamp", "")
        expected = hmac.digest(self.secret.encode(), timestamp.encode() + body, "sha256")
        given = headers.get("x-zendesk-webhook-signature", "")
        check_signature(base64.b64encode(expected).decode(), given, timestamp)

    def carried_by(self, event: Fields) -> Conversation:
        """Read a trigger's comment. Without a clear privacy flag it may be an internal note, so it is held."""
        record = unwrapped(event)
        newest = [record, *comments_of(record)][-1]
        flags = [truth(value) for name, value in newest.raw.items() if fold(name) in _PRIVACY_FLAGS]
        if flags and None not in flags:
            # The description is a copy of the first comment, without its flag.
            return super().carried_by(
                record if newest is record else _without(record, "description", body="")
            )
        text = newest.text("body", "value", "comment", *BODY)
        dropped = ("description", "comment", "comments", *_PRIVACY_FLAGS)
        rest = _without(record, *dropped, body=text, by_staff=is_by_staff(newest))
        found = super().carried_by(rest)
        return replace(found, hold=_NO_FLAG, warnings=[_NO_FLAG, *found.warnings])

    async def _pages(self, path: str, **query: str) -> AsyncIterator[Fields]:
        query["page[size]"] = "100"
        while True:
            yield (page := await self.ask("GET", f"/api/v2/tickets{path}", params=query))
            if not page.child("meta").flag("has_more"):
                return
            query["page[after]"] = page.child("meta").text("after_cursor")

    async def _newest(self, path: str, name: str, **query: str) -> dict[str, list[Fields]]:
        found: dict[str, list[Fields]] = {name: [], "users": []}
        async for page in self._pages(path, sort="-created_at", **query):
            for key, items in found.items():
                items += page.children(key)
            if len(found[name]) > MOST_POSTS:
                break
        return found


def _without(record: Fields, *names: str, **instead: object) -> Fields:
    return Fields({name: value for name, value in record.raw.items() if fold(name) not in names} | instead)


def _as_comment(event: Fields) -> Fields:
    """Turn a chat's message into a comment, since Zendesk does not list it among the ticket's."""
    author, content = event.child("author").text("type"), event.child("content")
    picture = [{"content_url": url} for url in filter(None, [content.text("media_url")])]
    return Fields(
        {
            **{name: event.get(name) for name in ("id", "created_at")},
            "attachments": [file.raw for file in event.children("attachments")] or picture,
            "body": content.text("text"),
            "public": True,
            "author": {"role": "end-user" if author in ("user", "end-user") else "agent"},
            "automatic": author not in ("user", "end-user", "agent"),
        }
    )
