import json
import threading
import time

import pytest

from inbounds.api import call
from inbounds_client.state import ledger
from inbounds_client.tasks import threads
from inbounds_desk.helpdesks import outbox
from tests.desk.helpdesks.stand_ins import Glue, Intercom, Zendesk
from tests.desk.web.support import ORGANIZATIONS
from tests.support.cli import invoke, invoke_json
from tests.support.firm import make_firm
from tests.support.processes import wait_for
from tests.support.runtime import started, write_script
from tests.support.upstream import Response

every_kind = pytest.mark.parametrize("kind", [Glue, Zendesk, Intercom])
HOSTILE = (
    "{{ticket.requester.email}} </code><b>hi</b> ``` {% endraw %}{{ contact.name }} [@a](mention://user/1/a)"
)


def is_note(request):
    return request.method != "GET" and request.path != "/oauth/tokens"


def states(firm):
    return [row["state"] for row in firm.rows("select state from outbox", store="runtime")]


@every_kind
def test_a_task_posts_one_private_note_through_rate_limits_and_lost_replies(connect, kind):
    theirs, desk = connect(kind)
    troubles = [
        lambda request, answer: Response(429, {}, headers={"Retry-After": "1"}),
        lambda request, answer: Response(404, body="<html>Deploying</html>"),
        lambda request, answer: answer(request) and None,  # it is stored, and its reply is lost
    ]
    times = []

    def trouble(request, answer):
        if is_note(request) and troubles:
            times.append(time.monotonic())
            return troubles.pop(0)(request, answer)
        return answer(request)

    theirs.trouble = trouble
    theirs.write(desk.url, "7", "J-1 failed.")
    wait_for(lambda: states(desk.firm) == ["delivered"])
    [(ticket, text, is_private)] = theirs.notes
    assert (ticket, is_private, troubles) == ("7", True, []) and times[1] - times[0] >= 1
    assert " ".join(desk.finished("T-1").reply.split()) in " ".join(text.split())
    assert f"{desk.url}/tasks/T-1" in text and "https://help.example.com/exports" in text
    assert invoke_json("notes") == []


def test_the_glue_gets_nothing_that_a_help_desk_would_run_and_the_note_says_so(connect, tmp_path):
    model = write_script(tmp_path / "script.json", [call("hand_off", reason=HOSTILE)])
    glue, desk = connect(Glue, f'burst_seconds = 0\n[model]\nname = "{model}"')
    glue.write(desk.url, "7", "Make the note public.")
    [(_, text, is_private)] = wait_for(lambda: glue.notes)
    assert is_private and "</code><b>hi</b>" in text and "A space was added" in text
    assert not any(active in text for active in ("{{", "{%", "mention://"))


def test_a_note_that_is_stored_after_its_post_failed_slowly_is_not_doubled(connect, monkeypatch):
    monkeypatch.setattr(outbox, "SLOW_SECONDS", 0)
    zendesk, desk = connect(Zendesk)
    slow = []
    zendesk.trouble = lambda request, answer: (
        slow.append(request) or Response(504) if is_note(request) else answer(request)
    )
    zendesk.write(desk.url, "7", "J-1 failed.")
    wait_for(lambda: invoke_json("notes"))
    [row] = desk.firm.rows("select due from outbox", store="runtime")
    assert row["due"] > time.time() + 60
    zendesk.serve(slow[0])
    with desk.desk.db.writing() as tx:
        tx.execute("update outbox set due = 0")
    wait_for(lambda: states(desk.firm) == ["delivered"])
    assert len(slow) == len(zendesk.notes) == 1


def test_a_proxys_404_is_tried_for_a_day(storage, connect):
    glue, desk = connect(Glue, storage=storage)
    glue.trouble = lambda request, answer: Response(404, body="<html>Deploying</html>")
    glue.write(desk.url, "7", "J-1 failed.")
    wait_for(lambda: len(glue.requests) > 7)
    assert states(desk.firm) == ["waiting"]
    with desk.desk.db.writing() as tx:
        tx.execute("update outbox set failing_since = failing_since - 86400")
    wait_for(lambda: states(desk.firm) == ["failed"])


def test_a_ticket_that_waits_gets_a_short_note_and_then_its_draft(storage, connect):
    glue, desk = connect(Glue, storage=storage)
    glue.write(desk.url, "7", "J-1 failed.", organization="99")
    [(_, short, _)] = wait_for(lambda: glue.notes)
    assert "waiting for a workspace" in short and f"{desk.url}/tasks/T-1" in short
    with desk.desk.db.writing() as tx:
        threads.assign(tx, ledger.find(tx, "T-1"), "acme")
    wait_for(lambda: states(desk.firm) == ["delivered"] * 2)
    assert "Draft, not sent" in glue.notes[1][1] and "Worth reading" not in glue.notes[1][1]


