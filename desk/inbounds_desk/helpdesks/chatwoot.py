"""Chatwoot: its webhooks, a conversation's messages, and a message that is private."""

import hmac
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.settings import reveal
from inbounds_common.upstream.web import Reply, Web
from inbounds_desk.helpdesks.notes import inert
from inbounds_desk.helpdesks.vendor import (
    MOST_POSTS,
    NOT_THE_CUSTOMERS,
    Conversation,
    Ignored,
    Post,
    answer_of,
    check_signature,
)
from inbounds_desk.tickets.exports import Voice
from inbounds_desk.tickets.fields import Fields
from inbounds_desk.tickets.incoming import BadInput

# A webhook names a message's type, and the API numbers it.
_INCOMING, _ACTIVITY, _TEMPLATE = ("incoming", "0"), ("activity", "2"), ("template", "3")
_PAGE = 20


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

    def hear(self, event: Fields) -> Ignored | Conversation:
        if self._account and event.child("account").text("id") not in ("", self._account):
            return Ignored("It is from another account than [helpdesk] account_id.")
        if event.text("event") != "message_created" or (post := _post(event)).voice != "Customer":
            return NOT_THE_CUSTOMERS
        ticket = event.child("conversation").text("id")
        if not (ticket.isascii() and ticket.isdecimal() and len(ticket) < 20):
            raise BadInput("It names no conversation.")
        return _conversation(ticket, event.child("conversation"), [post])

    async def fetch(self, ticket: str) -> Conversation:
        record = await self._ask("GET", ticket)
        messages: list[Fields] = []
        more = True
        while more and len(messages) < MOST_POSTS:
            query = {"before": messages[0].text("id")} if messages else {}
            page = (await self._ask("GET", f"{ticket}/messages", params=query)).children("payload")
            messages, more = page + messages, len(page) >= _PAGE
        posts = [_post(message) for message in messages if message.text("message_type") not in _ACTIVITY]
        return _conversation(ticket, record, posts, is_cut=more)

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


def _conversation(ticket: str, record: Fields, posts: Sequence[Post], is_cut: bool = False) -> Conversation:
    """A visitor sets their own address and attributes, so only the inbox and a verified identifier count."""
    meta = record.child("meta")
    contact = meta.child("sender")
    identifier = contact.text("identifier") if meta.flag("hmac_verified") else ""
    return Conversation(
        ticket,
        record.child("additional_attributes").text("mail_subject"),
        posts,
        list(filter(None, [identifier, f"inbox:{record.text('inbox_id')}"])),
        sender_name=contact.text("name"),
        sender_address=contact.text("email"),
        is_cut=is_cut,
    )


def _post(message: Fields) -> Post:
    kind, attributes = message.text("message_type"), message.child("content_attributes")
    voice: Voice = "Note" if message.flag("private") else "Customer" if kind in _INCOMING else "Support"
    automatic = (
        kind in _TEMPLATE
        or message.child("sender").text("type") == "agent_bot"
        or attributes.has("automation_rule_id")
        or bool(attributes.child("email").flag("auto_reply"))
    )
    urls = filter(None, (file.text("data_url") for file in message.children("attachments")))
    files = [(unquote(url.partition("?")[0].rpartition("/")[2]), url) for url in urls]
    return Post(message.text("id"), voice, message.text("content"), files, automatic)
