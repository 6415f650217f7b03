"""Every tool call passes here, whatever its transport and however malformed.

    admit (one transaction)  ->  the source (no lock held)  ->  settle (one transaction)

Admit finds the grant from the credential, debits it and writes the audit row, before any source is
touched. Settle records the outcome, and withholds the result if the grant stopped meanwhile. If either
transaction fails, the call fails.

A submitted draft takes the same path. It reads the grant's kept results in place of a source, and counts
as a submission in place of an attempt.
"""

import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Budget
from inbounds_common.contract.grants import KeptCall
from inbounds_common.contract.tools import Arguments, Audience, Code, Failure, Json, ToolResult, parse_call
from inbounds_common.database import Database, Transaction
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import Grounds
from inbounds_common.errors import StoreError
from inbounds_common.times import to_iso
from inbounds_server.core import grants, keys, locks, refusals
from inbounds_server.core.audit_log import Actor, RowName, digest
from inbounds_server.core.callers import Caller, GrantHolder, Operator, Publisher, Seat, WorkspaceHost
from inbounds_server.core.grants import Grant
from inbounds_server.core.settings import CoreSettings
from inbounds_server.core.throttle import Throttle
from inbounds_server.core.visibility import Scope, may_call

log = logging.getLogger(__name__)

# Takes the arguments of `submit_draft`, their evidence and the seconds left, and gives the verdict.
Review = Callable[[object, Grounds, float], Awaitable[Json | Failure]]


@dataclass(frozen=True)
class Tool:
    arguments: type[Arguments]  # also holds its name and description
    data_schema: Json  # of a successful result's `data`
    run: Callable[[Scope, Any], Awaitable[Json | Failure]]  # given only arguments that passed their schema
    meta: Json = field(default_factory=dict)  # published in `tools/list`


@dataclass
class Call:
    caller: Caller | None
    transport: str
    tool: str
    arguments: object
    ticket_code: object = None
    excess: int | None = None  # over the limit on refusals. Counted once, though its admit may be run again

    @property
    def actor(self) -> Actor:
        return Actor(self.caller.name if self.caller else None, self.transport)

    @property
    def logged_tool(self) -> str:
        return ascii(self.tool[:100])[1:-1]  # the caller chose it, so it may hold anything


@dataclass(frozen=True)
class Admitted:
    grant: Grant
    at: float
    audit_row: RowName
    grounds: Grounds | None = None  # set for a submitted draft


