"""Run the cases under each set-up, through the real runtime and server, and grade each run."""

import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar
from uuid import uuid4

import anyio

from inbounds.evaluation.cases import Case
from inbounds.output.terminal import progress_bar, tell
from inbounds_client.model.protocol import Model
from inbounds_client.runtime.answers import choose_skills
from inbounds_client.settings import ModelSettings, RuntimeSettings, SkillSettings
from inbounds_client.state import events, ledger
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.packet import Packet
from inbounds_client.tasks.batch import in_order
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tasks.waiting import cost_of
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract.skills import SkillRef
from inbounds_common.contract.tools import Record
from inbounds_common.database import Database
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Section, Storage, read_toml

Table = TypeVar("Table", bound=Section)

_OUTAGES = (Reason.SERVER_LOST, Reason.GRANT_CLOSED, Reason.GRANT_REFUSED, Reason.SKILL_UNAVAILABLE)


class SetupFile(Section):
    profile: str | None = None
    model: ModelSettings = ModelSettings()
    skills: SkillSettings = SkillSettings()


class EvalSetup(NamedTuple):
    name: str
    settings: RuntimeSettings
    profile: str = "triage"
    model: Model | str | None = None  # instead of the one that the settings name


def read_setup(
    name: str, config: RuntimeSettings, path: Path | None, model: str | None, profile: str
) -> EvalSetup:
    """Read a set-up. Its file outranks the command's options, which outrank the config."""
    written = read_toml(path, SetupFile) if path else SetupFile()
    streamed = ModelSettings(stream=True)  # it times the first token, so only a stated `false` turns it off
    changes: dict[str, object] = {
        "model": _overlaid(streamed, config.model, written.model),
        "skills": _overlaid(config.skills, written.skills),
    }
    if path and "name" in written.model.model_fields_set:
        model, changes["folder"] = None, path.absolute().parent  # where its `scripted:FILE` is
    return EvalSetup(name, config.model_copy(update=changes), written.profile or profile, model)


def _overlaid(base: Table, *layers: Table) -> Table:
    changes = {key: getattr(layer, key) for layer in layers for key in layer.model_fields_set}
    return base.model_copy(update=changes)


class Run(Record):
    case: str
    misses: tuple[str, ...]
    """Empty if the run was right."""
    needed_skills: dict[str, bool]
    """Whether each was loaded."""
    unwanted_skills: dict[str, bool]
    outage: bool
    """A server failed or refused, so this run says nothing of the set-up."""
    first_token: float | None
    """Seconds, in the first model call that was timed: the one that reads the whole prompt."""
    seconds: float
    packet: Packet
    cost: float | None
    """In money, if `[prices]` has the model."""

    @property
    def routing_faults(self) -> list[str]:
        return [
            *(f"did not load {name}" for name, loaded in self.needed_skills.items() if not loaded),
            *(f"loaded {name}" for name, loaded in self.unwanted_skills.items() if loaded),
        ]


async def run_cases(
    deployment: Runtime, cases: Sequence[Case], setups: Sequence[EvalSetup], repeat: int = 1, at_once: int = 1
) -> dict[str, list[Run]]:
    """Return each set-up's runs. They use a throwaway ledger, so no queue lists and no batch reuses them."""
    runs: dict[str, list[Run]] = {setup.name: [] for setup in setups}
    # The set-ups take turns at going first, so that a slow minute or a warm cache favours neither.
    turns = [
        (setup, case)
        for number, case in enumerate(list(cases) * repeat)
        for setup in (setups[::-1] if number % 2 else setups)
    ]
    async with AsyncExitStack() as stack:
        scratch = Storage(path=Path(stack.enter_context(TemporaryDirectory(prefix="inbounds-eval-"))))
        db = stack.enter_context(ledger.open_ledger(scratch))
        stack.callback(_discard_work, db, deployment.shell)
        runtimes = {}
        for setup in setups:
            runtime = runtimes[setup.name] = Runtime(setup.settings, db, deployment.operator)
            stack.push_async_callback(runtime.models.aclose)
            runtime.shell = deployment.shell  # which knows what has been approved
            runtime.grant_label = "eval {}"
            await _check(runtime, setup, cases)
        advance = stack.enter_context(progress_bar("Runs", len(turns)))

        async def work(turn: tuple[EvalSetup, Case]) -> tuple[str, Run]:
            setup, case = turn
            run = await _run(runtimes[setup.name], setup, case)
            advance()
            return setup.name, run

        await in_order(turns, work, lambda done: runs[done[0]].append(done[1]), at_once)
    return runs


