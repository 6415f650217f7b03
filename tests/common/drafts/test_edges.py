"""Edges of the draft checks that mutation showed no other test to hold."""

import pytest

from inbounds_common.drafts.checks import CheckedDraft, check_draft
from inbounds_common.drafts.draft import Draft, Flag
from inbounds_common.drafts.evidence import Evidence, Grounds, Passage, contains, passages, staff_texts
from inbounds_common.drafts.settings import DraftSettings

NOTE = "one two three four five six seven"
ARTICLE = "Ask the owner for the editor role. Note: a:b."
HIT = {"title": "Roles", "url": "https://help.example.com/roles", "text": ARTICLE, "audience": "customer"}


def notice(name):
    return {"name": name, "impact": "minor", "status": "open", "url": f"https://status.example.com/{name}"}


RESULTS = {
    "job": ("read_job_status", {"job_id": "J-1", "steps": [{"name": "load"}], "tags": [], "at": {"try": 2}}),
    "docs": ("search_docs", {"results": [HIT]}),
    "status": (
        "read_service_status",
        {"incidents": [notice("a")], "maintenance": [notice("b")], "around": {"incidents": [notice("c")]}},
    ),
    "command": ("run_command", {"output": f"3 rows. evil.com {NOTE}"}),
}
JOB, DOCS = ("It ran.", "job", "J-1"), ("Ask the owner.", "docs", "Ask the owner")
COMPUTED = ("It has 3 rows.", "command", "3 rows")


def grounds_of(notes=(), attachments=()):
    evidence = {
        id: Evidence(id=id, tool=tool, arguments={"command": "echo"}, observed_at="", data=data)
        for id, (tool, data) in RESULTS.items()
    }
    return Grounds(evidence, "Help.", "Help.", notes, attached_texts=dict(attachments))


def problems(*claims, ticket=None, **fields):
    written = [dict(zip(("text", "evidence", "quote"), claim, strict=True)) for claim in claims]
    verdict = check_draft(Draft(claims=written, **fields), grounds_of(**ticket or {}), DraftSettings())
    return [] if isinstance(verdict, CheckedDraft) else verdict


def test_blank_parts_leave_no_gaps():
    draft = check_draft(Draft(questions=[" ", "Which job?"]), grounds_of(), DraftSettings())
    assert draft.reply == "Which job?"


def test_a_command_cannot_launder_a_domain_or_staff_only_text():
    assert problems(COMPUTED) == []
    assert "evil.com is not known" in problems(COMPUTED, closing="See evil.com")[0]
    assert "staff-only" in problems(COMPUTED, closing=NOTE, ticket={"notes": [NOTE]})[0]


def test_seven_words_of_a_note_are_a_copy_unless_the_docs_have_them_too():
    ticket = {"notes": [NOTE, ARTICLE]}
    assert "staff-only" in problems(JOB, closing=NOTE, ticket=ticket)[0]
    assert problems(JOB, closing=NOTE.partition(" ")[2], ticket=ticket) == []
    assert problems(JOB, closing=ARTICLE, ticket=ticket) == []
    assert staff_texts(grounds_of()) == []


def test_an_attachment_vouches_for_an_id_only_once_a_command_is_cited():
    ticket = {"attachments": {"a.csv": "row\n" * 9000 + "J-5\n" + "row\n" * 9000}}
    assert problems(JOB, COMPUTED, closing="About J-5.", ticket=ticket) == []
    assert "J-5 is in neither" in problems(JOB, closing="About J-5.", ticket=ticket)[0]


def test_a_claim_from_the_docs_may_name_a_cited_job_and_a_problem_names_its_claim():
    about_the_job = ("For J-1, ask the owner.", *DOCS[1:])
    assert problems(JOB, about_the_job) == []
    assert problems(about_the_job)[-1].startswith("Claim 1 names J-1")


def test_the_host_of_a_page_that_was_found_may_be_named():
    assert (
        problems(JOB, closing="See help.example.com") == [] != problems(JOB, closing="See wiki.example.org")
    )


@pytest.mark.parametrize("name", "abc")
def test_each_notice_is_a_record_with_a_link_of_its_own(name):
    claim = ("There is a notice.", "status", f"name: {name}, status: open")
    assert problems(claim, closing=notice(name)["url"]) == []
    assert problems(claim, closing=notice("d")["url"])


@pytest.mark.parametrize("evidence, quote", [("job", "name: load, tags: []"), ("docs", "a:b")])
def test_nested_fields_and_text_with_a_colon_can_be_quoted(evidence, quote):
    assert problems(("So it is.", evidence, quote)) == []


