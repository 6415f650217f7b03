from types import SimpleNamespace

import pytest

from inbounds_common.errors import InboundsError
from inbounds_server.core import keys
from inbounds_server.core.authentication import Refused
from inbounds_server.core.callers import Operator, Seat, WorkspaceHost
from inbounds_server.transport.guards import authenticator_for
from tests.support.gate import ADMIN, bench

__all__ = ["bench"]  # a fixture


def authenticator(bench):
    return authenticator_for(SimpleNamespace(settings=bench.settings, db=bench.db))


@pytest.mark.guarantee("G1", "G8")
def test_only_the_whole_token_identifies_and_the_store_does_not_hold_it(bench):
    key_id, token = bench.change(keys.create, ADMIN, "workspace", workspaces=("acme",), attempts=3, seconds=9)
    host = WorkspaceHost(name=key_id, key_id=key_id, workspace="acme", attempts=3, seconds=9)
    assert bench.change(keys.identify, token) == host
    [stored] = bench.rows("select * from keys")
    for near in ("", token[:-1], f"{token} ", token.swapcase(), key_id, stored["digest"], "\0\ud800"):
        assert bench.change(keys.identify, near) is None
    secret = token.removeprefix("inb_workspace_")
    assert len(secret) >= 43 and secret not in f"{stored} {bench.rows('select * from audit')}"


@pytest.mark.guarantee("G1")
def test_revoking_ends_that_key_alone_and_is_recorded_once(bench):
    revoked, kept = bench.key("workspace", "acme"), bench.key("operator", "acme")
    for _ in range(2):
        bench.change(keys.revoke, ADMIN, revoked.key_id)
    assert [bench.change(keys.still_valid, caller) for caller in (revoked, kept)] == [None, kept]
    events = [("key.create", "acme"), ("key.create", None), ("key.revoke", None)]
    assert bench.events("event", "workspace") == events
    with pytest.raises(InboundsError, match="no key key-0"):
        bench.change(keys.revoke, ADMIN, "key-0")


@pytest.mark.guarantee("G1")
def test_a_seat_has_the_workspaces_of_its_operators_live_keys_and_no_others(bench):
    seat = bench.key("seat", "ignored", name="dana")
    bench.key("operator", "acme", name="dana")
    revoked = bench.key("operator", "globex", name="dana")
    bench.key("operator", "*", name="kim")
    bench.key("workspace", "initech", name="dana")
    assert sorted(bench.change(keys.still_valid, seat).workspaces) == ["acme", "globex"]
    bench.revoke(revoked)
    assert bench.change(keys.still_valid, seat) == Seat(name="dana", key_id=seat.key_id, workspaces=("acme",))


def test_the_list_shows_peoples_keys_without_digests_or_grant_tokens(bench):
    operator = bench.key("operator", "acme", name="dana")
    bench.open(by=operator)
    assert bench.events("event") == [("key.create",), ("grant.open",)]
    assert bench.change(keys.list_all)[0]["revoked_at"] is None
    bench.revoke(operator)
    at = "2027-01-15T08:00:00.000Z"
    assert bench.change(keys.list_all) == [
        {"id": operator.key_id, "kind": "operator", "name": "dana", "attempts": None, "seconds": None}
        | {"workspaces": ["acme"], "created_at": at, "revoked_at": at}
        | {"expires_at": None, "last_used_at": None}
    ]


@pytest.mark.anyio
@pytest.mark.guarantee("G1")
async def test_a_temporary_key_works_only_in_the_process_that_made_it(bench):
    own, other = authenticator(bench), authenticator(bench)
    token = own.temporary_operator_key("dana")
    assert await own.identify(token, "http") == Operator(name="dana", workspaces=("*",))
    assert await own.identify(token[:-1], "http") is await other.identify(token, "http") is None
    assert bench.rows("select * from keys") == []


@pytest.mark.anyio
@pytest.mark.guarantee("G1")
async def test_failed_logins_are_recorded_up_to_a_limit_and_lock_nobody_out(bench, monkeypatch):
    monkeypatch.setattr("inbounds_server.core.authentication.time", SimpleNamespace(time=lambda: bench.now))
    bench.configure(grants={"refusals_per_minute": 2})
    key_id, token = bench.change(keys.create, ADMIN, "operator")
    door = authenticator(bench)
    assert [await door.identify("a guess", "http") for _ in range(5)] == [None] * 5
    reasons = [reason for (reason,) in bench.events("reason", event="login.fail")]
    assert reasons == ["unknown credential"] * 2 + ["too many to record this minute"]
    assert (await door.identify(token, "http")).key_id == key_id


@pytest.mark.anyio
@pytest.mark.guarantee("G1")
async def test_with_oidc_keys_still_work_and_other_tokens_get_the_verifiers_verdict(bench, monkeypatch):
    async def verify(verifier, token, *, operating):
        return (
            (Operator if operating else Seat)(name="sam", workspaces=())
            if token == "good"
            else Refused("has expired")
        )

    monkeypatch.setattr("inbounds_server.transport.oidc.OidcVerifier.verify", verify)
    oidc = {"issuer": "https://id.example.com", "workspace_claim": "org"}
    bench.configure(oidc=oidc)
    with pytest.raises(InboundsError, match="public_url"):
        authenticator(bench)
    bench.configure(oidc=oidc, http={"public_url": "https://inbounds.example.com"})
    door, (key_id, key) = authenticator(bench), bench.change(keys.create, ADMIN, "operator")

    assert (await door.identify(key, "http")).key_id == key_id
    assert isinstance(await door.identify("good", "http"), Seat)
    assert isinstance(await door.identify("good", "http", operating=True), Operator)
    assert await door.identify("old", "http") is None
    assert bench.events("reason", event="login.fail") == [("the OIDC token has expired",)]
