"""One call's path: admit, the source, settle."""

import json

import anyio
import pytest

from inbounds_common.contract.tools import Code
from inbounds_server.core.audit_log import digest
from tests.support.gate import START, TASK, bench, outcome

__all__ = ["bench"]  # a fixture

pytestmark = pytest.mark.anyio


@pytest.mark.guarantee("G5")
async def test_the_attempt_is_stored_before_the_source_and_the_result_before_its_release(bench):
    opened, during = bench.open(), []

    async def look():
        during.extend([bench.grant(opened.info.id).budget.used, *bench.events("event", event="call.%")])

    bench.meanwhile = look
    wire = (await bench.call(opened.holder)).to_wire()

    assert during == [1, ("call.admit",)]
    assert wire == {
        "ok": True,
        "workspace": "acme",
        "attempts_left": 5,
        "observed_at": "2027-01-15T08:00:00.000Z",
        "data": {"job_id": "J-1"},
    }
    assert bench.events("decision", "arguments", "outcome", "result_digest", event="call.%") == [
        ("admitted", '{"job_id": "J-1"}', None, None),
        ("released", None, "ok", digest(wire)),
    ]
    about = bench.events("who", "transport", "workspace", "ticket", "grant_id", "tool", event="call.%")
    assert about == [("dana", "http", "acme", "4711", opened.info.id, "read_job_status")] * 2


@pytest.mark.guarantee("G4")
async def test_twenty_calls_at_once_get_six_through(bench):
    holder, outcomes = bench.open().holder, []

    async def one():
        outcomes.append(await bench.outcome(holder))

    async with anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(one)
    assert sorted(outcomes) == [Code.BUDGET_EXHAUSTED] * 14 + ["ok"] * 6
    assert len(bench.reached) == 6


@pytest.mark.guarantee("G4")
async def test_malformed_calls_count_and_reach_no_source(bench):
    calls = [
        ("read_job_status", {"job_id": "J-1", "workspace": "globex"}),
        ("read_job_status", {"job_id": "\0\ud800"}),
        ("read_job_status", {"\0\ud800": float("nan")}),
        ("read_job_status", ["J-1"]),
        ("open_grant", {}),
        ("\0\ud800\n" + "x" * 9999, None),
    ]
    holder = bench.open().holder
    for left, (tool, arguments) in zip(range(5, -1, -1), calls, strict=True):
        result = await bench.gate.call(holder, "http", tool, arguments)
        assert (outcome(result), result.attempts_left) == (Code.INVALID_ARGUMENT, left)
        assert json.dumps(result.to_wire(), ensure_ascii=False).encode()
    assert (await bench.outcome(holder), bench.reached) == (Code.BUDGET_EXHAUSTED, [])
    assert all(tool.isprintable() and len(tool) < 200 for (tool,) in bench.events("tool", event="call.%"))


@pytest.mark.guarantee("G4", "G8")
async def test_a_source_that_raises_costs_an_attempt_and_its_words_go_nowhere(bench, caplog):
    async def fail():
        raise ValueError("password=hunter2")

    bench.meanwhile = fail
    result = await bench.call(holder := bench.open().holder)
    assert (outcome(result), result.attempts_left) == (Code.UNAVAILABLE, 5)
    assert "ValueError" in caplog.text
    assert "hunter2" not in f"{caplog.text} {result} {bench.rows('select * from audit')}"
    assert await bench.outcome(holder) == "ok"


@pytest.mark.parametrize("call_seconds, seconds", [(0.01, 3600), (3600, 0.01)])
async def test_a_hung_source_is_cut_off_by_the_nearer_limit(bench, call_seconds, seconds):
    bench.configure(grants={"call_seconds": call_seconds})
    bench.meanwhile = anyio.sleep_forever
    assert await bench.outcome(bench.open(seconds=seconds).holder) == Code.TIMEOUT


@pytest.mark.guarantee("G6")
async def test_a_denial_ends_the_grant(bench):
    holder = bench.open().holder
    denied = await bench.call(holder, "X-9")
    assert (outcome(denied), denied.attempts_left, denied.data) == (Code.PERMISSION_DENIED, 0, None)
    after = await bench.call(holder)
    assert (outcome(after), len(bench.reached)) == (Code.GRANT_CLOSED, 1)
    assert "denied" in after.error.message and "inbounds grant open" in after.error.message
    last = bench.events("decision", "outcome", "reason")[-1]
    assert last == ("refused", Code.GRANT_CLOSED, after.error.message)


@pytest.mark.guarantee("G6")
async def test_hanging_up_just_before_a_denial_does_not_keep_the_grant_open(bench):
    holder = bench.open().holder
    with anyio.CancelScope() as caller:

        async def hang_up():
            caller.cancel()
            await anyio.lowlevel.checkpoint()

        bench.meanwhile = hang_up
        await bench.call(holder, "X-9")
    assert await bench.outcome(holder) == Code.GRANT_CLOSED


