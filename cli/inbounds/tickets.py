"""Read the tickets that a command's arguments name, and find whose they are."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from inbounds.output.terminal import tell
from inbounds_client.settings.desk import TicketSettings
from inbounds_client.tasks.submit import Message, no_single_workspace
from inbounds_common.contract.grants import MAX_TICKET_TEXT, ticket_fields
from inbounds_common.contract.tools import Json, check_label
from inbounds_common.errors import InboundsError
from inbounds_desk.tickets.incoming import Incoming, ReadOptions, Unreadable
from inbounds_desk.tickets.read import MAX_BYTES, parse_tickets, read_tickets
from inbounds_desk.tickets.workspaces import WorkspaceLookup


def read_to_run(names: Sequence[str], options: ReadOptions) -> list[Incoming | Unreadable]:
    """Read files, folders or stdin. Tickets that need no answer are named, and left out."""
    read: list[Incoming | Unreadable] = []
    for item in (item for name in names for item in _read(name, options)):
        if isinstance(item, Unreadable) and item.passed_over:
            tell(f"{item.origin}: {item.cause} To run it all the same, pass --all.")
        else:
            read.append(item)
    return read


def _read(name: str, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    if name == "-":
        return parse_tickets("stdin", sys.stdin.buffer.read(MAX_BYTES + 1), options)
    return read_tickets(Path(name), options)


def messages_of(
    read: Sequence[Incoming | Unreadable], workspace: str | None, settings: TicketSettings
) -> list[Message]:
    """Find each readable ticket's possible workspaces. A single ticket needs exactly one."""
    items, lookup = [item for item in read if isinstance(item, Incoming)], WorkspaceLookup(settings)
    if len(read) == 1 and isinstance(read[0], Unreadable):
        raise InboundsError(f"{read[0].origin}: {read[0].cause}")
    if workspace is not None:
        if len(read) == 1:
            lookup.refuse_others(items[0], workspace)
        return [item.as_message(lookup.candidates(item, check_label(workspace))) for item in items]
    if len(read) == 1:
        return [items[0].as_message([_pick(items[0].origin, lookup.candidates(items[0]))])]
    if items and not (lookup.is_configured or any(item.workspace for item in items)):
        raise InboundsError(
            "Whose tickets are these? Pass --workspace or --workspace-column, or set [tickets]."
        )
    return [item.as_message(lookup.candidates(item)) for item in items]


def _pick(origin: str, candidates: Sequence[str]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    problem = f"{origin}: {no_single_workspace(candidates)}"
    if not (candidates and sys.stdin.isatty()):
        raise InboundsError(f"{problem} Pass --workspace, or --no-customer if it has none.")
    tell(problem)
    return str(click.prompt("Workspace", type=click.Choice(candidates), show_choices=False, err=True))


def grant_terms(path: Path, workspace: str, settings: TicketSettings) -> Json:
    """Read one ticket as the fields of a request for a grant."""
    options = ReadOptions(settings.workspace_column, has_workspace=True, solved=True)
    read = list(_read(str(path), options))
    if len(read) != 1:
        raise InboundsError(f"{path} holds {len(read)} tickets, and a grant is for one.")
    if isinstance(read[0], Unreadable):
        raise InboundsError(f"{path}: {read[0].cause}")
    WorkspaceLookup(settings).refuse_others(read[0], workspace)
    if len((ticket := read[0].ticket).customer_text) > MAX_TICKET_TEXT:
        tell(f"Only the first {MAX_TICKET_TEXT:,} characters of the ticket count as the customer's.")
    return ticket_fields(ticket.customer_text, ticket.sender_address)
