"""A tool call as both sides see it: closed arguments, and the envelope of its result."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)

from inbounds_common.contract.lossless import lossless
from inbounds_common.errors import InboundsError, explain

Json = dict[str, Any]

# Workspace ids, people's names and ticket labels: opaque, but one printable line.
Label = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
_LABELS: TypeAdapter[str] = TypeAdapter(Label)


def check_label(label: str) -> str:
    try:
        return _LABELS.validate_python(label)
    except ValidationError:
        raise InboundsError(
            f"{label[:50]!r} cannot be an id or a name: use one line of 1 to 200 characters."
        ) from None


def storable(arguments: object) -> object:
    """JSON can spell half a surrogate pair, which UTF-8 cannot."""
    return json.loads(json.dumps(arguments, ensure_ascii=False).encode(errors="replace"))


class Code(StrEnum):
    PERMISSION_DENIED = "PERMISSION_DENIED"
    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    BUDGET_EXHAUSTED = "BUDGET_EXHAUSTED"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    GRANT_CLOSED = "GRANT_CLOSED"
    TIMEOUT = "TIMEOUT"
    RATE_LIMITED = "RATE_LIMITED"
    UNAVAILABLE = "UNAVAILABLE"
    DRAFT_REJECTED = "DRAFT_REJECTED"


# How the message of an UNAVAILABLE begins when there is no source, so that asking again is no use.
NOT_CONFIGURED = "This server has no"


class Audience(StrEnum):
    CUSTOMER = "customer"
    STAFF = "staff"


@dataclass(frozen=True)
class Failure:
    """An expected way for a call to go wrong. The message tells a person what to do next."""

    code: Code
    message: str
    problems: tuple[str, ...] = ()  # of a rejected draft, one by one
    not_configured: bool = False  # UNAVAILABLE because there is no such source, so asking again is no use


class ToolResult(BaseModel):
    """A tool's `structuredContent`: `data` if `ok`, otherwise `error`."""

    ok: bool
    workspace: str | None
    attempts_left: int | None
    observed_at: str
    data: Json | None = None
    error: Failure | None = None
    evidence: str | None = None  # the id by which a draft cites this result, on a grant that takes drafts

    def to_wire(self) -> Json:
        return self.model_dump(mode="json", exclude={"error" if self.ok else "data"}, exclude_defaults=True)


class Arguments(BaseModel):
    """A closed schema. The docstring of each subclass is the description that models read."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)
    tool: ClassVar[str]

    @classmethod
    def description(cls) -> str:
        return " ".join((cls.__doc__ or "").split())

    @classmethod
    def input_schema(cls) -> Json:
        schema = cls.model_json_schema()
        for part in (schema, *schema.get("$defs", {}).values()):
            for untitled in (part, *part.get("properties", {}).values()):
                untitled.pop("title", None)
        schema.pop("description", None)
        return schema


def parse_call(tool: str, arguments: object, offered: Mapping[str, type[Arguments]]) -> Arguments | Failure:
    if tool not in offered:
        return Failure(Code.INVALID_ARGUMENT, f"There is no such tool. Use one of: {', '.join(offered)}.")
    with suppress(ValidationError):
        return offered[tool].model_validate(arguments)
    try:  # models often write "3" for 3
        return offered[tool].model_validate(lossless(arguments, offered[tool].input_schema()))
    except ValidationError as error:
        return Failure(Code.INVALID_ARGUMENT, f"Bad arguments for {tool} ({explain(error)}).")
