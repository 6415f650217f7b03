import time

import pytest

from inbounds.output import terminal
from inbounds_common.times import from_iso
from tests.support.cli import invoke, invoke_json
from tests.support.firm import make_firm


@pytest.fixture(autouse=True)
def firm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_firm(tmp_path)


def test_a_key_is_shown_once_and_can_be_revoked():
    made = [
        invoke_json("key", "create", *options.split())
        for options in (
            "--workspace acme --attempts 3",
            "--operator dana --workspaces acme,globex",
            "--seat dana",
        )
    ]
    assert all(key.keys() >= {"id", "token"} for key in made)
    invoke("key", "revoke", made[0]["id"])
    listed = {key["id"]: key for key in invoke_json("key", "list")}
    assert [bool(listed[key["id"]]["revoked_at"]) for key in made] == [True, False, False]
    shown = invoke("key", "list").stdout + str(listed)
    assert not any(key["token"] in shown for key in made)


def test_a_narrow_terminal_shows_the_id_to_revoke_in_one_piece(monkeypatch):
    monkeypatch.setattr(terminal.stdout, "_width", 80)
    made = invoke_json("key", "create", "--operator", "dana", "--workspaces", "acme,globex")
    assert made["id"] in invoke("key", "list").stdout


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--workspace acme --seat dana",
        "--operator dana",
        "--workspace acme --workspaces globex",
        "--workspace *",
        "--workspace acme --attempts 501",
        "--workspace acme --seconds 0",
    ],
)
def test_a_key_that_makes_no_sense_is_not_made(options):
    done = invoke("key", "create", *options.split(), status=None)
    assert done.exit_code != 0 and done.stdout == ""
    assert invoke_json("key", "list") == []


def test_revoking_an_unknown_key_says_so():
    assert "nothing" in invoke("key", "revoke", "nothing", status=1).stderr


def test_a_leaked_key_can_be_revoked_by_its_value_which_is_never_echoed():
    key = invoke_json("key", "create", "--workspace", "acme")
    assert invoke_json("key", "revoke", key["token"]) == {"id": key["id"], "revoked": True}
    assert key["token"] not in invoke("key", "revoke", key["token"], status=1).output


def live_ids():
    return {key["id"] for key in invoke_json("key", "list") if not key["revoked_at"]}


@pytest.mark.guarantee("G1")
def test_revoking_a_person_ends_their_keys_and_grants_and_nobody_elses():
    def join(name):
        kinds = (f"--operator {name} --workspaces acme", f"--seat {name}")
        made = {invoke_json("key", "create", *options.split())["id"] for options in kinds}
        invoke("grant", "open", "--workspace", "acme", "--ticket", "1", "--seat", name)
        return made

    dana, eli = join("dana"), join("eli")
    assert set(invoke_json("key", "revoke", "--person", "dana")["keys"]) == dana
    assert live_ids() == eli
    assert {g["seat"]: g["standing"] for g in invoke_json("grant", "list")} == {
        "dana": "closed",
        "eli": "open",
    }
    assert "No key belongs to 'Dana'" in invoke("key", "revoke", "--person", "Dana", status=1).stderr


def test_a_key_expires_when_asked_and_rotates_with_an_overlap():
    old = invoke_json("key", "create", "--workspace", "acme", "--attempts", "3", "--expires", "90d")
    [listed] = invoke_json("key", "list")
    assert from_iso(listed["expires_at"]) - from_iso(listed["created_at"]) == pytest.approx(90 * 86400, abs=5)
    invoke("key", "rotate", old["id"], "--overlap", "2h")
    before, after = invoke_json("key", "list")
    assert from_iso(before["expires_at"]) - from_iso(after["created_at"]) == pytest.approx(7200, abs=5)
    assert (after["name"], after["attempts"]) == (before["name"], 3)
    assert "such as 90d" in invoke("key", "rotate", old["id"], "--overlap", "soon", status=2).stderr


def test_a_repeated_list_of_workspaces_keeps_them_all():
    invoke("key", "create", "--operator", "dana", "--workspaces", "acme", "--workspaces", "globex,initech")
    assert invoke_json("key", "list")[0]["workspaces"] == ["acme", "globex", "initech"]


@pytest.mark.parametrize(("first", "then", "days"), [("7d", None, 7), ("7d", "30d", 30), (None, None, None)])
def test_a_rotated_key_keeps_its_lifetime_unless_given_another(first, then, days):
    old = invoke_json("key", "create", "--workspace", "acme", *(["--expires", first] if first else []))["id"]
    for _ in range(2):  # by the second time, the overlap has brought the old key's end forward
        invoke("key", "rotate", old, *(["--expires", then] if then else []))
        new = invoke_json("key", "list")[-1]
        assert days == (new["expires_at"] and round((from_iso(new["expires_at"]) - time.time()) / 86400))
