"""What a task costs a fleet, and whether a backlog of 100,000 tasks slows their delivery.

python -m benchmarks.bottleneck       Linux only. `benchmarks.replicas` measures the server alone.
"""

import os
import tempfile
import time
from pathlib import Path

from inbounds_client.settings.task import Profile
from inbounds_client.state import ledger
from inbounds_client.tasks.claims import Claims
from inbounds_common.settings import Storage
from inbounds_server.audit.sealing import catch_up
from tests.faults.cluster import own_cluster
from tests.faults.fleet import running_fleet

TASKS = 200


def cpu_seconds(members):
    fields = [Path(f"/proc/{m.process.pid}/stat").read_text().rpartition(")")[2].split() for m in members]
    return sum(int(field[11]) + int(field[12]) for field in fields) / os.sysconf("SC_CLK_TCK")


def the_load(folder, cluster):
    """The fault run's fleet, uninjured."""
    with running_fleet(folder, cluster) as fleet:
        sides = {"a worker": fleet.workers, "a replica": fleet.replicas}
        before = {side: cpu_seconds(members) for side, members in sides.items()}
        began = time.monotonic()
        fleet.keep_busy(TASKS)
        fleet.drain()
        rate = fleet.enqueued / (time.monotonic() - began)
        catch_up(fleet.store)
        with fleet.store.reading() as tx:
            rows = tx.one("select count(*) as n from audit where grant_id is not null")["n"] / fleet.enqueued
        print(f"The fleet: {rate:.1f} tasks/s, {rows:.1f} audit rows a task")
        for side, members in sides.items():
            print(f"  CPU of a task in {side}: {1000 * (cpu_seconds(members) - before[side]) / TASKS:.0f} ms")


def delivery_rate(cluster, backlog):
    """Take and claim, in one thread, with so many tasks waiting."""
    with ledger.open_ledger(Storage(url=cluster.new_database(f"backlog_{backlog}"))) as db:
        with db.writing(silence=0) as tx:
            tx.execute(
                """insert into tasks (id, status, workspace, candidates, subject, model, profile_name, profile,
                skills, created_at) select gen_random_uuid(), 'queued', 'acme', '[]', '', 'playbook', 'triage',
                ?, '[]', ? from generate_series(1, ?::integer)""",
                *(Profile().model_dump_json(), tx.now(), backlog),
            )
            tx.execute("analyze")
        claims, began = Claims(db), time.monotonic()
        for _ in range(100):
            with db.writing("worker") as tx:
                taken = claims.take_in_turn(tx, 8)
            for task in taken:
                with db.writing(task.id) as tx:
                    ledger.claim(tx, task.id)
        return 800 / (time.monotonic() - began)


def main():
    with tempfile.TemporaryDirectory() as folder, own_cluster() as cluster:
        the_load(Path(folder), cluster)
        small, large = (delivery_rate(cluster, backlog) for backlog in (1000, 100_000))
    print(f"One thread's deliveries: {small:.0f}/s of 1,000 waiting, {large:.0f}/s of 100,000", end=" ")
    print(f"({large / small:.2f} times)")


if __name__ == "__main__":
    main()
