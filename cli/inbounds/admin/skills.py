"""Publish skills here or to a remote server, and approve and try their scripts."""

import shlex
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel

from inbounds.admin.trail import deliver_waiting
from inbounds.config import Config
from inbounds.options import local_user
from inbounds.output.terminal import tell
from inbounds_client.state.ledger import open_ledger
from inbounds_client.state.ticket import Attachment
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_client.tools.sandbox.approvals import Approvals
from inbounds_client.tools.sandbox.shell import CommandResult
from inbounds_common.contract.grants import EVERY_WORKSPACE
from inbounds_common.contract.skills import Choice, Rollout, SkillRef, Upload, requirements_of
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, NoStore, Row
from inbounds_common.database.stores import open_database
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Storage, secret
from inbounds_common.text import did_you_mean
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from inbounds_server.skills import registry
from inbounds_server.skills.authoring import upload_problems
from inbounds_server.skills.files import to_zip
from inbounds_server.skills.importing import Broken, import_skills

if TYPE_CHECKING:  # it loads MCP, which listing does not need
    from inbounds.api import Runtime

LARGEST_ATTACHMENTS_MB = 200


def add(config: Config, paths: Sequence[Path], owner: str, keep_default: bool) -> Iterator[Json]:
    """Add the skills in these folders and zips, and yield what became of each."""
    with _server(config) if config.server else _open_registry(config) as store:
        for bundle in import_skills(*paths):
            if isinstance(bundle, Broken):
                yield {"origin": bundle.origin, "error": bundle.cause}
                continue
            if callable(store):
                archive = to_zip(bundle.name, bundle.files)
                upload = Upload(zip=archive, workspace=owner or None, keep_default=keep_default)
                added = store("POST", "versions", upload)
            else:
                with store.writing() as tx:
                    added = registry.add(tx, _actor(), owner, bundle, keep_default)
            yield {**added, "origin": bundle.origin, "warnings": bundle.warnings}


def choose_default(config: Config, owner: str, name: str, choice: int | Literal["latest"]) -> Json:
    if config.server:
        with _server(config) as send:
            return dict(send("PUT", "default", Rollout(name=name, version=choice, workspace=owner or None)))
    with _open_registry(config) as db, db.writing() as tx:
        return registry.choose_default(tx, _actor(), owner, name, choice)


def withdraw(config: Config, owner: str, name: str) -> None:
    config.require_local("skill withdraw")
    with _open_registry(config) as db, db.writing() as tx:
        registry.withdraw(tx, _actor(), owner, name)


def export(config: Config, owner: str, name: str, choice: Choice, output: Path | None) -> Json:
    """Write the zip that OpenAI's and Anthropic's Skills APIs take."""
    config.require_local("skill export")
    with _open_registry(config, create=False) as db, db.writing() as tx:
        version = registry.require(tx, owner, name, choice)
        files = registry.read(tx, _actor(), version, version.files, workspace=owner or None)
    output = output or Path(f"{name}-{version.number}.zip")
    output.write_bytes(to_zip(name, files))
    return {**version.summary, "path": str(output), "warnings": upload_problems(version.frontmatter, files)}


def list_skills(config: Config, workspace: str | None) -> list[Json]:
    """The skills with their history and approvals. With `workspace`, only those that it can use."""
    if config.server:
        with _server(config) as send:
            stored = send("GET", "versions", None)
    else:
        with _open_registry(config, create=False) as db, db.reading() as tx:
            stored = registry.overview(tx)
    skills = [skill for skill in stored if workspace is None or skill["workspace"] in (None, workspace)]
    approvals = _approvals_here(config)
    for skill in skills:
        versions = {version["digest"]: version["version"] for version in skill["versions"]}
        skill["approvals"] = approvals and [
            {"version": versions[row["digest"]], "workspace": row["workspace"], "by": row["approved_by"]}
            for row in approvals
            if row["digest"] in versions
            and (workspace is None or row["workspace"] in (workspace, EVERY_WORKSPACE))
        ]
    return skills


