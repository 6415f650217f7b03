"""A few hundred schedules, and proof that they would notice. `python -m benchmarks.simulation` runs more."""

import inspect
import textwrap
from collections import Counter

import pytest

from inbounds_client.runtime import attempt as attempts
from inbounds_client.runtime import task as tasks
from inbounds_client.runtime import turn as consulting
from inbounds_client.runtime.task import Task
from inbounds_client.state import ledger
from inbounds_client.tasks import outages
from inbounds_common.contract import budget as rules
from inbounds_server.core import gate, grants, keys, visibility
from inbounds_server.core import operator as operating
from tests.guarantees.simulation.schedule import play

SEEDS = range(400)
# The function, the words to replace, and their replacement.
BUGS = {
    "one attempt too many": (rules.admit, "used >= budget.attempts", "used > budget.attempts"),
    "the deadline itself is in time": (rules.time_is_up, "now >= end", "now > end"),
    "a denial stops nothing": (rules.settle, "if denied else", "if False else"),
    "a stopped grant's result is released": (gate.Gate._settle, "withheld or outcome", "outcome"),
    "a revoked key works": (gate.Gate._grant_for, "keys.still_valid(tx, call.caller)", "call.caller"),
    "any ticket code will do": (gate.Gate._grant_for, "not grant.matches(call.ticket_code)", "False"),
    "a spent key renews": (
        gate.Gate._grant_for,
        "is None or rules",
        "is None or not grant.budget.attempts_left or rules",
    ),
    "the owner is not checked": (visibility.own_job, 'found.get("workspace_id") == scope.workspace', "True"),
    "an expired key works": (keys._has_ended, 'tx.now() >= key["expires_at"]', "False"),
    "a sixth draft is taken": (rules.admit_draft, "submitted >=", "submitted >"),
    "a stopped grant takes a draft": (rules.admit_draft, "_refusal(budget) or", ""),
    "a draft may cite any grant's results": (grants.calls_of, "grant_id = ?", "? is not null"),
    "a withheld result is evidence": (gate._keep, "result.ok and", ""),
    "the debit is not stored": (grants.save, "budget.used,", "grant.budget.used,"),
    "an id crosses workspaces": (
        operating.OperatorActions._refusal,
        "grant.workspace != request.workspace",
        "False",
    ),
    "sent before it is recorded": (attempts._make, "await task.record(", "task.stage("),
    "the runtime does not count": (attempts.attempt, "if refusal or state.is_last_turn:", "if False:"),
    "a late result is evidence": (attempts._make, '{"outcome": LATE}', "{}"),
    "the model sees what is not stored": (
        consulting.consult,
        "await task.record(select",
        "task.stage(select",
    ),
    "a resume moves the deadline": (
        ledger.claim,
        "rules.start(task.unspent_budget, now).deadline",
        "now + task.setup.profile.seconds",
    ),
    "one outage is followed twice": (outages.retry, ".waits_for or", ".id or"),
    "a rival may write": (ledger.append, "epoch = ?", "epoch >= ?"),
    "an open attempt is sent again": (Task.resume, ", *_giving_up(self.state)", ""),
    "an open attempt has failed": (tasks._giving_up, "events.UNKNOWN", '"TIMEOUT"'),
}


def finds_a_fault(seed):
    try:
        return bool(play(seed).breaches)
    except Exception:  # the product's own constraints may trip first
        return True


@pytest.mark.guarantee("G1", "G2", "G3", "G4", "G5", "G6", "G7", "G10")
def test_no_schedule_breaks_a_guarantee_and_together_they_meet_every_trouble():
    seen = Counter()
    for seed in SEEDS:
        world = play(seed)
        assert not world.breaches, f"See: python -m benchmarks.simulation --story {seed}"
        seen += world.seen
    assert seen.keys() >= {
        *(
            f"crash of the {side} {when} a commit"
            for side in ("server", "runtime")
            for when in ("before", "after")
        ),
        *("crash of the runtime before sending", "crash of the runtime after a reply", "disk fault"),
        *(
            "loss of a reply",
            "duplicate",
            "clock jump back",
            "clock jump forward",
            "superseded",
            *(f"outage of {what}" for what in ("(model)", "(server)", "read_job_status")),
            "revocation",
        ),
        *(
            "attempt unknown",
            "attempt late",
            "ending budget",
            "ending deadline",
            "ending denied",
            "ending draft",
            "answer DRAFT_REJECTED",
        ),
    }


def test_a_seed_gives_the_same_schedule_every_time():
    first, second = ([[step[:2] for step in play(seed).story] for seed in range(10)] for _ in range(2))
    assert first == second and len({tuple(story) for story in first}) > 5


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(bug, monkeypatch):
    function, right, wrong = BUGS[bug]
    function = getattr(function, "__func__", function)
    source = textwrap.dedent(inspect.getsource(function))
    assert right in source
    module = compile(source.replace(right, wrong), bug, "exec")
    [code] = [c for c in module.co_consts if getattr(c, "co_name", None) == function.__name__]
    with monkeypatch.context() as planted:
        planted.setattr(function, "__code__", code)
        seed = next(filter(finds_a_fault, SEEDS), None)
    assert seed is not None and not finds_a_fault(seed)
