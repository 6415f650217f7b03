import pytest

from inbounds_desk.tickets.incoming import Incoming
from tests.support.needs import shared_data
from tests.support.ticket_files import only, parse, refusal

CLEAN = 'id,subject,body,ws\n1,Экспорт,"Failed\n""again""",acme\n2,Login,No,globex\n'
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Open tickets,,,\n,,,\n" + CLEAN,
    "comments": "# Exported: today\n" + CLEAN,
    "empty rows": CLEAN.replace("acme\n", "acme\n,,,\n\n") + "\n\n",
    "spaces": CLEAN.replace(",", ", "),
    "other names": CLEAN.replace("id,subject,body,ws", "Ticket ID,Тема,DESCRIPTION, WS "),
    "joined exports": CLEAN.replace("acme\n", "acme\nid,subject,body,ws\n"),
    "fenced": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("name", ["a.CSV", "stdin"])
def test_the_way_a_table_was_saved_does_not_change_its_tickets(name, content):
    items = parse(name, content, workspace_column="ws")
    assert [(i.ticket.reference, i.ticket.subject, i.ticket.body, i.workspace) for i in items] == [
        ("1", "Экспорт", 'Failed\n"again"', "acme"),
        ("2", "Login", "No", "globex"),
    ]


def test_rows_are_numbered_as_the_spreadsheet_shows_them():
    assert [item.origin for item in parse("a.csv", SAVED["title"])] == ["a.csv row 4", "a.csv row 5"]


def test_a_legacy_encoding_is_asked_for_and_not_guessed():
    assert "--encoding" in refusal("a.csv", CLEAN.encode("cp1251"))
    for content in (CLEAN.encode("cp1251"), CLEAN.encode("utf-8-sig")):
        assert parse("a.csv", content, encoding="cp1251")[0].ticket.subject == "Экспорт"


@pytest.mark.parametrize("name", ["a.csv", "stdin"])
def test_a_table_with_no_body_column_says_so(name):
    content = "Id,Subject,Problem\n1,Export,It failed\n"
    assert "no body column. Its columns are: Id, Subject, Problem" in refusal(name, content)
    assert only(name, content, body_column="problem").ticket.body == "It failed"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('1,"Never closed,acme', "quotation mark"),
        ("1,Move me to,globex,acme", "4 cells under 3 columns"),
        ("1,,acme", "body is empty"),
        ("1,Hello,3.70296E+11", "rounded"),
    ],
)
def test_a_bad_row_neither_binds_nor_swallows_the_next(row, cause):
    bad, *good = parse("a.csv", f'id,body,ws\n{row}\n2,Two,globex\n3,"Three",acme\n', workspace_column="ws")
    assert bad.origin == "a.csv row 2"
    assert cause in bad.cause
    assert [(item.ticket.body, item.workspace) for item in good] == [("Two", "globex"), ("Three", "acme")]


def test_a_cell_that_opens_with_a_quoted_word_is_read():
    assert only("a.tsv", 'id\tbody\n1\t"Export" fails\n').ticket.body == "Export fails"


def test_a_long_pasted_log_fits_in_a_cell():
    assert len(only("a.csv", "id,body\n1," + "x" * 200_000).ticket.body) == 200_000


def test_a_notes_column_is_staff_only():
    ticket = only("a.csv", "Body,Internal notes\nHelp,Owes us money\n").ticket
    assert (ticket.customer_text, ticket.notes) == ("Help", ("Owes us money",))


@pytest.mark.parametrize(("header", "cause"), [("body,team", "no column"), ("body,ws,ws", "several columns")])
def test_an_unclear_workspace_column_is_not_passed_over(header, cause):
    assert cause in refusal("a.csv", f"{header}\nHelp,acme\n", workspace_column="ws")


def test_a_real_warehouse_table_gives_every_ticket():
    items = parse("a.csv", shared_data("tickets/zendesk-warehouse/ticket_data.csv").read_bytes(), solved=True)
    assert [type(item) for item in items] == [Incoming] * 10
    assert (items[0].ticket.reference, items[0].organization) == ("1595", "370295712714")
