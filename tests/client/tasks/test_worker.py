"""The worker, on both stores. Real kills and freezes are in tests/faults."""

import anyio
import pytest

from inbounds.api import Runtime, Ticket, open_runtime
from inbounds_client.model import protocol
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.tasks import execute, threads
from inbounds_client.tasks import worker as rounds
from inbounds_client.tasks.waiting import why_paused
from inbounds_client.tools.connection import Connection
from inbounds_client.tools.operator_api import OperatorApi, ServerLost
from inbounds_common.errors import StoreError
from tests.support.claude import KEY, ClaudeApi, error, use
from tests.support.firm import make_firm
from tests.support.queues import HeldModel, enqueue, finished, stored, until, working
from tests.support.runtime import HAND_OFF, READ_JOB, TICKET, outcomes, write_script

pytestmark = pytest.mark.anyio


@pytest.fixture
def firm(tmp_path, storage):
    return make_firm(tmp_path, storage=storage)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(rounds, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(rounds, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(execute, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(execute, "HEARTBEAT_SECONDS", 0.1)


@pytest.fixture
async def runtime(firm):
    async with open_runtime(firm.config) as runtime:
        yield runtime


def rows(runtime, sql):
    with runtime.db.reading() as tx:
        return tx.all(sql)


def lapse(runtime):
    """Let every lease and pause run out."""
    with runtime.db.writing() as tx:
        tx.execute("update tasks set free_at = 0")


async def test_queued_and_assigned_tasks_run_and_others_do_not(runtime):
    setup, ticket = runtime.setup(), Ticket(body=TICKET)
    with pytest.raises(KeyError), runtime.db.writing() as tx:
        ledger.add(tx, ticket, "acme", setup, "queued")
        raise KeyError
    assert rows(runtime, "select * from tasks") == []
    held = await runtime.db.write(lambda tx: ledger.add(tx, ticket, None, setup, "unassigned"))
    purged, queued = await enqueue(runtime), await enqueue(runtime)
    await runtime.db.write(lambda tx: tx.execute("delete from tasks where id = ?", purged.id))
    async with working(runtime):
        assert (await finished(runtime, queued)).result == "draft"
        assert stored(runtime, held).status == "unassigned"
        await runtime.db.write(lambda tx: threads.assign(tx, held, "acme"))
        assert (await finished(runtime, held)).result == "draft"


async def test_it_keeps_to_its_limit_and_drains_when_stopped(runtime, monkeypatch):
    model = HeldModel(monkeypatch, runtime)
    tasks = [await enqueue(runtime, "held") for _ in range(3)]
    async with working(runtime, concurrency=2) as (stop, _):
        await until(lambda: model.waiting == 2)
        stop.set()
        await anyio.sleep(0.1)
        model.release.set()
    assert [stored(runtime, task).status for task in tasks] == ["done", "done", "queued"]
    assert stored(runtime, tasks[2]).deadline is None


async def test_a_live_workers_task_is_left_to_it_for_longer_than_a_lease(runtime, monkeypatch):
    monkeypatch.setattr(execute, "LEASE_SECONDS", 1.5)
    model = HeldModel(monkeypatch, runtime)
    task = await enqueue(runtime, "held")
    async with working(runtime), working(runtime):
        await until(lambda: model.waiting)
        await anyio.sleep(execute.LEASE_SECONDS + 0.5)
        model.release.set()
    assert (stored(runtime, task).epoch, model.most_waiting) == (1, 1)


@pytest.mark.guarantee("G10")
async def test_a_full_worker_takes_over_but_starts_nothing_new(runtime, monkeypatch):
    monkeypatch.setattr(execute, "LEASE_SECONDS", 600)  # the orphan's must last until the worker is full
    model = HeldModel(monkeypatch, runtime, steps=[READ_JOB])
    orphan, _, waiting = [await enqueue(runtime, "held") for _ in range(3)]
    async with working(runtime, concurrency=1) as (_, crash):
        await until(lambda: model.waiting)
        crash.cancel()
    before = stored(runtime, orphan)
    async with working(runtime, concurrency=1) as (stop, _):
        await until(lambda: model.waiting == 1)
        with runtime.db.writing() as tx:
            tx.execute("update tasks set free_at = 0 where id = ?", orphan.id)
        await until(lambda: model.waiting == 2)
        assert stored(runtime, waiting).status == "queued"
        stop.set()
        model.release.set()
    after = stored(runtime, orphan)
    assert (after.status, after.epoch, after.deadline) == ("done", 2, before.deadline)
    assert outcomes(await runtime.packet(orphan.id)) == ["ok"]


async def test_a_double_delivery_gives_one_packet(runtime, monkeypatch):
    slow = Runtime(runtime.settings, runtime.db, runtime.operator)
    first, second = HeldModel(monkeypatch, slow), HeldModel(monkeypatch, runtime)
    task = await enqueue(runtime, "held")
    async with working(slow) as (stop_slow, _):
        await until(lambda: first.waiting)
        stop_slow.set()
        async with working(runtime):
            await until(lambda: second.waiting or lapse(runtime))
            first.release.set()
            await anyio.sleep(0.3)
            assert stored(runtime, task).status == "running"
            second.release.set()
    assert len(rows(runtime, "select * from packets")) == 1


async def test_only_resuming_it_by_name_takes_a_task_from_a_live_holder(runtime):
    task, other = await enqueue(runtime), execute.Claims(runtime.db)
    with other.heartbeat(), other.keeping(task.id):
        await runtime.db.write(lambda tx: other.hold(tx, task.id))
        assert execute.still_held(runtime.db, [stored(runtime, task)]) == {task.id}
        with pytest.raises(ledger.Superseded):
            await runtime.work(task)
        assert (await runtime.resume(task.name)).result == "draft"


async def test_a_task_that_cannot_run_blocks_nothing_and_waits_until_it_can(
    runtime, monkeypatch, tmp_path, caplog
):
    def failures():
        return caplog.text.count("cannot run here")

    monkeypatch.setattr(rounds, "RETRY_SECONDS", 60)
    broken, good = await enqueue(runtime, f"scripted:{tmp_path / 'late.json'}"), await enqueue(runtime)
    async with working(runtime, concurrency=1):
        assert (await finished(runtime, good)).result == "draft"
        assert failures() == 1
        await until(lambda: failures() >= 3 or lapse(runtime))
        assert stored(runtime, broken).status == "queued"
        write_script(tmp_path / "late.json", [HAND_OFF])
        await until(lambda: stored(runtime, broken).epoch or lapse(runtime))
        assert (await finished(runtime, broken)).reason == "model_handoff"


async def test_tasks_that_are_given_back_never_keep_a_worker_from_the_rest(runtime, monkeypatch, tmp_path):
    monkeypatch.setattr(rounds, "RETRY_SECONDS", 0)
    for _ in range(3):
        await enqueue(runtime, f"scripted:{tmp_path / 'missing.json'}")
    async with working(runtime, concurrency=1):
        assert (await finished(runtime, await enqueue(runtime))).result == "draft"


async def test_a_key_without_the_workspace_starts_no_clock(runtime, firm):
    task = await enqueue(runtime)
    async with (
        OperatorApi(runtime.operator.url, firm.key("operator", "globex")[1]) as operator,
        working(Runtime(runtime.settings, runtime.db, operator)),
    ):
        await finished(runtime, await enqueue(runtime, workspace="globex"))
    assert stored(runtime, task).deadline is None
    lapse(runtime)
    async with working(runtime):
        assert (await finished(runtime, task)).result == "draft"


def failing(monkeypatch, owner, name, errors):
    """`owner.name` raises what is in the list `errors`, one a call, and then works."""
    real = getattr(owner, name)

    def fail(*arguments):
        if errors:
            raise errors.pop()
        return real(*arguments)

    monkeypatch.setattr(owner, name, fail)
    return errors


async def test_a_lost_server_costs_no_task(runtime, monkeypatch):
    HeldModel(monkeypatch, runtime, steps=[READ_JOB, READ_JOB]).release.set()
    failing(monkeypatch, OperatorApi, "me", [ServerLost("down")] * 3)
    failing(monkeypatch, Connection, "call", [ServerLost("down")])
    task = await enqueue(runtime, "held")
    async with working(runtime):
        packet = await finished(runtime, task)
    assert (packet.reason, outcomes(packet)) == ("model_handoff", ["unknown", "ok"])
    assert packet.resumes == 1


@pytest.mark.parametrize("fault", [StoreError("The disk is full."), KeyError("a bug")])
async def test_a_fault_midway_leaves_the_task_to_be_taken_over(runtime, monkeypatch, fault):
    left = failing(monkeypatch, ledger, "finish", [fault])
    failing(monkeypatch, rounds._Worker, "_take", [StoreError("The disk is full.")] * 2)
    task = await enqueue(runtime)
    async with working(runtime):
        await until(lambda: not left)
        await until(lambda: stored(runtime, task).epoch > 1 or lapse(runtime))
        assert (await finished(runtime, task)).result == "draft"


async def test_a_flood_stands_before_nobody_and_never_has_every_slot(runtime, monkeypatch):
    model = HeldModel(monkeypatch, runtime)
    setup = Setup("held", "triage", runtime.settings.profile("triage"))
    await runtime.db.write(
        lambda tx: [ledger.add(tx, Ticket(body=TICKET), "acme", setup, "queued") for _ in range(40)]
    )
    early = await enqueue(runtime, workspace="globex")
    async with working(runtime, concurrency=2) as (stop, _):
        await finished(runtime, early)
        await until(lambda: model.waiting == 2)
        await finished(runtime, await enqueue(runtime, workspace="globex"))
        assert model.most_waiting == 2
        stop.set()
        model.release.set()
    assert len(rows(runtime, "select id from tasks where status = 'queued'")) == 38


async def test_tickets_wait_out_an_outage_with_no_clock_running(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setitem(protocol.PROBE_EVERY, "passing", 0.1)
    monkeypatch.setattr("inbounds_client.runtime.turn.MAX_PAUSE", 1)
    with ClaudeApi([error(529, "Overloaded")]) as api:
        firm = make_firm(tmp_path, extra=f'[model]\nname = "claude"\nbase_url = "{api.url}"')
        async with open_runtime(firm.config) as runtime, working(runtime):
            first = await enqueue(runtime, model := runtime.setup().model)
            await until(lambda: len(api.requests) > 1)
            waiting = [await enqueue(runtime, model) for _ in range(3)]
            await until(lambda: rows(runtime, "select * from pauses"))
            assert (await finished(runtime, await enqueue(runtime))).result == "draft"  # on another model
            assert [stored(runtime, task).deadline for task in waiting] == [None] * 3
            assert "is down" in await runtime.db.read(lambda tx: why_paused(tx, "tasks"))
            api.steps = [use("hand_off", reason="A person must look.")]
            packets = [await finished(runtime, task) for task in (first, *waiting)]
            assert [packet.explanation for packet in packets] == ["A person must look."] * 4
            assert rows(runtime, "select * from pauses") == []
    assert caplog.text.count("provider is down") == 1
