"""The reads that an admit and a settle will make, so that they can be fetched with the lock, in one round trip.

Nothing is decided here. A read that is missing only costs a round trip of its own.
"""

from inbounds_common.database import Query
from inbounds_server.core import grants, keys
from inbounds_server.core.callers import Caller, GrantHolder, Seat, WorkspaceHost


def for_admit(caller: Caller | None) -> list[Query]:
    match caller:
        case GrantHolder():
            return [*_credential(caller), (grants.BY_ID, caller.grant_id)]
        case WorkspaceHost():
            return [*_credential(caller), (grants.LATEST, "workspace", grants.holder_of(caller))]
        case Seat():
            return [*_credential(caller), (grants.LATEST, "seat", caller.name)]
    return []


def for_settle(caller: Caller | None, grant: grants.Grant) -> list[Query]:
    return [
        *_credential(caller),
        (grants.BY_ID, grant.id),
        *([(grants.PIECES, grant.id)] if grant.drafts else []),
    ]


def _credential(caller: Caller | None) -> list[Query]:
    if caller is not None and caller.key_id is not None:
        operators = [(keys.NAMED, "operator", caller.name)] if isinstance(caller, Seat) else []
        return [(keys.BY_ID, caller.key_id), *operators]
    return [(keys.LEAVER, caller.name)] if isinstance(caller, Seat) else []
