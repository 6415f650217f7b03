import pytest

from tests.support.documents import docx, paragraph, pdf


def test_a_pdf_is_found_by_its_page(library):
    manual = pdf("Welcome. Keep your key confidential at all times.", "Hold the button\nto reset it.")
    library.add("help", {"user-guide.pdf": manual}, url="https://x.example")
    library.sync()
    [result] = library.search("reset")["results"]
    assert (result["title"], result["text"]) == ("user guide", "Hold the button to reset it.")
    assert result["url"] == "https://x.example/user-guide.pdf#page=2"


def test_a_word_file_keeps_its_headings_and_tables_and_not_what_word_hides(library):
    rows = "".join(
        f"<w:tr>{''.join(f'<w:tc>{paragraph(cell)}</w:tc>' for cell in row)}</w:tr>"
        for row in (("Plan", "Rows"), ("Free", "10"))
    )
    body = paragraph("Guide", "Heading1") + paragraph("Limits", "Heading2") + f"<w:tbl>{rows}</w:tbl>"
    hidden = paragraph("unsaid", run="<w:vanish/>") + f"<w:del>{paragraph('unsaid')}</w:del>"
    library.add("help", {"a.docx": docx(body + hidden), "~$a.docx": "Word's lock file"})
    assert library.sync().sources[0].skipped == ()
    [result] = library.search("free")["results"]
    assert (result["title"], result["section"], result["text"]) == ("Guide", "Limits", "Plan: Free; Rows: 10")


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.pdf", lambda: b"%PDF-1.4 cut short", "damaged"),
        ("a.pdf", lambda: pdf("merger", password="x"), "password"),
        ("a.pdf", lambda: pdf(""), "only pictures"),
        ("a.pdf", lambda: pdf("merger" * 1_000_000), "too large"),
        ("a.pdf", lambda: pdf("Internal use only\nmerger"), "source for staff"),
        ("a.docx", lambda: b"merger", "damaged"),
        ("a.docx", lambda: docx(paragraph("merger"), header1=paragraph("Confidential")), "source for staff"),
    ],
)
def test_a_manual_that_cannot_be_given_to_customers_is_named(library, name, make, cause):
    library.add("help", {name: make(), "b.md": "merger"})
    [skipped] = library.sync().sources[0].skipped
    assert cause in skipped.reason
    assert library.found("merger") == ["b.md"]
