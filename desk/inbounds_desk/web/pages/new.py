"""The pages that start work on a ticket: in the runtime, or in the person's seat in Claude Desktop."""

import secrets
import shlex
from collections import Counter
from dataclasses import replace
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
from inbounds_common.contract import grants
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.masking import mask
from inbounds_common.times import from_iso
from inbounds_desk.tickets.incoming import Incoming, Unreadable
from inbounds_desk.tickets.read import parse_pasted, parse_tickets
from inbounds_desk.web import reviews
from inbounds_desk.web.context import LARGEST_UPLOAD, Visit, go_to
from inbounds_desk.web.pages.task import choices, picked
from inbounds_desk.web.store import may_see

MOST_TICKETS = 1000
MOST_FILES = 100
_Placed = list[tuple[Incoming, list[str]]]  # tickets, each with its possible workspaces


async def page(visit: Visit, problem: InboundsError | None = None, **outcome: object) -> Response:
    return await visit.page(
        "new.html",
        422 if problem or outcome.get("left_out") else 200,
        problem=problem,
        had_files=bool(_uploads(visit)),
        outcome=outcome,
        once=visit.field("once") or secrets.token_urlsafe(),
        workspaces=await visit.db.read(lambda tx: choices(tx, visit)),
        profiles={
            name: visit.settings.profile(name) for name in ("triage", "deep", *visit.settings.profiles)
        },
        most_files=MOST_FILES,
        largest=LARGEST_UPLOAD,
    )


async def add(visit: Visit) -> Response:
    pick = await picked(visit) if visit.field("workspace").strip() else None
    placed, left_out = await run_sync(_place, visit, pick)
    if visit.field("for") != "seat":
        return await _submit(visit, placed, left_out, pick)
    if len(placed) + len(left_out) > 1:
        raise InboundsError("A seat takes one ticket at a time, and there are several here.")
    if left_out:
        raise InboundsError(f"{left_out[0].origin}: {left_out[0].cause}")
    [(incoming, candidates)] = placed
    if len(candidates) != 1:
        raise InboundsError("Pick a workspace.")
    # The seat's work is filed by this label, so two pasted tickets must not share one.
    label = visit.field("reference").strip() or f"(pasted {secrets.token_hex(4)})"
    return await _open_seat(visit, candidates[0], label, incoming.ticket)


def _read(visit: Visit) -> list[Incoming | Unreadable]:
    options, text, files = visit.desk.read_options, visit.field("text").strip(), _uploads(visit)
    if not text and not files:
        raise InboundsError("Paste a ticket, or choose a file.")
    if len(files) > MOST_FILES:
        raise InboundsError(f"That is over {MOST_FILES} files, so none was added. Send fewer at a time.")
    pasted = [parse_pasted(text, options)] if text else []
    uploaded = (
        item for file in files for item in parse_tickets(str(file.filename), file.file.read(), options)
    )
    items = list(islice(chain(pasted, uploaded), MOST_TICKETS + 1))
    if len(items) > MOST_TICKETS:
        raise InboundsError(
            f"That is over {MOST_TICKETS:,} tickets, so none was added. `inbounds run --queue` takes any number."
        )
    if reference := visit.field("reference").strip():
        if len(items) > 1:
            raise InboundsError(
                f"A Ticket id names one ticket, and there are {len(items)} here. Clear it, or send one."
            )
        if isinstance(item := items[0], Incoming):
            return [
                replace(item, ticket=item.ticket.model_copy(update={"reference": check_label(reference)}))
            ]
    return items


def _uploads(visit: Visit) -> list[UploadFile]:
    return [file for file in visit.form.getlist("files") if isinstance(file, UploadFile) and file.filename]


def _place(visit: Visit, pick: str | None) -> tuple[_Placed, list[Unreadable]]:
    """Find each ticket's possible workspaces. The person's pick never overrides the ticket's own owner."""
    placed, left_out, lookup = [], [], visit.desk.lookup
    for item in _read(visit):
        if isinstance(item, Unreadable):
            left_out.append(item)
            continue
        candidates = [check_label(name) for name in lookup.candidates(item)]
        if pick and (candidates in ([], [grants.NO_CUSTOMER]) or pick in candidates):
            candidates = lookup.candidates(item, pick)  # which holds a row that names another customer
        if may_see(visit.person, None, candidates):
            placed.append((item, candidates))
        else:
            cause = "It may belong to a workspace that is not yours." if candidates else "Pick its workspace."
            left_out.append(Unreadable(item.origin, cause))
    return placed, left_out


