import pytest

from inbounds_desk.tickets.incoming import Incoming
from tests.support.ticket_files import only, parse

REMARK, QUESTION = "They may leave us, so be brief.", "Why did B-7 stop?"
BLOCKS = {
    "gmail": "---------- Forwarded message ---------\nFrom: {}\nDate: Tue, 3 Feb 2026\nSubject: Stop\nTo: a@b.example",
    "outlook": "________________________________\nFrom: {}\nSent: Tuesday 3 February\nTo: Kim\nSubject: Stop",
    "apple": "Begin forwarded message:\n\n> From: {}\n> Subject: Stop\n> Date: 3 February 2026",
}


def mail(sender, text=QUESTION, to="support@firm.example", subject="Stop", more=""):
    return f"From: {sender}\nTo: {to}\nSubject: {subject}\n{more}\n{text}\n"


def forward(block, sender="Ola <ola@buyer.example>", remark=REMARK):
    return f"{remark}\n\n{BLOCKS[block].format(sender)}\n\n"


@pytest.mark.parametrize("to", ["support@firm.example", "support@firm.zendesk.com"])
@pytest.mark.parametrize("block", BLOCKS)
def test_a_colleagues_remark_above_a_forward_is_a_staff_note(block, to):
    ticket = only("a.eml", mail("Kim <kim@firm.example>", forward(block) + QUESTION, to, "Fwd: Stop")).ticket
    assert (ticket.notes, ticket.sender_address) == ((REMARK,), "ola@buyer.example")
    assert QUESTION in ticket.body and REMARK not in ticket.customer_text


def test_a_colleague_at_another_address_is_known_by_whom_the_customer_wrote_to():
    text = forward("gmail").replace("a@b.example", "kim@firm.example") + QUESTION
    ticket = only("a.eml", mail("kim@home.example", text, subject="Fwd: Stop")).ticket
    assert (ticket.notes, ticket.sender_address) == ((REMARK,), "ola@buyer.example")
    assert REMARK in only("a.eml", mail("pat@buyer.example", text, subject="Fwd: Stop")).ticket.body


def test_every_remark_in_a_chain_of_colleagues_is_a_note():
    text = forward("gmail", "Lee <lee@firm.example>", "Yours.") + forward("gmail") + QUESTION
    ticket = only("a.eml", mail("kim@firm.example", text, subject="Fwd: Fwd: Stop")).ticket
    assert REMARK in ticket.notes[0] and REMARK not in ticket.customer_text and QUESTION in ticket.body


def test_a_remark_on_a_mail_forwarded_as_an_attachment_is_a_note():
    parts = f"--x\n\n{REMARK}\n--x\nContent-Type: message/rfc822\n\n{mail('ola@buyer.example')}--x--"
    kind = "Content-Type: multipart/mixed; boundary=x\n"
    ticket = only("a.eml", mail("kim@firm.example", parts, subject="FW: Stop", more=kind)).ticket
    assert (ticket.notes, ticket.sender_address) == ((REMARK,), "ola@buyer.example")
    assert QUESTION in ticket.body and REMARK not in ticket.customer_text


@pytest.mark.parametrize(("author", "warnings"), [("jobs@firm.example", 0), ("pat@third.example", 1)])
def test_what_a_customer_writes_above_a_forward_is_their_question(author, warnings):
    text = forward("gmail", author, QUESTION) + "It stopped."
    ticket = only("a.eml", mail("ola@buyer.example", text, subject="Fwd: Stop")).ticket
    assert (QUESTION in ticket.body, ticket.notes, len(ticket.warnings)) == (True, (), warnings)


@pytest.mark.parametrize(
    ("sender", "more"),
    [
        ("\"'Ola Berg' via Help\" <support@firm.example>", "Reply-To: ola@buyer.example\n"),
        (
            "Ola Berg via Help <list@groups.example>",
            "Reply-To: list@groups.example\nX-Original-Sender: ola@buyer.example\n",
        ),
        ("Website <forms@firm.example>", "Reply-To: Ola Berg <ola@buyer.example>\n"),
        ("Ola Berg <ola@buyer.example>", "Reply-To: team@buyer.example\n"),
    ],
)
def test_mail_through_a_group_or_a_form_has_its_author_as_the_sender(sender, more):
    ticket = only("a.eml", mail(sender, more=more)).ticket
    assert (ticket.sender_name, ticket.sender_address) == ("Ola Berg", "ola@buyer.example")


def test_the_firms_own_sent_mail_is_passed_over_unless_asked_for():
    mails = [
        mail("ola@buyer.example"),
        mail("support@firm.example", to="ola@buyer.example"),
        mail("kim@firm.example", to="ola@buyer.example"),
        mail("support@buyer.example"),
        mail("ola@buyer.example", to="kim@firm.example"),
    ]
    box = "".join(f"From x Tue Feb  3 10:00:00 2026\n{one}\n" for one in mails)
    assert [isinstance(item, Incoming) for item in parse("a.mbox", box)] == [True, False, False, True, True]
    assert parse("a.eml", mails[1])[0].passed_over
    assert all(isinstance(item, Incoming) for item in parse("a.mbox", box, solved=True))
