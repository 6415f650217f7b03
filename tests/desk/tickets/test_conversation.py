import json

import pytest

from tests.support.needs import shared_data
from tests.support.ticket_files import only, parse, refusal

ZENDESK = {"id": 7, "subject": "Export", "description": "First", "requester_id": 1, "organization_id": 55}
COMMENTS = [
    {"author_id": 1, "public": True, "body": "First", "created_at": "2024-03-14T10:00:00Z"},
    {"author_id": 1, "public": True, "body": "Newest", "created_at": "2024-03-14T11:00:00Z"},
    {"author_id": 2, "public": False, "body": "Secret", "created_at": "2024-03-14T12:00:00Z"},
    {"author_id": 2, "public": True, "body": "Looking", "created_at": "2024-03-14T13:00:00Z"},
]
FRESHDESK = {
    "id": 7,
    "subject": "Export",
    "description": "<div>First</div>",
    "company_id": 55,
    "conversations": [
        {"body": "<div>Newest</div>", "incoming": True, "private": False},
        {"body_text": "Secret", "incoming": True, "private": True},
        {"body_text": "Looking", "incoming": False, "private": False},
    ],
}
PARTS = [
    {"part_type": "comment", "body": "<p>Newest</p>", "author": {"type": "user"}},
    {"part_type": "note_and_reopen", "body": "<p>Secret</p>", "author": {"type": "admin"}},
    {"part_type": "assignment", "body": None, "author": {"type": "bot"}},
    {"part_type": "comment", "body": "<p>Looking</p>", "author": {"type": "admin"}},
]
INTERCOM = {
    "type": "conversation",
    "id": "7",
    "company": {"id": "55"},
    "source": {"subject": "<p>Export</p>", "body": "<p>First</p>", "author": {"type": "lead"}},
    "conversation_parts": {"conversation_parts": PARTS},
}
SHAPES = {
    "zendesk": ZENDESK | {"comments": COMMENTS},
    "zendesk newest first": ZENDESK | {"comments": COMMENTS[::-1]},
    "zendesk without the first comment": ZENDESK | {"comments": COMMENTS[1:]},
    "zendesk with comments beside": {"ticket": ZENDESK, "comments": COMMENTS},
    "zendesk page": {"tickets": [ZENDESK | {"comments": COMMENTS}], "title": "Open", "next_page": None},
    "zendesk export": {
        "id": 7,
        "subject": "Export",
        "requester": {"id": 1},
        "organization": {"id": 55},
        "comments": COMMENTS,
    },
    "freshdesk": FRESHDESK,
    "freshdesk list": [FRESHDESK],
    "intercom": INTERCOM,
    "intercom page": {"type": "conversation.list", "conversations": [INTERCOM]},
    "intercom webhook": {"type": "notification_event", "id": "notif_1", "data": {"item": INTERCOM}},
    "intercom ticket": {
        "id": "7",
        "company_id": "55",
        "ticket_attributes": {"_default_title_": "Export", "_default_description_": "First"},
        "ticket_parts": {"ticket_parts": PARTS},
    },
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_notes_and_agents_replies_are_not_the_customers_message(shape):
    item = only("stdin", shape)
    assert (item.ticket.subject, item.ticket.body) == ("Export", "Newest")
    assert item.ticket.history == "Customer:\nFirst\n\nSupport:\nLooking"
    assert item.ticket.notes == ("Secret",)
    assert (item.ticket.reference, item.organization, item.workspace) == ("7", "55", None)


def test_a_private_first_comment_does_not_leak_through_the_description():
    comments = [COMMENTS[2] | {"body": "**Secret**"}, COMMENTS[1] | {"created_at": None}]
    ticket = only("a.json", ZENDESK | {"description": "Secret", "comments": comments}).ticket
    assert (ticket.customer_text, ticket.notes) == ("Export\nNewest", ("**Secret**",))


def test_a_ticket_of_notes_alone_is_not_answered():
    assert "no message from the customer" in refusal("a.json", ZENDESK | {"is_public": False})
    assert only("a.json", ZENDESK | {"is_public": True}).ticket.body == "First"


def test_a_ticket_that_an_agent_opened_says_so():
    ticket = only("a.json", ZENDESK | {"description": "Looking", "comments": COMMENTS[3:]}).ticket
    assert ticket.body == "Support opened this ticket and wrote:\nLooking"


def test_a_copied_colleague_is_a_customer_when_roles_are_given():
    users = [{"id": 1, "role": "end-user"}, {"id": 2, "role": "end-user"}]
    ticket = only("a.json", {"ticket": ZENDESK, "comments": COMMENTS, "users": users}).ticket
    assert ticket.body == "First\n\nNewest\n\nLooking"


@pytest.mark.parametrize(("public", "body", "notes"), [(True, "More", ()), (False, "First", ("More",))])
def test_a_zendesk_event_is_read_by_its_detail(public, body, notes):
    event = {
        "type": "zen:event-type:ticket.comment_added",
        "subject": "zen:ticket:7",
        "detail": ZENDESK,
        "event": {"comment": {"body": "More", "is_public": public, "author": {"id": "1", "is_staff": False}}},
    }
    ticket = only("webhook", event).ticket
    assert (ticket.subject, ticket.body, ticket.notes) == ("Export", body, notes)


def test_real_freshdesk_notes_stay_with_the_staff():
    folder = shared_data("tickets/freshdesk")
    record = json.loads((folder / "ticket_1.json").read_bytes())
    record["conversations"] = json.loads((folder / "conversations.json").read_bytes())
    item = only("a.json", record)
    assert item.ticket.body == "This is a sample ticket, feel free to delete it."
    assert item.ticket.notes == ("This is a private note",)
    assert "This is a reply" in item.ticket.history
    assert "attachment.txt" in item.ticket.history
    assert item.organization is None


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("freshdesk/company.json", "organisation"),
        ("freshdesk/conversations.json", "without their ticket"),
        ("freshdesk/solution_articles.json", "help article"),
        ("zendesk-warehouse/ticket_comment_data.csv", "without their ticket"),
        ("zendesk-warehouse/organization_data.csv", "no body column"),
    ],
)
def test_a_help_desks_other_records_are_not_run_as_tickets(file, cause):
    items = parse(file, shared_data(f"tickets/{file}").read_bytes())
    assert {cause in item.cause for item in items} == {True}


def test_an_api_error_piped_in_is_not_run_as_a_ticket():
    assert "Not found" in refusal("stdin", {"error": "RecordNotFound", "description": "Not found"})
