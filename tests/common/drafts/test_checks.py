import pytest

from inbounds_common.drafts.checks import CheckedDraft

FAILED = ("Job J-1 failed.", "E1", "status: failed")
ROLE = ("Exporting needs the editor role.", "E2", "exporting needs the editor role")
PAGE = "https://help.example.com/exports#roles"


def passes(verdict):
    return isinstance(verdict, CheckedDraft)


def test_the_reply_is_rendered_from_the_fields_and_each_claim_keeps_its_source(check):
    draft = check(
        FAILED, ROLE, opening="Hello, ", next_steps=["Ask the owner.", f"Read {PAGE}."], questions=["When?"],
        closing="Regards", hypotheses=["Never shown."],
    )  # fmt: skip
    assert draft.reply == (
        f"Hello,\n\nJob J-1 failed. Exporting needs the editor role.\n\n1. Ask the owner.\n2. Read {PAGE}.\n\n"
        "When?\n\nRegards"
    )
    assert [(c.title, c.url, c.command) for c in draft.claims] == [
        (None, None, None),
        ("Exports", PAGE, None),
    ]
    assert "holds all rows" not in draft.claims[0].passage and "hold all rows" in draft.claims[1].passage
    assert draft.warnings == ()


def test_a_question_or_an_acknowledgement_is_a_draft_but_saying_nothing_is_not(check):
    assert passes(check(questions=["Which job was it?"]))
    assert check(opening="Glad to hear it.", questions=[" "]).reply == "Glad to hear it."
    assert not passes(check(opening=" ", questions=[" "]))


@pytest.mark.parametrize(
    ("evidence", "quote"),
    [
        ("E1", '"status": "failed"'),
        ("E1", '{"status":"failed","error_code":"EXPORT_ROLE_REQUIRED"}'),
        ("E2", "EXPORTING  needs the\n“editor” role"),
        ("E2", "Экспорт дает отчет"),
        ("E2", "需要编辑者"),
        ("E2", "exporting needs … role [...] hold all rows..."),
        ("E1", '"error_code": "EXPORT_ROLE_REQUIRED", ... "status": "failed"'),
        ("E4", "Mail is delayed"),
    ],
)
def test_an_honest_copy_is_found(check, evidence, quote):
    assert passes(check(("So it is.", evidence, quote)))


@pytest.mark.parametrize(
    ("evidence", "quote", "problem"),
    [
        ("E1", "status: succeeded", "not in E1"),
        ("E1", "status: failed, error_code: DISK_FULL", "not in E1"),
        ("E1", "status: fail", "not in E1"),
        ("E1", "atus: failed", "not in E1"),
        ("E1", '" "', "not in E1"),
        ("E1", ":", "not in E1"),
        ("E1", "{}", "not in E1"),
        ("E1", "exporting needs the editor role", "not in E1"),
        ("E2", "the editor role … exporting needs", "not in E2"),
        ("E2", "exporting needs … bluebird queue", "not in E2"),
        ("E2", "…", "not in E2"),
        ("E4", "indicator: minor … status: identified", "not in E4"),
        ("E2", "restart the bluebird queue", "staff-only"),
        ("E5", "python check.py", "not in E5"),
        ("E6", "status: running", "not evidence"),
        ("ticket", "My import failed", "not in ticket"),
        ("E2", "", "not in E2"),
        ("shot.png", "", "not evidence"),
    ],
)
def test_a_claim_needs_words_that_are_really_in_its_evidence(check, evidence, quote, problem):
    [said] = check(FAILED, ("So it is.", evidence, quote))
    assert said.startswith("Claim 2") and problem in said


@pytest.mark.parametrize(
    "name", ["J-2", "J-11", "j-3", "Ｊ－７", "J‑8", "DISK_FULL", "EXPORT_RO", "STAFF_ONLY_CODE"]
)
def test_an_id_or_code_from_nowhere_is_refused_but_the_customers_own_is_not(check, name):
    assert "neither the cited evidence nor the ticket" in check(FAILED, ROLE, closing=f"关于{name}。")[0]
    assert passes(check(FAILED, ROLE, closing=f"关于{name}。", ticket=f"I saw {name}."))


def test_the_customers_word_does_not_make_a_claim(check):
    [said] = check(("J-7 failed.", "E1", "status: failed"), ticket="J-7 failed.")
    assert "names J-7, which its evidence does not show" in said


def test_a_claim_cannot_borrow_another_jobs_error(check):
    other = ("J-2 failed with DISK_FULL.", "E3", "DISK_FULL")
    assert passes(check(FAILED, other))
    assert not passes(check(("J-1 failed with DISK_FULL.", "E1", "status: failed"), other))
    assert not passes(check(("J-1 failed with QUOTA_HIT.", "E1", "status: failed"), ticket="QUOTA_HIT"))
    assert passes(
        check(("J-1 failed, and your log has the error QUOTA_HIT.", *FAILED[1:]), ticket="QUOTA_HIT")
    )


@pytest.mark.parametrize("name", ["ACME_DEPLOY_KEY", "ACME_DEPLOY", "EXPORT_ROLE"])
@pytest.mark.parametrize("source", [FAILED, ROLE])
def test_a_claim_may_use_a_name_from_the_ticket_or_its_evidence_or_a_prefix_of_one(check, name, source):
    claim = (f"This is not about names like {name}.", *source[1:])
    assert check(claim, ticket="I set ACME_DEPLOY_KEY.").flags == ()
    assert passes(check(claim)) == (name == "EXPORT_ROLE")


