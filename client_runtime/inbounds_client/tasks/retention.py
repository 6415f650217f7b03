"""Delete tasks for a purge, and make a restored ledger safe, so that nothing comes back or happens twice.

Every table that holds a task's data follows its row by cascade. A ticket's tasks, from before and after
any move, go in one transaction, since one leads to the next. While one of them runs they all stay: its
sandbox could save files after the purge.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic, sleep

from pydantic_core import to_json

from inbounds_client.runtime.task import end_without_running
from inbounds_client.state import ledger, trail
from inbounds_client.state.events import Asked, UserMessage
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.tasks.threads import LOCK
from inbounds_common.contract.grants import Act, PurgeRequest
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.times import from_iso

BATCH = 50  # tickets
_PURGED_PROMPT = UserMessage(text="(This prompt quoted earlier messages, which were purged.)")
_RUNNING = "(status = 'running' and coalesce(deadline, 0) > ?)"
# Where nothing tells how many numbers were given out after the backup, more are skipped than could have been.
SKIPPED, SKIPPED_A_SECOND = 100_000, 10


@dataclass(frozen=True)
class Deleted:
    tasks: int = 0
    unfinished: int = 0  # how many of those had no packet yet
    left_running: int = 0


@dataclass
class _Ticket:
    old: list[Row] = field(default_factory=list)  # the tasks to delete
    newer: list[Row] = field(default_factory=list)  # the tasks that stay, and may quote them
    is_running: bool = False


def purge(db: Database, discard_work: Callable[[str], None], request: PurgeRequest) -> Deleted:
    """Delete the tasks that the request names. If it is cut short, running it again does the rest."""
    _remember(db, request)
    deleted: list[Row] = []
    while idle := [ticket for ticket in _choose(db, request) if not ticket.is_running]:
        for first in range(0, len(idle), BATCH):
            batch = idle[first : first + BATCH]
            for task in _old(batch):  # first, since only the task's row leads to its files
                discard_work(task["id"])
            with db.writing("purge") as tx:
                locked_at = monotonic()
                deleted += _delete(tx, batch)
            sleep(monotonic() - locked_at)  # leaves running tasks their turn
    return _counted(deleted, _old(_choose(db, request)))


def preview(db: Database, request: PurgeRequest) -> Deleted:
    tickets = _choose(db, request)
    idle = [ticket for ticket in tickets if not ticket.is_running]
    return _counted(_old(idle), _old([ticket for ticket in tickets if ticket.is_running]))


def was_purged(tx: Transaction, workspace: str | None, at: float) -> bool:
    """Whether a purge has covered what this workspace had at that time, so that it must not be fetched again."""
    sql = "select 1 from purges where coalesce(workspace, ?) = ? and coalesce(cutoff, asked_at) > ? limit 1"
    return tx.one(sql, workspace or "", workspace or "", at) is not None


def recorded_purges(tx: Transaction) -> list[tuple[PurgeRequest, list[str]]]:
    """Return the past purges, each with the tasks that it counted as its workspace's."""
    return [
        (
            PurgeRequest(workspace=r["workspace"], before=r["cutoff"], asked_at=r["asked_at"]),
            json.loads(r["tasks"]),
        )
        for r in (tx.all("select * from purges") if "purges" in tx.tables() else [])
    ]


def unassigned(db: Database, request: PurgeRequest) -> list[str]:
    """Name the tasks that have no workspace yet, and so could belong to the one that is purged."""
    with db.reading() as tx:
        rows = tx.all("select * from tasks where workspace is null order by number")
    tasks = [ledger.task_row(row) for row in rows if request.workspace and _is_old(row, request)]
    return [task.name for task in tasks if request.workspace in task.candidates or not task.candidates]


def unknown_to_server(db: Database, request: PurgeRequest) -> list[str]:
    """Return the ids of tasks whose grants the server's purge would miss: reruns, and those before a move."""
    with db.reading() as tx:
        earlier = tx.all("select misfiled from purges where workspace = ?", request.workspace)
    tasks = _old(_choose(db, request))
    missed = {task["id"] for task in tasks if not (_is_theirs(task, request) and _is_old(task, request))}
    return sorted(missed.union(*(json.loads(row["misfiled"]) for row in earlier)))


