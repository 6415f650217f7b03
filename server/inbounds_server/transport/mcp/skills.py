"""Skills over MCP, in three forms: the skills extension, plain `skill://` resources, and the tool `load_skill`."""

import base64
import logging
import mimetypes
import time
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TypeVar, cast

import mcp_types as types
from mcp import MCPError
from mcp.extensions.skills import types as wire
from mcp.extensions.skills.server import Skills
from mcp.server import apply_extensions
from mcp.server.lowlevel import Server
from pydantic import Field

from inbounds_common.contract.grants import KeptCall
from inbounds_common.contract.instructions import MAX_DESCRIPTION
from inbounds_common.contract.skills import MAIN_FILE, REFUSED, VERSION_META, Address, as_text, has_scripts
from inbounds_common.contract.tools import Arguments, Code, Failure, Json, ToolResult, parse_call
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError
from inbounds_common.text import one_line
from inbounds_common.times import to_iso
from inbounds_server.core import grants, locks, refusals
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.callers import Caller, Seat
from inbounds_server.core.grants import Grant
from inbounds_server.core.visibility import SHARED, SkillView, skill_view
from inbounds_server.service import Service
from inbounds_server.skills import registry
from inbounds_server.skills.registry import Version, prepare_registry
from inbounds_server.transport.guards import Context, Identify

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_TEXT = 100_000  # characters of one file that `load_skill` returns
_NEEDS_A_SHELL = (
    "This skill's scripts need a shell, which this host lacks. Follow the rest of it, and tell the employee that "
    "`inbounds run --profile deep` can run them. Never guess their output."
)
# Python's own table, since the system's differs between machines.
_MIME_TYPES = {**mimetypes.MimeTypes().types_map[True], ".md": "text/markdown"}

MorePaths = Callable[[Version], list[str]]


class SkillReader:
    """Reads skills for a request, within what `core/visibility.py` allows its caller. Refusals raise MCPError."""

    def __init__(self, db: Database, transport: str, identify: Identify) -> None:
        self._db, self._transport, self._identify = db, transport, identify

    async def catalog(self, ctx: Context, params: types.PaginatedRequestParams) -> list[Version]:
        """List the caller's skills, or none for a refused caller, since hosts list as they connect."""
        _require_first_page(params)
        return await self._ask(
            ctx, lambda tx, view, _: [] if view.refusal else registry.defaults_for(tx, view.owner)
        )

    async def locate(self, ctx: Context, uri: str) -> tuple[Address, Version]:
        return await self._ask(ctx, lambda tx, view, _: _locate(tx, view, uri))

    async def read(
        self, ctx: Context, uri: str, more: MorePaths | None = None
    ) -> tuple[Version, dict[str, bytes]]:
        """Read one file, and any `more` of the same version. The read is audited before they are returned."""
        return await self._ask(ctx, partial(_read, uri=uri, more=more), writes=True)

    async def _ask(
        self,
        ctx: Context,
        work: Callable[[Transaction, SkillView, Actor], T | MCPError],
        writes: bool = False,
    ) -> T:
        caller = await self._identify(ctx)

        def as_caller(tx: Transaction) -> T | MCPError:
            return work(tx, skill_view(tx, caller), Actor(caller.name if caller else None, self._transport))

        try:
            db = self._db
            answer = await (db.write(as_caller, locks.of_caller(caller)) if writes else db.read(as_caller))
        except StoreError as error:
            log.error("A skill was not served because the store failed: %s", error)
            raise MCPError(types.INTERNAL_ERROR, refusals.STORE_DOWN.message) from None
        if isinstance(answer, MCPError):  # raised only now, since that would roll its audit row back
            raise answer
        return answer


def _locate(tx: Transaction, view: SkillView, uri: str) -> tuple[Address, Version] | MCPError:
    if view.refusal:
        return MCPError(REFUSED, view.refusal)
    if address := Address.parse(uri):
        for owner in view.owners_of(address):
            if version := registry.served(tx, owner, address.name, address.version, unreleased=view.staff):
                return address, version
    return _unknown(uri)


