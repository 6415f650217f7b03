import base64
import json
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from inbounds_client.state import ledger
from inbounds_client.tasks import submit, threads
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_desk.helpdesks import inbox, webhooks
from tests.desk.helpdesks.stand_ins import CREDENTIAL, WHSEC, Chatwoot, Glue, Zendesk
from tests.desk.web.support import SECRET, Person, signed
from tests.support.cli import invoke
from tests.support.firm import make_firm
from tests.support.processes import wait_for
from tests.support.upstream import Response, Upstream


def ticket_of(desk, name):
    wait_for(lambda: desk.count() >= int(name[2:]))
    with desk.desk.db.reading() as tx:
        return ledger.ticket_of(tx, ledger.find(tx, name))


def settled(desk):
    """How many tasks there are once every webhook has been looked into."""
    wait_for(lambda: not desk.count("inbox"))
    return desk.count()


def test_only_a_signed_new_message_from_a_customer_makes_a_task(connect):
    glue, desk = connect(Glue)
    for wrong in ({"secret": "whsec_" + "A" * 32}, {"age": 400}, {"age": -400}):
        assert glue.write(desk.url, "7", "J-1 failed.", **wrong).status_code == 401
    for not_theirs in (
        {"private": True},
        {"public": False},
        {"automatic": True},
        {"staff": True, "data": {"plan": "pro"}},
        {"author": {"role": "agent"}},
        {"staff": True, "author": {"role": "Team lead"}},
        {"author": {"role": "agent"}, "visibility": "billing team"},
        {"staff": True, "comment": {"body": "On it.", "public": "n/a"}},
        {"staff": True, "comment": {"body": "On it.", "public": True}},
        {"comments": [{"author_id": 1, "body": "J-1 failed."}, {"author_id": 2, "body": "On it."}]},
    ):
        assert glue.write(desk.url, "7", "J-1 failed.", **not_theirs).json()["status"] == "ignored", (
            not_theirs
        )
    assert glue.write(desk.url, "7", "").status_code == 422
    assert desk.count() == 0

    assert glue.write(desk.url, "7", "J-1 failed.", message_id="m1").json()["task_id"] == "T-1"
    assert glue.write(desk.url, "7", "J-1 failed.", message_id="m1", try_number=2).json()["task_id"] == "T-1"
    [(_, note, _)] = wait_for(lambda: glue.notes)
    assert glue.write(desk.url, "7", note).json()["status"] == "ignored"
    assert desk.count() == 1
    with Person(desk.url) as stranger:
        assert stranger.post("/webhooks/chatwoot").status_code == 404


@pytest.mark.guarantee("G2")
def test_a_thread_carries_messages_and_the_accepted_reply_but_never_into_another_workspace(storage, connect):
    glue, desk = connect(Glue, storage=storage)
    glue.write(desk.url, "7", "J-1 failed.")
    desk.finished("T-1")
    with desk.desk.db.writing() as tx:
        ledger.accept_reply(tx, ledger.find(tx, "T-1"), "Ask for the editor role.")
    glue.write(desk.url, "7", "Who can give it to me?")
    second = desk.finished("T-2")
    assert second.ticket.history == "Customer:\nJ-1 failed.\n\nSupport:\nAsk for the editor role."
    assert "EXPORT_ROLE_REQUIRED" in second.ticket.earlier_findings[0]
    assert all(evidence.observed_at >= second.started_at for evidence in second.evidence)
    assert (desk.task("T-1").replaced_by, desk.task("T-2").parent) == ("T-2", "T-1")
    assert desk.firm.rows("select id from grants where id = ?", second.uuid)

    glue.write(desk.url, "7", "It is ours now.", organization="2")
    desk.finished("T-3")
    with desk.desk.db.writing() as tx:
        threads.again(tx, ledger.find(tx, "T-3"), desk.desk.setup, by="dana", workspace="acme")
    for name, workspace in (("T-3", "globex"), ("T-4", "acme")):
        packet = desk.finished(name)
        assert (packet.workspace, packet.ticket.history, packet.ticket.earlier_findings) == (
            workspace,
            "",
            (),
        )


