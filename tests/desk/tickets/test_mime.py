import pytest

from tests.support.ticket_files import only, parse, refusal

ANN = "From: Ann <ann@one.example>\nTo: help@firm.example\nSubject: Backup\n\nB-7 failed.\n"
BOB = "From: Bob <bob@two.example>\nTo: help@firm.example\nSubject: Refund\n\nWhere is it?\n"
SEPARATORS = [
    "From ann@one.example Mon Apr  2 18:26:00 2012\n",
    "From ann@one.example Mon Apr  2 18:26:00 2012 -0700\n",
    "From 1790@xxx Mon Apr 02 18:26:00 +0000 2012\n",
    "From - Mon Apr 02 18:26:00 2012\n>From ann@one.example Mon Apr 02 2012\n",
    "From MAILER-DAEMON\n",
    "From \n",
    "From\n",
    "\x01\x01\x01\x01\n",
]


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize(
    ("name", "ending"), [("a.mbox", "\n"), ("Inbox", "\r\n"), ("a.eml", "\n"), ("a.txt", "\n")]
)
def test_two_customers_mail_is_two_tickets(name, ending, separator):
    items = parse(name, (separator + ANN + "\n" + separator + BOB).replace("\n", ending))
    assert [(i.ticket.subject, i.ticket.body, i.ticket.sender_name) for i in items] == [
        ("Backup", "B-7 failed.", "Ann"),
        ("Refund", "Where is it?", "Bob"),
    ]


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize("between", ["", "\n", "\n==========\n", "\nFrom the second customer\n"])
@pytest.mark.parametrize("name", ["stdin", "a.mbox", "a.eml"])
def test_mails_joined_in_a_way_that_cannot_be_told_are_refused(name, between):
    assert "two senders" in refusal(name, ANN + between + BOB)


@pytest.mark.parametrize(
    "text",
    [
        "From the first of May 2012\nit fails.",
        "From Monday at 10:15 2012\nit fails.",
        "You sent me this:\n\nFrom: app@firm.example\nTo: ann@one.example\nMessage-ID: <1@firm>\n\nWhy?",
        f"---------- Forwarded message ---------\n{BOB}".strip(),
    ],
)
def test_a_customers_own_lines_do_not_split_a_mail(text):
    assert only("a.mbox", f"{SEPARATORS[0]}{ANN}\n{text}\n").ticket.body == f"B-7 failed.\n\n{text}"


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize("above", ["Mail of 2 April\n\n", "\x1b[31m"])
@pytest.mark.parametrize("space", [" ", "\xa0"])
def test_a_mailbox_that_does_not_open_like_one_is_not_read_as_one_text(above, space):
    separator = SEPARATORS[0].replace(" ", space)
    assert "two senders" in refusal("stdin", above + separator + ANN + "\n" + separator + BOB)
    assert "B-7" in only("stdin", above + separator + ANN).ticket.body


def test_an_escaped_line_is_as_the_customer_wrote_it():
    assert only("a.mbox", f"{SEPARATORS[0]}{ANN}>From now on\n").ticket.body.endswith("\nFrom now on")


@pytest.mark.parametrize("end", ["Please help", "\nPlease help", "Срочно: да", ""])
def test_typed_lines_that_look_like_headers_stay_in_the_body(end):
    typed = "Problem: B-7 failed.\nhttps://app.example/B-7\nUrgency: high\n"
    ticket = only("stdin", f"From: ann@one.example\nSubject: Backup\n{typed}{end}").ticket
    assert (ticket.subject, ticket.body) == ("Backup", (typed + end).strip())
