"""Every tool that reads a source. The gate runs these, and `tools/list` shows them."""

from collections.abc import Iterable

from inbounds_server.core.gate import Tool
from inbounds_server.search.index import DocsIndex, SearchDocs, docs_tool
from inbounds_server.sources.jobs.source import JobSource
from inbounds_server.sources.jobs.tool import ReadJobStatus, jobs_tool
from inbounds_server.sources.lookups.source import Lookup
from inbounds_server.sources.lookups.tool import lookup_tool
from inbounds_server.sources.status.source import StatusSource
from inbounds_server.sources.status.tool import ReadServiceStatus, status_tool

BUILT_IN = {arguments.tool: arguments for arguments in (SearchDocs, ReadJobStatus, ReadServiceStatus)}


def register(
    docs: DocsIndex, jobs: JobSource | None, status: StatusSource | None, lookups: Iterable[Lookup] = ()
) -> dict[str, Tool]:
    tools = (docs_tool(docs), jobs_tool(jobs), status_tool(status), *map(lookup_tool, lookups))
    return {tool.arguments.tool: tool for tool in tools}
