"""Skills over MCP: the skills extension, and the same files as plain `skill://` resources."""

import base64
import mimetypes
from pathlib import PurePosixPath
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.extensions.skills import types as wire
from mcp.extensions.skills.server import Skills
from mcp.server import apply_extensions
from mcp.server.lowlevel import Server

from inbounds_common.contract.skills import MAIN_FILE, VERSION_META, Address
from inbounds_server.service import Service
from inbounds_server.skills.publishing import prepare_registry
from inbounds_server.skills.reader import SkillReader, unknown
from inbounds_server.skills.registry import Version
from inbounds_server.transport.identity import Context, Identify

# Python's own table, since the system's differs between machines.
_MIME_TYPES = {**mimetypes.MimeTypes().types_map[True], ".md": "text/markdown"}


def serve_skills(server: Server[Any], service: Service, transport: str, identify: Identify) -> None:
    """Serve skills. Results are marked private and not cacheable, since they depend on the credential."""
    prepare_registry(service.db)
    reader = SkillReader(service.db, transport)

    async def list_skills(ctx: Context, params: wire.ListSkillsRequestParams) -> wire.ListSkillsResult:
        require_first_page(params)
        versions = await reader.catalog(await identify(ctx))
        return wire.ListSkillsResult.model_construct(skills=[_entry(Address(v.name), v) for v in versions])

    async def get_skill(ctx: Context, params: wire.GetSkillRequestParams) -> wire.GetSkillResult:
        address, version = await reader.manifest(await identify(ctx), params.uri)
        if address.at(MAIN_FILE).uri != params.uri:
            raise unknown(params.uri)
        return wire.GetSkillResult(skill=_entry(address, version))

    async def read_directory(
        ctx: Context, params: wire.ReadResourceDirectoryRequestParams
    ) -> wire.ReadResourceDirectoryResult:
        require_first_page(params)
        address, version = await reader.manifest(await identify(ctx), params.uri)
        if address.uri != params.uri or not (children := _children(address, version)):
            raise unknown(params.uri)
        return wire.ReadResourceDirectoryResult(resources=children)

    async def list_resources(ctx: Context, params: types.PaginatedRequestParams) -> types.ListResourcesResult:
        require_first_page(params)
        versions = await reader.catalog(await identify(ctx))
        return types.ListResourcesResult(
            resources=[
                _resource(Address(v.name, path=path), v, f"{v.name}/{path}")
                for v in versions
                for path in v.files
            ]
        )

    async def read_resource(
        ctx: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        _, files = await reader.read(await identify(ctx), params.uri)
        [(path, content)] = files.items()
        return types.ReadResourceResult(contents=[_contents(params.uri, path, content)])

    server.add_request_handler("resources/list", types.PaginatedRequestParams, list_resources)
    server.add_request_handler("resources/read", types.ReadResourceRequestParams, read_resource)
    skills = Skills(list_skills=list_skills, get_skill=get_skill, read_directory=read_directory)
    apply_extensions(server, [skills])


def require_first_page(params: types.PaginatedRequestParams) -> None:
    if params.cursor:
        raise MCPError(types.INVALID_PARAMS, "Unknown cursor: this list has one page.")


def as_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _entry(address: Address, version: Version) -> wire.Skill:
    # The SDK validates each result as it is sent, which is most of what a long listing costs. Once is enough.
    return wire.Skill.model_construct(
        uri=address.uri,
        frontmatter=version.frontmatter,
        resources=[wire.SkillResource(uri=address.at(p).uri, **file) for p, file in version.files.items()],
        _meta={VERSION_META: {"number": version.number, "private": version.private}},
    )


def _children(folder: Address, version: Version) -> list[types.Resource]:
    prefix = f"{folder.path}/" if folder.path else ""
    names = {path.removeprefix(prefix).partition("/")[0] for path in version.files if path.startswith(prefix)}
    return [_resource(folder.at(prefix + name), version, name) for name in sorted(names)]


def _resource(address: Address, version: Version, name: str) -> types.Resource:
    if address.path not in version.files:
        return types.Resource(uri=address.uri, name=name, mime_type="inode/directory")
    is_main = address.path == MAIN_FILE
    return types.Resource(
        uri=address.uri,
        name=version.name if is_main else name,
        description=version.description if is_main else None,
        mime_type=_mime_type(address.path),
        size=version.files[address.path]["size"],
    )


def _contents(uri: str, path: str, content: bytes) -> types.TextResourceContents | types.BlobResourceContents:
    if (text := as_text(content)) is not None:
        return types.TextResourceContents(uri=uri, mime_type=_mime_type(path) or "text/plain", text=text)
    blob = base64.b64encode(content).decode()
    return types.BlobResourceContents(uri=uri, mime_type=_mime_type(path), blob=blob)


def _mime_type(path: str) -> str | None:
    return _MIME_TYPES.get(PurePosixPath(path).suffix.lower())
