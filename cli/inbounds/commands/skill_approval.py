"""`skill approve`, and what the other commands say about approvals."""

import shlex
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import plain, print_json, tell

if TYPE_CHECKING:
    from inbounds.config import Config
    from inbounds_client.runtime.runtime import Runtime
    from inbounds_client.settings.sandbox import NetworkRule
    from inbounds_common.contract.skills import SkillRef

EVERY = "*"


@click.command()
@click.argument("name", metavar="NAME[@VERSION]")
@click.option(
    "--workspace",
    "workspaces",
    required=True,
    multiple=True,
    help="A workspace whose tickets it may run commands for, or '*' for all. May be repeated.",
)
@click.option("--yes", is_flag=True, help="Approve without asking.")
@click.option("--revoke", is_flag=True, help="Take back the approval of every version instead.")
@json_option
@config_option
def approve(name: str, workspaces: tuple[str, ...], yes: bool, revoke: bool, as_json: bool) -> None:
    """Let this exact version of a skill run commands, and install its requirements."""
    import anyio

    from inbounds_common.contract.tools import check_label

    def report(workspace: str, facts: dict[str, Any], words: str) -> None:
        if as_json:
            print_json({"workspace": workspace, **facts})
        else:
            click.echo(plain(f"{words} for {'every workspace' if workspace == EVERY else workspace}."))

    config, wanted = current_config(), [check_label(each) for each in dict.fromkeys(workspaces)]
    if revoke:
        name = name.partition("@")[0]
        for workspace, count in _revoke(config, name, wanted).items():
            report(workspace, {"name": name, "revoked": count}, f"Took back the approval of {name}")
    else:
        for workspace, skill in anyio.run(_approve, config, name, wanted, yes).items():
            facts = skill.model_dump(include={"name", "version", "digest"})
            report(workspace, facts, f"Approved {skill.name}@{skill.version}")


def approvals_here(config: "Config") -> list[dict[str, Any]] | None:
    """None on a machine, such as CI's, that has neither the server's data nor the runtime's."""
    from inbounds_client.tools.sandbox.approvals import Approvals
    from inbounds_common.database import NoStore, open_database

    try:
        with open_database(config.storage, "runtime", create=False) as db:
            return Approvals(db, config.storage.path).listed()
    except NoStore:
        return None if config.server else []


def warn_if_unapproved(config: "Config", version: dict[str, Any]) -> None:
    """For a version that has just become the default. Approvals do not follow it."""
    if not version["scripts"]:
        return
    rows, name, owner = (
        approvals_here(config),
        f"{version['name']}@{version['version']}",
        version["workspace"],
    )
    ours = [
        row
        for row in rows or ()
        if row["name"] == version["name"] and row["workspace"] in (owner or row["workspace"], EVERY)
    ]
    approved = {row["workspace"] for row in ours if row["digest"] == version["digest"]}
    lacking = sorted({owner or row["workspace"] for row in ours} - approved)
    if EVERY in approved or (approved and not lacking):
        return
    state = (
        "may not be approved"
        if rows is None
        else f"are not approved{' for ' * bool(lacking)}{', '.join(lacking)}"
    )
    options = " ".join(f"--workspace {shlex.quote(each)}" for each in lacking or [owner or "W"])
    tell(
        f"Warning: the scripts of {name} {state}. They run only after `inbounds skill approve {name} {options}`."
    )


