"""Chatwoot: its webhooks, a conversation's messages, and a message that is private."""

import hmac
from collections.abc import Mapping
from typing import Any

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.settings import reveal
from inbounds_common.upstream.web import Reply, Web
from inbounds_desk.helpdesks.notes import inert
from inbounds_desk.helpdesks.vendor import (
    CUT,
    MOST_POSTS,
    NOT_THE_CUSTOMERS,
    Changed,
    Ignored,
    answer_of,
    check_signature,
)
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.exports import marked_posts
from inbounds_desk.tickets.fields import Fields
from inbounds_desk.tickets.incoming import BadInput

_PAGE, _ACTIVITY = 20, "2"


class Chatwoot:
    def __init__(self, settings: HelpdeskSettings, secret: str, web: Web) -> None:
        self._secret, self._web = secret.encode(), web
        self._account = str(settings.account_id or "")
        self._url = f"{reveal(settings.url or '').rstrip('/')}/api/v1/accounts/{self._account}/conversations"
        # Rails takes either spelling, and some proxies drop a header with underscores.
        self._headers = dict.fromkeys(
            ("api_access_token", "api-access-token"), reveal(settings.token or "").strip()
        )

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        timestamp = headers.get("x-chatwoot-timestamp", "")
        expected = hmac.digest(self._secret, f"{timestamp}.".encode() + body, "sha256").hex()
        check_signature(f"sha256={expected}", [headers.get("x-chatwoot-signature", "")], timestamp, int)

    def hear(self, event: Fields) -> Ignored | Changed:
        if self._account and event.child("account").text("id") not in ("", self._account):
            return Ignored("It is from another account than [helpdesk] account_id.")
        if event.text("event") != "message_created" or marked_posts([event], None, [])[0].role != "Customer":
            return NOT_THE_CUSTOMERS
        ticket = event.child("conversation").text("id")
        if not (ticket.isascii() and ticket.isdecimal() and len(ticket) < 20):
            raise BadInput("It names no conversation.")
        return Changed(ticket, _conversation(event.child("conversation"), [event]))

    async def fetch(self, ticket: str) -> Conversation:
        record = await self._ask("GET", ticket)
        messages: list[Fields] = []
        more = True
        while more and len(messages) < MOST_POSTS:
            query = {"before": messages[0].text("id")} if messages else {}
            page = (await self._ask("GET", f"{ticket}/messages", params=query)).children("payload")
            messages, more = page + messages, len(page) >= _PAGE
        said = [message for message in messages if message.text("message_type") != _ACTIVITY]
        return _conversation(record, said, is_cut=more)

    async def download(self, url: str) -> Reply:
        return await self._web.send("Chatwoot", "GET", url, {})  # the address is its own credential

    async def post_note(self, ticket: str, task_name: str, note_id: str, text: str) -> bool | None:
        # In a fence, Markdown and Liquid are text. With no backtick of its own, the text cannot end it.
        fenced = "```\n" + inert(text).replace("`", "'") + "\n```"
        message = {"content": fenced, "message_type": "outgoing", "private": True}
        return (await self._ask("POST", f"{ticket}/messages", json=message)).flag("private")

    async def _ask(self, method: str, path: str, **body: Any) -> Fields:
        return answer_of(
            await self._web.send("Chatwoot", method, f"{self._url}/{path}", self._headers, **body)
        )


def _conversation(record: Fields, messages: list[Fields], is_cut: bool = False) -> Conversation:
    """A visitor sets their own address and attributes, so only the inbox and a verified identifier count."""
    meta = record.child("meta")
    contact = meta.child("sender")
    identifier = contact.text("identifier") if meta.flag("hmac_verified") else ""
    return Conversation(
        record.child("additional_attributes").text("mail_subject"),
        marked_posts(messages, None, []),
        list(filter(None, [identifier, f"inbox:{record.text('inbox_id')}"])),
        f"{contact.text('name')} <{contact.text('email')}>",
        warnings=[CUT] * is_cut,
    )
