import cProfile
import json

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
        ("ticket_id,body,Side\n7,Help,Ours\n7,Owes us,Theirs", "none says that the customer wrote it"),
        ("ticket_id,body\n7,Help\n7,Owes us", "To make them one ticket, add a column author_type"),
        ("ticket_id,body,author_type\n7,Owes us,partner", "author_type says partner"),
        ("id,body,visibility\n7,Owes us,tier 2", "visibility says tier 2"),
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


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("Restricted", "yes"), ("Visible to", "Agents"), ("Внутренний", "да"), ("Scope", "team")),
        *(("private", ""), ("message_type", "comment"), ("direction", "outbound")),
    ],
)
def test_an_agents_message_is_a_note_unless_it_is_marked_public(column, value):
    ticket = only(
        "a.csv", f"ticket_id,body,author_type,{column}\n7,Help,customer,\n7,Owes us,agent,{value}"
    ).ticket
    assert (ticket.customer_text, ticket.notes) == ("Help", ("Owes us",))
    comment = {"body": "Owes us", "author": {"role": "agent"}, column: value}
    for thread in ("comments", "conversations", "messages"):
        assert only("a.json", {"body": "Help", thread: [comment]}).ticket.customer_text == "Help"


@pytest.mark.parametrize(
    ("column", "one", "other"),
    [
        ("org_id", "1", "2"),
        *(
            (name, "Acme", "Globex")
            for name in ("Company", "Client", "Customer name", "Workspace slug", "Kunde")
        ),
        ("workspace", "a", "b"),
        ("email", "a@a.example", "b@b.example"),
        ("email", "a@gmail.com", "b@gmail.com"),
        *((name, "Acme", "Globex") for name in ("Site", "Mandant", "Sender company", "Channel", "Name")),
        ("Store no", "101", "102"),
        ("Country", "NO", "SE"),
        ("Store no", "12-34-5678", "98-76-5432"),
        ("Account no", "10.1.22", "10.2.22"),
        ("workspace", "api", "web"),
        *((name, "1", "2") for name in ("Sub-account", "Time tracking project", "Site admin")),
    ],
)
def test_tickets_numbered_for_each_customer_stay_apart(column, one, other):
    rows = [f"1,Mine,user,{one}", f"1,Theirs,user,{other}", f"1,More,user,{one}", "1,Whose?,agent,"]
    nobodys, first, second = parse("a.csv", "\n".join([f"ticket_id,body,sender_type,{column}", *rows]))
    assert (first.ticket.customer_text, second.ticket.customer_text) == ("Mine\n\nMore", "Theirs")
    assert "whose it is" in nobodys.cause and first.ticket.notes == second.ticket.notes == ()


def test_rows_with_one_id_and_ever_new_fields_cost_no_more_than_their_number():
    def calls(count):
        rows = [
            {"ticket_id": 7, "author_type": "customer", "body": "Help", f"extra{n // 2}": f"v{n % 2}"}
            for n in range(count)
        ]
        with cProfile.Profile() as profile:
            tickets = parse("a.json", json.dumps(rows))
        assert len({ticket.customer for ticket in tickets}) == count
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)  # the imports
    assert calls(400) < 4.2 * calls(100)


def test_one_value_in_two_columns_does_not_make_one_customer():
    header = "ticket_id,body,author_type,Account,Client,customer_id,requester_id"
    rows = ["1,A,user,1,,,5", "1,B,user,1,,7,6", "1,C,user,1,,8,", "1,D,user,1,5,,", "1,E,user,2,6,,"]
    tickets = parse("a.csv", "\n".join([header, *rows]))
    assert len({ticket.customer for ticket in tickets}) == 5


def test_rows_stay_apart_if_any_one_column_shows_another_customer():
    rows = ["1,A,user,EU,Acme", "1,B,user,EU,Globex", "1,C,user,US,Initech", "1,Theirs,agent,EU,Hooli"]
    stray, *items = parse("a.csv", "\n".join(["ticket_id,body,author_type,Region,Site", *rows]))
    assert [(item.ticket.customer_text, item.ticket.notes) for item in items] == [
        (body, ()) for body in "ABC"
    ]
    assert "whose it is" in stray.cause and "Site" in items[0].ticket.warnings[0]
    assert len({item.as_message([]).ticket_id for item in items}) == 3  # or they would join as a thread
    ours = "ticket_id,body,author_type,account_id,Site\n1,A,user,7,Acme\n1,B,user,7,Globex"
    assert [item.ticket.body for item in parse("a.csv", ours)] == ["A", "B"]
    nested = [{"ticket_id": 1, "body": "A", "author_type": "user", "shop": {"slug": name}} for name in "xy"]
    assert len(parse("a.json", nested)) == 2


