"""A conversation with a model, and what a model may propose in it. A proposal's docstring is what it reads."""

import uuid
from typing import Any, Literal

from pydantic import Field, field_validator

from inbounds_client.state.handoffs import Topic
from inbounds_common.contract.skills import MAIN_FILE
from inbounds_common.contract.tools import Arguments, Json, Record, storable
from inbounds_common.drafts.draft import Line, Lines
from inbounds_common.drafts.evidence import COMMAND_TOOL


class Call(Record):
    name: str
    arguments: Any = Field(default_factory=dict)
    id: str = Field(default_factory=lambda: f"call_{uuid.uuid4().hex[:16]}")

    _storable = field_validator("arguments")(storable)

    @classmethod
    def of(cls, proposal: Arguments) -> "Call":
        return cls(name=proposal.tool, arguments=proposal.model_dump(exclude_defaults=True))


class Usage(Record):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total(self) -> int:
        return sum(vars(self).values())

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + vars(other)[name] for name, count in vars(self).items()})


class Turn(Record):
    """One reply from a model."""

    calls: tuple[Call, ...] = ()
    text: str = ""
    cut_short: str | None = None
    """Why the reply is incomplete, if it is. None of its calls is run."""
    raw: list[Json] | None = None
    """The provider's own blocks, which it must get back unchanged."""
    usage: Usage = Usage()
    first_token_seconds: float | None = None


class Fault(Record):
    """A model call that gave no reply."""

    kind: Literal["passing", "overflow", "stale", "fatal", "blocked"]
    """`passing` is tried again. `overflow` and `stale` need a fresh conversation. `fatal` ends this task, and
    `blocked`, such as a bad key or a spend cap, would end every task until a person acts."""
    message: str
    retry_after: float | None = None
    pictures_refused: bool = False


class CallResult(Record):
    call_id: str
    text: str
    is_error: bool = False


class UserMessage(Record):
    results: tuple[CallResult, ...] = ()
    text: str = ""
    pictures: tuple[int, ...] = ()
    """Which of the ticket's pictures to show, by their places."""


class ToolSpec(Record):
    name: str
    description: str
    input_schema: Json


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
