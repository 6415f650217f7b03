"""Deleting tasks, finished or not. Every table that holds a task's data follows its row by cascade.

A task that may be running at this moment is left, since its sandbox could save files after the purge.
So are the tasks that the next purge needs in order to find it: those of its thread, or from before a move.
"""

import json
import math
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
_PURGED_PROMPT = UserMessage(text="(This prompt quoted earlier messages, which were purged.)")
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


def purge(db: Database, discard_work: Callable[[str], None], request: PurgeRequest) -> Deleted:
    """Delete the tasks that the request names. If it is cut short, running it again does the rest."""
    _remember(db, request, chosen := _choose(db, request))
    tasks = unfinished = 0
    while idle := [task for task in chosen if not task["stays"]]:
        chosen_ids = {task["id"] for task in chosen}
        for batch in (idle[start : start + BATCH] for start in range(0, len(idle), BATCH)):
            for task_id in (ids := [task["id"] for task in batch]):
                discard_work(task_id)  # first, since only the task's row leads to its files
            with db.writing("purge") as tx:
                locked_at = monotonic()
                # A worker may have claimed one meanwhile.
                delete = f"delete from tasks where {_among(ids)} and not {_in_use(request)}"
                not_done = tx.execute(f"{delete} and status != 'done'", *ids, tx.now())
                tasks += not_done + tx.execute(delete, *ids, tx.now())
                unfinished += not_done
                for thread in {task["thread"] for task in batch}:
                    _forget_history(tx, thread, but=chosen_ids)
            sleep(monotonic() - locked_at)  # leaves running tasks their turn
        chosen = _choose(db, request)
    return Deleted(tasks, unfinished, left_running=len(chosen))


def preview(db: Database, request: PurgeRequest) -> Deleted:
    chosen = _choose(db, request)
    idle = [task for task in chosen if not task["stays"]]
    return Deleted(len(idle), sum(task["status"] != "done" for task in idle), len(chosen) - len(idle))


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


def _remember(db: Database, request: PurgeRequest, chosen: list[Row]) -> None:
    """A backup may hold these tasks from before they were assigned or moved, so a restore needs their ids."""
    rows = chosen if request.workspace else []
    tasks = [row["id"] for row in rows]
    moved = [row["id"] for row in rows if row["workspace"] != request.workspace]
    terms = {"workspace": request.workspace, "cutoff": request.before, "asked_at": request.asked_at}
    with db.writing(LOCK) as tx:  # so that a seat's task is either stored before this, or sees it
        tx.insert("purges", {**terms, "tasks": json.dumps(tasks), "misfiled": json.dumps(moved)})


def _forget_history(tx: Transaction, thread: str, but: set[str]) -> None:
    """Take the earlier messages out of the thread's later tasks, and out of the prompts that quoted them."""
    for task_id in {row["id"] for row in tx.all("select id from tasks where thread = ?", thread)} - but:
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
                blank = event.model_copy(update={"message": _PURGED_PROMPT}).model_dump_json()
                tx.execute("update events set event = ? where task_id = ? and seq = ?", blank, task_id, seq)
        if "desk_cards" in tx.tables():  # the desk makes its search card again
            tx.execute("delete from desk_cards where task_id = ?", task_id)


def _moved_here(db: Database, workspace: str) -> list[Row]:
    with db.reading() as tx:
        return tx.all(_MOVED_HERE, workspace, tx.now(), workspace)


def _choose(db: Database, request: PurgeRequest) -> list[Row]:
    """The tasks that the request names, the oldest first, and whether each `stays` for now."""
    moved = _moved_here(db, request.workspace) if request.workspace else []
    earlier, links = [task["id"] for task in moved], {task["link"] for task in moved if task["running"]}
    kept = links.union(task["id"] for task in moved if task["link"] in links)
    owned = f"(workspace = ? or {_among(earlier)})" if request.workspace else "true"
    sql = f"""select id, thread, workspace, status, {_in_use(request)} as stays from tasks
        where created_at < ? and {owned} order by number"""
    before = math.inf if request.before is None else request.before
    with db.reading() as tx:
        rows = tx.all(sql, tx.now(), before, *filter(None, [request.workspace]), *earlier)
    return [{**row, "stays": row["stays"] or row["id"] in kept} for row in rows]


def _in_use(request: PurgeRequest) -> str:
    """A condition whose one value is the time. A purge by age leaves a running task its thread's history."""
    by_age = request.before is not None or request.workspace is None
    return f"(thread in (select thread from tasks where {_RUNNING}))" if by_age else _RUNNING


def _among(ids: list[str]) -> str:
    return f"id in ({', '.join('?' * len(ids))})" if ids else "false"  # `in ()` is not SQL