def test_the_glues_staff_messages_time_and_large_files_reach_the_next_task(storage, connect, monkeypatch):
    monkeypatch.setattr(inbox, "MOST_BYTES", 3_000_000)
    glue, desk = connect(Glue, storage=storage)
    glue.write(desk.url, "7", "It failed again.")
    desk.finished("T-1")
    glue.write(desk.url, "7", "Try now.", staff=True, public=True)
    glue.write(desk.url, "7", "They owe us.", private=True)
    glue.write(desk.url, "7", "Unmarked.", staff=True)
    sizes = {"small.bin": 2_100_000, "large.bin": 3_100_000}
    files = [
        {"name": name, "content": base64.b64encode(bytes(size)).decode()} for name, size in sizes.items()
    ]
    glue.write(desk.url, "7", "Fixed, thanks!", created_at="2026-02-03T10:00:00Z", attachments=files)
    desk.finished("T-2")
    second = ticket_of(desk, "T-2")
    assert second.history == (
        "Customer:\nIt failed again.\n\nSupport:\nTry now.\n\n"
        "Attached in the help desk, and not fetched: large.bin"
    )
    assert (second.notes, second.sent_at) == (("They owe us.", "Unmarked."), "2026-02-03T10:00:00+00:00")
    assert [file.name for file in second.attachments] == ["small.bin"] and "large.bin" in second.warnings[0]
    assert glue.write(desk.url, "7", "It failed again.").json()["task_id"] == "T-3"
    glue.write(desk.url, "7", "It is ours now.", organization="2")
    assert "owe" not in desk.finished("T-4").ticket.model_dump_json()


def test_slow_strangers_hold_up_no_signed_webhook_and_get_only_so_much_room(connect, monkeypatch):
    monkeypatch.setattr(webhooks, "SMALL_WEBHOOK", 1000)
    monkeypatch.setattr(webhooks, "MOST_ARRIVING", 10_000)
    glue, desk = connect(Glue)
    arriving, address = desk.desk.helpdesk.inbox.large_webhooks, urlsplit(desk.url)
    opening = f"POST /webhooks/tickets HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: 9000\r\n\r\n"
    with ExitStack() as stack:
        strangers = []
        for _ in range(4):
            strangers.append(
                stack.enter_context(socket.create_connection((address.hostname, address.port), 30))
            )
            strangers[-1].sendall(opening.encode() + b"x" * 2000)
            wait_for(lambda: len(arriving) == len(strangers))
        assert glue.write(desk.url, "7", "Large.", padding="x" * 3000).status_code == 200
        assert strangers[0].recv(100).startswith(b"HTTP/1.1 503") and len(arriving) == 3
    wait_for(lambda: not arriving)


def test_a_persons_pick_holds_for_the_next_message_only_if_the_organisation_is_named(connect):
    glue, desk = connect(Glue)
    for ticket, organization, name, following in (("7", "3", "T-1", "T-2"), ("8", "", "T-3", "T-4")):
        glue.write(desk.url, ticket, "J-1 failed.", organization=organization)
        with desk.desk.db.writing() as tx:
            threads.assign(tx, ledger.find(tx, name), "acme")
        glue.write(desk.url, ticket, "Any news?", organization=organization)
        assert desk.task(following).workspace == ("acme" if organization else None)
    with desk.desk.db.writing() as tx:
        assert threads.assign(tx, ledger.find(tx, "T-4"), "acme").parent == "T-3"


