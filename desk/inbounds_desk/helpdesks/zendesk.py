"""Zendesk: its webhooks, a ticket's comments, and a comment that is not public."""

import base64
import hmac
import html
from collections.abc import Mapping
from typing import Any

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.errors import InboundsError
from inbounds_common.settings import reveal
from inbounds_common.times import from_iso
from inbounds_common.upstream.settings import OAuth
from inbounds_common.upstream.tokens import Tokens
from inbounds_common.upstream.web import Reply, Web
from inbounds_desk.helpdesks.vendor import (
    CUT,
    MOST_POSTS,
    Changed,
    answer_of,
    check_signature,
)
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.exports import posts_of
from inbounds_desk.tickets.fields import REFERENCE, Fields
from inbounds_desk.tickets.incoming import BadInput


class Zendesk:
    def __init__(self, settings: HelpdeskSettings, secret: str, web: Web) -> None:
        self._secret = secret.encode()
        self._url = reveal(settings.url or "").rstrip("/").removesuffix("/api/v2")
        self._tokens = None
        if settings.client_id and settings.client_secret:
            reveal(settings.client_secret)  # so that a missing variable stops the start
            client = OAuth(
                token_url=f"{self._url}/oauth/tokens",
                client_id=settings.client_id,
                client_secret=settings.client_secret,
                scope="read tickets:write" if settings.posts_notes else "read",
                secret_in="json",
            )
            self._tokens = Tokens(client, web)

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        timestamp = headers.get("x-zendesk-webhook-signature-timestamp", "")
        expected = base64.b64encode(hmac.digest(self._secret, timestamp.encode() + body, "sha256")).decode()
        check_signature(expected, [headers.get("x-zendesk-webhook-signature", "")], timestamp, from_iso)

    def hear(self, event: Fields) -> Changed | None:
        """With credentials only the ticket's number counts, since the rest is fetched."""
        if self._tokens is None:
            return None
        ticket = (
            event.child("detail").text("id") or event.child("ticket").text("id") or event.text(*REFERENCE)
        )
        if not (ticket.isascii() and ticket.isdecimal() and len(ticket) < 20):
            raise BadInput('It names no ticket. Send {"id": "{{ticket.id}}"}.')
        return Changed(ticket)

    async def fetch(self, ticket: str) -> Conversation:
        record = (await self._ask("GET", ticket)).child("ticket")
        comments: list[Fields] = []
        users: dict[str, Fields] = {}
        query = {"include": "users", "sort": "-created_at", "page[size]": "100"}
        while True:
            page = await self._ask("GET", f"{ticket}/comments", params=query)
            comments += page.children("comments")
            users |= {user.text("id"): user for user in page.children("users")}
            more = bool(page.child("meta").flag("has_more"))
            if not more or len(comments) >= MOST_POSTS:
                break
            query["page[after]"] = page.child("meta").text("after_cursor")
        comments.sort(key=lambda comment: (comment.text("created_at"), comment.text("id").zfill(20)))
        thread = {"comments": [one.raw for one in comments], "users": [one.raw for one in users.values()]}
        sender = users.get(record.text("requester_id"), Fields(None))
        return Conversation(
            record.text("subject"),
            posts_of(Fields({**record.raw, **thread}), "", []),
            list(filter(None, [record.text("organization_id")])),
            f"{sender.text('name')} <{sender.text('email')}>",
            record,
            [CUT] * more,
        )

    async def download(self, url: str) -> Reply:
        return await self._send("GET", url)

    async def post_note(self, ticket: str, task_name: str, note_id: str, text: str) -> bool | None:
        # Zendesk expands {{placeholders}}, except in <code>.
        comment = {"html_body": f"<pre><code>{html.escape(text, quote=False)}</code></pre>", "public": False}
        answer = await self._ask("PUT", ticket, json={"ticket": {"comment": comment}})
        made = [
            event for event in answer.child("audit").children("events") if event.text("type") == "Comment"
        ]
        ours = (event.flag("public") for event in made if note_id in event.text("body", "html_body"))
        return None if (public := next(ours, None)) is None else not public

    async def _ask(self, method: str, path: str, **body: Any) -> Fields:
        return answer_of(await self._send(method, f"{self._url}/api/v2/tickets/{path}", **body))

    async def _send(self, method: str, url: str, **body: Any) -> Reply:
        if self._tokens is None:
            raise InboundsError("[helpdesk] has no credentials for Zendesk.")
        return await self._tokens.send("Zendesk", method, url, {}, **body)
