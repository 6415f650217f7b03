"""One task's page, its trace and files, and the forms on it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import wraps
from urllib.parse import quote

from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from inbounds_client.runtime.trace import trace as entries_of
from inbounds_client.state import ledger, view
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import threads, waiting
from inbounds_client.tools.operator_api import ServerLost
from inbounds_common.contract.grants import EVERY_WORKSPACE, NO_CUSTOMER
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.drafts.reply import as_html, as_plain
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.text import did_you_mean
from inbounds_desk.helpdesks import outbox
from inbounds_desk.web import reviews, search
from inbounds_desk.web.context import Visit, notice_of, signed_in
from inbounds_desk.web.listing import after_verdict, neighbours, whole_number
from inbounds_desk.web.reviews import Decision, Version, as_typed
from inbounds_desk.web.store import has_tasks, workspaces_of

LONGEST_HINT = 2000


@signed_in
async def task(visit: Visit) -> Response:
    return await task_page(visit)


@signed_in
async def trace(visit: Visit) -> Response:
    row = await visit.desk.db.read(visit.task)
    await visit.record("trace", row)
    entries = await visit.desk.db.read(lambda tx: list(entries_of(tx, visit.task(tx))))
    return await visit.page("trace.html", 200, task=row, entries=entries)


@signed_in
async def artifact(visit: Visit) -> Response:
    row, name = await visit.desk.db.read(visit.task), visit.request.path_params["name"]
    content = await run_sync(visit.desk.runtime.shell.read_artifact, row.id, name)
    if content is None:
        raise HTTPException(404, f"{row.name} has no such artifact.")
    await visit.record("artifact", row, size=len(content))
    return _download(name, content)


@signed_in
async def attachment(visit: Visit) -> Response:
    row = await visit.desk.db.read(visit.task)
    ticket = await visit.desk.db.read(lambda tx: ledger.ticket_of(tx, visit.task(tx)))
    for number, file in enumerate(ticket.attachments, 1):
        if file.name == visit.request.path_params["name"]:
            await visit.record("attachment", row, number=number, size=len(file.content))
            return _download(file.name, file.content)
    raise HTTPException(404, "The ticket has no such attachment.")


async def task_page(visit: Visit, problem: InboundsError | None = None) -> Response:
    def read(tx: Transaction) -> tuple[TaskRow, dict[str, object]]:
        review, now = visit.review(tx), tx.now()
        row, packet = review.task, review.packet
        link, around = f"{visit.desk.url}/tasks/{row.name}", neighbours(tx, visit.person, row, visit.place)
        polled = visit.request.query_params  # an open page names its version, to learn of a conflict
        return row, {
            "review": review,
            "conflict": review.conflict(_version(polled)) if "page" in polled else "",
            "following": after_verdict(around, visit.place),
            "packet": packet,
            "waiting": waiting.why(tx, row),
            "may_accept": threads.may_accept(tx, row),
            "cost": waiting.cost_of(visit.desk.runtime.settings, packet.model, packet.usage),
            "now": now,
            "posted": outbox.note_of(tx, row),
            "ticket": ledger.ticket_of(tx, row),
            "shown": view.sections(packet),
            "note": view.handoff_note(packet, link) if packet.reason else None,
            "neighbours": around,
            "open_for": reviews.colleagues(tx, visit.person.name).get(row.id, []),
            "thread": ledger.thread_of(tx, row),
            # A moved ticket's other task is in another workspace, which may not be theirs.
            "parent": visit.find(tx, row.parent),
            "successor": visit.find(tx, row.replaced_by),
            "workspaces": choices(tx, visit),
            "notice": notice_of(tx, visit, row),
        }

    await run_sync(search.catch_up, visit.desk.db)
    row, found = await visit.desk.db.read(read)
    await visit.record("task", row, status=row.status)
    return await visit.page(
        "task.html",
        422 if problem else 200,
        task=row,
        problem=problem and str(problem),
        unknown=problem.workspace if isinstance(problem, UnknownWorkspace) else "",
        field=visit.field,
        **found,
    )


def _download(name: str, content: bytes) -> Response:
    """Send a file as a download. A customer or a command made it, so it must not open as the desk's page."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(content, headers=headers, media_type="application/octet-stream")


