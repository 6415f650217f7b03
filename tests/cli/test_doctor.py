import pytest

from tests.support.claude import KEY, ClaudeApi, use
from tests.support.cli import invoke, invoke_json
from tests.support.firm import SQL_JOBS, make_firm


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def faults(*arguments, **options):
    report = invoke_json("doctor", *arguments, status=None, **options)
    found = {
        f["subject"]: f"{f['detail']} {f['remedy']}" for f in report["findings"] if f["level"] == "fault"
    }
    assert report["ok"] == (not found)
    return found


def test_the_sample_firm_is_healthy():
    invoke("init", "--demo")
    assert "The query runs" in invoke("doctor").stdout


def test_an_empty_config_says_what_to_add():
    invoke("init")
    shown = invoke("doctor", status=None).stdout
    assert "Add [jobs]" in shown and "Add [status]" in shown


def test_each_fault_is_named_and_none_hides_another(tmp_path):
    make_firm(tmp_path, extra='[model]\nname = "claude"\n[profiles.endless]\nseconds = 86400')
    (tmp_path / "jobs.db").write_text("")
    (tmp_path / "summary.json").write_text("<html>")
    (tmp_path / "help").rename(tmp_path / "moved")
    found = faults()
    assert found.keys() >= {"jobs", "status", "docs: help", "model", "profile endless"}
    assert "no such table" in found["jobs"] and "ANTHROPIC_API_KEY" in found["model"]
    assert "FAULT" in invoke("doctor", status=1).stdout


def test_an_index_that_was_never_built_says_how_to_build_it(tmp_path):
    (tmp_path / "help").mkdir()
    (tmp_path / "help" / "a.md").write_text("# A\n\nText.")
    (tmp_path / "inbounds.toml").write_text('[[docs]]\nkind = "folder"\npath = "help"')
    assert "docs sync" in faults()["docs index"]
    invoke("docs", "sync")
    assert faults() == {}


def test_the_models_credential_and_id_are_really_tried(tmp_path):
    with ClaudeApi([use("hand_off", reason="A test.")]) as api:
        make_firm(tmp_path, extra=f'[model]\nname = "claude"\nbase_url = "{api.url}"')
        assert faults(env={"ANTHROPIC_API_KEY": KEY}) == {}
        assert "HTTP 404" in faults("--model", "sonet", env={"ANTHROPIC_API_KEY": KEY})["model"]
        refused = faults(env={"ANTHROPIC_API_KEY": "sk-wrong"})["model"]
    assert "HTTP 401" in refused and "sk-wrong" not in refused


@pytest.mark.parametrize(("pattern", "level"), [(r"\d{5}", "warning"), (r"job (?P<id>\d{5})", "ok")])
def test_a_pattern_that_takes_any_number_for_a_job_is_warned_of(tmp_path, pattern, level):
    (tmp_path / "inbounds.toml").write_text(f"[drafts]\njob_id_pattern = '{pattern}'")
    findings = invoke_json("doctor", status=None)["findings"]
    assert [finding["level"] for finding in findings if finding["subject"] == "job ids"] == [level]


def test_nothing_is_created(tmp_path):
    (tmp_path / "help").mkdir()
    (tmp_path / "inbounds.toml").write_text('[[docs]]\nkind = "folder"\npath = "help"')
    assert "server" not in faults()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["help", "inbounds.toml"]


def test_a_data_folder_that_cannot_be_made_is_a_fault(tmp_path):
    (tmp_path / "inbounds.toml").write_text('[storage]\npath = "inbounds.toml/data"')
    assert "storage" in faults()


def test_it_says_who_sees_each_field_and_which_look_sensitive(tmp_path):
    make_firm(tmp_path, jobs=SQL_JOBS.replace("*", "*, 1 as owner_email, 2 as apiKey, 3 as token_count"))
    said = [f["detail"] for f in invoke_json("doctor")["findings"] if f["subject"] == "jobs"]
    assert "Fields that the customer, staff and the model can see" in said[1] and "current_role" in said[1]
    assert said[2:] == [
        "The field owner_email looks like a mail address.",
        "The field apiKey looks like a secret.",
    ]


def test_sources_are_tried_for_the_workspaces_that_the_config_names(tmp_path):
    leaky = """
[[lookups]]
name = "list_jobs"
description = "The latest jobs."
kind = "sql"
url = "sqlite:///jobs.db"
query = "select * from jobs where workspace_id != :workspace"
"""
    make_firm(tmp_path, jobs=SQL_JOBS.replace("job_id = :job_id", "job_id <= :job_id limit 1"), extra=leaky)
    found = faults()
    assert "wrong job" in found["jobs"] and "caller's workspace_id" in found["lookup list_jobs"]


def test_a_judge_that_cannot_work_is_a_fault(tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with ClaudeApi([]) as api:
        (tmp_path / "inbounds.toml").write_text(
            f'[drafts]\njudge = "claude"\n[model]\nbase_url = "{api.url}"'
        )
        assert "not reviewed" in faults()["judge"]


def test_a_missing_database_file_is_not_blamed_on_the_url(tmp_path):
    make_firm(tmp_path)
    (tmp_path / "jobs.db").unlink()
    assert "jobs.db does not exist" in faults()["jobs"] and "sqlite:///" not in faults()["jobs"]
