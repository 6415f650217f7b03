import pytest

from inbounds_client.runtime.task import replay
from inbounds_client.settings.task import Profile
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.packet import build_packet
from inbounds_client.state.task_row import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import enqueue as queueing
from inbounds_common.errors import InboundsError
from inbounds_desk.arrivals import take_in
from inbounds_desk.tickets.incoming import Incoming

SETUP = Setup("playbook", "triage", Profile())


@pytest.fixture
def tx(storage):
    with ledger.open_ledger(storage) as db, db.writing() as tx:
        yield tx


def row(*candidates, origin="a.csv row 2", id=None, organization=None, body="It failed.", **more):
    return Incoming(Ticket(body=body, reference=id or origin, **more), origin, organization), candidates


def send(tx, *rows, form=None):
    return [(a.task.name, a.is_new) for a in take_in(tx, rows, SETUP, by="dana", form=form)]


def end(tx, task):
    ticket, ending = ledger.ticket_of(tx, task), Handoff(reason=Reason.MODEL_LOST)
    return ledger.store_finished(tx, task, [], lambda r: build_packet(r, replay(r, ticket, []), ending))


def test_a_ticket_that_is_sent_again_is_already_here(tx):
    rows = [row("acme"), row("acme", id="50020"), row(sender_address="a@x.example"), row(body="Who am I?")]
    assert send(tx, *rows) == [(f"T-{n}", True) for n in (1, 2, 3, 4)]
    assert send(tx, *rows) == [(f"T-{n}", False) for n in (1, 2, 3, 4)]
    assert send(tx, row("acme", origin="renamed.csv row 9", body="It  failed.\n")) == [("T-1", False)]
    assert send(tx, row("acme", id="#50020", history="Support: on it")) == [("T-2", False)]


def test_a_mended_row_gives_the_waiting_task_its_workspace(tx):
    send(tx, row(id="7", organization="typo"))
    assert send(tx, row("acme", id="7", organization="1")) == [("T-1", False)]
    assert ledger.find(tx, "T-1").workspace == "acme"


def test_two_customers_with_the_same_words_are_never_one(tx):
    rows = [
        *(row("acme", sender_address=address) for address in ("a@x.example", "b@x.example")),
        *(row(sender_address=address) for address in ("c@x.example", "d@x.example")),
        *(row(workspace, id="1") for workspace in ("acme", "globex")),
        *(row(id="2", organization=organization) for organization in ("77", "88")),
        *(row(origin=origin) for origin in ("one.txt", "two.txt")),
    ]
    assert send(tx, *rows) == [(f"T-{n}", True) for n in range(1, 11)]


def test_nameless_words_that_have_an_owner_by_now_are_the_same_only_from_the_same_form(tx):
    send(tx, row(), form="f1")
    queueing.assign(tx, ledger.find(tx, "T-1"), "acme")
    assert send(tx, row(), form="f1") + send(tx, row(), form="f2") == [("T-1", False), ("T-2", True)]


def test_new_words_under_a_known_id_continue_its_thread(tx):
    send(tx, row("acme", id="7"), row("acme", id="7", body="Still."), row("globex", id="7", body="Ours."))
    first, second, other = (ledger.find(tx, f"T-{n}") for n in (1, 2, 3))
    assert ledger.thread_of(tx, second) == [first, second]
    assert (first.replaced_by, second.parent, other.parent) == ("T-2", "T-1", None)


def test_a_person_runs_a_task_again_once_however_often_they_click(tx):
    task = queueing.enqueue(tx, Ticket(body="It failed."), "acme", SETUP)
    with pytest.raises(InboundsError, match="not finished"):
        queueing.again(tx, task, by="dana")
    end(tx, task)
    second = queueing.again(tx, task, by="dana", hint="It is J-2.")
    assert (second.parent, second.thread, second.requested_by) == ("T-1", task.id, "dana")
    assert ledger.ticket_of(tx, second).hint == "It is J-2."
    assert queueing.again(tx, task, by="dana", hint="It is J-2.") == second
    with pytest.raises(InboundsError, match="T-2 has taken the place of T-1"):
        queueing.again(tx, task, by="dana", hint="It is J-3.")


def test_a_moved_ticket_starts_a_thread_of_its_own(tx):
    task = queueing.enqueue(tx, Ticket(body="It failed."), "Acme", SETUP)
    moved = queueing.again(tx, task, by="dana", workspace="acme")
    assert (moved.workspace, moved.parent, ledger.thread_of(tx, moved)) == ("acme", "T-1", [moved])
    left = ledger.find(tx, task.id)
    assert (left.replaced_by, left.reason, left.deadline) == ("T-2", "moved", None)
