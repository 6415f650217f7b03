"""Keys that end, and the people who held them."""

import pytest

from inbounds_common.contract.grants import Act
from inbounds_common.errors import InboundsError
from inbounds_server.core import grants, keys
from inbounds_server.core.authentication import Authenticator
from inbounds_server.core.callers import Operator, Seat
from inbounds_server.core.visibility import skill_view
from tests.support.gate import ADMIN, START, bench

__all__ = ["bench"]
pytestmark = [pytest.mark.anyio, pytest.mark.guarantee("G1")]


def valid(bench, caller):
    return bench.change(keys.still_valid, caller) is not None


async def test_a_key_works_until_the_moment_that_it_expires(bench):
    host = bench.key("workspace", "acme", expires_at=START + 10)
    bench.now += 9.999
    assert await bench.outcome(host) == "ok"
    bench.now = START + 10
    assert await bench.outcome(host) == "GRANT_CLOSED"


@pytest.mark.guarantee("G7")
async def test_a_rotated_key_overlaps_its_successor_and_shares_its_budget(bench):
    old = bench.key("workspace", "acme", attempts=2)
    new = bench.change(keys.identify, bench.change(keys.rotate, ADMIN, old.key_id, 5, None)[1])
    assert [await bench.outcome(key) for key in (old, new, new)] == ["ok", "ok", "BUDGET_EXHAUSTED"]
    bench.now += 5
    assert (valid(bench, old), valid(bench, new)) == (False, True)


def test_rotating_never_lengthens_the_old_key(bench):
    old = bench.key("workspace", "acme", expires_at=START + 1)
    bench.change(keys.rotate, ADMIN, old.key_id, 500, None)
    bench.now += 1
    assert not valid(bench, old)


@pytest.mark.parametrize("how", ["revoked", "expired"])
def test_a_seat_ends_with_its_operator_and_never_passes_to_a_namesake(bench, how):
    seat = bench.key("seat", name="dana")  # made ahead of its operator, as is allowed
    operator = bench.key("operator", "acme", name="dana", expires_at=START + 10)
    assert bench.change(skill_view, seat).refusal is None
    bench.revoke(operator) if how == "revoked" else setattr(bench, "now", START + 10)
    assert bench.change(skill_view, seat).refusal
    bench.now += 20
    newcomer = bench.key("seat", name="dana")
    bench.key("operator", "globex", name="dana")
    assert (valid(bench, seat), valid(bench, newcomer)) == (False, True)


def test_a_seat_outlives_the_rotation_of_its_operators_key(bench):
    operator, seat = bench.key("operator", "acme", name="dana"), bench.key("seat", name="dana")
    bench.change(keys.rotate, ADMIN, operator.key_id, 5, None)
    bench.now += 6
    assert bench.change(keys.still_valid, seat).workspaces == ("acme",)


def test_revoking_a_person_ends_earlier_logins_and_the_grants_opened_for_them(bench):
    desk = bench.key("operator", "*", name="desk")
    hers, his = (bench.ask(by=desk, requested_by=name) for name in ("dana", "eli"))
    assert bench.events("who", event="grant.open") == [("dana via desk",), ("eli via desk",)]
    bench.change(grants.revoke_person, ADMIN, "dana")
    assert [bench.grant(grant.id).budget.standing for grant in (hers, his)] == ["closed", "open"]
    logins = [("dana", START), ("dana", START + 1), ("eli", START)]
    seats = [Seat(name=name, workspaces=("*",), signed_in_at=at) for name, at in logins]
    assert [valid(bench, seat) for seat in seats] == [False, True, True]


