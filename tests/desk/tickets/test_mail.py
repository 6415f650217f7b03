import base64
from email.message import EmailMessage

import pytest
from asn1crypto import cms

from inbounds_desk.tickets.incoming import ReadOptions
from inbounds_desk.tickets.read import read_tickets
from tests.support.needs import shared_data
from tests.support.ticket_files import only, parse, refusal

HEADERS = b"From: ann@example.com\nSubject: Export\n"
REPLIES = "android aol apple_mail apple_mail_2 comcast gmail hotmail outlook thunderbird yahoo"


def mail(text="J-1 failed", subject="Export", **content):
    message = EmailMessage()
    message["From"], message["Subject"] = "ann@example.com", subject
    message.set_content(text, **content)
    return message


def read(message):
    return only("a.eml", message.as_bytes()).ticket


@pytest.fixture(scope="module")
def real():
    return {item.origin: item.ticket for item in read_tickets(shared_data("eml"), ReadOptions())}


@pytest.mark.parametrize("client", REPLIES.split())
def test_a_real_clients_history_stays_out_of_the_body(real, client):
    assert real[f"{client}.eml"].body == "Hello"
    assert "Hi" in real[f"{client}.eml"].history


def test_real_signatures_charsets_and_attached_messages_survive(real):
    assert real["iphone.eml"].body == "Hello\n\nSent from my iPhone"
    assert real["sparrow.eml"].history.startswith("On Tuesday")
    assert real["reply-quotations-share-block.eml"].body.endswith("Joe XXX")
    assert real["japanese_shift_jis.eml"].body.startswith("あいうえお")
    assert "Envoyé" in real["raw_email10.eml"].body
    [attached] = real["attachment_message_rfc822.eml"].attachments
    [pdf] = only(attached.name, attached.content).ticket.attachments
    assert (pdf.name, pdf.content[:4]) == ("broken.pdf", b"%PDF")


def test_html_only_mail_keeps_links_and_code_but_not_styles_or_history():
    html = (
        "<html><head><title>T</title><style>p{color:red}</style></head><body><![if !mso]><![odd]>"
        '<p>This <a href="https://app.example.com/jobs/J-1">job</a> &amp;\n more</p><pre>a\n  b</pre>'
        "<div>On Mon, Apr 2, 2012 at 6:26 PM Bob wrote:</div><blockquote>Old<br>Older</blockquote>"
    )
    ticket = read(mail(html, subtype="html"))
    assert ticket.body == "This job <https://app.example.com/jobs/J-1> & more\n\na\n  b"
    assert ticket.history.endswith("> Old\n> Older")


def test_an_empty_plain_part_does_not_hide_the_html():
    message = mail(" ")
    message.add_alternative("<p>J-1 failed</p>", subtype="html")
    assert read(message).body == "J-1 failed"


def both(plain, html):
    message = mail(plain)
    message.add_alternative(html, subtype="html")
    return read(message)


@pytest.mark.parametrize(
    ("plain", "html", "body", "warnings"),
    [
        ("Please turn on HTML.", "<p>J-1 failed</p>", "J-1 failed", 1),
        ("Why did J-1 fail at noon, and will it run again soon?", "<p>View online</p>", "Why did J-1", 1),
        ("This failed", '<a href="https://a.example/J-1">This</a> failed', "This <https://a.example/J-1>", 0),
        ("*J-1* failed", "<b>J-1</b> failed", "*J-1* failed", 0),
    ],
)
def test_neither_version_of_a_mail_hides_the_other(plain, html, body, warnings):
    ticket = both(plain, html)
    assert ticket.body.startswith(body) and len(ticket.warnings) == warnings
    assert bool(ticket.history) == bool(warnings)


@pytest.mark.parametrize("name", ["a.html", "a.eml"])
def test_a_hidden_preheader_is_left_out_with_a_warning(name):
    html = b'<?xml version="1.0"?>\n<html><div style="display:none">Offer</div><p>J-1 failed</p></html>'
    ticket = only(name, html if name == "a.html" else HEADERS + b"\n" + html).ticket
    assert ticket.body == "J-1 failed" and "hides" in ticket.warnings[0]


