"""A ticket's thread when messages, seats' work, moves and purges cross."""

import time
import uuid
from functools import partial

import pytest

from inbounds_client.runtime.task import end_without_running
from inbounds_client.settings import Profile
from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import retention, seats, threads, waiting
from inbounds_client.tasks.execute import Claims
from inbounds_client.tasks.submit import Message, submit
from inbounds_common.contract.grants import NO_CUSTOMER, GrantInfo, KeptCall, PurgeRequest, SeatWork
from inbounds_common.contract.tools import ToolResult
from inbounds_common.times import to_iso
from inbounds_desk.web import store

SETUP = Setup("playbook", "triage", Profile())
HELPDESK = HelpdeskSettings(kind="webhook", secret="x", notes_url="https://glue.example.com/notes")


class Ticket7:
    def __init__(self, db):
        self.db = db

    def __getitem__(self, name):
        with self.db.reading() as tx:
            return ledger.find(tx, name)

    def do(self, act, name, *arguments, **named):
        with self.db.writing() as tx:
            return act(tx, ledger.find(tx, name), *arguments, **named)

    def write(self, text, *candidates, organization="1"):
        ticket = Ticket(body=text, reference="7")
        with self.db.writing() as tx:
            return submit(
                tx, Message(ticket, candidates, "7", organization, [text], helpdesk=HELPDESK), SETUP
            ).task

    def end(self, name):
        self.do(end_without_running, name, Handoff(reason=Reason.MODEL_HANDOFF, detail="A person must look."))

    def answered(self, text, *candidates, **named):
        self.end(self.write(text, *candidates, **named).name)

    def move(self, name, workspace):
        return self.do(threads.again, name, SETUP, by="dana", workspace=workspace)

    def seat_ends(self, label, opened_at):
        at = to_iso(opened_at)
        grant = GrantInfo(
            id=str(uuid.uuid4()), workspace="acme", ticket=label, opened_by="dana", opened_at=at, seat="dana",
            audience="staff", standing="expired", attempts=6, attempts_used=1, seconds=900, deadline=at,
            seconds_left=0,
        )  # fmt: skip
        data = {"results": [], "terms": []}
        result = ToolResult(ok=True, workspace="acme", attempts_left=5, observed_at=at, data=data, error=None)
        call = KeptCall(tool="search_docs", arguments={"query": "export"}, started_at=at, result=result)
        with self.db.writing() as tx:
            seats._store(SeatWork(grant=grant, ticket_text="Pasted.", calls=[call], updated_at=opened_at), tx)
        return self[grant.id]

    def purge(self, workspace):
        return retention.purge(self.db, lambda task_id: None, PurgeRequest(workspace=workspace))

    def rows(self, sql):
        with self.db.reading() as tx:
            return [tuple(row.values()) for row in tx.all(sql)]

    def notes(self):
        return self.rows("select number, state from outbox join tasks on id = task_id order by number")


@pytest.fixture
def ticket(storage):
    with ledger.open_ledger(storage) as db:
        store.migrate_desk(db)
        yield Ticket7(db)


def take_all(db, tx):
    return [task.name for task in iter(partial(Claims(db).take_in_turn, tx), None)]


def a_moment():
    """Clear of the tasks on either side, since a grant's time is rounded."""
    time.sleep(0.02)
    now = time.time()
    time.sleep(0.02)
    return now


@pytest.mark.guarantee("G2")
def test_a_seats_late_work_undoes_no_move_and_is_purged_with_the_ticket(ticket):
    ticket.answered("First.", "acme")
    opened_at = a_moment()
    ticket.move("T-1", "globex")
    assert ticket.seat_ends("T-1", opened_at).replaced_by == "T-2"
    assert ticket.write("Second.", "acme").workspace == "globex"
    ticket.purge("globex")
    assert ticket.rows("select number from tasks") == []


@pytest.mark.parametrize("label", ["T-1", "7"])
def test_a_seats_result_replaces_no_message_that_it_never_saw(ticket, label):
    ticket.answered("First.", "acme")
    opened_at = a_moment()
    ticket.answered("Second.", "acme")
    late = ticket.seat_ends(label, opened_at)
    assert (late.replaced_by, ticket["T-2"].replaced_by) == ("T-2", None)
    assert ticket.do(ledger.ticket_of, late.name).body == "First."
    assert [ticket.seat_ends(stale, a_moment()).replaced_by for stale in ("T-1", late.name)] == ["T-2", "T-2"]

    current = ticket.seat_ends("7", a_moment())
    assert (current.replaced_by, ticket["T-2"].replaced_by) == (None, current.name)
    assert ticket.do(ledger.ticket_of, current.name).body == "Second."


@pytest.mark.parametrize("candidates", [(), ("acme",)])
def test_dismissed_spam_stays_dismissed_and_does_not_run_until_it_is_brought_back(ticket, candidates):
    def taken():
        with ticket.db.writing() as tx:
            tx.execute("update tasks set not_before = null")
            return take_all(ticket.db, tx)

    ticket.write("Buy now.", *candidates)
    ticket.do(ledger.dismiss, "T-1", True)
    assert (ticket.write("Last chance.", *candidates).dismissed, taken()) == (True, [])
    ticket.do(ledger.dismiss, "T-1", False)
    assert taken() == ["T-1"] * len(candidates)
    ticket.do(ledger.dismiss, "T-1", True)
    ticket.end("T-1")
    assert ticket.write("Really the last.", *candidates).dismissed and taken() == []


