"""Copy a SQLite store to PostgreSQL, whatever tables it has."""

import re
from graphlib import TopologicalSorter

import psycopg
import sqlite_utils

from inbounds_common.database.postgres import PostgresTransaction
from inbounds_common.database.sqlite import SqliteTransaction
from inbounds_common.errors import StoreError


def tables_with_rows(target: PostgresTransaction) -> list[str]:
    """Return the tables that hold data, and not those that a command has only created."""
    return [name for name in _own_tables(target) if target.one(f'select 1 from "{name}" limit 1')]


def copy_store(source: SqliteTransaction, target: PostgresTransaction) -> dict[str, int]:
    """Replace the target's tables with the source's, and return how many rows each has."""
    for name in _own_tables(target):
        target.execute(f'drop table "{name}" cascade')
    target.migrate("copy", [])  # only makes the table of migrations
    target.execute("delete from migrations")
    for row in source.all("select part, number from migrations"):
        target.insert("migrations", row)

    tables = {t.name: t for t in sqlite_utils.Database(source.connection, execute_plugins=False).tables}
    needs = {
        name: {key.other_table for key in tables[name].foreign_keys} - {name}
        for name in source.tables()
        if name != "migrations"
    }
    counts = {}
    for name in TopologicalSorter(needs).static_order():
        target.execute(_in_postgres_types(tables[name].schema))
        counts[name] = _copy_rows(source, target, name)
        _continue_numbering(source, target, name)
    for index in source.all("select sql from sqlite_master where type = 'index' and sql is not null"):
        target.execute(index["sql"])
    for name in counts:
        target.execute(f'analyze "{name}"')
    return counts


def _own_tables(target: PostgresTransaction) -> list[str]:
    return sorted(name for name in target.tables() if name != "migrations")


def _in_postgres_types(create: str) -> str:
    """Convert a `create table` from SQLite's column types to PostgreSQL's."""
    for kind, in_sqlite in SqliteTransaction.column_types.items():
        create = re.sub(rf"(?<=\w) +{in_sqlite}\b", f" {PostgresTransaction.column_types[kind]}", create)
    return create


def _copy_rows(source: SqliteTransaction, target: PostgresTransaction, name: str) -> int:
    cursor = target.connection.cursor()
    try:
        with cursor.copy(f'copy "{name}" from stdin') as copy:
            for row in source.connection.execute(f'select * from "{name}"'):
                copy.write_row(row)
    except psycopg.DataError as error:  # its text may quote a customer's
        cause = type(error).__name__ if error.sqlstate else "a NUL character"
        raise StoreError(f"The table {name} holds a value that PostgreSQL cannot store ({cause}).") from None
    return cursor.rowcount


def _continue_numbering(source: SqliteTransaction, target: PostgresTransaction, name: str) -> None:
    """Continue ids from the last one given out, not the last one kept: a purged T-17 must not come back."""
    identity = """select pg_get_serial_sequence(quote_ident(table_name), column_name) as sequence
        from information_schema.columns
        where table_schema = current_schema() and table_name = ? and is_identity = 'YES'"""
    for column in target.all(identity, name):
        if last := source.one("select seq from sqlite_sequence where name = ? and seq > 0", name):
            target.all("select setval(?, ?)", column["sequence"], last["seq"])