@pytest.mark.guarantee("G1", "G6")
@pytest.mark.parametrize("what", ["denial", "deadline", "close", "revocation"])
async def test_a_result_is_withheld_if_the_grant_stopped_while_the_source_worked(bench, what):
    opened = bench.open()

    async def stop():
        match what:
            case "denial":
                await bench.call(opened.holder, "X-9")
            case "deadline":
                bench.now += 45
            case "close":
                bench.change(bench.operating().close, opened.info.id)
            case "revocation":
                bench.revoke(opened.holder)

    bench.meanwhile = stop
    result = await bench.call(opened.holder)
    code = Code.DEADLINE_EXCEEDED if what == "deadline" else Code.GRANT_CLOSED
    assert (result.ok, outcome(result), result.data) == (False, code, None)
    assert bench.events("decision", "outcome", "reason")[-1] == ("withheld", "ok", result.error.message)


@pytest.mark.guarantee("G6")
async def test_setting_the_clock_back_does_not_undo_an_expiry(bench):
    holder = bench.open(task_id=TASK).holder
    for seconds, expected in [(44.999, "ok"), (45, Code.DEADLINE_EXCEEDED), (0, Code.DEADLINE_EXCEEDED)]:
        bench.now = START + seconds
        assert await bench.outcome(holder) == expected


@pytest.mark.guarantee("G5")
@pytest.mark.parametrize("failing", ["admit", "settle"])
async def test_a_call_that_cannot_be_recorded_gives_nothing(bench, caplog, failing):
    opened = bench.open()

    async def lose_the_log():
        table = "audit" if bench.db.dialect == "sqlite" else "audit_waiting"
        bench.change(lambda tx: tx.execute(f"alter table {table} rename to gone"))

    bench.meanwhile = lose_the_log
    if failing == "admit":
        await lose_the_log()
    result = await bench.call(opened.holder)
    assert (outcome(result), result.data) == (Code.UNAVAILABLE, None) and "audit" in caplog.text
    assert len(bench.reached) == bench.grant(opened.info.id).budget.used == (failing == "settle")


@pytest.mark.guarantee("G5")
async def test_a_call_whose_grant_vanishes_gives_nothing(bench):
    async def lose_the_grant():
        bench.change(lambda tx: tx.execute("delete from grants"))

    bench.meanwhile = lose_the_grant
    assert await bench.outcome(bench.open().holder) == Code.UNAVAILABLE


async def test_a_flood_of_refusals_is_recorded_only_so_far_and_slows_nobody_else(bench):
    bench.configure(grants={"refusals_per_minute": 2})
    flooder, other = bench.open(attempts=1).holder, bench.open(attempts=1).holder
    outcomes = [await bench.outcome(flooder) for _ in range(6)]
    assert outcomes == ["ok", *[Code.BUDGET_EXHAUSTED] * 2, *[Code.RATE_LIMITED] * 3]
    assert bench.events("decision").count(("refused",)) == 3
    assert [await bench.outcome(other) for _ in range(2)] == ["ok", Code.BUDGET_EXHAUSTED]


async def test_a_denial_and_nothing_else_is_logged_for_an_alert(bench, caplog):
    caplog.set_level("INFO", "inbounds_server")
    opened = bench.open()
    assert [await bench.outcome(opened.holder, job_id) for job_id in ("J-1", "")] == [
        "ok",
        "INVALID_ARGUMENT",
    ]
    assert caplog.records == []
    assert [await bench.outcome(opened.holder, "X-1") for _ in range(2)] == [
        "PERMISSION_DENIED",
        "GRANT_CLOSED",
    ]
    about = {"who": "dana", "workspace": "acme", "grant_id": opened.info.id, "tool": "read_job_status"}
    assert [record.fields for record in caplog.records] == [{"event": "call.denied", **about}]


@pytest.mark.guarantee("G6")
async def test_an_expiry_that_a_draft_met_is_not_undone_by_setting_the_clock_back(bench):
    holder = bench.open(drafts=True).holder
    assert await bench.outcome(holder) == "ok"
    bench.now += 46
    assert outcome(await bench.gate.call(holder, "http", "submit_draft", {})) == "DEADLINE_EXCEEDED"
    bench.now = START
    assert await bench.outcome(holder) == "DEADLINE_EXCEEDED"


async def test_a_gate_with_no_reviewer_takes_a_draft_for_an_unknown_tool(bench):
    holder = bench.open(drafts=True).holder
    assert outcome(await bench.gate.call(holder, "http", "submit_draft", {})) == "INVALID_ARGUMENT"


@pytest.mark.guarantee("G2")
async def test_evidence_and_submissions_are_numbered_within_their_own_grant(bench):
    for workspace in ("acme", "globex"):
        holder = bench.open(workspace, drafts=True).holder
        assert [(await bench.call(holder)).evidence for _ in range(2)] == ["E1", "E2"]
        await bench.gate.call(holder, "http", "submit_draft", {})
    assert bench.events("reason", event="draft.admit") == [("submission 1 of 5",)] * 2
