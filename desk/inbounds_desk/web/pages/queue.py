"""The pages about many tasks: the queue, the report and the export of verdicts."""

from anyio.to_thread import run_sync
from starlette.responses import Response, StreamingResponse

from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Transaction
from inbounds_common.times import DAY
from inbounds_desk.helpdesks import inbox, outbox
from inbounds_desk.web import search
from inbounds_desk.web.context import Visit, is_background
from inbounds_desk.web.listing import Listing, list_tasks, whole_number
from inbounds_desk.web.pages.task import give_verdict
from inbounds_desk.web.report import build_report, json_lines, verdicts_given
from inbounds_desk.web.reviews import DISMISSED, Decision, Review, review_of
from inbounds_desk.web.store import may_see, narrowed, workspaces_of


async def queue(visit: Visit) -> Response:
    def read(tx: Transaction) -> tuple[Listing, dict[str, object]]:
        return list_tasks(tx, visit.person, visit.place), {
            "workspaces": workspaces_of(tx, visit.person),
            "undelivered": [n for n in outbox.undelivered(tx) if may_see(visit.person, n.task.workspace)],
            # Until a ticket is fetched, it could be anyone's.
            "unfetched": inbox.stuck(tx) if may_see(visit.person, None) else [],
            "now": tx.now(),
        }

    # The desk's own key, with which it watches the seats, may lack some of this person's workspaces.
    if visit.login.own_api and visit.settings.server and not is_background(visit.request):
        await visit.desk.seat_work.collect(visit.api)
    await run_sync(search.catch_up, visit.db)
    listing, more = await visit.db.read(read)
    await visit.record("list", *(line.task for line in listing.lines))
    return await visit.page("queue.html", 200, listing=listing, **more)


async def dismiss(visit: Visit) -> Response:
    """Dismiss the ticked tasks, except any that a colleague has judged since the page was loaded."""

    def unjudged(tx: Transaction) -> list[Review]:
        tasks = filter(None, (visit.find(tx, name) for name in dict.fromkeys(visit.fields("task"))))
        return [review for task in tasks if not (review := review_of(tx, task, visit.person.name)).standing]

    chosen = await visit.db.read(unjudged)
    for review in chosen:
        await give_verdict(visit, review.task, Decision(DISMISSED, version=review.version()))
    return visit.go_to(None, dismissed=len(chosen))


async def export(visit: Visit) -> Response:
    days = whole_number(visit.request.query_params.get("days"))
    given = await run_sync(verdicts_given, visit.db, _scope(visit), days * DAY if days else None)
    await visit.record("export", *sorted(set(given.values())))
    headers = {"Content-Disposition": 'attachment; filename="verdicts.jsonl"'}
    return StreamingResponse(json_lines(visit.db, given), headers=headers, media_type="application/jsonl")


async def report(visit: Visit) -> Response:
    days, scope = whole_number(visit.request.query_params.get("days")) or 30, _scope(visit)
    found = await run_sync(build_report, visit.db, visit.settings, scope, days * DAY)
    await visit.record("report", *scope.workspaces, days=days)
    workspaces = await visit.db.read(lambda tx: workspaces_of(tx, visit.person))
    return await visit.page("report.html", report=found, days=days, workspaces=workspaces)


def _scope(visit: Visit) -> OperatorInfo:
    """The person, with only the workspace that the address names, if it names one."""
    workspace = visit.place.workspace
    return narrowed(visit.person, [workspace]) if workspace else visit.person
