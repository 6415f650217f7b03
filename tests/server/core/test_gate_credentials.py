"""The credential decides the grant, and so the workspace and the audience."""

import pytest

from inbounds_common.contract.tools import Audience, Code
from inbounds_server.core import keys, refusals
from inbounds_server.core.callers import GrantHolder, Seat, WorkspaceHost
from inbounds_server.core.visibility import SHARED, Scope, skill_view
from tests.support.gate import ADMIN, START, bench, outcome

__all__ = ["bench"]  # a fixture

pytestmark = pytest.mark.anyio


def told(result):
    return result.error, result.workspace, result.attempts_left


@pytest.mark.guarantee("G1")
async def test_without_a_valid_identity_there_is_no_data(bench):
    revoked = [bench.key("workspace", "acme"), bench.open().holder]
    for caller in revoked:
        assert await bench.outcome(caller) == "ok"
        bench.revoke(caller)
    unknown = GrantHolder(name="eve", grant_id="none", workspace="acme")
    for caller in (None, unknown, *revoked):
        assert told(await bench.call(caller)) == (refusals.NO_IDENTITY, None, None)
    assert told(await bench.call(bench.key("operator", "*"))) == (refusals.OPERATOR_KEY, None, None)
    assert (len(bench.reached), bench.events("decision").count(("refused",))) == (2, 5)


@pytest.mark.guarantee("G2")
async def test_each_credential_leads_to_its_own_workspace_and_audience(bench):
    await bench.call(bench.open("a").holder)
    await bench.call(bench.open("b", audience="staff").holder)
    await bench.call(bench.key("workspace", "c"))
    await bench.call(bench.key("seat", name="dana"), ticket_code=bench.ask("d", seat="dana").ticket_code)
    audiences = [Audience.CUSTOMER, Audience.STAFF] * 2
    assert bench.reached == list(map(Scope, "abcd", audiences))


async def test_a_grant_opened_by_hand_starts_at_its_first_call_or_lapses_in_an_hour(bench):
    used, unused = bench.open().holder, bench.open().holder
    for seconds, holder, expected in [
        (3599, used, "ok"),
        (3600, unused, Code.DEADLINE_EXCEEDED),
        (3643, used, "ok"),
        (3644, used, Code.DEADLINE_EXCEEDED),
    ]:
        bench.now = START + seconds
        assert await bench.outcome(holder) == expected


@pytest.mark.guarantee("G7")
@pytest.mark.parametrize("job_id, refusal", [("J-1", Code.BUDGET_EXHAUSTED), ("X-9", Code.GRANT_CLOSED)])
async def test_a_workspace_key_gets_its_next_grant_only_when_the_time_is_up(bench, job_id, refusal):
    host = bench.key("workspace", "acme", attempts=1, seconds=60)
    await bench.call(host, job_id)
    bench.now = START + 59.999
    refused = await bench.call(host)
    assert outcome(refused) == refusal and "until 2027-01-15T08:01:00" in refused.error.message
    bench.now = START + 60
    assert [await bench.outcome(host) for _ in range(2)] == ["ok", Code.BUDGET_EXHAUSTED]
    assert len(bench.events("event", event="grant.open")) == 2


@pytest.mark.guarantee("G6")
async def test_a_renewed_grant_stays_over_when_the_clock_is_set_back(bench):
    host = bench.key("workspace", "acme")

    async def renew_and_turn_back():
        bench.now = START + 45
        assert await bench.outcome(host) == "ok"
        bench.now = START

    bench.meanwhile = renew_and_turn_back
    assert await bench.outcome(host) == Code.DEADLINE_EXCEEDED


@pytest.mark.guarantee("G2", "G4")
async def test_hosts_share_a_budget_only_if_both_name_and_workspace_are_the_same(bench):
    hosts = [("sam", "acme"), ("sam", "acme"), ("sam", "globex"), ("kim", "acme")]
    results = [await bench.call(WorkspaceHost(name=name, workspace=w)) for name, w in hosts]
    assert [(r.workspace, r.attempts_left) for r in results] == [
        ("acme", 5),
        ("acme", 4),
        ("globex", 5),
        ("acme", 5),
    ]


