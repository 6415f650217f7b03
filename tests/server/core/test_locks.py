"""On PostgreSQL: who waits for whom, and how often a call crosses the network."""

import asyncio
import threading
from functools import partial

import anyio
import pytest

from inbounds_common.contract.grants import GrantRequest
from inbounds_common.settings import Storage
from inbounds_server.core import grants, locks
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from tests.support.gate import TASK, bench

__all__ = ["bench"]  # a fixture
pytestmark = pytest.mark.anyio
WAITING = """select 1 from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"""


@pytest.fixture
def storage(postgres_url):
    return Storage(url=postgres_url)


@pytest.fixture
def replica(storage, bench):
    with open_store(storage) as db:
        yield db


def caller_and_code(bench, kind, workspace="acme"):
    if kind == "seat":
        operator = bench.key("operator", "*", name=workspace)
        code = bench.ask(workspace, by=operator, seat=workspace).ticket_code
        return bench.key("seat", name=workspace), {"ticket_code": code}
    return bench.open(workspace).holder if kind == "token" else bench.key("workspace", workspace), {}


async def until_somebody_waits(db):
    with anyio.fail_after(10):
        while not await db.read(lambda tx: tx.all(WAITING)):
            await anyio.sleep(0.01)


@pytest.mark.parametrize("kind", ["token", "workspace", "seat"])
async def test_an_admit_and_a_settle_take_two_round_trips_each(bench, kind, monkeypatch):
    from inbounds_common.database.pool import Connection

    caller, code = caller_and_code(bench, kind)
    assert await bench.outcome(caller, **code) == "ok"  # the first call shows which rows the next will read
    sent, execute = [], Connection.execute

    def counted(connection, sql, *values, **options):
        if "search_path" not in sql:  # which sets a new connection up
            sent.append(sql)
        return execute(connection, sql, *values, **options)

    monkeypatch.setattr(Connection, "execute", counted)
    assert [await bench.outcome(caller, **code) for _ in range(2)] == ["ok", "ok"]
    assert len(sent) == 2 * 4


@pytest.mark.parametrize("kind", ["token", "workspace", "seat"])
async def test_a_call_waits_for_its_own_grant_alone(bench, replica, kind):
    (held, code), (other, others_code) = (caller_and_code(bench, kind, name) for name in ("acme", "globex"))
    assert await bench.outcome(held, **code) == "ok"
    [grant] = bench.rows("select id from grants where workspace = 'acme'")
    outcomes = []

    async def call():
        outcomes.append(await bench.outcome(held, **code))

    async with anyio.create_task_group() as group:
        with replica.writing(bench.change(locks.of_grant, grant["id"]), silence=0) as closing:
            group.start_soon(call)
            await until_somebody_waits(replica)
            assert await bench.outcome(other, **others_code) == "ok"
            grants.close(closing, Actor("dana", "local"), grants.by_id(closing, grant["id"]), "enough")
    assert outcomes == ["GRANT_CLOSED"]


def test_opening_takes_the_lock_of_whoever_spends_the_grant(bench):
    dana, request = bench.key("operator", "*", name="dana"), GrantRequest(workspace="acme", ticket="1")
    holder, seat = bench.open(by=dana, task_id=TASK).holder, bench.key("seat", name="dana")
    assert locks.of_opening(dana, request, TASK) == locks.of_caller(holder)
    assert locks.of_opening(dana, request.model_copy(update={"seat": "dana"}), None) == locks.of_caller(seat)


@pytest.mark.guarantee("G1")
async def test_a_call_waits_for_a_revocation_that_has_begun(bench, replica):
    host, outcomes = bench.key("workspace", "acme"), []

    async def call():
        outcomes.append(await bench.outcome(host))

    async with anyio.create_task_group() as group:
        with replica.writing(silence=0) as tx:
            tx.execute("update keys set revoked_at = 1")
            group.start_soon(call)
            await until_somebody_waits(replica)
    assert outcomes == ["GRANT_CLOSED"] and bench.reached == []


@pytest.mark.guarantee("G1")
async def test_a_revocation_waits_for_a_call_that_has_begun(bench, replica):
    host, revoked = bench.key("workspace", "acme"), threading.Event()
    async with anyio.create_task_group() as group:
        with replica.writing(locks.of_caller(host), silence=0):
            group.start_soon(partial(anyio.to_thread.run_sync, lambda: (bench.revoke(host), revoked.set())))
            await until_somebody_waits(replica)
            assert not revoked.is_set()
    assert revoked.is_set()


async def test_a_refusal_whose_group_is_run_again_is_counted_once(bench):
    bench.configure(grants={"refusals_per_minute": 1})
    flooder, runs = bench.open(attempts=1).holder, []
    assert [await bench.outcome(flooder) for _ in range(2)] == ["ok", "BUDGET_EXHAUSTED"]

    def fail_the_group(tx):
        runs.append(tx.all("select id from grants where id = ?", "none"))
        if len(runs) == 2:
            raise KeyError

    await bench.db.write_briefly(fail_the_group, "/other")  # a lock's first holder joins no group
    await asyncio.gather(bench.call(flooder), bench.db.write_briefly(fail_the_group, "/other"))
    assert len(runs) == 3
    assert bench.events("outcome", event="call.admit")[1:] == [("BUDGET_EXHAUSTED",), ("RATE_LIMITED",)]
