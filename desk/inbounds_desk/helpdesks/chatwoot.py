"""Read and post to Chatwoot. A message goes to the customer unless it says `"private": true`."""

import hmac
import re
from collections.abc import AsyncGenerator, Mapping
from itertools import count
from typing import Any

from inbounds_desk.helpdesks.vendor import MOST_POSTS, Change, Note, Vendor, check_signature, seconds_of
from inbounds_desk.tickets.conversation import Conversation, marked_posts
from inbounds_desk.tickets.exports import is_solved
from inbounds_desk.tickets.incoming import PassedOver
from inbounds_desk.tickets.records import Fields

_PAGE, _ACTIVITY = 20, "2"
# Chatwoot keeps Liquid from running between one backtick and the next, and finds mentions anywhere.
_STILL_ACTIVE = r"(?i)mention:(?=//)|\{(?=%-?\s*(end)?raw)"


class Chatwoot(Vendor):
    name, missing = "Chatwoot", "Resource could not be found"
    file_paths = "/rails/active_storage/"

    def credentials(self) -> dict[str, str]:
        # Rails takes either spelling, and some proxies drop a header with underscores.
        return dict.fromkeys(("api_access_token", "api-access-token"), self.token)

    async def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        for number in count(1):
            query = {"status": "all", "sort_by": "last_activity_at_desc", "page": number}
            if not (page := (await self._ask("GET", "", params=query)).child("data").children("payload")):
                return
            for record in page:
                if (at := seconds_of(record.text("last_activity_at", "timestamp"))) and at < since:
                    return
                yield record.text("id"), at

    async def fetch(self, ticket: str) -> Conversation:
        record = await self._ask("GET", f"/{ticket}")
        messages: list[Fields] = []
        more = True
        while more and len(messages) <= MOST_POSTS:
            query = {"before": messages[0].text("id")} if messages else {}
            page = (await self._ask("GET", f"/{ticket}/messages", params=query)).children("payload")
            messages, more = page + messages, len(page) >= _PAGE
        return _conversation(record, messages)

    async def post_note(self, ticket: str, note: Note) -> bool | None:
        # In a fence, Markdown is text. A backtick of the note's own would let Liquid run on what follows it.
        blocks = note.blocks(_STILL_ACTIVE + r"|\{(?=[{%])" * ("`" in note.text))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", note.text))])
        content = "\n".join(f"{fence}\n{block}\n{fence}" for block in blocks)
        message = {"content": content, "message_type": "outgoing", "private": True}
        return (await self._ask("POST", f"/{ticket}/messages", json=message)).flag("private")

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        timestamp = headers.get("x-chatwoot-timestamp", "")
        expected = hmac.digest(self.secret.encode(), f"{timestamp}.".encode() + body, "sha256").hex()
        check_signature(f"sha256={expected}", headers.get("x-chatwoot-signature", ""), timestamp)

    def ticket_in(self, event: Fields) -> str:
        account = self.settings.account_id
        if account and event.child("account").text("id") not in ("", str(account)):
            raise PassedOver("It is from another account than [helpdesk] account_id.")
        if event.text("event") != "message_created":
            raise PassedOver("It is not a new message.")
        return event.child("conversation").text("id")

    def carried_by(self, event: Fields) -> Conversation:
        return _conversation(event.child("conversation"), [event])

    async def _ask(self, method: str, path: str, **body: Any) -> Fields:
        account = self.settings.account_id
        return await self.ask(method, f"/api/v1/accounts/{account}/conversations{path}", **body)


def _conversation(record: Fields, messages: list[Fields]) -> Conversation:
    """Build a conversation. Visitors set their own details, so only the inbox and a verified id count."""
    meta = record.child("meta")
    contact = meta.child("sender")
    identifier = contact.text("identifier") if meta.flag("hmac_verified") else ""
    return Conversation(
        record.child("additional_attributes").text("mail_subject"),
        marked_posts([one for one in messages if one.text("message_type") != _ACTIVITY], None, []),
        list(filter(None, [identifier, f"inbox:{record.text('inbox_id')}"])),
        f"{contact.text('name')} <{contact.text('email')}>",
        solved=is_solved(record),
    )
