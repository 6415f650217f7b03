"""Deleting tasks, finished or not. Every table that holds a task's data follows its row by cascade.

A task that may be running at this moment is left, since its sandbox could save files after the purge.
So are the tasks that the next purge needs in order to find it: those of its thread, or from before a move.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic, sleep

from pydantic_core import to_json

from inbounds_client.state import ledger
from inbounds_client.state.events import Asked
from inbounds_client.state.messages import UserMessage
from inbounds_client.tasks.threads import LOCK
from inbounds_common.contract.grants import PurgeRequest
from inbounds_common.database import Database, Row, Transaction

BATCH = 50
_PURGED_PROMPT = "(This prompt quoted earlier messages, which were purged.)"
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
    by_age: bool

    @property
    def left(self) -> str:
        """A condition, whose values are the time and `kept`."""
        running = f"thread in (select thread from tasks where {_RUNNING})" if self.by_age else _RUNNING
        return f"({running} or {_among(self.kept)})"


def purge(db: Database, discard_work: Callable[[str], None], request: PurgeRequest) -> Deleted:
    """Delete the tasks that the request names. If it is cut short, running it again does the rest."""
    choice = _choose(db, request)
    _remember(db, request, choice)
    tasks = unfinished = last = 0
    while True:
        with db.reading() as tx:
            idle, idle_values = (
                f"{choice.chosen} and not {choice.left}",
                [*choice.values, tx.now(), *choice.kept],
            )
            search = f"select number, id, thread from tasks where number > ? and {idle} order by number limit {BATCH}"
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
            for thread in {task["thread"] for task in found}:
                _forget_history(tx, thread, choice)
        sleep(monotonic() - locked_at)  # leaves running tasks their turn


def preview(db: Database, request: PurgeRequest) -> Deleted:
    return _count(db, _choose(db, request))


def was_purged(tx: Transaction, workspace: str | None, at: float) -> bool:
    """Whether a purge has covered what this workspace had at that time, so that it must not be fetched again."""
    sql = "select 1 from purges where coalesce(workspace, ?) = ? and coalesce(cutoff, asked_at) > ? limit 1"
    return tx.one(sql, workspace or "", workspace or "", at) is not None


def recorded_purges(tx: Transaction) -> list[tuple[PurgeRequest, list[str]]]:
    """Each with the tasks that it took for its workspace's."""
    return [
        (
            PurgeRequest(workspace=r["workspace"], before=r["cutoff"], asked_at=r["asked_at"]),
            json.loads(r["tasks"]),
        )
        for r in (tx.all("select * from purges") if "purges" in tx.tables() else [])
    ]


def unassigned(db: Database, request: PurgeRequest) -> tuple[list[str], list[str]]:
    """The names of the tasks that might belong to the request's workspace, and of those with no candidate at all."""
    if request.workspace is None:
        return [], []
    with db.reading() as tx:
        rows = tx.all("select * from tasks where workspace is null order by number")
    tasks = [
        ledger.task_row(row) for row in rows if request.before is None or row["created_at"] < request.before
    ]
    possible = [task.name for task in tasks if request.workspace in task.candidates]
    return possible, [task.name for task in tasks if not task.candidates]


def misfiled(db: Database, workspace: str) -> list[str]:
    """The tasks that ran one of its tickets under another workspace before a move, even if they were purged."""
    with db.reading() as tx:
        earlier = tx.all("select misfiled from purges where workspace = ?", workspace)
    moved = {task["id"] for task in _moved_here(db, workspace)}
    return sorted(moved.union(*(json.loads(row["misfiled"]) for row in earlier)))


def known_workspaces(db: Database) -> set[str]:
    with db.reading() as tx:
        named = tx.all("select workspace from tasks union select workspace from purges")
        guessed = tx.all("select distinct candidates from tasks where workspace is null")
    known = {row["workspace"] for row in named if row["workspace"]}
    return known.union(*(json.loads(row["candidates"]) for row in guessed))


def _remember(db: Database, request: PurgeRequest, choice: _Choice) -> None:
    """A backup may hold these tasks from before they were assigned or moved, so a restore needs their ids."""
    tasks, moved = [], []
    if request.workspace:
        with db.reading() as tx:
            rows = tx.all(f"select id, workspace from tasks where {choice.chosen}", *choice.values)
        tasks = [row["id"] for row in rows]
        moved = [row["id"] for row in rows if row["workspace"] != request.workspace]
    terms = {"workspace": request.workspace, "cutoff": request.before, "asked_at": request.asked_at}
    with db.writing(LOCK) as tx:  # so that a seat's task is either stored before this, or sees it
        tx.insert("purges", {**terms, "tasks": json.dumps(tasks), "misfiled": json.dumps(moved)})


def _forget_history(tx: Transaction, thread: str, choice: _Choice) -> None:
    """Take the earlier messages out of the thread's later tasks, and out of the prompts that quoted them."""
    later = f"select id from tasks where thread = ? and not ({choice.chosen})"
    for task_id in (row["id"] for row in tx.all(later, thread, *choice.values)):
        task = ledger.find(tx, task_id)
        ticket = ledger.ticket_of(tx, task, alone=True).model_copy(update={"history": ""})
        sql = "update tickets set ticket = ?, earlier = null where task_id = ?"
        tx.execute(sql, ticket.model_dump_json(), task_id)
        for row in tx.all("select packet from packets where task_id = ?", task_id):
            packet = json.loads(row["packet"])
            packet["ticket"] |= {"history": "", "earlier_findings": []}
            tx.execute("update packets set packet = ? where task_id = ?", to_json(packet).decode(), task_id)
        for seq, (_, event) in enumerate(ledger.events_of(tx, task)):
            if isinstance(event, Asked) and event.fresh:
                blank = event.model_copy(
                    update={"message": UserMessage(text=_PURGED_PROMPT)}
                ).model_dump_json()
                tx.execute("update events set event = ? where task_id = ? and seq = ?", blank, task_id, seq)
        if "desk_cards" in tx.tables():  # the desk makes its search card again
            tx.execute("delete from desk_cards where task_id = ?", task_id)


def _moved_here(db: Database, workspace: str) -> list[Row]:
    with db.reading() as tx:
        return tx.all(_MOVED_HERE, workspace, tx.now(), workspace)


def _choose(db: Database, request: PurgeRequest) -> _Choice:
    workspace, before = request.workspace, request.before
    condition, values = ("true", []) if before is None else ("created_at < ?", [before])
    if workspace is None:
        return _Choice(condition, [*values], [], by_age=True)
    moved = _moved_here(db, workspace)
    earlier, links = [task["id"] for task in moved], {task["link"] for task in moved if task["running"]}
    kept = [*links, *(task["id"] for task in moved if task["link"] in links)]
    return _Choice(
        f"{condition} and (workspace = ? or {_among(earlier)})",
        [*values, workspace, *earlier],
        kept,
        before is not None,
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
