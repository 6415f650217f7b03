"""The page for pasting or uploading tickets, for the runtime or for the person's own seat."""

import secrets
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, islice

from anyio.to_thread import run_sync
from starlette.datastructures import UploadFile
from starlette.responses import Response

from inbounds_client.tasks.submit import submit, together
from inbounds_client.tasks.threads import LOCK
from inbounds_client.tools.operator_api import ServerLost
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.contract.tools import check_label
from inbounds_common.errors import InboundsError, StoreError
from inbounds_desk.tickets.incoming import Incoming, Unreadable
from inbounds_desk.tickets.read import parse_pasted, parse_tickets
from inbounds_desk.web.context import LARGEST_UPLOAD, Visit, go_to, signed_in
from inbounds_desk.web.pages.seat import open_seat
from inbounds_desk.web.pages.task import UnknownWorkspace, choices, picked
from inbounds_desk.web.store import may_see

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
