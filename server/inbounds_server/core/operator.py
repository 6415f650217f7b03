"""What an operator may do: open, close and read the grants of their workspaces. Never reachable over MCP."""

import secrets
import uuid
from dataclasses import dataclass

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Budget, Standing
from inbounds_common.contract.grants import (
    EVERY_WORKSPACE,
    MAX_SEAT_WORK,
    NO_CUSTOMER,
    Act,
    GrantInfo,
    GrantRequest,
    SeatWork,
)
from inbounds_common.contract.tools import Audience
from inbounds_common.database import Transaction
from inbounds_common.times import to_iso
from inbounds_server.core import grants, keys
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.callers import Operator
from inbounds_server.core.grants import VIA, Grant, code_digest
from inbounds_server.core.settings import CoreSettings, GrantSettings

UNUSED_GRANT_SECONDS = 3600
MAX_LISTED_GRANTS = 1000
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTVWXYZ23456789"  # none that is easy to mistake for another


@dataclass(frozen=True)
class Refusal:
    status: int  # as in HTTP
    message: str


def past_maxima(maxima: GrantSettings, attempts: int, seconds: float) -> Refusal | None:
    if attempts <= maxima.max_attempts and seconds <= maxima.max_seconds:
        return None
    allowed = f"{maxima.max_attempts} attempts and {maxima.max_seconds:g} s"
    return Refusal(
        422, f"This server allows at most {allowed}. Ask for less, or raise [grants] in its config."
    )


