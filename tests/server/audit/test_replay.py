import random
import tracemalloc
import uuid
from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import anyio
import pytest

from inbounds_common.contract import budget as rules
from inbounds_common.contract.budget import Standing
from inbounds_server.audit.verify import verify
from inbounds_server.core import gate
from tests.server.audit.logs import Crash, found, rechained


@pytest.fixture(autouse=True)
def spill_at_once(monkeypatch):
    monkeypatch.setattr("inbounds_server.audit.verify.IN_MEMORY", 2)


def crash():
    raise Crash


def jump(world, seconds):
    world.now += seconds


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(3))
async def test_an_honest_log_is_no_false_alarm(clocked, seed):
    rng, seen = random.Random(seed), Counter()
    tasks = [str(uuid.UUID(int=number)) for number in range(8)]
    callers = [clocked.workspace_host(attempts=2, seconds=5)]

    async def call(caller):
        seen[await clocked.acall(caller, rng.choice(["J-1"] * 5 + ["X-1", ""]))] += 1

    for _ in range(200):
        if rng.random() < 0.2:
            task_id = rng.choice([None, None, rng.choice(tasks)])
            callers.append(clocked.open(task_id=task_id, attempts=3, seconds=rng.choice([0.5, 10, 60])))
        elif rng.random() < 0.05:
            callers.append(clocked.workspace_host(attempts=2, seconds=5))
        caller = rng.choice([callers[0], *callers[-3:], rng.choice(callers)])
        events = [crash, partial(jump, clocked, rng.uniform(-20, 30))]
        if hasattr(caller, "grant_id"):
            events += [partial(clocked.revoke, caller), partial(clocked.close, caller)]
        clocked.meanwhile = rng.choice(events) if rng.random() < 0.3 else None
        async with anyio.create_task_group() as calls:
            for _ in range(rng.choice([1, 1, 3])):
                calls.start_soon(call, caller)
        clocked.now += rng.choice([0, 0.001, 0.5, 0.5, 5, -4])

    assert clocked.problems() == []
    stops = {"PERMISSION_DENIED", "BUDGET_EXHAUSTED", "DEADLINE_EXCEEDED", "GRANT_CLOSED", "RATE_LIMITED"}
    assert set(seen) >= {"ok", None, *stops}
    assert any(row["decision"] == "withheld" for row in clocked.rows())


def test_an_expiry_seen_only_by_a_throttled_refusal_is_no_false_alarm(clocked):
    clocked.now = 6000
    holder = clocked.open(attempts=1, seconds=10)
    outcomes = [clocked.call(holder) for _ in range(5)]
    rows = len(clocked.rows())
    clocked.now += 11
    assert (outcomes[-1], clocked.call(holder), len(clocked.rows())) == ("RATE_LIMITED", "RATE_LIMITED", rows)
    clocked.now -= 60
    assert clocked.call(holder) == "DEADLINE_EXCEEDED"
    assert clocked.problems() == []


def overspend(world):
    holder = world.open(attempts=1)
    return [world.call(holder), world.call(holder)][-1]


def after_denial(world):
    holder = world.open()
    return [world.call(holder, "X-1"), world.call(holder)][-1]


def after_closing(world):
    holder = world.open()
    world.close(holder)
    return world.call(holder)


def after_the_deadline(world):
    holder = world.open(task_id=str(uuid.uuid4()), seconds=10)
    world.now += 10
    return world.call(holder)


def after_lapsing(world):
    holder = world.open()
    world.now += 3601
    return world.call(holder)


def late_result(world):
    holder = world.open(seconds=10)
    world.meanwhile = partial(jump, world, 11)
    return world.call(holder)


def early_renewal(world):
    host = world.workspace_host(attempts=1)
    return [world.call(host), world.call(host)][-1]


def admits_all(budget, now):
    return replace(budget, deadline=now + budget.seconds, standing=Standing.OPEN), None


def releases_all(budget, now, denied):
    return budget, None


BROKEN = [
    ("G4", overspend, {"admit": admits_all}, "call.admit"),
    ("G6", after_denial, {"admit": admits_all}, "call.admit"),
    ("G6", after_closing, {"admit": admits_all}, "call.admit"),
    ("G6", after_the_deadline, {"admit": admits_all}, "call.admit"),
    ("G6", after_lapsing, {"admit": admits_all}, "call.admit"),
    ("G6", late_result, {"settle": releases_all}, "call.settle"),
    ("G7", early_renewal, {"time_is_up": lambda budget, now: True}, "grant.open"),
]


@pytest.mark.parametrize(
    ("story", "fault", "event"),
    [pytest.param(*case, id=case[0].__name__, marks=pytest.mark.guarantee(name)) for name, *case in BROKEN],
)
def test_a_broken_gate_is_found_though_its_chain_is_whole(clocked, monkeypatch, story, fault, event):
    assert story(clocked) != "ok"
    assert clocked.problems() == []
    monkeypatch.setattr(gate, "rules", SimpleNamespace(**vars(rules) | fault))
    assert story(clocked) == "ok"
    last = [row["seq"] for row in clocked.rows() if row["event"] == event][-1]
    assert clocked.problems() == [(last, "rules")]


def test_rows_that_no_gate_writes_are_found(clocked):
    clocked.call(clocked.open())
    opened, admitted, settled = clocked.rows()
    for forged, row in [
        ([opened, admitted, settled, opened], 4),
        ([opened, admitted, settled, settled], 4),
        ([opened, settled], 2),
        ([admitted, settled], 1),
        ([opened, admitted, settled | {"workspace": "globex"}], 3),
    ]:
        assert found(verify(rechained(forged))) == [(row, "rules")]


def test_the_first_of_many_grants_is_remembered_without_memory_for_each(clocked):
    clocked.call(clocked.open(attempts=1))
    opened, admitted, _ = clocked.rows()

    def peak(grants):
        def rows():
            yield from (opened, admitted)
            yield from (opened | {"grant_id": str(number)} for number in range(grants))
            yield admitted

        tracemalloc.start()
        try:
            assert found(verify(rechained(rows()))) == [(grants + 3, "rules")]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) - peak(300) < 200_000  # keeping them would take about 1.5 MB


@pytest.mark.anyio
async def test_drafts_are_replayed_against_their_own_limit(clocked):
    async def review(arguments, grounds, seconds):
        return {}

    holder, reviewing = (
        clocked.open(drafts=True, attempts=1),
        gate.Gate(clocked.db, {}, clocked.settings, review),
    )
    for _ in range(rules.MAX_SUBMISSIONS + 1):
        await reviewing.call(holder, "http", "submit_draft", {})
    *rows, refused = clocked.rows()
    assert (refused["decision"], clocked.problems()) == ("refused", [])
    one_too_many = refused | {"event": "draft.admit", "decision": "admitted"}
    assert found(verify(rechained([*rows, one_too_many]))) == [(refused["seq"], "rules")]
