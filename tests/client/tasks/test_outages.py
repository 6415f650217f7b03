"""A bad day costs no ticket its draft, and the ceilings on tokens hold."""

import pytest

from inbounds.api import ScriptedModel, Ticket, Turn, call, open_runtime
from inbounds_client.model import protocol
from inbounds_client.runtime.task import Task
from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.events import Usage
from inbounds_client.state.state import Setup
from inbounds_client.tasks import execute, outages, waiting, worker
from inbounds_client.tools.operator_api import OperatorApi, ServerLost
from inbounds_common.errors import InboundsError, StoreError
from tests.support.claude import KEY, ClaudeApi, error, use
from tests.support.cli import invoke
from tests.support.firm import make_firm
from tests.support.queues import enqueue, finished, stored, until, working
from tests.support.runtime import HAND_OFF, READ_JOB, TICKET, firm_with_backend, write_script
from tests.support.upstream import Response


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for module, name in (
        (worker, "POLL_SECONDS"),
        (worker, "PAUSE_SECONDS"),
        (execute, "PAUSE_SECONDS"),
        (outages, "CHECK_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 0.03)
    monkeypatch.setattr("inbounds_client.tasks.execute.LEASE_SECONDS", 1)
    monkeypatch.setattr("inbounds_client.tasks.execute.HEARTBEAT_SECONDS", 0.1)


def tasks(runtime):
    with runtime.db.reading() as tx:
        return ledger.newest(tx, 100)[::-1]


def what(runtime, task):
    with runtime.db.reading() as tx:
        why = waiting.why(tx, ledger.find(tx, task.id))
    return why and why.what


async def settled(runtime):
    """Each ticket's last task, once nothing runs or waits."""
    await until(lambda: all(task.status == "done" and not task.waits_for for task in tasks(runtime)))
    return [task for task in tasks(runtime) if not task.replaced_by]


@pytest.mark.anyio
async def test_tickets_that_need_a_source_wait_for_it_and_others_run(tmp_path, storage):
    with firm_with_backend(tmp_path, storage=storage) as (firm, backend):
        answer, backend.answer = backend.answer, lambda request: Response(503)
        async with open_runtime(firm.config) as runtime, working(runtime, concurrency=1):
            queued = [await enqueue(runtime) for _ in range(4)]
            with runtime.db.writing() as tx:
                ledger.update(tx, queued[0], helpdesk_ticket="webhook:7", posts_note=True)
            await until(lambda: [what(runtime, task) for task in queued] == ["the jobs source"] * 4)
            other = await enqueue(runtime, ticket="Which role does exporting need?")
            await finished(runtime, other)
            assert [task.status for task in tasks(runtime)] == ["done", "done", "queued", "queued", "done"]
            backend.answer = answer
            assert [task.result for task in await settled(runtime) if task.id != other.id] == ["draft"] * 4
            with runtime.db.reading() as tx:
                noted = tx.all("select result from outbox join tasks on id = task_id")
        assert noted == [{"result": "draft"}]
        retries = firm.rows("select ticket from audit where event = 'task.retry' order by ticket")
        assert retries == [{"ticket": "T-1"}, {"ticket": "T-2"}]


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["tries", "day", "denial"])
async def test_a_message_is_retried_three_times_at_most_within_a_day_and_never_after_a_denial(
    tmp_path, monkeypatch, ending
):
    async def seems_over(*_):
        return True

    monkeypatch.setattr(outages, "is_over", seems_over)
    monkeypatch.setattr(outages, "DAY", 0 if ending == "day" else 1000)
    with firm_with_backend(tmp_path) as (firm, backend):
        answer = backend.answer
        backend.answer = lambda request: Response(503) if "J-1" in request.path else answer(request)
        async with open_runtime(firm.config) as runtime, working(runtime):
            script = write_script(tmp_path / "script.json", [READ_JOB, call("read_job_status", job_id="J-9")])
            await enqueue(runtime, script if ending == "denial" else "playbook")
            [last] = await settled(runtime)
    assert (last.result, last.number) == ("handoff", 4 if ending == "tries" else 1)
    assert (last.reason == "denied") == (ending == "denial")


@pytest.mark.anyio
async def test_a_task_that_the_provider_ended_is_followed_once_any_worker_sees_it_answer(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setitem(protocol.PROBE_EVERY, "passing", 0.05)
    with ClaudeApi([error(529, "Overloaded")]) as api:
        extra = f'[model]\nname = "claude"\nbase_url = "{api.url}"\n[profiles.triage]\nseconds = 2'
        config = make_firm(tmp_path, extra=extra).config
        async with open_runtime(config) as runtime:
            assert (await runtime.run(TICKET, workspace="acme")).result == "handoff"
        async with open_runtime(config) as runtime, working(runtime):
            asked = len(api.requests)
            await until(lambda: len(api.requests) > asked + 2)
            assert [what(runtime, task) for task in tasks(runtime)] == ["the model"]
            api.steps = [use("hand_off", reason="A person must look.")]
            [last] = await settled(runtime)
    assert (last.reason, last.parent) == ("model_handoff", "T-1")


@pytest.mark.anyio
async def test_a_lost_server_costs_no_draft(tmp_path, monkeypatch):
    async def lost(*_):
        raise ServerLost("It is down.")

    async with open_runtime(make_firm(tmp_path).config) as runtime:
        with monkeypatch.context() as patch:
            patch.setattr(OperatorApi, "open_grant", lost)
            assert (await runtime.run(TICKET, workspace="acme")).reason == "server_lost"
        async with working(runtime):
            assert [task.result for task in await settled(runtime)] == ["draft"]


@pytest.mark.anyio
@pytest.mark.parametrize("disk_was_full", [True, False])
async def test_a_full_disk_costs_no_draft_but_a_crash_earns_no_grant(tmp_path, monkeypatch, disk_was_full):
    take, faults = worker._Worker._take, [StoreError("The disk is full.")] * disk_was_full

    def take_or_fail(*arguments):
        if faults:
            raise faults.pop()
        return take(*arguments)

    monkeypatch.setattr(worker._Worker, "_take", take_or_fail)
    async with open_runtime(make_firm(tmp_path).config) as runtime:
        stranded = await enqueue(runtime)
        await Task.claim(runtime.db, stranded.id)  # and then nothing more was written
        with runtime.db.writing() as tx:
            tx.execute("update tasks set started_at = started_at - 100, deadline = deadline - 100")
        async with working(runtime):
            [last] = await settled(runtime)
        assert stored(runtime, stranded).reason == "deadline"
    assert (last.result, last.number) == (("draft", 2) if disk_was_full else ("handoff", 1))


def test_a_batch_waits_for_a_source_that_comes_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "batch.csv").write_text(f"id,description\n1,{TICKET}\n2,{TICKET}\n")
    with firm_with_backend(tmp_path) as (_, backend):
        answer = backend.answer
        backend.answer = lambda request: Response(503) if len(backend.requests) < 8 else answer(request)
        assert "2 tickets: 2 drafts." in invoke("run", "batch.csv", "--workspace", "acme").stderr


@pytest.mark.anyio
@pytest.mark.parametrize("ceiling", ["tokens_per_day", "workspace_tokens_per_day"])
async def test_past_a_ceiling_no_process_starts_a_task_until_the_day_is_over(tmp_path, storage, ceiling):
    config = make_firm(tmp_path, storage=storage, extra=f"[limits]\n{ceiling} = 1000").config
    usage = Usage(input_tokens=300, cache_read_tokens=150, output_tokens=50)
    model = ScriptedModel([Turn(calls=[step], usage=usage) for step in (READ_JOB, HAND_OFF)])
    async with open_runtime(config) as runtime:
        await runtime.run(TICKET, workspace="acme", model=model)
    async with open_runtime(config) as runtime:
        with pytest.raises(InboundsError, match="tokens"):
            await runtime.run("And J-2?", workspace="acme")
        held, other = tasks(runtime)[-1], await enqueue(runtime, workspace="globex")
        async with working(runtime):
            await until(lambda: what(runtime, held) == "the daily limit on tokens")
            await until(lambda: what(runtime, other) or stored(runtime, other).status == "done")
            assert (stored(runtime, other).status == "queued") == (ceiling == "tokens_per_day")
            [finding] = await runtime.db.read(lambda tx: waiting.check_ceilings(tx, config.limits))
            assert "1,000 tokens" in finding.detail and ceiling in finding.remedy
            await runtime.db.write(lambda tx: tx.execute("update tasks set started_at = 0 where number = 1"))
            assert len(await settled(runtime)) == 3


def test_a_whole_queue_says_what_its_first_task_waits_for(storage):
    with ledger.open_ledger(storage) as db, db.writing() as tx:
        setup = Setup("playbook", "triage", Profile())
        first, *_ = [
            ledger.add(tx, Ticket(body=TICKET), name, setup, "queued") for name in ("acme", "acme", "globex")
        ]
        waiting.mark_queue_waiting(tx, first, waiting.CEILING)
        assert [task.waits_for for task in ledger.unfinished(tx)] == [waiting.CEILING, waiting.CEILING, None]
        waiting.mark_queue_waiting(tx, ledger.find(tx, first.id), None)
        assert not any(task.waits_for for task in ledger.unfinished(tx))


def test_money_is_at_the_users_own_prices(tmp_path):
    usage = Usage(
        input_tokens=1_000_000, output_tokens=100_000, cache_read_tokens=500_000, cache_write_tokens=500_000
    )
    config = make_firm(tmp_path, extra="[prices.big]\ninput = 3\noutput = 15\ncache_read = 0.3").config
    assert waiting.cost_of(config, "big", usage) == pytest.approx(3 + 1.5 + 0.15 + 1.5)
    assert (waiting.cost_of(config, "small", usage), waiting.cost_of(config, "playbook", Usage())) == (
        None,
        0,
    )
