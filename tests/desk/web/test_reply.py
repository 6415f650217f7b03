import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.view import CONTEXT, excerpt
from inbounds_desk.web.rendering import changes, parts_of


def claim(quote="", passage="", text="A claim.", title=None):
    return CheckedClaim(text=text, evidence="E1", quote=quote, passage=passage, observed_at="", title=title)


def shown(quote, passage, title=None):
    return "".join(
        f"[{text}]" if quoted else text for text, quoted in excerpt(claim(quote, passage, title=title))
    )


@pytest.mark.parametrize(
    ("quote", "expected"),
    [
        ("needs the editor role", ("It ", "needs  the\n**Editor** role", ".")),
        ('"status": "failed"', ("job_id: J-1, ", "status: failed", ", kind: x")),
        ("J-4", ("J-42 and ", "J-4", " differ")),
        ("НУЖНА РОЛЬ", ("Для экспорта ", "нужна «роль", "»")),
        ("需要 编辑者,", ("导出", "需要编辑者", "，请检查")),
        ("strasse", ("ﬁne ", "Straße", "")),
        ("йод", ("это ", "и\u0306од", ".")),
    ],
)
def test_a_quotation_is_marked_as_the_source_wrote_it(quote, expected):
    assert shown(quote, "".join(expected)) == "{}[{}]{}".format(*expected)


@pytest.mark.parametrize(
    "quote", ["c: 3, a: 1", '{"a":1,"c":3}', '"jobs": [{"a": 1, "c": 3}]', "a: 1, a: 1, c: 3"]
)
def test_fields_quoted_apart_or_as_json_are_each_marked(quote):
    assert shown(quote, "a: 1, b: 2, c: 3") == "[a: 1], b: 2, [c: 3]"


def test_a_long_passage_is_cut_around_the_quotation():
    found = shown("the needle", "word " * 500 + "the needle" + " word" * 500)
    assert re.fullmatch(r"…(word )+\[the needle\]( word)+…", found)
    assert len(found) < 2 * CONTEXT + 20


def test_the_title_is_left_out_unless_it_is_what_was_quoted():
    assert shown("Owners", "Roles\n\nOwners pay.", title="Roles") == "[Owners] pay."
    assert shown("Roles", "Roles\n\nOwners pay.", title="Roles") == "[Roles]\n\nOwners pay."


def test_a_quotation_that_cannot_be_placed_is_shown_alone():
    assert shown("other words", "A passage.") == "[other words]"


def paired(reply, draft, *claims):
    """Each part's text, with a claim in brackets and a person's words in braces."""

    def text_of(part):
        text = Markup(re.sub(r'<span class="unchecked">(.*?)</span>', r"{\1}", part.html)).striptags()
        return f"[{text}]" if part.claim else text

    return list(map(text_of, parts_of(reply, draft, [claim(text=text) for text in claims])))


def test_a_step_keeps_its_number_and_its_code_and_a_claim_inside_code_is_none():
    draft = "Try:\n\n1. Sign in.\n2. Run this.\n\n   ```sh\n   echo '<b>'\n\n   It failed.\n   ```\n3. Wait."
    before, step, after = parts_of(draft, draft, [claim(text="Run this."), claim(text="It failed.")])
    assert (before.claim, step.claim.text, after.claim) == (None, "Run this.", None)
    assert (step.html.startswith('<ol start="2">'), after.html.startswith('<ol start="3">')) == (True, True)
    assert re.search(r"<pre>.*&lt;b&gt;.*It failed.*</pre>", step.html, re.DOTALL)


def test_a_claim_is_not_mistaken_for_the_same_words_inside_the_greeting():
    draft = "You wrote: It failed.\n\nIt failed. It failed.\n\nBye"
    expected = ["You wrote: It failed.", "[It failed.]", "[It failed.]", "Bye"]
    assert paired(draft, draft, "It failed.", "It failed.") == expected


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("Hi.\nIt is not due. J-4 failed.", ["Hi.", "[It is not due.]", "[J-4 failed.]"]),
        (
            "Hi.\nJ-4 failed. We pay. It is not due.",
            ["Hi.", "[J-4 failed.]", "{We pay.}", "[It is not due.]"],
        ),
        ("Hi.\nJ-4 failed. It is due.", ["Hi.", "[J-4 failed.]", "{It is due.}"]),
        ("Hi.\nNo sign that J-4 failed.", ["Hi. {No sign that J-4 failed.}"]),
        ("J-4 failed twice.", ["{J-4 failed twice.}"]),
    ],
)
def test_after_an_edit_only_whole_claims_keep_their_quotations(edit, expected):
    assert paired(edit, "Hi.\nJ-4 failed. It is not due.", "J-4 failed", "It is not due.") == expected


def test_changes_are_by_word_and_in_chinese_by_character():
    assert list(changes("an old word", "an older word"))[1:3] == [("del", "old"), ("ins", "older")]
    assert list(changes("您好", "你好")) == [("del", "您"), ("ins", "你"), ("same", "好")]


@given(st.text("ab ё导\n."), st.text("ab ё导\n."))
def test_changes_lose_nothing_of_either_text(draft, edit):
    found = list(changes(draft, edit))
    assert "".join(text for kind, text in found if kind != "ins") == draft
    assert "".join(text for kind, text in found if kind != "del") == edit