@pytest.mark.parametrize(
    ("columns", "first", "reply", "second"),
    [
        ("Message ID,Seq,Posted", "71,1,2026-02-03 09:00", "72,2,2026-02-03 10:00", "73,3,2026-02-03 11:00"),
        ("Written by,Channel", "Ann,email", "Sam,web", "Ann,chat"),
        ("Author,Email", "Ann,ann@one.example", "Sam,sam@firm.example", "Bob,bob@one.example"),
        ("Site,Tier", "Acme,", ",Second line", "Acme,"),
        ("Company,Email", "Acme,ann@one.example", ",sam@firm.example", "Acme,bob@two.example"),
        ("org_id,Mood", "5,calm", "5,", "5,cross"),
        ("Minutes spent,handlingTime,Length (sec),Sentiment score", "5,1,9,0.2", "12,2,8,0.9", "7,3,7,0.4"),
        ("gmail_message_id,Comment URL,Character count", "a1,/c/1,40", "b2,/c/2,41", "c3,/c/3,42"),
        ("Channel,Source", "Live chat,Help Center", "Email,Agent console", "twitter_dm,Mobile app"),
        ("Received,IP address,Assigned group", "1770000000,a,Tier 1", "1770000100,b,Tier 2", "1770000200,c,"),
    ],
)
def test_what_differs_from_message_to_message_does_not_split_a_ticket(columns, first, reply, second):
    rows = [f"1,A,user,yes,{first}", f"1,B,agent,yes,{reply}", f"1,C,user,yes,{second}"]
    ticket = only("a.csv", "\n".join([f"ticket_id,body,author_type,public,{columns}", *rows])).ticket
    assert (ticket.body, ticket.history, ticket.warnings) == ("C", "Customer:\nA\n\nSupport:\nB", ())


def test_the_column_named_as_the_body_does_not_split_a_ticket():
    rows = "ticket_id,Problem,author_type\n1,A,user\n1,B,user"
    assert only("a.csv", rows, body_column="problem").ticket.body == "A\n\nB"


def test_someone_copied_in_from_another_firm_does_not_split_a_customers_ticket():
    rows = (
        "ticket_id,body,sender_type,org_id,email\n1,A,user,5,a@a.example\n1,B,user,5,b@b.example\n1,C,agent,,"
    )
    assert only("a.csv", rows).ticket.body == "A\n\nB"


def test_solved_tickets_are_passed_over_unless_asked_for():
    rows = "subject,body,Status\nA,One,Open\nB,Two,Solved\nC,Three,closed (duplicate)\nD,Four,Pending"
    assert [getattr(item, "passed_over", False) for item in parse("a.csv", rows)] == [
        False,
        True,
        True,
        False,
    ]
    assert len([item.ticket for item in parse("a.csv", rows, solved=True)]) == 4


def test_a_reopened_ticket_runs_though_its_newest_row_comes_first():
    rows = (
        "ticket_id,body,author_type,status,date\n1,Again,user,open,2026-02-03\n1,Help,user,solved,2026-02-01"
    )
    assert only("a.csv", rows).ticket.body == "Help\n\nAgain"


@pytest.mark.parametrize(("readers", "is_note"), [("Agents", True), ("Everyone", False)])
def test_a_public_flag_loses_to_a_field_that_shows_it_to_staff_only(readers, is_note):
    rows = f"ticket_id,body,author_type,public,Visible to\n7,Owes us,agent,true,{readers}\n7,Help,customer,,"
    ticket = only("a.csv", rows).ticket
    assert ("Owes us" in ticket.notes, "Owes us" in ticket.history) == (is_note, not is_note)


def test_notes_may_be_objects():
    assert only("a.json", {"body": "Help", "notes": [{"body": "Owes us"}]}).ticket.notes == ("Owes us",)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("2026-02-03 10:00:00 UTC", "2026-02-03T10:00:00+00:00"),
        ("1770112800", "2026-02-03T10:00:00.000Z"),
        *((f"{day} 10:00", "2026-02-14T10:00:00") for day in ("14/02/2026", "2/14/2026", "2026/2/14")),
        ("03.02.2026 10:00", "2026-02-03T10:00:00"),
        ("03/02/2026 10:00", None),
        *(
            (late, "2026-02-14T21:05:00")
            for late in ("2/14/2026 9:05 PM", "14/Feb/26 9:05 pm", "46067.878472")
        ),
        ('"Feb 14, 2026 12:05 AM"', "2026-02-14T00:05:00"),
        ("2026-02-14 9:05", "2026-02-14T09:05:00"),
    ],
)
def test_the_time_of_sending_is_kept_if_it_is_certain(written, read):
    assert only("a.csv", f"subject,body,Created at\nA,B,{written}").ticket.sent_at == read


def test_a_file_on_a_staff_note_is_not_the_customers():
    file = {"attachments": [{"name": "debts.txt", "content": "eA=="}], "ticket_id": 1, "body": "Hi"}
    rows = [file | {"sender_type": "user", "attachments": []}, file | {"sender_type": "agent"}]
    assert only("a.json", rows).ticket.attachments == ()
