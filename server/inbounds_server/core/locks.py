"""Name the locks that decide which of the store's writers wait for each other.

Whoever spends, opens or closes a grant holds that grant's lock, so calls on different grants never wait
for each other. A seat's grants share one lock, and so do a workspace key's, since each replaces the one
before. All of these are under the store's default lock, which whoever revokes a key holds. So a revocation
waits for every admit and settle that has begun, and each later one sees it.
"""

from inbounds_common.contract.grants import GrantRequest
from inbounds_common.database import Transaction
from inbounds_server.core import grants
from inbounds_server.core.callers import Caller, GrantHolder, Seat, WorkspaceHost

SEALING = "/sealing"


def of_caller(caller: Caller | None) -> str:
    match caller:
        case GrantHolder():
            return f"/grant {caller.grant_id}"
        case WorkspaceHost():
            return f"/workspace {grants.holder_of(caller)}"
        case Seat():
            return f"/seat {caller.name}"
    return f"/no grant {caller and caller.name}"


def of_grant(tx: Transaction, grant_id: str) -> str:
    """Return a grant's lock name. Its holder never changes, so this is safe to read without the lock."""
    grant = grants.by_id(tx, grant_id)
    return f"/{grant.kind} {grant.holder}" if grant and grant.holder else f"/grant {grant_id}"


def of_opening(operator: Caller, request: GrantRequest, task_id: str | None) -> str:
    if request.seat is not None:
        return f"/seat {request.seat}"
    return of_caller(operator) if task_id is None else f"/grant {task_id}"
