"""The queue, and the export of verdicts."""

from anyio.to_thread import run_sync
from starlette.responses import Response, StreamingResponse

from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Transaction
from inbounds_desk.helpdesks import inbox, outbox
from inbounds_desk.web import cards
from inbounds_desk.web.access import may_see, workspaces_of
from inbounds_desk.web.export import json_lines, judged_workspaces
from inbounds_desk.web.listing import MOST_COUNTED, VIEWS, Listing, list_tasks
from inbounds_desk.web.pages.notices import notice_of
from inbounds_desk.web.visits import Visit, is_background, signed_in


@signed_in
async def queue(visit: Visit) -> Response:
    def read(tx: Transaction) -> tuple[Listing, dict[str, object]]:
        return list_tasks(tx, visit.person, visit.place), {
            "workspaces": workspaces_of(tx, visit.person),
            "undelivered": [n for n in outbox.undelivered(tx) if may_see(visit.person, n.task.workspace, ())],
            # Until a ticket is fetched, it could be anyone's.
            "unfetched": inbox.stuck(tx) if may_see(visit.person, None, ()) else [],
            "now": tx.now(),
            "notice": notice_of(tx, visit),
        }

    # The desk's own key, with which it watches the seats, may lack some of this person's workspaces.
    if visit.login.own_api and visit.desk.runtime.settings.server and not is_background(visit.request):
        await visit.desk.seat_work.collect(visit.login.own_api)
    await run_sync(cards.catch_up, visit.desk.db)
    listing, more = await visit.desk.db.read(read)
    if listing.lines:  # each row shows a subject and the first words
        await visit.record("list", None, tasks=[line.task.name for line in listing.lines])
    return await visit.page(
        "queue.html", 200, listing=listing, views=VIEWS, most_counted=MOST_COUNTED, **more
    )


@signed_in
async def export(visit: Visit) -> Response:
    workspaces = await visit.desk.db.read(lambda tx: judged_workspaces(tx, visit.person))
    for workspace in workspaces:
        await visit.record("export", workspace)
    return StreamingResponse(
        json_lines(visit.desk.db, OperatorInfo(name=visit.person.name, workspaces=tuple(workspaces))),
        media_type="application/jsonl",
        headers={"Content-Disposition": 'attachment; filename="verdicts.jsonl"'},
    )
