import json

import pytest
from click.testing import CliRunner

from inbounds.api import call
from inbounds.main import main
from tests.support.claude import KEY, ClaudeApi, error, use
from tests.support.firm import make_firm
from tests.support.needs import bubblewrap
from tests.support.runtime import HAND_OFF, JOB_CLAIM, write_script
from tests.support.skill_files import skill_md, write_files

CASES = {
    "cases/failed.toml": 'workspace = "acme"\nticket = "J-1 failed."\nresult = "draft"\ncites = "J-1"\n',
    "cases/foreign.toml": 'workspace = "acme"\nticket = "J-9 failed."\nresult = "handoff"\n',
}


@pytest.fixture
def firm(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, CASES))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    return make_firm(tmp_path)


def inbounds(*arguments, exits=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return json.loads(result.stdout) if "--json" in arguments else " ".join(result.output.split())


def claude_at(api, more=""):
    return f'[model]\nname = "claude"\nbase_url = "{api.url}"\n{more}\n'


def test_the_sample_firm_is_ready_to_evaluate(tmp_path, monkeypatch):
    inbounds("init", str(tmp_path), "--demo")
    monkeypatch.chdir(tmp_path)
    names = ("export-role-after-rename", "import-with-attachment", "ru-foreign-job", "unmet")
    unmet = 'workspace = "globex"\nticket = "J-42 failed."\nresult = "draft"'  # acme's job: always a handoff
    write_files(tmp_path, {"cases/unmet.toml": unmet})
    cases = [f"cases/{name}.toml" for name in names]
    told = inbounds("eval", *cases, "--candidate", "setups/no-skills.toml", "--min", "accuracy=75%")
    assert "cases/unmet: handed off, where a draft was expected" in told
    assert "Right runs 3 of 4 3 of 4" in told and "no language model" in told


def test_its_tasks_reach_the_audit_log_but_no_queue_and_no_batch(firm):
    told = inbounds("eval", "cases/failed.toml")
    assert "Draft, not sent" in told  # a single case shows its packet
    assert firm.rows("select * from tasks", store="runtime") == []
    assert any(g["ticket"].startswith("eval T-1 failed ") for g in firm.rows("select ticket from grants"))


def test_a_worse_candidate_fails_the_job(firm):
    write_files(firm.folder, {"next/setup.toml": '[model]\nname = "scripted:lazy.json"'})
    write_script(firm.folder / "next/lazy.json", [HAND_OFF])
    bounds = ["--min=change.accuracy=-10%", "--min=accuracy=0.5", "--max=attempts=0", "--max=first_token=9"]
    told = inbounds(
        "eval", "cases", "--model", "playbook", "--candidate", "next/setup.toml", *bounds, exits=1
    )
    assert "The candidate is worse on: cases/failed" in told
    assert told.count("Failed:") == 2
    assert "change.accuracy is -0.5, under -0.1" in told and "first_token was not measured" in told


def test_an_approved_skill_runs_and_leaves_no_files(firm):
    bubblewrap()
    write_files(firm.folder, {"notes/SKILL.md": skill_md("notes"), "notes/scripts/a.sh": "echo hi > a.txt"})
    inbounds("skill", "add", "notes")
    case = (
        CASES["cases/foreign.toml"] + 'loads = "notes"\nartifacts = {"*.txt" = ["hi", "bye"], "b.svg" = []}'
    )
    write_files(firm.folder, {"cases/foreign.toml": case})
    told = inbounds("eval", "cases/foreign.toml")
    assert "notes@1 cannot run" in told and "--profile deep" in told and "skill approve notes@1" in told
    inbounds("skill", "approve", "notes", "--workspace=acme", "--yes")
    command = call("run_command", skill="notes", command="sh /skill/scripts/a.sh")
    model = write_script(firm.folder / "s.json", [call("load_skill", name="notes"), command, HAND_OFF])
    report = inbounds("eval", "cases/foreign.toml", "--model", model, "--profile=deep", "--json")
    assert [file["name"] for file in report["setups"][0]["runs"][0]["packet"]["artifacts"]] == ["a.txt"]
    assert report["setups"][0]["runs"][0]["misses"] == ["*.txt does not say “bye”", "left no file b.svg"]
    assert firm.rows("select * from sandbox_work", store="runtime") == []


def routing_model(body):
    """Loads `jobs` if its description fits, then reads the job and drafts."""
    steps = [use("read_job_status", job_id="J-1"), use("submit_draft", claims=[JOB_CLAIM])]
    if "Use for failed jobs" in json.dumps(body["system"]):
        steps.insert(0, use("load_skill", name="jobs"))
    return steps[len(body["messages"]) // 2]


def test_two_versions_of_a_skill_are_compared_on_routing_tokens_and_time(firm):
    for description, options in (("Use for nothing.", []), ("Use for failed jobs.", ["--keep-default"])):
        write_files(firm.folder, {"jobs/SKILL.md": skill_md("jobs", description=description)})
        inbounds("skill", "add", "jobs", *options)
    with ClaudeApi([routing_model]) as api:
        files = {
            "case.toml": CASES["cases/failed.toml"] + 'loads = "jobs"\nnever_loads = "incident-replies"',
            "old.toml": claude_at(api),
            "new/setup.toml": claude_at(api, 'instructions = "tone.txt"\n[skills]\npin = ["jobs@2"]'),
            "new/tone.txt": "Be brief.",
            "off.toml": claude_at(api, "stream = false\n[skills]\noffer = false"),
            "forced.toml": claude_at(api, '[skills]\nload = ["jobs@2"]'),
        }
        write_files(firm.folder, files)
        with (firm.folder / "inbounds.toml").open("a") as config:
            config.write("\n[prices.default]\ninput = 2\noutput = 2\n")
        versions = inbounds(
            "eval", "case.toml", "--baseline=old.toml", "--candidate=new/setup.toml", "--json"
        )
        assert sum("Be brief." in json.dumps(body["system"]) for body in api.accepted) == 3
        others = inbounds("eval", "case.toml", "--baseline=off.toml", "--candidate=forced.toml", "--json")
    assert not api.refusals
    old, new = (setup["figures"] for setup in versions["setups"])
    assert (old["routing"], new["routing"], versions["change"]["routing"]) == (0, 1, 1)
    assert (old["accuracy"], new["accuracy"], old["attempts"], new["attempts"]) == (1, 1, 1, 1)
    [run] = versions["setups"][1]["runs"]
    assert run["packet"]["skills"][0]["version"] == 2
    assert 0 < old["tokens"] < new["tokens"] == sum(run["packet"]["usage"].values())
    assert new["cost"] == pytest.approx(new["tokens"] * 2 / 1_000_000)
    assert 0 < new["first_token"] < new["seconds"]

    off, forced = others["setups"]
    assert off["figures"]["routing"] is off["figures"]["first_token"] is others["change"]["routing"] is None
    assert off["figures"]["tokens"] < old["tokens"]
    assert forced["runs"][0]["needed_skills"] == {} and forced["runs"][0]["packet"]["skills"]


def test_a_baseline_that_could_not_run_lets_no_candidate_pass(firm):
    with ClaudeApi([error(401, "The key has expired.")]) as api:
        write_files(firm.folder, {"old.toml": claude_at(api), "new.toml": ""})
        options = ["--baseline=old.toml", "--candidate=new.toml", "--min=change.accuracy=0"]
        told = inbounds("eval", "cases", *options, exits=1)
    assert "An outage ended 2 of the baseline's 2 runs" in told and "The key has expired." in told


@pytest.mark.parametrize(
    ("option", "files", "message"),
    [
        ("--min=acuracy=1", {}, "choose from accuracy"),
        ("--min=accuracy", {}, "write NAME=NUMBER"),
        ("--max=routing=80", {}, "write a share as 80%"),
        ("--max=tokens=10%", {}, "not a share"),
        ("--min=change.accuracy=0", {}, "needs --candidate"),
        ("--candidate=b.toml", {"b.toml": "[skills]\nofer = false"}, "skills.ofer: unknown key"),
        ("--candidate=b.toml", {"b.toml": 'profile = "quick"'}, "no profile 'quick'"),
        (
            "--candidate=b.toml",
            {"b.toml": '[skills]\npin = ["failed-exports@7"]'},
            "no skill failed-exports@7",
        ),
        (
            "b.toml",
            {"b.toml": CASES["cases/failed.toml"] + 'never_loads = "typo"'},
            "b: acme has no skill typo",
        ),
    ],
)
def test_a_mistake_stops_it_before_any_case_runs(firm, option, files, message):
    write_files(firm.folder, files)
    with ClaudeApi([use("hand_off", reason="No.")]) as api:
        write_files(firm.folder, {"a.toml": claude_at(api)})
        assert message in inbounds("eval", "cases", "--baseline=a.toml", option, exits=1)
    assert not api.accepted


def test_no_run_sees_another_as_its_thread(firm, tmp_path):
    write_files(
        tmp_path, {"cases/more/failed.toml": 'workspace = "acme"\nticket = "Any news?"\nresult = "either"'}
    )
    [setup] = inbounds("eval", "cases", "--repeat", "2", "--json")["setups"]
    assert [run["packet"]["ticket"]["history"] for run in setup["runs"]] == [""] * 6
