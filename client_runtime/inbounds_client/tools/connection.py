"""The runtime's MCP connection under one grant: calls that are sent exactly once, and verified skills."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from urllib.parse import unquote

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.extensions.skills.types import Skill
from mcp_types import INVALID_PARAMS, Tool

from inbounds_client.tools.operator_api import OperatorApi, ServerLost
from inbounds_common.contract.grants import GrantInfo
from inbounds_common.contract.skills import (
    MAIN_FILE,
    REFUSED,
    VERSION_META,
    Address,
    SkillError,
    SkillRef,
    skill_digest,
    split_version,
)
from inbounds_common.contract.tools import (
    NOT_CONFIGURED_META,
    PRELOAD_META,
    Arguments,
    Json,
    ToolResult,
    arguments_for,
)
from inbounds_common.errors import first_cause
from inbounds_common.http import new_client

_SILENCE_SECONDS = 60  # far longer than a server gives its sources
UNNUMBERED = 0  # the version of a skill whose server numbers none; its digest still pins it


class SkillLibrary:
    """The skills that one connection may see. Faults of the transport pass through; others are SkillError."""

    def __init__(self, client: Client) -> None:
        self._skills = client.extension(SkillsClientExtension)
        self._entries: dict[tuple[str, str], Skill] = {}  # by URI and digest

    async def catalog(self) -> list[SkillRef]:
        """List the default version of each skill."""
        with _as_skill_error("The skills cannot be listed"):
            listed = await self._skills.list_skills()
            return [self._remember(entry) for entry in listed.skills if entry.resources != "dynamic"]

    async def find(self, name_and_version: str) -> SkillRef | None:
        """Find `name`, `name@3` or `name@latest`. A private skill hides a shared one of that name."""
        if (wanted := split_version(name_and_version)) is None:
            return None
        name, version = wanted
        with _as_skill_error(f"The skill {name} cannot be looked up"):
            default = await self._get(Address(name))
            if default is None or version in (None, default.version):
                return default
            return await self._get(Address(name, version, default.private))

    async def read(self, skill: SkillRef, path: str = MAIN_FILE) -> bytes:
        """Read a file of exactly this version, whatever the default is now."""
        address = Address(skill.name, skill.version or None, skill.private)
        with _as_skill_error(f"{path[:200]!r} of the skill {skill.name}@{skill.version} cannot be used"):
            if (address.uri, skill.digest) not in self._entries:
                await self._get(address)
            entry = self._entries.get((address.uri, skill.digest))
            if entry is None:
                raise ValueError("the server does not have that version with the digest that was pinned")
            return (await self._skills.read_file(entry, path)).content

    async def _get(self, address: Address) -> SkillRef | None:
        try:
            return self._remember((await self._skills.get_skill(address.uri)).skill)
        except MCPError as error:
            if error.code == INVALID_PARAMS:
                return None
            raise

    def _remember(self, entry: Skill) -> SkillRef:
        if entry.resources == "dynamic":
            raise ValueError("it has no digests to verify")
        folder = entry.uri.removesuffix(MAIN_FILE)
        files = {unquote(file.uri.removeprefix(folder)): file.digest for file in entry.resources}
        version = (entry.meta or {}).get(VERSION_META, {})
        skill = SkillRef(
            name=entry.name,
            version=version.get("number", UNNUMBERED),
            digest=skill_digest(files),  # computed here, so that a pin rests on the files and not on a claim
            description=entry.description,
            private=version.get("private", False),
            files=files,
        )
        self._entries[entry.uri, skill.digest] = entry
        return skill


@contextmanager
def _as_skill_error(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # the SDK's verification errors are of this kind
        raise SkillError(f"{what}: {error}.") from None
    except MCPError as error:
        if error.code not in (INVALID_PARAMS, REFUSED):
            raise
        raise SkillError(f"{what}: {error.message}") from None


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
            new_client(
                operator.url, seconds=_SILENCE_SECONDS, headers={"Authorization": f"Bearer {grant.token}"}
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
        cause = first_cause(error)
        if isinstance(cause, MCPError | httpx2.HTTPError):
            raise ServerLost(f"The connection to {operator.url} failed ({type(cause).__name__}).") from None
        raise cause from cause.__cause__


@lru_cache(maxsize=256)
def _arguments(tool: str, description: str, schema: str) -> type[Arguments]:
    """Build a tool's arguments class once, since that is slow and every task is shown the same tools."""
    return arguments_for(tool, description, json.loads(schema))
