"""A conversation with a model, as the ledger stores it."""

import uuid
from typing import Any, Literal

from pydantic import Field, field_validator

from inbounds_common.contract.tools import Arguments, Json, Record, storable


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
