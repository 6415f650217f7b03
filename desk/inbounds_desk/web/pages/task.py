"""One task's page, its trace and files, and the forms on it."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote

from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse, Response

from inbounds_client.runtime.trace import trace as entries_of
from inbounds_client.state import ledger, view
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import threads, waiting
from inbounds_common.contract.grants import EVERY_WORKSPACE, NO_CUSTOMER
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.drafts.reply import as_html, as_plain
from inbounds_common.errors import InboundsError
from inbounds_common.text import did_you_mean
from inbounds_desk.helpdesks import outbox
from inbounds_desk.web import reviews, search
from inbounds_desk.web.context import Visit
from inbounds_desk.web.listing import neighbours, whole_number
from inbounds_desk.web.reviews import Decision, Version, as_typed
from inbounds_desk.web.store import workspaces_of

LONGEST_HINT = 2000


async def page(visit: Visit, problem: InboundsError | None = None) -> Response:
    def read(tx: Transaction) -> tuple[TaskRow, dict[str, object]]:
        review = visit.review(tx)
        row, packet = review.task, review.packet
        polled = visit.request.query_params  # an open page names its version, to learn of a conflict
        return row, {
            "review": review,
            "conflict": review.conflict(_version(polled)) if "page" in polled else "",
            "packet": packet,
            "shown": view.sections(packet),
            "note": packet.reason and view.handoff_note(packet, f"{visit.desk.url}/tasks/{row.name}"),
            "waiting": waiting.why(tx, row),
            "may_accept": threads.may_accept(tx, row),
            "cost": waiting.cost_of(visit.settings, packet.model, packet.usage),
            "now": tx.now(),
            "posted": outbox.note_of(tx, row),
            "ticket": ledger.ticket_of(tx, row),
            "neighbours": neighbours(tx, visit.person, row, visit.place),
            "open_for": reviews.colleagues(tx, visit.person.name).get(row.id, []),
            "thread": ledger.thread_of(tx, row),
            # A moved ticket's other task is in another workspace, which may not be theirs.
            "parent": visit.find(tx, row.parent),
            "successor": visit.find(tx, row.replaced_by),
            "workspaces": choices(tx, visit),
        }

    await run_sync(search.catch_up, visit.db)
    row, found = await visit.db.read(read)
    await visit.record("task", row, status=row.status)
    return await visit.page("task.html", 422 if problem else 200, task=row, problem=problem, **found)


async def trace(visit: Visit, row: TaskRow) -> Response:
    await visit.record("trace", row)
    entries = await visit.db.read(lambda tx: list(entries_of(tx, visit.task(tx))))
    return await visit.page("trace.html", task=row, entries=entries)


async def artifact(visit: Visit, row: TaskRow) -> Response:
    name = visit.request.path_params["name"]
    if (content := await run_sync(visit.desk.runtime.shell.read_artifact, row.id, name)) is None:
        raise HTTPException(404, f"{row.name} has no such artifact.")
    await visit.record("artifact", row, size=len(content))
    return _download(name, content)


async def attachment(visit: Visit, row: TaskRow) -> Response:
    ticket = await visit.db.read(lambda tx: ledger.ticket_of(tx, visit.task(tx)))
    for number, file in enumerate(ticket.attachments, 1):
        if file.name == visit.request.path_params["name"]:
            await visit.record("attachment", row, number=number, size=len(file.content))
            return _download(file.name, file.content)
    raise HTTPException(404, "The ticket has no such attachment.")


def _download(name: str, content: bytes) -> Response:
    """Send a file as a download. A customer or a command made it, so it must not open as the desk's page."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(content, headers=headers, media_type="application/octet-stream")


async def review(visit: Visit, row: TaskRow) -> Response:
    reason, reply = as_typed(visit.field("reason")), as_typed(visit.field("reply"))
    decision = Decision(visit.field("verdict"), reason, reply, _version(visit.form), visit.fields("ticked"))
    try:
        await give_verdict(visit, row, decision)
    except InboundsError:
        await visit.db.write(lambda tx: reviews.keep_refused(tx, visit.review(tx), decision), row.id)
        raise
    await run_sync(search.catch_up, visit.db)
    following = (await visit.db.read(lambda tx: neighbours(tx, visit.person, row, visit.place))).after_verdict
    return visit.go_to(following, judged=row.number, row=None if following else visit.place.row or row.number)


async def give_verdict(visit: Visit, row: TaskRow, decision: Decision) -> None:
    name = visit.person.name
    if await visit.db.read(lambda tx: reviews.prepare(tx, row, name, decision)):
        await visit.record("verdict", row, verdict=decision.verdict)
        await visit.db.write(lambda tx: reviews.record(tx, row, name, decision), row.id)


async def undo(visit: Visit, row: TaskRow) -> Response:
    number = whole_number(visit.field("number")) or 0
    if verdict := reviews.undoable(await visit.db.read(visit.review), number):
        await visit.record("undo", row, verdict=verdict)
        await visit.db.write(lambda tx: reviews.undo(tx, visit.review(tx), number), row.id)
    return visit.stay_at(row, said="undone")