@dataclass(frozen=True)
class OperatorActions:
    """The actions of one operator. Each method runs in the transaction that it is given."""

    operator: Operator
    transport: str
    settings: CoreSettings

    def _acting_for(self, person: str | None) -> Actor:
        name = self.operator.name
        return Actor(name if person in (None, name) else f"{person}{VIA}{name}", self.transport)

    def open(self, tx: Transaction, request: GrantRequest, task_id: str | None = None) -> GrantInfo | Refusal:
        """Open a grant. With `task_id`, its clock starts now, and reopening gives it a fresh token."""
        now, actor = tx.now(), self._acting_for(request.requested_by)
        existing = None if task_id is None else grants.by_id(tx, task_id)
        grant = existing or self._new_grant(request, task_id, actor, now)
        if refusal := self._refusal(tx, request, task_id, grant):
            about = {"workspace": request.workspace, "ticket": request.ticket}
            record(tx, "grant.refuse", actor, now, decision="refused", reason=refusal.message, **about)  # type: ignore[arg-type]
            return refusal
        if request.seat is not None:
            return self._open_seat(tx, actor, grant, request.seat)
        if existing:
            grants.note(tx, "grant.token", actor, now, grants.as_of(tx, grant, now))
        else:
            grants.add(tx, actor, grant)
        _, token = keys.create(
            tx,
            actor,
            "grant",
            name=actor.name,
            workspaces=(grant.workspace,),
            grant_id=grant.id,
            issued_with=self.operator.key_id,
        )
        return describe(grant, now, token=token)

    def close(self, tx: Transaction, grant_id: str) -> GrantInfo | Refusal:
        grant = grants.by_id(tx, grant_id)
        if grant is None or not self._covers(tx, grant.workspace):
            return Refusal(
                404, "No grant of your workspaces has that id. `inbounds grant list` shows the ids."
            )
        return describe(grants.close(tx, self._acting_for(None), grant, "closed by an operator"), tx.now())

    def record(self, tx: Transaction, *acts: Act) -> Refusal | None:
        """Record all of the acts or none. Any operator may report a read of every workspace."""
        named = {act.workspace for act in acts if act.workspace} - {EVERY_WORKSPACE}
        if keys.still_valid(tx, self.operator) is None or not all(map(self.operator.covers, named)):
            return Refusal(403, f"The operator {self.operator.name} has no access to this workspace.")
        for act in acts:
            about = act.model_dump(exclude={"event", "person"})
            grant = act.grant_id and grants.by_id(tx, act.grant_id)
            if grant and grant.workspace == act.workspace:
                about["ticket"] = act.ticket or grant.ticket
            if act.workspace == EVERY_WORKSPACE:  # no workspace's purge would reach them
                about["ticket"] = about["arguments"] = None
            record(tx, act.event, self._acting_for(act.person), tx.now(), **about)
        return None

    def seat_work(self, tx: Transaction, after: float) -> list[SeatWork]:
        """Return the seats' grants that had a call since `after`, least recently used first."""
        ours, workspaces = self._workspace_condition()
        sql = f"""select * from grants join (
            select grant_id as id, max(at) as updated_at from kept_calls where at > ? group by grant_id
        ) as used using (id) where kind = 'seat' and {ours} order by updated_at limit ?"""
        now = tx.now()
        return [
            SeatWork(
                grant=describe(grants.from_row(row), now),
                ticket_text=row["ticket_text"],
                ticket_sender=row["ticket_sender"],
                calls=grants.calls_of(tx, row["id"]),
                updated_at=row["updated_at"],
            )
            for row in tx.all(sql, after, *workspaces, MAX_SEAT_WORK)
        ]

    def newest(self, tx: Transaction, limit: int = MAX_LISTED_GRANTS) -> list[GrantInfo]:
        ours, workspaces = self._workspace_condition()
        rows = tx.all(f"select * from grants where {ours} order by number desc limit ?", *workspaces, limit)
        now = tx.now()
        return [describe(grants.from_row(row), now) for row in rows]

    def _workspace_condition(self) -> tuple[str, tuple[str | None, ...]]:
        """Return an SQL condition that matches this operator's workspaces, and its values."""
        if EVERY_WORKSPACE in self.operator.workspaces:
            return "true", ()
        workspaces = (*self.operator.workspaces, None)  # `in ()` is not SQL
        return f"workspace in ({', '.join('?' * len(workspaces))})", workspaces

    def _covers(self, tx: Transaction, workspace: str) -> bool:
        return keys.still_valid(tx, self.operator) is not None and self.operator.covers(workspace)

    def _refusal(
        self, tx: Transaction, request: GrantRequest, task_id: str | None, grant: Grant
    ) -> Refusal | None:
        name = self.operator.name
        if not self._covers(tx, request.workspace):
            return Refusal(403, f"The operator {name} may not open grants for this workspace.")
        if request.seat not in (None, name) and (why := self._why_not_vouch(tx, request)):
            return Refusal(403, why)
        if task_id is not None and (
            request.seat or grant.kind != "task" or grant.workspace != request.workspace
        ):
            return Refusal(
                409, "That id cannot name this grant: it belongs to another workspace or to a seat."
            )
        return past_maxima(self.settings.grants, grant.budget.attempts, grant.budget.seconds)

    def _why_not_vouch(self, tx: Transaction, request: GrantRequest) -> str | None:
        """Say why a desk may not open this person's seat, such as a grant that it may not close."""
        name, seat = self.operator.name, request.requested_by
        if seat is None or seat != request.seat:
            return f"The operator {name} may open grants only for the seat {name}."
        if keys.live(tx, "operator", seat):
            return f"{seat} has an operator key, and only that key opens their seat. Sign in with it."
        last = grants.latest(tx, "seat", seat)
        if (
            last
            and not self.operator.covers(last.workspace)
            and rules.as_of(last.budget, tx.now()).standing is Standing.OPEN
        ):
            return f"The seat {seat} is open on a workspace that {name} does not have. Wait until that ends."
        return None

    def _new_grant(self, request: GrantRequest, task_id: str | None, actor: Actor, now: float) -> Grant:
        limits, for_seat = self.settings.limits, request.seat is not None
        seconds = request.seconds or (self.settings.grants.seat_seconds if for_seat else limits.seconds)
        budget = Budget(request.attempts or limits.attempts, seconds, lapses_at=now + UNUSED_GRANT_SECONDS)
        audience = Audience.STAFF if for_seat else request.audience
        return Grant(
            id=task_id or str(uuid.uuid4()),
            kind="seat" if for_seat else "task" if task_id else "hand",
            workspace=request.workspace,
            audience=Audience.CUSTOMER if request.workspace == NO_CUSTOMER else audience,
            budget=rules.start(budget, now) if task_id else budget,
            opened_by=str(actor.name),
            opened_at=now,
            opened_with=self.operator.key_id,
            ticket=request.ticket,
            holder=request.seat,
            drafts=for_seat or request.drafts,
            ticket_text=request.ticket_text.replace("\0", "") if request.ticket_text else None,
            ticket_sender=request.ticket_sender,
        )

    def _open_seat(self, tx: Transaction, actor: Actor, grant: Grant, seat: str) -> GrantInfo:
        if previous := grants.latest(tx, "seat", seat):
            grants.close(tx, actor, previous, "the seat moved to another ticket")
        code = "-".join("".join(secrets.choice(_CODE_LETTERS) for _ in range(4)) for _ in range(3))
        grants.add(tx, actor, grant._replace(code_digest=code_digest(code)))
        return describe(grant, grant.opened_at, ticket_code=code)


def describe(grant: Grant, now: float, **secret: str) -> GrantInfo:
    budget = rules.as_of(grant.budget, now)
    return GrantInfo(
        id=grant.id,
        workspace=grant.workspace,
        ticket=grant.ticket,
        opened_by=grant.opened_by,
        opened_at=to_iso(grant.opened_at),
        seat=grant.holder if grant.kind == "seat" else None,
        audience=grant.audience,
        standing=budget.standing,
        attempts=budget.attempts,
        attempts_used=budget.used,
        seconds=budget.seconds,
        deadline=None if budget.deadline is None else to_iso(budget.deadline),
        seconds_left=None if budget.deadline is None else max(0, budget.deadline - now),
        drafts=grant.drafts,
        **secret,
    )
