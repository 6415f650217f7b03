"""Read and post to Intercom. A note goes to the customer if its `message_type` is "comment"."""

from collections.abc import AsyncGenerator

from inbounds_desk.helpdesks.vendor import Change, Note, Vendor, seconds_of
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.exports import conversation_in
from inbounds_desk.tickets.incoming import PassedOver
from inbounds_desk.tickets.records import Fields


class Intercom(Vendor):
    name, missing, signed_with = "Intercom", "error.list", "sha1"
    file_hosts = r"([\w-]+\.)+(intercomcdn\.(com|eu)|intercom-attachments(-\d)?\.(com|eu))"
    default_url = "https://api.intercom.io"
    _admin = ""  # who writes the notes

    def credentials(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}", "Intercom-Version": "2.14"}

    async def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        query = {"field": "updated_at", "operator": ">", "value": int(since) - 1}
        search: dict[str, dict[str, object]] = {"query": query, "pagination": {"per_page": 150}}
        while True:
            page = await self.ask("POST", "/conversations/search", json=search)
            for record in page.children("conversations"):
                yield record.text("id"), seconds_of(record.text("updated_at"))
            if not (cursor := page.child("pages").child("next").text("starting_after")):
                return
            search["pagination"]["starting_after"] = cursor

    async def fetch(self, ticket: str) -> Conversation:
        return conversation_in(await self.ask("GET", f"/conversations/{ticket}"))

    async def post_note(self, ticket: str, note: Note) -> None:
        self._admin = (
            self._admin or str(self.settings.admin_id or "") or (await self.ask("GET", "/me")).text("id")
        )
        reply = {"message_type": "note", "type": "admin", "admin_id": self._admin, "body": note.html}
        await self.ask("POST", f"/conversations/{ticket}/reply", json=reply)

    def ticket_in(self, event: Fields) -> str:
        item = event.child("data").child("item")
        if item.text("type") != "conversation":
            raise PassedOver("It is not about a conversation.")
        return item.text("id")
