import pytest

from inbounds_client.runtime.task import end_without_running
from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import threads
from inbounds_client.tasks.submit import submit, together
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.errors import InboundsError
from inbounds_desk.tickets.incoming import Incoming, ReadOptions
from inbounds_desk.tickets.read import parse_tickets

SETUP = Setup("playbook", "triage", Profile())


@pytest.fixture
def tx(storage):
    with ledger.open_ledger(storage) as db, db.writing() as tx:
        yield tx


def row(*candidates, origin="a.csv row 2", id=None, organization=None, body="It failed.", **more):
    return Incoming(Ticket(body=body, reference=id or origin, **more), origin, organization), candidates


def send(tx, *rows, form=None):
    messages = together([incoming.as_message(candidates) for incoming, candidates in rows], form)
    return [(a.task.name, a.is_new) for a in (submit(tx, message, SETUP, "dana") for message in messages)]


def end(tx, task):
    end_without_running(tx, task, Handoff(reason=Reason.MODEL_LOST))
    return ledger.find(tx, task.id)


def test_a_ticket_that_is_sent_again_is_already_here(tx):
    rows = [row("acme"), row("acme", id="50020"), row(sender_address="a@x.example"), row(body="Who am I?")]
    assert send(tx, *rows) == [(f"T-{n}", True) for n in (1, 2, 3, 4)]
    assert send(tx, *rows) == [(f"T-{n}", False) for n in (1, 2, 3, 4)]
    assert send(tx, row("acme", origin="renamed.csv row 9", body="It  failed.\n")) == [("T-1", False)]
    assert send(tx, row("acme", id="#50020", history="Support: on it")) == [("T-2", False)]


def test_a_corrected_row_gives_the_waiting_task_its_workspace(tx):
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


def test_anonymous_words_with_no_workspace_could_be_anyones(tx):
    assert send(tx, row(), form="f1") + send(tx, row(), form="f2") == [("T-1", True), ("T-2", True)]


def test_a_resend_finds_the_task_that_a_person_assigned_or_moved(tx):
    rows = [row(id="7", organization="77"), row(body="Who am I?"), row("acme", id="8")]
    send(tx, *rows)
    for name in ("T-1", "T-2"):
        threads.assign(tx, ledger.find(tx, name), "acme")
    threads.again(tx, ledger.find(tx, "T-3"), SETUP, by="dana", workspace="globex")
    assert send(tx, *rows) == [("T-1", False), ("T-2", False), ("T-4", False)]
    send(tx, row("acme", id="8", body="Still."))
    assert (ledger.find(tx, "T-5").workspace, ledger.find(tx, "T-5").parent) == ("globex", "T-4")


def test_words_that_the_history_shows_were_said_before_are_a_new_message(tx):
    later = row("acme", id="7", history="Customer:\nIt failed.\n\nSupport:\nTry now.")
    sent = [send(tx, one)[0] for one in (row("acme", id="7"), later, later, row("acme", id="7"))]
    assert [is_new for _, is_new in sent] == [True, True, False, False]


def test_an_id_continues_a_thread_only_on_the_same_topic(tx):
    send(tx, row("acme", id="1", subject="Export"))
    send(tx, row("acme", id="1", subject="Invoice", body="Where is it?"))
    send(tx, row("acme", id="#1", subject="AW: Re: export", body="I meant J-2."))
    assert [ledger.find(tx, f"T-{n}").replaced_by for n in (1, 2, 3)] == ["T-3", None, None]


def test_an_export_that_gathers_the_last_messages_is_already_here(tx):
    for body in ("Hello.", "It failed.\n\nThanks"):
        send(tx, row("acme", id="7", body=body))
    assert send(tx, row("acme", id="7", body="Hello.\n\nIt failed.\n\nThanks")) == [("T-2", False)]
    assert send(tx, row("acme", id="7", body="Thanks")) == [("T-3", True)]


def test_a_number_that_several_customers_or_strangers_use_joins_nobodys_thread(tx):
    send(tx, *(row(workspace, id="1") for workspace in ("acme", "globex")))
    for body in ("Do you sell to schools?", "My key is 1234."):
        send(tx, row(NO_CUSTOMER, id="1", body=body))
    assert [(task.parent, task.replaced_by) for task in ledger.unfinished(tx)] == [(None, None)] * 4


