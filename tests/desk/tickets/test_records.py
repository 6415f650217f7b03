import pytest

from tests.support.ticket_files import only, parse, refusal

MARKS = {
    "message_author_type,message_type": ("lead,conversation_message", "admin,note", "admin,comment"),
    "Sender Type,Private": ("Contact,no", "Agent,yes", "Agent,no"),
    "direction,visibility": ("inbound,public", "outbound,internal", "outbound,public"),
    "is_agent,is_public": ("FALSE,TRUE", "TRUE,FALSE", "TRUE,TRUE"),
    "author_role,part_type": ("end-user,comment", "agent,a_new_kind", "agent,comment"),
}


@pytest.mark.parametrize("columns", MARKS)
def test_rows_of_messages_are_one_ticket_for_each_conversation(columns):
    customer, note, reply = MARKS[columns]
    rows = [f"7,Help,{customer}", f"8,Other,{customer}", f"7,Owes us,{note}", f"7,Looking,{reply}"]
    first, second = (
        item.ticket for item in parse("a.csv", "\n".join([f"conversation_id,body,{columns}", *rows]))
    )
    assert (first.reference, first.body, first.notes) == ("7", "Help", ("Owes us",))
    assert (first.history, second.body, second.notes) == ("Support:\nLooking", "Other", ())


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("ticket_id,body,author\n7,Help,Ann\n7,Owes us,Sam", "none says that the customer wrote it"),
        ("ticket_id,body,author_type\n7,Owes us,partner", "author_type says partner"),
        ("id,body,visibility\n7,Owes us,tier 2", "visibility says tier 2"),
        ("ticket_id,body,sender_type,org_id\n7,A,user,1\n7,B,user,2", "different customers"),
        ("ticket_id,body,sender_type\n3.7E+11,A,user\n3.7E+11,B,user", "rounded"),
    ],
)
def test_rows_that_cannot_be_told_apart_are_refused(rows, cause):
    assert cause in refusal("a.csv", rows)


def test_a_tickets_own_categories_mark_nobody():
    rows = "ticket_id,subject,body,type,user_role,message_type\n-,A,One,Support,admin,Bug\n-,B,Two,Internal,,"
    assert [item.ticket.body for item in parse("a.csv", rows)] == ["One", "Two"]


@pytest.mark.parametrize("marks", [{"message_type": "outgoing"}, {"message_type": 1}, {"private": True}])
def test_a_chatwoot_event_is_a_ticket_only_if_the_customer_wrote_it(marks):
    event = {
        "id": 1,
        "content": "Hi",
        "message_type": "incoming",
        "private": False,
        "conversation": {"id": 9},
    }
    ticket = only("a.json", event | {"sender": {"name": "Ann", "email": "ann@one.example"}}).ticket
    assert (ticket.reference, ticket.sender_name, ticket.sender_address) == ("9", "Ann", "ann@one.example")
    assert "no message from the customer" in refusal("a.json", event | marks)


@pytest.mark.parametrize(
    "thread",
    [
        {"comments": [{"author": "Sam", "body": "Owes us"}]},
        {"comments": ["Owes us"]},
        {"messages": [{"text": "Owes us"}]},
        {"text": "Owes us"},
    ],
)
def test_text_of_an_unknown_author_is_kept_as_a_note_with_a_warning(thread):
    ticket = only("a.json", {"body": "Help"} | thread).ticket
    assert (ticket.customer_text, ticket.notes, len(ticket.warnings)) == ("Help", ("Owes us",), 1)


@pytest.mark.parametrize("columns", ["Comment,Comment,Comment", "Comment,Comment.1,Comment.2"])
def test_every_comment_column_of_jira_is_kept(columns):
    ticket = only(
        "a.csv", f"Summary,Issue key,Issue id,Description,{columns}\nS,OPS-3,1003,Help,One,,Two"
    ).ticket
    assert (ticket.reference, ticket.body, ticket.notes) == ("OPS-3", "Help", ("One", "Two"))


def test_a_row_with_only_a_subject_runs_on_it():
    assert only("a.csv", "Subject,Description\nWhy did B-7 fail?,\n").ticket.body == "Why did B-7 fail?"