class UnknownWorkspace(InboundsError):
    """A form names a workspace that nothing knows. It may be new, so the form is taken if it is sent again."""

    def __init__(self, workspace: str, known: list[str]) -> None:
        super().__init__(
            f"No task or organisation has the workspace “{workspace}”.{did_you_mean(workspace, known)} "
            "Correct it or, if it is right, send it again."
        )
        self.workspace = workspace


def choices(tx: Transaction, visit: Visit) -> list[str]:
    names = set(workspaces_of(tx, visit.person))
    if visit.person.covers(EVERY_WORKSPACE):
        for listed in visit.desk.runtime.settings.tickets.organizations.values():
            names.update([listed] if isinstance(listed, str) else listed)
        names.add(NO_CUSTOMER)
    return sorted(names, key=lambda name: (name == NO_CUSTOMER, name))


async def picked(visit: Visit, offered: tuple[str, ...] = ()) -> str:
    """Return the form's workspace, if it is the person's and is known or confirmed."""
    if not (workspace := visit.field("workspace").strip()):
        raise InboundsError("Pick a workspace.")
    if not visit.person.covers(check_label(workspace)):
        raise InboundsError(f"The workspace {workspace} is not one of yours.")
    known, is_used = await visit.desk.db.read(lambda tx: (choices(tx, visit), has_tasks(tx, workspace)))
    is_listed = is_used or workspace in (*known, *offered, visit.field("confirmed"))
    if is_listed or await run_sync(visit.desk.lookup.knows, workspace):  # which may ask the firm's system
        return workspace
    raise UnknownWorkspace(workspace, known)


