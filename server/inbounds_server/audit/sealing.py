"""Add waiting audit rows to the hash chain on PostgreSQL, as a server runs and before a read."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError
from inbounds_server.core import locks
from inbounds_server.core.audit_log import SEALED_AT_ONCE, seal

log = logging.getLogger(__name__)

EVERY = 0.25  # seconds


def catch_up(db: Database) -> None:
    """Add every committed row to the chain. If none is waiting, nothing is written."""
    with db.reading() as tx:
        newest = tx.all("select max(number) as n from audit_waiting")[0]["n"]
    while newest:
        with db.writing(locks.SEALING) as tx:
            seal(tx)
            if not tx.one("select 1 from audit_waiting where number <= ? limit 1", newest):
                return


@asynccontextmanager
async def sealing(db: Database) -> AsyncIterator[None]:
    if db.dialect == "sqlite":  # nothing waits there
        yield
        return
    task = asyncio.create_task(_keep_sealing(db))
    try:
        yield
    finally:
        task.cancel()
        with suppress(StoreError, TimeoutError):  # the next server or reader will
            await asyncio.wait_for(_seal_all(db), 1)


async def _keep_sealing(db: Database) -> None:
    failing = False
    while True:
        await asyncio.sleep(EVERY)
        try:
            await _seal_all(db)
            failing = False
        except StoreError as error:
            if not failing:
                log.error("Audit rows are waiting to be sealed: %s", error)
            failing = True


async def _seal_all(db: Database) -> None:
    more = await db.read_briefly(_any_waiting)
    while more:
        more = await db.write(seal, locks.SEALING, brief=True) == SEALED_AT_ONCE


def _any_waiting(tx: Transaction) -> bool:
    return tx.one("select 1 from audit_waiting limit 1") is not None
