"""The tool `search_docs`."""

from pydantic import Field

from inbounds_common.contract.tools import Arguments
from inbounds_server.core.tool import Tool
from inbounds_server.search.index import DocsIndex

_PASSAGE = ("source", "title", "url", "text", "audience")
_RESULT = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in _PASSAGE},
    "required": _PASSAGE,
}
_DATA = {"properties": {"results": {"type": "array", "items": _RESULT}}, "required": ["results"]}


class SearchDocs(Arguments):
    """Search the documentation that this workspace may see, by keywords, a question or an exact error code.
    Returns `results`, the best passage of each page (`source`, `title`, `url`, `text`, `audience`) with the
    terms that matched; a hit does not mean that it answers the question.
    With `source`, returns the passages of that one page, in order. Text whose audience is `staff`
    must not reach the customer. Costs one attempt. Errors: INVALID_ARGUMENT, TIMEOUT, UNAVAILABLE, and the
    grant's BUDGET_EXHAUSTED, DEADLINE_EXCEEDED and GRANT_CLOSED."""

    tool = "search_docs"
    query: str = Field(
        min_length=1, max_length=2000, description="Keywords, a question, or an exact error code."
    )
    limit: int = Field(default=5, ge=1, le=10, description="The most results to return.")
    source: str = Field(
        default="",
        max_length=1000,
        description="A result's `source`, to read that page, or the part of a long one that fits `query`.",
    )


def docs_tool(index: DocsIndex) -> Tool:
    return Tool(
        SearchDocs, _DATA, lambda scope, asked: index.search(scope, asked.query, asked.limit, asked.source)
    )
