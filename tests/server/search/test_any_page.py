"""The readers meet whatever a site or a folder holds."""

import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inbounds_server.search.passages import Unreadable, passages_of
from inbounds_server.search.readers.html import outline_of, read_html
from inbounds_server.search.readers.templates import without_templates

TAGS = "a p li ul h1 pre table tr td th sup sub svg main article nav script title blockquote div i meta"
ATTRIBUTES = (
    "",
    " href=/a",
    " hidden",
    " class=comments",
    " rowspan=9 colspan=9",
    ' id="',
    " role=main",
    "/",
)
PIECES = [
    *(f"<{tag}{attribute}>" for tag in TAGS.split() for attribute in ATTRIBUTES),
    *(f"</{tag}>" for tag in TAGS.split()),
    *("word ", "\n", "<", ">", "<!--", "-->", "&#", "&#x110000;", "```", "\x00", "\ud800"),
]
CONSTRUCTS = [
    "{% if %}",
    "{% endif %}",
    "{{",
    "}}",
    "{{< a >}}",
    "{{< /a >}}",
    "{%",
    "%}",
    "<Aa>",
    "</Aa>",
    "<Aa/>",
]
CONSTRUCTS += ["\n:::", "\n```", "{note}", "`", "\n", "|", "](", "\n.. a::", "a", " ", "{#", "<%"]


def pages(pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def read(html):
    with suppress(Unreadable):
        outline_of(html)
        return passages_of(read_html(html, str), "a", "https://x.example/a")
    return []


def steps(html):
    """Lines of Python run, which is a cost that does not depend on the machine."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        read(html)
    finally:
        sys.settrace(before)
    return count


@settings(max_examples=200, derandomize=True, deadline=None)
@given(pages(PIECES, 60))
def test_any_html_gives_text_that_can_be_stored_with_whole_blocks_of_code(html):
    for passage in read(html):
        assert passage.text.encode() and "\x00" not in passage.text
        assert passage.text.count("```") % 2 == 0


@settings(max_examples=40, derandomize=True, deadline=None)
@given(pages(PIECES, 4), pages(PIECES, 6), pages(PIECES, 4))
def test_the_cost_of_html_grows_no_faster_than_its_size(opening, repeated, closing):
    small, large = (steps(opening * n + repeated * n + closing * n) for n in (30, 120))
    assert large < 6 * small


@pytest.mark.parametrize("kind", ["markdown", "rst", "html"])
@settings(max_examples=100, derandomize=True, deadline=None)
@given(pages(CONSTRUCTS, 25))
def test_no_mix_of_constructs_lets_out_a_comment_before_it(kind, noise):
    assert "unsaid" not in without_templates(f"{{% comment %}}unsaid{{% endcomment %}}{noise}", kind)[0]
