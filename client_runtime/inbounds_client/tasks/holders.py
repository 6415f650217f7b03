"""Whether the process that holds a task is alive. It only saves work: a takeover is always safe."""

import os
from collections.abc import Iterable
from contextlib import suppress

import anyio

from inbounds_client.state.ledger import this_process
from inbounds_client.tasks.leases import LEASE_SECONDS
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError

HEARTBEAT_SECONDS = 0.5


def beat(tx: Transaction) -> None:
    if not tx.execute("update holders set seen_at = ? where name = ?", now := tx.now(), this_process()):
        tx.execute("delete from holders where seen_at < ?", now - 3600)
        tx.execute("insert into holders values (?, ?) on conflict do nothing", this_process(), now)


async def keep_beating(db: Database) -> None:
    while True:
        await anyio.sleep(HEARTBEAT_SECONDS)
        with suppress(StoreError):  # the tasks meet it too, and report it
            await db.write(beat, this_process())


async def alive(db: Database, names: Iterable[str | None]) -> set[str]:
    """The other processes whose heart is heard to beat. That can take as long as a lease."""
    watched = {name for name in names if name and name != this_process() and not _is_known_dead(name)}
    heard: set[str] = set()
    before = await db.read(_beats)
    with anyio.move_on_after(LEASE_SECONDS):
        while heard != watched:
            await anyio.sleep(HEARTBEAT_SECONDS / 5)
            now = await db.read(_beats)
            heard = {name for name in watched if now.get(name) != before.get(name)}
    return heard


def _beats(tx: Transaction) -> dict[str, float]:
    return {row["name"]: row["seen_at"] for row in tx.all("select * from holders")}


def _is_known_dead(name: str) -> bool:
    """So that a task's clock does not run on while we listen for a process that crashed on this machine."""
    pid, _, machine = name.partition("@")
    if os.name != "posix" or machine != this_process().partition("@")[2]:
        return False
    try:
        os.getpgid(int(pid))
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
