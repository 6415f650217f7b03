"""The runtime's MCP connection: one grant's token, and calls that are sent exactly once."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache

import httpx2
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth, OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.extensions.skills.client import SkillsClientExtension
from mcp_types import Tool

from inbounds_client.tools.operator_api import OperatorApi, ServerLost
from inbounds_client.tools.skills import SkillLibrary
from inbounds_common.contract.grants import GrantInfo
from inbounds_common.contract.tools import (
    NOT_CONFIGURED_META,
    PRELOAD_META,
    Arguments,
    Json,
    ToolResult,
    arguments_for,
)
from inbounds_common.http import new_sdk_client

_SILENCE_SECONDS = 60  # far longer than a server gives its sources


class Connection:
    def __init__(self, client: Client, listed: Sequence[Tool]) -> None:
        self._client = client
        self.listed = {
            t.name: _arguments(t.name, t.description or "", json.dumps(t.input_schema)) for t in listed
        }
        marks = {tool.name: tool.meta or {} for tool in listed}
        self.configured = [
            tool for name, tool in self.listed.items() if not marks[name].get(NOT_CONFIGURED_META)
        ]
        self.preloaded = [name for name in self.listed if marks[name].get(PRELOAD_META)]
        self.skills = SkillLibrary(client)

    async def call(self, tool: str, arguments: Json) -> ToolResult:
        # `Client.call_tool` may send a call again; the session's never does.
        result = await self._client.session.call_tool(tool, arguments)
        if not result.structured_content:
            raise ServerLost("Its answer was not an inbounds result.")
        return ToolResult.model_validate(result.structured_content)


@asynccontextmanager
async def connect(operator: OperatorApi, grant: GrantInfo) -> AsyncIterator[Connection]:
    """Connect with a grant's token. Any transport error, then or inside the block, becomes `ServerLost`."""
    try:
        async with (
            new_sdk_client(
                operator.url, seconds=_SILENCE_SECONDS, auth=BearerAuth(grant.token or "")
            ) as http,
            Client(
                streamable_http_client(f"{operator.url}/mcp", http_client=http),
                extensions=[SkillsClientExtension()],
                validate_tool_results=False,
                cache=None,
            ) as client,
        ):
            yield Connection(client, (await client.list_tools()).tools)
    except Exception as error:
        cause = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, MCPError | OAuthError | httpx2.HTTPError):
            raise ServerLost(f"The connection to {operator.url} failed ({type(cause).__name__}).") from None
        raise cause from cause.__cause__


@lru_cache(maxsize=256)
def _arguments(tool: str, description: str, schema: str) -> type[Arguments]:
    """Build a tool's arguments class once, since that is slow and every task is shown the same tools."""
    return arguments_for(tool, description, json.loads(schema))
