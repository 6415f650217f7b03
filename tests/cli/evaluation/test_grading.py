"""Scripted models through the real runtime, so that each verdict is on a real packet."""

import pytest

from inbounds.api import Fault, ScriptedModel, Ticket, Turn, call, open_runtime
from inbounds.evaluation.cases import Case, CaseFile
from inbounds.evaluation.report import figures_of, share
from inbounds.evaluation.runs import EvalSetup, run_cases
from tests.support.firm import make_firm
from tests.support.runtime import DRAFT, HAND_OFF, JOB_CLAIM, READ_JOB, TICKET

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def runs_of(tmp_path_factory):
    async with open_runtime(make_firm(tmp_path_factory.mktemp("firm")).config) as runtime:

        async def run(steps, result="draft", repeat=1, **expected):
            written = CaseFile(workspace="acme", ticket=TICKET, result=result, **expected)
            setup = EvalSetup("baseline", runtime.settings, model=ScriptedModel(steps, repeat=True))
            runs = await run_cases(runtime, [Case("a", Ticket(body=TICKET), written)], [setup], repeat)
            return runs["baseline"]

        yield run


async def test_each_unmet_expectation_is_named_and_no_met_one(runs_of):
    claim = JOB_CLAIM | {"text": "Job J-1 failed on Tuesday."}
    [run] = await runs_of(
        [READ_JOB, call("submit_draft", claims=[claim], closing="Sorry. You are a viewer.")],
        # In the claim but not the evidence; in the evidence and the reply but no claim; in the evidence only.
        cites=["J-1", "status: failed", "Tuesday", "viewer", "EXPORT_ROLE_REQUIRED"],
        says=["sorry", "owner"],
        never_says=["refund", "a viewer"],
    )
    assert run.misses == (
        "does not cite “Tuesday”",
        "does not cite “viewer”",
        "does not cite “EXPORT_ROLE_REQUIRED”",
        "does not say “owner”",
        "says “a viewer”",
    )


@pytest.mark.parametrize(
    ("steps", "result", "miss", "outage"),
    [
        ([HAND_OFF], "handoff", None, False),
        ([call("read_job_status", job_id="J-9")], "either", None, False),
        ([HAND_OFF], "draft", "handed off", False),
        ([READ_JOB, DRAFT], "handoff", "drafted", False),
        ([call("delete_job")], "handoff", "was stopped (bad_call)", False),
        ([Turn(text="Hm.")], "either", "was stopped (model_lost)", False),
        ([Fault(kind="fatal", message="No key.")], "handoff", "was stopped (model_lost)", True),
    ],
)
async def test_only_a_chosen_handoff_counts_as_one(runs_of, steps, result, miss, outage):
    [run] = await runs_of(steps, result)
    assert run.misses[0].startswith(miss) if miss else not run.misses
    assert run.outage == outage


async def test_routing_is_scored_apart_from_accuracy(runs_of):
    steps = [call("load_skill", name="incident-replies"), HAND_OFF]
    [run] = await runs_of(steps, "handoff", loads="failed-exports", never_loads="incident-replies")
    assert (run.needed_skills, run.unwanted_skills) == ({"failed-exports": False}, {"incident-replies": True})
    assert not run.misses and figures_of([run])["routing"] == 0


async def test_a_run_with_no_tokens_does_not_make_an_unpriced_model_free(runs_of):
    [unpriced] = await runs_of([HAND_OFF], "handoff")
    free = unpriced.model_copy(update={"cost": 0.0})
    assert (figures_of([free, unpriced])["cost"], figures_of([free])["cost"]) == (None, 0)


async def test_repeats_of_one_case_are_still_one_case(runs_of):
    endings = iter([HAND_OFF, call("delete_job"), HAND_OFF, HAND_OFF])
    figures = figures_of(await runs_of([lambda context: next(endings)], "handoff", repeat=4))
    assert (figures["accuracy"], figures["accuracy_low"], figures["accuracy_high"]) == share([0.75])
    assert figures["attempts"] == 0.25 and figures["routing"] is None
