"""Every tool that reads a source. The gate runs these, and `tools/list` shows them."""

from collections.abc import Iterable
from dataclasses import replace

from inbounds_common.contract.tools import NOT_CONFIGURED_META, Arguments, Failure, Json
from inbounds_common.masking import mask_json
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope
from inbounds_server.search.index import DocsIndex, SearchDocs, docs_tool
from inbounds_server.sources.jobs import Jobs, ReadJobStatus, jobs_tool
from inbounds_server.sources.lookups import Lookup, lookup_tool
from inbounds_server.sources.status import ReadServiceStatus, Status, status_tool

BUILT_IN = {arguments.tool: arguments for arguments in (SearchDocs, ReadJobStatus, ReadServiceStatus)}


def register(
    docs: DocsIndex,
    jobs: Jobs | None,
    status: Status | None,
    lookups: Iterable[Lookup] = (),
    has_docs: bool = True,
) -> dict[str, Tool]:
    search = docs_tool(docs)
    if not has_docs:
        search = replace(search, meta={NOT_CONFIGURED_META: True})
    # Jobs and lookups mask their own rows, before they cut them to size.
    tools = (_masked(search), jobs_tool(jobs), _masked(status_tool(status)), *map(lookup_tool, lookups))
    return {tool.arguments.tool: tool for tool in tools}


def _masked(tool: Tool) -> Tool:
    async def run(scope: Scope, asked: Arguments) -> Json | Failure:
        result = await tool.run(scope, asked)
        return result if isinstance(result, Failure) else mask_json(result)

    return replace(tool, run=run)
