"""The pages that start work on a ticket: in the runtime, or in the person's seat in Claude Desktop."""

import secrets
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, islice

from anyio.to_thread import run_sync
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import Response

from inbounds_client.state import ledger
from inbounds_client.state.state import TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks.retention import was_purged
from inbounds_client.tasks.submit import submit, together
from inbounds_client.tasks.threads import LOCK, SEAT
from inbounds_client.tools.operator_api import ServerLost
from inbounds_common.contract.grants import (
    MAX_TICKET_TEXT,
    NO_CUSTOMER,
    GrantRequest,
    paste_line,
    ticket_fields,
)
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.masking import mask
from inbounds_common.times import from_iso
from inbounds_desk.tickets.incoming import Incoming, Unreadable
from inbounds_desk.tickets.read import parse_pasted, parse_tickets
from inbounds_desk.web import reviews
from inbounds_desk.web.context import LARGEST_UPLOAD, Visit, go_to, signed_in
from inbounds_desk.web.pages.task import UnknownWorkspace, act, choices, picked
from inbounds_desk.web.store import may_see, task_where

MOST_TICKETS = 1000
MOST_FILES = 100
_Placed = tuple[Incoming, list[str]]  # a ticket, and its possible workspaces


@dataclass(frozen=True)
class Outcome:
    added: int
    left_out: list[Unreadable]
    remarks: list[tuple[str, str, str | None]]  # a ticket's origin, what became of it, and a task to link to
    known: int


@signed_in
async def new_page(visit: Visit) -> Response:
    return await _form(visit)


@signed_in
async def add(visit: Visit) -> Response:
    try:
        pick = await picked(visit) if visit.field("workspace").strip() else None
        items = await run_sync(_place_all, visit, pick)
        return await (_for_seat(visit, items) if visit.field("for") == "seat" else _add(visit, items, pick))
    except (ServerLost, StoreError):
        raise
    except InboundsError as error:
        return await _form(visit, error)


async def _add(visit: Visit, items: list[_Placed | Unreadable], pick: str | None) -> Response:
    setup = visit.desk.runtime.setup(profile=visit.field("profile") or "triage")
    placed = [item for item in items if not isinstance(item, Unreadable)]
    for workspace, count in Counter(found[0] if len(found) == 1 else None for _, found in placed).items():
        await visit.record("submit", workspace, tickets=count)
    once = visit.field("once").replace("\0", "")[:100] or None
    messages = together([incoming.as_message(candidates) for incoming, candidates in placed], once)
    arrived = await visit.desk.db.write(
        lambda tx: [submit(tx, message, setup, visit.person.name) for message in messages], LOCK
    )
    remarks: list[tuple[str, str, str | None]] = []
    for (incoming, candidates), arrival in zip(placed, arrived, strict=True):
        arrival.log("desk")
        task = arrival.task
        name = task.name if may_see(visit.person, task.workspace, task.candidates) else None
        if not arrival.is_new:
            remarks.append((incoming.origin, "already here as" if name else "already here", name))
        elif pick and candidates != [pick]:
            went = "went there" if task.workspace else "waits for a choice"
            remarks.append(
                (incoming.origin, f"it belongs to {' or '.join(candidates)}, so it {went} as", name)
            )
    left_out = [item for item in items if isinstance(item, Unreadable)]
    added = sum(arrival.is_new for arrival in arrived)
    if len(items) == 1 and not added and remarks and remarks[0][2]:
        return go_to(f"/tasks/{remarks[0][2]}?said=known")
    if left_out or remarks:
        return await _form(visit, outcome=Outcome(added, left_out, remarks, len(arrived) - added))
    return go_to(f"/tasks/{arrived[0].task.name}" if added == 1 else f"/?added={added}")


async def _for_seat(visit: Visit, items: list[_Placed | Unreadable]) -> Response:
    first, *others = items
    if isinstance(first, Unreadable):
        raise InboundsError(f"{first.origin}: {first.cause}")
    if others:
        raise InboundsError("A seat takes one ticket at a time, and there are several here.")
    incoming, candidates = first
    if len(candidates) != 1:
        raise InboundsError("Pick a workspace.")
    # The seat's work is filed by this label, so two pasted tickets must not share one.
    label = _reference(visit) or f"(pasted {secrets.token_hex(4)})"
    return await open_seat(visit, candidates[0], label, incoming.ticket)


def _place_all(visit: Visit, pick: str | None) -> list[_Placed | Unreadable]:
    """Parse the submitted tickets, and find each one's possible workspaces."""
    options = visit.desk.read_options
    text = visit.field("text").strip()
    if not text and not _uploads(visit):
        raise InboundsError("Paste a ticket, or choose a file.")
    if len(_uploads(visit)) > MOST_FILES:
        raise InboundsError(f"That is over {MOST_FILES} files, so none was added. Send fewer at a time.")
    pasted = [parse_pasted(text, options)] if text else []
    uploaded = (i for f in _uploads(visit) for i in parse_tickets(str(f.filename), f.file.read(), options))
    items = list(islice(chain(pasted, uploaded), MOST_TICKETS + 1))
    if len(items) > MOST_TICKETS:
        raise InboundsError(
            f"That is over {MOST_TICKETS:,} tickets, so none was added. `inbounds run --queue` takes any number."
        )
    if (reference := _reference(visit)) and len(items) > 1:
        raise InboundsError(
            f"A Ticket id names one ticket, and there are {len(items)} here. Clear it, or send one."
        )
    if reference and isinstance(items[0], Incoming):
        items[0] = replace(items[0], ticket=items[0].ticket.model_copy(update={"reference": reference}))
    return [item if isinstance(item, Unreadable) else _place(visit, item, pick) for item in items]


