import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inbounds_common.html import visible_text
from inbounds_common.html_tags import BadHtml

HEAD = "<table><tr><th>Plan<th>Format<th>Rows"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>One\n two<p>Three<br>four<div>a</div><div><br></div><div>b", "One two\n\nThree\nfour\n\na\n\nb"),
        (
            "Yes<blockquote>Is it?<blockquote>Old</blockquote></blockquote>Bye",
            "Yes\n> Is it?\n> > Old\n\nBye",
        ),
        ("<ul><li>One<li><p>Two</ul><pre>a\n  <b>b</b></pre>", "- One\n- Two\na\n  b"),
        (
            "<a href='https://x.example/?a=1&region=eu&amp;b'>it</a>.",
            "it <https://x.example/?a=1&region=eu&b>.",
        ),
        (
            "<a href=https://x.example/>https://x.example</a> <a href='javascript:x'>y</a>",
            "https://x.example y",
        ),
        (
            "<?xml a?><title>T</title><style>p{}</style><![if !mso]>A<!-- b -->&lt;<script>'<p>'</script>",
            "A<",
        ),
        ("a < b <img alt='Save icon' src='>'>c", "a < b Save icon c"),
        ("<del>$5</del> <s>$6</s><span style='text-decoration: line-through'>$7</span>$8", "$8"),
        (
            "10<sup>6</sup> 1<sup>st</sup> 2<sup>n+1</sup> H<sub>2</sub>O 10<sub>2</sub>",
            "10^6 1st 2^(n+1) H2O 10_2",
        ),
        (
            f"{HEAD}<tr><td rowspan=2>Free<td>CSV<td>9<tr><td>XML<td>5<tr><td>Pro<td colspan=2>Any",
            "Plan: Free; Format: CSV; Rows: 9\nPlan: Free; Format: XML; Rows: 5\nPlan: Pro; Format / Rows: Any",
        ),
        (
            "<table><tr><td rowspan=2><th colspan=2>Price<tr><th>Month<th>Year"
            "<tr><th colspan=3>Teams<tr><th>Pro<td>5<td>50",
            "Teams\nPro; Price Month: 5; Price Year: 50",
        ),
        ("<table><tr><th>From: <td>Ann<tr><th>To:<td>Bo</table>", "From: Ann\nTo: Bo"),
        ("<table><tr><td>Hello,<br>it failed.<td><table><tr><td>Ann<td>CEO", "Hello,\nit failed.\nAnn; CEO"),
    ],
)
def test_text_says_what_the_page_shows(html, text):
    assert visible_text(html) == text


@pytest.mark.parametrize(
    "how",
    [
        "hidden",
        "style='DISPLAY : none'",
        "style=visibility:hidden",
        "style='a:b;opacity:0.0'",
        "style=mso-hide:all",
    ],
)
def test_hidden_text_is_left_out_and_reported(how):
    hidden = []
    html = f"<p style='opacity:0.5;font-size:0'>Seen <span {how}><span>one</span>two</span>too"
    assert (visible_text(html, hidden), hidden) == ("Seen too", ["one", "two"])


def test_tags_that_are_left_open_take_no_more_memory_than_the_page():
    html = "".join(f"<p><font size={n}>word" for n in range(3000))
    tracemalloc.start()
    words = visible_text(html).split()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(words), peak < 100 * len(html)) == (3000, True)


@pytest.mark.parametrize(
    "html",
    ["<b>" * 200_001, f"<table><tr>{('<td rowspan=0>' + 'x' * 300) * 50}{'<tr><td>a' * 2000}"],
    ids=len,
)
def test_html_past_a_limit_is_refused(html):
    with pytest.raises(BadHtml):
        visible_text(html)


TAGS = "table tr td th pre h1 h2 a sup sub p li blockquote main title s br div".split()  # noqa: SIM905
PIECES = [
    form.format(tag) for tag in TAGS for form in ("<{}>", "</{}>", "<{} role=main colspan=0 rowspan=2>")
]


@given(st.lists(st.sampled_from([*PIECES, "x", "&#" + "9" * 5000, "<", "<!", "='"]), max_size=30))
@settings(max_examples=200, derandomize=True)
def test_no_order_of_tags_loses_the_text_before_them(pieces):
    assert visible_text("First " + "".join(pieces)).startswith("First")
