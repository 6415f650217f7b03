"""How long a neighbour's ticket takes, from queued to finished, beside one customer's flood of slow tickets.

python -m benchmarks.queue_turns [FLOOD]
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import anyio

from inbounds.api import Ticket, open_runtime
from inbounds_client.state import ledger
from inbounds_common.settings import Storage
from tests.faults.cluster import own_cluster
from tests.support.firm import make_firm
from tests.support.queues import enqueue, finished, working
from tests.support.runtime import HAND_OFF, TICKET


async def neighbours_seconds(runtime):
    taken = []
    for _ in range(9):
        began = time.monotonic()
        await finished(runtime, await enqueue(runtime, workspace="globex", ticket="J-9 failed."))
        taken.append(time.monotonic() - began)
    return statistics.median(taken)


async def measure(folder, storage, flood):
    (script := folder / "slow.json").write_text(
        json.dumps({"turns": [{"calls": [HAND_OFF.model_dump()], "wait": 30}]})
    )
    async with (
        open_runtime(make_firm(folder, storage=storage).config) as runtime,
        working(runtime, concurrency=8) as (_, crash),
    ):
        quiet, slow = await neighbours_seconds(runtime), runtime.setup(f"scripted:{script}")
        await runtime.db.write(
            lambda tx: [ledger.add(tx, Ticket(body=TICKET), "acme", slow, "queued") for _ in range(flood)]
        )
        await anyio.sleep(2)
        beside = await neighbours_seconds(runtime)
        crash.cancel()
    return f"{quiet:.2f} s alone, {beside:.2f} s beside {flood:,} slow tickets: {beside / quiet:.1f} times"


def main(flood=1000):
    with own_cluster() as cluster:
        for name, storage in {
            "SQLite": None,
            "PostgreSQL": Storage(url=cluster.new_database("turns")),
        }.items():
            with tempfile.TemporaryDirectory() as folder:
                print(f"{name}: {anyio.run(measure, Path(folder), storage, flood)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
