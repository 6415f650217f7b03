"""One lookup: its rows are released only if every one is the caller's."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from inbounds_common.contract.tools import Failure, Json
from inbounds_common.health import Finding
from inbounds_common.upstream.faults import SourceError
from inbounds_server.core.visibility import Scope, own_rows
from inbounds_server.sources.backends.alerts import alert
from inbounds_server.sources.backends.exposure import cautions, sensitive_fields
from inbounds_server.sources.backends.records import MAX_RESULT, to_json
from inbounds_server.sources.lookups.rows import Fetched, HttpRows, SqlRows
from inbounds_server.sources.lookups.settings import LookupSettings

MAX_ROWS = 100


class _ForeignRow(SourceError):
    def __init__(self) -> None:
        super().__init__(
            "It gave a row that does not carry the caller's workspace_id, so nothing was released.",
            "Make it filter by the workspace, and yield each row's own workspace_id.",
        )


class Lookup:
    def __init__(self, settings: LookupSettings, folder: Path) -> None:
        """Nothing is connected until the first read."""
        self.settings = settings
        self._subject = subject = f"lookup {settings.name}"
        self._rows = (
            SqlRows(settings, folder, subject) if settings.kind == "sql" else HttpRows(settings, subject)
        )

    async def read(self, scope: Scope, values: Json) -> Json | Failure:
        """`values` has every argument, with None for an absent one."""
        try:
            return await self._read(scope, values)
        except SourceError as error:
            if isinstance(error, _ForeignRow):
                alert("source.foreign_row", f"The {self._subject} is unsafe. {error}", logging.ERROR)
            return error.report(f"The {self._subject}", "its answer")

    async def check(self, workspaces: Sequence[str] = ()) -> list[Finding]:
        """If it needs no argument, it is also run for these real workspaces."""
        findings: list[Finding] = []
        rows: list[Json] = []
        try:
            findings += await self._rows.check()
            if not any(argument.required for argument in self.settings.arguments.values()):
                for workspace in workspaces:
                    data = await self._read(Scope(workspace), dict.fromkeys(self.settings.arguments))
                    rows += [] if isinstance(data, Failure) else data["rows"]
        except SourceError as error:
            findings.append(error.finding(self._subject))
        return list(dict.fromkeys(findings + cautions(self._subject, sensitive_fields(rows))))

    async def aclose(self) -> None:
        await self._rows.backend.aclose()

    async def _read(self, scope: Scope, values: Json) -> Json | Failure:
        fetched = await self._rows.fetch(scope, values)
        if isinstance(fetched, Failure):
            return fetched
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
