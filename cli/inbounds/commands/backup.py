"""`inbounds backup`, `restore` and `storage copy`: the commands that copy the SQLite stores."""

from pathlib import Path

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import plain, print_json, print_table, tell


@click.command()
@click.argument("target", type=click.Path(path_type=Path))
@json_option
@config_option
def backup(target: Path, as_json: bool) -> None:
    """Save the SQLite stores to TARGET: a .zip file, or a folder, which is created if missing. They may be in use.

    The copy is verified, and holds an audit checkpoint. It also holds customers' data, out of reach of `purge`.
    """
    from inbounds.admin.backup import back_up

    path, manifest = back_up(current_config(), target)
    if as_json:
        print_json({"file": str(path), **manifest.model_dump(mode="json")})
    else:
        click.echo(plain(f"Saved and checked {path}. It holds these stores: {', '.join(manifest.stores)}."))
    if manifest.first_bad_row is not None:
        raise click.ClickException(
            f"The backup is saved, but the audit log fails at row {manifest.first_bad_row}. Run `audit verify`."
        )


@click.command()
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--keep-keys", is_flag=True, help="Keep the backup's keys, although nothing shows which were revoked."
)
@json_option
@config_option
def restore(source: Path, keep_keys: bool, as_json: bool) -> None:
    """Put the backup SOURCE in place of the SQLite stores. Stop everything that uses them first.

    Its open grants are closed, its unfinished tasks are handed off, and no task number is given out again.
    Later revocations and purges are applied again. If the replaced store cannot tell of them, all keys are revoked.
    The files that it replaces are moved aside, not deleted.
    """
    from inbounds.admin.backup import restore_from

    done = restore_from(current_config(), source, local_user(), keep_keys=keep_keys)
    if as_json:
        print_json(done.model_dump(mode="json"))
        return
    click.echo(f"Restored the backup of {done.taken_at}.")
    if done.next_task:
        click.echo(f"Unfinished tasks handed off: {done.tasks_ended:,}. The next task is {done.next_task}.")
    click.echo(f"Purges applied again: {done.purges_repeated:,}.")
    if done.keys_revoked_again is not None:
        click.echo(f"Keys revoked again: {done.keys_revoked_again:,}.")
    elif "server" in done.stores:
        tell("The replaced store is lost or is another's, so nothing shows what was revoked or purged since.")
        tell("Repeat any revocations and purges before you serve.")
    if done.keys_turned_off:
        tell(
            f"Keys turned off: {done.keys_turned_off:,}. Create new ones, or restore again with --keep-keys."
        )
    if done.replaced:
        tell(f"The files that it replaced are in {done.replaced}. Delete them when you no longer need them.")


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

    copied = copy_to_postgres(current_config().storage, tell)
    if as_json:
        print_json(copied)
        return
    rows = [(store, name, f"{count:,}") for store, tables in copied.items() for name, count in tables.items()]
    print_table(["store", "table", "rows"], rows)
    tell("Copied. The SQLite files still hold customers' data, so `purge` fails until they are gone.")
    tell("Delete them once `inbounds audit verify` and `inbounds doctor` pass.")
