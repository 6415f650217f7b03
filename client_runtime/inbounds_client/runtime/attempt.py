"""Make one attempt: spend and store it, send the call once, and record the outcome."""

from dataclasses import dataclass

from inbounds_client.runtime.task import Task
from inbounds_client.state import events
from inbounds_client.state.events import LATE, OK, Call, RunCommand, Settled
from inbounds_client.state.handoffs import Handoff, Reason, call_denied
from inbounds_client.state.state import FAILED_CHECKS
from inbounds_client.tools.connection import Connection
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract import budget as rules
from inbounds_common.contract.tools import Arguments, Code, Failure
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.masking import mask_json

_STOPS = {
    Code.INVALID_ARGUMENT: Reason.BAD_CALL,
    Code.BUDGET_EXHAUSTED: Reason.BUDGET,
    Code.DEADLINE_EXCEEDED: Reason.DEADLINE,
    Code.GRANT_CLOSED: Reason.GRANT_CLOSED,
}


@dataclass(frozen=True)
class Tools:
    """All that a task can reach."""

    server: Connection
    shell: Shell


async def preload(task: Task, tools: Tools) -> Handoff | None:
    """Make the calls that the operator wants answered before the model's first turn."""
    state = task.state
    made = {made.tool for made in state.attempts}
    due = [] if state.turns else [name for name in tools.server.preloaded if name not in made]
    for name in due[: state.budget.attempts_left]:
        if ending := await _make(task, tools, events.Attempted(call=Call(name=name), preloaded=True)):
            return ending
    return None


async def attempt(task: Task, tools: Tools, call: Call, proposal: Arguments | Failure) -> Handoff | None:
    state = task.state
    _, refusal = rules.admit(state.budget, task.now())
    if refusal or state.is_last_turn:
        task.stage(events.Refused(call=call, code=refusal or Code.DEADLINE_EXCEEDED))
        if refusal is Code.BUDGET_EXHAUSTED and not state.is_last_turn:
            return None  # the model gets its last turn
        if refusal:
            return Handoff(reason=_STOPS[refusal])
        if state.turns_left == 0:
            return Handoff(reason=Reason.TURNS)
        return Handoff(reason=Reason.DEADLINE, detail="The model asked for more after it was told to finish.")
    if isinstance(proposal, RunCommand) and not _may_run(task, proposal):
        proposal = Failure(
            Code.INVALID_ARGUMENT, "Commands run only for a loaded skill that a person approved."
        )
    if isinstance(proposal, Failure):
        task.stage(events.Attempted(call=call, sent=False))
        task.stage(Settled(outcome=proposal.code, message=proposal.message))
        problem = proposal.message.partition("\n")[0]  # a second line is advice for the model
        return Handoff(reason=Reason.BAD_CALL, detail=f"{call.name[:80]}: {problem}")

    return await _make(
        task, tools, events.Attempted(call=call), proposal if isinstance(proposal, RunCommand) else None
    )


async def _make(
    task: Task, tools: Tools, attempted: events.Attempted, command: RunCommand | None = None
) -> Handoff | None:
    call = attempted.call
    await task.record(attempted)
    if task.time_left() <= 0:  # the record itself can be slow
        task.stage(Settled(outcome=Code.DEADLINE_EXCEEDED, message="The time ran out before it was sent."))
        return Handoff(reason=Reason.DEADLINE)
    settled = await (_run(task, tools, command) if command else _send(tools, call))
    started = task.state.started
    # The server masks the secrets in its results, but a command can print an attachment.
    if started and started.masking and (command or started.also_masked):
        said = settled.model_dump(include={"data", "message"})
        settled = settled.model_copy(update=mask_json(said, started.also_masked))
    if task.time_left() <= 0:
        settled = settled.model_copy(update={"outcome": LATE})
    task.stage(settled)
    return _ending(call, settled)


def _may_run(task: Task, command: RunCommand) -> bool:
    loaded = task.state.skills.get(command.skill)
    return loaded is not None and loaded.shell is not None


async def _send(tools: Tools, call: Call) -> Settled:
    result = await tools.server.call(call.name, call.arguments)
    if error := result.error:
        return Settled(
            outcome=error.code,
            message=error.message,
            observed_at=result.observed_at,
            not_configured=error.not_configured,
        )
    return Settled(outcome=OK, data=result.data, observed_at=result.observed_at)


async def _run(task: Task, tools: Tools, command: RunCommand) -> Settled:
    try:
        result = await tools.shell.run(
            command.command,
            skill=task.state.skills[command.skill].skill,
            workspace=task.workspace,
            task_id=task.row.id,
            attachments=task.state.ticket.attachments,
            seconds=task.time_left(),
        )
    except StoreError:
        raise
    except InboundsError as error:
        return Settled(outcome=Code.UNAVAILABLE, message=str(error))
    data = {"command": command.command, **result.model_dump(mode="json")}
    if result.denied:  # its output is withheld, as a tool's result would be
        message = "A request that it made for this workspace was denied."
        return Settled(outcome=Code.PERMISSION_DENIED, message=message, data={"network": data["network"]})
    if result.timed_out:
        return Settled(outcome=Code.TIMEOUT, message="The command ran out of time and was killed.", data=data)
    return Settled(outcome=OK, data=data)


def _ending(call: Call, settled: Settled) -> Handoff | None:
    if settled.outcome == OK or settled.outcome in FAILED_CHECKS:
        return None
    if settled.outcome == LATE:
        return Handoff(reason=Reason.DEADLINE, detail="The last result came too late to be evidence.")
    if settled.outcome == Code.PERMISSION_DENIED:
        return call_denied(call.arguments)
    bad_call = settled.outcome == Code.INVALID_ARGUMENT
    return Handoff(reason=_STOPS[Code(settled.outcome)], detail=(settled.message or "") if bad_call else "")