def test_an_attached_mail_in_base64_is_read():
    inner = base64.encodebytes(mail("J-1 failed").as_bytes())
    content = HEADERS + b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n" + inner
    assert only("a.eml", content).ticket.body == "Attached message: Export\nJ-1 failed"


def test_signed_mail_is_read_and_encrypted_mail_says_that_it_was_not():
    inner = {"content_type": "data", "content": b"Content-Type: text/plain\r\n\r\nJ-1 failed"}
    data = {"version": "v1", "digest_algorithms": [], "encap_content_info": inner, "signer_infos": []}
    signed = cms.ContentInfo({"content_type": "signed_data", "content": data}).dump()
    assert read(mail(signed, maintype="application", subtype="pkcs7-mime")).body == "J-1 failed"
    assert "encrypted" in read(mail(b"sealed", maintype="application", subtype="pkcs7-mime")).warnings[0]


def test_a_mail_that_was_cut_short_says_so():
    content = HEADERS + b"Content-Type: multipart/mixed; boundary=a\n\n--a\n\nJ-1 fai"
    assert "cut short" in only("a.eml", content).ticket.warnings[0]


@pytest.mark.parametrize(
    ("header", "automatic"),
    [
        ("Auto-Submitted: Auto-Replied; owner=x", True),
        ("Auto-Submitted: auto-generated", True),
        ("X-Autoreply: yes", True),
        ("Return-Path: <>", True),
        ("Subject: Автоматический ответ: отпуск", True),
        ("Auto-Submitted: no", False),
        ("Auto-Submitted: auto-generated\nReply-To: ann@example.com", False),
        ("Subject: Auto-reply does not work", False),
    ],
)
def test_what_a_machine_sent_is_marked(header, automatic):
    assert (
        only("a.eml", f"{header}\nMessage-ID: <1@a>\n".encode() + HEADERS + b"\nAway").ticket.automatic
        == automatic
    )


def test_a_bounce_is_marked_though_it_quotes_another_senders_mail():
    parts = b"--a\n\nNo such user\n--a\nContent-Type: message/delivery-status\n\nA: b\n\nC: d\n--a--\n"
    ticket = only("a.eml", HEADERS + b"Content-Type: multipart/report; boundary=a\n\n" + parts).ticket
    assert (ticket.automatic, ticket.body) == (True, "No such user")


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (b'"Lee, Ann" <ann@example.com>', "Lee, Ann"),
        (b"=?iso-8859-8-i?b?4+Dw5A==?= <ann@example.com>", "דאנה"),
        ("Jörg <ann@example.com>".encode("cp1252"), "Jörg"),
        ("ann@example.com (Jörg)".encode(), "Jörg"),
    ],
)
def test_the_sender_is_kept_and_binds_nobody(header, name):
    item = only("a.eml", b"From: " + header + b"\nContent-Type: text/plain; charset=latin1\n\nHi")
    assert (item.ticket.sender_name, item.ticket.sender_address) == (name, "ann@example.com")
    assert (item.workspace, item.organization, item.ticket.warnings) == (None, None, ())


def test_a_stray_byte_is_not_passed_over_in_silence():
    ticket = only("a.eml", HEADERS + "\nThe café export failed".encode("cp1252")).ticket
    assert ticket.body == "The caf\ufffd export failed" and "--encoding" in ticket.warnings[0]


def test_a_forms_question_stays_in_the_body_but_a_replys_history_does_not():
    text = "New\n\nFrom: Ann\nDate: Monday\nSubject: Invoice\n\nWhere is it?"
    assert (read(mail(text)).body, read(mail(text, subject="[EXT] Re: Invoice")).body) == (text, "New")


def test_text_after_an_inline_picture_is_not_lost():
    message = mail("Before")
    message.add_attachment(b"png", maintype="image", subtype="png", disposition="inline")
    message.add_attachment("After", disposition="inline")
    ticket = read(message)
    assert ticket.body.split() == ["Before", "After"]
    assert [(file.name, file.content) for file in ticket.attachments] == [("attachment.png", b"png")]


def test_attachment_names_cannot_leave_their_folder_or_collide():
    message = mail()
    for name in ["../../a.log", "C:\\logs\\A.LOG", "..", "con.txt", "отчёт.csv", "я" * 300 + ".txt", "-r:f"]:
        message.add_attachment(b"\x00\xff", maintype="application", subtype="octet-stream", filename=name)
    files = read(message).attachments
    expected = ["a.log", "A-2.LOG", "attachment", "_con.txt", "отчёт.csv", "я" * 90 + ".txt", "r_f"]
    assert [file.name for file in files] == expected
    assert {file.content for file in files} == {b"\x00\xff"}