def warn_if_unapproved(config: Config, version: Json) -> None:
    """Warn that a new default version cannot run its scripts, since approvals do not follow the default."""
    if not version["scripts"]:
        return
    rows, owner = _approvals_here(config), version["workspace"]
    ours = [
        row
        for row in rows or ()
        if row["name"] == version["name"] and row["workspace"] in (owner or row["workspace"], EVERY_WORKSPACE)
    ]
    approved = {row["workspace"] for row in ours if row["digest"] == version["digest"]}
    lacking = sorted({owner or row["workspace"] for row in ours} - approved)
    if EVERY_WORKSPACE in approved or (approved and not lacking):
        return
    name, whom = f"{version['name']}@{version['version']}", f" for {', '.join(lacking)}" if lacking else ""
    state = "may not be approved" if rows is None else f"are not approved{whom}"
    options = " ".join(f"--workspace {shlex.quote(each)}" for each in lacking or [owner or "W"])
    tell(
        f"Warning: the scripts of {name} {state}. They run only after `inbounds skill approve {name} {options}`."
    )


async def approve(
    config: Config, name: str, workspaces: list[str], agrees: Callable[[str], bool]
) -> dict[str, SkillRef]:
    """Show what the skill would run, ask `agrees`, and approve it. Returns the version for each workspace."""
    from inbounds.api import open_runtime

    async with open_runtime(config) as runtime:
        await runtime.shell.require_sandbox()
        await _warn_of_typos(config, runtime, workspaces)
        # A workspace's private skill takes the place of its namesake, so each is fetched.
        fetched = {workspace: await runtime.fetch_skill(name, workspace) for workspace in workspaces}
        for skill, files in {skill.digest: (skill, files) for skill, files in fetched.values()}.values():
            _show(runtime, skill, files)
        whom = (
            "every workspace, present and future" if EVERY_WORKSPACE in workspaces else ", ".join(workspaces)
        )
        if not agrees(f"Let it run commands for {whom}?"):
            raise InboundsError("Nothing was approved. Answer y, or pass --yes.")
        for workspace, (skill, files) in fetched.items():
            await runtime.shell.approve(skill, files, workspace, by=local_user())
    return {workspace: skill for workspace, (skill, _) in fetched.items()}


def revoke(config: Config, name: str, workspaces: list[str]) -> dict[str, int]:
    """Take back every version's approval. Returns how many there were in each workspace."""
    with open_ledger(config.storage) as db:
        approvals = Approvals(db, config.storage.path)
        for_all = any(
            (row["name"], row["workspace"]) == (name, EVERY_WORKSPACE) for row in approvals.listed()
        )
        if for_all and EVERY_WORKSPACE not in workspaces:
            raise InboundsError(
                f"{name} is approved for every workspace, so nothing was changed. "
                "Revoke it for '*', then approve it for those that keep it."
            )
        revoked = {
            each: count for each in workspaces if (count := approvals.revoke(name, each, local_user()))
        }
    missed = ", ".join(repr(workspace) for workspace in workspaces if workspace not in revoked)
    if not revoked:
        raise InboundsError(f"{name!r} has no approval in {missed}, so nothing was changed.")
    if missed:
        tell(f"Warning: {name!r} had no approval in {missed}.")
    deliver_waiting(config)
    return revoked


