import re
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import plain, print_json, tell

if TYPE_CHECKING:
    from inbounds.admin.purge import Removed
    from inbounds_common.database.sqlite import Sqlite

QUICK_TO_REWRITE = 100 * 2**20  # bytes
PATIENCE = 10  # seconds


def _cutoff(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (days := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:d|days?)?", text.strip().lower())):
        raise click.BadParameter("write a number of days, such as 90")
    return max(0, time.time() - float(days[1]) * 86400)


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
    from inbounds.admin.purge import Erasing
    from inbounds_common.contract.tools import check_label
    from inbounds_common.database.sqlite import Sqlite
    from inbounds_server.core.audit_log import Actor

    if before is None and workspace is None:
        raise click.UsageError("Give --older-than, --workspace or both.")
    if workspace is not None:
        check_label(workspace)
    config = current_config()
    with ExitStack() as stack:
        erasing = Erasing(stack, config, workspace, before)
        files = [db for db in erasing.stores if isinstance(db, Sqlite)]
        if config.server:
            tell(
                f"This purges the runtime's side only. Run it on {config.server.url} too, for the audit log."
            )
        if unknown := erasing.unknown_workspace():
            # A ledger forgets a purged workspace altogether, so this may be a second try at a rewrite.
            undone = [
                why for db in files if config.server and yes and (why := _scrub(db, whatever_its_size=vacuum))
            ]
            raise click.ClickException(plain("\n".join([unknown, *undone])))
        if not yes:
            _confirm(erasing.preview())
        removed = erasing.erase(Actor(local_user(), "local"))
        undone = [why for db in files if (why := _scrub(db, whatever_its_size=vacuum))]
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


def _scrub(db: "Sqlite", *, whatever_its_size: bool) -> str | None:
    """Take old copies of what was removed out of a SQLite file. Returns what is left to do, if anything.

    Its write-ahead log holds whole old pages. And though `secure_delete` zeroes a row, it misses the
    copies that SQLite left behind when it moved that row between pages; only a rewrite removes those.
    """
    path = db.path
    rewrite = whatever_its_size or path.stat().st_size <= QUICK_TO_REWRITE
    try:
        with closing(sqlite3.connect(path, timeout=0.1, isolation_level=None)) as file:
            if rewrite:
                with db.writers_lock():
                    file.execute("vacuum")
            give_up_at = time.monotonic() + PATIENCE
            while True:
                with db.writers_lock():
                    is_busy = file.execute("pragma wal_checkpoint(truncate)").fetchone()[0]
                if not is_busy:
                    break
                if time.monotonic() > give_up_at:
                    return f"A long read keeps old pages in {path}-wal. Purge again when it ends."
                time.sleep(0.1)
    except (sqlite3.Error, OSError) as error:
        return f"Old copies may be left in {path} ({error}). Purge again once that is mended."
    if not rewrite:
        tell(f"{path} is too large to rewrite unasked, so stray copies may be left in it. See --vacuum.")
    return None
