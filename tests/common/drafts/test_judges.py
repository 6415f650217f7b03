"""The judges, and the repair that a refused draft goes back for."""

import json
from dataclasses import replace

import pytest

from inbounds.api import Ticket, call, open_runtime
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import Evidence, Grounds
from inbounds_common.drafts.review import Reviewer
from inbounds_common.drafts.settings import DraftSettings
from tests.support import needs
from tests.support.claude import HANG, KEY, ClaudeApi, error, text, use
from tests.support.firm import make_firm
from tests.support.runtime import DRAFT, HAND_OFF, JOB_CLAIM, READ_JOB, scripted_runtime

pytestmark = pytest.mark.anyio

PAGE = {
    "title": "Roles",
    "url": "roles.md",
    "text": "Exporting needs the editor role.",
    "audience": "customer",
}
RESULTS = {"E1": {"job_id": "J-1", "status": "failed", "kind": "export"}, "E2": {"results": [PAGE]}}
GROUNDS = Grounds(
    {id: Evidence(id=id, tool="", arguments={}, observed_at="", data=data) for id, data in RESULTS.items()},
    "Help.",
    staff_notes=["They never pay."],
)
WRONG = call("submit_draft", claims=[JOB_CLAIM | {"text": "Your export worked."}])


def draft_of(*texts, **fields):
    return Draft(
        claims=[JOB_CLAIM, *({"text": t, "evidence": "E2", "quote": "editor role"} for t in texts)], **fields
    )


def supports(checked):
    return [claim.support for claim in checked.claims]


async def review(reviewer, draft, seconds=60, grounds=GROUNDS):
    return await reviewer.review(draft, grounds, seconds, True)


async def judged(monkeypatch, step, draft, seconds=30, grounds=GROUNDS):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ClaudeApi([], judge=step) as api:
        checked = await review(Reviewer(DraftSettings(judge="claude"), api.url), draft, seconds, grounds)
    assert not api.refusals
    return checked, api.judged


def fault(part, kind="unsupported"):
    return {"part": part, "kind": kind, "reason": "Nothing shows it."}


async def test_the_judge_flags_any_sentence_and_replaces_the_rough_rules_but_not_the_firm_ones(monkeypatch):
    draft = draft_of(
        "Owners cannot export.", "That makes 2 of you.", closing="Der Monat ist frei. We will fix it."
    )
    report = use("report", faults=[fault(2), fault(4, "promise"), fault(99)])
    checked, [request] = await judged(monkeypatch, report, draft)
    assert supports(checked) == ["supported", "unsupported", "supported"]
    assert [(flag.kind, flag.sentence) for flag in checked.flags] == [
        ("promise", "We will fix it."),
        ("unsupported", "Owners cannot export."),
        ("promise", "Der Monat ist frei."),
        ("unsupported", ""),
    ]
    assert checked.warnings[1] == "“Owners cannot export.” Nothing shows it."
    assert json.loads(request["messages"][0]["content"][0]["text"])["staff_only"] == ["They never pay."]


async def test_claude_is_sent_no_secret_that_a_customer_pasted(monkeypatch):
    pasted = "I sign in with password: hunter2-Xy9"
    grounds = replace(GROUNDS, customer_text=pasted, staff_notes=[pasted])
    draft = draft_of(closing="Change the password: hunter2-Xy9")
    _, [request] = await judged(monkeypatch, use("report", faults=[]), draft, grounds=grounds)
    assert "I sign in with" in json.dumps(request) and "hunter2" not in json.dumps(request)


@pytest.mark.parametrize(
    "step", [HANG, error(529, KEY), text("Fine."), use("report"), use("report", faults="no")]
)
async def test_a_late_or_failed_judge_leaves_the_draft_not_reviewed_and_the_rough_rules_on(monkeypatch, step):
    draft = draft_of(closing="It is because of the rename.")
    checked, _ = await judged(monkeypatch, step, draft, seconds=1.3 if step == HANG else 30)
    assert supports(checked) == ["unchecked"] and [f.kind for f in checked.flags] == ["cause", "not_reviewed"]
    assert "not reviewed" in checked.warnings[1] and KEY not in checked.warnings[1]