def _place(visit: Visit, item: Incoming, pick: str | None) -> _Placed | Unreadable:
    """Find a ticket's possible workspaces. The person's pick never overrides the ticket's own owner."""
    candidates = [check_label(name) for name in visit.desk.lookup.candidates(item)]
    if pick and (candidates in ([], [NO_CUSTOMER]) or pick in candidates):
        candidates = visit.desk.lookup.candidates(item, pick)  # which holds a row that names another customer
    if not may_see(visit.person, None, candidates):
        cause = "It may belong to a workspace that is not yours." if candidates else "Pick its workspace."
        return Unreadable(item.origin, cause)
    return item, candidates


def _uploads(visit: Visit) -> list[UploadFile]:
    return [file for file in visit.form.getlist("files") if isinstance(file, UploadFile) and file.filename]


def _reference(visit: Visit) -> str | None:
    reference = visit.field("reference").strip()
    return check_label(reference) if reference else None


async def _form(
    visit: Visit, problem: InboundsError | None = None, outcome: Outcome | None = None
) -> Response:
    settings = visit.desk.runtime.settings
    return await visit.page(
        "new.html",
        422 if problem or (outcome and outcome.left_out) else 200,
        problem=problem and f"{problem}{' Choose the files again, too.' if _uploads(visit) else ''}",
        unknown=problem.workspace if isinstance(problem, UnknownWorkspace) else "",
        outcome=outcome,
        field=visit.field,
        once=visit.field("once") or secrets.token_urlsafe(),
        workspaces=await visit.desk.db.read(lambda tx: choices(tx, visit)),
        profiles={name: settings.profile(name) for name in ("triage", "deep", *settings.profiles)},
        most_files=MOST_FILES,
        largest=LARGEST_UPLOAD,
    )


@signed_in
async def seat(visit: Visit) -> Response:
    """Show the seat's code and what has come of it. A reload shows the same code, and opens no other grant."""
    grant, to_paste = visit.desk.seats.get(visit.login.csrf_token, (None, ""))
    if (
        grant is None
        or not visit.person.covers(grant.workspace)
        or await visit.desk.db.read(lambda tx: was_purged(tx, grant.workspace, from_iso(grant.opened_at)))
    ):
        raise HTTPException(404, "The desk no longer has your seat's code. Open the ticket for it again.")
    await visit.record("seat", grant.workspace, grant=grant.id)
    await visit.desk.seat_work.collect(visit.api)

    def result(tx: Transaction) -> TaskRow | None:
        first = task_where(tx, "id", grant.id)
        return first and [task for task in ledger.thread_of(tx, first) if task.setup.model == SEAT][-1]

    return await visit.page(
        "seat.html", grant=grant, to_paste=to_paste, result=await visit.desk.db.read(result)
    )


@act
async def task_for_seat(visit: Visit, row: TaskRow) -> Response:
    if row.workspace is None:
        raise InboundsError(f"Pick the workspace of {row.name} first.")
    ticket = await visit.desk.db.read(lambda tx: ledger.ticket_of(tx, row))
    return await open_seat(visit, row.workspace, row.name, ticket, row)


async def open_seat(
    visit: Visit, workspace: str, label: str, ticket: Ticket, task: TaskRow | None = None
) -> Response:
    """Move the person's seat to a ticket. `label` is logged and shown, so it is never the subject."""
    name = visit.person.name
    if visit.desk.is_demo:
        raise InboundsError("The demo has no seats. To try one, run `inbounds init` and `inbounds connect`.")
    if not (await visit.api.me(seat=name)).has_seat:
        raise InboundsError(_no_seat(visit))
    also = visit.desk.runtime.settings.model.mask
    masked, _ = await run_sync(mask, ticket.customer_text, () if isinstance(also, bool) else also)
    text = masked[:MAX_TICKET_TEXT]
    vouched = name if visit.login.vouched_for else None
    request = GrantRequest(
        workspace=workspace,
        ticket=label,
        seat=name,
        requested_by=vouched,
        **ticket_fields(text, ticket.sender_address),
    )
    grant = await visit.api.open_grant(request)
    visit.desk.seats[visit.login.csrf_token] = grant, f"{paste_line(grant)}\n\nThe customer wrote:\n{text}"
    await visit.desk.db.write(
        lambda tx: reviews.move_seat(tx, name, task, grant.seconds), reviews.PRESENCE_LOCK
    )
    return go_to(visit.place.address("/seat"))


def _no_seat(visit: Visit) -> str:
    name, workspaces = shlex.quote(visit.person.name), shlex.quote(",".join(visit.person.workspaces))
    if visit.desk.runtime.settings.server is None:
        command = f"inbounds connect claude-desktop --seat {name} --workspaces {workspaces} --write"
        return f"You have no seat yet. Run `{command}` where the desk runs, and restart Claude Desktop."
    return (
        f"You have no seat yet. Ask whoever runs the server for a key from `inbounds key create --seat {name}`, and "
        "for the bundle for Claude Desktop. Open the bundle, and type the key in when it asks."
    )