def act(page: Callable[[Visit, TaskRow], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
    """Make the endpoint for a form on a task's page. A refusal is shown on that page."""

    @signed_in
    @wraps(page)
    async def endpoint(visit: Visit) -> Response:
        row = await visit.desk.db.read(visit.task)
        try:
            return await page(visit, row)
        except (ServerLost, StoreError):
            raise
        except InboundsError as error:
            return await task_page(visit, error)

    return endpoint


@act
async def review(visit: Visit, row: TaskRow) -> Response:
    db, version = visit.desk.db, _version(visit.form)
    reason, reply = as_typed(visit.field("reason")), as_typed(visit.field("reply"))
    decision = Decision(visit.field("verdict"), reason, reply, version, visit.fields("ticked"))

    def keep_their_words(tx: Transaction) -> None:
        review = visit.review(tx)
        if review.is_own(reply) or (reply and review.edit and review.edit.reply == reply):
            reviews.save(tx, review, reply, version, review.revision)

    try:
        await give_verdict(visit, row, decision)
    except InboundsError:
        await db.write(keep_their_words, row.id)
        raise
    await run_sync(search.catch_up, db)
    around = await db.read(lambda tx: neighbours(tx, visit.person, row, visit.place))
    if following := after_verdict(around, visit.place):
        return visit.go_to(following, judged=row.number)
    return visit.go_to(None, judged=row.number, row=visit.place.row or row.number)


async def give_verdict(visit: Visit, row: TaskRow, decision: Decision) -> None:
    db, name = visit.desk.db, visit.person.name
    if await db.read(lambda tx: reviews.prepare(tx, row, name, decision)):
        await visit.record("verdict", row, verdict=decision.verdict)
        await db.write(lambda tx: reviews.record(tx, row, name, decision), row.id)


@act
async def undo(visit: Visit, row: TaskRow) -> Response:
    db, number = visit.desk.db, whole_number(visit.field("number")) or 0
    review = await db.read(visit.review)
    if row.dismissed and not review.standing:  # it came on a ticket that had been dismissed
        await visit.record("undo", row, verdict=reviews.DISMISSED)
        await db.write(lambda tx: reviews.settle(tx, visit.task(tx), visit.person.name), row.id)
    elif verdict := reviews.undoable(review, number):
        await visit.record("undo", row, verdict=verdict.verdict)
        await db.write(lambda tx: reviews.undo(tx, visit.review(tx), number), row.id)
    return visit.stay_at(row, said="undone")


@act
async def edit(visit: Visit, row: TaskRow) -> Response:
    """Save the reply. `then` is empty while a person types, and otherwise `saved`, `discarded` or `used`."""
    reply, version, then = as_typed(visit.field("reply")), _version(visit.form), visit.field("then")

    def save(tx: Transaction) -> str:
        review = visit.review(tx)
        if then == "used":
            reviews.put_in_box(tx, review, reply)
        else:
            seen = reviews.DISCARDED if then == "discarded" else version.seen
            reviews.save(tx, review, reply, version, seen)
        return review.conflict(version)

    conflict = await visit.desk.db.write(save, row.id)
    if conflict and then == "saved":
        raise InboundsError(f"{conflict} See “Other versions”, below the reply.")
    return visit.stay_at(row, said=then) if then else PlainTextResponse(conflict)


@act
async def copy(visit: Visit, row: TaskRow) -> Response:
    """Return the reply that the page shows, as plain text and as HTML."""
    reply = as_typed(visit.field("reply"))
    if (await visit.desk.db.read(visit.review)).has_open_flags(reply, visit.fields("ticked")):
        raise InboundsError(reviews.FLAGS_FIRST)
    return JSONResponse(await run_sync(lambda: {"plain": as_plain(reply), "html": as_html(reply)}))


@act
async def attend(visit: Visit, row: TaskRow) -> Response:
    note = reviews.leave if visit.field("leaving") else reviews.arrive
    await visit.desk.db.write(lambda tx: note(tx, visit.task(tx), visit.person.name), reviews.PRESENCE_LOCK)
    return Response(status_code=204)


@act
async def assign(visit: Visit, row: TaskRow) -> Response:
    workspace = await picked(visit, row.candidates)
    if row.workspace is None:
        await visit.record("assign", replace(row, workspace=workspace))
    await visit.desk.db.write(lambda tx: threads.assign(tx, visit.task(tx), workspace, visit.person.name))
    return visit.stay_at(row)


@act
async def start_now(visit: Visit, row: TaskRow) -> Response:
    await visit.record("start", row)
    await visit.desk.db.write(lambda tx: threads.start_now(tx, row, by=visit.person.name))
    return visit.stay_at(row)


@act
async def run_again(visit: Visit, row: TaskRow) -> Response:
    if len(hint := as_typed(visit.field("hint"))) > LONGEST_HINT:
        raise InboundsError(f"A hint may have {LONGEST_HINT:,} characters. Shorten it.")
    await visit.record("again", row, with_hint=bool(hint))
    return await _linked_task(visit, row, hint, None)


@act
async def move(visit: Visit, row: TaskRow) -> Response:
    if (workspace := await picked(visit)) == row.workspace:
        raise InboundsError(f"{row.name} is in {workspace} already.")
    await visit.record("move", row, to=workspace)
    return await _linked_task(visit, row, "", workspace)


async def _linked_task(visit: Visit, row: TaskRow, hint: str, workspace: str | None) -> Response:
    setup = visit.desk.runtime.setup_for_rerun(row)

    def again(tx: Transaction) -> TaskRow:
        return threads.again(tx, row, setup, by=visit.person.name, hint=hint, workspace=workspace)

    return visit.stay_at(await visit.desk.db.write(again))


def _version(fields: Mapping[str, object]) -> Version:
    seen, base, known, page = (str(fields.get(name, "")) for name in ("seen", "base", "known", "page"))
    numbers = [min(whole_number(text) or 0, 2**31 - 1) for text in (seen, base, known)]
    return Version(numbers[0], numbers[1], numbers[2], as_typed(page)[:50])
