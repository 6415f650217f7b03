"""Run the cases under each set-up, through the real runtime and server, and grade each run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from uuid import uuid4

import anyio

from inbounds.evaluation.cases import Case, CaseFile, alternatives, occurs
from inbounds.output.terminal import tell
from inbounds_client.model.protocol import Model
from inbounds_client.runtime.answers import choose_skills
from inbounds_client.settings import ModelSettings, RuntimeSettings, SkillSettings
from inbounds_client.state import events, ledger
from inbounds_client.state.events import Event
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


# Any other handoff is a guard stopping a model that went wrong, which no case should give credit for.
_CHOSEN_HANDOFFS = (Reason.MODEL_HANDOFF, Reason.DENIED)
_OUTAGES = (Reason.SERVER_LOST, Reason.GRANT_CLOSED, Reason.GRANT_REFUSED, Reason.SKILL_UNAVAILABLE)


class SetupFile(Section):
    profile: str | None = None
    model: ModelSettings = ModelSettings()
    skills: SkillSettings = SkillSettings()


@dataclass(frozen=True)
class EvalSetup:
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
    return base.model_copy(
        update={key: getattr(layer, key) for layer in layers for key in layer.model_fields_set}
    )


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
    cost: float | None = None
    """In money, if `[prices]` has the model."""

    @property
    def routed_right(self) -> bool | None:
        if not (self.needed_skills or self.unwanted_skills):
            return None
        return all(self.needed_skills.values()) and not any(self.unwanted_skills.values())


def grade(
    case: Case,
    packet: Packet,
    history: Sequence[Event],
    seconds: float,
    read_artifact: Callable[[str], bytes | None] = lambda name: None,
) -> Run:
    # Only what the model could choose is routing: not a forced skill, nor any when the catalog is off.
    choices = {
        skill.name
        for event in history
        if isinstance(event, events.Started)
        for skill in (*event.offered, *event.left_out)
    }
    loaded = {skill.name for skill in packet.skills}
    answers = [event for event in history if isinstance(event, events.Replied | events.ModelFailed)]
    timings = (event.turn.first_token_seconds for event in answers if isinstance(event, events.Replied))
    model_down = packet.reason is Reason.MODEL_LOST and isinstance(answers[-1], events.ModelFailed)
    return Run(
        case=case.name,
        misses=(*_misses(case.expected, packet), *_missing_artifacts(case.expected, packet, read_artifact)),
        needed_skills={name: name in loaded for name in case.expected.loads if name in choices},
        unwanted_skills={name: name in loaded for name in case.expected.never_loads if name in choices},
        outage=model_down or packet.reason in _OUTAGES,
        first_token=next((timing for timing in timings if timing is not None), None),
        seconds=seconds,
        packet=packet,
    )


def _missing_artifacts(
    expected: CaseFile, packet: Packet, read: Callable[[str], bytes | None]
) -> Iterator[str]:
    for pattern, phrases in expected.artifacts.items():
        names = [file.name for file in packet.artifacts if fnmatchcase(file.name, pattern)]
        if not names:
            yield f"left no file {pattern}"
        elif phrases:
            text = "\n".join((read(name) or b"").decode(errors="replace") for name in names)
            yield from (
                f"{pattern} does not say “{phrase}”" for phrase in phrases if not occurs(phrase, text)
            )


def _misses(expected: CaseFile, packet: Packet) -> Iterator[str]:
    if packet.reply is None:
        if packet.reason not in _CHOSEN_HANDOFFS:
            yield f"was stopped ({packet.reason}): {packet.explanation}"
        elif expected.result == "draft":
            yield f"handed off, where a draft was expected: {packet.explanation}"
        return
    if expected.result == "handoff":
        yield "drafted, where a handoff was expected"
    for phrase in expected.cites:
        if not any(
            occurs(words, claim.passage) and (occurs(words, claim.text) or occurs(words, claim.quote))
            for words in alternatives(phrase)
            for claim in packet.claims
        ):
            yield f"does not cite “{phrase}”"
    yield from (f"does not say “{phrase}”" for phrase in expected.says if not occurs(phrase, packet.reply))
    yield from (f"says “{phrase}”" for phrase in expected.never_says if occurs(phrase, packet.reply))


async def run_cases(
    deployment: Runtime,
    cases: Sequence[Case],
    setups: Sequence[EvalSetup],
    repeat: int = 1,
    at_once: int = 1,
    on_run: Callable[[], None] = lambda: None,
) -> list[list[Run]]:
    """Return each set-up's runs. They use a throwaway ledger, so no queue lists and no batch reuses them."""
    async with AsyncExitStack() as stack:
        scratch = Storage(path=Path(stack.enter_context(TemporaryDirectory(prefix="inbounds-eval-"))))
        db = stack.enter_context(ledger.open_ledger(scratch))
        stack.callback(_discard_work, db, deployment.shell)
        runtimes = [Runtime(setup.settings, db, deployment.operator) for setup in setups]
        for runtime, setup in zip(runtimes, setups, strict=True):
            stack.push_async_callback(runtime.models.aclose)
            runtime.shell = deployment.shell  # which knows what has been approved
            runtime.grant_label = "eval {}"
            await _check(runtime, setup, cases)

        runs: list[list[Run]] = [[] for _ in setups]

        async def work(turn: tuple[Case, int]) -> tuple[int, Run]:
            case, side = turn
            run = await _run(runtimes[side], setups[side], case)
            on_run()
            return side, run

        # The set-ups take turns at going first, so that a slow minute or a warm cache favours neither.
        turns = [
            (case, (side + number) % len(setups))
            for number, case in enumerate(list(cases) * repeat)
            for side in range(len(setups))
        ]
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
    history = await runtime.db.read(lambda tx: ledger.events_of(tx, ledger.find(tx, packet.uuid)))
    run = grade(
        case,
        packet,
        [event for _, event in history],
        seconds,
        partial(runtime.shell.read_artifact, packet.uuid),
    )
    return run.model_copy(update={"cost": cost_of(runtime.settings, packet.model, packet.usage)})
