"""Everything that happens in a task. The ledger stores these in order; state and trace are read from them."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from inbounds_client.state.handoffs import Handoff
from inbounds_client.state.messages import Call, Fault, ToolSpec, Turn, Usage, UserMessage
from inbounds_common.contract.skills import SkillRef
from inbounds_common.contract.tools import Json, Record
from inbounds_common.masking import Contact

OK, UNKNOWN, LATE = "ok", "unknown", "late"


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
