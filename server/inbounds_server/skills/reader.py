"""Read skills from the registry for a caller, within what `core/visibility.py` allows."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from inbounds_common.contract.skills import REFUSED, Address
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError
from inbounds_server.core import locks, refusals
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.callers import Caller
from inbounds_server.core.visibility import SkillView, skill_view
from inbounds_server.skills import registry
from inbounds_server.skills.registry import Version

log = logging.getLogger(__name__)
T = TypeVar("T")

_UNKNOWN = "There is no such skill or file."  # also the answer for another workspace's


class SkillReader:
    """Reads skills for a caller. Each method raises MCPError when it has nothing to give."""

    def __init__(self, db: Database, transport: str) -> None:
        self._db = db
        self._transport = transport

    async def catalog(self, caller: Caller | None) -> list[Version]:
        """List the caller's skills, or none for a refused caller, since hosts list as they connect."""

        def visible(tx: Transaction) -> list[Version]:
            view = skill_view(tx, caller)
            return [] if view.refusal else registry.defaults_for(tx, view.owner)

        return await _answer(self._db.read(visible))

    async def manifest(self, caller: Caller | None, uri: str) -> tuple[Address, Version]:
        """Return the version of a skill that a URI points into."""
        return await _answer(self._db.read(lambda tx: _locate(tx, skill_view(tx, caller), uri)))

    async def read(
        self, caller: Caller | None, uri: str, more: Callable[[Version], list[str]] = lambda _: []
    ) -> tuple[Version, dict[str, bytes]]:
        """Read one file, and any `more` of the same version. The read is audited before they are returned."""
        actor = Actor(caller.name if caller else None, self._transport)
        return await _answer(
            self._db.write(
                lambda tx: read_files(tx, skill_view(tx, caller), actor, uri, more), locks.of_caller(caller)
            )
        )


def read_files(
    tx: Transaction,
    view: SkillView,
    actor: Actor,
    uri: str,
    more: Callable[[Version], list[str]] = lambda _: [],
) -> tuple[Version, dict[str, bytes]] | MCPError:
    """Read the files, or return a refusal. Raising it would roll its audit row back."""
    about: Json = {"workspace": view.owner or None}
    if view.grant:
        about |= {"grant_id": view.grant.id, "ticket": view.grant.ticket}
    found = _locate(tx, view, uri)
    if not isinstance(found, MCPError):
        address, version = found
        if address.path in version.files:
            return version, registry.read(tx, actor, version, [address.path, *more(version)], **about)
        found = unknown(uri)
    about |= {"decision": "refused", "reason": found.message, "arguments": {"uri": uri}}
    record(tx, "skill.read", actor, tx.now(), **about)
    return found


def unknown(uri: str) -> MCPError:
    return MCPError(INVALID_PARAMS, _UNKNOWN, {"uri": uri})


def _locate(tx: Transaction, view: SkillView, uri: str) -> tuple[Address, Version] | MCPError:
    if view.refusal:
        return MCPError(REFUSED, view.refusal)
    if address := Address.parse(uri):
        for owner in view.owners_of(address):
            if version := registry.served(tx, owner, address.name, address.version, unreleased=view.staff):
                return address, version
    return unknown(uri)


async def _answer(work: Awaitable[T | MCPError]) -> T:
    try:
        result = await work
    except StoreError as error:
        log.error("A skill was not served because the store failed: %s", error)
        raise MCPError(INTERNAL_ERROR, refusals.STORE_DOWN.message) from None
    if isinstance(result, MCPError):
        raise result
    return result