def test_an_older_export_replaces_nothing(tx):
    send(tx, row("acme", id="7", body="Still.", history="Customer:\nIt failed."))
    send(tx, row("acme", id="7"))
    assert [ledger.find(tx, f"T-{n}").replaced_by for n in (1, 2)] == [None, "T-1"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_mails_join_by_their_headers_in_either_order_but_never_across_workspaces(tx, order):
    def mail(headers, workspace="acme"):
        sender = "al" if "In-Reply-To" in headers else "jo"
        [incoming] = parse_tickets("a.eml", f"From: {sender}@acme.example\n{headers}".encode(), ReadOptions())
        return incoming, [workspace]

    reply = "Message-ID: <b@x>\nIn-Reply-To: <a@x>\nSubject: One more thing\n\nI meant J-2."
    mails = [mail("Message-ID: <a@x>\nSubject: Export\n\nJ-1 failed."), mail(reply)]
    names = {number: send(tx, mails[number])[0][0] for number in order}
    send(tx, mail(reply, "globex"))
    first, second, foreign = (ledger.find(tx, name) for name in (names[0], names[1], "T-3"))
    assert (first.replaced_by, second.replaced_by, first.thread) == (second.name, None, second.thread)
    assert (foreign.parent, foreign.thread) == (None, foreign.id)


@pytest.mark.parametrize("workspace", ["acme", "globex"])
def test_a_mail_is_known_after_its_task_was_run_again_or_moved(tx, workspace):
    mail = b"From: jo@acme.example\nMessage-ID: <a@x>\nSubject: Export\n\nJ-1 failed."
    [incoming] = parse_tickets("a.eml", mail, ReadOptions())
    send(tx, (incoming, ["acme"]))
    threads.again(tx, end(tx, ledger.find(tx, "T-1")), SETUP, by="dana", workspace=workspace)
    assert send(tx, (incoming, ["acme"])) == [("T-2", False)]


def test_nameless_words_that_have_an_owner_by_now_are_the_same_only_from_the_same_form(tx):
    send(tx, row(), form="f1")
    threads.assign(tx, ledger.find(tx, "T-1"), "acme")
    assert send(tx, row(), form="f1") + send(tx, row(), form="f2") == [("T-1", False), ("T-2", True)]


def test_new_words_under_a_known_id_continue_its_thread(tx):
    send(tx, row("acme", id="7"), row("acme", id="7", body="Still."), row("globex", id="7", body="Ours."))
    first, second, other = (ledger.find(tx, f"T-{n}") for n in (1, 2, 3))
    assert ledger.thread_of(tx, second) == [first, second]
    assert (first.replaced_by, second.parent, other.parent) == ("T-2", "T-1", None)


def test_a_person_runs_a_task_again_once_however_often_they_click(tx):
    task = ledger.add(tx, Ticket(body="It failed."), "acme", SETUP, "queued")
    with pytest.raises(InboundsError, match="not finished"):
        threads.again(tx, task, SETUP, by="dana")
    end(tx, task)
    second = threads.again(tx, task, SETUP, by="dana", hint="It is J-2.")
    assert (second.parent, second.thread, second.requested_by) == ("T-1", task.id, "dana")
    assert ledger.ticket_of(tx, second).hint == "It is J-2."
    assert threads.again(tx, task, SETUP, by="dana", hint="It is J-2.") == second
    with pytest.raises(InboundsError, match="T-2 has taken the place of T-1"):
        threads.again(tx, task, SETUP, by="dana", hint="It is J-3.")


def test_a_moved_ticket_starts_a_thread_of_its_own(tx):
    task = ledger.add(tx, Ticket(body="It failed."), "Acme", SETUP, "queued")
    moved = threads.again(tx, task, SETUP, by="dana", workspace="acme")
    assert (moved.workspace, moved.parent, ledger.thread_of(tx, moved)) == ("acme", "T-1", [moved])
    left = ledger.find(tx, task.id)
    assert (left.replaced_by, left.reason, left.deadline) == ("T-2", "moved", None)
