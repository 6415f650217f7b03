import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inbounds_client.state.ticket import Attachment, Ticket
from inbounds_desk.tickets import read
from inbounds_desk.tickets.incoming import Incoming, ReadOptions, Unreadable
from inbounds_desk.tickets.read import read_tickets
from tests.support.ticket_files import only, parse, refusal


@pytest.mark.parametrize(
    "prose",
    [
        "Hello, team,\nmy export, J-1, failed, again",
        "[urgent] Export fails",
        '{"error": "EXPORT_FAILED"}\nWhat does this mean?',
        "{name} is not replaced in my template",
        "Hi,\nthis file will not import:\nid,title,description\n1,Mug,Blue",
        "Workspace: globex\nJob: J-1\n\nIt failed",
        "Why is <div> shown in my report?",
        "42",
    ],
)
def test_prose_is_not_mistaken_for_another_format(prose):
    item = only("stdin", prose, workspace_column="workspace")
    assert (item.ticket.body, item.workspace) == (prose, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "Subject: Café\r\n\r\nIt failed\r\n",
        "From: ann@example.com\r\nSubject: Café\r\n\r\nIt failed\r\n",
        "From: ann@example.com\rSubject: Café\r\rIt failed\r",
        '{"Subject": "Café", "Body": "It failed"}',
        '```json\n{"subject": "Café", "body": "It failed"}\n```',
        "subject,body\nCafé,It failed",
    ],
)
def test_stdin_needs_no_suffix(text, encoding):
    ticket = only("stdin", text.encode(encoding)).ticket
    assert (ticket.subject, ticket.body) == ("Café", "It failed")


def test_a_truncated_export_is_not_read_as_prose_with_its_notes():
    assert "not valid JSON" in refusal(
        "stdin", '{"subject": "Hi", "comments": [{"public": false, "body": "Se'
    )


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "stdin"])
def test_one_bad_line_does_not_stop_the_rest(name):
    items = parse(
        name, '{"body": "One"}\n\n{"body": "Tw\n{"id": 3}\n{"body": "Four"}\noops\n{"body": "Five"}'
    )
    assert [item.ticket.body for item in items if isinstance(item, Incoming)] == ["One", "Four", "Five"]
    bad = [item.origin for item in items if isinstance(item, Unreadable)]
    assert bad == [f"{name} line {number}" for number in (3, 4, 6)]


def test_objects_printed_one_after_another_are_each_a_ticket():
    content = "\n".join(json.dumps({"body": body}, indent=2) for body in ("One", "Two"))
    assert [item.ticket.body for item in parse("stdin", content)] == ["One", "Two"]


def test_a_ticket_survives_its_own_json():
    file = Attachment(name="a.bin", content=bytes(range(256)))
    ticket = Ticket(subject="S", body="B", history="H", notes=("N",), reference="R", attachments=(file,))
    assert only("a.json", ticket.model_dump_json()).ticket == ticket


def test_text_that_a_database_or_terminal_would_choke_on_is_cleaned():
    assert only("a.json", {"body": "a\0b\ud800 \x1b[31mred\x1b[0m\x07"}).ticket.body == "ab\ufffd red"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", " \n", "empty"),
        ("a.json", "[]", "no tickets"),
        ("a.csv", "subject,body\n", "no tickets"),
        ("a.xlsx", b"PK\x03\x04", "Save it as CSV"),
        ("a.msg", b"\xd0\xcf\x11\xe0", ".eml"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[" * 20 + "]" * 20, "8 levels"),
        ("a.txt", "x" * 1_000_001, "1,000,000 characters"),
        ("a.json", {"body": "x", "attachments": [{"content": "?"}]}, "base64"),
        ("a.json", {"body": "x", "attachments": [{"content": ""}] * 201}, "200 attachments"),
    ],
    ids=lambda value: str(value)[:20].encode("unicode_escape").decode(),
)
def test_bad_input_gets_one_message_that_names_the_cause(name, content, cause):
    assert cause in refusal(name, content)


def test_a_misspelled_encoding_is_named():
    assert "'cp9999'" in refusal("a.eml", "Subject: Hi\n\nHelp", encoding="cp9999")


