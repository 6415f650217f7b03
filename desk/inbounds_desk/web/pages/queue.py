"""The pages about many tasks: the queue, the report and the export of verdicts."""

from anyio.to_thread import run_sync
from starlette.responses import Response, StreamingResponse

from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Transaction
from inbounds_desk.helpdesks import inbox, outbox
from inbounds_desk.web import search
from inbounds_desk.web.context import Visit, is_background, notice_of, signed_in
from inbounds_desk.web.export import json_lines
from inbounds_desk.web.listing import MOST_COUNTED, VIEWS, Listing, list_tasks, whole_number
from inbounds_desk.web.pages.task import give_verdict
from inbounds_desk.web.report import build_report
from inbounds_desk.web.reviews import DISMISSED, Decision, Review, review_of
from inbounds_desk.web.store import judged_workspaces, may_see, narrowed, workspaces_of

PERIODS = (7, 30, 90, 365)  # of the report, in days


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
    await run_sync(search.catch_up, visit.desk.db)
    listing, more = await visit.desk.db.read(read)
    await visit.record("list", *(line.task for line in listing.lines))
    return await visit.page(
        "queue.html", 200, listing=listing, views=VIEWS, most_counted=MOST_COUNTED, **more
    )


@signed_in
async def dismiss(visit: Visit) -> Response:
    """Dismiss the ticked tasks, except any that a colleague has judged since the page was loaded."""

    def unjudged(tx: Transaction) -> list[Review]:
        tasks = filter(None, (visit.find(tx, name) for name in dict.fromkeys(visit.fields("task"))))
        return [review for task in tasks if not (review := review_of(tx, task, visit.person.name)).standing]

    chosen = await visit.desk.db.read(unjudged)
    for review in chosen:
        await give_verdict(visit, review.task, Decision(DISMISSED, version=review.version()))
    return visit.go_to(None, dismissed=len(chosen))


@signed_in
async def export(visit: Visit) -> Response:
    workspaces = await visit.desk.db.read(lambda tx: judged_workspaces(tx, visit.person))
    await visit.record("export", *workspaces)
    return StreamingResponse(
        json_lines(visit.desk.db, OperatorInfo(name=visit.person.name, workspaces=tuple(workspaces))),
        media_type="application/jsonl",
        headers={"Content-Disposition": 'attachment; filename="verdicts.jsonl"'},
    )


@signed_in
async def report(visit: Visit) -> Response:
    days = whole_number(visit.request.query_params.get("days")) or 30
    scope = visit.person
    if workspace := visit.place.workspace:
        scope = narrowed(scope, OperatorInfo(name="", workspaces=(workspace,)))
    found = await run_sync(build_report, visit.desk.db, visit.desk.runtime.settings, scope, days * 86400)
    await visit.record("report", *scope.workspaces, days=days)
    workspaces = await visit.desk.db.read(lambda tx: workspaces_of(tx, visit.person))
    return await visit.page("report.html", report=found, days=days, periods=PERIODS, workspaces=workspaces)
