import io
import tracemalloc
import zipfile
import zlib

from inbounds_desk.tickets import records
from tests.support.ticket_files import only, outlook_message, parse, refusal, workbook

ROWS = [
    ["Open tickets"],
    [],
    ["ID", "Subject", "Description", "ws"],
    [7, "Сбой", 'Two\n"lines"', 370326104793.0],
]


def test_a_workbook_reads_as_its_csv_would():
    item = only("a.xlsx", workbook(Tickets=ROWS), workspace_column="ws")
    assert (item.origin, item.workspace, item.ticket.reference) == ("a.xlsx row 4", "370326104793", "7")
    assert (item.ticket.subject, item.ticket.body, item.ticket.warnings) == ("Сбой", 'Two\n"lines"', ())


def test_every_sheet_is_read_or_named():
    items = parse("a.xlsx", workbook(Totals=[["Open", 2]], May=ROWS, June=ROWS, Blank=[]))
    assert [item.origin for item in items] == ["a.xlsx sheet May row 4", "a.xlsx sheet June row 4"]
    assert items[0].ticket.warnings == ("These sheets of its workbook were not read: Totals.",)


def test_an_id_too_long_for_excel_binds_nobody():
    assert "rounded" in refusal("a.xlsx", workbook(A=[["body", "ws"], ["Hi", 10**17]]), workspace_column="ws")


def test_a_workbook_that_is_larger_than_it_looks_is_refused(monkeypatch):
    monkeypatch.setattr(records, "MAX_CELLS", 1000)
    assert "cells, or too much text" in refusal("a.xlsx", workbook(A=[{"XFD": "far"}]))
    monkeypatch.setattr(records, "MAX_TAGS", 300)
    assert len(parse("a.xlsx", workbook(A=[["body"], *[["Hi"]] * 200]))) == 200
    assert "cells in one row" in refusal("a.xlsx", workbook(A=[["body"], ["Hi"] * 200]))
    monkeypatch.setattr(records, "MAX_UNPACKED", 1000)
    assert "unpacks to over" in refusal("a.xlsx", workbook(A=ROWS))


def test_a_part_that_understates_its_size_is_not_unpacked_further():
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
        with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
            archive.writestr("xl/workbook.xml", bytes(5_000_000))
            [member] = archive.infolist()
            member.file_size, member.CRC = 10, zlib.crc32(bytes(10))
        parse("a.xlsx", workbook(A=ROWS))  # so that imports are not counted
        tracemalloc.start()
        cause = refusal("a.xlsx", content.getvalue())
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert "damaged workbook" in cause and peak < 1_000_000


def test_an_outlook_message_reads_as_its_mail_would():
    properties = {0x37: "RE: Сбой", 0xC1A: "Ann Lee", 0xC1F: "ann@one.example", 0x1A: "IPM.Note"}
    properties[0x1000] = "Still failing\r\n\r\nFrom: Help\r\nSent: Monday\r\nSubject: Сбой\r\n\r\nTry again"
    ticket = only("a.msg", outlook_message(properties)).ticket
    assert (ticket.subject, ticket.body, ticket.automatic) == ("RE: Сбой", "Still failing", False)
    assert (ticket.sender_name, ticket.sender_address) == ("Ann Lee", "ann@one.example")
    assert only("a.msg", outlook_message(properties | {0x1A: "REPORT.IPM.Note.NDR"})).ticket.automatic
    assert "no text" in only("a.msg", outlook_message({0x37: "Hi"})).ticket.warnings[0]