def test_a_folder_is_read_in_order_past_its_clutter_and_faults(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "MAX_BYTES", 100)
    files = {"b.txt": "Two", "a.txt": "x" * 101, "old/c.txt": "Three", ".DS_Store": "x", ".git/HEAD": "x"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    large, *rest = read_tickets(tmp_path, ReadOptions())
    assert "Split it" in large.cause
    assert [(item.origin, item.ticket.body) for item in rest] == [("b.txt", "Two"), ("old/c.txt", "Three")]


def test_a_missing_file_or_an_empty_folder_is_not_silence(tmp_path):
    assert "cannot be read" in next(read_tickets(tmp_path / "gone.txt", ReadOptions())).cause
    assert "no files" in next(read_tickets(tmp_path, ReadOptions())).cause


def assert_storable(items):
    assert items
    for item in items:
        stored = item.ticket.model_dump_json() if isinstance(item, Incoming) else json.dumps(item.cause)
        assert "\\u0000" not in stored
        item.origin.encode()


NAMES = (
    "ticket tickets subject body description comments comment conversations source author type public "
    "conversation_parts attachments content name created_at notes note users ws id detail"
)
KEYS = st.sampled_from(NAMES.split())
LEAVES = (
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "a\0", "²", "<p>x</p>"])
)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner))
PIECES = [
    *(
        b"\n",
        b"\r",
        b",",
        b'"',
        b"{",
        b"\xff",
        b"\0",
        b"> ",
        b"body",
        b"Subject: =?x?b?",
        b"From: <",
        b"--a\n",
    ),
    *(b"Content-Type: multipart/mixed; boundary=a\n", b"Content-Type: message/rfc822\n", b"<a href>", b"<!["),
    *(b"Content-Type: text/html; charset=", b"Content-Disposition: attachment; filename*=", b"idna", b"&#"),
]


@given(st.dictionaries(KEYS, VALUES), st.booleans())
def test_no_shape_of_json_raises(record, with_body):
    assert_storable(parse("a.json", ({"body": "x"} if with_body else {}) | record, workspace_column="ws.id"))


@given(st.sampled_from(["a.eml", "a.csv", "a.json", "stdin"]), st.lists(st.sampled_from(PIECES), max_size=25))
def test_no_run_of_bytes_raises(name, pieces):
    assert_storable(parse(name, b"".join(pieces)))


@pytest.mark.parametrize(
    ("limit", "name", "content", "cause"),
    [
        ("records.MAX_VALUES", "a.json", [{}] * 30, "JSON values"),
        ("records.MAX_FIELDS", "a.json", {f"k{n}": n for n in range(30)}, "fields"),
        ("records.MAX_OBJECTS", "a.json", [{}] * 30, "objects"),
        ("records.MAX_CHARACTERS", "a.csv", "subject,body\n" + "a," * 60, "too much text"),
        ("incoming.MAX_ITEMS", "a.json", [{"body": "x"}] * 30, "tickets or rows"),
        ("incoming.MAX_ITEMS", "a.csv", 'subject,body\nA,"open\n' + "B,x\n" * 30, "tickets or rows"),
        ("incoming.MAX_ITEMS", "a.mbox", "From a Tue Feb 3 10:00\nSubject: A\n\nB\n" * 30, "tickets or rows"),
        ("records.MAX_CELLS", "a.csv", "subject,body\n" + "," * 30, "cells"),
        ("read.MAX_LINES", "a.csv", "subject,body" + "\n" * 30, "lines"),
    ],
    ids=range(9),
)
def test_a_file_past_a_limit_is_refused_whole(monkeypatch, limit, name, content, cause):
    monkeypatch.setattr(f"inbounds_desk.tickets.{limit}", 20)
    assert cause in refusal(name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "subject,body" + "".join(f",c{n}" for n in range(90)) + ("\nA,B" + ",ab" * 90) * 700),
        ("a.csv", "subject,body\nA,B\n" + ",,      \n" * 20_000),
        (
            "a.eml",
            "From: a@one.example\nContent-Type: message/rfc822\n\n" * 15
            + "Content-Type: image/png\n\n"
            + ("x" * 999 + "\n") * 500,
        ),
    ],
    ids=["wide", "blank", "nested"],
)
def test_an_odd_file_takes_memory_in_proportion_to_its_size(name, content):
    tracemalloc.start()
    try:
        first = next(read.parse_tickets(name, content.encode(), ReadOptions()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert isinstance(first, Incoming) and peak < 12 * len(content)


def test_a_flood_of_faults_is_counted_and_costs_no_good_ticket():
    *faults, good, rest = parse("a.json", [*[{}] * 150, {"body": "Help"}])
    assert (len(faults), good.ticket.body, rest.cause[:7]) == (100, "Help", "50 more")


@pytest.mark.parametrize("text", ["subject,body\nA,B", '{"body": "x"}', "%PDF- is all that the file holds"])
def test_a_paste_is_one_ticket_whatever_it_looks_like(text):
    ticket = read.parse_pasted(text, ReadOptions()).ticket
    assert (ticket.body, ticket.reference) == (text, None)
