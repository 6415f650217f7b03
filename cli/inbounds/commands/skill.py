"""`inbounds skill` adds, versions, checks and approves skills."""

import shlex
import sys
from pathlib import Path
from typing import Any

import anyio
import click

from inbounds.options import config_option, current_config, json_option
from inbounds.output.terminal import plain, print_json, print_table, tell
from inbounds_common.contract.skills import Choice, split_version
from inbounds_common.contract.tools import check_label
from inbounds_server.core.visibility import SHARED

TIMED_OUT, STOPPED = 124, 125  # as timeout(1) exits


def _owner(ctx: click.Context, _: click.Parameter, workspace: str | None) -> str:
    # An empty $WORKSPACE in a script is refused: it must not share a private skill.
    return SHARED if workspace is None else check_label(workspace)


def _name_and_version(ctx: click.Context, _: click.Parameter, text: str) -> tuple[str, Choice]:
    if (wanted := split_version(text)) is None:
        raise click.BadParameter("write a name, name@3 or name@latest")
    return wanted


_workspace_option = click.option(
    "--workspace", "owner", metavar="W", callback=_owner, help="The skill is private to this workspace."
)
_paths_argument = click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)


def _print(as_json: bool, result: object, *lines: str) -> None:
    if as_json:
        print_json(result)
    else:
        click.echo(plain("\n".join(lines)))


@click.group
def skill() -> None:
    """Add, version, check and approve skills."""


@skill.command()
@_paths_argument
@_workspace_option
@click.option("--keep-default", is_flag=True, help="Store the version without rolling it out.")
@json_option
@config_option
def add(paths: tuple[Path, ...], owner: str, keep_default: bool, as_json: bool) -> None:
    """Add a skill's folder, a zip, or a tree of many. Exits 1 if any was broken; the others are added."""
    from inbounds.admin import skills

    report: list[dict[str, Any]] = []
    for added in skills.add(current_config(), paths, owner, keep_default):
        report.append(added)
        if "error" in added:
            tell(f"Not added: {added['origin']}: {added['error']}")
            continue
        name, is_default = f"{added['name']}@{added['version']}", added["default"] == added["version"]
        if not as_json:
            rollout = "" if is_default else f"; `inbounds skill default {name}` rolls it out"
            click.echo(f"{name} {'added' if added['new'] else 'already stored'}{rollout}")
        if is_default:
            skills.warn_if_unapproved(current_config(), added)
        for warning in added["warnings"]:
            tell(f"  Warning for {added['name']}: {warning}")
    if as_json:
        print_json(report)
    click.get_current_context().exit(any("error" in entry for entry in report))


@skill.command("list")
@click.option("--workspace", metavar="W", help="Only the shared skills and this workspace's.")
@json_option
@config_option
def list_skills(workspace: str | None, as_json: bool) -> None:
    """List skills with their versions and approvals. The JSON has descriptions and history."""
    from inbounds.admin import skills

    found = skills.list_skills(current_config(), workspace)
    if as_json:
        print_json(found)
    else:
        print_table(["Name", "Default", "Latest", "Private to", "Approved", "Digest"], map(_row, found))


def _row(listed: dict[str, Any]) -> list[object]:
    default = "withdrawn" if listed["withdrawn"] else f"{listed['version']}{' (held)' * listed['held']}"
    approved = ", ".join(f"{each['version']} for {each['workspace']}" for each in listed["approvals"] or ())
    if listed["scripts"] and not approved:
        approved = "not known here" if listed["approvals"] is None else "no"
    return [listed["name"], default, listed["latest"], listed["workspace"], approved, listed["digest"][:19]]


@skill.command()
@click.argument("wanted", metavar="NAME@VERSION", callback=_name_and_version)
@_workspace_option
@json_option
@config_option
def default(wanted: tuple[str, Choice], owner: str, as_json: bool) -> None:
    """Roll out or back, on running servers too. A number holds; `latest` follows what is added."""
    from inbounds.admin import skills

    name, choice = wanted
    if choice is None:
        raise click.UsageError(f"Say which version, as in {name}@2 or {name}@latest.")
    chosen = skills.choose_default(current_config(), owner, name, choice)
    if as_json:
        print_json(chosen)
    else:
        tell(
            f"The default is {name}@{chosen['version']}. Adding a version will {'not ' * chosen['held']}move it."
        )
    skills.warn_if_unapproved(current_config(), chosen)


@skill.command()
@click.argument("wanted", metavar="NAME", callback=_name_and_version)
@_workspace_option
@json_option
@config_option
def withdraw(wanted: tuple[str, Choice], owner: str, as_json: bool) -> None:
    """Stop serving every version of a skill. They stay stored, and `skill default` brings it back."""
    from inbounds.admin import skills

    name, choice = wanted
    if choice is not None:
        raise click.UsageError("Give the name alone. To leave one version, `skill default` another.")
    skills.withdraw(current_config(), owner, name)
    if as_json:
        print_json({"name": name, "workspace": owner or None, "withdrawn": True})
    else:
        tell(f"{name} is no longer served.")


