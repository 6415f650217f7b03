"""A help desk of the user's own: a class with `changed_since`, `fetch` and `post_note`."""

import inspect
from collections.abc import AsyncGenerator, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.errors import InboundsError
from inbounds_common.masking import mask
from inbounds_common.settings import reveal
from inbounds_common.sources.function import load_callable
from inbounds_common.upstream import Web
from inbounds_desk.helpdesks.notes import Note
from inbounds_desk.helpdesks.vendor import Change, Final, Vendor
from inbounds_desk.tickets.conversation import Conversation
from inbounds_desk.tickets.fields import Fields
from inbounds_desk.tickets.records import conversation_in

_METHODS = ("changed_since", "fetch", "post_note")


class Custom(Vendor):
    def __init__(self, settings: HelpdeskSettings, web: Web, folder: Path) -> None:
        super().__init__(settings, web)
        self.name = str(settings.python_class)
        options = {
            name: reveal(v) if isinstance(v, str) else v for name, v in (settings.options or {}).items()
        }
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
            result = await run_sync(
                partial(getattr(self._theirs, method), *arguments), abandon_on_cancel=True
            )
            return await result if inspect.isawaitable(result) else result
        except Exception as error:
            raise self._fault(f".{method}", error) from None

    def _fault(self, where: str, error: Exception) -> InboundsError:
        return InboundsError(f"{self.name}{where} raised {type(error).__name__}: {mask(str(error))[0][:300]}")
