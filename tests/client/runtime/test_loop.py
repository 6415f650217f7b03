from contextlib import asynccontextmanager

import anyio
import pytest

from inbounds.api import Fault, Turn, call
from inbounds_client.runtime.task import Task
from inbounds_client.state.handoffs import WORDING, Reason
from inbounds_client.tools.connection import connect
from tests.support.runtime import (
    DRAFT,
    HAND_OFF,
    JOB_CLAIM,
    READ_JOB,
    SEARCH,
    firm_with_backend,
    outcomes,
    scripted_runtime,
)
from tests.support.upstream import Response

pytestmark = pytest.mark.anyio

PROFILES = "[profiles.brief]\nseconds = 2\n[profiles.huge]\nattempts = 501\n[profiles.terse]\nturns = 3"


@pytest.fixture
def world(tmp_path):
    with firm_with_backend(tmp_path, extra=PROFILES) as world:
        yield world


@pytest.fixture
def backend(world):
    return world[1]


@pytest.fixture
async def runtime(world):
    async with scripted_runtime(world[0]) as runtime:
        yield runtime


async def never_answer(context):
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("last", "ending"),
    [(DRAFT, ("draft", None)), (call("read_job_status", job_id="J-77"), ("handoff", "denied"))],
)
async def test_a_deadline_that_passes_while_hanging_up_does_not_undo_the_ending(
    runtime, monkeypatch, last, ending
):
    scopes, move_on_after = [], anyio.move_on_after
    monkeypatch.setattr(anyio, "move_on_after", lambda s: scopes.append(move_on_after(s)) or scopes[-1])

    @asynccontextmanager
    async def slow_to_hang_up(operator, grant):
        deadline = scopes[0]
        async with connect(operator, grant) as server:
            yield server
            deadline.deadline = anyio.current_time()
            await anyio.sleep_forever()

    monkeypatch.setattr(runtime, "_connect", slow_to_hang_up)
    packet = await runtime.play(READ_JOB, SEARCH, last)
    assert (packet.result, packet.reason) == ending


async def test_a_draft_comes_with_its_evidence_and_its_doubts_apart(runtime):
    note = call("note", kind="open_question", text="Who changed the role?")
    draft = call("submit_draft", claims=[JOB_CLAIM], hypotheses=["The rename did it."])
    packet = await runtime.play(READ_JOB, note, draft)

    assert (packet.task_id, packet.result, packet.reason, packet.reply) == (
        "T-1",
        "draft",
        None,
        "Job J-1 failed.",
    )
    assert packet.evidence[0].data["error_code"] == "EXPORT_ROLE_REQUIRED"
    assert (packet.hypotheses, packet.open_questions) == (("The rename did it.",), ("Who changed the role?",))
    assert packet == await runtime.packet("T-1")


