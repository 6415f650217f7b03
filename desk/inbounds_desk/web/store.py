"""The desk's tables, and its queries on tasks, each within the workspaces that a person may see."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from inbounds_client.state import trail
from inbounds_common.contract.grants import EVERY_WORKSPACE, Act, OperatorInfo
from inbounds_common.database import Database, Migrations, Transaction

UNREVIEWED = "unreviewed"
# Where a task stands. A replaced task needs no verdict, and nor does a rerun of an accepted draft.
STANDING = f"""coalesce(
    (select verdict from desk_verdicts where task_id = tasks.id and undone_at is null order by number desc limit 1),
    case when dismissed = 1 then 'dismissed' when replaced_by is not null or exists (
        select 1 from tasks other join desk_verdicts on task_id = other.id
        where other.thread = tasks.thread and verdict = 'accepted' and undone_at is null and at > tasks.created_at
    ) then 'replaced' else '{UNREVIEWED}' end
)"""


def verdict_acts(tx: Transaction, number: int | None = None) -> list[Act]:
    """Return the audit rows that vouch for all verdicts, the oldest first, or for the one with this number."""
    sql = f"""select task_id, workspace, verdict, given.reason, edited_reply, reviewer, at, undone_at
        from desk_verdicts given join tasks on id = task_id
        {"where given.number = ?" if number else ""} order by given.number"""
    acts = []
    for row in tx.all(sql, *filter(None, [number])):
        workspace = row.pop("workspace")
        for state in [row | {"undone_at": None}, row] if row["undone_at"] else [row]:  # given, then undone
            version = f"{state['reviewer']} {state['at']} {state['undone_at']}"
            acts.append(trail.digest_act("task.verdict", state["task_id"], workspace, version, state))
    return acts


MIGRATIONS: Migrations = [
    [
        """create table desk_logins (
            digest text primary key,
            sealed_key {bytes} not null,
            expires_at double precision not null
        )""",
        """create table desk_verdicts (
            number {serial},
            task_id text not null references tasks (id) on delete cascade,
            verdict text not null,
            reason text,
            edited_reply text,
            reviewer text not null,
            at double precision not null
        )""",
        "create index desk_verdicts_by_task on desk_verdicts (task_id, number)",
        # What the queue needs to know of a task, in a form that is quick to filter.
        """create table desk_cards (
            number {serial},
            task_id text not null unique references tasks (id) on delete cascade,
            standing text not null,
            preview text not null,
            words text not null
        )""",
        "create index desk_cards_by_standing on desk_cards (standing, number)",
        # Each webhook delivery and each form, so that sending one twice makes one task.
        """create table desk_arrivals (
            digest text primary key,
            task_id text not null references tasks (id) on delete cascade
        )""",
        "create index desk_arrivals_by_task on desk_arrivals (task_id)",
    ],
    [
        "alter table desk_verdicts add column undone_at double precision",
        """create table desk_edits (
            task_id text not null references tasks (id) on delete cascade,
            person text not null,
            reply text not null,
            reason text not null,
            seen integer not null,
            primary key (task_id, person)
        )""",
        """create table desk_presence (
            task_id text not null references tasks (id) on delete cascade,
            person text not null,
            at double precision not null,
            primary key (task_id, person)
        )""",
        "delete from desk_cards",  # they are written again, with their terms
        "alter table desk_cards add column sender text not null default ''",
        # While a task waits, the customer's further messages join its ticket.
        "alter table desk_cards add column may_grow integer not null default 0",
        "create index desk_cards_that_may_grow on desk_cards (number) where may_grow = 1",
        # A plain table, since SQLite's full-text index keeps the words of a deleted row.
        """create table desk_terms (
            number bigint not null references desk_cards (number) on delete cascade,
            term {bytes} not null,
            primary key (number, term)
        )""",
        "create index desk_terms_by_term on desk_terms (term, number)",
    ],
    # The ledger keeps arrivals now, under the same digests.
    [
        "insert into arrivals (digest, task_id) select digest, task_id from desk_arrivals",
        "drop table desk_arrivals",
    ],
    # A person may have several edits of one reply. An unsent reason becomes a text that is set aside.
    [
        "alter table desk_edits rename to desk_single_edits",
        """create table desk_edits (
            number {serial},
            task_id text not null references tasks (id) on delete cascade,
            person text not null,
            page text not null,
            reply text not null,
            seen integer not null
        )""",
        "create index desk_edits_by_task on desk_edits (task_id, person)",
        """insert into desk_edits (task_id, person, page, reply, seen)
            select task_id, person, 'reason', reason, -1 from desk_single_edits where reason != ''""",
        """insert into desk_edits (task_id, person, page, reply, seen)
            select task_id, person, 'reply', reply, seen from desk_single_edits""",
        "drop table desk_single_edits",
        "delete from desk_cards",  # they are written again, without accents
        "create index if not exists tasks_by_creation on tasks (created_at)",
    ],
    [lambda tx: trail.note(tx, *verdict_acts(tx))],
    [
        "create index desk_verdicts_by_time on desk_verdicts (at)",
        # It holds all that the queue's views ask of a task, so one workspace's are counted without reading a row.
        "create index tasks_in_views on tasks (workspace, number, status, result, replaced_by, waits_for)",
    ],
]


def migrate_desk(db: Database) -> None:
    """Create or upgrade the desk's tables in an open ledger."""
    db.migrate("desk", MIGRATIONS)


