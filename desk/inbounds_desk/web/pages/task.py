"""Looking at one task: its page, its trace and its files."""

from urllib.parse import quote

from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.responses import Response

from inbounds_client.runtime.trace import trace as entries_of
from inbounds_client.state import ledger
from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError
from inbounds_desk.helpdesks import outbox
from inbounds_desk.web import cards, edits, findings, presence, quotations, verdicts
from inbounds_desk.web.listing import neighbours
from inbounds_desk.web.pages.notices import notice_of
from inbounds_desk.web.pages.workspace import UnknownWorkspace, choices
from inbounds_desk.web.visits import Visit, signed_in


@signed_in
async def task(visit: Visit) -> Response:
    return await task_page(visit)


@signed_in
async def back_to_task(visit: Visit) -> Response:
    """For a form's address, which a refusal can leave in the browser."""
    return visit.go_to(await visit.desk.db.read(visit.task))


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
        row, now = visit.task(tx), tx.now()
        review = verdicts.review_of(tx, row)
        packet, link = review.packet, f"{visit.desk.url}/tasks/{row.name}"
        return row, {
            **_reply(tx, visit, row, review),
            "packet": packet,
            "now": now,
            "posted": outbox.note_of(tx, row),
            "ticket": ledger.ticket_of(tx, row),
            "steps": list(findings.steps(packet, now)),
            "seconds": findings.seconds_used(packet, now),
            "staff": findings.staff_passages(packet),
            "note": findings.handoff_note(packet, link) if packet.reason else None,
            "neighbours": neighbours(tx, visit.person, row, visit.place),
            "open_for": presence.colleagues(tx, visit.person.name).get(row.id, []),
            "thread": ledger.thread_of(tx, row),
            # A moved ticket's other task is in another workspace, which may not be theirs.
            "parent": visit.find(tx, row.parent),
            "successor": visit.find(tx, row.replaced_by),
            "workspaces": choices(tx, visit),
            "notice": notice_of(tx, visit, row),
        }

    await run_sync(cards.catch_up, visit.desk.db)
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


def _reply(tx: Transaction, visit: Visit, row: TaskRow, review: verdicts.Review) -> dict[str, object]:
    edit = edits.edit_of(tx, row, visit.person.name)
    if len(visit.field("reply")) > verdicts.LONGEST_REPLY:
        edit = edits.Edit(
            visit.field("reply"), "", review.revision
        )  # to be shortened, so it is shown unstored
    current = edit if edit and edit.seen == review.revision else None
    reply = current.reply if current else review.reply
    return {
        "review": review,
        "reply": reply,
        "reason": visit.field("reason") or (edit.reason if edit else ""),
        "set_aside": edit.reply if edit and not current and not review.has_shown(edit.reply) else None,
        "parts": quotations.parts_of(reply, review.proposed, review.packet.claims),
    }


def _download(name: str, content: bytes) -> Response:
    """A customer or a command made it, so the browser must save it and never show it as the desk's own."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(content, headers=headers, media_type="application/octet-stream")
