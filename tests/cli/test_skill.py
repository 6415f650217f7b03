import json
import os
import zipfile

import anyio
import pytest
from click.testing import CliRunner

from inbounds.main import main
from tests.support.cli import invoke_json
from tests.support.firm import make_firm
from tests.support.skill_files import skill_md, write_files


@pytest.fixture
def skill(tmp_path, monkeypatch):
    files = {"inbounds.toml": "", "refunds/SKILL.md": skill_md(), "refunds/scripts/a.sh": "#!/bin/sh\n"}
    monkeypatch.chdir(write_files(tmp_path, files))

    def run(*arguments, exits=0):
        result = CliRunner().invoke(main, ["skill", *arguments], catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def listed(skill, *options):
    rows = skill("list", "--json", *options)
    return [(s["workspace"], s["version"], s["latest"]) for s in rows if s["name"] == "refunds"]


def test_a_version_is_staged_rolled_out_and_rolled_back(skill, tmp_path):
    assert "refunds@1 added" in skill("add", "refunds")
    assert "refunds@1 already stored" in skill("add", "refunds")
    write_files(tmp_path, {"refunds/SKILL.md": skill_md(body="New.")})
    assert "`inbounds skill default refunds@2` rolls it out" in skill("add", "refunds", "--keep-default")
    assert listed(skill) == [(None, 1, 2)]
    assert skill("default", "refunds@latest", "--json")["version"] == 2
    skill("default", "refunds@1")
    assert "1 (held)" in skill("list")
    skill("withdraw", "refunds")
    assert "withdrawn" in skill("list")


def test_a_private_skill_is_listed_for_its_workspace_only(skill):
    skill("add", "refunds", "--workspace", "acme")
    assert listed(skill) == listed(skill, "--workspace", "acme") == [("acme", 1, 1)]
    assert listed(skill, "--workspace", "globex") == []


def test_an_empty_workspace_does_not_share_a_private_skill(skill):
    assert "cannot be an id" in skill("add", "refunds", "--workspace", "", exits=1)
    assert listed(skill) == []


def test_a_broken_skill_fails_the_command_but_not_its_neighbours(skill, tmp_path):
    write_files(tmp_path, {"bad/SKILL.md": "No header", "odd/SKILL.md": skill_md("Odd\x1b[2J")})
    bad, odd, good = skill("add", ".", "--json", exits=1)
    assert (bad["origin"], "`---`" in bad["error"]) == ("bad", True)
    assert (bool(odd["warnings"]), good["warnings"], listed(skill)) == (True, [], [(None, 1, 1)])
    assert "\x1b" not in skill("add", ".", exits=1) + skill("check", ".", exits=1)


def test_an_export_has_one_top_folder_and_imports_as_the_same_version(skill, tmp_path):
    skill("add", "refunds")
    assert skill("export", "refunds") == "refunds-1.zip\n"
    with zipfile.ZipFile(tmp_path / "refunds-1.zip") as archive:
        assert archive.namelist() == ["refunds/SKILL.md", "refunds/scripts/a.sh"]
    [again] = skill("add", "refunds-1.zip", "--json")
    assert (again["new"], again["warnings"]) == (False, [])
    skill("export", "refunds@1", "--output", "copy.zip")
    assert (tmp_path / "copy.zip").read_bytes() == (tmp_path / "refunds-1.zip").read_bytes()


def test_check_needs_no_config_and_fails_on_what_add_would_mend(skill, tmp_path):
    (tmp_path / "inbounds.toml").unlink()
    assert skill("check", "refunds") == "refunds: ok\n"
    write_files(tmp_path, {"refunds/SKILL.md": skill_md(description="Use when: late. Not for invoices.")})
    assert "needs quotes" in skill("check", "refunds", exits=1)
    assert not (tmp_path / ".inbounds").exists()


@pytest.mark.parametrize(
    ("arguments", "exits", "message"),
    [
        (["default", "failed-exports"], 2, "Say which version"),
        (["default", "failed-exports@9"], 1, "Its latest is 1"),
        (["default", "failed-exports@one"], 2, "name@3"),
        (["withdraw", "failed-exports@1"], 2, "name alone"),
        (["export", "failed-exports", "--workspace", "acme"], 1, "no skill failed-exports private to acme"),
        (["export", "failed-exports", "-o", "no/such/folder.zip"], 1, "No such file"),
        (["add", "missing"], 2, "does not exist"),
        (["add", "inbounds.toml"], 1, "not a folder"),
    ],
)
def test_a_mistake_gets_one_clear_message(skill, arguments, exits, message):
    assert message in skill(*arguments, exits=exits)


def test_no_empty_registry_is_made_beside_a_config_for_a_remote_server(skill, tmp_path):
    (tmp_path / "inbounds.toml").write_text('[server]\nurl = "https://inbounds.example.com"\n')
    assert "where the server's data is" in skill("withdraw", "refunds", exits=1)
    assert "--publisher" in skill("add", "refunds", exits=1)
    assert not (tmp_path / ".inbounds").exists()


@pytest.mark.parametrize("name", ["late-payouts", "404"])
def test_a_new_skill_passes_its_check_and_its_case_runs(skill, name):
    skill("new", name)
    assert skill("check", name) == f"{name}: ok\n"
    skill("add", name)
    assert invoke_json("eval", f"cases/{name}.toml")["cases"] == 1
    assert "exists already" in skill("new", name, exits=1)
    assert "as in late-payouts" in skill("new", "../Late Payouts", exits=2)


def test_a_repeated_option_does_not_lose_a_value_in_silence(skill):
    assert "only the last is used: 'b'" in skill("add", "refunds", "--workspace=a", "--workspace", "b")
    assert "Warning: --" not in skill("add", "refunds", "--workspace", "b")


@pytest.mark.guarantee("G1", "G2")
def test_ci_publishes_with_a_key_made_for_that_and_no_other(skill, tmp_path, monkeypatch):
    firm = make_firm(write_files(tmp_path / "server", {"a": ""}))
    with firm.serving() as server:
        write_files(
            tmp_path,
            {"inbounds.toml": f'[server]\nurl = "{server.url}"', "refunds/big.bin": os.urandom(3_000_000)},
        )
        for kind in ("operator", "workspace"):
            monkeypatch.setenv("INBOUNDS_OPERATOR_KEY", firm.key(kind, "acme", name="dana")[1])
            for command in (["add", "refunds"], ["list"], ["default", "failed-exports@1"]):
                assert "--publisher" in skill(*command, exits=1)

        monkeypatch.setenv("INBOUNDS_OPERATOR_KEY", firm.key("publisher", "*", name="ci")[1])
        [added] = skill("add", "refunds", "--json")
        assert added["digest"] == skill("check", "refunds", "--json")[0]["digest"]
        skill("add", "refunds", "--workspace", "globex")
        assert "may not be approved" in skill("default", "refunds@1")
        assert "Its latest is 1" in skill("default", "refunds@2", exits=1)
        assert listed(skill) == [(None, 1, 1), ("globex", 1, 1)]

        monkeypatch.setenv("INBOUNDS_OPERATOR_KEY", firm.key("publisher", "acme", name="acme-ci")[1])
        for command in (["add", "refunds"], ["default", "refunds@1", "--workspace", "globex"]):
            assert "may not change" in skill(*command, exits=1)
        skill("add", "refunds", "--workspace", "acme")
        assert listed(skill) == [(None, 1, 1), ("acme", 1, 1)]
    rows = firm.rows(
        "select who, event from audit where transport = 'http' and event like ? order by seq", "skill.%"
    )
    assert [" ".join(row.values()) for row in rows] == [
        *["ci skill.add"] * 2,
        "ci skill.default",
        "acme-ci skill.add",
    ]
    assert not (tmp_path / ".inbounds").exists()


def test_many_skills_are_published_over_one_connection(skill, tmp_path, monkeypatch):
    firm = make_firm(write_files(tmp_path / "server", {"a": ""}))
    monkeypatch.setenv("INBOUNDS_OPERATOR_KEY", firm.key("publisher", "*", name="ci")[1])
    skill("new", "payouts")
    with firm.serving() as server:
        write_files(tmp_path, {"inbounds.toml": f'[server]\nurl = "{server.url}"'})
        opened, connect = [], anyio.connect_tcp
        monkeypatch.setattr(anyio, "connect_tcp", lambda **to: opened.append(to) or connect(**to))
        assert [added["new"] for added in skill("add", "refunds", "payouts", "--json")] == [True, True]
    assert len(opened) == 1