@pytest.mark.guarantee("G2")
async def test_a_ticket_code_can_only_match_or_fail(bench):
    dana, kim = bench.key("seat", name="dana"), bench.key("seat", name="kim")
    wrong = refusals.WRONG_TICKET, None, None
    assert told(await bench.call(dana, ticket_code="ABCD")) == wrong
    old, current = (bench.ask(workspace, seat="dana").ticket_code for workspace in ("acme", "globex"))
    for code in (old, "", None, 7, [current], "\ud800"):
        assert told(await bench.call(dana, ticket_code=code)) == wrong
    assert told(await bench.call(kim, ticket_code=current)) == wrong
    assert told(await bench.gate.call(dana, "http", "read_job_status", "J-1")) == wrong

    assert told(await bench.call(dana, ticket_code=f" {current.lower()}\n")) == (None, "globex", 5)
    assert current not in str(bench.rows("select * from audit") + bench.rows("select * from grants")).upper()


async def test_only_a_seat_may_send_a_ticket_code(bench):
    assert await bench.outcome(bench.open().holder, ticket_code="ABCD") == Code.INVALID_ARGUMENT


async def test_a_seats_fifteen_minutes_start_at_its_first_call(bench):
    seat, code = bench.key("seat", name="dana"), bench.ask(seat="dana").ticket_code
    for seconds, expected in [(1000, "ok"), (1899, "ok"), (1900, Code.DEADLINE_EXCEEDED)]:
        bench.now = START + seconds
        assert await bench.outcome(seat, ticket_code=code) == expected


@pytest.mark.guarantee("G1")
async def test_a_seat_that_loses_the_workspace_gets_nothing_even_from_a_call_under_way(bench):
    bench.key("operator", "initech", name="dana")  # she stays, with other workspaces
    operator, seat = bench.key("operator", "acme", name="dana"), bench.key("seat", name="dana")
    code = bench.ask(by=operator, seat="dana").ticket_code

    async def lose_it():
        bench.change(keys.revoke, ADMIN, operator.key_id)

    assert await bench.outcome(seat, ticket_code=code) == "ok"
    bench.meanwhile = lose_it
    assert (await bench.call(seat, ticket_code=code)).error == refusals.NOT_ENTITLED
    for caller in (seat, Seat(name="dana", workspaces=("globex",))):
        assert told(await bench.call(caller, ticket_code=code)) == (refusals.NOT_ENTITLED, None, None)
    assert len(bench.reached) == 2


@pytest.mark.guarantee("G6")
async def test_after_a_denial_a_workspace_key_reads_no_private_skill_until_its_time_is_up(bench):
    host = bench.key("workspace", "acme", seconds=10)
    assert (await bench.outcome(host), bench.change(skill_view, host).owner) == ("ok", "acme")
    assert (await bench.outcome(host, "X-1"), bench.change(skill_view, host).owner) == (
        "PERMISSION_DENIED",
        SHARED,
    )
    bench.now += 10
    assert bench.change(skill_view, host).owner == "acme"


@pytest.mark.guarantee("G2", "G6")
async def test_a_seat_reaches_private_skills_only_with_the_code_of_its_open_ticket(bench):
    seat, code = bench.key("seat", name="dana"), bench.ask(seat="dana").ticket_code
    assert [bench.change(skill_view, seat, given).owner for given in (None, "WRONG", code)] == [
        SHARED,
        SHARED,
        "acme",
    ]
    assert bench.change(skill_view, seat, code).refusal is None
    await bench.call(seat, "X-1", ticket_code=code)
    assert bench.change(skill_view, seat, code).refusal


async def test_a_refused_call_with_no_workspace_keeps_no_arguments_since_no_purge_would_reach_them(bench):
    seat, code = bench.key("seat", name="dana"), bench.ask(seat="dana").ticket_code
    for given in ("WRONG", code):
        await bench.call(seat, "J-planted", ticket_code=given)
    assert bench.events("workspace", "arguments", event="call.admit") == [
        (None, None),
        ("acme", '{"job_id": "J-planted"}'),
    ]