def test_a_problem_forwarded_as_an_attachment_reaches_the_body():
    message = mail("See attached", subject="Fwd: Export")
    message.add_attachment(mail("J-1 failed"))
    ticket = read(message)
    assert "J-1 failed" in ticket.body
    assert [file.name for file in ticket.attachments] == ["attachment.eml"]


@pytest.mark.parametrize(
    ("label", "text", "encoding"),
    [
        ("gb2312", "导出失败 镕 𠀀", "gb18030"),
        ("csKOI8R", "Сбой", "koi8-r"),
        ("cp850", "Größe", "cp850"),
        ("us-ascii", "Größe", "utf-8"),
        ("koi8-r", "Ошибка", "koi8-r"),
        ("iso-8859-1", "“J-1” €", "cp1252"),
    ],
)
def test_a_clients_charset_is_not_garbled(label, text, encoding):
    content = HEADERS + f"Content-Type: text/plain; charset={label}\n\n{text}".encode(encoding)
    assert only("a.eml", content).ticket.body == text


def test_unlabelled_bytes_are_not_silently_garbled():
    content = HEADERS + "\nНе работает экспорт".encode("cp1251")
    assert "--encoding" in refusal("a.eml", content)
    assert only("a.eml", content, encoding="cp1251").ticket.body == "Не работает экспорт"


def test_flowed_lines_do_not_split_an_error_code():
    content = HEADERS + b"Content-Type: text/plain; format=flowed; delsp=yes\n\nEXPORT_ \nFAILED\nBye"
    assert only("a.eml", content).ticket.body == "EXPORT_FAILED\nBye"


def test_a_relays_padding_does_not_split_an_error_code():
    content = HEADERS + b"Content-Transfer-Encoding: quoted-printable \n\nEXPORT_=  \r\nFAILED =C3=A9"
    assert only("a.eml", content).ticket.body == "EXPORT_FAILED é"


def test_a_question_asked_in_the_subject_alone_is_a_ticket():
    assert read(mail("", subject="Почему упала J-1?")).body == "Почему упала J-1?"


def test_a_mailbox_is_not_read_as_one_ticket():
    separator = b"From ann@example.com Mon Apr  2 18:26:00 2012\n"
    items = parse("in.mbox", separator + mail("One").as_bytes() + separator + mail("Two").as_bytes())
    assert [item.ticket.body for item in items] == ["One", "Two"]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"Content-Type: multipart/mixed; boundary=a\n\n" + b"--a\n\nx\n" * 600, "500 parts"),
        (b"Content-Type: multipart/mixed; boundary=a\n\nno parts", "parts are missing"),
        (b"Content-Type: text/html\n\n" + b"<b>" * 200_001, "200,000 tags"),
        (
            b"".join(b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (n, n) for n in range(30)),
            "20 deep",
        ),
        (b"Content-Type: message/rfc822\n\n" * 30, "20 deep"),
        (b"\nHi" + b"\n" * 2_000_001, "2,000,000 lines"),
    ],
    ids=["parts", "truncated", "tags", "nested", "enclosed", "lines"],
)
def test_mail_past_a_limit_names_it(rest, cause):
    assert cause in refusal("a.eml", HEADERS + rest)


@pytest.mark.parametrize("kind", ["text/html", "text/html; charset=us-ascii"])
def test_a_charset_that_only_the_html_declares_is_used(kind):
    page = '<html><head><meta charset="windows-1251"></head><body><p>Не работает</p></body></html>'.encode(
        "cp1251"
    )
    assert only("a.eml", HEADERS + f"Content-Type: {kind}\n\n".encode() + page).ticket.body == "Не работает"
    assert only("a.html", page).ticket.body == "Не работает"


def test_a_mail_says_when_it_was_sent():
    sent = b"From: ann@one.example\nDate: Tue, 3 Feb 2026 10:00:00 +0100\nSubject: Hi\n\nHelp"
    assert only("a.eml", sent).ticket.sent_at == "2026-02-03T10:00:00+01:00"
