"""Read and post to Intercom. A note goes to the customer if its `message_type` is "comment"."""

from collections.abc import AsyncGenerator

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.upstream import Web
from inbounds_desk.helpdesks.notes import Note
from inbounds_desk.helpdesks.vendor import Change, Vendor, seconds_of
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.fields import Fields
from inbounds_desk.tickets.incoming import PassedOver
from inbounds_desk.tickets.records import conversation_in


class Intercom(Vendor):
    name, missing, signed_with = "Intercom", "error.list", "sha1"
    file_hosts = r"([\w-]+\.)+(intercomcdn\.(com|eu)|intercom-attachments(-\d)?\.(com|eu))"

    def __init__(self, settings: HelpdeskSettings, web: Web) -> None:
        super().__init__(settings, web)
        self.url = self.url or "https://api.intercom.io"
        self._admin = str(settings.admin_id or "")

    def credentials(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}", "Intercom-Version": "2.14"}

    async def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        query = {"field": "updated_at", "operator": ">", "value": int(since) - 1}
        pagination: dict[str, object] = {"per_page": 150}
        while True:
            page = await self.ask(
                "POST", "/conversations/search", json={"query": query, "pagination": pagination}
            )
            for record in page.children("conversations"):
                yield record.text("id"), seconds_of(record.text("updated_at"))
            if not (cursor := page.child("pages").child("next").text("starting_after")):
                return
            pagination["starting_after"] = cursor

    async def fetch(self, ticket: str) -> Conversation:
        return conversation_in(await self.ask("GET", f"/conversations/{ticket}"))

    async def post_note(self, ticket: str, note: Note) -> None:
        self._admin = self._admin or (await self.ask("GET", "/me")).text("id")
        reply = {"message_type": "note", "type": "admin", "admin_id": self._admin, "body": note.html}
        await self.ask("POST", f"/conversations/{ticket}/reply", json=reply)

    def ticket_in(self, event: Fields) -> str:
        item = event.child("data").child("item")
        if item.text("type") != "conversation":
            raise PassedOver("It is not about a conversation.")
        return item.text("id")
