"""Any help desk, through glue: our own JSON, signed both ways as Standard Webhooks says."""

import base64
import json
from collections.abc import Mapping
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.errors import InboundsError
from inbounds_common.settings import reveal
from inbounds_common.upstream.web import Reply, Web
from inbounds_desk.helpdesks.notes import inert
from inbounds_desk.helpdesks.vendor import BadSignature, Refused, answer_of
from inbounds_desk.tickets.fields import Fields


class Generic:
    def __init__(self, settings: HelpdeskSettings, secret: str, web: Web) -> None:
        self._notes_url, self._web = reveal(settings.notes_url or ""), web
        try:
            key = base64.b64decode(secret.removeprefix("whsec_") + "==")
        except ValueError:
            key = b""
        if len(key) < 16:
            raise InboundsError(
                "[helpdesk] secret must be whsec_ and at least 16 bytes in base64. "
                'Make one: echo "whsec_$(openssl rand -base64 32)"'
            )
        self._signer = Webhook(key)

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        try:
            self._signer.verify(body, dict(headers), json_parse=False)
        except WebhookVerificationError as error:
            raise BadSignature(f"{error}. Check the webhook's secret, and the sender's clock.") from None

    def hear(self, event: Fields) -> None:
        return None

    async def fetch(self, ticket: str) -> None:
        return None

    async def download(self, url: str) -> Reply:
        raise NotImplementedError  # only a fetched conversation has addresses

    async def post_note(self, ticket: str, task_name: str, note_id: str, text: str) -> bool:
        """Every try has the same `webhook-id`, by which the glue knows a repeat."""
        note = {"reference": ticket, "task_id": task_name, "private": True, "text": inert(text)}
        body = json.dumps(note).encode()
        headers = self.signed(note_id, body)
        reply = await self._web.send("The help desk's glue", "POST", self._notes_url, headers, content=body)
        try:
            answer = answer_of(reply)
        except Refused:
            if reply.status >= 300:
                raise
            return True  # glue need not answer with JSON
        return answer.flag("private") is not False and not answer.flag("public")

    def signed(self, message_id: str, body: bytes) -> dict[str, str]:
        now = datetime.now(UTC)
        return {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body),
        }
