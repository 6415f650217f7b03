"""Who has a task open. A page says so every few seconds, so one that was closed without a word soon lapses."""

from collections import defaultdict

from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Transaction

LAPSE_SECONDS = 30


def arrive(tx: Transaction, task: TaskRow, person: str) -> None:
    now = tx.now()
    tx.execute("delete from desk_presence where at < ?", now - LAPSE_SECONDS)
    sql = "insert into desk_presence values (?, ?, ?) on conflict (task_id, person) do update set at = excluded.at"
    tx.execute(sql, task.id, person, now)


def leave(tx: Transaction, task: TaskRow, person: str) -> None:
    tx.execute("delete from desk_presence where task_id = ? and person = ?", task.id, person)


def colleagues(tx: Transaction, person: str) -> dict[str, list[str]]:
    """Everybody else, by the id of the task that they have open."""
    found = defaultdict(list)
    sql = "select task_id, person from desk_presence where person != ? and at >= ? order by person"
    for row in tx.all(sql, person, tx.now() - LAPSE_SECONDS):
        found[row["task_id"]].append(row["person"])
    return dict(found)
