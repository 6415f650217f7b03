"""The ledger's tables."""

import json
from dataclasses import replace

from inbounds_client.state import trail
from inbounds_client.state.ticket import Identity, Ticket, ticket_id_in
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.database import Migrations, Row, Transaction


def _drop_old_queues(tx: Transaction) -> None:
    for table in tx.tables():
        if table in ("leases", "holders") or table.startswith("pgqueuer"):
            tx.execute(f"drop table {table}")
    if tx.dialect == "postgres":
        tx.execute("drop type if exists pgqueuer_status")
    tx.execute("delete from migrations where part in ('worker', 'pgqueuer')")


def _identify_stored_tickets(tx: Transaction) -> None:
    """Give each stored ticket its identity, and join the tasks of one ticket into a thread."""
    if "desk_verdicts" in tx.tables():
        verdicts = [
            v for v in tx.all("select * from desk_verdicts order by number") if not v.get("undone_at")
        ]
        for task_id, verdict in {v["task_id"]: v["verdict"] for v in verdicts}.items():
            if verdict == "dismissed":
                tx.execute("update tasks set dismissed = 1 where id = ?", task_id)
    latest: dict[tuple[str, str], tuple[Identity, str]] = {}
    for listed in tx.all("select id from tasks where model != 'seat' order by number"):
        [task] = tx.all("select * from tasks join tickets on task_id = id where id = ?", listed["id"])
        identity = _stored_identity(tx, task)
        parent = tx.one("select id from tasks where number = ?", int((task["parent"] or "T-0")[2:]))
        sql = "update messages set task_id = ? where task_id = ? and words = ?"
        is_rerun = parent and tx.execute(sql, task["id"], parent["id"], identity.words)
        if not is_rerun:
            identity.store(tx, task["id"])
        if identity.conversation and task["workspace"] not in (None, NO_CUSTOMER):
            key = task["workspace"], identity.conversation
            earlier, thread = latest.get(key, (None, ""))
            if earlier and not task["parent"] and identity.has_topic_of(earlier):
                _join_stored(tx, task, thread)
            else:
                thread = task["thread"]
            latest[key] = identity, thread


def _stored_identity(tx: Transaction, task: Row) -> Identity:
    ticket = Ticket.model_validate_json(task["ticket"])
    delivered = task["helpdesk_ticket"] is not None
    ticket_id = ticket.reference if delivered else ticket_id_in(ticket.reference)
    arrival = tx.one("select max(organization) as named from arrivals where task_id = ?", task["id"]) or {}
    candidates = json.loads(task["candidates"]) or list(filter(None, [task["workspace"]]))
    organization = None if delivered else arrival["named"]  # of a delivered one, only a digest was kept
    identity = Identity.of(ticket, ticket_id, organization, candidates)
    return replace(identity, has_id=delivered)


def _join_stored(tx: Transaction, task: Row, thread: str) -> None:
    before = "thread = ? and number < ?"
    [last] = tx.all(f"select max(number) as number from tasks where {before}", thread, task["number"])
    replacing = f"update tasks set replaced_by = ? where {before} and replaced_by is null"
    tx.execute(replacing, f"T-{task['number']}", thread, task["number"])
    tx.execute("update tasks set parent = ? where id = ?", f"T-{last['number']}", task["id"])
    tx.execute("update tasks set thread = ? where thread = ?", thread, task["thread"])


