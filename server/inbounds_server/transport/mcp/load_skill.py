"""The tool `load_skill`, for hosts in which only a person can pick a resource or a prompt. It costs no attempt."""

import logging
import time
from functools import partial

from mcp import MCPError
from pydantic import Field

from inbounds_common.contract.grants import KeptCall
from inbounds_common.contract.instructions import MAX_DESCRIPTION
from inbounds_common.contract.skills import MAIN_FILE, Address
from inbounds_common.contract.tools import Arguments, Code, Failure, Json, ToolResult, parse_call
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import StoreError
from inbounds_common.text import one_line
from inbounds_common.times import to_iso
from inbounds_server.core import grants, locks, refusals
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.callers import Caller, Seat
from inbounds_server.core.grants import Grant
from inbounds_server.core.visibility import SHARED, SkillView, skill_view
from inbounds_server.skills import registry
from inbounds_server.skills.reader import read_files
from inbounds_server.transport.mcp.skills import as_text

log = logging.getLogger(__name__)

MAX_TEXT = 100_000  # characters of one file
_NEEDS_A_SHELL = (
    "This skill's scripts need a shell, which this host lacks. Follow the rest of it, and tell the employee that "
    "`inbounds run --profile deep` can run them. Never guess their output."
)


class LoadSkill(Arguments):
    """Read one of the firm's skills, which is a procedure for a kind of ticket, or one of its files. Load the one
    that fits before you investigate. A skill grants no access. Without `name`, lists them all, with those that are
    private to the open ticket's workspace. Costs no attempt."""

    tool = "load_skill"
    name: str | None = Field(default=None, max_length=200)
    path: str = Field(default=MAIN_FILE, max_length=1000, description="A file within the skill.")


def shared_catalog(tx: Transaction) -> str:
    """List the shared skills for the tool's description. Hosts reuse that, so it names no private skill."""
    skills = registry.defaults_for(tx, SHARED)
    room = MAX_DESCRIPTION - len(LoadSkill.description()) - 100  # for the two sentences around the list
    share = room // max(1, len(skills))
    catalog = "".join(f"\n- {s.name}: {one_line(s.description)}" for s in skills)
    if len(catalog) > room:
        catalog = "".join(
            f"\n- {s.name}: {one_line(s.description)}"[: max(share, len(s.name) + 3)] for s in skills
        )
        catalog = (
            f"{catalog}\n"[: room + 1].rpartition("\n")[0] + "\nThis list is cut short: call without `name`."
        )
    return f" The shared skills are:{catalog}" if skills else ""


async def load_skill(db: Database, caller: Caller | None, transport: str, arguments: Json) -> ToolResult:
    try:
        return await db.write(partial(_load, caller, transport, arguments), locks.of_caller(caller))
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


def _load(caller: Caller | None, transport: str, arguments: Json, tx: Transaction) -> ToolResult:
    arguments = dict(arguments)
    ticket_code = arguments.pop("ticket_code", None) if isinstance(caller, Seat) else None
    view = skill_view(tx, caller, ticket_code or None)
    asked = parse_call(LoadSkill.tool, arguments, {LoadSkill.tool: LoadSkill})
    if isinstance(asked, Failure):
        return result_of(asked, view.grant)
    assert isinstance(asked, LoadSkill)
    result = result_of(
        _answer(tx, view, Actor(caller.name if caller else None, transport), asked), view.grant
    )
    grant, is_a_file = view.grant, result.ok and asked.name
    # Kept once, so that its links and codes may stand in a draft.
    if grant and is_a_file and all(call.result.data != result.data for call in grants.calls_of(tx, grant.id)):
        call = KeptCall(tool=asked.tool, arguments=arguments, started_at=result.observed_at, result=result)
        grants.keep(tx, grant, call, tx.now())
    return result


def _answer(tx: Transaction, view: SkillView, actor: Actor, asked: LoadSkill) -> Json | Failure:
    found = None
    if asked.name:
        # A slash would make the name an address within another skill.
        name = asked.name.strip().lower().replace("/", "%2F")
        found = read_files(tx, view, actor, Address(name, path=asked.path.removeprefix("./")).uri)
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
        return Failure(
            Code.INVALID_ARGUMENT, f"{path} is not text, or has more than {MAX_TEXT:,} characters."
        )
    has_scripts = any(file.startswith("scripts/") for file in version.files)
    return {
        "name": version.name,
        "version": version.number,
        "digest": version.digest,
        "path": path,
        "text": text,
        "files": list(version.files),
        **({"warning": _NEEDS_A_SHELL} if has_scripts else {}),
    }
