"""What a model may propose besides a draft and the server's tools. The docstrings are what the model reads."""

from typing import Literal

from pydantic import Field

from inbounds_client.state.handoffs import Topic
from inbounds_common.contract.skills import MAIN_FILE
from inbounds_common.contract.tools import Arguments
from inbounds_common.drafts.draft import Line, Lines
from inbounds_common.drafts.evidence import COMMAND_TOOL

STAFF_TEXT = "staff"  # the id by which a model asks for it


class HandOff(Arguments):
    """Finish without a reply, because the evidence does not support one or a person must act."""

    tool = "hand_off"
    reason: str = Field(
        min_length=1, max_length=8000, description="Why, and who should look next, in words for the employee."
    )
    topic: Topic | None = Field(default=None, description="Set if one fits. It decides who is asked to act.")
    hypotheses: Lines = Field(default=[])
    open_questions: Lines = Field(default=[])


class NoReply(Arguments):
    """Finish because the message needs no answer at all, such as spam."""

    tool = "no_reply"
    reason: Line


class LoadSkill(Arguments):
    """Read a skill from the catalog, or one of a loaded skill's files. Costs no attempt."""

    tool = "load_skill"
    name: Line
    path: Line = Field(default=MAIN_FILE, description="A file within the skill.")


class Note(Arguments):
    """Keep something in the task's state, which outlasts this conversation. Costs no attempt."""

    tool = "note"
    kind: Literal["hypothesis", "open_question", "note"]
    text: Line


class Reread(Arguments):
    """Read an attachment, or something that was cut short. Costs no attempt."""

    tool = "reread"
    id: Line = Field(
        description="An attachment's name, an evidence id such as E1, `ticket`, `state`, or a loaded `skill/path`."
    )
    offset: int = Field(default=0, ge=0, description="The character to start from.")


class RunCommand(Arguments):
    """Run a shell command in the sandbox of a loaded, approved skill. Costs one attempt. The output is
    computed evidence: it never proves a job's state or what the docs say."""

    tool = COMMAND_TOOL
    skill: Line
    command: str = Field(min_length=1, max_length=20_000, pattern=r"^[^\x00]*$")
