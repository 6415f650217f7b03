"""Any help desk, through glue: our own JSON, signed both ways as Standard Webhooks says."""

import base64
import hmac
import json
import time
from collections.abc import Mapping
from contextlib import suppress

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.errors import InboundsError
from inbounds_common.settings import reveal
from inbounds_common.upstream.web import Reply, Web
from inbounds_desk.helpdesks.notes import inert
from inbounds_desk.helpdesks.vendor import Refused, answer_of, check_signature
from inbounds_desk.tickets.fields import Fields


class Generic:
    def __init__(self, settings: HelpdeskSettings, secret: str, web: Web) -> None:
        self._notes_url, self._web = reveal(settings.notes_url or ""), web
        self._key = b""
        with suppress(ValueError):
            self._key = base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")
        if len(self._key) < 16:
            raise InboundsError(
                "[helpdesk] secret must be whsec_ and at least 16 bytes in base64. "
                'Make one: echo "whsec_$(openssl rand -base64 32)"'
            )

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        timestamp = headers.get("webhook-timestamp", "")
        expected = self._sign(headers.get("webhook-id", ""), timestamp, body)
        check_signature(expected, headers.get("webhook-signature", "").split(), timestamp, int)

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
        timestamp = str(int(time.time()))
        return {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": self._sign(message_id, timestamp, body),
        }

    def _sign(self, message_id: str, timestamp: str, body: bytes) -> str:
        signed = f"{message_id}.{timestamp}.".encode("latin-1") + body
        return f"v1,{base64.b64encode(hmac.digest(self._key, signed, 'sha256')).decode()}"
