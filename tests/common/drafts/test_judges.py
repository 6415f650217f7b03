"""The judges, and the repair that an unsupported claim goes back for."""

import json
from dataclasses import replace

import pytest

from inbounds.api import call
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


async def judged(monkeypatch, step, draft, seconds=30, grounds=GROUNDS):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ClaudeApi([step]) as api:
        checked = await Reviewer(DraftSettings(judge="claude"), api.url).review(draft, grounds, seconds)
    assert not api.refusals
    return checked, api.accepted


async def test_claude_judges_each_claim_and_the_rest_but_cannot_overrule_a_rule(monkeypatch):
    draft = draft_of("Owners cannot export.", "It takes 9 editors.", "Ask.", closing="Your bills are late.")
    verdicts = [{"claim": n, "supported": n != 2, "reason": "Owners are not named."} for n in (1, 2, 3, 99)]
    report = use(
        "report", verdicts=verdicts, staff_text=["Your bills are late."], unbacked=["Visit evil.com"]
    )
    checked, [request] = await judged(monkeypatch, report, draft)
    assert supports(checked) == ["supported", "unsupported", "unsupported", "unchecked"]
    assert checked.warnings[0] == "Not supported: “Owners cannot export.” Owners are not named."
    assert checked.warnings[2:] == (
        "The judge finds staff-only text reworded in this: “Your bills are late.”",
    )
    assert json.loads(request["messages"][0]["content"][0]["text"])["staff_only"] == ["They never pay."]


async def test_claude_is_sent_no_secret_that_a_customer_pasted(monkeypatch):
    pasted = "I sign in with password: hunter2-Xy9"
    grounds = replace(GROUNDS, customer_text=pasted, staff_notes=[pasted])
    draft = draft_of(closing="Change the password: hunter2-Xy9")
    _, [request] = await judged(monkeypatch, use("report", verdicts=[]), draft, grounds=grounds)
    assert "I sign in with" in json.dumps(request) and "hunter2" not in json.dumps(request)


@pytest.mark.parametrize("step", [HANG, error(529, KEY), text("Fine."), use("report", verdicts="yes")])
async def test_a_late_or_failed_judge_leaves_claims_unchecked_and_says_so(monkeypatch, step):
    checked, _ = await judged(monkeypatch, step, draft_of(), seconds=1.5 if step == HANG else 30)
    assert supports(checked) == ["unchecked"] and checked.reply == "Job J-1 failed."
    assert "did not finish" in checked.warnings[0] and KEY not in checked.warnings[0]


async def test_a_missing_model_costs_no_draft_and_doctor_names_it(tmp_path):
    reviewer = Reviewer(DraftSettings(judge=str(tmp_path / "none")))
    assert supports(await reviewer.review(draft_of(), GROUNDS, 60)) == ["unchecked"]
    [finding] = await reviewer.check()
    assert finding.level == "fault" and "no folder" in finding.detail


async def test_a_local_model_judges_english_and_leaves_other_languages_unchecked():
    needs.module("sentence_transformers")
    reviewer = Reviewer(DraftSettings(judge=needs.model("cross-encoder/nli-deberta-v3-small")))
    assert (await reviewer.check())[0].level == "ok"
    english = ["You need the editor role to export.", "Anyone can export, whatever their role."]
    others = ["Экспортировать может любой.", "Der Export ist mit jeder Rolle erlaubt."]
    checked = await reviewer.review(draft_of(*english, *others), GROUNDS, 60)
    assert supports(checked) == ["supported", "supported", "unsupported", "unchecked", "unchecked"]
    applied = [
        "Exporting needs the editor role, so you cannot export as a viewer.",
        "Exporting needs no role, so go on.",
    ]
    verdicts = supports(await reviewer.review(draft_of(*applied), GROUNDS, 60))
    assert verdicts[1] != "unsupported" and verdicts[2] == "unsupported"


async def test_an_unsupported_claim_gets_one_repair_and_is_never_lost(tmp_path):
    misquoted = call("submit_draft", claims=[JOB_CLAIM | {"quote": "status: fine"}])
    async with scripted_runtime(make_firm(tmp_path)) as runtime:
        repaired, stands, spoiled, given_up, refused = [
            await runtime.play(READ_JOB, *steps)
            for steps in (
                [WRONG, DRAFT],
                [WRONG, WRONG],
                [WRONG, misquoted],
                [WRONG, HAND_OFF],
                [misquoted] * 2,
            )
        ]
    assert (repaired.reply, repaired.warnings) == ("Job J-1 failed.", ())
    for packet in (stands, spoiled):
        assert (packet.reply, supports(packet), packet.turns) == ("Your export worked.", ["unsupported"], 3)
        assert "recorded as failed" in packet.warnings[0]
    assert given_up.reason == "model_handoff"
    assert "“status: fine”" in refused.explanation and "Copy" not in refused.explanation
