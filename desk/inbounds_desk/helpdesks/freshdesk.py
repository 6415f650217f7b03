"""Read and post to Freshdesk. A note goes to `/notes`, since `/reply` would mail the customer."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from itertools import count

from inbounds_common.times import to_iso
from inbounds_desk.helpdesks.vendor import Change, Note, Vendor, basic_login, check_signature, seconds_of
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.exports import conversation_in
from inbounds_desk.tickets.records import Fields

_PAGE = 100


class Freshdesk(Vendor):
    name, missing = "Freshdesk", "x-freshdesk-api-version"  # its 404 has no body
    file_hosts = r"([\w-]+\.)+freshdesk\.com|s3([.-][\w-]+)?\.amazonaws\.com"

    def credentials(self) -> dict[str, str]:
        return basic_login(self.token, "X")

    async def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        start = f"{to_iso(since)[:19]}Z"
        async for record in self._all("", updated_since=start, order_by="updated_at", order_type="desc"):
            yield record.text("id"), seconds_of(record.text("updated_at"))

    async def fetch(self, ticket: str) -> Conversation:
        record = await self.ask("GET", f"/api/v2/tickets/{ticket}", params={"include": "requester"})
        replies = [reply.raw async for reply in self._all(f"/{ticket}/conversations")]
        return conversation_in(Fields({**record.raw, "conversations": replies}))

    async def post_note(self, ticket: str, note: Note) -> bool | None:
        body = {"body": note.html, "private": True}
        return (await self.ask("POST", f"/api/v2/tickets/{ticket}/notes", json=body)).flag("private")

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        """Check the secret itself, which the webhook's rule sends because Freshdesk signs nothing."""
        check_signature(self.secret, headers.get("x-webhook-secret", ""))

    async def _all(self, path: str, **query: str) -> AsyncIterator[Fields]:
        for number in count(1):
            query |= {"per_page": str(_PAGE), "page": str(number)}
            items = (await self.ask("GET", f"/api/v2/tickets{path}", params=query)).children("items")
            for item in items:
                yield item
            if len(items) < _PAGE:
                return
