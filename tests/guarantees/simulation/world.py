"""Time, chance, processes and disks, all made from one seed. Nothing here waits or starts a thread."""

import asyncio
import random
import selectors
import sqlite3
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache

import anyio

from inbounds_client.state import ledger
from inbounds_common.database.sqlite import SqliteTransaction
from inbounds_common.errors import StoreError
from inbounds_server.core import store

EPOCH = 1_800_000_000
# Sums of these are exact, so things do happen at the very instant of a deadline.
SHORT, LONG = (0.125, 0.25, 0.5, 1), (2, 5, 15, 44, 45, 60)


class Killed(BaseException):
    """kill -9. A dead process raises this at every step, so its `finally` blocks can do nothing."""


class _Jump(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Everything waits, and nothing will ever wake it."
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jump = _Jump()
        super().__init__(self._jump)

    def time(self):
        return self._jump.now


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loop = asyncio.get_running_loop()
        # Each schedule has its own mix of troubles, so that the common ones do not mask the rare.
        troubles = ("crash", "stall", "delay", "loss", "duplicate", "disk fault", "source fault")
        self.rates = {name: self.random.choice((0, 0, 0.02, 0.1)) for name in troubles}
        self.rates |= {"delay": self.random.choice((0, 0.3)), "stall": self.rates["stall"] / 2}
        self.skew = {"server": 0, "runtime": self.random.choice((0, 0, 30, -30))}
        self.seen = Counter()
        self.story = []
        self.breaches = []
        self._running = []

    def note(self, what, detail=""):
        self.seen[what] += 1
        self.story.append((self.loop.time(), what, detail))

    def expect(self, holds, guarantee, otherwise):
        """Not an assert, since the product may catch one."""
        if not holds:
            self.breaches.append(f"{guarantee}: {otherwise}")
            self.note("BREACH", self.breaches[-1])

    def suffers(self, trouble, where=""):
        if happens := self.random.random() < self.rates[trouble]:
            self.note(f"{trouble} {where}".strip())
        return happens

    def clock(self, side):
        return EPOCH + self.loop.time() + self.skew[side]

    async def pause(self):
        if self.suffers("stall"):
            await asyncio.sleep(self.random.choice(LONG))
        elif self.random.random() < self.rates["delay"]:
            await asyncio.sleep(self.random.choice((0, *SHORT)))

    def spawn(self, work):
        self._running.append(task := self.loop.create_task(work))
        return task

    def sometime(self, act):
        async def later(wait):
            await asyncio.sleep(wait)
            with suppress(Killed, StoreError):
                await act()

        self.spawn(later(self.random.choice((0, 0, *SHORT, *SHORT, *LONG))))

    async def run_out(self):
        while self._running:
            await self._running.pop()

    async def jump_a_clock(self):
        side, by = (
            self.random.choice(("server", "runtime")),
            self.random.choice((-3600, -40, -1, 1, 40, 3600)),
        )
        self.skew[side] += by
        self.note("clock jump back" if by < 0 else "clock jump forward", f"{side} {by}")


class Process:
    def __init__(self, world, side):
        self.world, self.side, self.dead = world, side, False

    async def step(self, where):
        await self.world.pause()
        self.dead = self.dead or self.world.suffers("crash", f"of the {self.side} {where}")
        if self.dead:
            raise Killed


class Disk:
    """One process's `Database`: the product's own SQL, on SQLite in memory."""

    def __init__(self, process, committed=lambda now, result: None):
        self._process, self._committed = process, committed
        self._connection = _connection(process.side)

    @contextmanager
    def writing(self, lock=""):
        now = self._process.world.clock(self._process.side)
        with self._connection:
            self._connection.execute("begin")
            yield SqliteTransaction(self._connection, lambda: now)

    reading = writing

    async def read(self, work):
        with self.reading() as tx:
            return work(tx)

    async def write(self, work, lock=""):
        """As with a real commit, a caller that is cancelled midway still waits for the end."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):
            return await self.write_briefly(work, lock)

    async def write_briefly(self, work, lock=""):
        await self._process.step("before a commit")
        with self.writing() as tx:
            result = work(tx)
            if self._process.world.suffers("disk fault"):
                raise StoreError("The disk is full.")
        self._committed(tx.now(), result)
        await self._process.step("after a commit")
        return result

    def migrate(self, part, migrations):
        """Only the sandbox asks, and no schedule uses it."""

    def close(self):
        """Empties the store, and keeps its compiled statements for the next schedule."""
        for (table,) in self._connection.execute(
            "select name from sqlite_master where type = 'table'"
        ).fetchall():
            self._connection.execute(f"delete from {table}")


@cache
def _connection(side):
    connection = sqlite3.connect(":memory:", isolation_level=None)
    for migration in {"server": store.MIGRATIONS, "runtime": ledger.MIGRATIONS}[side]:
        for statement in migration:
            if isinstance(statement, str):  # the functions only convert rows, and there are none
                connection.execute(statement.format_map(SqliteTransaction.column_types))
    return connection
