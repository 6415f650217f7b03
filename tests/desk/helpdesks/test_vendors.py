"""One suite for every help desk that can be read, and then what is peculiar to each."""

import time
import tomllib
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

from inbounds_client.settings.desk import HelpdeskSettings
from inbounds_common.drafts.view import Section
from inbounds_common.errors import InboundsError
from inbounds_desk.helpdesks.helpdesk import VENDORS
from inbounds_desk.helpdesks.vendor import BadSignature, Final, Note, Refused, is_ours
from inbounds_desk.tickets.conversation import File
from tests.desk.helpdesks.stand_ins import CREDENTIAL, Chatwoot, Freshdesk, Intercom, Jira, Zendesk
from tests.desk.web.support import SECRET
from tests.support.upstream import Response

every_kind = pytest.mark.parametrize("kind", [Zendesk, Chatwoot, Intercom, Freshdesk, Jira])
NOTE = Note("n-1", "T-1", "Private note from inbounds: T-1\nNote id: n-1")
HOSTILE = (
    "{{ticket.id}} </code><b>hi</b> ``` {% endraw %}{{ a }} [@a](mention://user/1/a) {noformat} [~admin]"
)


class Client:
    """A vendor's operations, without await."""

    def __init__(self, vendor, portal):
        self.vendor, self._portal = vendor, portal
        self.fetch = partial(portal.call, vendor.fetch)
        self.download = partial(portal.call, vendor.download)
        self.post_note = partial(portal.call, vendor.post_note)

    def changed_since(self, since):
        async def collect():
            return {ticket async for ticket, at in self.vendor.changed_since(since) if at >= since}

        return self._portal.call(collect)


@contextmanager
def client_of(kind, credential=CREDENTIAL):
    with kind() as theirs, start_blocking_portal() as portal:
        settings = HelpdeskSettings(
            **tomllib.loads(theirs.config.replace(CREDENTIAL, credential))["helpdesk"]
        )
        vendor = VENDORS[settings.kind](settings)
        try:
            yield theirs, Client(vendor, portal)
        finally:
            portal.call(vendor.web.aclose)


def waiting(conversation):
    return [post.text for post in conversation.unanswered()]


@every_kind
def test_the_list_has_every_page_of_what_changed_and_nothing_older(kind):
    with client_of(kind) as (theirs, client):
        for number in range(1, 9):
            theirs.age = 9000 if number < 4 else 10 * number
            theirs.add(theirs.key(number), "Help.")
        assert client.changed_since(time.time() - 600) == {theirs.key(number) for number in range(4, 9)}


@every_kind
def test_only_a_persons_public_reply_answers_a_question(kind):
    with client_of(kind) as (theirs, client):
        ticket = theirs.key(7)
        theirs.add(ticket, "First.")
        theirs.reply(ticket, "Answered.")
        theirs.add(ticket, "Second.")
        theirs.reply(ticket, "They owe us.", public=False)
        theirs.reply(ticket, "A colleague will come.", bot=True)
        theirs.add(ticket, "Third.")
        found = client.fetch(ticket)
        read = found.as_ticket(found.unanswered(), ticket)
        assert (read.body, read.notes, found.organizations[0]) == (
            "Second.\n\nThird.",
            ("They owe us.",),
            "1",
        )
        assert (
            read.history.startswith("Customer:\nFirst.\n\nSupport:\nAnswered.") and "owe" not in read.history
        )
        assert (read.sender_name, read.sent_at[:4]) == ("Ada", time.strftime("%Y", time.gmtime()))
        theirs.reply(ticket, "Fixed.")
        assert waiting(client.fetch(ticket)) == []


@every_kind
@pytest.mark.parametrize("honoured", [True, False])
def test_a_note_is_private_and_one_that_is_not_is_noticed(kind, honoured):
    with client_of(kind) as (theirs, client):
        theirs.ignores_the_flag, ticket = not honoured, theirs.key(7)
        theirs.add(ticket, "Help.")
        assert client.post_note(ticket, NOTE) in (honoured, None)
        assert [is_private for _, _, is_private in theirs.notes] == [honoured]
        ours = client.fetch(ticket).posts[-1]
        assert is_ours(ours.text) and "Note id: n-1" in ours.text and (ours.role == "Note") == honoured


@every_kind
def test_code_is_kept_as_written_and_quoted_text_stays_text(kind):
    reply = Section("Draft", "Use this:\n\n```\nHello {{ name }} <b>\n```\n\nOr {{ title }}.", is_reply=True)
    with client_of(kind) as (theirs, client):
        theirs.add(ticket := theirs.key(7), "Help.")
        client.post_note(ticket, replace(NOTE, sections=[reply]))
        client.post_note(ticket, replace(NOTE, sections=[Section("Handoff", HOSTILE), reply]))
    code, hostile = (text for _, text, _ in theirs.notes)
    assert "Hello {{ name }} <b>" in code and "Or {{ title }}." in code and "space was added" not in code
    assert "</code><b>hi</b>" in hostile and "EXPANDED" not in hostile + code
    assert (HOSTILE in hostile) != ("space was added" in hostile)
    assert not getattr(theirs, "mentioned", None)


