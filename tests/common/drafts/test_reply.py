import pytest

from inbounds_common.drafts.draft import Draft, Flag
from inbounds_common.drafts.mentions import pieces
from inbounds_common.drafts.reply import as_html, as_plain, render

CODE = "if a < b:\n    print('```')\n\nend()"
STEPS = [
    "Open **Settings**,\nthen `Keys`.",
    {"text": "Run this:", "code": CODE, "language": "python"},
    "Done.",
]
REPLY = render(Draft(opening="Hi,", next_steps=STEPS, closing="See [the guide](https://a.example/g).\nBo"))


def test_steps_are_a_numbered_list_and_code_is_kept_exactly():
    assert as_plain(REPLY) == (
        f"Hi,\n\n1. Open Settings,\n   then Keys.\n\n2. Run this:\n\n{CODE}\n\n3. Done.\n\n"
        "See the guide (https://a.example/g).\nBo"
    )
    html = as_html(REPLY)
    assert html.count("<ol>") == 1 and html.count("<li>") == 3
    assert '<code class="language-python">if a &lt; b:\n    print(' in html
    assert '<a href="https://a.example/g">the guide</a>.<br' in html


@pytest.mark.parametrize(
    "text",
    ["<script>alert(1)</script>", "[a](javascript:alert(1))", "__init__.py and *.csv or *.tsv", "# of rows",
     "C:\\temp\\_x &amp; <your-key>", "> quoted", "42.", "a\n- - -\nb", "- " * 30 + "deep\nend",
     "1. One\n2. Two", "Total\n---"],
)  # fmt: skip
def test_text_stays_text(text):
    assert as_plain(text) == text
    assert not any(tag in as_html(text) for tag in ("<script", "<a", "<em", "<strong", "<h", "<your"))


def test_no_picture_is_loaded_and_a_language_cannot_bring_markup():
    step = {"text": "![x](https://a.example/p.png)", "code": "x", "language": '"><b>'}
    html = as_html(render(Draft(next_steps=[step])))
    assert "<img" not in html and "<pre><code>x" in html


def test_a_flag_stands_until_its_sentence_is_edited():
    assert all(piece in REPLY for piece in pieces(REPLY))
    flag = Flag(kind="promise", sentence="This month is on us.", reason="It promises money.")
    assert flag.stands_in("Hi.\r\nThis month is\r\non us.") and not flag.stands_in("Hi.")
    assert flag.model_copy(update={"sentence": ""}).stands_in("Hi.")
