"""The server's tables: keys, grants, the results kept for drafts, and the audit log."""

from inbounds_common.database import Database
from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage

MIGRATIONS = [
    [
        """create table keys (
            id text primary key,
            digest text not null unique,
            kind text not null,
            name text not null,
            workspaces text not null,
            attempts integer,
            seconds double precision,
            grant_id text,
            created_at double precision not null,
            revoked_at double precision
        )""",
        "create index keys_by_name on keys (kind, name)",
        """create table grants (
            number {serial},
            id text not null unique,
            kind text not null,
            holder text,
            workspace text not null,
            ticket text,
            audience text not null,
            code_digest text,
            opened_by text not null,
            opened_with text,
            opened_at double precision not null,
            attempts integer not null,
            seconds double precision not null,
            used integer not null,
            deadline double precision,
            lapses_at double precision,
            standing text not null
        )""",
        "create index grants_by_holder on grants (kind, holder, number)",
        "create index grants_by_workspace on grants (workspace, number)",
        # No other index: each would cost every call two more page writes, to speed up a rare `audit log`.
        """create table audit (
            seq bigint not null primary key,
            at text not null,
            event text not null,
            who text,
            workspace text,
            grant_id text,
            transport text,
            tool text,
            decision text,
            reason text,
            outcome text,
            result_digest text,
            detail text not null,
            content_digest text not null,
            ticket text,
            arguments text,
            salt text,
            hash text not null
        )""",
    ],
    ["alter table keys add column issued_with text"],
    [
        "alter table keys add column expires_at double precision",
        "alter table keys add column used_at double precision",
        "create table leavers (name text primary key, left_at double precision not null)",
        "alter table grants add column drafts integer not null default 0",
        "alter table grants add column submissions integer not null default 0",
        "alter table grants add column ticket_text text",
        "update grants set drafts = 1 where kind = 'seat'",
        """create table kept_calls (
            number {serial},
            grant_id text not null,
            workspace text not null,
            at double precision not null,
            evidence text,
            call text not null
        )""",
        "create index kept_calls_by_grant on kept_calls (grant_id, number)",
        "create index kept_calls_by_time on kept_calls (at)",
    ],
    [
        """create table audit_waiting (
            number {serial},
            at text not null,
            event text not null,
            who text,
            workspace text,
            grant_id text,
            transport text,
            tool text,
            decision text,
            reason text,
            outcome text,
            result_digest text,
            detail text not null,
            content_digest text not null,
            ticket text,
            arguments text,
            salt text
        )""",
    ],
    ["alter table grants add column ticket_sender text"],
    [
        # Apart from `expires_at`, which a rotation brings forward.
        "alter table keys add column lifetime double precision",
        "update keys set lifetime = expires_at - created_at",
    ],
]


def open_store(storage: Storage, *, create: bool = True) -> Database:
    db = open_database(storage, "server", create=create)
    db.migrate("server", MIGRATIONS)
    return db
