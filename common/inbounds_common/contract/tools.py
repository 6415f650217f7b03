"""The arguments and the result of a tool call, as the server and the runtime both see them."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal, Union

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    create_model,
)

from inbounds_common.errors import InboundsError, explain

Json = dict[str, Any]

# Workspace ids, people's names and ticket labels: opaque, but one printable line.
Label = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
_LABELS: TypeAdapter[str] = TypeAdapter(Label)


_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}
_BOUNDS = {
    "minLength": "min_length",
    "maxLength": "max_length",
    "pattern": "pattern",
    "minimum": "ge",
    "maximum": "le",
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?")


def check_label(label: str) -> str:
    try:
        return _LABELS.validate_python(label)
    except ValidationError:
        raise InboundsError(
            f"{label[:50]!r} cannot be an id or a name: use one line of 1 to 200 characters."
        ) from None


def storable(arguments: object) -> object:
    """Make arguments safe to store: JSON can spell half a surrogate pair, which UTF-8 cannot."""
    return json.loads(json.dumps(arguments, ensure_ascii=False).encode(errors="replace"))


# Keys of a tool's `_meta` in `tools/list`.
PRELOAD_META = "inbounds/preload"  # call it before the model's first turn
NOT_CONFIGURED_META = "inbounds/not_configured"  # it has no source, so calling it is no use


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
        return Failure(Code.INVALID_ARGUMENT, f"There is no such tool.\nUse one of: {', '.join(offered)}.")
    with suppress(ValidationError):
        return offered[tool].model_validate(arguments)
    try:  # models often write "3" for 3
        return offered[tool].model_validate(lossless(arguments, offered[tool].input_schema()))
    except ValidationError as error:
        return Failure(Code.INVALID_ARGUMENT, f"Bad arguments for {tool} ({explain(error)}).")


def arguments_for(tool: str, description: str, schema: Json) -> type[Arguments]:
    """Build an arguments model from a schema of scalars. Anything richer is left for its server to check."""
    required = schema.get("required", ())
    # An argument's name may be one that pydantic keeps for itself, so it is only an alias.
    fields: dict[str, Any] = {
        f"argument_{number}": (
            _annotation(part),
            Field(
                ... if name in required else part.get("default"),
                alias=name,
                description=part.get("description"),
            ),
        )
        for number, (name, part) in enumerate(schema.get("properties", {}).items())
    }
    arguments = create_model(tool, __base__=Arguments, __doc__=description, **fields)
    arguments.tool = tool
    return arguments


def _annotation(schema: Json) -> Any:
    if "anyOf" in schema:
        return Union[tuple(map(_annotation, schema["anyOf"]))]  # noqa: UP007
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    bounds = {ours: schema[theirs] for theirs, ours in _BOUNDS.items() if theirs in schema}
    return Annotated[_TYPES.get(str(schema.get("type")), Any), Field(**bounds)]


def lossless(arguments: object, schema: dict[str, Any]) -> object:
    """Convert arguments to their schema's types where nothing is lost. Validation reports the rest."""
    return _converted(arguments, schema, schema.get("$defs", {}))


def _converted(value: object, schema: dict[str, Any], definitions: dict[str, Any]) -> object:
    if "$ref" in schema:
        schema = definitions.get(schema["$ref"].rpartition("/")[2], {})
    kinds = [kind for kind in schema.get("anyOf", ()) if kind.get("type") != "null"]
    if len(kinds) == 1:
        return _converted(value, kinds[0], definitions)
    match schema.get("type"), value:
        case "object", dict() as given:
            return _object(given, schema, definitions)
        case "array", list() as items:
            return [_converted(item, schema.get("items", {}), definitions) for item in items]
        case (("integer" | "number"), str() as text) if _NUMBER.fullmatch(text.strip()):
            return _converted(json.loads(text.strip()), schema, definitions)
        case "integer", float() as number if number.is_integer() and abs(number) < 2**53:
            return int(number)
        case "boolean", str() as text:
            return {"true": True, "false": False}.get(text.strip().lower(), text)
        case "string", int() if not isinstance(value, bool):
            return str(value)
        case _, str() as text if "enum" in schema:
            alike = [choice for choice in schema["enum"] if str(choice).casefold() == text.casefold()]
            return alike[0] if len(alike) == 1 else text
    return value


def _object(given: dict[str, Any], schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    properties, converted = schema.get("properties", {}), dict(given)
    for name in given.keys() & properties.keys():
        value = converted[name] = _converted(given[name], properties[name], definitions)
        if value is None and name not in schema.get("required", ()):
            del converted[name]
        elif name == "limit" and type(value) is int:  # whoever asks for more is content with the most
            converted[name] = min(value, properties[name].get("maximum", value))
    return converted


class Record(BaseModel):
    """Something that is stored as JSON, so a field that is added later needs a default."""

    model_config = ConfigDict(frozen=True)
