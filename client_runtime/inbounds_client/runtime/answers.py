"""Answer the proposals that cost no attempt, such as a draft or a skill to load, and complete a handoff."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from inbounds_client.instructions.context import original
from inbounds_client.model.playbook.request import words_in
from inbounds_client.model.protocol import Model, RemoteModel, Request
from inbounds_client.runtime.attempt import Tools
from inbounds_client.runtime.task import Ending, Task
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import (
    Answered,
    AttachmentRead,
    Call,
    Fault,
    HandOff,
    LoadSkill,
    Note,
    Noted,
    Reread,
    SkillLoaded,
    ToolSpec,
    UserMessage,
    doubts,
    judged,
)
from inbounds_client.state.handoffs import NEEDS_NO_ANSWER, Handoff, Reason
from inbounds_client.state.state import State
from inbounds_client.tools.connection import SkillLibrary
from inbounds_common.contract.skills import MAIN_FILE, SkillError, SkillRef
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import contains
from inbounds_common.drafts.mentions import as_typed
from inbounds_common.drafts.review import INSTRUCTIONS, Report, Reviewer
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.errors import InboundsError
from inbounds_common.languages import script_of

ATTACHMENT_PART = 12_000  # characters
REPAIRS = 1


async def review_draft(
    task: Task, call: Call, draft: Draft, model: Model, settings: RuntimeSettings
) -> Ending | None:
    """Review a draft, and send it back only if it is refused. Flags go to the employee, never the model."""
    ask = partial(_ask_as_judge, model, task.state) if isinstance(model, RemoteModel) else None
    reviewer = Reviewer(settings.drafts, settings.model.anthropic_url, ask)
    checked = await reviewer.review(draft, task.state.grounds, task.time_left())
    if isinstance(checked, list):
        return reject_draft(task, call, checked)
    task.stage(*doubts(vars(draft)), *judged(checked.judge_tokens))
    return checked


async def _ask_as_judge(model: RemoteModel, state: State, case: str) -> tuple[object, Mapping[str, int]]:
    tool = ToolSpec(name=Report.tool, description=Report.description(), input_schema=Report.input_schema())
    message = UserMessage(text=case, pictures=range(len(state.pictures)))
    answer = await model.ask(Request(INSTRUCTIONS, [tool], [message], list(state.visible.pictures.values())))
    if isinstance(answer, Fault):
        raise InboundsError(answer.message)
    return answer.calls[0].arguments if answer.calls and not answer.cut_short else None, vars(answer.usage)


def reject_draft(task: Task, call: Call, problems: list[str]) -> Handoff | None:
    """Send a draft's problems back to the model. Each has what is wrong on its first line, then advice."""
    listed = "\n".join("- " + problem.replace("\n", " ") for problem in problems)
    task.stage(Answered(call=call, is_error=True, text=f"The draft failed its checks.\n{listed}"))
    if task.state.rejected_drafts <= REPAIRS:
        return None
    return Handoff(reason=Reason.DRAFT_REJECTED, detail=" ".join(p.partition("\n")[0] for p in problems))


def hand_off(task: Task, proposal: HandOff) -> Handoff:
    task.stage(*doubts(vars(proposal)))
    return Handoff(reason=Reason.MODEL_HANDOFF, detail=proposal.reason, topic=proposal.topic)


def note(task: Task, call: Call, proposal: Note) -> None:
    task.stage(Noted(topic=proposal.kind, text=proposal.text), Answered(call=call, text="Kept."))


def reread(task: Task, call: Call, proposal: Reread) -> None:
    name = re.sub("^attachments?/", "", proposal.id)
    if original(task.state, proposal.id):
        task.stage(Answered(call=call, original=proposal.id, offset=proposal.offset))
    elif name in task.state.visible.texts:
        task.stage(_read_attachment(task, call, name, proposal.offset))
    else:
        text = "Nothing in this task has that id. Of the attachments, only text and PDFs can be read."
        task.stage(Answered(call=call, is_error=True, text=text))


def _read_attachment(task: Task, call: Call, name: str, offset: int) -> Answered:
    """Read part of an attachment. It becomes evidence, so that a claim can quote what the customer sent."""
    whole, evidence = task.state.visible.texts[name], task.state.evidence
    if offset >= len(whole):
        return Answered(call=call, is_error=True, text=f"Its text ends at {len(whole)}.")
    end = offset + ATTACHMENT_PART
    if end < len(whole):  # at the end of a line, so that no id or number is cut in two
        end = whole.rfind("\n", end - ATTACHMENT_PART // 10, end) + 1 or end
    task.stage(AttachmentRead(name=name, offset=offset, text=whole[offset:end], more=end < len(whole)))
    return Answered(call=call, original=next(reversed(evidence)))


def brief(handoff: Handoff, state: State, settings: DraftSettings) -> Handoff:
    kinds = () if handoff.reason in NEEDS_NO_ANSWER else (handoff.topic, handoff.reason, "default")
    contact = next((settings.contacts[kind] for kind in kinds if kind and kind in settings.contacts), None)
    reply = _ask_to_check_id(state, settings) if handoff.reason is Reason.DENIED else None
    return handoff.model_copy(update={"contact": contact, "suggested_reply": reply})


def _ask_to_check_id(state: State, settings: DraftSettings) -> str:
    """Write a reply that asks to check the id. It never shows whether the job exists."""
    words = words_in(script_of(f"{state.ticket.body[:5000]}\n{state.ticket.subject}"))
    arguments = state.attempts[-1].arguments if state.attempts else None
    asked = [str(value) for value in arguments.values()] if isinstance(arguments, dict) else []
    written = as_typed(state.ticket.customer_text[:50_000])
    named = next((value for value in asked if len(value) <= 80 and contains(written, value)), None)
    body = words["check_this_id"].format(id=named) if named else words["check_the_id"]
    return "\n\n".join([words["greeting"], body, settings.signature.strip() or words["closing"]])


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