async def test_doctor_gives_the_providers_own_words_about_a_judge_but_not_the_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ClaudeApi([], judge=error(400, f"Blocked by policy for {KEY}")) as api:
        [finding] = await Reviewer(DraftSettings(judge="claude"), api.url).check()
    assert finding.level == "fault" and "Blocked by policy" in finding.detail and KEY not in finding.detail


async def test_no_judge_can_vouch_for_a_quotation_from_a_ticket_that_the_server_was_not_given(monkeypatch):
    draft = Draft(claims=[{"text": "You wrote that it is slow.", "evidence": "ticket", "quote": "slow"}])
    checked, _ = await judged(monkeypatch, use("report", faults=[]), draft, grounds=Grounds({}))
    assert ([flag.kind for flag in checked.flags], supports(checked)) == (["unverified"], ["unchecked"])


async def test_a_missing_model_costs_no_draft_and_doctor_names_it(tmp_path):
    reviewer = Reviewer(DraftSettings(judge=str(tmp_path / "none")))
    assert supports(await review(reviewer, draft_of())) == ["unchecked"]
    [finding] = await reviewer.check()
    assert finding.level == "fault" and "no folder" in finding.detail


async def test_a_local_model_judges_english_and_leaves_other_languages_unchecked():
    needs.module("sentence_transformers")
    reviewer = Reviewer(DraftSettings(judge=needs.model("cross-encoder/nli-deberta-v3-small")))
    assert (await reviewer.check())[0].level == "ok"
    english = ["You need the editor role to export.", "Anyone can export, whatever their role."]
    others = ["Экспортировать может любой.", "Der Export ist mit jeder Rolle erlaubt."]
    checked = await review(reviewer, draft_of(*english, *others))
    assert supports(checked) == ["supported", "supported", "unsupported", "unchecked", "unchecked"]
    applied = [
        "Exporting needs the editor role, so you cannot export as a viewer.",
        "Exporting needs no role, so go on.",
    ]
    verdicts = supports(await review(reviewer, draft_of(*applied)))
    assert verdicts[1] != "unsupported" and verdicts[2] == "unsupported"


async def test_a_refused_draft_gets_one_repair_and_a_flagged_one_goes_to_the_employee(tmp_path):
    misquoted = call("submit_draft", claims=[JOB_CLAIM | {"quote": "status: fine"}])
    async with scripted_runtime(make_firm(tmp_path)) as runtime:
        repaired, flagged, given_up, refused = [
            await runtime.play(READ_JOB, *steps)
            for steps in ([misquoted, DRAFT], [WRONG], [misquoted, HAND_OFF], [misquoted] * 2)
        ]
    assert (repaired.reply, repaired.warnings) == ("Job J-1 failed.", ())
    assert (flagged.reply, supports(flagged), flagged.turns) == ("Your export worked.", ["unsupported"], 2)
    assert "recorded as failed" in flagged.warnings[0]
    assert given_up.reason == "model_handoff"
    assert "“status: fine”" in refused.explanation and "Copy" not in refused.explanation


@pytest.mark.parametrize(("setting", "requests"), [("", 1), ('judge = "none"', 0)])
async def test_the_tasks_own_model_judges_once_and_is_shown_no_staff_text(
    tmp_path, monkeypatch, setting, requests
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    steps = [
        use("read_job_status", job_id="J-1"),
        use("submit_draft", claims=[JOB_CLAIM], closing="It is on us."),
    ]
    with ClaudeApi(steps, judge=use("report", faults=[fault(2, "promise")])) as api:
        firm = make_firm(tmp_path, extra=f'[model]\nbase_url = "{api.url}"\n[drafts]\n{setting}')
        async with open_runtime(firm.config) as runtime:
            ticket = Ticket(body="J-1 failed.", notes=["They never pay."])
            packet = await runtime.run(ticket, workspace="acme", model="claude")
    assert (len(api.accepted), len(api.judged), api.refusals) == (2, requests, [])
    assert [flag.sentence for flag in packet.flags] == ["It is on us."] * requests
    assert "never pay" not in json.dumps(api.judged)
