"""Reach any help desk through the user's own service, with JSON signed as Standard Webhooks says."""

import base64
import json
from collections.abc import Mapping
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.errors import InboundsError
from inbounds_common.settings import reveal
from inbounds_common.upstream import Web
from inbounds_desk.helpdesks.notes import Note
from inbounds_desk.helpdesks.vendor import BadSignature, Vendor
from inbounds_desk.tickets.fields import Fields

# We cannot know what the help desk behind the service would run.
_ACTIVE = r"(?i)\{(?=[{%])|mention:(?=//)"


class Generic(Vendor):
    name = "The service at notes_url"

    def __init__(self, settings: HelpdeskSettings, web: Web) -> None:
        super().__init__(settings, web)
        self.url = reveal(settings.notes_url or "")
        try:
            key = base64.b64decode(self.secret.removeprefix("whsec_") + "==")
        except ValueError:
            key = b""
        if len(key) < 16:
            raise InboundsError(
                "[helpdesk] secret must be whsec_ and at least 16 bytes in base64. "
                'Make one: echo "whsec_$(openssl rand -base64 32)"'
            )
        self._signer = Webhook(key)

    async def post_note(self, ticket: str, note: Note) -> bool:
        """Post a note. Every try has the same `webhook-id`, so that the service can spot a repeat."""
        text = "\n\n".join(note.blocks(_ACTIVE))
        body = json.dumps({"reference": ticket, "task_id": note.task, "private": True, "text": text}).encode()
        reply = await self.web.send(self.name, "POST", self.url, self.signed(note.id, body), content=body)
        try:
            answer = Fields(reply.json())
        except InboundsError as error:
            if reply.status >= 300:
                raise self.refusal(reply, str(error)) from None
            return True  # it need not answer with JSON
        return answer.flag("private") is not False and not answer.flag("public")

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        try:
            self._signer.verify(body, dict(headers), json_parse=False)
        except WebhookVerificationError as error:
            raise BadSignature(f"{error}. Check the webhook's secret, and the sender's clock.") from None

    def signed(self, message_id: str, body: bytes) -> dict[str, str]:
        now = datetime.now(UTC)
        return {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body),
        }