def _revoke(config: "Config", name: str, workspaces: list[str]) -> dict[str, int]:
    """Before it is recorded: a server that is down must not keep a skill approved."""
    import anyio

    from inbounds.connection import reach_server
    from inbounds_client.state.ledger import open_ledger
    from inbounds_client.tools.sandbox.approvals import Approvals
    from inbounds_common.contract.grants import Act
    from inbounds_common.errors import InboundsError

    with open_ledger(config.storage) as db:
        approvals = Approvals(db, config.storage.path)
        for_all = any((row["name"], row["workspace"]) == (name, EVERY) for row in approvals.listed())
        if for_all and EVERY not in workspaces:
            raise click.ClickException(
                f"{name} is approved for every workspace, so nothing was changed. "
                "Revoke it for '*', then approve it for those that keep it."
            )
        counts = {workspace: approvals.revoke(name, workspace) for workspace in workspaces}
    revoked = {workspace: count for workspace, count in counts.items() if count}
    missed = ", ".join(repr(workspace) for workspace in counts if workspace not in revoked)
    if not revoked:
        raise click.ClickException(f"{name!r} has no approval in {missed}, so nothing was changed.")
    if missed:
        tell(f"Warning: {name!r} had no approval in {missed}.")

    async def record() -> None:
        async with reach_server(config) as operator:
            for workspace, count in revoked.items():
                detail = {"skill": name, "approvals": count, "by": local_user()}
                await operator.record(Act(event="sandbox.revoke", workspace=workspace, detail=detail))

    try:
        anyio.run(record)
    except InboundsError as error:
        raise click.ClickException(f"{name} is revoked, but the audit log does not say so. {error}") from None
    return revoked


async def _approve(config: "Config", name: str, workspaces: list[str], yes: bool) -> dict[str, "SkillRef"]:
    from inbounds.api import open_runtime

    async with open_runtime(config) as runtime:
        await runtime.shell.require_sandbox()
        await _warn_of_typos(config, runtime, workspaces)
        # A workspace's private skill takes the place of its namesake, so each is fetched.
        fetched = {workspace: await runtime.fetch_skill(name, workspace) for workspace in workspaces}
        for skill, files in {skill.digest: (skill, files) for skill, files in fetched.values()}.values():
            _show(skill, files, runtime.shell.rules_for(skill))
        whom = "every workspace, present and future" if EVERY in workspaces else ", ".join(workspaces)
        if not (yes or _agrees(plain(f"Let it run commands for {whom}?"))):
            raise click.ClickException("Nothing was approved. Answer y, or pass --yes.")
        for workspace, (skill, files) in fetched.items():
            await runtime.shell.approve(skill, files, workspace, by=local_user())
    return {workspace: skill for workspace, (skill, _) in fetched.items()}


async def _warn_of_typos(config: "Config", runtime: "Runtime", workspaces: list[str]) -> None:
    """A workspace's id is opaque, and no list has them all, so this can only warn."""
    from inbounds_desk.tickets.workspaces import WorkspaceLookup

    tasks = await runtime.db.read(lambda tx: tx.all("select distinct workspace from tasks"))
    known = {
        *(row["workspace"] or EVERY for row in tasks),
        *WorkspaceLookup(config.tickets).known(),
        *(await runtime.operator.me()).workspaces,
        # Approving opens a grant too, which must not make a typo known.
        *(grant.workspace for grant in await runtime.operator.list_grants() if grant.attempts_used),
    }
    for workspace in workspaces:
        if workspace not in known and workspace != EVERY:
            guesses = "".join(
                f" Did you mean {each}?" for each in get_close_matches(workspace.lower(), known, 1)
            )
            tell(f"Warning: no ticket, grant or lookup here names the workspace {workspace}.{guesses}")


def _show(skill: "SkillRef", files: dict[str, bytes], rules: list["NetworkRule"]) -> None:
    from inbounds_common.contract.requirements import requirements_of

    tell(f"{skill.name}@{skill.version} ({'private' if skill.private else 'shared'}), {skill.digest}")
    for path, content in sorted(files.items()):
        tell(f"  {path} ({len(content)} bytes)")
    tell(f"Installs: {'; '.join(requirements_of(files)) or 'nothing'}")
    reach = (rule.url + "".join(f" with ${secret}" for secret in rule.secret_names) for rule in rules)
    tell(f"May fetch: {', '.join(reach) or 'nothing'}")


def _agrees(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        return False