async def run_command(
    config: Config, name: str, workspace: str, command: str, attach: Sequence[Path], out: Path | None
) -> CommandResult:
    """Run one command in the skill's sandbox, outside any task, and save its files in `out`."""
    from inbounds.api import open_runtime
    from inbounds.output.packets import save_artifacts

    if sum(path.stat().st_size for path in attach) > LARGEST_ATTACHMENTS_MB * 2**20:
        raise InboundsError(f"Attach at most {LARGEST_ATTACHMENTS_MB} MB in all.")
    attachments = [Attachment(name=path.name, content=path.read_bytes()) for path in attach]
    task_id = str(uuid.uuid4())
    async with open_runtime(config) as runtime:
        shell = runtime.shell
        skill, _ = await runtime.fetch_skill(name, workspace)
        try:
            result = await shell.run(
                command,
                skill=skill,
                workspace=workspace,
                task_id=task_id,
                attachments=attachments,
                seconds=config.sandbox.seconds,
            )
            if out:
                save_artifacts(shell, task_id, [file.name for file in result.artifacts], out)
            return result
        finally:
            shell.discard(task_id)


@contextmanager
def _open_registry(config: Config, *, create: bool = True) -> Iterator[Database]:
    with ExitStack() as stack:
        try:
            db = open_store(config.storage, create=create)
        except NoStore:  # reading creates nothing, and the bundled skills are still there to see
            db = open_store(Storage(path=Path(stack.enter_context(TemporaryDirectory()))))
        registry.prepare_registry(stack.enter_context(db))
        yield db


def _actor() -> Actor:
    return Actor(local_user(), "local")


@contextmanager
def _server(config: Config) -> Iterator[Callable[[str, str, BaseModel | None], Any]]:
    """Yield a function that sends requests to the remote server, all over one connection."""
    if not (config.server and (key := secret("INBOUNDS_OPERATOR_KEY"))):
        raise InboundsError(
            "[server] needs a publisher's key in INBOUNDS_OPERATOR_KEY. "
            "Make one where the server's data is, with `inbounds key create --publisher ci`."
        )
    api = _PublisherApi(config.server.url, key)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(api):
        yield partial(portal.call, api.send)


class _PublisherApi(OperatorApi):
    async def send(self, method: str, path: str, message: BaseModel | None) -> Any:
        body = message and message.model_dump(mode="json")
        return await self._ask(method, f"/skills/{path}", body, timeout=120)  # a skill may be 16 MiB


def _approvals_here(config: Config) -> list[Row] | None:
    """Return the approvals, or None on a machine with no data and a remote server, such as CI's."""
    try:
        with open_database(config.storage, "runtime", create=False) as db:
            return Approvals(db, config.storage.path).listed()
    except NoStore:
        return None if config.server else []


async def _warn_of_typos(config: Config, runtime: "Runtime", workspaces: list[str]) -> None:
    """Warn of unknown workspaces. No list has every id, so this cannot refuse them."""
    from inbounds_desk.tickets.workspaces import WorkspaceLookup  # it loads the runtime's tasks

    tasks = await runtime.db.read(lambda tx: tx.all("select distinct workspace from tasks"))
    known = {
        *(row["workspace"] or EVERY_WORKSPACE for row in tasks),
        *WorkspaceLookup(config.tickets).known(),
        *(await runtime.operator.me()).workspaces,
        # Approving opens a grant too, which must not make a typo known.
        *(grant.workspace for grant in await runtime.operator.list_grants() if grant.attempts_used),
    }
    for workspace in workspaces:
        if workspace not in known and workspace != EVERY_WORKSPACE:
            guess = did_you_mean(workspace, known)
            tell(f"Warning: no ticket, grant or lookup here names the workspace {workspace}.{guess}")


def _show(runtime: "Runtime", skill: SkillRef, files: dict[str, bytes]) -> None:
    tell(f"{skill.name}@{skill.version} ({'private' if skill.private else 'shared'}), {skill.digest}")
    for path, content in sorted(files.items()):
        tell(f"  {path} ({len(content)} bytes)")
    tell(f"Installs: {'; '.join(requirements_of(files)) or 'nothing'}")
    rules = runtime.shell.rules_for(skill)
    reach = (rule.url + "".join(f" with ${secret}" for secret in rule.secret_names) for rule in rules)
    tell(f"May fetch: {', '.join(reach) or 'nothing'}")