def test_a_burst_makes_one_task_and_a_limit_holds_the_rest_back(storage, connect, monkeypatch):
    limits = "burst_seconds = 60\ntasks_per_ticket = 2\ntasks_per_workspace = 3"
    glue, desk = connect(Glue, limits, storage=storage)

    def write(ticket, text, **more):
        task = desk.task(glue.write(desk.url, ticket, text, **more).json()["task_id"])
        return task.name, round((task.not_before - task.created_at) / 86_400)

    def run(name):
        return desk.portal.call(desk.desk.runtime.resume, name)

    assert [write("7", text) for text in ("Hello.", "My export failed.", "It is J-1.")] == [("T-1", 0)] * 3
    assert desk.task("T-1").status == "queued"
    assert run("T-1").ticket.body == "Hello.\n\nMy export failed.\n\nIt is J-1."
    assert write("7", "Out of office 1") == ("T-2", 0)
    run("T-2")
    monkeypatch.setattr(submit, "MOST_CHARACTERS", 100)
    assert {write("7", f"Out of office {n}") for n in range(2, 12)} == {("T-3", 1)}
    assert "more than one task holds" in ticket_of(desk, "T-3").warnings[0]
    assert (write("8", "Another."), write("9", "Ours.", organization="2")) == (("T-4", 1), ("T-5", 0))
    assert "limit holds back T-3, T-4" in invoke("resume").stderr
    assert desk.task("T-3").deadline is None


def test_zendesks_trigger_keeps_an_internal_note_from_becoming_the_customers_text(tmp_path, connect):
    class OnlySigned(Zendesk):
        bare = f'[helpdesk]\nkind = "zendesk"\nburst_seconds = 0\nsecret = "{SECRET}"\n'

    _, desk = connect(OnlySigned, "", config="bare")

    def trigger(**fields):
        body = json.dumps({"id": "7", "subject": "Help", "organization_id": "1", **fields}).encode()
        with Person(desk.url) as zendesk:
            return zendesk.post("/webhooks/zendesk", content=body, headers=signed(body)).json()

    for public, role in (("false", "Agent"), ("false", "End-user"), ("true", "Administrator")):
        comment = {"body": "They never pay.", "public": public, "author": {"role": role}}
        assert trigger(comment=comment)["status"] == "ignored"
    for more in ({}, {"visibility": "billing team"}):
        comment = {"body": "They never pay.", "author_role": "agent", **more}
        assert trigger(comment=comment)["status"] == "ignored"
    trigger(comment={"body": "J-1 failed.", "public": "true", "author": {"role": "End-user"}})
    assert (ticket_of(desk, "T-1").body, ticket_of(desk, "T-1").warnings) == ("J-1 failed.", ())
    unclear = [
        {"comment": {"body": "They owe us.", **flag}} for flag in ({}, {"public": ""}, {"public": "maybe"})
    ]
    unclear[0]["comment"]["direction"] = "sideways"
    for number, fields in enumerate([{"description": "They owe us."}, *unclear], 2):
        answer = trigger(id=str(number), **fields)
        assert (answer["status"], desk.task(answer["task_id"]).candidates) == ("unassigned", ("acme",))
        assert "may be an internal note" in ticket_of(desk, answer["task_id"]).warnings[0]
    trigger(id="2", description="They owe us.", comment={"body": "J-2?", "public": True})
    assert "owe" not in desk.finished("T-6").ticket.model_dump_json()


@pytest.mark.guarantee("G8")
def test_zendesks_whole_conversation_is_fetched_with_its_flags_and_files(connect):
    zendesk, desk = connect(Zendesk)
    with Upstream(lambda request: Response(body="id,name")) as storage, Upstream() as elsewhere:
        zendesk.files["/attachments/token/a"] = Response(302, headers={"Location": f"{storage.url}/a"})
        zendesk.add("7", "They never pay.", author=zendesk.AGENT, public=False)
        zendesk.add("7", "My first question.")
        for number in range(110):
            zendesk.add("7", f"Answer {number}.", author=zendesk.AGENT)
        files = [("a.csv", f"{zendesk.url}/attachments/token/a"), ("b.csv", f"{elsewhere.url}/b")]
        assert zendesk.write(desk.url, "7", "J-1 failed.", files=files).status_code == 200
        ticket = ticket_of(desk, "T-1")
    assert (ticket.body, ticket.notes, ticket.sender_address) == (
        "J-1 failed.",
        ("They never pay.",),
        "ada@acme.example",
    )
    assert ticket.history.startswith("Customer:\nMy first question.\n\nSupport:\nAnswer 0.")
    assert [(file.name, file.content) for file in ticket.attachments] == [("a.csv", b"id,name")]
    assert "b.csv" in ticket.warnings[0] and elsewhere.requests == []
    assert storage.requests[0].headers["Authorization"] is None

    wait_for(lambda: zendesk.notes)
    zendesk.write(desk.url, "7", "I am away.", flags=[4])
    zendesk.write(desk.url, "7", "A thought.", author=zendesk.AGENT, public=False)
    assert settled(desk) == 1
    zendesk.write(desk.url, "7", "And J-2?")
    second = desk.finished(f"T-{settled(desk)}")
    assert second.ticket.body == "And J-2?" and second.ticket.history.count("J-1 failed.") == 1
    assert not any("Note id" in note for note in second.ticket.notes)
    shown = invoke("trace", "T-2", "--json").stdout
    assert "And J-2?" in shown and CREDENTIAL not in shown and "zd-token" not in shown


