"""Every tool that reads a source. The gate runs these, and `tools/list` shows them."""

from collections.abc import Iterable

from inbounds_server.core.gate import Tool
from inbounds_server.search.index import DocsIndex, SearchDocs, docs_tool
from inbounds_server.sources.jobs import Jobs, ReadJobStatus, jobs_tool
from inbounds_server.sources.lookups import Lookup, lookup_tool
from inbounds_server.sources.status import ReadServiceStatus, StatusSource, status_tool

BUILT_IN = {arguments.tool: arguments for arguments in (SearchDocs, ReadJobStatus, ReadServiceStatus)}


def register(
    docs: DocsIndex, jobs: Jobs | None, status: StatusSource | None, lookups: Iterable[Lookup] = ()
) -> dict[str, Tool]:
    tools = (docs_tool(docs), jobs_tool(jobs), status_tool(status), *map(lookup_tool, lookups))
    return {tool.arguments.tool: tool for tool in tools}
