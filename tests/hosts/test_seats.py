"""A seat's work, from real MCP through the operator API into the ledger."""

import anyio
import pytest

from inbounds.api import Ticket
from inbounds_client.runtime.task import packet_of
from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.tasks.seats import SeatInbox
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_common.settings import Storage
from tests.hosts.support import seat_at_work
from tests.support.claude import KEY, ClaudeApi
from tests.support.firm import make_firm
from tests.support.runtime import JOB_CLAIM

pytestmark = pytest.mark.anyio


@pytest.fixture
def db(tmp_path):
    with ledger.open_ledger(Storage(path=tmp_path)) as db:
        yield db


def thread(db, seat):
    with db.reading() as tx:
        first = tx.one("select * from tasks where id = ?", seat.grant.id)
        return (
            [(task, packet_of(tx, task)) for task in ledger.thread_of(tx, ledger.task_row(first))]
            if first
            else []
        )


def earlier_task(db, workspace, reference):
    with db.writing() as tx:
        ticket = Ticket(subject="Export", body="J-1 failed.", reference=reference)
        return ledger.add(tx, ticket, workspace, Setup("playbook", "triage", Profile()), "queued")


async def test_each_draft_is_stored_once_under_the_same_ticket_with_its_attempts(served, db):
    earlier, inbox = earlier_task(db, "acme", "4800"), SeatInbox(db)
    async with seat_at_work(*served, ticket=earlier.name) as seat:
        await seat.ask("search_docs", limit="many")
        await seat.ask("read_job_status", job_id="J-1")
        await inbox.collect(seat.operator)
        assert thread(db, seat) == []
        await seat.ask("submit_draft", claims=[JOB_CLAIM | {"evidence": "E7"}])
        await seat.ask("submit_draft", claims=[JOB_CLAIM], hypotheses=["The role."])
        async with anyio.create_task_group() as desks:
            for desk in (inbox, SeatInbox(db)):
                desks.start_soon(desk.collect, seat.operator)
        await seat.ask("submit_draft", claims=[JOB_CLAIM], closing="Bye.")
        await inbox.collect(seat.operator)
    (oldest, _), (task, packet), (newest, second) = thread(db, seat)
    assert (oldest.id, task.requested_by, task.replaced_by) == (earlier.id, seat.grant.seat, newest.name)
    assert (packet.ticket.subject, packet.reply, packet.hypotheses) == (
        "Export",
        "Job J-1 failed.",
        ("The role.",),
    )
    assert [(a.outcome, a.evidence) for a in packet.attempts] == [("INVALID_ARGUMENT", None), ("ok", "E1")]
    assert packet.evidence[0].data["status"] == "failed" and second.reply.endswith("Bye.")


async def test_the_tokens_of_the_servers_judge_count_once_for_each_draft(db, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ClaudeApi([]) as api:
        firm = make_firm(tmp_path / "firm", extra=f'[model]\nname = "claude"\nbase_url = "{api.url}"')
        with firm.serving() as server:
            async with seat_at_work(firm, server.url) as seat:
                drafts = [await seat.ask("submit_draft", questions=[q]) for q in ("When?", "Where? " * 50)]
                await SeatInbox(db).collect(seat.operator)
    spent = [sum(draft["data"]["judge_tokens"].values()) for draft in drafts]
    assert [packet.usage.total for _, packet in thread(db, seat)] == spent and 0 < spent[0] < spent[1]
    with db.reading() as tx:
        assert tx.one("select sum(tokens) as used from tasks")["used"] == sum(spent)


async def test_a_denial_and_work_that_ended_without_a_draft_are_handoffs(served, db):
    inbox = SeatInbox(db)
    async with seat_at_work(*served, ticket="1", ticket_text="Where is J-9?") as denied:
        await denied.ask("read_job_status", job_id="J-9")
    async with seat_at_work(*served, ticket="2") as left:
        await left.ask("search_docs", query="exports")
        await inbox.collect(left.operator)
        await left.operator.close_grant(left.grant.id)
        await inbox.collect(left.operator)
    [(_, denial)], [(_, unfinished)] = thread(db, denied), thread(db, left)
    assert (denial.reason, denial.ticket.body) == ("denied", "Where is J-9?") and "J-9" in denial.explanation
    assert unfinished.result == "handoff" and unfinished.reading


@pytest.mark.guarantee("G2")
async def test_it_stays_within_the_operators_workspaces_and_joins_no_other_customers_ticket(served, db):
    firm, url = served
    foreign = earlier_task(db, "acme", "4900")
    for label in (foreign.name, foreign.reference):
        async with seat_at_work(*served, "globex", label) as seat:
            await seat.ask("submit_draft", questions=["When?"])
            async with OperatorApi(url, firm.key("operator", "acme", name="eli")[1]) as outsider:
                await SeatInbox(db).collect(outsider)
            assert thread(db, seat) == []
            await SeatInbox(db).collect(seat.operator)
        [(task, packet)] = thread(db, seat)
        assert (task.workspace, task.parent, packet.ticket.body) == ("globex", None, "")
