"""Rotating and naming keys, and what a login records."""

import logging
from types import SimpleNamespace

import pytest

from inbounds_common.errors import InboundsError
from inbounds_server.core import grants, keys
from inbounds_server.core.authentication import USE_NOTED_EVERY, Authenticator
from inbounds_server.core.callers import Seat
from tests.support.gate import ADMIN, START, bench

__all__ = ["bench"]  # a fixture
pytestmark = pytest.mark.anyio


def column(bench, name, key_id):
    return bench.rows(f"select {name} from keys where id = ?", key_id)[0][name]


@pytest.mark.parametrize(
    ("lifetime", "asked", "ends"),
    [(100, None, START + 140), (100, START + 50, START + 50), (None, None, None)],
)
def test_a_successor_lives_as_long_as_its_key_did_unless_told_otherwise(bench, lifetime, asked, ends):
    old = bench.key("workspace", "acme", expires_at=lifetime and START + lifetime)
    bench.now += 40
    successor, _ = bench.change(keys.rotate, ADMIN, old.key_id, 5, asked)
    assert column(bench, "expires_at", successor) == ends


@pytest.mark.guarantee("G1")
def test_a_key_is_named_by_its_id_or_by_its_live_token(bench):
    key_id, token = bench.change(keys.create, ADMIN, "operator")
    assert bench.change(keys.id_of, key_id) == bench.change(keys.id_of, token) == key_id
    bench.change(keys.revoke, ADMIN, key_id)
    for dead in (token, keys.new_token("operator")):
        with pytest.raises(InboundsError, match="not a live key"):
            bench.change(keys.id_of, dead)


def test_one_key_of_any_kind_makes_a_person_known(bench):
    bench.key("publisher", name="ci")
    assert [bench.change(keys.has_had_a_key, name) for name in ("ci", "kim")] == [True, False]


@pytest.mark.guarantee("G1")
def test_only_a_new_operator_revokes_the_seats_that_a_namesake_left(bench):
    operator, seat = bench.key("operator", "acme", name="dana"), bench.key("seat", name="dana")
    bench.revoke(operator)
    bench.key("publisher", name="dana")
    assert column(bench, "revoked_at", seat.key_id) is None
    bench.key("operator", "globex", name="dana")
    assert column(bench, "revoked_at", seat.key_id) == START


async def test_a_keys_last_use_is_noted_once_a_minute_and_a_grant_tokens_never(bench, monkeypatch):
    monkeypatch.setattr("inbounds_server.core.authentication.time", SimpleNamespace(time=lambda: bench.now))
    door, opened = Authenticator(bench.db, bench.settings.grants), bench.open()
    key_id, token = bench.change(keys.create, ADMIN, "operator")
    noted = []
    for seconds in (0, USE_NOTED_EVERY, USE_NOTED_EVERY + 1):
        bench.now = START + seconds
        assert await door.identify(token, "http") and await door.identify(opened.info.token, "http")
        noted.append(column(bench, "used_at", key_id) - START)
    assert noted == [0, 0, USE_NOTED_EVERY + 1]
    assert bench.rows("select id from keys where used_at is not null") == [{"id": key_id}]


@pytest.mark.guarantee("G1")
async def test_a_failed_login_is_logged_with_its_cause(bench, caplog):
    async def verify(token, *, operating):
        return Seat(name="sam", workspaces=(), signed_in_at=START - 1)

    door = Authenticator(bench.db, bench.settings.grants, SimpleNamespace(verify=verify))
    revoked_id, revoked = bench.change(keys.create, ADMIN, "operator")
    _, expired = bench.change(keys.create, ADMIN, "operator", expires_at=START)
    bench.change(keys.revoke, ADMIN, revoked_id)
    bench.change(grants.revoke_person, ADMIN, "sam")
    with caplog.at_level(logging.INFO, "inbounds_server"):
        assert [await door.identify(token, "http") for token in (revoked, expired, "sam's")] == [None] * 3
    causes = ["was revoked", "has expired", "older than its person's revocation"]
    for cause, record in zip(causes, caplog.records, strict=True):
        assert cause in record.fields["reason"]


def test_a_command_run_where_the_data_is_has_no_login_to_end(bench):
    bench.change(grants.revoke_person, ADMIN, "sam")
    assert bench.change(keys.still_valid, Seat(name="sam", workspaces=()))