@skill.command()
@click.argument("wanted", metavar="NAME[@VERSION]", callback=_name_and_version)
@_workspace_option
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: NAME-VERSION.zip."
)
@json_option
@config_option
def export(wanted: tuple[str, Choice], owner: str, output: Path | None, as_json: bool) -> None:
    """Write the zip that OpenAI's and Anthropic's Skills APIs take."""
    from inbounds.admin import skills

    exported = skills.export(current_config(), owner, *wanted, output)
    for warning in exported["warnings"]:
        tell(f"Warning: {warning}")
    _print(as_json, exported, exported["path"])


@skill.command()
@click.argument("name")
@click.option("--workspace", default="acme", show_default=True, help="The workspace of its eval case.")
@json_option
@config_option
def new(name: str, workspace: str, as_json: bool) -> None:
    """Write a skill to start from in NAME/, and an eval case for it in cases/."""
    from inbounds_server.skills.authoring import write_starter
    from inbounds_server.skills.importing import legal_name

    if name != (legal := legal_name(name)) or not name:
        example = legal or "late-refunds"
        raise click.BadParameter(
            f"use lowercase letters, digits and hyphens, as in {example}", param_hint="NAME"
        )
    skill, case = write_starter(name, workspace)
    _print(
        as_json, {"name": name, "skill": str(skill.parent), "case": str(case)}, f"Wrote {skill} and {case}."
    )
    if not as_json:
        tell(f"Edit both. Then `inbounds skill check {name}`, `skill add {name}` and `eval {case}`.")


@skill.command()
@_paths_argument
@json_option
@config_option
def check(paths: tuple[Path, ...], as_json: bool) -> None:
    """Lint skills strictly, as their author. It needs no config, and exits 1 on any problem."""
    from inbounds_server.skills.authoring import lint
    from inbounds_server.skills.importing import Broken, import_skills

    report: list[dict[str, Any]] = [
        {"origin": bundle.origin, "name": None, "digest": None, "problems": [bundle.cause]}
        if isinstance(bundle, Broken)
        else {"origin": bundle.origin, "name": bundle.name, "digest": bundle.digest, "problems": lint(bundle)}
        for bundle in import_skills(*paths)
    ]
    _print(as_json, report, *(f"{e['origin']}: {line}" for e in report for line in e["problems"] or ["ok"]))
    click.get_current_context().exit(any(entry["problems"] for entry in report))


@skill.command()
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
    from inbounds.admin import skills

    def report(workspace: str, facts: dict[str, Any], words: str) -> None:
        whom = "every workspace" if workspace == "*" else workspace
        _print(as_json, {"workspace": workspace, **facts}, f"{words} for {whom}.")

    def agrees(question: str) -> bool:
        try:
            return yes or click.confirm(plain(question), err=True)
        except click.Abort:
            return False

    config, wanted = current_config(), [check_label(each) for each in dict.fromkeys(workspaces)]
    if revoke:
        name = name.partition("@")[0]
        for workspace, count in skills.revoke(config, name, wanted).items():
            report(workspace, {"name": name, "revoked": count}, f"Took back the approval of {name}")
    else:
        for workspace, skill in anyio.run(skills.approve, config, name, wanted, agrees).items():
            facts = skill.model_dump(include={"name", "version", "digest"})
            report(workspace, facts, f"Approved {skill.name}@{skill.version}")


@skill.command()
@click.argument("name", metavar="NAME[@VERSION]")
@click.argument("command", nargs=-1, required=True)
@click.option("--workspace", required=True, help="The workspace in which the skill is approved.")
@click.option(
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file to put in /attachments. May be repeated.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Copy the files left in /work to this folder. None is overwritten.",
)
@json_option
@config_option
def run(
    name: str,
    command: tuple[str, ...],
    workspace: str,
    attach: tuple[Path, ...],
    out: Path | None,
    as_json: bool,
) -> None:
    """Run a command, given after `--`, in an approved skill's sandbox, and exit as it does.

    A single argument is a line for bash. Several are a program and its arguments.
    """
    from inbounds.admin import skills

    line = command[0] if len(command) == 1 else shlex.join(command)
    result = anyio.run(skills.run_command, current_config(), name, workspace, line, attach, out)
    if as_json:
        print_json(result.model_dump())
    else:
        text = plain(result.output.replace("\r\n", "\n"))
        click.echo(text, nl=bool(text) and not text.endswith("\n"))
        for each in result.network:
            tell(f"{each.decision}: {each.method} {each.url} {each.status or ''} {each.reason}".rstrip())
    if result.artifacts and not out:
        tell(f"It left {', '.join(file.name for file in result.artifacts)}. Pass --out DIR to keep them.")
    sys.exit(result.exit_code if result.exit_code is not None else TIMED_OUT if result.timed_out else STOPPED)