async def edit(visit: Visit, row: TaskRow) -> Response:
    """Save the reply. `then` is empty while a person types, and otherwise `saved`, `discarded` or `used`."""
    reply, version, then = as_typed(visit.field("reply")), _version(visit.form), visit.field("then")

    def save(tx: Transaction) -> str:
        review = visit.review(tx)
        if then == "used":
            reviews.put_in_box(tx, review, reply)
        else:
            reviews.save(
                tx, review, reply, version, reviews.DISCARDED if then == "discarded" else version.seen
            )
        return review.conflict(version)

    conflict = await visit.db.write(save, row.id)
    if conflict and then == "saved":
        raise InboundsError(f"{conflict} See “Other versions”, below the reply.")
    return visit.stay_at(row, said=then) if then else PlainTextResponse(conflict)


def _version(fields: Mapping[str, object]) -> Version:
    *numbers, page = (str(fields.get(name, "")) for name in Version._fields)
    seen, base, known = (min(whole_number(text) or 0, 2**31 - 1) for text in numbers)
    return Version(seen, base, known, as_typed(page)[:50])


async def copy(visit: Visit, row: TaskRow) -> Response:
    """Return the reply that the page shows, as plain text and as HTML."""
    reply = as_typed(visit.field("reply"))
    (await visit.db.read(visit.review)).check_flags(reply, visit.fields("ticked"))
    return JSONResponse(await run_sync(lambda: {"plain": as_plain(reply), "html": as_html(reply)}))


async def presence(visit: Visit, row: TaskRow) -> Response:
    note = reviews.leave if visit.field("leaving") else reviews.arrive
    await visit.db.write(lambda tx: note(tx, visit.task(tx), visit.person.name), reviews.PRESENCE_LOCK)
    return Response(status_code=204)


async def assign(visit: Visit, row: TaskRow) -> Response:
    workspace = await picked(visit, row.candidates)
    if row.workspace is None:
        await visit.record("assign", replace(row, workspace=workspace))
    await visit.db.write(lambda tx: threads.assign(tx, visit.task(tx), workspace, visit.person.name))
    return visit.stay_at(row)


async def start_now(visit: Visit, row: TaskRow) -> Response:
    await visit.record("start", row)
    await visit.db.write(lambda tx: threads.start_now(tx, row, by=visit.person.name))
    return visit.stay_at(row)


async def run_again(visit: Visit, row: TaskRow) -> Response:
    if len(hint := as_typed(visit.field("hint"))) > LONGEST_HINT:
        raise InboundsError(f"A hint may have {LONGEST_HINT:,} characters. Shorten it.")
    await visit.record("again", row, with_hint=bool(hint))
    return await _linked_task(visit, row, hint, None)


async def move(visit: Visit, row: TaskRow) -> Response:
    if (workspace := await picked(visit)) == row.workspace:
        raise InboundsError(f"{row.name} is in {workspace} already.")
    await visit.record("move", row, to=workspace)
    return await _linked_task(visit, row, "", workspace)


async def _linked_task(visit: Visit, row: TaskRow, hint: str, workspace: str | None) -> Response:
    setup, by = visit.desk.runtime.setup_for_rerun(row), visit.person.name
    new = await visit.db.write(
        lambda tx: threads.again(tx, row, setup, by=by, hint=hint, workspace=workspace)
    )
    return visit.stay_at(new)


class UnknownWorkspace(InboundsError):
    """A form names a workspace that nothing knows. It may be new, so the form is taken if it is sent again."""

    def __init__(self, workspace: str, known: list[str]) -> None:
        super().__init__(
            f"No task or organisation has the workspace “{workspace}”.{did_you_mean(workspace, known)} "
            "Correct it or, if it is right, send it again."
        )
        self.unknown = workspace


def choices(tx: Transaction, visit: Visit) -> list[str]:
    names = set(workspaces_of(tx, visit.person))
    if visit.person.covers(EVERY_WORKSPACE):
        names |= {NO_CUSTOMER, *(workspace for _, workspace in visit.settings.tickets.pairs)}
    return sorted(names, key=lambda name: (name == NO_CUSTOMER, name))


async def picked(visit: Visit, offered: tuple[str, ...] = ()) -> str:
    """Return the form's workspace, if it is the person's and is known or confirmed."""
    if not (workspace := visit.field("workspace").strip()):
        raise InboundsError("Pick a workspace.")
    if not visit.person.covers(check_label(workspace)):
        raise InboundsError(f"The workspace {workspace} is not one of yours.")
    known, used = await visit.db.read(lambda tx: (choices(tx, visit), ledger.newest(tx, 1, workspace)))
    is_listed = used or workspace in (*known, *offered, visit.field("confirmed"))
    if is_listed or await run_sync(visit.desk.lookup.knows, workspace):  # which may ask the firm's system
        return workspace
    raise UnknownWorkspace(workspace, known)
