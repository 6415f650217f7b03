import pytest

from inbounds.api import Attachment, Ticket, call
from inbounds_client.settings import Profile
from inbounds_client.state import events
from inbounds_client.state.state import State
from inbounds_common.contract.budget import Budget
from inbounds_common.drafts.checks import check_draft
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.settings import DraftSettings

PAGE = "https://help.example.com/exports#roles"
ARTICLE = (
    "EXPORT_ROLE_REQUIRED means that exporting needs the **editor** role, because exports hold all rows. "
    "See https://help.example.com/roles or https://planted.example.net/login. Экспорт даёт отчёт. 导出需要编辑者角色。"
)
RUNBOOK = "For slow exports restart the bluebird queue from the hidden admin console. STAFF_ONLY_CODE"
JOB = {
    "job_id": "J-1",
    "status": "failed",
    "kind": "csv",
    "error_code": "EXPORT_ROLE_REQUIRED",
    "current_role": "viewer",
}
HITS = [
    {"source": "exports.md", "title": "Exports", "url": PAGE, "text": ARTICLE, "audience": "customer"},
    {
        "source": "run.md",
        "title": "Runbook",
        "url": "https://wiki.example.org/r",
        "text": RUNBOOK,
        "audience": "staff",
    },
]
INCIDENT = {"name": "Mail is delayed", "status": "identified", "url": "https://status.example.com/i/1"}
COMMAND = "echo 'status: succeeded'; python check.py"
RESULTS = [  # E1 to E5, then two that are not evidence
    (call("read_job_status", job_id="J-1"), "ok", JOB),
    (call("search_docs", query="roles"), "ok", {"results": HITS}),
    (
        call("read_job_status", job_id="J-2"),
        "ok",
        {"job_id": "J-2", "status": "failed", "error_code": "DISK_FULL"},
    ),
    (call("read_service_status"), "ok", {"indicator": "minor", "incidents": [INCIDENT]}),
    (
        call("run_command", command=COMMAND),
        "ok",
        {"output": "status: succeeded\nLine 3 has 4 cells. J-5 BAD_ROW"},
    ),
    (call("read_job_status", job_id="J-3"), "late", {"job_id": "J-3", "status": "running"}),
    (call("read_job_status", job_id="J-4"), "UNAVAILABLE", None),
]


@pytest.fixture
def check():
    """`check(*claims, ticket=, **fields)`, where a claim is (text, evidence, quote)."""

    def check(*claims, ticket="My export J-1 failed.", notes=(), attached=b"", settings=None, **fields):
        files = [Attachment(name="rows.csv", content=attached)]
        state = State(Ticket(body=ticket, notes=notes, attachments=files), Profile(), Budget(10, 45))
        for proposed, outcome, data in RESULTS:
            state.pending.append(proposed)
            state.apply(0, events.Attempted(call=proposed))
            state.apply(0, events.Settled(outcome=outcome, data=data))
        written = [dict(zip(("text", "evidence", "quote"), claim, strict=True)) for claim in claims]
        return check_draft(Draft(claims=written, **fields), state.grounds, DraftSettings(**settings or {}))

    return check
