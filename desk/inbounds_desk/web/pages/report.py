"""The report, within the viewer's workspaces."""

from anyio.to_thread import run_sync
from starlette.responses import Response

from inbounds_common.contract.grants import OperatorInfo
from inbounds_desk.web.access import narrowed, workspaces_of
from inbounds_desk.web.place import whole_number
from inbounds_desk.web.report import build_report
from inbounds_desk.web.visits import Visit, signed_in

PERIODS = (7, 30, 90, 365)  # days


@signed_in
async def report(visit: Visit) -> Response:
    days = whole_number(visit.request.query_params.get("days")) or 30
    scope = visit.person
    if workspace := visit.place.workspace:
        scope = narrowed(scope, OperatorInfo(name="", workspaces=(workspace,)))
    found = await run_sync(build_report, visit.desk.db, scope, days * 86400)
    # The questions are customers' words. The figures are nobody's in particular.
    for quoted in sorted({name for asked in found.unanswered for name in asked.workspaces}) or [""]:
        await visit.record("report", quoted or None, days=days)
    workspaces = await visit.desk.db.read(lambda tx: workspaces_of(tx, visit.person))
    return await visit.page("report.html", report=found, days=days, periods=PERIODS, workspaces=workspaces)
