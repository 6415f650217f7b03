"""A lookup as a tool, with a closed schema made from its settings."""

from pydantic import TypeAdapter

from inbounds_common.contract.tools import Arguments, Failure, Json, Label, arguments_for
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.lookups.settings import Argument, LookupSettings
from inbounds_server.sources.lookups.source import Lookup

_ROW = {"type": "object", "properties": {"workspace_id": {"type": "string"}}, "required": ["workspace_id"]}
_DATA = {
    "properties": {"rows": {"type": "array", "items": _ROW}, "truncated": {"type": "boolean"}},
    "required": ["rows", "truncated"],
}
_ABOUT_EVERY_LOOKUP = (
    "Returns `rows`, all of this workspace, and `truncated`, which is true if more were left out. "
    "No rows means that none matched. Costs one attempt."
)
_LARGEST = 2**53 - 1  # what JSON carries exactly, and any database can bind


def lookup_tool(lookup: Lookup) -> Tool:
    async def read(scope: Scope, asked: Arguments) -> Json | Failure:
        return await lookup.read(scope, asked.model_dump(by_alias=True))

    return Tool(arguments_of(lookup.settings), _DATA, read)


def arguments_of(settings: LookupSettings) -> type[Arguments]:
    schema = {
        "properties": {name: _schema_of(argument) for name, argument in settings.arguments.items()},
        "required": [name for name, argument in settings.arguments.items() if argument.required],
    }
    return arguments_for(settings.name, f"{settings.description} {_ABOUT_EVERY_LOOKUP}", schema)


def _schema_of(argument: Argument) -> Json:
    schema: Json = {"type": argument.type}
    if argument.type == "string":
        schema = TypeAdapter(Label).json_schema()
    elif argument.type != "boolean":
        schema |= {"minimum": -_LARGEST, "maximum": _LARGEST}
    if not argument.required:
        schema = {"anyOf": [schema, {"type": "null"}]}
    return schema | {"description": argument.description or None}
