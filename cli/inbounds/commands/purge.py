"""The `purge` command."""

import sys
import time
from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import plain, print_json, tell
from inbounds_common.times import seconds_in

if TYPE_CHECKING:
    from inbounds.admin.purge import Removed


def _cutoff(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        if text.strip().lower().endswith("m"):  # `6m` may mean months, and would erase all but six minutes
            raise ValueError
        return max(0, time.time() - seconds_in(text))
    except ValueError:
        raise click.BadParameter("write a number of days, such as 90") from None


@click.command()
@click.option(
    "--older-than", "before", metavar="DAYS", callback=_cutoff, help="Only what is older than this."
)
@click.option("--workspace", help="Only this workspace's.")
@click.option("--vacuum", is_flag=True, help="Rewrite even a SQLite file over 100 MB. Calls wait meanwhile.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@config_option
def purge(before: float | None, workspace: str | None, vacuum: bool, yes: bool, as_json: bool) -> None:
    """Remove tickets, evidence and arguments for good, by age, workspace or both.

    With --workspace alone, its private skills and indexed private pages go too.
    The audit log keeps who did what and when, and still verifies.
    """
    from inbounds.admin.backup import REPLACED, UNFINISHED
    from inbounds.admin.purge import Erasure, scrub
    from inbounds_common.contract.tools import check_label
    from inbounds_common.database.sqlite import Sqlite
    from inbounds_server.core.audit_log import Actor

    if before is None and workspace is None:
        raise click.UsageError("Give --older-than, --workspace or both.")
    if workspace is not None:
        check_label(workspace)
    config = current_config()
    with ExitStack() as stack:
        erasure = Erasure(stack, config, workspace, before)
        files = [db for db in erasure.stores if isinstance(db, Sqlite)]
        if config.server:
            tell(
                f"This purges the runtime's side only. Run it on {config.server.url} too, for the audit log."
            )
        if unknown := erasure.unknown_workspace():
            # A ledger forgets a purged workspace altogether, so this may be a second try at a rewrite.
            undone = [
                why for db in files if config.server and yes and (why := scrub(db, whatever_its_size=vacuum))
            ]
            raise click.ClickException(plain("\n".join([unknown, *undone])))
        if not yes:
            _confirm(erasure.preview())
        removed = erasure.erase(Actor(local_user(), "local"))
        undone = [why for db in files if (why := scrub(db, whatever_its_size=vacuum))]
    if removed.runtime.left_running:
        undone.append(
            f"Tasks still running were left: {removed.runtime.left_running}. Purge again when they end."
        )
    for prefix in (REPLACED, UNFINISHED):
        undone += [
            f"{old} holds older copies of the stores. Delete it."
            for old in config.storage.path.glob(f"{prefix}*")
        ]
    if removed.pages:
        tell(
            "The next sync indexes those pages again, unless you remove their [[docs]] table from the config."
        )
    if as_json:
        report = asdict(removed)
        print_json({**report, "kept_calls": (report["server"] or {}).pop("kept_calls", 0), "undone": undone})
    else:
        click.echo(f"Removed {_in_words(removed)}.")
    if undone:
        raise click.ClickException(plain("\n".join(undone)))


def _confirm(removed: "Removed") -> None:
    tell(f"This would remove {_in_words(removed)}. It cannot be undone.")
    if not sys.stdin.isatty():
        raise click.ClickException("Nothing was removed. Add --yes to go ahead.")
    click.confirm("Go ahead?", abort=True, err=True)


def _in_words(removed: "Removed") -> str:
    tasks, erased = (
        f"{_some(removed.runtime.tasks, 'task')} ({removed.runtime.unfinished:,} unfinished)",
        removed.server,
    )
    others = {
        "kept result": erased.kept_calls if erased else 0,
        "private skill": removed.skills,
        "private page": removed.pages,
    }
    parts = [tasks, *(_some(count, noun) for noun, count in others.items() if count)]
    if erased:
        rows = f"{_some(erased.audit_rows, 'audit row')} and {_some(erased.grants, 'grant')}"
        parts.append(f"and the tickets and arguments of {rows}")
    return ", ".join(parts)


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
