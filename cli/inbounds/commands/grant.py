import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import plain, print_json, print_table, tell

if TYPE_CHECKING:
    from inbounds_client.tools.operator_api import OperatorApi
    from inbounds_common.database import Transaction
    from inbounds_server.core.callers import Operator
    from inbounds_server.core.operator import Operating, Refusal

T = TypeVar("T")


def _operate(
    here: Callable[["Operating", "Transaction"], "T | Refusal"],
    remotely: Callable[["OperatorApi"], Awaitable[T]],
    seat: str | None = None,
    create: bool = False,
) -> T:
    """Act on the store itself, which is quicker than starting a server, unless the config has [server]."""
    config = current_config()
    if config.server is not None:
        import anyio

        from inbounds.connection import reach_server

        async def ask() -> T:
            async with reach_server(config) as operator:
                return await remotely(operator)

        return anyio.run(ask)

    from inbounds_server.core.operator import Operating, Refusal
    from inbounds_server.core.store import open_store

    with open_store(config.storage, create=create) as db, db.writing() as tx:
        answer = here(Operating(_local_operator(tx, seat), "local", config), tx)
    if isinstance(answer, Refusal):  # raised after the commit, so that its audit row stays
        raise click.ClickException(plain(answer.message))
    return answer


def _local_operator(tx: "Transaction", seat: str | None) -> "Operator":
    from inbounds_common.contract.grants import EVERY_WORKSPACE
    from inbounds_common.errors import InboundsError
    from inbounds_server.core import keys
    from inbounds_server.core.callers import Operator

    if key := os.environ.get("INBOUNDS_OPERATOR_KEY", "").strip():
        if isinstance(operator := keys.identify(tx, key), Operator):
            return operator
        raise InboundsError("INBOUNDS_OPERATOR_KEY is unknown, revoked, or not an operator's key.")
    if seat is None:
        return Operator(name=local_user(), workspaces=(EVERY_WORKSPACE,))
    if workspaces := keys.workspaces_of(tx, seat):
        return Operator(name=seat, workspaces=workspaces)
    raise InboundsError(
        f"The seat {seat} has no operator. `inbounds connect HOST --seat {seat}` makes both, "
        f"or run `inbounds key create --operator {seat} --workspaces A,B`."
    )


def _customer_text(path: Path) -> str:
    from inbounds_common.contract.grants import MAX_TICKET_TEXT
    from inbounds_desk.tickets.read import (
        MAX_BYTES,
        ReadOptions,
        Unreadable,
        parse_tickets,
        read_tickets,
    )

    if path == Path("-"):
        read = list(parse_tickets("stdin", sys.stdin.buffer.read(MAX_BYTES + 1), ReadOptions()))
    else:
        read = list(read_tickets(path, ReadOptions()))
    if len(read) != 1:
        raise click.ClickException(plain(f"{path} holds {len(read)} tickets, and a grant is for one."))
    if isinstance(read[0], Unreadable):
        raise click.ClickException(plain(f"{path}: {read[0].cause}"))
    if len(text := read[0].ticket.customer_text) > MAX_TICKET_TEXT:
        tell(f"Only the first {MAX_TICKET_TEXT:,} characters of the ticket count as the customer's.")
    return text[:MAX_TICKET_TEXT]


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
    from inbounds_common.contract.grants import GrantRequest, paste_line

    if ticket_file and not (terms["seat"] or terms["drafts"]):
        raise click.UsageError("--ticket-file is for checking drafts. Add --drafts, or --seat.")
    terms["ticket_text"] = ticket_file and _customer_text(ticket_file)
    request = GrantRequest.model_validate({name: term for name, term in terms.items() if term is not None})
    if request.seat and terms["audience"] == "customer":
        raise click.UsageError("A seat's audience is always staff. Leave out --audience, or --seat.")
    opened = _operate(
        lambda operator, tx: operator.open(tx, request),
        lambda api: api.open_grant(request),
        request.seat,
        create=True,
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
    from inbounds_common.database import NoStore
    from inbounds_server.settings.http import MAX_LISTED_GRANTS

    found = []
    with suppress(NoStore):
        found = _operate(
            lambda operator, tx: operator.newest(tx, MAX_LISTED_GRANTS), lambda api: api.list_grants()
        )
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
    closed = _operate(
        lambda operator, tx: operator.close(tx, str(grant_id)), lambda api: api.close_grant(str(grant_id))
    )
    if as_json:
        print_json(closed.model_dump(mode="json", exclude={"token", "ticket_code"}))
    else:
        tell(f"The grant {closed.id} is {closed.standing}.")
