"""The runtime's own limits, at their exact edges, with a server and a sandbox that would allow anything."""

from contextlib import closing
from functools import wraps
from types import SimpleNamespace

import anyio
import pytest

from inbounds.api import InboundsError, Ticket, call
from inbounds_client.runtime.attempt import Tools, attempt, preload
from inbounds_client.runtime.task import Task
from inbounds_client.settings import Profile
from inbounds_client.state import events, ledger
from inbounds_client.state.events import RunCommand, Turn
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.state import Setup
from inbounds_client.tools.sandbox.shell import CommandResult
from inbounds_common.contract.skills import SkillRef
from inbounds_common.contract.tools import Code, Failure, ToolResult, parse_call
from inbounds_common.errors import StoreError
from inbounds_server.service import BUILT_IN
from tests.guarantees.simulation.world import Disk, Process, VirtualLoop, World
from tests.support.runtime import READ_JOB, SEARCH

SKILL = SkillRef(name="s", version=1, digest="", description="", private=False, files={})
PRIVATE = "password=hunter2hunter2 for ann@example.com"
COMMAND = call("run_command", skill="s", command="true")


class Rig:
    """A task of 2 attempts and 45 s, on the simulation's clock with none of its troubles."""

    def __init__(self):
        self.world = World(0)
        self.world.rates = dict.fromkeys(self.world.rates, 0)
        self.disk, self.sent = Disk(Process(self.world, "runtime")), 0
        with self.disk.writing() as tx:
            setup = Setup("scripted", "triage", Profile(attempts=2))
            self.row = ledger.add(tx, Ticket(body="Help."), "acme", setup, "queued")

    async def claim(self):
        self.task = await Task.claim(self.disk, self.row.id)
        return self.task

    def load_skill(self, shell):
        loaded = {"skill": SKILL, "path": "SKILL.md", "text": "", "chosen_by": "model", "shell": shell}
        self.task.stage(events.SkillLoaded(**loaded))

    def tools(self, answer=None, takes=0, preloaded=()):
        """`answer` is an error code, a command's result, or an exception."""

        async def respond(*arguments, **options):
            self.sent += 1
            await anyio.sleep(takes)
            if isinstance(answer, BaseException):
                raise answer
            return answer

        async def serve(*arguments):
            error = (code := await respond()) and Failure(code, "It says why.")
            data = None if error else {"text": PRIVATE}
            return ToolResult(
                ok=not error, workspace="acme", attempts_left=9, observed_at="", error=error, data=data
            )

        return Tools(SimpleNamespace(call=serve, preloaded=preloaded), SimpleNamespace(run=respond))

    async def attempt(self, proposed, answer=None, takes=0):
        """The handoff, if any."""
        self.task.stage(events.Replied(turn=Turn(calls=[proposed])))
        proposal = parse_call(proposed.name, proposed.arguments, {**BUILT_IN, RunCommand.tool: RunCommand})
        return await attempt(self.task, self.tools(answer, takes), proposed, proposal)

    @property
    def outcomes(self):
        return [(made.outcome, made.sent) for made in self.task.state.attempts if made.ended_at]


def rigged(test):
    @wraps(test)
    def run(rig, **parameters):
        async def main():
            rig = Rig()
            with closing(rig.disk):
                await rig.claim()
                await test(rig, **parameters)

        anyio.run(main, backend_options={"loop_factory": VirtualLoop})

    return run


@pytest.fixture
def rig():
    """`rigged` makes it, since it must be made on its own event loop."""


@pytest.mark.guarantee("G4")
@rigged
async def test_a_malformed_call_counts_unsent_and_the_call_past_the_budget_is_refused(rig):
    ending = await rig.attempt(call("open_grant"))
    assert (ending.reason, ending.detail) == (Reason.BAD_CALL, "open_grant: There is no such tool.")
    assert await rig.attempt(READ_JOB) is None
    assert await rig.attempt(READ_JOB) is None  # refused, and the model gets its last turn
    rig.task.state.is_last_turn = True
    assert (await rig.attempt(READ_JOB)).reason == Reason.BUDGET
    assert (rig.outcomes, rig.sent) == ([(Code.INVALID_ARGUMENT, False), ("ok", True)], 1)
    assert [refused.code for refused in rig.task.state.refused] == [Code.BUDGET_EXHAUSTED] * 2


@pytest.mark.guarantee("G6")
@pytest.mark.parametrize(
    "proposed, code, reason, detail",
    [
        (READ_JOB, Code.PERMISSION_DENIED, Reason.DENIED, "Access to job J-1 was denied"),
        (SEARCH, Code.PERMISSION_DENIED, Reason.DENIED, "Access to what was asked for was denied"),
        (READ_JOB, Code.INVALID_ARGUMENT, Reason.BAD_CALL, "It says why."),
        (READ_JOB, Code.GRANT_CLOSED, Reason.GRANT_CLOSED, ""),
    ],
)
@rigged
async def test_a_failed_check_goes_on_and_a_refusal_ends_the_task(rig, proposed, code, reason, detail):
    assert await rig.attempt(proposed, Code.TIMEOUT) is None
    handoff = await rig.attempt(proposed, code)
    assert (handoff.reason, handoff.detail.partition(",")[0]) == (reason, detail)
    assert (rig.outcomes, rig.task.state.evidence) == ([(Code.TIMEOUT, True), (code, True)], {})


@pytest.mark.guarantee("G6")
@rigged
async def test_a_result_just_before_the_deadline_is_evidence_and_one_at_it_is_late(rig):
    assert await rig.attempt(READ_JOB, takes=44.5) is None
    assert (await rig.attempt(READ_JOB, takes=0.5)).reason == Reason.DEADLINE
    assert (rig.outcomes, len(rig.task.state.evidence)) == ([("ok", True), ("late", True)], 1)


