"""Tasks of several workspaces share one ledger, and none may touch or show another."""

import pytest

from inbounds.api import Ticket, Turn, call
from inbounds_client.runtime.task import Task, end_without_running, packet_of
from inbounds_client.settings import Profile
from inbounds_client.state import events, ledger, trail
from inbounds_client.state.events import Usage
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.ledger import Superseded, open_ledger
from inbounds_client.state.state import Setup
from inbounds_common import metrics
from inbounds_common.database import NoStore
from inbounds_common.drafts.checks import CheckedDraft
from inbounds_common.settings import Storage

pytestmark = pytest.mark.anyio

SETUP = Setup("scripted", "triage", Profile())
GIVE_UP = Handoff(reason=Reason.MODEL_HANDOFF)


@pytest.fixture
def db(storage):
    with open_ledger(storage) as db:
        yield db


async def add(db, workspace, **ticket):
    content = Ticket(body=f"From {workspace}.", **ticket)
    return await db.write(lambda tx: ledger.add(tx, content, workspace, SETUP, "queued"))


@pytest.mark.guarantee("G2", "G4", "G10")
async def test_work_on_one_task_neither_changes_nor_shows_another(db):
    globex, acme = await add(db, "globex"), await add(db, "acme")
    waiting = await add(db, "initech")
    superseded, theirs = await Task.claim(db, acme.id), await Task.claim(db, globex.id)
    await theirs.record(events.Noted(topic="note", text="globex's note"))
    ours = await Task.claim(db, acme.id)
    with pytest.raises(Superseded):  # though another task is running at its epoch
        await superseded.record()
    await theirs.finish(GIVE_UP)
    packet = await ours.finish(GIVE_UP)

    assert "globex" not in packet.model_dump_json() and ours.row.started_at == superseded.row.started_at
    assert await db.read(lambda tx: packet_of(tx, acme)) == packet
    assert await db.read(ledger.unfinished) == [waiting]
    assert (await db.read(lambda tx: ledger.events_of(tx, acme)))[-1][1] == events.Finished(handoff=GIVE_UP)


@pytest.mark.guarantee("G2")
async def test_a_list_keeps_to_its_workspace(db):
    acme = await add(db, "acme", subject=" Slow\nexport ", reference="47\x0011")
    globex = await add(db, "globex")
    assert (acme.subject, acme.reference, globex.subject) == ("Slow export", "4711", "From globex.")
    with db.writing() as tx:
        assert (ledger.newest(tx, 9), ledger.newest(tx, 9, "acme")) == ([globex, acme], [acme])


async def test_a_claim_whose_condition_fails_takes_nothing(db):
    def refuse(tx):
        raise Superseded("The lease is gone.")

    row = await add(db, "acme")
    with pytest.raises(Superseded):
        await Task.claim(db, row.id, refuse)
    assert await db.read(ledger.unfinished) == [row]


@pytest.fixture
def tx(db):
    with db.writing() as tx:
        yield tx


def stored(tx, workspace="acme", **columns):
    task = ledger.add(tx, Ticket(body=f"From {workspace}."), workspace, SETUP, "queued")
    return ledger.update(tx, task, **columns) if columns else task


def notes_due(tx):
    return [row["task_id"] for row in tx.all("select task_id from outbox")]


def test_a_ledger_is_made_only_if_that_is_wanted(tmp_path):
    with pytest.raises(NoStore):
        open_ledger(Storage(path=tmp_path), create=False)


@pytest.mark.guarantee("G2")
def test_a_task_has_its_own_ticket_thread_and_flags(tx):
    other = stored(tx, "globex")
    task = ledger.add(tx, Ticket(body="Help."), "acme", SETUP, "queued", task_id="given")
    ledger.dismiss(tx, task, True)
    assert (task.id, task.reference, task.dismissed, task.posts_note) == ("given", None, False, False)
    assert [row.dismissed for row in ledger.unfinished(tx)] == [False, True]
    assert (ledger.find(tx, "T-2").id, ledger.find(tx, "given").number) == ("given", 2)
    assert (ledger.thread_of(tx, other), ledger.ticket_of(tx, task).body) == ([other], "Help.")


def test_a_list_is_chosen_by_status_result_reason_and_age(tx):
    now = tx.now()
    old = stored(tx, created_at=now - 1000, status="done", result="handoff", reason="denied")
    new = stored(tx, created_at=now - 10)
    for filters, found in [
        ({"workspace": ""}, [new, old]),
        ({"status": "queued"}, [new]),
        ({"status": "handoff"}, [old]),
        ({"reason": "denied"}, [old]),
        ({"newer_than": 500}, [new]),
        ({"older_than": 500}, [old]),
    ]:
        assert ledger.newest(tx, 9, **filters) == found, filters


