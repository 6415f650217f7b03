"""`inbounds report` shows how often drafts are accepted, and what they cost."""

from typing import TYPE_CHECKING

import click

from inbounds.options import config_option, current_config, json_option
from inbounds_common.times import seconds_in

if TYPE_CHECKING:
    from inbounds_desk.web.report import Figures


@click.command()
@click.option("--since", type=seconds_in, default="30d", metavar="TIME", help="How far back. Default: 30d.")
@click.option("--workspace", help="Only this workspace's tasks.")
@json_option
@config_option
def report(since: float, workspace: str | None, as_json: bool) -> None:
    """Show the share of drafts accepted unedited, what they cost, and what the docs did not answer."""
    from inbounds.commands.desk import open_reviews
    from inbounds.output.terminal import print_json
    from inbounds_common.text import one_line
    from inbounds_desk.web.report import build_report

    with open_reviews("report", workspace) as (db, person):
        found = build_report(db, current_config(), person, since)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    lines = _lines(f"Since {found.since[:10]}", found.total)
    if found.dismissed.tasks:
        lines += ["", *_lines("Dismissed, and not counted above", found.dismissed)]
    for kind, groups in (
        ("Workspace", found.by_workspace),
        ("Model", found.by_model),
        ("Skill", found.by_skill),
    ):
        lines += [
            line for name, figures in groups.items() for line in ("", *_lines(f"{kind} {name}", figures))
        ]
    if found.unanswered:
        lines += ["", "Questions that the docs did not answer"]
        lines += [
            f"  {one_line(f'{asked.question} {asked.text}')} ({', '.join(asked.tasks[:5])})"
            for asked in found.unanswered
        ]
    click.echo("\n".join(lines))


def _lines(title: str, figures: "Figures") -> list[str]:
    from inbounds_desk.web.report import money

    def counted(counts: dict[str, int]) -> str:
        return (
            ", ".join(f"{count:,} {name.removesuffix('_tokens')}" for name, count in counts.items()) or "none"
        )

    share, cost, each = figures.unedited_share, figures.cost, figures.cost_per_ticket
    return [
        f"{title}: {figures.tasks:,} {'task' if figures.tasks == 1 else 'tasks'}",
        *([] if share is None else [f"  Unedited  {share:.0%} of the drafts that have a verdict"]),
        *([] if cost is None or each is None else [f"  Cost      {money(cost)}, or {money(each)} a ticket"]),
        f"  Drafts    {counted(figures.drafts)}",
        f"  Handoffs  {counted(figures.handoffs)}",
        f"  Time      median {figures.median_seconds:g} s, longest {figures.longest_seconds:g} s",
        f"  Tokens    {counted(figures.tokens.model_dump())}",
    ]
