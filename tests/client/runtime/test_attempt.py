"""The ledger and one attempt, on both databases, with a server that the test plays."""

from types import SimpleNamespace

import anyio
import pytest

from inbounds.api import ScriptedModel, Ticket
from inbounds_client.runtime.attempt import Tools
from inbounds_client.runtime.loop import investigate
from inbounds_client.runtime.task import Task, packet_of
from inbounds_client.settings import Profile, RuntimeSettings
from inbounds_client.state import events, ledger
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.ledger import Superseded, open_ledger
from inbounds_client.state.state import Setup
from inbounds_common.contract.tools import ToolResult
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Storage
from inbounds_server.service import BUILT_IN
from tests.support.runtime import DRAFT, READ_JOB, TICKET, outcomes

pytestmark = pytest.mark.anyio

JOB = {"job_id": "J-1", "status": "failed"}
SETUP = Setup("scripted", "triage", Profile())


@pytest.fixture
def db(storage):
    with open_ledger(storage) as db:
        yield db


def add(db, status="running", workspace="acme"):
    with db.writing() as tx:
        return ledger.add(tx, Ticket(body=TICKET), workspace, SETUP, status)


def stored(db):
    with db.reading() as tx:
        row = ledger.find(tx, "T-1")
        return row, packet_of(tx, row)


async def play(task, steps, during_call):
    async def send(tool, arguments):
        await during_call()
        return ToolResult(
            ok=True, workspace="acme", attempts_left=5, observed_at="2026-01-01T00:00:00Z", data=JOB
        )

    tools = Tools(
        SimpleNamespace(call=send, listed=BUILT_IN, configured=BUILT_IN.values(), preloaded=()), shell=None
    )
    return await task.finish(await investigate(task, ScriptedModel(steps), tools, RuntimeSettings()))


@pytest.mark.guarantee("G5")
async def test_an_attempt_and_its_debit_are_stored_before_it_is_sent(db):
    seen = []

    async def look():
        row, packet = stored(db)
        seen.append((row.attempts_used, outcomes(packet)))

    await play(await Task.claim(db, add(db).id), [[READ_JOB, READ_JOB], DRAFT], look)
    assert seen == [(1, ["unknown"]), (2, ["ok", "unknown"])]


@pytest.mark.guarantee("G5")
async def test_a_result_is_stored_before_the_model_sees_it(db):
    seen = []

    def draft(context):
        seen.append(stored(db)[1].evidence[0].data)
        return DRAFT

    await play(await Task.claim(db, add(db).id), [READ_JOB, draft], anyio.lowlevel.checkpoint)
    assert seen == [JOB]


@pytest.mark.guarantee("G6")
@pytest.mark.parametrize(("took", "outcome", "result"), [(1, "ok", "draft"), (46, "late", "handoff")])
async def test_a_late_result_is_kept_and_is_never_evidence(db, monkeypatch, took, outcome, result):
    task = await Task.claim(db, add(db).id)

    async def take_time():
        monkeypatch.setattr(task, "now", lambda: Task.now(task) + took)

    packet = await play(task, [READ_JOB, DRAFT], take_time)
    assert (outcomes(packet), packet.result) == ([outcome], result)
    assert (packet.attempts[0].data, len(packet.evidence)) == ((JOB, 0) if outcome == "late" else (None, 1))


@pytest.mark.guarantee("G4", "G10")
async def test_of_two_resumers_only_the_later_can_go_on(db):
    row, sent = add(db), []

    async def count():
        sent.append(1)

    earlier, later = await Task.claim(db, row.id), await Task.claim(db, row.id)
    with pytest.raises(Superseded):
        await play(earlier, [READ_JOB, DRAFT], count)
    with pytest.raises(Superseded):
        await earlier.finish(Handoff(reason=Reason.DEADLINE))
    assert sent == []
    packet = await play(later, [READ_JOB, DRAFT], count)
    assert (packet.result, sent, later.row.deadline) == ("draft", [1], earlier.row.deadline)


async def test_a_finished_task_gives_its_packet_and_takes_no_more_events(db):
    task = await Task.claim(db, add(db).id)
    packet = await task.finish(Handoff(reason=Reason.DEADLINE))
    assert await Task.claim(db, task.row.id) == packet
    with pytest.raises(Superseded):
        await task.record(events.Resumed())


async def test_a_waiting_tasks_clock_starts_when_it_is_claimed(db):
    row = add(db, "queued")
    assert row.deadline is None
    claimed = (await Task.claim(db, row.id)).row
    assert claimed.started_at >= row.created_at and claimed.deadline == claimed.started_at + 45


async def test_a_task_with_no_workspace_cannot_be_claimed(db):
    with pytest.raises(InboundsError, match="no workspace yet"):
        await Task.claim(db, add(db, "unassigned", None).id)


def test_a_task_is_found_as_people_type_it(db):
    row = add(db)
    with db.reading() as tx:
        assert {ledger.find(tx, name).id for name in ("T-1", " t-1", "t1", "1", row.id)} == {row.id}
        for name in ("T-2", "", "T-" + "9" * 30, "'; --", "\x00", "T-²"):
            with pytest.raises(InboundsError, match="There is no task"):
                ledger.find(tx, name)


def test_any_text_in_a_ticket_is_stored_whole(db):
    ticket = Ticket(subject="a\x00b", body="Привет 你好 \x00 \U0001f600")
    with db.writing() as tx:
        assert ledger.ticket_of(tx, ledger.add(tx, ticket, "acme", SETUP, "queued")) == ticket


def test_the_number_of_a_purged_task_is_not_given_again(tmp_path):
    with open_ledger(Storage(path=tmp_path)) as db:
        add(db)
        with db.writing() as tx:
            tx.execute("delete from tasks")
        assert add(db).name == "T-2"