class Gate:
    def __init__(
        self, db: Database, tools: Mapping[str, Tool], settings: CoreSettings, review: Review | None = None
    ) -> None:
        self._db = db
        self._tools = tools
        self._review = review
        self._settings = settings
        self._refusals = Throttle(settings.grants.refusals_per_minute)

    async def call(self, caller: Caller | None, transport: str, tool: str, arguments: object) -> ToolResult:
        ticket_code = None
        if isinstance(caller, Seat) and isinstance(arguments, dict):
            arguments = dict(arguments)
            ticket_code = arguments.pop("ticket_code", None)
        call = Call(caller, transport, tool, arguments, ticket_code)
        lock = locks.of_caller(caller)
        # Shielded, or a caller could hang up just before a denial and keep the grant open.
        with anyio.CancelScope(shield=True):
            try:
                admitted = await self._db.write_briefly(partial(self._admit, call), lock)
                if isinstance(admitted, ToolResult):
                    return admitted
                outcome = await self._run(call, admitted)
                settle = partial(self._settle, call, admitted, outcome)
                result = await self._db.write_briefly(settle, lock)
                if isinstance(outcome, Failure) and outcome.code is Code.PERMISSION_DENIED:
                    _log_denial(call, admitted.grant)
                return result
            except StoreError as error:
                log.error("A call failed because the store did: %s", error)
        return _result(None, time.time(), refusals.STORE_DOWN)

    def _admit(self, call: Call, tx: Transaction) -> Admitted | ToolResult:
        now = tx.now()
        grant = self._grant_for(call, tx, now)
        if isinstance(grant, Failure):
            return self._refuse(call, tx, now, None, grant)
        is_draft = call.tool == Draft.tool and grant.drafts
        if is_draft:
            budget, refusal = rules.admit_draft(grant.budget, now, grant.submissions)
        else:
            budget, refusal = rules.admit(grant.budget, now)
        grant = grants.save(tx, grant, budget)
        if refusal:
            no_more_drafts = is_draft and refusal is Code.BUDGET_EXHAUSTED
            why = refusals.NO_MORE_DRAFTS if no_more_drafts else refusals.by_budget(refusal, grant)
            return self._refuse(call, tx, now, grant, why)
        event, reason = "call.admit", f"attempt {budget.used} of {budget.attempts}"
        if is_draft:
            grant = grants.count_submission(tx, grant)
            event, reason = "draft.admit", f"submission {grant.submissions} of {rules.MAX_SUBMISSIONS}"
        about = {"tool": call.logged_tool, "arguments": call.arguments, "reason": reason}
        row = grants.note(tx, event, call.actor, now, grant, decision="admitted", **about)
        return Admitted(grant, now, row, grants.grounds_of(tx, grant) if is_draft else None)

    def _grant_for(self, call: Call, tx: Transaction, now: float) -> Grant | Failure:
        """Find the call's grant from its credential. A ticket code is only checked, and never picks one."""
        match call.caller and keys.still_valid(tx, call.caller):
            case GrantHolder() as holder:
                return grants.by_id(tx, holder.grant_id) or refusals.NO_IDENTITY
            case WorkspaceHost() as host:
                grant = grants.latest(tx, "workspace", grants.holder_of(host))
                if grant is None or rules.time_is_up(grants.as_of(tx, grant, now).budget, now):
                    grant = self._next_grant(host, now)
                    grants.add(tx, call.actor, grant)
                return grant
            case Seat() as seat:
                grant = grants.latest(tx, "seat", seat.name)
                if grant is None or not grant.matches(call.ticket_code):
                    return refusals.WRONG_TICKET
                return grant if seat.covers(grant.workspace) else refusals.NOT_ENTITLED
            case Operator() | Publisher():
                return refusals.OPERATOR_KEY
        return refusals.NO_IDENTITY

    def _next_grant(self, host: WorkspaceHost, now: float) -> Grant:
        limits = self._settings.limits
        return Grant(
            id=str(uuid.uuid4()),
            kind="workspace",
            workspace=host.workspace,
            audience=Audience.CUSTOMER,
            budget=rules.start(Budget(host.attempts or limits.attempts, host.seconds or limits.seconds), now),
            opened_by=host.name,
            opened_at=now,
            holder=grants.holder_of(host),
        )

    def _refuse(
        self, call: Call, tx: Transaction, now: float, grant: Grant | None, why: Failure
    ) -> ToolResult:
        if call.excess is None:
            call.excess = self._refusals.excess((call.actor.name, grant and grant.id), now)
        if call.excess:
            why = refusals.TOO_MANY_REFUSALS
        if call.excess <= 1:
            about = {"tool": call.logged_tool, "arguments": call.arguments, "outcome": why.code}
            grants.note(
                tx, "call.admit", call.actor, now, grant, decision="refused", reason=why.message, **about
            )
        return _result(grant, now, why)

    async def _run(self, call: Call, admitted: Admitted) -> Json | Failure:
        grant, seconds = admitted.grant, self._settings.grants.call_seconds
        if grant.budget.deadline is not None:
            seconds = min(seconds, grant.budget.deadline - admitted.at)
        with anyio.move_on_after(seconds):
            try:
                if admitted.grounds and self._review:
                    return await self._review(call.arguments, admitted.grounds, seconds)
                return await self._read(call, Scope(grant.workspace, grant.audience))
            except Exception as error:  # only its type is logged: its text may hold a secret
                log.error("%s failed with %s", call.logged_tool, type(error).__name__)
                return refusals.SOURCE_FAULT
        return refusals.SOURCE_TIMEOUT

    async def _read(self, call: Call, scope: Scope) -> Json | Failure:
        offered = {
            name: tool.arguments for name, tool in self._tools.items() if may_call(scope.workspace, name)
        }
        arguments = parse_call(call.tool, call.arguments, offered)
        return (
            arguments
            if isinstance(arguments, Failure)
            else await self._tools[call.tool].run(scope, arguments)
        )

    def _settle(self, call: Call, admitted: Admitted, outcome: Json | Failure, tx: Transaction) -> ToolResult:
        now = tx.now()
        grant = grants.by_id(tx, admitted.grant.id)
        if grant is None:
            raise StoreError("The grant of an admitted call is gone.")
        code = outcome.code if isinstance(outcome, Failure) else "ok"
        budget, stopped = rules.settle(grant.budget, now, denied=code == Code.PERMISSION_DENIED)
        grant = grants.save(tx, grant, budget)
        withheld = refusals.by_budget(stopped, grant) if stopped else _lost_access(tx, call, grant)
        result = _result(grant, now, withheld or outcome)
        if grant.drafts:
            _keep(tx, call, admitted, result, now)
        grants.note(
            tx,
            "draft.settle" if admitted.grounds else "call.settle",
            call.actor,
            now,
            grant,
            tool=call.logged_tool,
            decision="withheld" if withheld else "released",
            reason=withheld and withheld.message,
            outcome=code,
            result_digest=digest(result.to_wire()),
            detail={"admit": admitted.audit_row, "attempts_left": result.attempts_left},
        )
        return result


def _keep(tx: Transaction, call: Call, admitted: Admitted, result: ToolResult, now: float) -> None:
    if result.ok and admitted.grounds is None:  # a draft is never evidence for the next one
        result.evidence = grants.next_evidence_id(tx, admitted.grant)
    made = KeptCall(
        tool=call.logged_tool, arguments=call.arguments, started_at=to_iso(admitted.at), result=result
    )
    grants.keep(tx, admitted.grant, made, now)


def _log_denial(call: Call, grant: Grant) -> None:
    about = {"who": call.actor.name, "workspace": grant.workspace, "grant_id": grant.id, "tool": call.tool}
    log.info("A call was denied", extra={"fields": {"event": "call.denied", **about}})


def _lost_access(tx: Transaction, call: Call, grant: Grant) -> Failure | None:
    caller = call.caller and keys.still_valid(tx, call.caller)
    if caller is None:
        return refusals.NO_IDENTITY
    return refusals.NOT_ENTITLED if isinstance(caller, Seat) and not caller.covers(grant.workspace) else None


def _result(grant: Grant | None, now: float, outcome: Json | Failure) -> ToolResult:
    return ToolResult(
        ok=not isinstance(outcome, Failure),
        workspace=grant.workspace if grant else None,
        attempts_left=grant.budget.attempts_left if grant else None,
        observed_at=to_iso(now),
        data=None if isinstance(outcome, Failure) else outcome,
        error=outcome if isinstance(outcome, Failure) else None,
    )
