"""`inbounds grant` opens, lists and closes grants."""

from contextlib import suppress
from pathlib import Path

import click

from inbounds.options import config_option, current_config, json_option
from inbounds.output.terminal import plain, print_json, print_table, tell
from inbounds_common.database import NoStore


@click.group()
def grant() -> None:
    """Open, list and close grants. With [server], it acts as the operator in INBOUNDS_OPERATOR_KEY."""


@grant.command("open")
@click.option("--workspace", required=True, help="The customer's workspace id.")
@click.option("--ticket", required=True, help="The ticket's id, for the audit log.")
@click.option("--seat", metavar="NAME", help="Move this seat to the ticket, and print a line to paste.")
@click.option("--attempts", type=click.IntRange(min=1), help="Tool calls allowed. Default: [limits].")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    help="Time from the first call. Default: [limits], or for a seat [grants] seat_seconds.",
)
@click.option(
    "--audience",
    type=click.Choice(["customer", "staff"]),
    help="Whether staff-only docs may be searched. Default: customer. A seat's is staff.",
)
@click.option(
    "--drafts",
    is_flag=True,
    help="Offer submit_draft, and keep results to check drafts against. A seat's does.",
)
@click.option(
    "--ticket-file",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="The customer's ticket, or - for stdin. A draft may then repeat its ids, codes and numbers.",
)
@json_option
@config_option
def open_grant(as_json: bool, ticket_file: Path | None, **terms: object) -> None:
    """Open a grant for one ticket, and print its token, or with --seat the line to paste into a chat."""
    from inbounds.admin.operator import operate
    from inbounds_common.contract.grants import GrantRequest, paste_line

    if ticket_file and not (terms["seat"] or terms["drafts"]):
        raise click.UsageError("--ticket-file is for checking drafts. Add --drafts, or --seat.")
    if ticket_file:
        from inbounds.tickets import grant_terms

        terms |= grant_terms(ticket_file, str(terms["workspace"]), current_config().tickets)
    request = GrantRequest.model_validate({name: term for name, term in terms.items() if term is not None})
    if request.seat and terms["audience"] == "customer":
        raise click.UsageError("A seat's audience is always staff. Leave out --audience, or --seat.")
    opened = operate(
        current_config(), lambda operator: operator.open_grant(request), seat=request.seat, create=True
    )
    if as_json:
        print_json(opened.model_dump(mode="json", exclude={"token" if opened.seat else "ticket_code"}))
        return
    limits = f"{opened.attempts} attempts, and {opened.seconds:g} s from the first call"
    what_next = "Paste this into a new chat" if opened.seat else "Its token is shown only this once"
    tell(f"Opened {opened.id}: {limits}. {what_next}:")
    click.echo(plain(paste_line(opened)) if opened.seat else opened.token)


@grant.command("list")
@json_option
@config_option
def list_grants(as_json: bool) -> None:
    """List the latest 1,000 grants of your workspaces, newest first."""
    from inbounds.admin.operator import operate

    found = []
    with suppress(NoStore):
        found = operate(current_config(), lambda operator: operator.list_grants())
    if as_json:
        print_json([g.model_dump(mode="json", exclude={"token", "ticket_code"}) for g in found])
    else:
        print_table(
            ["Id", "Workspace", "Ticket", "Seat", "Standing", "Used"],
            (
                [g.id, g.workspace, g.ticket, g.seat, g.standing, f"{g.attempts_used}/{g.attempts}"]
                for g in found
            ),
        )


@grant.command()
@click.argument("grant_id", metavar="ID", type=click.UUID)
@json_option
@config_option
def close(grant_id: object, as_json: bool) -> None:
    """Close a grant. Calls that are under way get no result."""
    from inbounds.admin.operator import operate

    closed = operate(current_config(), lambda operator: operator.close_grant(str(grant_id)))
    if as_json:
        print_json(closed.model_dump(mode="json", exclude={"token", "ticket_code"}))
    else:
        tell(f"The grant {closed.id} is {closed.standing}.")
