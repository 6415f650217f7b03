"""Make a restored ledger safe, so that what happened after its backup does not happen twice."""

from inbounds_client.runtime.task import end_without_running
from inbounds_client.state import ledger, trail
from inbounds_client.state.handoffs import Reason
from inbounds_common.contract.grants import Act
from inbounds_common.database import Transaction
from inbounds_common.times import from_iso

# Where nothing tells how many numbers were given out after the backup, more are skipped than could have been.
SKIPPED, SKIPPED_A_SECOND = 100_000, 10


def newest_task(tx: Transaction) -> str | None:
    newest = tx.one("select id from tasks order by number desc limit 1")
    return str(newest["id"]) if newest else None


def last_number(tx: Transaction) -> int:
    """Return the last task number given out, even if that task was purged. SQLite only."""
    last = tx.one("select seq from sqlite_sequence where name = 'tasks'")
    return int(last["seq"]) if last else 0


def make_safe(tx: Transaction, used_up_to: int, *, is_certain: bool, taken_at: str) -> tuple[int, str]:
    """Hand off the unfinished tasks. Return their count, and the name of the next task.

    `used_up_to` is from the store that was replaced. It is certain if that store went on from this backup.
    """
    trail.note(tx, Act(event="task.restore", detail={"taken_at": taken_at}))
    unfinished = ledger.unfinished(tx)
    for task in unfinished:
        end_without_running(tx, task, Reason.RESTORED)
    # A note that has been tried is looked for before it is posted, and these may have been posted since.
    tx.execute("update outbox set tries = tries + 1 where state = 'waiting'")
    if "desk_logins" in tx.tables():  # some may have been ended since
        tx.execute("delete from desk_logins")
    skipped = 0 if is_certain else SKIPPED + round(SKIPPED_A_SECOND * max(0, tx.now() - from_iso(taken_at)))
    last = max(used_up_to, last_number(tx) + skipped)
    tx.execute("delete from sqlite_sequence where name = 'tasks'")
    tx.execute("insert into sqlite_sequence (name, seq) values ('tasks', ?)", last)
    return len(unfinished), f"T-{last + 1}"


def set_purged_workspace(tx: Transaction, task_ids: list[str], workspace: str | None) -> None:
    """Give tasks the workspace under which they were purged, since the backup may be from before a move."""
    tx.execute_many("update tasks set workspace = ? where id = ?", [(workspace, id) for id in task_ids])
