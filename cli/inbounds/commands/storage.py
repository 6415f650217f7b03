"""`inbounds storage` moves a deployment's data to PostgreSQL."""

import click

from inbounds.options import config_option, current_config, json_option


@click.group()
def storage() -> None:
    """Move a deployment's data."""


@storage.command()
@json_option
@config_option
def copy(as_json: bool) -> None:
    """Copy the SQLite files in the data folder to the empty PostgreSQL that [storage] names.

    Stop every process that uses the files first. They are left as they are.
    """
    from inbounds.admin.backup import copy_to_postgres
    from inbounds.output.terminal import print_json, print_table, tell

    copied = copy_to_postgres(current_config().storage, tell)
    if as_json:
        print_json(copied)
        return
    rows = [(store, name, f"{count:,}") for store, tables in copied.items() for name, count in tables.items()]
    print_table(["store", "table", "rows"], rows)
    tell("Copied. The SQLite files still hold customers' data, so `purge` fails until they are gone.")
    tell("Delete them once `inbounds audit verify` and `inbounds doctor` pass.")
