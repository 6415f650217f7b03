"""The desk's tables, and its queries on tasks, each within the workspaces that a person may see."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from inbounds_client.state import trail
from inbounds_client.state.ledger import task_row
from inbounds_client.state.state import TaskRow
from inbounds_common.contract.grants import EVERY_WORKSPACE, Act, OperatorInfo
from inbounds_common.database import Database, Migrations, Row, Transaction

UNREVIEWED = "unreviewed"
# Where a task stands. A replaced task needs no verdict, and nor does a rerun of an accepted draft.
STANDING = f"""coalesce(
    (select verdict from desk_verdicts where task_id = tasks.id and undone_at is null order by number desc limit 1),
    case when dismissed = 1 then 'dismissed' when replaced_by is not null or exists (
        select 1 from tasks other join desk_verdicts on task_id = other.id
        where other.thread = tasks.thread and verdict = 'accepted' and undone_at is null and at > tasks.created_at
    ) then 'replaced' else '{UNREVIEWED}' end
)"""
_BATCH = 200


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
]


def migrate_desk(db: Database) -> None:
    """Create or upgrade the desk's tables in an open ledger."""
    db.migrate("desk", MIGRATIONS)


@dataclass(frozen=True)
class Condition:
    sql: str
    values: Sequence[object] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql}) and ({other.sql})", (*self.values, *other.values))


EVERYTHING = Condition("true")


def may_see(person: OperatorInfo, workspace: str | None, candidates: Sequence[str]) -> bool:
    """Whether a person has every workspace that a task could belong to. With no candidates, that is all."""
    possible = [workspace] if workspace else candidates or [EVERY_WORKSPACE]
    return all(map(person.covers, possible))


def visible(tx: Transaction, person: OperatorInfo) -> Condition:
    if person.covers(EVERY_WORKSPACE):
        return EVERYTHING
    waiting = tx.all("select distinct candidates from tasks where status = 'unassigned'")
    theirs = [row["candidates"] for row in waiting if may_see(person, None, json.loads(row["candidates"]))]
    own, offered = _one_of("workspace", person.workspaces), _one_of("candidates", theirs)
    return Condition(f"{own} or (workspace is null and {offered})", (*person.workspaces, *theirs))


def narrowed(person: OperatorInfo, to: OperatorInfo) -> OperatorInfo:
    """Return the person with only the workspaces that `to` has too."""
    shared = to.workspaces if person.covers(EVERY_WORKSPACE) else tuple(filter(to.covers, person.workspaces))
    return person.model_copy(update={"workspaces": shared})


def task_where(tx: Transaction, column: Literal["number", "id"], value: int | str) -> TaskRow | None:
    row = tx.one(f"select * from tasks where {column} = ?", value)
    return task_row(row) if row else None


def has_tasks(tx: Transaction, workspace: str) -> bool:
    return tx.one("select 1 from tasks where workspace = ? limit 1", workspace) is not None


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


def judged_workspaces(tx: Transaction, person: OperatorInfo) -> list[str]:
    theirs = visible(tx, person)
    sql = f"select distinct workspace from desk_verdicts join tasks on id = task_id where {theirs.sql}"
    return sorted(row["workspace"] for row in tx.all(sql, *theirs.values) if row["workspace"])


def verdict_batches(db: Database, person: OperatorInfo) -> Iterator[list[Row]]:
    """Yield the verdicts, oldest first, each with its task's `packet` and whether it `is_latest`."""
    last = 0
    while True:
        with db.reading() as tx:
            theirs = visible(tx, person)
            rows = tx.all(
                f"""select given.*, packet, not exists (
                    select 1 from desk_verdicts later
                    where later.task_id = given.task_id and later.number > given.number and later.undone_at is null
                ) as is_latest
                from desk_verdicts given cross join tasks cross join packets
                where tasks.id = given.task_id and packets.task_id = given.task_id
                and given.undone_at is null and given.verdict != 'dismissed'
                and given.number > ? and ({theirs.sql}) order by given.number limit {_BATCH}""",
                last,
                *theirs.values,
            )
        if not rows:
            return
        yield rows
        last = rows[-1]["number"]


def finished_since(db: Database, person: OperatorInfo, since: float) -> Iterator[Row]:
    """Yield the finished tasks, newest first, with `packet`, `standing` and `is_edited`."""
    with db.reading() as tx:
        period = tx.all("select number, workspace from tasks where created_at >= ?", since)
    numbers = sorted((row["number"] for row in period if may_see(person, row["workspace"], ())), reverse=True)
    for first in range(0, len(numbers), _BATCH):
        with db.reading() as tx:
            rows = tx.all(
                f"""select tasks.*, packet, {STANDING} as standing, edited_reply is not null as is_edited
                from tasks join packets on packets.task_id = id left join desk_verdicts on desk_verdicts.number = (
                    select max(number) from desk_verdicts where task_id = tasks.id and undone_at is null
                ) where tasks.number in ({", ".join(map(str, numbers[first : first + _BATCH]))})
                order by tasks.number desc"""
            )
        yield from rows


def _one_of(column: str, values: Sequence[str]) -> str:
    return f"{column} in ({', '.join('?' * len(values))})" if values else "false"