async def test_use_of_a_key_is_noted_and_use_of_a_dead_one_names_it_and_the_address(bench):
    key_id, token = bench.change(keys.create, ADMIN, "operator", name="dana", workspaces=("acme",))
    bench.configure(grants={"refusals_per_minute": 1})
    authenticator = Authenticator(bench.db, bench.settings.grants)
    assert isinstance(await authenticator.identify(token, "http"), Operator)
    assert bench.change(keys.list_all)[0]["last_used_at"] == "2027-01-15T08:00:00.000Z"
    bench.change(keys.revoke, ADMIN, key_id)
    for guess in ("a", "b", "c", token):  # the guesses use up their own share of the log
        assert await authenticator.identify(guess, "http", address="192.0.2.7") is None
    who, reason, detail = bench.events("who", "reason", "detail", event="login.fail")[-1]
    assert (who, reason) == ("dana", f"the key {key_id} was revoked") and "192.0.2.7" in detail


def test_an_act_is_recorded_under_its_person_and_only_within_the_operators_workspaces(bench):
    operating = bench.operating(bench.key("operator", "acme", name="desk"))
    for act in (
        Act(event="desk.read", workspace="acme"),
        Act(event="desk.read", workspace="acme", person="dana"),
    ):
        assert bench.change(operating.record, act) is None
    assert bench.change(operating.record, Act(event="desk.read", workspace="globex")).status == 403
    bench.revoke(operating.operator)
    assert bench.change(operating.record, Act(event="desk.read")).status == 403
    assert bench.events("who", event="desk.read") == [("desk",), ("dana via desk",)]
    with pytest.raises(ValueError, match="pattern"):
        Act(event="grant.open")


def test_an_act_takes_its_ticket_only_from_a_grant_of_its_own_workspace(bench):
    operating, grant = bench.operating(), bench.ask("acme")
    for workspace, ticket in (("acme", None), ("acme", "9"), ("globex", None), (None, None)):
        act = Act(event="desk.read", workspace=workspace, grant_id=grant.id, ticket=ticket)
        assert bench.change(operating.record, act) is None
    assert bench.events("ticket", event="desk.read") == [("4711",), ("9",), (None,), (None,)]


def test_revoking_a_person_ends_their_own_keys_and_leaves_earlier_leavers_out(bench):
    hers = [bench.key(kind, "acme", name="dana") for kind in ("operator", "seat", "publisher")]
    others = [bench.key("operator", "acme", name="kim"), bench.key("workspace", "acme", name="dana")]
    assert all(valid(bench, key) for key in hers)
    bench.change(grants.revoke_person, ADMIN, "eli")
    assert sorted(bench.change(grants.revoke_person, ADMIN, "dana")) == sorted(key.key_id for key in hers)
    assert [valid(bench, key) for key in (*hers, *others)] == [False, False, False, True, True]
    bench.now += 5
    assert bench.change(grants.revoke_person, ADMIN, "dana") == []
    assert [bench.change(keys.left_at, name) for name in ("dana", "eli")] == [START + 5, START]
    assert len(bench.events("event", event="person.revoke")) == 3


def test_only_the_named_live_key_is_rotated_and_the_log_names_its_successor(bench):
    dead, live = bench.key("workspace", "acme"), bench.key("workspace", "globex")
    bench.revoke(dead)
    for key_id in (dead.key_id, "key-0"):
        with pytest.raises(InboundsError, match="no live key"):
            bench.change(keys.rotate, ADMIN, key_id, 5, None)
    new_id, token = bench.change(keys.rotate, ADMIN, live.key_id, 5, None)
    assert bench.change(keys.identify, token).workspace == "globex"
    [(detail,)] = bench.events("detail", event="key.rotate")
    assert new_id in detail and token not in detail


def test_a_seat_ends_only_with_the_last_key_of_its_operator(bench):
    first = bench.key("operator", "acme", name="dana")
    early = bench.key("seat", name="dana")
    last = bench.key("operator", "acme", name="dana")
    bench.revoke(first)
    bench.now += 1
    late = bench.key("seat", name="dana")
    bench.key("operator", "globex", name="dana", expires_at=bench.now + 1)
    assert valid(bench, early) and valid(bench, late)
    bench.revoke(last)
    bench.now += 1
    assert not valid(bench, early) and not valid(bench, late)