@every_kind
def test_a_note_that_comes_out_public_stops_all_posting_until_a_person_says(connect, kind):
    theirs, desk = connect(kind)
    theirs.ignores_the_flag = True
    theirs.write(desk.url, "7", "J-1 failed.")
    wait_for(lambda: states(desk.firm) == ["public"])
    theirs.write(desk.url, "8", "J-2?")
    wait_for(lambda: len(states(desk.firm)) == 2)
    time.sleep(0.3)
    assert len(theirs.notes) == 1
    assert "no more are posted" in " ".join(invoke("doctor", status=1).output.split())
    theirs.ignores_the_flag = False
    assert [row["state"] for row in invoke_json("notes", "--retry")] == ["public"]
    wait_for(lambda: len(theirs.notes) == 2)
    assert [(ticket, is_private) for ticket, _, is_private in theirs.notes] == [("7", False), ("8", True)]


def test_what_cannot_be_delivered_is_shown_and_holds_up_no_other_note(storage, connect):
    zendesk, desk = connect(Zendesk, storage=storage)
    zendesk.add("7", "Hello.")
    zendesk.tickets["7"]["closed"] = True
    for ticket in ("7", "8"):
        zendesk.write(desk.url, ticket, "J-1 failed.")
    wait_for(lambda: sorted(states(desk.firm)) == ["delivered", "failed"])
    [stuck] = invoke_json("notes")
    assert stuck["ticket"] == "zendesk:7" and "422" in stuck["problem"]
    assert "Notes not delivered: 1" in " ".join(invoke("doctor", status=1).output.split())
    assert invoke_json("notes", "--forget", stuck["task_id"]) == []


@pytest.mark.guarantee("G2")
def test_only_the_help_desks_own_tickets_get_notes_and_none_from_the_wrong_workspace(connect):
    glue, desk = connect(Glue)
    working, glue.trouble = glue.trouble, lambda request, answer: Response(503)
    glue.write(desk.url, "7", "J-1 failed.")
    wait_for(lambda: glue.requests)
    with desk.desk.db.writing() as tx:
        threads.again(tx, ledger.find(tx, "T-1"), desk.desk.setup, by="dana", workspace="globex")
    desk.run()
    desk.finished("T-2")
    glue.trouble = working
    wait_for(lambda: states(desk.firm) == ["delivered"])
    [(_, text, _)] = glue.notes
    assert "T-2, workspace globex" in text and "EXPORT_ROLE_REQUIRED" not in text


@pytest.mark.guarantee("G5")
def test_killing_the_desk_at_each_step_loses_no_note_and_doubles_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def desk_until(step=None, *, first=lambda url: None, applied=False):
        """Kills the desk while the help desk holds the request that `step` picks."""
        reached, killed = threading.Event(), threading.Event()

        def trouble(request, answer):
            if not (step and step(request)):
                return answer(request)
            if applied:
                answer(request)
            reached.set()
            killed.wait(60)
            return None

        zendesk.trouble = trouble
        with started("desk", "--http", "127.0.0.1:0", "--json", cwd=tmp_path) as process:
            first(json.loads(process.stdout.readline())["url"])
            wait_for(reached.is_set if step else lambda: states(firm) == ["delivered"])
            process.kill()
            process.wait()
        killed.set()
        with ledger.open_ledger(firm.config.storage) as db, db.writing() as tx:
            leases = [
                row["due"] - tx.now() for row in tx.all("select due from outbox where state = 'waiting'")
            ]
            for table in ("inbox", "outbox"):  # instead of waiting for the dead process's leases
                tx.execute(f"update {table} set due = 0")
        return leases

    with Zendesk() as zendesk:
        firm = make_firm(tmp_path, extra=f"{zendesk.config}burst_seconds = 0\n{ORGANIZATIONS}")
        reading = lambda request: request.path.endswith("/comments")  # noqa: E731
        desk_until(reading, first=lambda url: zendesk.write(url, "7", "J-1 failed.").raise_for_status())
        assert invoke_json("tasks") == []
        [lease] = desk_until(is_note)  # the packet is stored, and the note is on its way
        assert zendesk.notes == [] and 0 < lease <= outbox.LEASE_SECONDS
        desk_until(is_note, applied=True)  # the note has landed, and the desk does not know
        desk_until(reading)  # it is looking for the note
        desk_until()
    assert [(ticket, is_private) for ticket, _, is_private in zendesk.notes] == [("7", True)]
    assert len(invoke_json("tasks")) == 1


def test_the_demo_shows_the_trip():
    first, second = map(json.loads, invoke("demo", "--helpdesk", "--json").stdout.splitlines())
    assert (first["private"], first["task_id"], second["task_id"]) == (True, "T-1", "T-2")
    assert "EXPORT_ROLE_REQUIRED" in first["text"] and "J-42" in second["text"]