def known_workspaces(db: Database) -> set[str]:
    with db.reading() as tx:
        named = tx.all("select workspace from tasks union select workspace from purges")
        guessed = tx.all("select distinct candidates from tasks where workspace is null")
    known = {row["workspace"] for row in named if row["workspace"]}
    return known.union(*(json.loads(row["candidates"]) for row in guessed))


def _choose(db: Database, request: PurgeRequest) -> list[_Ticket]:
    """Choose the tickets to purge, by their latest workspace and the age of their message."""
    with db.reading() as tx:
        columns = f"number, id, workspace, thread, parent, created_at, finished_at, {_RUNNING} as running"
        tasks = {
            f"T-{row['number']}": row for row in tx.all(f"select {columns} from tasks order by 1", tx.now())
        }
        links = [(task, tasks[task["parent"]]) for task in tasks.values() if task["parent"] in tasks]
        old = {task["id"] for task in tasks.values() if _is_old(task, request)}
        first_thread = {task["thread"]: task["thread"] for task in tasks.values()}
        for task, parent in links:
            first_thread[task["thread"]] = first_thread[parent["thread"]]
            if parent["id"] in old and task["id"] not in old and _message(tx, task) == _message(tx, parent):
                old.add(task["id"])
    threads = {task["thread"] for task in tasks.values() if _is_theirs(task, request)}
    for task, parent in reversed(links):
        if task["thread"] in threads:
            threads.add(parent["thread"])
    tickets = defaultdict[str, _Ticket](_Ticket)
    for task in tasks.values():
        if task["thread"] in threads:
            ticket = tickets[first_thread[task["thread"]]]
            (ticket.old if task["id"] in old else ticket.newer).append(task)
            ticket.is_running |= bool(task["running"])
    return [ticket for ticket in tickets.values() if ticket.old]


def _is_old(task: Row, request: PurgeRequest) -> bool:
    return request.before is None or task["created_at"] < request.before


def _is_theirs(task: Row, request: PurgeRequest) -> bool:
    return request.workspace in (None, task["workspace"])


def _message(tx: Transaction, task: Row) -> tuple[str, str | None]:
    ticket = ledger.ticket_of(tx, ledger.find(tx, task["id"]), alone=True)
    return ticket.body, ticket.sent_at


def _old(tickets: list[_Ticket]) -> list[Row]:
    return [task for ticket in tickets for task in ticket.old]


def _counted(gone: list[Row], left: list[Row]) -> Deleted:
    return Deleted(len(gone), sum(task["finished_at"] is None for task in gone), len(left))


def _remember(db: Database, request: PurgeRequest) -> None:
    """Record the purge with its tasks' ids, since a backup may hold them from before they were moved."""
    tasks = _old(_choose(db, request)) if request.workspace else []
    row = {
        "workspace": request.workspace,
        "cutoff": request.before,
        "asked_at": request.asked_at,
        "tasks": json.dumps([task["id"] for task in tasks]),
        "misfiled": json.dumps([task["id"] for task in tasks if not _is_theirs(task, request)]),
    }
    with db.writing(LOCK) as tx:  # so that a seat's task is either stored before this, or sees it
        tx.insert("purges", row)


def _delete(tx: Transaction, tickets: list[_Ticket]) -> list[Row]:
    """Delete the tickets' tasks and return those deleted. A worker may have claimed one meanwhile."""
    deleted = []
    running = {row["id"] for row in tx.all(f"select id from tasks where {_RUNNING}", tx.now())}
    for ticket in tickets:
        if any(task["id"] in running for task in ticket.old + ticket.newer):
            continue
        for task in ticket.old:
            if tx.execute(f"delete from tasks where id = ? and not {_RUNNING}", task["id"], tx.now()):
                trail.note(tx, Act(event="task.purge", workspace=task["workspace"], grant_id=task["id"]))
                deleted.append(task)
        for task in ticket.newer:
            _forget_history(tx, task["id"])
    return deleted


def _forget_history(tx: Transaction, task_id: str) -> None:
    """Take the earlier messages out of a task, and out of the prompts that quoted them."""
    task = ledger.find(tx, task_id)
    ticket = ledger.ticket_of(tx, task, alone=True).model_copy(update={"history": ""})
    tx.execute(
        "update tickets set ticket = ?, earlier = null where task_id = ?", ticket.model_dump_json(), task_id
    )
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
        end_without_running(tx, task, Handoff(reason=Reason.RESTORED))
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
