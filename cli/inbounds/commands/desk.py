"""`inbounds desk` serves the review pages. Its subcommands and `inbounds report` show what the verdicts say."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from inbounds.options import address_option, config_option, current_config, json_option, local_user
from inbounds.output.terminal import print_json, tell
from inbounds_common.text import count_of, one_line
from inbounds_common.times import seconds_in

if TYPE_CHECKING:
    from inbounds_common.contract.grants import OperatorInfo
    from inbounds_common.database import Database
    from inbounds_desk.web.report import Figures


@click.group(invoke_without_command=True)
@address_option(
    "Where to listen. Default: 127.0.0.1:8710. Beyond loopback, set [desk] url.", "127.0.0.1:8710"
)
@json_option
@config_option
@click.pass_context
def desk(context: click.Context, address: tuple[str, int], as_json: bool) -> None:
    """Serve the review page, work on queued tasks, and on loopback print a link that signs you in once."""
    if context.invoked_subcommand is None:
        from inbounds.services import run_desk

        run_desk(current_config(), address, as_json)


@desk.command()
@click.option("--since", type=seconds_in, metavar="TIME", help="How far back. Default: all.")
@click.option("--workspace", help="Only this workspace's verdicts.")
@click.option("--json", is_flag=True, expose_value=False, help="It prints JSON Lines with or without this.")
@config_option
def export(since: float | None, workspace: str | None) -> None:
    """Print every verdict as JSON Lines, with the edit, the reviewer, the model and the skills' versions."""
    from inbounds_desk.web.report import json_lines, verdicts_given

    with _open_reviews("desk_export", workspace, create=True) as (db, person):
        for lines in json_lines(db, verdicts_given(db, person, since)):
            click.echo(lines, nl=False)


@desk.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--workspace", help="Only this workspace's verdicts.")
@json_option
@config_option
def cases(folder: Path, workspace: str | None, as_json: bool) -> None:
    """Write each standing verdict into FOLDER as a case for `inbounds eval`. Cases already there are kept."""
    from inbounds_desk.web.report import write_cases

    with _open_reviews("desk_cases", workspace) as (db, person):
        written, kept = write_cases(db, person, folder)
    if as_json:
        print_json({"written": list(map(str, written)), "kept": list(map(str, kept))})
    else:
        tell(f"Cases written: {len(written)}. Already there: {len(kept)}.")
        tell("They hold customers' words, and `inbounds purge` does not reach them.")


@contextmanager
def _open_reviews(
    command: str, workspace: str | None, create: bool = False
) -> Iterator[tuple["Database", "OperatorInfo"]]:
    """The runtime's store, and whoever runs the command, as a person with that workspace or with all."""
    from inbounds.admin.trail import reading_tasks
    from inbounds_common.contract.grants import EVERY_WORKSPACE, OperatorInfo
    from inbounds_common.contract.tools import check_label
    from inbounds_desk.web.store import migrate_desk

    wanted = EVERY_WORKSPACE if workspace is None else check_label(workspace)
    with reading_tasks(current_config(), command, wanted, create=create) as (db, _):
        migrate_desk(db)
        yield db, OperatorInfo(name=local_user(), workspaces=(wanted,))


@click.command()
@click.option("--since", type=seconds_in, default="30d", metavar="TIME", help="How far back. Default: 30d.")
@click.option("--workspace", help="Only this workspace's tasks.")
@json_option
@config_option
def report(since: float, workspace: str | None, as_json: bool) -> None:
    """Show the share of drafts accepted unedited, what they cost, and what the docs did not answer."""
    from inbounds_desk.web.report import build_report

    with _open_reviews("report", workspace) as (db, person):
        found = build_report(db, current_config(), person, since)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    groups = {"Workspace": found.by_workspace, "Model": found.by_model, "Skill": found.by_skill}
    parts = {f"Since {found.since[:10]}": found.total}
    if found.dismissed.tasks:
        parts["Dismissed, and not counted above"] = found.dismissed
    parts |= {f"{kind} {name}": figures for kind, group in groups.items() for name, figures in group.items()}
    click.echo("\n\n".join("\n".join(_lines(title, figures)) for title, figures in parts.items()))
    if found.unanswered:
        click.echo("\nQuestions that the docs did not answer")
    for asked in found.unanswered:
        click.echo(f"  {one_line(f'{asked.question} {asked.text}')} ({', '.join(asked.tasks[:5])})")


def _lines(title: str, figures: "Figures") -> Iterator[str]:
    from inbounds_client.state.view import words_for
    from inbounds_desk.web.report import money

    def counted(counts: dict[str, int]) -> str:
        return ", ".join(f"{n:,} {name.removesuffix('_tokens')}" for name, n in counts.items()) or "none"

    yield f"{title}: {count_of(figures.tasks, 'task')}"
    if figures.unedited_share is not None:
        yield f"  Unedited  {figures.unedited_share:.0%} of the drafts that have a verdict"
    if figures.cost is not None and figures.cost_per_ticket is not None:
        yield f"  Cost      {money(figures.cost)}, or {money(figures.cost_per_ticket)} a ticket"
    yield f"  Drafts    {counted(figures.drafts)}"
    yield f"  Handoffs  {counted({words_for(why).brief: n for why, n in figures.handoffs.items()})}"
    yield f"  Time      median {figures.median_seconds:g} s, longest {figures.longest_seconds:g} s"
    yield f"  Tokens    {counted(figures.tokens.model_dump())}"