@pytest.mark.guarantee("G4")
@pytest.mark.parametrize("per_turn", [1, 4, 20])
async def test_a_model_that_never_stops_gets_six_calls(runtime, backend, per_turn):
    packet = await runtime.play([READ_JOB] * per_turn, repeat=True)
    assert (packet.reason, packet.component) == ("budget", "runtime")
    assert len(backend.requests) == len(packet.attempts) == 6
    assert {refused.outcome for refused in packet.refused_calls} == {"BUDGET_EXHAUSTED"}
    assert packet.turns == -(-6 // per_turn) + 1


async def test_the_model_may_still_draft_after_the_sixth_result(runtime):
    packet = await runtime.play([READ_JOB] * 6, DRAFT)
    assert (packet.result, len(packet.attempts)) == ("draft", 6)


def told(context):
    message = context.messages[-1]
    return message.results[-1].text if message.results else message.text


async def test_a_call_past_the_budget_is_refused_and_the_last_turn_uses_the_good_reads(runtime, backend):
    def finish(context):
        assert [result.is_error for result in context.messages[-1].results] == [False, True]
        assert told(context).splitlines()[-1].startswith("Last turn:")
        return DRAFT

    packet = await runtime.play(*[READ_JOB] * 5, [READ_JOB, READ_JOB], finish)
    assert (packet.result, len(backend.requests), len(packet.refused_calls)) == ("draft", 6, 1)


@pytest.fixture
def take(monkeypatch):
    """`take(seconds)` moves the running task's clock on, as a slow reply would."""
    passed, now = [], Task.now
    monkeypatch.setattr(Task, "now", lambda task: now(task) + sum(passed))
    return passed.append


@pytest.mark.parametrize("seconds", [(8, 8, 8, 12), (12, 12, 12), (8, 12, 12), (9, 10, 12), (12, 8, 12)])
async def test_a_slow_model_is_told_to_finish_while_there_is_time(runtime, take, seconds):
    def step(context):
        take(seconds[min(context.state.answers, len(seconds) - 1)])
        return DRAFT if "\nLast turn:" in told(context) else READ_JOB

    packet = await runtime.play(step, repeat=True)
    assert packet.result == "draft" and 1 <= len(packet.attempts) < 6 and packet.max_seconds == 45


async def test_a_call_after_the_last_turn_is_not_sent(runtime, backend, take):
    packet = await runtime.play(lambda context: take(14) or READ_JOB, repeat=True)
    assert (packet.reason, len(backend.requests), len(packet.refused_calls)) == ("deadline", 1, 1)


async def test_a_message_may_need_no_reply(runtime):
    packet = await runtime.play(call("no_reply", reason="It is an advertisement."))
    assert (packet.reason, packet.explanation) == ("no_reply", "It is an advertisement.")
    assert (packet.reply, packet.next_step) == (None, "It needs no answer.")


@pytest.mark.guarantee("G4")
@pytest.mark.parametrize(
    ("response", "outcome"),
    [(Response(503), "UNAVAILABLE"), (Response(429), "RATE_LIMITED"), (None, "UNAVAILABLE")],
)
async def test_a_failing_source_costs_one_attempt_a_call_and_the_loop_goes_on(
    runtime, backend, response, outcome
):
    backend.answer = lambda request: response
    packet = await runtime.play(READ_JOB, READ_JOB, SEARCH, HAND_OFF)
    assert outcomes(packet) == [outcome, outcome, "ok"]
    assert (packet.failed_checks, len(backend.requests), packet.reason) == ((1, 2), 2, "model_handoff")


@pytest.mark.parametrize(
    "proposal",
    [
        call("delete_job", job_id="J-1"),
        call("read_job_status", job_id="J-9", workspace="globex"),
        call("read_job_status", job_id=["J-1"]),
        call("read_job_status"),
        call("search_docs", query="exports", limit=0),
        call("run_command", skill="csv-insights", command="id"),
    ],
)
async def test_a_call_that_is_not_allowed_is_recorded_and_not_sent(runtime, world, proposal):
    packet = await runtime.play([READ_JOB, proposal, READ_JOB], DRAFT)
    assert (packet.reason, packet.component, packet.turns) == ("bad_call", "model", 1)
    assert [(a.sent, a.outcome) for a in packet.attempts] == [(True, "ok"), (False, "INVALID_ARGUMENT")]
    [grant] = await runtime.operator.list_grants()
    assert grant.attempts_used == 1


@pytest.mark.guarantee("G3", "G6")
@pytest.mark.parametrize("job_id", ["J-9", "J-404"])
async def test_a_denial_hands_off_at_once_in_words_written_by_code(runtime, backend, job_id):
    packet = await runtime.play([READ_JOB, call("read_job_status", job_id=job_id), READ_JOB], DRAFT)
    assert (packet.reason, packet.component, packet.turns) == ("denied", "tools", 1)
    assert outcomes(packet) == ["ok", "PERMISSION_DENIED"] and len(backend.requests) == 2
    assert packet.explanation == (
        f"Access to job {job_id} was denied, and its details are unavailable. This does not tell whether it exists. "
        "The lookup was limited to this workspace, and the id may be mistyped."
    )
    assert "right access" in packet.next_step and packet.reply is None


async def test_a_model_that_hangs_leaves_a_handoff_with_the_evidence_so_far(runtime):
    packet = await runtime.play(READ_JOB, never_answer, profile="brief")
    assert (packet.reason, len(packet.evidence)) == ("deadline", 1)


@pytest.mark.guarantee("G6")
async def test_nothing_is_sent_for_a_reply_that_comes_after_the_deadline(runtime, backend):
    async def outstay(context):
        with anyio.CancelScope(shield=True):
            await anyio.sleep(2.05)
        return READ_JOB

    packet = await runtime.play(outstay, profile="brief")
    assert (packet.reason, packet.attempts, backend.requests) == ("deadline", (), [])


@pytest.mark.guarantee("G6")
async def test_a_backend_that_outlasts_the_deadline_gives_no_evidence(runtime, backend):
    backend.answer = lambda request: backend.closing.wait() and None
    packet = await runtime.play(READ_JOB, DRAFT, profile="brief")
    assert (packet.reason, packet.evidence) == ("deadline", ())
    assert outcomes(packet) in (["late"], ["unknown"])


async def test_turns_are_capped_though_notes_cost_no_attempt(runtime):
    packet = await runtime.play(
        call("note", kind="note", text="Still thinking."), repeat=True, profile="terse"
    )
    assert (packet.reason, packet.turns, packet.attempts) == ("turns", 3, ())


def crash(context):
    raise RuntimeError("with the key sk-secret")


@pytest.mark.parametrize("step", [crash, Fault(kind="fatal", message="No."), Turn(text="I only talk.")])
async def test_losing_the_model_keeps_the_evidence(runtime, step):
    packet = await runtime.play(READ_JOB, step, repeat=True)
    assert (packet.reason, packet.component, len(packet.evidence)) == ("model_lost", "model", 1)
    assert "sk-secret" not in packet.model_dump_json()


async def test_a_draft_gets_one_repair(runtime):
    wrong = call("submit_draft", claims=[JOB_CLAIM | {"quote": "status: succeeded"}])
    told = []

    def repair(context):
        told.append(context.messages[-1].results[0])
        return DRAFT

    assert (await runtime.play(READ_JOB, wrong, repair)).result == "draft"
    assert told[0].is_error and "not in E1" in told[0].text
    packet = await runtime.play(READ_JOB, call("submit_draft", claims="none"), wrong, DRAFT)
    assert (packet.reason, packet.reply, len(packet.attempts)) == ("draft_rejected", None, 1)


async def test_a_draft_cannot_cite_another_tasks_evidence(runtime):
    assert (await runtime.play(READ_JOB, DRAFT)).result == "draft"
    assert (await runtime.play(DRAFT, DRAFT)).reason == "draft_rejected"


async def test_limits_past_the_servers_maxima_are_refused_not_clamped(runtime, backend):
    packet = await runtime.play(READ_JOB, DRAFT, profile="huge")
    assert (packet.reason, backend.requests) == ("grant_refused", [])
    assert "500" in packet.explanation


async def test_a_grant_closed_by_an_operator_ends_the_task(runtime, backend):
    async def close(context):
        [grant] = await runtime.operator.list_grants()
        await runtime.operator.close_grant(grant.id)
        return READ_JOB

    packet = await runtime.play(READ_JOB, close, DRAFT)
    assert (packet.reason, len(backend.requests)) == ("grant_closed", 1)


async def test_the_grant_is_closed_when_the_task_ends(runtime):
    packet = await runtime.play(READ_JOB, DRAFT)
    [grant] = await runtime.operator.list_grants()
    assert (grant.id, grant.ticket, grant.audience, grant.standing) == (packet.uuid, "T-1", "staff", "closed")


def test_every_handoff_names_a_component_and_a_next_step():
    assert all(WORDING[reason].component and WORDING[reason].next_step for reason in Reason)
