"""On PostgreSQL a call's rows join the chain just after they commit."""

import json

import anyio
import pytest

from inbounds_common.settings import Storage
from inbounds_server.audit import log
from inbounds_server.audit.log import all_rows, take_checkpoint
from inbounds_server.core import audit_log
from inbounds_server.core.audit_log import record
from tests.server.audit.logs import ADMIN


@pytest.fixture
def storage(postgres_url):
    return Storage(url=postgres_url)


def count(db, table):
    with db.reading() as tx:
        return len(tx.all(f"select 1 from {table}"))


@pytest.mark.guarantee("G9")
def test_an_export_after_a_row_misses_none_that_committed_late(world):
    with world.db.writing("/slow", silence=0) as slow:
        record(slow, "began.first", ADMIN, slow.now())
        with world.db.writing("/quick") as quick:
            record(quick, "began.second", ADMIN, quick.now())
        [first] = all_rows(world.db)
    [second] = all_rows(world.db, after=first["seq"])
    assert [first["event"], second["event"]] == ["began.second", "began.first"]
    assert world.problems() == []


@pytest.mark.guarantee("G5", "G9")
def test_a_checkpoint_covers_the_rows_of_a_server_that_died_before_sealing(world, monkeypatch):
    monkeypatch.setattr(audit_log, "SEALED_AT_ONCE", 3)
    holder = world.open()
    assert [world.call(holder) for _ in range(4)] == ["ok"] * 4
    assert (count(world.db, "audit"), count(world.db, "audit_waiting")) == (1, 8)
    assert take_checkpoint(world.db)["seq"] == 9
    assert count(world.db, "audit_waiting") == 0 and world.problems() == []


def test_a_settle_names_its_admits_row_however_long_ago_that_was_sealed(world):
    def many_rows():
        with world.db.writing("/others") as tx:
            for _ in range(2100):
                record(tx, "other", ADMIN, tx.now())
        log.catch_up(world.db)

    holder, world.meanwhile = world.open(), many_rows
    world.call(holder)
    assert json.loads(world.rows()[-1]["detail"])["admit"] == 2


@pytest.mark.anyio
async def test_replicas_seal_side_by_side_as_calls_go_on(world, monkeypatch):
    monkeypatch.setattr(log, "EVERY", 0.005)
    hosts = [world.workspace_host(f"w{number}", attempts=5) for number in range(6)]
    outcomes = []

    async def call(host):
        outcomes.append(await world.acall(host))

    async with log.sealing(world.db), anyio.create_task_group() as group:
        for host in hosts * 8:
            group.start_soon(call, host)
        for _ in range(5):
            await anyio.to_thread.run_sync(log.catch_up, world.db)
    assert outcomes.count("ok") == 6 * 5
    log.catch_up(world.db)
    assert count(world.db, "audit") == 6 * (2 + 8 + 5) and world.problems() == []


@pytest.mark.anyio
async def test_a_running_server_seals_unasked(world):
    holder = world.open()
    async with log.sealing(world.db):
        await world.acall(holder)
        with anyio.fail_after(10):
            while count(world.db, "audit") < 3:
                await anyio.sleep(0.05)