async def _submit(visit: Visit, placed: _Placed, left_out: list[Unreadable], pick: str | None) -> Response:
    setup, by = visit.desk.runtime.setup(profile=visit.field("profile") or "triage"), visit.person.name
    for workspace, count in Counter(found[0] if len(found) == 1 else None for _, found in placed).items():
        await visit.record("submit", workspace, tickets=count)
    once = visit.field("once").replace("\0", "")[:100] or None
    messages = together([incoming.as_message(candidates) for incoming, candidates in placed], once)
    arrived = await visit.db.write(lambda tx: [submit(tx, message, setup, by) for message in messages], LOCK)
    remarks = []  # a ticket's origin, what became of it, and a task to link to
    for (incoming, candidates), arrival in zip(placed, arrived, strict=True):
        arrival.log("desk")
        task = arrival.task
        name = task.name if may_see(visit.person, task.workspace, task.candidates) else None
        if not arrival.is_new and name and len(placed) == 1 and not left_out:
            return go_to(f"/tasks/{name}?said=known")
        if not arrival.is_new:
            remarks.append((incoming.origin, "already here as" if name else "already here", name))
        elif pick and candidates != [pick]:
            went = "went there" if task.workspace else "waits for a choice"
            remarks.append(
                (incoming.origin, f"it belongs to {' or '.join(candidates)}, so it {went} as", name)
            )
    added = sum(arrival.is_new for arrival in arrived)
    if left_out or remarks:
        return await page(visit, added=added, known=len(arrived) - added, left_out=left_out, remarks=remarks)
    return go_to(f"/tasks/{arrived[0].task.name}" if added == 1 else f"/?added={added}")


async def seat(visit: Visit) -> Response:
    """Show the seat's code and what has come of it. A reload shows the same code, and opens no other grant."""
    grant, to_paste = visit.desk.seats.get(visit.login.csrf_token, (None, ""))
    if (
        grant is None
        or not visit.person.covers(grant.workspace)
        or await visit.db.read(lambda tx: was_purged(tx, grant.workspace, from_iso(grant.opened_at)))
    ):
        raise HTTPException(404, "The desk no longer has your seat's code. Open the ticket for it again.")
    await visit.record("seat", grant.workspace, grant=grant.id)
    await visit.desk.seat_work.collect(visit.api)

    def result(tx: Transaction) -> TaskRow | None:
        first = ledger.first(tx, "id = ?", grant.id)
        return first and [task for task in ledger.thread_of(tx, first) if task.setup.model == SEAT][-1]

    return await visit.page("seat.html", grant=grant, to_paste=to_paste, result=await visit.db.read(result))


async def task_for_seat(visit: Visit, row: TaskRow) -> Response:
    if row.workspace is None:
        raise InboundsError(f"Pick the workspace of {row.name} first.")
    ticket = await visit.db.read(lambda tx: ledger.ticket_of(tx, row))
    return await _open_seat(visit, row.workspace, row.name, ticket, row)


async def _open_seat(
    visit: Visit, workspace: str, label: str, ticket: Ticket, task: TaskRow | None = None
) -> Response:
    """Move the person's seat to a ticket. `label` is logged and shown, so it is never the subject."""
    name = visit.person.name
    if visit.desk.is_demo:
        raise InboundsError("The demo has no seats. To try one, run `inbounds init` and `inbounds connect`.")
    if not (await visit.api.me(seat=name)).has_seat:
        raise InboundsError(f"You have no seat yet. {_how_to_get_a_seat(visit)}")
    also = visit.settings.model.mask
    masked, _ = await run_sync(mask, ticket.customer_text, () if isinstance(also, bool) else also)
    text, by = masked[: grants.MAX_TICKET_TEXT], name if visit.login.vouched_for else None
    fields = grants.ticket_fields(text, ticket.sender_address)
    request = grants.GrantRequest(workspace=workspace, ticket=label, seat=name, requested_by=by, **fields)
    grant = await visit.api.open_grant(request)
    to_paste = f"{grants.paste_line(grant)}\n\nThe customer wrote:\n{text}"
    visit.desk.seats[visit.login.csrf_token] = grant, to_paste
    await visit.db.write(lambda tx: reviews.move_seat(tx, name, task, grant.seconds), reviews.PRESENCE_LOCK)
    return go_to(visit.place.address("/seat"))


def _how_to_get_a_seat(visit: Visit) -> str:
    name, workspaces = shlex.quote(visit.person.name), shlex.quote(",".join(visit.person.workspaces))
    if visit.settings.server is None:
        command = f"inbounds connect claude-desktop --seat {name} --workspaces {workspaces} --write"
        return f"Run `{command}` where the desk runs, and restart Claude Desktop."
    return (
        f"Ask whoever runs the server for a key from `inbounds key create --seat {name}`, and for the bundle for "
        "Claude Desktop. Open the bundle, and type the key in when it asks."
    )