MIGRATIONS: Migrations = [
    [
        """create table tasks (
            number {serial},
            id text not null unique,
            status text not null,
            workspace text,
            candidates text not null,
            subject text not null,
            reference text,
            model text not null,
            profile_name text not null,
            profile text not null,
            skills text not null,
            created_at double precision not null,
            started_at double precision,
            deadline double precision,
            finished_at double precision,
            epoch integer not null default 0,
            attempts_used integer not null default 0,
            result text,
            reason text,
            arrival_key text,
            reuse_key text
        )""",
        "create index tasks_by_status on tasks (status, number)",
        "create index tasks_by_workspace on tasks (workspace, number)",
        "create index tasks_by_reuse_key on tasks (reuse_key) where reuse_key is not null",
        "create index tasks_by_arrival_key on tasks (arrival_key) where arrival_key is not null",
        """create table tickets (
            task_id text primary key references tasks (id) on delete cascade,
            ticket text not null
        )""",
        """create table events (
            task_id text not null references tasks (id) on delete cascade,
            seq integer not null,
            at double precision not null,
            event text not null,
            primary key (task_id, seq)
        )""",
        """create table packets (
            task_id text primary key references tasks (id) on delete cascade,
            packet text not null
        )""",
    ],
    [
        "alter table tasks add column parent text",
        "alter table tasks add column replaced_by text",
        "alter table tasks add column thread text",
        "alter table tasks add column requested_by text",
        "alter table tasks add column helpdesk_ticket text",
        "alter table tasks add column posts_note integer not null default 0",
        "update tasks set thread = id",
        "create index tasks_by_thread on tasks (thread, number)",
        "create index tasks_by_helpdesk_ticket on tasks (helpdesk_ticket) where helpdesk_ticket is not null",
        # What its thread adds to a ticket. It is kept apart, since it must not follow a ticket that is moved.
        "alter table tickets add column earlier text",
        """create table accepted_replies (
            task_id text primary key references tasks (id) on delete cascade,
            reply text not null
        )""",
        # What tells a ticket that is sent again from a new one.
        """create table arrivals (
            digest text not null,
            task_id text not null references tasks (id) on delete cascade,
            organization text,
            form text,
            primary key (digest, task_id)
        )""",
        "create index arrivals_by_task on arrivals (task_id)",
    ],
    [
        "alter table tasks add column not_before double precision",
        "create index tasks_by_start on tasks (workspace, not_before) where not_before is not null",
        "create index tasks_unfinished on tasks (workspace, number) where status in ('queued', 'running')",
        # The process that claimed a task last, and when each process last showed a sign of life.
        "alter table tasks add column holder text",
        "create table holders (name text primary key, seen_at double precision not null)",
        # Help desk tickets whose conversation is still to be fetched. `signals` counts their webhooks.
        """create table inbox (
            ticket text primary key,
            signals integer not null default 1,
            tries integer not null default 0,
            due double precision not null default 0,
            problem text
        )""",
        # A note's state is waiting, delivered, failed or public.
        """create table outbox (
            task_id text primary key references tasks (id) on delete cascade,
            state text not null default 'waiting',
            tries integer not null default 0,
            due double precision not null default 0,
            problem text
        )""",
        "create index outbox_by_state on outbox (state, due)",
        "create table pauses (name text primary key, why text not null, ends_at double precision)",
    ],
    # SQLite's planner passes the partial index over.
    ["drop index tasks_unfinished", "create index tasks_in_turn on tasks (status, workspace, number)"],
    [
        # One for each message that a customer sent, with the fields of `Identity`. It names its latest task.
        """create table messages (
            serial {serial},
            task_id text not null references tasks (id) on delete cascade,
            words text not null,
            conversation text,
            subject text,
            sender text,
            repeats integer not null,
            organization text,
            candidates text not null,
            has_id integer not null,
            batch text,
            place integer not null
        )""",
        "create index messages_by_task on messages (task_id)",
        "create index messages_by_words on messages (words)",
        "create index messages_by_conversation on messages (conversation)",
        # When another process may take the task: its holder's lease has run out, or a pause is over.
        "alter table tasks add column free_at double precision not null default 0",
        "alter table tasks add column dismissed integer not null default 0",
        "alter table tasks add column waits_for text",
        "alter table tasks add column retries integer not null default 0",
        "alter table tasks add column tokens bigint not null default 0",
        "create index tasks_that_wait on tasks (status, free_at) where waits_for is not null",
        "create index tasks_that_are_current on tasks (thread, replaced_by)",
        "create index tasks_by_started_at on tasks (started_at)",
        "drop index tasks_in_turn",
        "create index tasks_in_turn on tasks (status, workspace, free_at, number)",
        "drop index tasks_by_reuse_key",
        "drop index tasks_by_arrival_key",
        _drop_old_queues,
        _identify_stored_tickets,
        # Reports that the audit log does not have yet.
        """create table trail (
            number {serial},
            workspace text,
            at double precision not null,
            act text not null,
            due double precision not null default 0
        )""",
        "create table trail_origin (id text primary key)",
        # `tasks` and `misfiled` are lists of ids.
        """create table purges (
            workspace text,
            cutoff double precision,
            asked_at double precision not null,
            tasks text not null,
            misfiled text not null
        )""",
        lambda tx: trail.note(tx, *trail.packet_acts(tx)),
        # A task may have two notes: one about its wait, and one with its result.
        """create table notes_to_post (
            task_id text not null references tasks (id) on delete cascade,
            about text not null default 'result',
            state text not null default 'waiting',
            tries integer not null default 0,
            due double precision not null default 0,
            problem text,
            failing_since double precision,
            primary key (task_id, about)
        )""",
        """insert into notes_to_post (task_id, state, tries, due, problem)
            select task_id, state, tries, due, problem from outbox""",
        "drop table outbox",
        "alter table notes_to_post rename to outbox",
        "create index outbox_by_state on outbox (state, due)",
        "alter table inbox add column failing_since double precision",
        """create table polls (
            kind text primary key,
            began_at double precision not null,
            polled_at double precision not null,
            problem text
        )""",
        "create table passed_over (ticket text primary key, why text not null, at double precision not null)",
        # Replies and notes from a help desk that cannot be read, kept for the customer's next message.
        """create table staff_messages (
            serial {serial},
            task_id text not null references tasks (id) on delete cascade,
            role text not null,
            text text not null
        )""",
        "create index staff_messages_by_task on staff_messages (task_id)",
    ],
]