@dataclass(frozen=True)
class Condition:
    sql: str
    values: Sequence[object] = ()

    @classmethod
    def one_of(cls, column: str, values: Sequence[str]) -> "Condition":
        return cls(f"{column} in ({', '.join('?' * len(values))})" if values else "false", values)

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql}) and ({other.sql})", (*self.values, *other.values))


EVERYTHING = Condition("true")


def among(numbers: Iterable[int]) -> str:
    return f"in ({', '.join(map(str, numbers)) or 'null'})"


def may_see(person: OperatorInfo, workspace: str | None, candidates: Sequence[str] = ()) -> bool:
    """Whether a person has every workspace that a task could belong to. With no candidates, that is all."""
    possible = [workspace] if workspace else candidates or [EVERY_WORKSPACE]
    return all(map(person.covers, possible))


def visible(tx: Transaction, person: OperatorInfo) -> Condition:
    if person.covers(EVERY_WORKSPACE):
        return EVERYTHING
    waiting = tx.all("select distinct candidates from tasks where status = 'unassigned'")
    theirs = [row["candidates"] for row in waiting if may_see(person, None, json.loads(row["candidates"]))]
    own, offered = Condition.one_of("workspace", person.workspaces), Condition.one_of("candidates", theirs)
    either = Condition(f"{own.sql} or (workspace is null and {offered.sql})", (*own.values, *theirs))
    return either if theirs else own


def narrowed(person: OperatorInfo, to: Sequence[str]) -> OperatorInfo:
    """Return the person with only those of their workspaces that are among these."""
    shared = person.workspaces if EVERY_WORKSPACE in to else tuple(filter(person.covers, to))
    return person.model_copy(update={"workspaces": shared})


def workspaces_of(tx: Transaction, person: OperatorInfo) -> list[str]:
    """List a person's workspaces or, if they have all, the first 500 that have a task."""
    if not person.covers(EVERY_WORKSPACE):
        return sorted(set(person.workspaces))
    # It hops along the index, where `select distinct` would read every task.
    rows = tx.all(
        """with recursive seen (workspace) as (
            select min(workspace) from tasks
            union all
            select (select min(workspace) from tasks where workspace > seen.workspace)
            from seen where seen.workspace is not null
        ) select workspace from seen where workspace is not null limit 500"""
    )
    return [row["workspace"] for row in rows]
