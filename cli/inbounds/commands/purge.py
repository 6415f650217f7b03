"""`inbounds purge` erases customers' data by age or by workspace."""

import sys
import time
from typing import TYPE_CHECKING

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import plain, print_json, tell
from inbounds_common.text import count_of, did_you_mean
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
@click.option(
    "--vacuum/--no-vacuum", default=True, help="Rewrite the stores' files, as calls wait. Default: yes."
)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@config_option
def purge(before: float | None, workspace: str | None, vacuum: bool, yes: bool, as_json: bool) -> None:
    """Remove tickets, evidence and arguments for good, by age, workspace or both.

    With --workspace alone, its private skills and indexed private pages go too.
    The audit log keeps who did what and when, and still verifies.
    It exits 1 and names what is left, if anything is. With [server], it needs an operator key for '*'.
    """
    from inbounds.admin import purge as both_sides
    from inbounds.admin.trail import deliver_waiting
    from inbounds_common.contract.grants import PurgeRequest
    from inbounds_common.contract.tools import check_label

    if before is None and workspace is None:
        raise click.UsageError("Give --older-than, --workspace or both.")
    if workspace is not None:
        check_label(workspace)
    config, who = current_config(), local_user()
    preview = both_sides.purge(config, who, PurgeRequest(workspace=workspace, before=before, preview=True))
    if workspace and workspace not in preview.known_workspaces:
        hint = did_you_mean(workspace, preview.known_workspaces)
        unknown = f"No such workspace is known here: {workspace}. Nothing was removed.{hint}"
        raise click.ClickException(plain("\n".join([unknown, *preview.left])))
    if not yes:
        _confirm(preview)
    removed = both_sides.purge(config, who, PurgeRequest(workspace=workspace, before=before, rewrite=vacuum))
    if not vacuum:
        removed.left.append(
            "Old copies may be left inside the stores' files. Purge again without --no-vacuum."
        )
    deliver_waiting(config)
    if as_json:
        print_json(_as_json(removed))
    else:
        click.echo(f"Removed {_in_words(removed)}.")
    if removed.server and removed.server.pages:
        tell(
            "Syncs now leave its private pages out. The folder or site that they came from is yours to delete."
        )
    if config.storage.url or config.storage.runtime_url:
        tell("PostgreSQL's write-ahead log, its archives and your backups are beyond a purge.")
    if removed.left:
        raise click.ClickException(plain("\n".join(removed.left)))


def _as_json(removed: "Removed") -> dict[str, object]:
    server = removed.server
    return {
        "runtime": vars(removed.runtime),
        "server": server and {"audit_rows": server.audit_rows, "grants": server.grants},
        **{name: getattr(server, name, 0) for name in ("skills", "pages", "kept_calls")},
        "undone": removed.left,
    }


def _confirm(removed: "Removed") -> None:
    tell(f"This would remove {_in_words(removed)}. It cannot be undone.")
    if not sys.stdin.isatty():
        raise click.ClickException("Nothing was removed. Add --yes to go ahead.")
    click.confirm("Go ahead?", abort=True, err=True)


def _in_words(removed: "Removed") -> str:
    parts = [f"{count_of(removed.runtime.tasks, 'task')} ({removed.runtime.unfinished:,} unfinished)"]
    if server := removed.server:
        others = {
            "kept result": server.kept_calls,
            "private skill": server.skills,
            "private page": server.pages,
        }
        parts += [count_of(count, noun) for noun, count in others.items() if count]
        rows = f"{count_of(server.audit_rows, 'audit row')} and {count_of(server.grants, 'grant')}"
        parts.append(f"and the tickets and arguments of {rows}")
    return ", ".join(parts)