def test_a_draft_may_be_accepted_after_a_rerun_but_not_after_a_new_message_or_a_move(ticket):
    ticket.answered("First.", "acme")
    ticket.end(ticket.move("T-1", "acme").name)
    assert ticket.do(threads.may_accept, "T-1")
    ticket.answered("Second.", "acme")
    assert [ticket.do(threads.may_accept, name) for name in ("T-1", "T-2", "T-3")] == [False, False, True]
    ticket.move("T-3", "globex")
    assert not ticket.do(threads.may_accept, "T-3")


@pytest.mark.parametrize(("text", "started"), [("I am away.", 3), ("I am away until {}.", 20)])
def test_a_senders_loop_is_held_and_leaves_the_daily_limit_to_colleagues(ticket, text, started):
    settings = HELPDESK.model_copy(update={"tasks_per_workspace": 25})

    def send(number, sender, body):
        content = Ticket(subject=f"Re: [#{number}]", body=body, sender_address=sender)
        message = Message(content, ["acme"], str(number), "1", [str(number)], helpdesk=settings)
        return waiting.why(tx, submit(tx, message, SETUP).task)

    with ticket.db.writing() as tx:
        waits = [send(number, "robot@acme.example", text.format(number)) for number in range(40)]
        assert [why and why.kind for why in waits] == [None] * started + ["repeated"] * (40 - started)
        assert send(40, "jo@acme.example", "Everything is down.") is None
        threads.start_now(tx, ledger.find(tx, "T-40"), by="dana")
        tx.execute("update tasks set not_before = null")
        assert len(take_all(ticket.db, tx)) == started + 2


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    ("organization", "candidates"), [("2", ["globex"]), ("1", ["globex"]), ("2", [])], ids=str
)
def test_a_corrected_owner_moves_the_ticket(ticket, organization, candidates):
    ticket.answered("First.", "acme")
    ticket.write("Second.", "acme")
    assert ticket.notes() == [(1, "waiting")]
    ticket.write("Third.", *candidates, organization=organization)
    assert ticket.notes() == []
    if not candidates:
        ticket.do(threads.assign, "T-3", "globex")
    left = ticket["T-2"]
    assert (left.replaced_by, left.reason, left.deadline) == ("T-3", "moved", None)
    ticket.end("T-3")
    assert (ticket["T-3"].workspace, ticket.notes()) == ("globex", [(3, "waiting")])


@pytest.mark.parametrize("candidates", [(), (NO_CUSTOMER,)])
def test_a_message_that_names_no_customer_makes_the_draft_stale_but_moves_nothing(ticket, candidates):
    ticket.answered("First.", "acme")
    second = ticket.write("Second.", *candidates, organization=None)
    assert (ticket["T-1"].replaced_by, second.parent, ticket.notes()) == ("T-2", None, [(1, "waiting")])
    assert ticket.write("Third.", "acme").thread == ticket["T-1"].thread


def test_a_seats_draft_reopens_no_answered_ticket_and_says_who_answered(ticket):
    ticket.answered("First.", "acme")
    first = ticket.seat_ends("7", a_moment())
    assert (first.replaced_by, ticket.do(ledger.ticket_of, first.name).warnings) == (None, ())
    ticket.do(ledger.accept_reply, "T-2", "Ask for the editor role.")
    late = ticket.seat_ends("7", a_moment())
    assert (late.replaced_by, ticket["T-2"].replaced_by, late.posts_note) == ("T-2", None, False)
    assert "already accepted on T-2" in ticket.do(ledger.ticket_of, late.name).warnings[0]
    assert ticket.do(threads.may_accept, late.name)


def test_repeated_words_with_ids_of_their_own_are_new_messages(ticket):
    def send(id, text):
        with ticket.db.writing() as tx:
            return submit(
                tx, Message(Ticket(body=text), ["acme"], "7", "1", [id], helpdesk=HELPDESK), SETUP
            ).is_new

    texts = {"a": "It failed again.", "b": "Fixed, thanks!", "c": "It failed again."}
    assert [send(id, texts[id]) for id in "abcac"] == [True, True, True, False, False]


def test_a_failed_lookup_forgets_no_move(ticket):
    ticket.answered("First.", "acme")
    ticket.end(ticket.move("T-1", "globex").name)
    ticket.answered("Second.")
    assert (ticket["T-3"].workspace, ticket.write("Third.", "acme").workspace) == ("globex", "globex")


def test_a_purge_keeps_the_way_to_a_misfiled_task_that_still_runs(ticket):
    running = ticket.write("First.", "acme")
    with ticket.db.writing() as tx:
        ledger.claim(tx, running.id)
        ledger.add(tx, Ticket(body="Another ticket."), "globex", SETUP, "queued")
    ticket.move(ticket.move("T-1", "initech").name, "globex")
    expected = retention.Deleted(tasks=1, unfinished=1, left_running=3)
    assert (
        retention.preview(ticket.db, PurgeRequest(workspace="globex")) == expected == ticket.purge("globex")
    )
    ticket.end("T-1")
    assert ticket.purge("globex") == retention.Deleted(tasks=3, unfinished=1, left_running=0)


def test_a_move_keeps_the_record_of_a_note_that_went_public(ticket):
    for state in ("public", "failed", "waiting"):
        task = ticket.write(state, "acme")
        ticket.end(task.name)
        with ticket.db.writing() as tx:
            tx.execute("update outbox set state = ? where task_id = ?", state, task.id)
    ticket.move("T-3", "globex")
    assert ticket.notes() == [(1, "public")]