async def _check(runtime: Runtime, setup: EvalSetup, cases: Sequence[Case]) -> None:
    """Find a wrong model, profile, workspace or skill before any token is paid for."""
    forced = runtime.setup(setup.model, profile=setup.profile).skills
    known: dict[str, set[str]] = {}
    for case in cases:
        workspace = case.expected.workspace
        try:
            if workspace not in known:
                async with runtime.skill_library(workspace) as library:
                    offered, loaded = await choose_skills(library, forced, setup.settings)
                    known[workspace] = {skill.name for skill in (*offered, *loaded, *await library.catalog())}
                await _warn_of_scripts(runtime, setup, workspace, [*offered, *loaded], cases)
        except InboundsError as error:
            raise InboundsError(
                f"The {setup.name} cannot run in the workspace {workspace}: {error}"
            ) from None
        if unknown := {*case.expected.loads, *case.expected.never_loads} - known[workspace]:
            raise InboundsError(
                f"{case.name}: {workspace} has no skill {min(unknown)}. `inbounds skill list` names them."
            )


async def _warn_of_scripts(
    runtime: Runtime, setup: EvalSetup, workspace: str, skills: Sequence[SkillRef], cases: Sequence[Case]
) -> None:
    """Warn of scripts that are not approved, or their skill would be scored as if they had run."""
    chosen = {name.partition("@")[0] for name in (*setup.settings.skills.load, *setup.settings.skills.pin)}
    chosen |= {name for case in cases if case.expected.workspace == workspace for name in case.expected.loads}
    has_shell = setup.settings.profile(setup.profile).shell
    for skill in skills:
        if not skill.has_scripts or not (has_shell or skill.name in chosen):
            continue
        name, causes = f"{skill.name}@{skill.version}", []
        if not has_shell:
            causes.append(f"The profile {setup.profile} has no shell: pass --profile deep.")
        if not await runtime.shell.is_approved(skill, workspace):
            causes.append(
                f"They are not approved: run `inbounds skill approve {name} --workspace {workspace}`."
            )
        if causes:
            tell(f"Warning: in the {setup.name}, the scripts of {name} cannot run. {' '.join(causes)}")


def _discard_work(db: Database, shell: Shell) -> None:
    """Delete the commands' files from the real store, where no purge would find them without their task."""
    with db.reading() as tx:
        rows = ledger.newest(tx, sys.maxsize)
    for row in rows:
        if row.setup.profile.shell:
            shell.discard(row.id)


async def _run(runtime: Runtime, setup: EvalSetup, case: Case) -> Run:
    # The audit log shows the reference. Tickets that shared one would join a thread, and see each other.
    ticket = case.ticket.model_copy(update={"reference": f"{Path(case.name).name} {uuid4().hex[:8]}"})
    began = anyio.current_time()
    packet = await runtime.run(
        ticket, workspace=case.expected.workspace, model=setup.model, profile=setup.profile
    )
    seconds = anyio.current_time() - began
    timed = await runtime.db.read(lambda tx: ledger.events_of(tx, ledger.find(tx, packet.uuid)))
    history, expected = [event for _, event in timed], case.expected
    # Only what the model could choose is routing: not a forced skill, nor any when the catalog is off.
    starts = [event for event in history if isinstance(event, events.Started)]
    choices = {skill.name for start in starts for skill in (*start.offered, *start.left_out)}
    loaded = {skill.name for skill in packet.skills}
    answers = [event for event in history if isinstance(event, events.Replied | events.ModelFailed)]
    timings = (event.turn.first_token_seconds for event in answers if isinstance(event, events.Replied))
    model_down = packet.reason is Reason.MODEL_LOST and isinstance(answers[-1], events.ModelFailed)
    return Run(
        case=case.name,
        misses=list(expected.misses(packet, partial(runtime.shell.read_artifact, packet.uuid))),
        needed_skills={name: name in loaded for name in expected.loads if name in choices},
        unwanted_skills={name: name in loaded for name in expected.never_loads if name in choices},
        outage=model_down or packet.reason in _OUTAGES,
        first_token=next((timing for timing in timings if timing is not None), None),
        seconds=seconds,
        packet=packet,
        cost=cost_of(runtime.settings, packet.model, packet.usage),
    )
