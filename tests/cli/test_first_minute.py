import json
import re
import subprocess
import sys

import pytest

from inbounds.config import load_config
from inbounds.main import MODULES
from tests.support.cli import inbounds, invoke, invoke_json
from tests.support.needs import shared_data


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_demo_shows_a_draft_a_denial_and_a_crash(tmp_path):
    done = inbounds("demo", "--json", cwd=tmp_path)
    draft, denied, resumed = map(json.loads, done.stdout.splitlines())

    assert "EXPORT_ROLE_REQUIRED" in draft["reply"] and {c["evidence"] for c in draft["claims"]} == {
        "E1",
        "E2",
        "ticket",
    }
    assert "break it?” What we checked does not show" in draft["reply"] and "was viewer" not in draft["reply"]
    assert (denied["reason"], denied["evidence"]) == ("denied", [])
    assert (resumed["result"], resumed["resumes"], resumed["attempts"][0]["outcome"]) == (
        "draft",
        1,
        "unknown",
    )
    assert "Try your own ticket" in done.stderr and list(tmp_path.iterdir()) == []


def test_help_imports_nothing_heavy():
    code = "import sys, inbounds.main as m; m.main(['--help'], standalone_mode=False); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "selftest" in printed and not {"pydantic", "mcp", "anthropic", "rich", "httpx2"} & set(
        printed.split()
    )


def test_no_commands_help_loads_the_runtime_or_the_search():
    helps = (
        f"[m.main([name, '--help'], standalone_mode=False) for name in {sorted(MODULES.keys() - {'key'})}]"
    )
    code = f"import sys, inbounds.main as m; {helps}; print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "inbounds.commands.skill" in printed.split()
    assert not {"inbounds_client", "inbounds_server.search", "mcp", "httpx2"} & set(printed.split())


@pytest.mark.parametrize("command", MODULES)
def test_every_command_has_help(command):
    assert f"inbounds {command}" in invoke(command, "--help").stdout


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "inbounds.toml").write_text("# mine")
    for flags in ([], ["--demo"]):
        assert "exists already" in invoke("init", *flags, status=1).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("inbounds.toml", "# mine")]


def test_each_example_in_the_written_config_is_valid(tmp_path):
    invoke("init")
    blocks = [b for b in (tmp_path / "inbounds.toml").read_text().split("\n\n") if b.startswith("# [")]
    assert len(blocks) > 8
    for block in blocks:
        (tmp_path / "one.toml").write_text(re.sub("(?m)^# ", "", block))
        assert load_config(tmp_path / "one.toml").model_fields_set


def test_the_config_is_found_by_flag_or_variable_and_paths_follow_it(tmp_path):
    invoke("init", "firm", "--demo")
    run = ("run", "firm/tickets/export-failed.eml", "--workspace", "acme")
    assert invoke_json("--config", "firm/inbounds.toml", *run)["result"] == "draft"
    assert len(invoke_json("tasks", env={"INBOUNDS_CONFIG": "firm"})) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["firm"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"[limits]\natempts = 3", "limits.atempts: unknown key"),
        (b"[limit]", "limit: unknown key"),
        (b"[limits]\nattempts = 0", "limits.attempts"),
        (b"[limits", "not valid TOML"),
        ("# Привет".encode("cp1251"), "not UTF-8"),
        (b"[drafts]\njob_id_pattern = '('", "not a regular expression"),
    ],
)
def test_a_bad_config_gets_one_message_that_names_the_cause(tmp_path, content, said):
    (tmp_path / "inbounds.toml").write_bytes(content)
    assert said in invoke("tasks", status=1).stderr


def test_a_config_as_notepad_saves_it_is_read(tmp_path):
    (tmp_path / "inbounds.toml").write_bytes(b"\xef\xbb\xbf[limits]\r\nattempts = 3\r\n")
    assert load_config(tmp_path).limits.attempts == 3


def test_real_docs_a_real_status_page_and_a_mail_give_a_draft_that_blames_no_incident(tmp_path):
    docs, status = shared_data("docs/triggerdev"), shared_data("statuspage/instructure-summary.json")
    (tmp_path / "jobs.db").touch()
    (tmp_path / "inbounds.toml").write_text(f"""
        [jobs]
        kind = "sql"
        url = "sqlite:///jobs.db"
        query = '''select * from (select 'run_7hq2' as job_id, 'w1' as workspace_id, 'failed' as status,
            'TASK_RUN_STALLED_EXECUTING' as error_code) where job_id = :job_id and workspace_id = :workspace'''
        [[docs]]
        kind = "folder"
        path = '{docs}'
        [status]
        kind = "statuspage"
        path = '{status}'
    """)
    (tmp_path / "ticket.eml").write_text("From: jo@example.com\nSubject: It died\n\nWhy did run_7hq2 stop?\n")
    invoke("docs", "sync")
    packet = invoke_json("run", "ticket.eml", "--workspace", "w1")

    assert packet["result"] == "draft"
    assert any(
        "TASK_RUN_STALLED_EXECUTING" in c["quote"] and "heartbeat" in c["quote"] for c in packet["claims"]
    )
    assert (
        "Amazon" in str(packet["evidence"]) and "Amazon" not in f"{packet['reply']}{packet['open_questions']}"
    )