def test_what_a_thread_added_comes_with_a_ticket_unless_it_is_wanted_alone(tx):
    ticket = Ticket(body="Still?", history="Own.", notes=["Own note."])
    task = ledger.add(tx, ticket, "acme", SETUP, "queued")
    earlier = Ticket(body="", history="Earlier.", notes=["Earlier note."], earlier_findings=["Found."])
    tx.execute("update tickets set earlier = ?", earlier.model_dump_json())
    whole = ledger.ticket_of(tx, task)
    assert (whole.history, whole.notes) == ("Earlier.\n\nOwn.", ("Own note.", "Earlier note."))
    assert (whole.earlier_findings, ledger.ticket_of(tx, task, alone=True)) == (("Found.",), ticket)


def test_a_replaced_task_waits_only_while_it_is_queued(tx):
    tasks = [
        stored(tx, status="done"),
        stored(tx, replaced_by="T-9"),
        stored(tx, replaced_by="T-9", status="done"),
    ]
    stored(tx, "globex")
    for task in tasks:
        ledger.wait_for(tx, task, "(model)")
    assert [task.waits_for for task in ledger.newest(tx, 9)] == [None, None, "(model)", "(model)"]


def test_an_accepted_reply_ends_the_wait_and_can_be_taken_back(tx):
    task, other = stored(tx, waits_for="(model)"), stored(tx, "globex")
    ledger.accept_reply(tx, other, "Theirs.")
    ledger.accept_reply(tx, task, None)
    assert ledger.find(tx, task.id).waits_for
    ledger.accept_reply(tx, task, "Ours.")
    assert not ledger.find(tx, task.id).waits_for
    assert len(tx.all("select * from accepted_replies")) == 2
    ledger.accept_reply(tx, task, None)
    assert tx.all("select reply from accepted_replies") == [{"reply": "Theirs."}]


def test_a_note_is_due_only_for_a_finished_task_that_posts_one_and_waits_for_nothing(tx):
    due = {"status": "done", "posts_note": True}
    other = stored(tx, "globex", **due)
    for unlike in ({"status": "queued"}, {"posts_note": False}, {"waits_for": "(model)"}):
        ledger.queue_note(tx, stored(tx, **due | unlike))
    assert notes_due(tx) == []
    ledger.queue_note(tx, other)
    assert notes_due(tx) == [other.id]


@pytest.mark.parametrize("outage", [None, "(model)"])
async def test_finishing_stores_the_result_its_digest_and_either_a_note_or_the_outage(
    db, monkeypatch, outage
):
    counted = []
    monkeypatch.setattr(metrics, "count_task", lambda reason, usage: counted.append(reason))
    task = await Task.claim(db, (await db.write(lambda tx: stored(tx, posts_note=True))).id)
    await task.finish(GIVE_UP, outage)
    with db.reading() as tx:
        row = ledger.find(tx, task.row.id)
        assert (row.result, [row.reason], row.waits_for) == ("handoff", counted, outage)
        assert notes_due(tx) == ([] if outage else [row.id])
        assert [(act.event, act.grant_id) for act in trail.waiting(tx)] == [("task.packet", row.id)]


@pytest.mark.guarantee("G10")
async def test_a_task_that_is_ended_without_running_keeps_its_open_attempt_as_unknown(db):
    task = await Task.claim(db, (await add(db, "acme")).id)
    await task.record(events.Attempted(call=call("read_job_status", job_id="J-1"), preloaded=True))
    with db.writing() as tx:
        end_without_running(tx, task.row, GIVE_UP)
        assert packet_of(tx, task.row).failed_checks == (1,)
        assert [event.kind for _, event in ledger.events_of(tx, task.row)] == [
            "attempted",
            "settled",
            "finished",
        ]


@pytest.mark.parametrize("judge_tokens", [{}, {"input_tokens": 7}])
def test_work_that_was_done_elsewhere_keeps_its_times_and_its_judges_tokens(tx, judge_tokens):
    task, replied = stored(tx), events.Replied(turn=Turn(usage=Usage(output_tokens=2)))
    draft = CheckedDraft(reply="Hello.", claims=(), flags=(), warnings=(), judge_tokens=judge_tokens)
    end_without_running(tx, task, draft, [(10, replied), (20, replied), (30, replied)])
    kinds = ["replied"] * 3 + ["judged"] * len(judge_tokens) + ["finished"]
    assert [event.kind for _, event in ledger.events_of(tx, task)] == kinds
    [row] = tx.all("select result, finished_at, tokens from tasks")
    assert row == {"result": "draft", "finished_at": 30, "tokens": 6 + sum(judge_tokens.values())}


def test_a_flag_is_sent_as_a_number(tx, monkeypatch):
    """PostgreSQL takes no boolean for an integer column."""
    task, sent = stored(tx), []
    monkeypatch.setattr(tx, "execute", lambda sql, *values: sent.extend(map(type, values)))
    ledger.dismiss(tx, task, True)
    assert sent == [int, str]