def test_a_ticket_that_cannot_be_fetched_is_shown_and_not_lost(connect):
    zendesk, desk = connect(Zendesk)
    working, zendesk.trouble = zendesk.trouble, lambda request, answer: Response(503)
    assert zendesk.write(desk.url, "7", "J-1 failed.").status_code == 200
    wait_for(lambda: "zendesk:7" in invoke("notes").stdout)
    zendesk.trouble = working
    assert settled(desk) == 1


@pytest.mark.parametrize("config", ["config", "without_credentials"])
def test_chatwoot_trusts_only_the_inbox_or_a_verified_identifier(connect, config):
    more = """
        "inbox:8" = "globex"\n[tickets]\nno_customer = true
        workspace_column = "meta.sender.custom_attributes.workspace"\n"""
    chatwoot, desk = connect(Chatwoot, config=config, organizations=more)
    for other in (
        {"kind": "outgoing"},
        {"private": True},
        {"content_attributes": {"email": {"auto_reply": True}}},
    ):
        assert chatwoot.write(desk.url, "5", "Not a question.", **other).status_code == 200
    assert settled(desk) == 0
    for number, (about, workspace) in enumerate(
        [({}, "acme"), ({"verified": False}, NO_CUSTOMER), ({"verified": False, "inbox": 8}, "globex")], 1
    ):
        for _ in range(25):
            chatwoot.add(f"1{number}", "An earlier answer.", kind="outgoing", **about)
        chatwoot.write(desk.url, f"1{number}", "J-1 failed.")
        ticket = ticket_of(desk, f"T-{number}")
        assert (desk.task(f"T-{number}").workspace, ticket.reference) == (workspace, f"1{number}")
        assert ticket.history.count("An earlier answer.") == (25 if config == "config" else 0)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('kind = "webhook"', "set secret"),
        ('kind = "jira"\nurl = "https://x.example"', "also set user and token"),
        ('kind = "python"\nclass = "nowhere:Desk"', "ModuleNotFoundError"),
        ('kind = "intercom"\ntoken = "t"\nstart_from = "soon"', "a number and a unit"),
        ('kind = "webhook"\nsecret = "hunter2"', "must be whsec_"),
        ('kind = "zendesk"\nsecret = "s"\nnotes = true', "also set url and client_id"),
        ('kind = "chatwoot"\nsecret = "s"\nnotes_url = "https://x.example"', "takes no notes_url"),
        (f'kind = "webhook"\nsecret = "{WHSEC}"\nnotes_url = "http://x.example"', "Use https"),
        (f'kind = "webhook"\nsecret = "{WHSEC}"\nprivate = false', "unknown key"),
        ('kind = "webhook"\nsecret = "${HELPDESK_UNSET}"', "HELPDESK_UNSET"),
        (
            'kind = "chatwoot"\nsecret = "${S}"\n[[sandbox.network]]\nskill = "a"\n'
            'url = "https://x.example/{workspace}"\nheaders = { Token = "${S}" }',
            "No script may have it",
        ),
    ],
)
def test_a_mistake_in_the_table_gets_one_message(tmp_path, monkeypatch, table, said):
    monkeypatch.chdir(tmp_path)
    make_firm(tmp_path)
    with (tmp_path / "inbounds.toml").open("a") as config:
        config.write(f"[helpdesk]\n{table}\n")
    assert said in " ".join(invoke("doctor", status=1).output.split())
