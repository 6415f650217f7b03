"""Choose a task's skills, and load them at the versions that it started with. A skill grants nothing."""

from collections.abc import Sequence
from typing import Literal

from inbounds_client.runtime.attempt import Tools
from inbounds_client.runtime.task import Task
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import Answered, SkillLoaded
from inbounds_client.state.messages import Call
from inbounds_client.state.proposals import LoadSkill
from inbounds_client.tools.skills import SkillLibrary
from inbounds_common.contract.skills import MAIN_FILE, SkillError, SkillRef


async def load_forced_skills(task: Task, tools: Tools) -> None:
    for skill in task.state.started.forced if task.state.started else ():
        if skill.name not in task.state.skills:
            await _load(task, tools, skill, MAIN_FILE, "operator")


async def load_skill(task: Task, tools: Tools, call: Call, proposal: LoadSkill) -> None:
    pinned = {skill.name: skill for skill in task.state.loadable_skills}
    wanted = f"{proposal.name}/{proposal.path}"
    try:
        if proposal.name not in pinned:
            raise SkillError("There is no such skill.")
        if proposal.path != MAIN_FILE and proposal.name not in task.state.skills:
            raise SkillError("Load the skill itself before its files.")
        if wanted not in task.state.skill_files:
            await task.record()
            await _load(task, tools, pinned[proposal.name], proposal.path, "model")
    except SkillError as error:
        task.stage(Answered(call=call, is_error=True, text=str(error)))
    else:
        task.stage(Answered(call=call, original=wanted))


async def _load(
    task: Task, tools: Tools, skill: SkillRef, path: str, chosen_by: Literal["model", "operator"]
) -> None:
    content = await tools.server.skills.read(skill, path)
    text = (
        f"(A binary file of {len(content)} bytes.)"
        if b"\x00" in content
        else content.decode(errors="replace")
    )
    shell = no_shell = None
    why: str | None
    if path == MAIN_FILE:
        if not task.state.profile.shell:
            why = f"the profile {task.row.setup.profile_name} has no shell (`--profile deep` has one)."
        elif not await tools.shell.is_approved(skill, task.workspace):
            why = "nobody has approved this version for this workspace (`inbounds skill approve`)."
        elif (why := await tools.shell.unavailable()) is None:
            shell = tools.shell.describe(skill)
        if why and any(file.startswith("scripts/") for file in skill.files):
            no_shell = f"The scripts of {skill.name} cannot run: {why}"
    task.stage(
        SkillLoaded(skill=skill, path=path, text=text, chosen_by=chosen_by, shell=shell, no_shell=no_shell)
    )


async def choose_skills(
    library: SkillLibrary, forced: Sequence[str], settings: RuntimeSettings
) -> tuple[list[SkillRef], list[SkillRef]]:
    """Return the catalog and the forced skills, at their current versions."""
    loaded = await _by_name(library, forced)
    catalog = {}
    if settings.skills.offer:
        catalog = {skill.name: skill for skill in await library.catalog()}
        catalog |= await _by_name(library, settings.skills.pin)
    return [skill for name, skill in catalog.items() if name not in loaded], list(loaded.values())


async def _by_name(library: SkillLibrary, names_and_versions: Sequence[str]) -> dict[str, SkillRef]:
    found = {}
    for wanted in names_and_versions:
        if (skill := await library.find(wanted)) is None:
            raise SkillError(f"This workspace has no skill {wanted}.")
        found[skill.name] = skill
    return found