def test_only_a_letter_at_the_edge_of_a_quotation_needs_a_word_to_end_there():
    assert contains("a(b)c", "(b)")
    assert not contains("AJ-4", "J-4") and not contains("J-42", "J-4")


def test_a_records_fields_read_as_one_flat_list():
    [record] = passages(grounds_of().evidence["job"])
    assert record.text == "job_id: J-1, name: load, tags: [], try: 2"


def test_only_a_records_fields_may_be_quoted_out_of_order():
    text, quote = "viewer: no, editor: yes, owner: yes", "owner: yes, viewer: no"
    assert Passage(text, record={"viewer": "no"}).holds(quote) and not Passage(text).holds(quote)


def test_a_reply_may_reach_its_limits_but_not_pass_them_or_be_empty():
    assert "is empty" in problems(opening=" ")[0]
    steps = {"next_steps": ["a " * 994 + "a"] * 10}  # 19,930 characters once they are numbered
    assert problems(**steps, closing="b" * 68) == []
    assert "20,000 characters" in problems(**steps, closing="b" * 69)[0]


@pytest.mark.parametrize("address", ["https://evil.net/{}", "evil{}.com", "+49 30 1234 5{:03},"])
def test_each_kind_of_address_counts_towards_the_limit(address):
    def said(count):
        addresses = [address.format(n) for n in range(count)]
        return problems(opening=" ".join(addresses[:50]), closing=" ".join(addresses[50:]))

    assert len(said(100)) == 100 and "more than 100" in said(101)[0]


@pytest.mark.parametrize(
    ("kind", "sentence", "upheld", "support"),
    [
        ("unsupported", "It ran.", [0], "unsupported"),
        ("promise", "It ran.", [0], "unchecked"),
        ("unsupported", "Another.", [0], "supported"),
        ("unsupported", "", [0], "supported"),
        ("unsupported", "", [1], "unchecked"),
    ],
)
def test_a_claim_is_supported_only_if_a_judge_upholds_it_and_no_flag_stands_in_it(
    kind, sentence, upheld, support
):
    draft = Draft(claims=[dict(zip(("text", "evidence", "quote"), JOB, strict=True))])
    checked = check_draft(draft, grounds_of(), DraftSettings()).with_flags([], upheld)
    [claim] = checked.with_flags([Flag(kind=kind, sentence=sentence, reason="No.")]).claims
    assert (claim.support, claim.doubt) == (support, "No." if support == "unsupported" else None)


@pytest.mark.parametrize(
    ("passage", "quote"),
    [
        (Passage(ARTICLE), "… the editor role"),
        (Passage(ARTICLE), "Ask the owner … a:b"),
        (Passage("indicator: minor", is_list=True), '{"indicator":"minor"}'),
        (Passage("note: see a,b:c", record={"note": "see a,b:c"}), "see a,b:c"),
    ],
)
def test_a_quotation_may_begin_with_an_ellipsis_be_json_or_only_look_like_it(passage, quote):
    assert passage.holds(quote)


def test_an_empty_search_stands_for_all_searches_and_only_searches():
    def search(query, *hits):
        return Evidence(
            id=query, tool="", arguments={"query": query}, observed_at="", data={"results": [*hits]}
        )

    job = {"job": grounds_of().evidence["job"]}
    grounds = Grounds({**job, "roles": search("roles", HIT), "gifts": search("gifts")})
    assert grounds.source("gifts").data["text"] == "“roles” found: Roles\n“gifts” found: nothing"
    assert Grounds(job).source("searches") is None


def test_a_long_attachment_is_cut_into_parts_that_split_no_quotation():
    def parts(text):
        return passages(Grounds({}, attached_texts={"a": text}).source("a"))

    quote = "word " * 399 + "last"
    assert any(part.holds(quote) for part in parts(f"{'x' * 11_998} {quote} {'x' * 9000}"))
    assert [len(parts("x" * size)) for size in (14_000, 14_001)] == [1, 2]


def test_names_are_looked_for_in_the_whole_of_a_short_file_and_both_ends_of_a_long_one():
    def words(text):
        return Grounds({}, attached_texts={"a": text}).customers_words

    assert words("a" * 40_000) == "\n" + "a" * 40_000
    assert words("a" * 20_000 + "b" + "c" * 20_000) == f"\n{'a' * 20_000}\n{'c' * 20_000}"
