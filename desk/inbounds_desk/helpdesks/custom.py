"""Reach any other help desk through the user's own code: a Python class, or a service that posts webhooks."""

import base64
import inspect
import json
from collections.abc import AsyncGenerator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync
from standardwebhooks import Webhook, WebhookVerificationError

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.errors import InboundsError
from inbounds_common.masking import mask
from inbounds_common.settings import reveal
from inbounds_common.sources.function import load_callable
from inbounds_common.upstream import Reply
from inbounds_desk.helpdesks.vendor import BadSignature, Change, Final, Note, Vendor
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.exports import conversation_in
from inbounds_desk.tickets.records import Fields

_METHODS = ("changed_since", "fetch", "post_note")
_ACTIVE = r"(?i)\{(?=[{%])|mention:(?=//)"  # we cannot know what the help desk behind a service would run


class Custom(Vendor):
    """A class with `changed_since`, `fetch` and `post_note`."""

    def __init__(self, settings: HelpdeskSettings, folder: Path) -> None:
        super().__init__(settings)
        self.name = str(settings.python_class)
        options = {k: reveal(v) if isinstance(v, str) else v for k, v in (settings.options or {}).items()}
        try:
            self._theirs = load_callable(self.name, folder.absolute())(**options)
        except Exception as error:
            raise self._fault("", error) from None
        if missing := [name for name in _METHODS if not hasattr(self._theirs, name)]:
            raise InboundsError(f"{self.name} has no method {' or '.join(missing)}.")

    async def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        changed = await self._call("changed_since", datetime.fromtimestamp(since, UTC))
        if not isinstance(changed, Mapping) or not all(isinstance(at, datetime) for at in changed.values()):
            raise InboundsError(f"{self.name}.changed_since must return a dict from ticket id to datetime.")
        for ticket, at in changed.items():
            yield str(ticket), (at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp()

    async def fetch(self, ticket: str) -> Conversation:
        if (record := await self._call("fetch", ticket)) is None:
            raise Final("The help desk has no such ticket.")
        messages = Fields(record).children("messages")
        if not Fields(record).has("messages") or not all(message.text("id") for message in messages):
            raise InboundsError(
                f"{self.name}.fetch must return a dict with `messages`, each of which has an `id`."
            )
        return conversation_in(Fields(record))

    async def post_note(self, ticket: str, note: Note) -> None:
        await self._call("post_note", ticket, note)

    async def _call(self, method: str, *arguments: object) -> Any:
        try:
            result = await run_sync(getattr(self._theirs, method), *arguments, abandon_on_cancel=True)
            return await result if inspect.isawaitable(result) else result
        except Exception as error:
            raise self._fault(f".{method}", error) from None

    def _fault(self, where: str, error: Exception) -> InboundsError:
        return InboundsError(f"{self.name}{where} raised {type(error).__name__}: {mask(str(error))[0][:300]}")


class Generic(Vendor):
    """A service that exchanges JSON with us, signed as Standard Webhooks says."""

    name = "The service at notes_url"

    def __init__(self, settings: HelpdeskSettings) -> None:
        super().__init__(settings)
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
        reply = await self.post_signed(self.url, note.id, body)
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

    async def post_signed(self, url: str, message_id: str, body: bytes) -> Reply:
        now = datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body),
        }
        return await self.web.send(self.name, "POST", url, headers, content=body)