@every_kind
def test_a_deleted_ticket_is_told_from_a_proxys_404(kind):
    with client_of(kind) as (theirs, client):
        theirs.add(ticket := theirs.key(7), "Help.")
        theirs.delete(ticket)
        with pytest.raises(Final):
            client.fetch(ticket)
        theirs.trouble = lambda request, answer: Response(404, {"message": "no route"})
        with pytest.raises(Refused):
            client.fetch(ticket)


@pytest.mark.parametrize("kind", [Chatwoot, Intercom, Freshdesk, Jira])
def test_a_wrong_token_is_not_taken_for_a_quiet_day(kind):
    with client_of(kind, "wrong") as (_, client), pytest.raises(InboundsError, match="401"):
        client.changed_since(time.time() - 600)


@every_kind
def test_a_webhook_needs_the_secret(kind):
    with client_of(kind) as (theirs, client):
        theirs.add(ticket := theirs.key(7), "Help.")

        def verify(secret):
            body, headers = theirs.webhook(ticket, secret)
            as_text = {name.lower(): v if isinstance(v, str) else v.decode() for name, v in headers.items()}
            client.vendor.verify(as_text, body)

        verify(SECRET)
        with pytest.raises(BadSignature):
            verify("another")


def test_zendesk_reads_merges_chats_pasted_pictures_and_an_admins_own_ticket():
    with client_of(Zendesk) as (zendesk, client):
        zendesk.add("1", "Waiting.")["pasted"] = [
            {"file_name": "shot.png", "content_url": "https://x.example/1"}
        ]
        zendesk.add("1", "Merged in: why?", author=zendesk.AGENT)["via"]["source"] = {"rel": "merge"}
        merged = client.fetch("1")
        assert (waiting(merged), merged.posts[0].files[0].name) == (
            ["Waiting.", "Merged in: why?"],
            "shot.png",
        )

        zendesk.add("2", "Just a test.", author=zendesk.AGENT)
        assert waiting(client.fetch("2")) == []
        zendesk.tickets["2"]["about"] = {"requester_id": zendesk.AGENT}
        assert waiting(client.fetch("2")) == ["Just a test."]

        zendesk.add("3", "Conversation with Ada", public=False)
        said = [("user", "Hi."), ("agent", "Hello."), ("user", "It failed."), ("bot", "Wait.")]
        zendesk.tickets["3"]["about"] = {"via": {"channel": "native_messaging"}}
        zendesk.tickets["3"]["events"] = [
            {
                "id": f"0{at}",
                "type": "Messaging::ConversationMessage",
                "created_at": f"2099-01-01T00:00:0{at}Z",
            }
            | {"author": {"type": author}, "content": {"type": "text", "text": text}}
            for at, (author, text) in enumerate(said)
        ]
        assert waiting(client.fetch("3")) == ["It failed."]


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        (Zendesk, "/sc/attachments"),
        (Chatwoot, "/rails/active_storage"),
        (Jira, "/rest/api/3/attachment/content"),
    ],
)
def test_a_files_address_cannot_read_another_ticket_with_our_credential(kind, files):
    with client_of(kind) as (theirs, client):
        theirs.trouble = lambda request, answer: (
            answer(request) if "oauth" in request.path else Response(body="x")
        )
        assert client.download(f"{theirs.url}{files}/1") == b"x"
        for path in ("/api/tickets/9", f"{files}/../../api/tickets/9", f"{files}/%2E%2E/api/tickets/9"):
            assert client.download(theirs.url + path) is None


def test_a_picture_pasted_in_intercom_or_freshdesk_is_a_file_and_a_logo_is_not():
    page = '<p>See</p><img class="a" src="{}?a=1&amp;b=2"><img src="https://acme.example/logo.png">'
    shot = "https://downloads.intercomcdn.com/i/o/7/shot.png"
    with client_of(Intercom) as (intercom, client):
        intercom.add("1", "", markup=page.format(shot))
        assert client.fetch("1").posts[0].files == [File("shot.png", f"{shot}?a=1&b=2")]
    shot = "https://eucattachment.freshdesk.com/inline/attachment"
    with client_of(Freshdesk) as (freshdesk, client):
        freshdesk.add("1", "Help.")
        freshdesk.add("1", "", body=page.format(shot))
        assert client.fetch("1").posts[1].files == [File("attachment", f"{shot}?a=1&b=2")]


def test_a_reply_that_chatwoot_could_not_deliver_answers_nothing():
    with client_of(Chatwoot) as (chatwoot, client):
        chatwoot.add("1", "Why?")
        chatwoot.add("1", "Because.", kind="outgoing", status="failed", sender={"type": "user"})
        chatwoot.add("1", "This message was deleted", content_attributes={"deleted": True})
        assert waiting(client.fetch("1")) == ["Why?"]


def test_a_jira_request_is_not_solved_once_its_customer_writes_again_nor_one_of_two_firms():
    with client_of(Jira) as (jira, client):
        jira.age = 500
        jira.add("HELP-1", "Why?")
        jira.tickets["HELP-1"]["resolutiondate"] = time.strftime("%FT%TZ", time.gmtime(time.time() - 100))
        jira.tickets["HELP-1"]["customfield_10002"].append({"id": "2"})
        assert client.fetch("HELP-1").solved
        jira.age = 0
        jira.add("HELP-1", "It is back.")
        found = client.fetch("HELP-1")
        assert not found.solved and not {"1", "2"} & set(found.organizations)
