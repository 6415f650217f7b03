"""Which workspace's task comes next. They take turns, so a thousand of one never stand before another's one."""

from collections import deque

from inbounds_client.tasks.leases import Queue
from inbounds_common.database import Transaction

_AFTER = "select min(workspace) from tasks where status = ? and workspace >"
# It hops along an index, where `select distinct` would read every waiting task.
_WAITING_AFTER = f"""with recursive waiting (workspace) as (
        {_AFTER} ?
        union all
        select ({_AFTER} waiting.workspace) from waiting where workspace is not null
    ) select workspace from waiting where workspace is not null limit ?"""
_SPARE = 8  # more are asked than there is room for, since some have nothing that is due


class Turns:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._last = ""

    def take(self, tx: Transaction, most: int, but: str | None = None) -> list[str]:
        waiting = deque(name for name in self._next(tx, most + _SPARE) if name != but)
        taken: list[str] = []
        while waiting and len(taken) < most:
            share = max(1, (most - len(taken)) // len(waiting))
            self._last = waiting.popleft()
            given = self._queue.take(tx, self._last, share)
            taken += given
            if len(given) == share:
                waiting.append(self._last)
        return taken

    def _next(self, tx: Transaction, most: int) -> list[str]:
        found = _waiting(tx, self._last, most)
        if self._last and len(found) < most:
            found += _waiting(tx, "", most - len(found))
        return list(dict.fromkeys(found))


def _waiting(tx: Transaction, after: str, most: int) -> list[str]:
    """A running task is in the queue too if it was put off, as when the server was lost."""
    both = f"select * from ({_WAITING_AFTER}) as queued union select * from ({_WAITING_AFTER}) as running"
    values = [value for status in ("queued", "running") for value in (status, after, status, most)]
    return [row["workspace"] for row in tx.all(f"{both} order by workspace limit ?", *values, most)]


def only_workspace(tx: Transaction, task_ids: list[str]) -> str | None:
    """The workspace that all these tasks are in, if there is one."""
    marks = ", ".join("?" * len(task_ids)) or "null"
    rows = tx.all(f"select distinct workspace from tasks where id in ({marks})", *task_ids)
    return rows[0]["workspace"] if len(rows) == 1 else None