@pytest.mark.guarantee("G6")
@rigged
async def test_nothing_is_sent_if_the_record_shows_that_the_machine_slept_to_the_deadline(rig):
    rig.world.skew["runtime"] += 45
    assert (await rig.attempt(READ_JOB)).reason == Reason.DEADLINE
    assert (rig.outcomes[0][0], rig.sent) == (Code.DEADLINE_EXCEEDED, 0)


@pytest.mark.guarantee("G10")
@rigged
async def test_setting_the_clock_back_gains_a_task_no_time(rig):
    rig.world.skew["runtime"] -= 3600
    assert (await rig.claim()).time_left() == 45
    for _ in range(2):
        await anyio.sleep(10)
        await rig.task.record(events.Noted(topic="note", text="Still here."))
    assert rig.task.time_left() == (await rig.claim()).time_left() == 25
    rig.world.skew["runtime"] += 3605
    assert (await rig.claim()).time_left() == 20


@pytest.mark.guarantee("G10")
@pytest.mark.parametrize("resumed", [False, True])
@rigged
async def test_an_attempt_with_no_result_is_unknown_and_is_not_sent_again(rig, resumed):
    with pytest.raises(ConnectionError):
        await rig.attempt(READ_JOB, ConnectionError())
    if resumed:
        assert not (await rig.claim()).state.pending
    packet = await rig.task.finish(Handoff(reason=Reason.SERVER_LOST))
    assert (rig.outcomes, packet.failed_checks, packet.resumes) == ([("unknown", True)], (1,), resumed)


@rigged
async def test_a_command_runs_only_for_a_skill_that_is_loaded_and_approved(rig):
    assert (await rig.attempt(COMMAND)).reason == Reason.BAD_CALL
    rig.load_skill(shell=None)
    assert ((await rig.attempt(COMMAND)).reason, rig.sent) == (Reason.BAD_CALL, 0)


@pytest.mark.guarantee("G6")
@pytest.mark.parametrize(
    "answer, outcome, kept",
    [
        (CommandResult(exit_code=0, output="Printed."), "ok", True),
        (CommandResult(exit_code=None, output="Printed.", timed_out=True), Code.TIMEOUT, True),
        (CommandResult(exit_code=None, output="Printed.", denied=True), Code.PERMISSION_DENIED, False),
        (InboundsError("No sandbox."), Code.UNAVAILABLE, False),
    ],
)
@rigged
async def test_a_command_that_was_denied_ends_the_task_and_its_output_is_withheld(rig, answer, outcome, kept):
    rig.load_skill(shell="Approved.")
    handoff = await rig.attempt(COMMAND, answer)
    assert (rig.outcomes, handoff is None) == ([(outcome, True)], outcome != Code.PERMISSION_DENIED)
    assert ("Printed." in str(rig.task.state)) == kept


@pytest.mark.guarantee("G5")
@rigged
async def test_a_store_that_fails_under_a_command_stops_the_task(rig):
    rig.load_skill(shell="Approved.")
    with pytest.raises(StoreError):
        await rig.attempt(COMMAND, StoreError("The disk is full."))


@pytest.mark.parametrize("turns_left, reason", [(0, Reason.TURNS), (1, Reason.DEADLINE)])
@rigged
async def test_a_call_after_the_last_turn_is_not_sent(rig, turns_left, reason):
    state = rig.task.state
    state.is_last_turn, state.turns = True, state.profile.max_turns - turns_left
    assert ((await rig.attempt(READ_JOB)).reason, rig.sent) == (reason, 0)
    assert [refused.code for refused in state.refused] == [Code.DEADLINE_EXCEEDED]


@pytest.mark.guarantee("G6")
@rigged
async def test_a_call_at_the_deadline_is_refused_and_ends_the_task(rig):
    await anyio.sleep(45)
    assert ((await rig.attempt(READ_JOB)).reason, rig.outcomes) == (Reason.DEADLINE, [])


@pytest.mark.guarantee("G4")
@rigged
async def test_preloads_cost_attempts_and_are_made_once(rig):
    assert await preload(rig.task, rig.tools(preloaded=["a"])) is None
    assert await preload(await rig.claim(), rig.tools(preloaded=["a", "b", "c"])) is None
    assert ([made.tool for made in rig.task.state.attempts], rig.sent) == (["a", "b"], 2)


@pytest.mark.guarantee("G6")
@rigged
async def test_nothing_is_preloaded_after_a_denial_or_the_models_first_turn(rig):
    handoff = await preload(rig.task, rig.tools(Code.PERMISSION_DENIED, preloaded=["a", "b"]))
    rig.task.state.turns = 1
    assert await preload(rig.task, rig.tools(preloaded=["b"])) is None
    assert (handoff.reason, rig.sent) == (Reason.DENIED, 1)


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    "proposed, masking, also, left",
    [
        (COMMAND, True, [], {"ann@"}),
        (COMMAND, False, [], {"hunter2", "ann@"}),
        (READ_JOB, True, ["mail"], set()),
        (READ_JOB, True, [], {"hunter2", "ann@"}),  # the server has masked what it takes for a secret
    ],
)
@rigged
async def test_a_result_is_masked_before_it_is_stored(rig, proposed, masking, also, left):
    rig.task.stage(events.Started(system="", masking=masking, also_masked=also))
    rig.load_skill(shell="Approved.")
    await rig.attempt(proposed, CommandResult(exit_code=0, output=PRIVATE) if proposed is COMMAND else None)
    assert {part for part in ("hunter2", "ann@") if part in str(rig.task.state.evidence)} == left
