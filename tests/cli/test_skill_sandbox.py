import json
import socket

import pytest

from tests.support.cli import invoke
from tests.support.needs import bubblewrap

SKILL = "---\nname: counting\ndescription: Use when lines need counting. Do not use otherwise.\n---\nCount.\n"
RUN = ("skill", "run", "counting", "--workspace", "acme")
APPROVE = ("skill", "approve", "counting", "--workspace", "acme")


@pytest.fixture
def firm(tmp_path, monkeypatch):
    bubblewrap()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inbounds.toml").write_text("")
    (tmp_path / "counting").mkdir()
    (tmp_path / "counting/SKILL.md").write_text(SKILL)
    invoke("skill", "add", "counting")
    return tmp_path


def test_nothing_runs_until_a_person_approves_that_version(firm):
    unanswered = invoke(*APPROVE, status=1)
    assert "SKILL.md" in unanswered.stderr and "Nothing was approved" in unanswered.stderr
    refused = invoke(*RUN, "--", "echo", "ran", status=1)
    assert refused.stdout == "" and "skill approve counting@1" in refused.stderr

    invoke(*APPROVE, input="y\n")
    assert invoke(*RUN, "--", "echo", "$HOME; ran").stdout == "$HOME; ran\n"

    (firm / "counting/SKILL.md").write_text(f"{SKILL}Twice.\n")
    invoke("skill", "add", "counting")
    newer = invoke("skill", "run", "counting@2", "--workspace", "acme", "--", "true", status=1)
    assert "skill approve counting@2" in newer.stderr


def test_an_author_gets_the_commands_output_files_and_exit_code(firm):
    assert json.loads(invoke(*APPROVE, "--yes", "--json").stdout)["version"] == 1
    (firm / "a b.csv").write_text("1\n2\n")
    line = r"mkdir d; wc -l < '/attachments/a b.csv' > d/count; printf '\033[2Jdone'; exit 3"
    done = invoke(*RUN, "--attach", "a b.csv", "--out", "out", "--", line, status=3)
    assert done.stdout == "\ufffd[2Jdone\n"
    assert (firm / "out/d/count").read_text() == "2\n"

    (firm / "inbounds.toml").write_text("[sandbox]\nseconds = 0.5\n")
    late = invoke(*RUN, "--json", "--", "sleep 50", status=124)
    result = json.loads(late.stdout)
    assert (result["timed_out"], result["artifacts"]) == (True, [])


def test_an_approval_can_be_taken_back_in_one_workspace(firm):
    elsewhere = ("counting", "--workspace", "globex")
    invoke(*APPROVE, "--yes")
    invoke("skill", "approve", *elsewhere, "--yes")
    invoke(*APPROVE, "--revoke")
    assert "not approved" in invoke(*RUN, "--", "true", status=1).stderr
    assert invoke("skill", "run", *elsewhere, "--", "echo", "ran").stdout == "ran\n"
    assert "nothing was changed" in invoke(*APPROVE, "--revoke", status=1).stderr


def test_a_revocation_reaches_the_audit_log_once_the_server_is_back(firm):
    invoke(*APPROVE, "--yes")
    usual = (firm / "inbounds.toml").read_text()
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        (firm / "inbounds.toml").write_text(f'[server]\nurl = "http://127.0.0.1:{down.getsockname()[1]}"')
        invoke(*APPROVE, "--revoke", env={"INBOUNDS_OPERATOR_KEY": "inb_operator_x"})
    (firm / "inbounds.toml").write_text(usual)
    assert "not approved" in invoke(*RUN, "--", "true", status=1).stderr
    assert invoke("audit", "export").stdout.count('"sandbox.revoke"') == 1


def test_approval_can_name_several_workspaces_or_all_and_is_audited(firm):
    (firm / "inbounds.toml").write_text('[tickets.organizations]\n1 = "acme"')
    told = invoke(*APPROVE, "--workspace", "acmee", "--yes").stderr
    assert told.count("Warning") == 1 and "acmee. Did you mean acme?" in told
    invoke(*RUN, "--", "true")
    elsewhere = ("skill", "run", "counting", "--workspace", "globex", "--", "true")
    invoke(*elsewhere, status=1)
    invoke("skill", "approve", "counting", "--workspace", "*", "--yes")
    invoke(*elsewhere)
    assert "Approved for *, acme, acmee" in " ".join(invoke("doctor", status=None).output.split())
    assert "nothing was changed" in invoke(*APPROVE, "--revoke", status=1).stderr
    invoke("skill", "approve", "counting", "--workspace", "*", "--revoke")
    invoke(*RUN, "--", "true", status=1)
    log = invoke("audit", "export").stdout
    assert [log.count(f'"sandbox.{event}"') for event in ("approve", "command", "revoke")] == [3, 2, 1]


def test_a_rollout_that_leaves_scripts_unapproved_says_so(firm):
    (firm / "counting/scripts").mkdir()
    (firm / "counting/scripts/a.sh").write_text("true")
    invoke(*APPROVE, "--yes")
    assert "Warning" not in invoke("skill", "add", "counting", "--keep-default").stderr
    assert "counting@2 are not approved for acme" in invoke("skill", "default", "counting@2").stderr
    invoke(*APPROVE, "--yes")
    assert "Warning" not in invoke("skill", "default", "counting@2").stderr
    [listed] = (s for s in json.loads(invoke("skill", "list", "--json").stdout) if s["name"] == "counting")
    assert [(each["version"], each["workspace"]) for each in listed["approvals"]] == [
        (1, "acme"),
        (2, "acme"),
    ]
