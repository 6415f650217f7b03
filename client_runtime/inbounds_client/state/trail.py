"""Report to the server's audit log who read which tasks, and digests of what the runtime stores.

A report waits in the ledger, committed with the change that it describes, until the server has recorded
it. So neither a crash nor a server that is down loses one.
"""

import asyncio
import hashlib
import json
import logging
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol

import anyio

from inbounds_client.state.state import TaskRow
from inbounds_common.contract.grants import EVERY_WORKSPACE, MAX_ACTS, Act, OperatorInfo
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.times import to_iso

log = logging.getLogger(__name__)

EVERY = 1  # seconds between deliveries
_CLAIMED_FOR = 15  # seconds in which no other process sends the same reports
_MOST_NAMED = 100  # tasks in one row


class AuditLog(Protocol):
    async def me(self) -> OperatorInfo: ...

    async def record(self, *acts: Act) -> None: ...


def acts_about(
    event: str, about: Iterable[TaskRow | str | None], person: str | None = None, **detail: object
) -> list[Act]:
    """Return the audit rows for a read of these tasks or workspaces. There is one for each workspace. A
    task with none has its own, so that it can be attributed once it is assigned."""
    acts, groups = [], defaultdict[object, list[TaskRow]](list)
    for one in about:
        if isinstance(one, TaskRow):
            groups[one.workspace or one.number].append(one)
        else:
            acts.append(Act(event=event, workspace=one, person=person, detail=detail))
    for first, *others in groups.values():
        named = detail | {"tasks": [task.name for task in (first, *others)][:_MOST_NAMED]}
        act = Act(event=event, workspace=first.workspace, person=person, detail=named)
        acts.append(act if others else act.model_copy(update={"ticket": first.name, "grant_id": first.id}))
    return acts


def digest_act(event: str, task_id: str, workspace: str | None, version: object, content: Json) -> Act:
    """Return the audit row with a stored thing's digest. `version` tells a task's several apart."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return Act(
        event=event, workspace=workspace, grant_id=task_id, detail={"version": version, "digest": digest}
    )


def packet_act(task_id: str, workspace: str | None, stored: str) -> Act:
    packet, version = {}, None
    # a packet that no longer parses matches no digest
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        packet = json.loads(stored)
        for earlier_messages in ("history", "earlier_findings"):  # a purge by age may empty these
            packet["ticket"].pop(earlier_messages, None)
        # A restore hands off unfinished tasks, whose real packets the log may know already.
        version = "restored" if packet["reason"] == "restored" else None
    return digest_act("task.packet", task_id, workspace, version, packet)


def packet_acts(tx: Transaction) -> Iterator[Act]:
    """Yield a digest report for each stored packet, as it is now."""
    sql = "select number, id, workspace, packet from tasks join packets on task_id = id where number > ?"
    last = 0
    while rows := tx.all(f"{sql} order by number limit 200", last):
        for row in rows:
            yield packet_act(row["id"], row["workspace"], row["packet"])
        last = rows[-1]["number"]


def note(tx: Transaction, *acts: Act) -> None:
    """Queue reports for the audit log. A purge does not reach them, so they must hold no customer's words."""
    rows = [(act.workspace, tx.now(), act.model_dump_json(exclude_defaults=True)) for act in acts]
    tx.execute_many("insert into trail (workspace, at, act) values (?, ?, ?)", rows)


def waiting(tx: Transaction) -> list[Act]:
    return [Act.model_validate_json(row["act"]) for row in tx.all("select act from trail order by number")]


def origin(tx: Transaction) -> str | None:
    """Return the id that tells this ledger's reports from another's. It is made at the first delivery."""
    row = tx.one("select id from trail_origin")
    return str(row["id"]) if row else None


async def deliver(db: Database, server: AuditLog) -> None:
    """Send what waits for this operator's workspaces. After a crash, a report may be recorded twice."""
    if not await db.read(lambda tx: tx.one("select 1 from trail where due <= ? limit 1", tx.now())):
        return
    operator = await server.me()
    while rows := await db.write(partial(_claim, operator), "trail"):
        try:
            await server.record(*map(_act_of, rows))
        except InboundsError:
            await db.write(partial(_change, "update trail set due = 0", rows), "trail")
            raise
        await db.write(partial(_change, "delete from trail", rows), "trail")
        if len(rows) < MAX_ACTS:
            return


@asynccontextmanager
async def delivering(db: Database, server: AuditLog) -> AsyncIterator[None]:
    """Deliver while the block runs, and once more when it ends."""
    stop = asyncio.Event()

    async def keep_delivering() -> None:
        is_last = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), EVERY)
            is_last = stop.is_set()
            try:
                await deliver(db, server)
            except InboundsError as error:
                log.debug("Reports wait for the audit log. %s", error)

    task = asyncio.create_task(keep_delivering())
    try:
        yield
    finally:
        stop.set()
        with anyio.CancelScope(shield=True), suppress(TimeoutError):  # the next process will
            await asyncio.wait_for(task, 2)


def _claim(operator: OperatorInfo, tx: Transaction) -> list[Row]:
    ours = [*operator.workspaces, EVERY_WORKSPACE]
    covered = f"coalesce(workspace, '{EVERY_WORKSPACE}') in ({', '.join('?' * len(ours))})"
    condition, values = ("true", []) if operator.covers(EVERY_WORKSPACE) else (covered, ours)
    if origin(tx) is None:
        tx.insert("trail_origin", {"id": secrets.token_hex(8)})
    sql = f"select * from trail, trail_origin where due <= ? and {condition} order by number limit {MAX_ACTS}"
    if rows := tx.all(sql, tx.now(), *values):
        _change(f"update trail set due = {tx.now() + _CLAIMED_FOR}", rows, tx)
    return rows


def _change(statement: str, rows: list[Row], tx: Transaction) -> None:
    tx.execute(f"{statement} where number in ({', '.join(str(row['number']) for row in rows)})")


def _act_of(row: Row) -> Act:
    act = Act.model_validate_json(row["act"])
    of_ledger = {"ledger": row["id"]} if act.event.startswith("task.") else {}
    return act.model_copy(update={"detail": act.detail | of_ledger | {"done_at": to_iso(row["at"])}})
