import pytest

from inbounds_desk.helpdesks import inbox
from tests.desk.helpdesks.stand_ins import Chatwoot, Freshdesk, Intercom, Jira, Zendesk
from tests.desk.web.support import ORGANIZATIONS, SECRET, running_desk
from tests.support.cli import invoke, invoke_json
from tests.support.firm import Firm, make_firm
from tests.support.processes import wait_for
from tests.support.upstream import Response


def reasons():
    return {row["ticket"]: row["problem"] for row in invoke_json("notes") if row["state"] == "no task"}


@pytest.mark.parametrize("kind", [Zendesk, Chatwoot, Intercom, Freshdesk, Jira])
def test_polling_alone_takes_a_new_ticket_to_its_note_and_leaves_old_ones(connect, kind):
    class Unsigned(kind):
        def __init__(self):
            super().__init__()
            self.config = self.config.replace(f'secret = "{SECRET}"\n', "", 1)
            self.age = 60
            self.add(self.key(1), "An old question.")
            self.age = 0

    theirs, desk = connect(Unsigned, "burst_seconds = 0\npoll_seconds = 0.05")
    wait_for(lambda: desk.count("polls"))
    theirs.add(theirs.key(2), "J-1 failed.")
    [(ticket, text, is_private)] = wait_for(lambda: theirs.notes)
    assert (ticket, is_private, desk.count()) == (theirs.key(2), True, 1) and "workspace acme" in text


def test_a_start_catches_up_and_old_tickets_are_read_when_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def desk_until(count, more=""):
        extra = f"{chatwoot.config}burst_seconds = 0\n{more}\n{ORGANIZATIONS}"
        (tmp_path / "inbounds.toml").write_text(plain + extra)
        with running_desk(Firm(tmp_path)) as desk:
            wait_for(lambda: desk.count("polls") and desk.count() >= count and not desk.count("inbox"))
            with desk.desk.db.writing() as tx:  # as if this had been a minute ago
                tx.execute("update polls set began_at = began_at - 60, polled_at = polled_at - 60")
            return desk.count()

    with Chatwoot() as chatwoot:
        make_firm(tmp_path)
        plain = (tmp_path / "inbounds.toml").read_text()
        chatwoot.age = 7200
        chatwoot.add("1", "An old question.")
        assert desk_until(0) == 0
        chatwoot.age = 30
        for ticket in "234":
            chatwoot.add(ticket, f"Sent during a restart, {ticket}.")
        assert desk_until(3) == 3
        assert desk_until(4, 'start_from = "1d"') == 4


def test_every_ticket_that_starts_no_task_has_its_reason(storage, connect, caplog):
    zendesk, desk = connect(Zendesk, storage=storage)
    for ticket in "1234":
        zendesk.add(ticket, "Help.")
    zendesk.reply("1", "Done.")
    zendesk.tickets["2"]["about"] = {"status": "solved"}
    zendesk.delete("3")
    zendesk.tickets["4"]["comments"][0]["metadata"]["flags"] = [4]
    zendesk.add("5", "Opened by staff.", author=zendesk.AGENT)
    with desk.desk.db.writing() as tx:
        inbox.add(tx, *(f"zendesk:{ticket}" for ticket in "12345"))
    wait_for(lambda: not desk.count("inbox"))
    found = reasons()
    for ticket, words in enumerate(
        ["already answered", "solved", "deleted", "automatic", "no public message"], 1
    ):
        assert words in found[f"zendesk:{ticket}"] and words in caplog.text
    assert desk.count() == 0
    assert "read ticket" in " ".join(invoke("doctor").output.split())


def test_a_fetch_that_finds_only_staffs_words_is_listed_but_not_one_that_finds_our_note(connect):
    zendesk, desk = connect(Zendesk)
    zendesk.write(desk.url, "7", "J-1 failed.")
    wait_for(lambda: zendesk.notes)
    with desk.desk.db.writing() as tx:
        inbox.add(tx, "zendesk:7")
    wait_for(lambda: not desk.count("inbox"))
    assert reasons() == {}
    zendesk.write(desk.url, "7", "A thought.", author=zendesk.AGENT, public=False)
    assert "Only staff" in wait_for(reasons)["zendesk:7"]


def test_a_failing_poll_is_shown_until_it_works_and_misses_nothing(connect):
    zendesk, desk = connect(Zendesk, "burst_seconds = 0\npoll_seconds = 0.05")
    working, zendesk.trouble = zendesk.trouble, lambda request, answer: Response(503)
    wait_for(lambda: desk.count("polls"))
    zendesk.add("7", "J-1 failed.")
    wait_for(lambda: "not polled" in invoke("notes").stdout)
    assert "503" in invoke("doctor", status=1).output
    zendesk.trouble = working
    wait_for(lambda: zendesk.notes and not invoke_json("notes"))


def test_a_purged_message_does_not_come_back_with_the_next_fetch(connect):
    zendesk, desk = connect(Zendesk)
    zendesk.age = 60
    zendesk.write(desk.url, "7", "J-1 failed.")
    wait_for(lambda: desk.firm.rows("select 1 from outbox where state = 'delivered'", store="runtime"))
    invoke("purge", "--workspace", "acme", "--yes")
    with desk.desk.db.writing() as tx:
        inbox.add(tx, "zendesk:7")
    assert "purge" in wait_for(reasons)["zendesk:7"] and desk.count() == 0
    zendesk.age = -2
    zendesk.write(desk.url, "7", "A new question.")
    wait_for(desk.count)
