"""The operator's own tools, `[[lookups]]`. A lookup's rows are released only if every one is the caller's."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from inbounds_common.contract.tools import PRELOAD_META, Arguments, Code, Failure, Json, Label, arguments_for
from inbounds_common.errors import Finding
from inbounds_common.sources import Fetched, Unsuitable, open_source
from inbounds_common.upstream import SourceError, log
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope, own_rows
from inbounds_server.sources.records import (
    MAX_EXACT,
    MAX_RESULT,
    alert,
    cautions,
    sensitive_fields,
    to_json,
    who_sees,
)
from inbounds_server.sources.settings import Argument, LookupSettings

MAX_ROWS = 100
_ROW = {"type": "object", "properties": {"workspace_id": {"type": "string"}}, "required": ["workspace_id"]}
_DATA = {
    "properties": {"rows": {"type": "array", "items": _ROW}, "truncated": {"type": "boolean"}},
    "required": ["rows", "truncated"],
}
_ABOUT_EVERY_LOOKUP = (
    "Returns `rows`, all of this workspace, and `truncated`, which is true if more were left out. "
    "No rows means that none matched. Costs one attempt."
)


class _ForeignRow(SourceError):
    def __init__(self) -> None:
        super().__init__(
            "It gave a row that does not carry the caller's workspace_id, so nothing was released.",
            "Make it filter by the workspace, and yield each row's own workspace_id.",
        )


class Lookup:
    def __init__(self, settings: LookupSettings, folder: Path) -> None:
        self.settings = settings
        self._subject = f"lookup {settings.name}"
        self._source = open_source(settings, folder, self._subject, ["workspace_id"])

    async def read(self, scope: Scope, values: Json) -> Json | Failure:
        """Run the lookup. `values` has every argument, with None for an absent one."""
        try:
            return await self._read(scope, values)
        except SourceError as error:
            if isinstance(error, Unsuitable) and any(value is not None for value in values.values()):
                log.warning("The %s: %s", self._subject, error)
                return Failure(Code.INVALID_ARGUMENT, "An argument does not suit the source. Check its form.")
            if isinstance(error, _ForeignRow):
                alert("source.foreign_row", f"The {self._subject} is unsafe. {error}", logging.ERROR)
            return error.report(f"The {self._subject}", "its answer")

    async def check(self, workspaces: Sequence[str] = ()) -> list[Finding]:
        """Try the live source. If it needs no argument, it is also run for these real workspaces."""
        arguments = {name: argument.required for name, argument in self.settings.arguments.items()}
        findings: list[Finding] = []
        rows: list[Json] = []
        try:
            findings += await self._source.check(arguments)
            findings += who_sees(self._subject, self._source.fields)
            for workspace in () if any(arguments.values()) else workspaces:
                rows += (await self._read(Scope(workspace), dict.fromkeys(arguments)))["rows"]
        except SourceError as error:
            findings.append(error.finding(self._subject))
        return list(dict.fromkeys(findings + cautions(self._subject, sensitive_fields(rows))))

    async def aclose(self) -> None:
        await self._source.aclose()

    async def _read(self, scope: Scope, values: Json) -> Json:
        fetched = await self._source.fetch(scope.workspace, values)
        if not own_rows(scope, fetched.rows):
            raise _ForeignRow
        return _bounded(fetched)


def _bounded(fetched: Fetched) -> Json:
    rows: list[Json] = []
    size = 0
    for record in fetched.rows[:MAX_ROWS]:
        row = to_json(record, ["workspace_id"])
        if type(row.get("job_id")) is int:  # as `read_job_status` takes and gives it
            row["job_id"] = str(row["job_id"])
        size += len(json.dumps(row, ensure_ascii=False))
        if rows and size > MAX_RESULT:
            break
        rows.append(row)
    return {"rows": rows, "truncated": fetched.more or len(rows) < len(fetched.rows)}


def lookup_tool(lookup: Lookup) -> Tool:
    async def read(scope: Scope, asked: Arguments) -> Json | Failure:
        return await lookup.read(scope, asked.model_dump(by_alias=True))

    return Tool(
        arguments_of(lookup.settings), _DATA, read, {PRELOAD_META: True} if lookup.settings.preload else {}
    )


def arguments_of(settings: LookupSettings) -> type[Arguments]:
    schema = {
        "properties": {name: _schema_of(argument) for name, argument in settings.arguments.items()},
        "required": settings.required_arguments,
    }
    return arguments_for(settings.name, f"{settings.description} {_ABOUT_EVERY_LOOKUP}", schema)


def _schema_of(argument: Argument) -> Json:
    schema: Json = {"type": argument.type}
    if argument.type == "string":
        schema = TypeAdapter(Label).json_schema()
    elif argument.type != "boolean":
        schema |= {"minimum": -MAX_EXACT, "maximum": MAX_EXACT}
    if not argument.required:
        schema = {"anyOf": [schema, {"type": "null"}]}
    return schema | {"description": argument.description or None}