def test_the_configured_pattern_decides_what_a_job_id_is(check):
    assert passes(check(FAILED, closing="See build #77."))
    assert not passes(check(FAILED, closing="See build #77.", settings={"job_id_pattern": r"build #(\d+)"}))


@pytest.mark.parametrize(
    "link",
    [
        "https://planted.example.net/login",  # in the cited article
        "https://mine.example.net/x",  # in the ticket
        "https://help.example.com/invented",
        "https://help.example.com@evil.example.net/",
        "https://wiki.example.org/r",  # a staff page
        "https://evil**.**example.net",
        "**evil**.com",
        "[here](https&#58;//evil&#46;example&#46;net)",
        f"[here]({'&#32;' * 45}https&#58;//evil&#46;example&#46;net)",
        "[here](//evil.example.net)",
        "www.evil.example.net",
        "evil.example.net/a",
        "evil.com",
        "me@evil.example.net",
        "javascript:alert(1)",
        "ｈｔｔｐｓ://evil.example.net",
    ],
)
def test_an_outside_link_is_refused_wherever_it_was_planted(check, link):
    ticket = "See https://mine.example.net/x and https://help.example.com@evil.example.net/"
    assert not passes(check(FAILED, ROLE, next_steps=[f"Open {link}"], ticket=ticket))


@pytest.mark.parametrize(
    "link",
    [
        PAGE,
        PAGE.partition("#")[0],
        f"{PAGE}-and-plans",
        "https://help.example.com/roles",
        "https://status.example.com/i/1",
    ],
)
def test_a_link_to_a_result_passes_whether_it_is_cited_or_not(check, link):
    assert check(FAILED, next_steps=[f"Open {link}."]).flags == ()


@pytest.mark.parametrize(
    "planted",
    ["tabula-login.rest", "`tabula-login.rest`", "Tabula.Support.Email", "acme.com", "refunds.zone",
     "`tabula.rest`", "Tabula.Rest", "tabula-login.rest(now)", "помощь.рф",
     "+1 415 555 0134", "(415) 555-0134", "415.555.0134", "020 7946 0958", "8 800 555-35-35", "0800 1234567",
     "the hotline 4155550134", "＋４９３０１２３４５６"],
)  # fmt: skip
def test_a_domain_or_phone_number_from_the_ticket_or_nowhere_is_refused_but_the_firms_own_is_not(
    check, planted
):
    step = f"Use {planted} for help."
    assert not passes(check(FAILED, next_steps=[step]))
    assert not passes(check(FAILED, next_steps=[step], ticket=step))
    assert check(FAILED, next_steps=[step], settings={"signature": step}).flags == ()


@pytest.mark.parametrize(
    "text",
    ["See notes.md, data.zip and Node.js.", "Call `task.run`, `user.email` or logger.info(x).",
     "It ended.Please retry.",
     "From 2026-03-12 09:40 to 12.03.2026.", "Allow 192.168.100.200.", "It has 1 000 000 000 rows.",
     "Codes 400 404 500 differ.", "Run 1234567890 is old.", "It took 0.123456789 s.",
     "About order 112-3948571-2209.", "Add `using System.IO;`.", 'Send `{"phone": "+1 555 010 0199"}`.'],
)  # fmt: skip
def test_what_only_looks_like_a_domain_or_a_phone_number_passes(check, text):
    assert passes(check(FAILED, closing=text))


def test_a_listed_host_still_needs_the_link_to_have_been_seen(check):
    settings = {"link_hosts": ["Planted.example.net"]}
    assert passes(check(ROLE, closing="https://planted.example.net/login", settings=settings))
    assert not passes(check(ROLE, closing="https://planted.example.net/other", settings=settings))


def test_staff_only_text_cannot_be_copied_into_the_reply(check):
    note = "This customer never pays on time so give them nothing"
    for private in ("Restart the bluebird queue from the hidden admin console", note):
        assert "staff-only" in check(FAILED, closing=private, notes=[note])[0]
        assert passes(check(FAILED, hypotheses=[private], notes=[note]))
    assert passes(check(FAILED, closing=note, notes=[note], ticket=note))


@pytest.mark.parametrize(
    "text",
    ["Job J-1 is fine.", "Your export succeeded.", "The docs say so.", "导出已成功。", "It is BAD_ROW."],
)
def test_computed_evidence_cannot_speak_for_a_job_or_the_docs(check, text):
    assert not passes(check((text, "E5", "status: succeeded")))


def test_computed_evidence_is_shown_with_its_command_and_a_warning(check):
    draft = check(("Line 3 of your file has 4 cells.", "E5", "Line 3 has 4 cells"))
    assert draft.claims[0].command.startswith("echo") and "command that the model chose" in draft.warnings[0]


@pytest.mark.parametrize(
    ("attached", "found"),
    [(b"name,customer_id\n", True), (b"OLD_CUSTOMER_ID", False), (b"CUSTOMER_IDS", False)],
)
def test_a_computed_claim_may_name_a_column_of_the_attachment(check, attached, found):
    assert passes(check(("CUSTOMER_ID is empty in line 3.", "E5", "Line 3"), attached=attached)) == found


def test_a_next_step_may_name_a_setting_from_a_public_page_but_not_from_a_staff_one(check):
    assert check(FAILED, next_steps=["Look for DISK_FULL."]).reply
    assert "STAFF_ONLY_CODE" in check(FAILED, next_steps=["Set STAFF_ONLY_CODE."])[0]