def _read(
    tx: Transaction, view: SkillView, actor: Actor, uri: str, more: MorePaths | None = None
) -> tuple[Version, dict[str, bytes]] | MCPError:
    about: Json = {"workspace": view.owner or None}
    if view.grant:
        about |= {"grant_id": view.grant.id, "ticket": view.grant.ticket}
    found = _locate(tx, view, uri)
    if not isinstance(found, MCPError):
        address, version = found
        if address.path in version.files:
            paths = [address.path, *(more(version) if more else [])]
            return version, registry.read(tx, actor, version, paths, **about)
        found = _unknown(uri)
    about |= {"decision": "refused", "reason": found.message, "arguments": {"uri": uri}}
    record(tx, "skill.read", actor, tx.now(), **about)
    return found


def _unknown(uri: str) -> MCPError:
    """The answer for a skill that does not exist, and for another workspace's."""
    return MCPError(types.INVALID_PARAMS, "There is no such skill or file.", {"uri": uri})


def _require_first_page(params: types.PaginatedRequestParams) -> None:
    if params.cursor:
        raise MCPError(types.INVALID_PARAMS, "Unknown cursor: this list has one page.")


def serve_skills(server: Server[Any], service: Service, transport: str, identify: Identify) -> None:
    """Serve skills. Results are marked private and not cacheable, since they depend on the credential."""
    prepare_registry(service.db)
    reader = SkillReader(service.db, transport, identify)

    async def list_skills(ctx: Context, params: wire.ListSkillsRequestParams) -> wire.ListSkillsResult:
        skills = [_entry(Address(v.name), v) for v in await reader.catalog(ctx, params)]
        return wire.ListSkillsResult.model_construct(skills=skills)

    async def get_skill(ctx: Context, params: wire.GetSkillRequestParams) -> wire.GetSkillResult:
        address, version = await reader.locate(ctx, params.uri)
        if address.at(MAIN_FILE).uri != params.uri:
            raise _unknown(params.uri)
        return wire.GetSkillResult(skill=_entry(address, version))

    async def read_directory(
        ctx: Context, params: wire.ReadResourceDirectoryRequestParams
    ) -> wire.ReadResourceDirectoryResult:
        _require_first_page(params)
        folder, version = await reader.locate(ctx, params.uri)
        prefix = f"{folder.path}/" if folder.path else ""
        names = {
            path.removeprefix(prefix).partition("/")[0] for path in version.files if path.startswith(prefix)
        }
        if folder.uri != params.uri or not names:
            raise _unknown(params.uri)
        children = [_resource(folder.at(prefix + name), version, name) for name in sorted(names)]
        return wire.ReadResourceDirectoryResult(resources=children)

    async def list_resources(ctx: Context, params: types.PaginatedRequestParams) -> types.ListResourcesResult:
        files = [(v, path) for v in await reader.catalog(ctx, params) for path in v.files]
        resources = [_resource(Address(v.name, path=path), v, f"{v.name}/{path}") for v, path in files]
        return types.ListResourcesResult(resources=resources)

    async def read_resource(
        ctx: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        _, files = await reader.read(ctx, params.uri)
        return types.ReadResourceResult(contents=[_contents(params.uri, *file) for file in files.items()])

    server.add_request_handler("resources/list", types.PaginatedRequestParams, list_resources)
    server.add_request_handler("resources/read", types.ReadResourceRequestParams, read_resource)
    skills = Skills(list_skills=list_skills, get_skill=get_skill, read_directory=read_directory)
    apply_extensions(server, [skills])


def _entry(address: Address, version: Version) -> wire.Skill:
    # The SDK validates each result as it is sent, which is most of what a long listing costs. Once is enough.
    return wire.Skill.model_construct(
        uri=address.uri,
        frontmatter=version.frontmatter,
        resources=[wire.SkillResource(uri=address.at(p).uri, **file) for p, file in version.files.items()],
        _meta={VERSION_META: {"number": version.number, "private": version.private}},
    )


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


class LoadSkill(Arguments):
    """Read one of the firm's skills, which is a procedure for a kind of ticket, or one of its files. Load the one
    that fits before you investigate. A skill grants no access. Without `name`, lists them all, with those that are
    private to the open ticket's workspace. Costs no attempt."""

    tool = "load_skill"
    name: str | None = Field(default=None, max_length=200)
    path: str = Field(default=MAIN_FILE, max_length=1000, description="A file within the skill.")


def shared_catalog(tx: Transaction) -> str:
    """List the shared skills for the tool's description. Hosts reuse that, so it names no private skill."""
    lines = {s.name: f"\n- {s.name}: {one_line(s.description)}" for s in registry.defaults_for(tx, SHARED)}
    room = MAX_DESCRIPTION - len(LoadSkill.description()) - 100  # for the two sentences around the list
    catalog = "".join(lines.values())
    if len(catalog) > room:
        cut = "".join(line[: max(room // len(lines), len(name) + 3)] for name, line in lines.items())
        catalog = (
            f"{cut}\n"[: room + 1].rpartition("\n")[0] + "\nThis list is cut short: call without `name`."
        )
    return catalog and f" The shared skills are:{catalog}"


async def load_skill(db: Database, caller: Caller | None, transport: str, arguments: Json) -> ToolResult:
    """Answer the tool, which is for hosts in which only a person can pick a resource or a prompt."""
    arguments, actor = dict(arguments), Actor(caller.name if caller else None, transport)
    ticket_code = arguments.pop("ticket_code", None) if isinstance(caller, Seat) else None
    asked = parse_call(LoadSkill.tool, arguments, {LoadSkill.tool: LoadSkill})

    def load(tx: Transaction) -> ToolResult:
        view = skill_view(tx, caller, ticket_code or None)
        if not isinstance(asked, LoadSkill):
            return result_of(cast(Failure, asked), view.grant)
        grant, result = view.grant, result_of(_skill_or_list(tx, view, actor, asked), view.grant)
        # Kept once, so that its links and codes may stand in a draft.
        is_a_file = result.ok and asked.name
        if grant and is_a_file and all(c.result.data != result.data for c in grants.calls_of(tx, grant.id)):
            call = KeptCall(
                tool=asked.tool, arguments=arguments, started_at=result.observed_at, result=result
            )
            grants.keep(tx, grant, call, tx.now())
        return result

    try:
        return await db.write(load, locks.of_caller(caller))
    except StoreError as error:
        log.error("A skill was not served because the store failed: %s", error)
        return result_of(refusals.STORE_DOWN)


def result_of(outcome: Json | Failure, grant: Grant | None = None) -> ToolResult:
    return ToolResult(
        ok=not isinstance(outcome, Failure),
        workspace=grant.workspace if grant else None,
        attempts_left=grant.budget.attempts_left if grant else None,
        observed_at=to_iso(time.time()),
        data=None if isinstance(outcome, Failure) else outcome,
        error=outcome if isinstance(outcome, Failure) else None,
    )


def _skill_or_list(tx: Transaction, view: SkillView, actor: Actor, asked: LoadSkill) -> Json | Failure:
    # A slash would make the name an address within another skill.
    name, path = (asked.name or "").strip().lower().replace("/", "%2F"), asked.path.removeprefix("./")
    found = _read(tx, view, actor, Address(name, path=path).uri) if asked.name else None
    if view.refusal:
        return Failure(Code.GRANT_CLOSED, view.refusal)
    if found is None:
        skills = registry.defaults_for(tx, view.owner)
        return {"skills": [{"name": skill.name, "description": skill.description} for skill in skills]}
    if isinstance(found, MCPError):
        return Failure(Code.INVALID_ARGUMENT, f"{found.message} Call load_skill without `name` for the list.")
    version, files = found
    [(path, content)] = files.items()
    if (text := as_text(content)) is None or len(text) > MAX_TEXT:
        return Failure(Code.INVALID_ARGUMENT, f"{path} is not text, or has over {MAX_TEXT:,} characters.")
    named = {"name": version.name, "version": version.number, "digest": version.digest}
    warning = {"warning": _NEEDS_A_SHELL} if has_scripts(version.files) else {}
    return {**named, "path": path, "text": text, "files": list(version.files), **warning}
