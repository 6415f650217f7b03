"""The desk's tables. They live beside the ledger's, and whatever belongs to a task goes when it does."""

from inbounds_common.database import Database

MIGRATIONS = [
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
]


def migrate_desk(db: Database) -> None:
    """`db` is an open ledger."""
    db.migrate("desk", MIGRATIONS)
