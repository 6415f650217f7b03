"""Store grants and their kept results. `operator.py` opens a grant, and `gate.py` spends it."""

import hmac
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Budget, Standing
from inbounds_common.contract.grants import KeptCall
from inbounds_common.contract.tools import Audience
from inbounds_common.database import Row, Transaction
from inbounds_common.drafts.evidence import Evidence, Grounds
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor, RowName, record
from inbounds_server.core.callers import WorkspaceHost

Kind = Literal["task", "hand", "seat", "workspace"]
VIA = " via "  # in `dana via desk`, the operator `desk` vouches that it acts for Dana


class Grant(NamedTuple):
    id: str
    kind: Kind
    workspace: str
    audience: Audience
    budget: Budget
    opened_by: str
    opened_at: float
    ticket: str | None = None
    holder: str | None = None  # the seat or the workspace host that it belongs to
    opened_with: str | None = None  # the operator's key
    code_digest: str | None = None
    drafts: bool = False  # whether it takes drafts, and so keeps what it releases
    submissions: int = 0
    ticket_text: str | None = None  # as the person who opened it gave it
    ticket_sender: str | None = None

    def matches(self, ticket_code: object) -> bool:
        return isinstance(ticket_code, str) and hmac.compare_digest(
            code_digest(ticket_code), self.code_digest or ""
        )


def code_digest(ticket_code: str) -> str:
    return keys.secret_digest(ticket_code.strip().upper())


def holder_of(host: WorkspaceHost) -> str:
    return f"{host.name}\n{host.workspace}"


def add(tx: Transaction, actor: Actor, grant: Grant) -> None:
    row = {**grant._asdict(), **vars(grant.budget), "drafts": int(grant.drafts)}
    del row["budget"]
    tx.insert("grants", row)
    terms = {"kind": grant.kind, "audience": grant.audience, "drafts": grant.drafts, **vars(grant.budget)}
    note(tx, "grant.open", actor, grant.opened_at, grant, detail=terms)


def by_id(tx: Transaction, grant_id: str) -> Grant | None:
    row = tx.one("select * from grants where id = ?", grant_id)
    return None if row is None else from_row(row)


def latest(tx: Transaction, kind: Kind, holder: str) -> Grant | None:
    row = tx.one(
        "select * from grants where kind = ? and holder = ? order by number desc limit 1", kind, holder
    )
    return None if row is None else from_row(row)


def save(tx: Transaction, grant: Grant, budget: Budget) -> Grant:
    if budget == grant.budget:
        return grant
    sql = "update grants set used = ?, deadline = ?, standing = ? where id = ?"
    tx.send(sql, budget.used, budget.deadline, budget.standing, grant.id)
    return grant._replace(budget=budget)


def count_submission(tx: Transaction, grant: Grant) -> Grant:
    tx.send("update grants set submissions = submissions + 1 where id = ?", grant.id)
    return grant._replace(submissions=grant.submissions + 1)


def as_of(tx: Transaction, grant: Grant, now: float) -> Grant:
    """Expire the grant if it is due, and store that, so that a clock set back cannot undo it."""
    return save(tx, grant, rules.as_of(grant.budget, now))


def close(tx: Transaction, actor: Actor, grant: Grant, reason: str) -> Grant:
    if grant.budget.standing is not Standing.OPEN:
        return grant
    note(tx, "grant.close", actor, tx.now(), grant, reason=reason)
    return save(tx, grant, rules.stop(grant.budget, Standing.CLOSED))


def revoke_key(tx: Transaction, actor: Actor, key_id: str) -> None:
    """Revoke a key, and close each grant for which it was given a token."""
    keys.revoke(tx, actor, key_id)
    sql = """select * from grants where standing = 'open'
        and (opened_with = ? or id in (select grant_id from keys where issued_with = ?))"""
    for row in tx.all(sql, key_id, key_id):
        close(tx, actor, from_row(row), "its operator's key was revoked")


def revoke_person(tx: Transaction, actor: Actor, person: str) -> list[str]:
    """End a person's keys and logins, and the grants opened by them or for them. Returns the keys' ids."""
    key_ids = keys.of_person(tx, person)
    for key_id in key_ids:
        revoke_key(tx, actor, key_id)
    keys.end_logins(tx, person, tx.now())
    record(tx, "person.revoke", actor, tx.now(), detail={"person": person})
    for row in tx.all("select * from grants where standing = 'open'"):
        if row["opened_by"].partition(VIA)[0] == person:
            close(tx, actor, from_row(row), "its person was revoked")
    return key_ids


def note(tx: Transaction, event: str, actor: Actor, now: float, grant: Grant | None, **about: Any) -> RowName:
    """Record an audit row about a grant."""
    if grant is not None:
        about |= {"workspace": grant.workspace, "grant_id": grant.id, "ticket": grant.ticket}
    return record(tx, event, actor, now, **about)


def from_row(row: Row) -> Grant:
    budget = Budget(
        row["attempts"],
        row["seconds"],
        row["used"],
        row["deadline"],
        row["lapses_at"],
        Standing(row["standing"]),
    )
    typed = row | {"budget": budget, "audience": Audience(row["audience"]), "drafts": bool(row["drafts"])}
    return Grant(*itemgetter(*Grant._fields)(typed))


def next_evidence_id(tx: Transaction, grant: Grant) -> str:
    [kept] = tx.all("select count(evidence) as pieces from kept_calls where grant_id = ?", grant.id)
    return f"E{kept['pieces'] + 1}"


def keep(tx: Transaction, grant: Grant, call: KeptCall, now: float) -> None:
    row = {"grant_id": grant.id, "workspace": grant.workspace, "at": now, "evidence": call.result.evidence}
    tx.insert("kept_calls", {**row, "call": call.model_dump_json()})


def calls_of(tx: Transaction, grant_id: str) -> list[KeptCall]:
    rows = tx.all("select call from kept_calls where grant_id = ? order by number", grant_id)
    return [KeptCall.model_validate_json(row["call"]) for row in rows]


def grounds_of(tx: Transaction, grant: Grant) -> Grounds:
    """Gather what a draft is checked against. The ticket is the grant's, since a model could invent one."""
    evidence, skill_texts, ticket = {}, [], grant.ticket_text or ""
    for call in calls_of(tx, grant.id):
        result = call.result
        if id := result.evidence:
            about = {"tool": call.tool, "arguments": call.arguments, "observed_at": result.observed_at}
            evidence[id] = Evidence(id=id, data=result.data, **about)
        elif call.tool == "load_skill" and result.data:
            skill_texts.append(result.data["text"])
    return Grounds(
        evidence,
        customer_text=ticket,
        newest_message=ticket,
        customer_address=grant.ticket_sender or "",
        skill_texts=skill_texts,
    )
