"""The rules for who may see a job, a row, a page or a skill."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Standing
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.contract.skills import Address
from inbounds_common.contract.tools import Audience, Failure, Json
from inbounds_common.database import Transaction
from inbounds_server.core import grants, keys, refusals
from inbounds_server.core.callers import Caller, GrantHolder, Publisher, Seat, WorkspaceHost
from inbounds_server.core.grants import Grant

SHARED = ""  # the owner of a shared skill; any other owner is a workspace
_PUBLIC_TOOLS = ("search_docs", "read_service_status")


@dataclass(frozen=True)
class Scope:
    """What a call may see. Sources take this, never a bare workspace id. During a call, only the gate
    makes one, and only from the credential's grant."""

    workspace: str
    audience: Audience = Audience.CUSTOMER


def owns(scope: Scope, owner: object) -> bool:
    """Whether the scope owns a record. Ask this first, so that no error about a foreign record shows."""
    is_an_id = isinstance(owner, str | int | Decimal | UUID) and not isinstance(owner, bool)
    return is_an_id and str(owner) == scope.workspace


def own_job(scope: Scope, found: Json | Failure | None) -> Json | Failure:
    """Check a job's owner one last time, so that a wrong query or a careless API cannot leak it."""
    if isinstance(found, Failure):
        return found
    return found if found is not None and found.get("workspace_id") == scope.workspace else refusals.DENIED


def own_rows(scope: Scope, rows: Iterable[Json]) -> bool:
    """Whether the scope owns every row. One foreign row means a wrong query, so none is released."""
    return all(owns(scope, row.get("workspace_id")) for row in rows)


def may_call(workspace: str, tool: str) -> bool:
    return workspace != NO_CUSTOMER or tool in _PUBLIC_TOOLS


@dataclass(frozen=True)
class Offer:
    """Which tools a credential is shown. The gate holds each call to the same rules."""

    needs_ticket_code: bool = False
    drafts: bool = False
    workspace: str = ""


def offer_to(tx: Transaction, caller: Caller | None) -> Offer:
    match caller:
        case Seat():
            return Offer(needs_ticket_code=True, drafts=True)
        case GrantHolder() if grant := grants.by_id(tx, caller.grant_id):
            return Offer(drafts=grant.drafts, workspace=grant.workspace)
        case WorkspaceHost():
            return Offer(workspace=caller.workspace)
    return Offer()


def may_search(scope: Scope, private_to: str | None, audience: Audience) -> bool:
    """Whether pages for this audience, and perhaps for one workspace alone, are open to the scope."""
    return private_to in (None, scope.workspace) and (
        audience == Audience.CUSTOMER or scope.audience == Audience.STAFF
    )


@dataclass(frozen=True)
class SkillView:
    owner: str = SHARED  # whose private skills it includes
    grant: Grant | None = None
    refusal: str | None = None
    staff: bool = False  # only staff see a version that has never been the default

    def owners_of(self, address: Address) -> list[str]:
        """Return the owners whose skill an address may mean, in order. An address never names a workspace."""
        own = [] if self.owner == SHARED else [self.owner]
        return [*own, SHARED] if address.version is None else own if address.private else [SHARED]


def skill_view(tx: Transaction, caller: Caller | None, ticket_code: object = None) -> SkillView:
    """Work out which skills the credential may see, without opening or spending a grant."""
    match caller and keys.still_valid(tx, caller):
        case None | Publisher():
            return SkillView(refusal=refusals.NO_IDENTITY.message)
        case GrantHolder() as holder:
            return _view_on(grants.by_id(tx, holder.grant_id), tx.now())
        case WorkspaceHost() as host:
            grant = grants.latest(tx, "workspace", grants.holder_of(host))
            stopped = grant and grant.budget.standing is not Standing.OPEN
            if grant and stopped and not rules.time_is_up(grant.budget, tx.now()):
                return SkillView()  # nothing of the workspace, until its next grant may open
            return SkillView(host.workspace)
        case Seat() as seat if ticket_code is not None:
            grant = grants.latest(tx, "seat", seat.name)
            if grant is None or not grant.matches(ticket_code) or not seat.covers(grant.workspace):
                return SkillView(refusal=refusals.WRONG_TICKET.message)
            return _view_on(grant, tx.now())
    return SkillView(staff=True)  # a person with no ticket open


def _view_on(grant: Grant | None, now: float) -> SkillView:
    if grant is None:
        return SkillView(refusal=refusals.NO_MORE_SKILLS)
    is_open = rules.as_of(grant.budget, now).standing is Standing.OPEN
    return SkillView(
        grant.workspace, grant, None if is_open else refusals.NO_MORE_SKILLS, grant.audience is Audience.STAFF
    )
