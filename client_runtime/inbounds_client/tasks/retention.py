"""Deleting tasks, finished or not. Every table that holds a task's data follows its row by cascade.

A task that may be running at this moment is left, since its sandbox could save files after the purge.
If it is one whose ticket was moved, the tasks that lead to it are left too, so that the next purge finds it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic, sleep

from inbounds_common.database import Database, Row

BATCH = 50
_RUNNING = "(status = 'running' and coalesce(deadline, 0) > ?)"
_PARENT = "cast(substr(head.parent, 3) as bigint)"  # the number in its name
# Only a thread's first task can have a parent in another thread. `link` is the one in this workspace.
_MOVED_HERE = f"""with recursive earlier (link, thread) as (
        select head.id, was.thread from tasks head join tasks was on was.number = {_PARENT}
            where head.workspace = ? and head.thread = head.id
        union select link, was.thread from earlier join tasks head on head.id = earlier.thread
            join tasks was on was.number = {_PARENT}
    ) select id, link, {_RUNNING} as running from tasks join earlier using (thread) where workspace != ?"""


@dataclass(frozen=True)
class Deleted:
    tasks: int
    unfinished: int  # how many of those had no packet yet
    left_running: int


@dataclass(frozen=True)
class _Choice:
    chosen: str  # a condition, with its values
    values: list[object]
    kept: list[str]

    @property
    def left(self) -> str:
        """A condition, whose values are the time and `kept`."""
        return f"({_RUNNING} or {_among(self.kept)})"


def purge(
    db: Database, discard_work: Callable[[str], None], *, workspace: str | None, before: float | None
) -> Deleted:
    """Blocks. If it is cut short, running it again does the rest."""
    choice = _choose(db, workspace, before)
    tasks = unfinished = last = 0
    while True:
        with db.reading() as tx:
            idle, idle_values = (
                f"{choice.chosen} and not {choice.left}",
                [*choice.values, tx.now(), *choice.kept],
            )
            search = f"select number, id from tasks where number > ? and {idle} order by number limit {BATCH}"
            found = tx.all(search, last, *idle_values)
        if not found:
            return Deleted(tasks, unfinished, _count(db, choice).left_running)
        for task in found:  # first, since only the task's row leads to its files
            discard_work(task["id"])
        last = found[-1]["number"]
        with db.writing("purge") as tx:
            locked_at = monotonic()
            # The condition again, since a worker may have claimed one meanwhile.
            delete = f"delete from tasks where number in ({', '.join('?' * len(found))}) and {idle}"
            numbers = [task["number"] for task in found]
            not_done = tx.execute(f"{delete} and status != 'done'", *numbers, *idle_values)
            tasks += not_done + tx.execute(delete, *numbers, *idle_values)
            unfinished += not_done
        sleep(monotonic() - locked_at)  # leaves running tasks their turn


def preview(db: Database, *, workspace: str | None, before: float | None) -> Deleted:
    return _count(db, _choose(db, workspace, before))


def misfiled(db: Database, workspace: str) -> list[str]:
    """The threads' tasks that ran one of its tickets under another workspace, before the ticket was moved."""
    return list(dict.fromkeys(task["id"] for task in _moved_here(db, workspace)))


def known_workspaces(db: Database) -> set[str]:
    with db.reading() as tx:
        return {
            row["workspace"]
            for row in tx.all("select distinct workspace from tasks where workspace is not null")
        }


def _moved_here(db: Database, workspace: str) -> list[Row]:
    with db.reading() as tx:
        return tx.all(_MOVED_HERE, workspace, tx.now(), workspace)


def _choose(db: Database, workspace: str | None, before: float | None) -> _Choice:
    condition, values = ("true", []) if before is None else ("created_at < ?", [before])
    if workspace is None:
        return _Choice(condition, [*values], [])
    moved = _moved_here(db, workspace)
    earlier, links = [task["id"] for task in moved], {task["link"] for task in moved if task["running"]}
    kept = [*links, *(task["id"] for task in moved if task["link"] in links)]
    return _Choice(
        f"{condition} and (workspace = ? or {_among(earlier)})", [*values, workspace, *earlier], kept
    )


def _count(db: Database, choice: _Choice) -> Deleted:
    with db.reading() as tx:
        [counts] = tx.all(
            f"""select count(*) as chosen, count(case when stays then 1 end) as staying,
            count(case when not stays and finished_at is null then 1 end) as unfinished
            from (select finished_at, {choice.left} as stays from tasks where {choice.chosen}) as found""",
            tx.now(),
            *choice.kept,
            *choice.values,
        )
    return Deleted(counts["chosen"] - counts["staying"], counts["unfinished"], counts["staying"])


def _among(ids: list[str]) -> str:
    return f"id in ({', '.join('?' * len(ids))})" if ids else "false"  # `in ()` is not SQL
