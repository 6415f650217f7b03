import re

import pytest

from inbounds_common.contract.grants import Act
from inbounds_common.contract.tools import Code
from tests.support.gate import START, TASK, bench

__all__ = ["bench"]  # a fixture

pytestmark = pytest.mark.anyio


@pytest.mark.guarantee("G4", "G10")
async def test_opening_a_task_again_gives_the_same_grant_whatever_is_asked_for(bench):
    first = bench.open(task_id=TASK, attempts=2)
    assert (first.info.id, first.info.deadline) == (TASK, "2027-01-15T08:00:45.000Z")
    await bench.call(first.holder)
    bench.now += 10
    again = bench.open(task_id=TASK, attempts=500, seconds=3600, audience="staff")

    assert again.info.token != first.info.token
    changed = {"token": again.info.token, "attempts_used": 1, "seconds_left": 35}
    assert again.info == first.info.model_copy(update=changed)
    assert [await bench.outcome(o.holder) for o in (again, first)] == ["ok", Code.BUDGET_EXHAUSTED]
    assert bench.events("event", event="grant.%") == [("grant.open",), ("grant.token",)]


@pytest.mark.guarantee("G6")
@pytest.mark.parametrize("standing", ["denied", "expired"])
async def test_opening_a_task_again_does_not_revive_it(bench, standing):
    holder = bench.open(task_id=TASK).holder
    if standing == "denied":
        await bench.call(holder, "X-9")
    else:
        bench.now += 99
    again = bench.open(task_id=TASK)
    assert (again.info.standing, again.info.seconds_left) == (standing, 45 if standing == "denied" else 0)
    bench.now = START
    assert not (await bench.call(again.holder)).ok


@pytest.mark.guarantee("G2")
def test_a_tasks_id_gives_no_token_for_another_workspace_or_another_kind_of_grant(bench):
    bench.ask("globex", task_id=TASK)
    acmes = bench.key("operator", "acme", name="dana")
    taken = [TASK, bench.ask().id, bench.ask(seat="dana").id]
    assert [bench.ask(by=acmes, task_id=task_id).status for task_id in taken] == [409] * 3
    assert bench.ask(task_id=TASK[:-1] + "2", seat="dana").status == 409


def test_each_opening_by_hand_is_a_new_grant_with_the_default_limits_and_no_clock(bench):
    first, second = bench.ask(), bench.ask()
    assert first.id != second.id
    assert (first.attempts, first.seconds, first.audience) == (6, 45, "customer")
    assert (first.deadline, first.seconds_left, first.seat, first.ticket_code) == (None,) * 4


def test_more_than_the_maxima_is_refused_and_never_clamped(bench):
    most = bench.ask(attempts=500, seconds=3600)
    assert (most.attempts, most.seconds) == (500, 3600)
    for terms in ({"attempts": 501}, {"seconds": 3600.5}):
        refusal = bench.ask(**terms)
        assert refusal.status == 422 and "500 attempts and 3600 s" in refusal.message
    assert len(bench.rows("select id from grants")) == 1


@pytest.mark.guarantee("G1", "G2")
def test_an_operator_opens_grants_only_in_their_workspaces_and_until_revoked(bench):
    dana = bench.key("operator", "acme", name="dana")
    assert bench.ask(by=dana).token
    assert [bench.ask(workspace, by=dana).status for workspace in ("globex", "ACME", "*")] == [403] * 3
    bench.revoke(dana)
    assert bench.ask(by=dana).status == 403
    assert bench.events("workspace", event="grant.refuse") == [("globex",), ("ACME",), ("*",), ("acme",)]


@pytest.mark.guarantee("G6")
def test_an_operator_opens_their_own_seat_only_and_that_closes_its_last_grant(bench):
    first = bench.ask(seat="dana")
    assert (first.seat, first.token, first.seconds, first.audience) == ("dana", None, 900, "staff")
    assert re.fullmatch(r"\w{4}-\w{4}-\w{4}", first.ticket_code)
    assert bench.ask(by=bench.key("operator", "*", name="kim"), seat="dana").status == 403
    assert bench.grant(first.id).budget.standing == "open"
    second = bench.ask("globex", seat="dana")
    assert [bench.grant(info.id).budget.standing for info in (first, second)] == ["closed", "open"]


@pytest.mark.guarantee("G6")
def test_a_desk_opens_a_keyless_persons_seat_and_gains_no_power_by_it(bench):
    acmes, everyones = bench.key("operator", "acme", name="desk"), bench.key("operator", "*", name="big-desk")
    first = bench.ask(by=acmes, seat="lee", requested_by="lee")
    assert (first.seat, first.opened_by) == ("lee", "lee via desk")
    assert bench.ask("globex", by=acmes, seat="lee", requested_by="lee").status == 403
    assert bench.ask(by=acmes, seat="lee", requested_by="max").status == 403
    bench.key("operator", "acme", name="kim")
    assert bench.ask(by=acmes, seat="kim", requested_by="kim").status == 403

    foreign = bench.ask("globex", by=everyones, seat="lee", requested_by="lee")
    assert bench.ask(by=acmes, seat="lee", requested_by="lee").status == 403
    assert [bench.grant(info.id).budget.standing for info in (first, foreign)] == ["closed", "open"]


@pytest.mark.guarantee("G2")
def test_another_workspaces_grant_cannot_be_closed_or_told_from_a_missing_one(bench):
    acmes = bench.operating(bench.key("operator", "acme"))
    own, foreign = bench.ask(), bench.ask("globex")
    assert bench.change(acmes.close, foreign.id) == (missing := bench.change(acmes.close, TASK))
    assert (missing.status, bench.grant(foreign.id).budget.standing) == (404, "open")
    assert bench.change(acmes.close, own.id).standing == bench.grant(own.id).budget.standing == "closed"


@pytest.mark.guarantee("G2")
async def test_the_list_has_the_operators_workspaces_newest_first_and_no_secret(bench):
    for workspace in ("acme", "globex"):
        bench.ask(workspace)
    await bench.call(bench.key("workspace", "initech"))

    def listed(*workspaces, limit=9):
        found = bench.change(bench.operating(bench.key("operator", *workspaces)).newest, limit)
        assert not any(info.token or info.ticket_code or info.seat for info in found)
        return [info.workspace for info in found]

    assert listed("acme", "initech") == ["initech", "acme"]
    assert (listed("*", limit=2), listed()) == (["initech", "globex"], [])


def test_a_desk_may_move_a_seat_once_its_foreign_grant_has_lapsed(bench):
    acmes, everyones = bench.key("operator", "acme", name="desk"), bench.key("operator", "*", name="big-desk")
    bench.ask("globex", by=everyones, seat="lee", requested_by="lee")
    bench.now += 3600
    assert bench.ask(by=acmes, seat="lee", requested_by="lee").seat == "lee"


def test_an_act_of_no_one_workspace_keeps_no_words_that_a_purge_would_miss(bench):
    acmes, words = bench.operating(bench.key("operator", "acme")), {"ticket": "4711", "arguments": "export"}
    acts = [Act(event="desk.search", workspace=workspace, **words) for workspace in ("acme", "*", None)]
    assert bench.change(acmes.record, *acts) is None
    kept = bench.events("ticket", "arguments", event="desk.search")
    assert kept == [("4711", '"export"'), (None, None), (None, None)]
