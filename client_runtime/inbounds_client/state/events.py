"""Everything that happens in a task: the messages to and from a model, what it may propose, and the events.

The ledger stores the events in order, and the state and the trace are read from them. A proposal's docstring is
what the model reads.
"""

import uuid
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, field_validator

from inbounds_client.state.handoffs import Handoff, Topic
from inbounds_common.contract.skills import MAIN_FILE, SkillRef
from inbounds_common.contract.tools import Arguments, Json, Record, storable
from inbounds_common.drafts.draft import Line, Lines
from inbounds_common.drafts.evidence import COMMAND_TOOL
from inbounds_common.masking import Contact

OK, UNKNOWN, LATE = "ok", "unknown", "late"
STAFF_TEXT = "staff"  # the id by which a model asks for it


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

    def without(self, is_needless: Callable[[str, Any], bool]) -> "ToolSpec":
        """Drop some keywords from the schema, at any depth. The runtime still checks them."""

        def pruned(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: pruned(value) for key, value in part.items() if not is_needless(key, value)}
            return list(map(pruned, part)) if isinstance(part, list) else part

        return self.model_copy(update={"input_schema": pruned(self.input_schema)})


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


class Started(Record):
    """The task began. This sets the instructions and the skills' versions for its whole life."""

    kind: Literal["started"] = "started"
    system: str
    settings_digest: str = ""
    offered: tuple[SkillRef, ...] = ()
    left_out: tuple[SkillRef, ...] = ()
    forced: tuple[SkillRef, ...] = ()
    masking: bool = False
    also_masked: tuple[Contact, ...] = ()
    pictures: bool = False


class Resumed(Record):
    kind: Literal["resumed"] = "resumed"


class Asked(Record):
    """A model call, as what it adds to the conversation. With `fresh`, the conversation starts again."""

    kind: Literal["asked"] = "asked"
    message: UserMessage | None
    fresh: Literal["start", "near_limit", "overflow", "tools_changed", "stale"] | None = None
    tools: tuple[ToolSpec, ...] = ()
    estimated_tokens: int
    is_last: bool = False
    """The model is told to finish, and no further call of its is sent."""


class Replied(Record):
    kind: Literal["replied"] = "replied"
    turn: Turn


class ModelFailed(Record):
    kind: Literal["model_failed"] = "model_failed"
    fault: Fault


class Attempted(Record):
    """One attempt was spent."""

    kind: Literal["attempted"] = "attempted"
    call: Call
    sent: bool = True
    preloaded: bool = False
    """The runtime made the call, before the model's first turn."""


class Settled(Record):
    """How the open attempt ended: `ok`, `unknown`, `late` or an error code."""

    kind: Literal["settled"] = "settled"
    outcome: str
    message: str | None = None
    data: Json | None = None
    observed_at: str | None = None
    not_configured: bool = False


class Refused(Record):
    """A call that came when no attempt or time was left for it."""

    kind: Literal["refused"] = "refused"
    call: Call
    code: str


class SkillLoaded(Record):
    kind: Literal["skill_loaded"] = "skill_loaded"
    skill: SkillRef
    path: str
    text: str
    chosen_by: Literal["model", "operator"]
    shell: str | None = None
    """How to use its sandbox, if it may be used."""
    no_shell: str | None = None
    """Why its scripts cannot run."""


class Noted(Record):
    kind: Literal["noted"] = "noted"
    topic: Literal["hypothesis", "open_question", "note"]
    text: str


class AttachmentRead(Record):
    """A part of a text attachment, which becomes evidence of what the customer sent."""

    kind: Literal["attachment_read"] = "attachment_read"
    name: str
    offset: int
    text: str
    more: bool


class Answered(Record):
    """The runtime's own answer to a call that costs no attempt."""

    kind: Literal["answered"] = "answered"
    call: Call
    text: str = ""
    is_error: bool = False
    original: str | None = None
    """The id of what to show with it, from `offset` on."""
    offset: int = 0


class Judged(Record):
    """A language model read the draft. Its tokens count as the task's."""

    kind: Literal["judged"] = "judged"
    usage: Usage


class Finished(Record):
    kind: Literal["finished"] = "finished"
    handoff: Handoff | None


def judged(tokens: Mapping[str, int]) -> list[Judged]:
    return [Judged(usage=Usage(**tokens))] if tokens else []


def doubts(ending: Json) -> list[Noted]:
    """Return the events that keep the hypotheses and open questions of a draft or a handoff."""
    topics = {"hypothesis": "hypotheses", "open_question": "open_questions"}
    return [
        Noted(topic=topic, text=text) for topic, field in topics.items() for text in ending.get(field, ())
    ]


Event = (
    Started
    | Resumed
    | Asked
    | Replied
    | ModelFailed
    | Attempted
    | Settled
    | Refused
    | SkillLoaded
    | Noted
    | AttachmentRead
    | Answered
    | Judged
    | Finished
)
EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])
