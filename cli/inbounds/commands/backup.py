"""The `backup` and `restore` commands."""

from pathlib import Path

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import plain, print_json, tell


@click.command()
@click.argument("target", type=click.Path(path_type=Path))
@json_option
@config_option
def backup(target: Path, as_json: bool) -> None:
    """Save the SQLite stores to the zip file TARGET, or to a new one in that folder. They may be in use.

    The copy is verified, and holds an audit checkpoint. It also holds customers' data, out of reach of `purge`.
    """
    from inbounds.admin.backup import back_up

    path, manifest = back_up(current_config().storage, target)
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
@json_option
@config_option
def restore(source: Path, as_json: bool) -> None:
    """Put the backup SOURCE in place of the SQLite stores. Stop everything that uses them first.

    Its open grants are closed, its unfinished tasks are handed off, and no task number is given out again.
    The files that it replaces are moved aside, not deleted.
    """
    from inbounds.admin.backup import restore_from

    done = restore_from(current_config().storage, source, local_user())
    if as_json:
        print_json(done.model_dump(mode="json"))
        return
    click.echo(f"Restored the backup of {done.taken_at}.")
    if done.next_task:
        click.echo(f"Unfinished tasks handed off: {done.tasks_ended:,}. The next task is {done.next_task}.")
    if done.keys_revoked_again is not None:
        click.echo(f"Keys revoked again: {done.keys_revoked_again:,}.")
    elif "server" in done.stores:
        tell("Keys and people that were revoked after the backup work again. Revoke them before you serve.")
    tell("Anything that was purged after the backup is back. Purge it again.")
    if done.replaced:
        tell(f"The files that it replaced are in {done.replaced}. Delete them when you no longer need them.")
