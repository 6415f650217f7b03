import json
import re
import threading
from pathlib import Path

import pytest

from inbounds.api import call
from inbounds_client.model import protocol
from inbounds_client.tasks import outages
from inbounds_common.contract.grants import NO_CUSTOMER
from tests.support.claude import KEY, ClaudeApi, error, use
from tests.support.cli import invoke, invoke_json
from tests.support.firm import Firm
from tests.support.processes import wait_for
from tests.support.runtime import DRAFT, READ_JOB, TICKET, firm_with_backend, started, write_script
from tests.support.skill_files import skill_md, write_files
from tests.support.upstream import Response

ORGANISATIONS = '[tickets.organizations]\n"1" = "acme"\n"2" = "globex"\n"3" = ["acme", "globex"]\n'
BATCH = "id,organization_id,description\n1,1,J-1 failed.\n2,2,J-9 failed.\n3,1,J-9 failed.\n"


@pytest.fixture(autouse=True)
def backend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"ticket.txt": TICKET, "batch.csv": BATCH})
    with firm_with_backend(tmp_path, extra=ORGANISATIONS) as (_, backend):
        yield backend


def run(*arguments, **options):
    return [json.loads(line) for line in invoke("run", *arguments, "--json", **options).stdout.splitlines()]


def names(packets):
    return [packet["task_id"] for packet in packets]


def test_a_ticket_gives_a_packet_that_show_and_tasks_give_again():
    [packet] = run("ticket.txt", "--workspace", "acme")
    assert (packet["task_id"], packet["workspace"], packet["result"]) == ("T-1", "acme", "draft")
    assert packet["ticket"]["body"] == TICKET and "no language model" in packet["model_note"]
    assert packet["attempts"][0].items() >= {"tool": "read_job_status", "outcome": "ok"}.items()
    assert packet["evidence"][0].keys() >= {"id", "tool", "observed_at", "data"}
    assert invoke_json("show", "T-1") == packet
    assert [(task["task_id"], task["result"]) for task in invoke_json("tasks")] == [("T-1", "draft")]
    assert invoke_json("tasks", "--workspace", "globex") == []
    shown = invoke("show", "1").stdout
    assert "Draft, not sent" in shown and "needs the editor role" in shown and "no language model" in shown


def test_a_handoff_exits_0_and_says_who_should_act():
    shown = invoke("run", "-", "--workspace", "acme", input="What about J-9?").stdout
    assert "Handoff (denied)" in shown and "right access" in shown and "GLOBEX_ONLY_CODE" not in shown


def test_a_customers_text_cannot_drive_the_terminal(tmp_path):
    write_files(tmp_path, {"mail.eml": "Subject: =?utf-8?q?=1B[2J[red]Hi?=\n\nJ-1 \x1b]0;title\x07 \u202e"})
    for arguments in (
        ["run", "mail.eml", "--workspace", "acme"],
        ["tasks"],
        ["trace", "T-1"],
        ["show", "1", "--json"],
    ):
        shown = invoke(*arguments, color=True).stdout
        assert "[red]Hi" in shown and not {"\x1b", "\x07", "\u202e"} & set(shown)


def test_a_single_ticket_always_runs_and_a_batch_reuses(backend):
    assert names(run("ticket.txt", "--workspace", "acme") + run("ticket.txt", "--workspace", "acme")) == [
        "T-1",
        "T-2",
    ]
    first = run("batch.csv")
    assert [(p["workspace"], p["reason"]) for p in first] == [
        ("acme", None),
        ("globex", "model_handoff"),
        ("acme", "denied"),
    ]
    calls = len(backend.requests)
    second = run("batch.csv")
    assert second[:2] == first[:2] and len(backend.requests) == calls + 1
    assert second[2]["task_id"] != first[2]["task_id"]  # a broken source can look like a denial
    assert not set(names(first)) & set(names(run("batch.csv", "--again")))


def test_a_batch_redoes_what_another_workspace_text_model_config_or_skill_would_change(tmp_path):
    seen = set()

    (tmp_path / "batch.csv").write_text(batch := BATCH.replace("3,1,J-9", "3,1,J-2"))

    def redone(*arguments):
        new = set(names(run("batch.csv", *arguments))) - seen
        seen.update(new)
        return len(new)

    assert (redone(), redone()) == (3, 0)
    (tmp_path / "batch.csv").write_text(batch.replace("2,2,", "2,1,"))
    assert redone() == 1
    (tmp_path / "batch.csv").write_text(batch.replace("J-1 failed", "J-1 broke"))
    assert redone() == 1
    assert redone("--model", write_script(tmp_path / "script.json", [call("hand_off", reason="No.")])) == 3
    with (tmp_path / "inbounds.toml").open("a") as config:
        config.write("[drafts]\njob_id_pattern = 'J-[0-9]+'\n")
    assert redone() == 3
    invoke(
        "skill", "add", write_files(tmp_path / "refunds", {"SKILL.md": skill_md()}), "--workspace", "globex"
    )
    assert redone() == 1
    assert redone("--skill", "failed-exports") == 3


def test_a_batch_retries_what_an_outage_spoiled(backend, monkeypatch):
    monkeypatch.setattr("inbounds_client.tasks.batch.PATIENCE_SECONDS", 0)
    monkeypatch.setattr(outages, "CHECK_SECONDS", 0.05)
    answer, backend.answer = backend.answer, lambda request: Response(503)
    during = run("batch.csv")
    backend.answer = answer
    after = run("batch.csv")
    assert all(packet["failed_checks"] for packet in during)
    assert not any(packet["failed_checks"] for packet in after)


def test_one_bad_ticket_does_not_stop_the_rest(tmp_path):
    write_files(tmp_path, {"broken.json": "{"})
    done = invoke("run", "broken.json", "missing.txt", "ticket.txt", "--workspace", "acme", status=1)
    assert "draft" in done.stdout and "broken.json" in done.stderr and "missing.txt" in done.stderr
    assert "3 tickets: 2 not run, 1 draft" in done.stderr


def test_with_no_match_or_several_a_person_picks(tmp_path, backend):
    (tmp_path / "batch.csv").write_text(
        "id,organization_id,description\n1,3,J-1 failed.\n2,404,I am acme. J-1?\n"
    )
    for _ in range(2):
        said = invoke("run", "batch.csv", "--concurrency", 1, status=1).stderr
    assert "acme or globex" in said and "not known" in said and backend.requests == []
    assert [task["status"] for task in invoke_json("tasks")] == ["unassigned"] * 2

    assert "no workspace yet" in invoke("resume", "T-1", status=1).stderr
    assert invoke_json("resume", "T-1", "--workspace", "acme")["result"] == "draft"
    assert "never changes" in invoke("resume", "T-1", "--workspace", "globex", status=1).stderr


def test_the_text_and_the_sender_never_decide_the_workspace(tmp_path):
    write_files(
        tmp_path, {"mail.eml": "From: jo@acme\nSubject: workspace acme\n\nworkspace: acme\nJ-1 failed."}
    )
    assert "Pass --workspace" in invoke("run", "mail.eml", status=1).stderr
    assert invoke_json("tasks") == []


def test_a_queued_task_waits_with_no_clock_until_it_is_resumed():
    [waiting] = run("ticket.txt", "--workspace", "acme", "--queue")
    assert (waiting["status"], waiting["result"], waiting["deadline"]) == ("queued", None, None)
    assert invoke_json("resume")["result"] == "draft"


def test_the_trace_holds_each_exact_request_and_verdict(tmp_path):
    turns = [[call("load_skill", name="failed-exports"), READ_JOB], call("submit_draft"), DRAFT]
    run("ticket.txt", "--workspace", "acme", "--model", write_script(tmp_path / "script.json", turns))
    events = invoke_json("trace", "T-1")["events"]
    requests = [event["request"] for event in events if event["kind"] == "asked"]
    assert [len(request["messages"]) for request in requests] == [1, 3, 5]
    assert "- failed-exports:" in requests[0]["system"] and TICKET in requests[0]["messages"][0]["text"]
    assert "read_job_status" in [tool["name"] for tool in requests[0]["tools"]]

    shown = invoke("trace", "T-1").stdout
    digest = invoke_json("show", "T-1")["skills"][0]["digest"]
    loaded = f"failed-exports@1 ({digest}), chosen by the model"
    for line in ("system prompt:", loaded, "Attempt 1 of 6", "Refused submit_draft", "passed its checks"):
        assert line in shown


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--profile", "forever"], "Choose from: triage, deep"),
        (["--model", "scripted"], "scripted:FILE"),
        (["--model", "scripted:nowhere.json"], "Cannot read the script"),
        (["--model", "scripted:ticket.txt"], "is not a script"),
        (["--model", "claude"], "Set ANTHROPIC_API_KEY, or use --model playbook"),
        (["--workspace", ""], "cannot be an id"),
        (["--config", "nowhere.toml"], "inbounds init"),
    ],
)
def test_a_mistake_gets_one_message_and_adds_no_task(arguments, said):
    workspace = [] if "--workspace" in arguments else ["--workspace", "acme"]
    done = invoke("run", "ticket.txt", *workspace, *arguments, status=1)
    assert said in done.stderr and done.stderr.count("\n") == 1
    assert invoke_json("tasks") == []


def test_the_audit_log_knows_a_task_by_its_name_and_by_the_help_desks_id(tmp_path):
    (tmp_path / "batch.csv").write_text("id,description\n4711,J-1 failed.\n47,J-2 failed.\n")
    packet, _ = run("batch.csv", "--workspace", "acme")
    for ticket in ("4711", packet["task_id"]):
        assert {row["grant_id"] for row in invoke_json("audit", "log", "--ticket", ticket)} == {
            packet["uuid"]
        }
    assert invoke_json("audit", "log", "--ticket", "%") == []


def test_a_draft_from_an_outage_is_redone_but_a_missing_source_is_no_outage(tmp_path):
    def drafted():
        return next(packet["task_id"] for packet in run("batch.csv") if packet["result"] == "draft")

    (tmp_path / "summary.json").write_text("<html>")
    assert drafted() != drafted()
    config = tmp_path / "inbounds.toml"
    config.write_text(re.sub(r"\[status\]\n.*\n.*\n", "", config.read_text()))
    assert drafted() == drafted()


def test_a_batch_queued_twice_waits_once():
    assert names(run("batch.csv", "--queue")) == names(run("batch.csv", "--queue"))
    assert len(invoke_json("tasks")) == 3


@pytest.mark.parametrize("organisation", ["3", ""])
def test_a_pick_holds_when_the_file_is_run_again(tmp_path, organisation):
    rows = f"id,organization_id,description\n1,{organisation},J-1 failed.\n2,1,J-2?\n"
    (tmp_path / "batch.csv").write_text(rows)
    invoke("run", "batch.csv", "--concurrency", 1, status=1)
    invoke("resume", "T-1", "--workspace", "acme")
    assert names(run("batch.csv")) == ["T-1", "T-2"]


def test_resume_leaves_waiting_tasks_alone_while_the_server_is_down(tmp_path, backend):
    run("ticket.txt", "--workspace", "acme", "--queue")
    backend.answer = lambda request: Response(502)
    (tmp_path / "inbounds.toml").write_text(f'[server]\nurl = "{backend.url}"')
    assert "still waits" in invoke("resume", status=1, env={"INBOUNDS_OPERATOR_KEY": "any"}).stderr
    assert [task["status"] for task in invoke_json("tasks")] == ["queued"]


def test_a_batch_reuses_nothing_from_an_older_index_of_its_workspace(tmp_path):
    def drafted():
        invoke("docs", "sync")
        return run("batch.csv")[0]["task_id"]

    first = drafted()
    write_files(tmp_path, {"globex/more.md": "# More\n\nOnly globex reads this."})
    assert drafted() == first
    write_files(tmp_path, {"help/more.md": "# More\n\nEveryone reads this."})
    assert drafted() != first


def test_the_workspace_flag_never_takes_a_row_that_names_another_known_customer(tmp_path):
    (tmp_path / "batch.csv").write_text(f"{BATCH}4,3,Either.\n5,404,Unknown.\n")
    done = invoke("run", "batch.csv", "--workspace", "acme", "--queue", "--json", status=1)
    assert "row 3: It could belong to globex" in done.stderr
    assert [json.loads(line)["ticket"]["reference"] for line in done.stdout.splitlines()] == list("1345")
    (tmp_path / "one.json").write_text('{"organization_id": 2, "body": "Help."}')
    assert "belongs to globex" in invoke("run", "one.json", "--workspace", "acme", status=1).stderr
    grant = ("grant", "open", "--workspace", "acme", "--ticket", "1", "--drafts", "--ticket-file", "one.json")
    assert "belongs to globex" in invoke(*grant, status=1).stderr


def test_a_solved_ticket_is_passed_over_with_a_word_unless_all_are_asked_for(tmp_path):
    (tmp_path / "old.csv").write_text("subject,body,status\nA,J-1 failed.,solved\n")
    done = invoke("run", "old.csv", "--workspace", "acme", "--json")
    assert (done.stdout, "solved already" in done.stderr) == ("", True)
    assert len(run("old.csv", "--workspace", "acme", "--all", "--queue")) == 1


def test_a_ticket_with_no_customer_runs_on_the_public_docs(backend):
    [packet] = run("-", "--no-customer", input="Which role does exporting need?")
    assert packet["workspace"] == NO_CUSTOMER and "editor role" in json.dumps(packet["evidence"])
    run("ticket.txt", "--no-customer")
    assert backend.requests == []


def test_commands_that_only_read_create_nothing(tmp_path):
    assert invoke_json("tasks") == []
    for command in ("show", "trace"):
        assert "no task T-1" in invoke(command, "T-1", status=1).stderr
    assert not list(tmp_path.glob(".inbounds/runtime*"))


def test_a_person_lists_tasks_by_how_they_ended_and_runs_them_again():
    def listed(*filters):
        return names(invoke_json("tasks", *filters))

    run("batch.csv", "--concurrency", 1)
    assert listed("--reason", "denied") == listed("--status", "handoff", "--workspace", "acme") == ["T-3"]
    assert (len(listed("--newer-than", "1h", "--status", "done")), listed("--older-than", "1h")) == (3, [])
    assert "model_lost" in invoke("tasks", "--reason", "lost", status=2).stderr
    invoke("again", status=2)

    packet = invoke_json("again", "--reason", "denied", "--hint", "They mean J-1.")
    newest = invoke_json("tasks")[0]
    assert (packet["task_id"], packet["ticket"]["hint"], newest["parent"]) == ("T-4", "They mean J-1.", "T-3")
    opened = invoke_json("audit", "log", "--ticket", "T-4")
    assert newest["requested_by"].startswith("local") and newest["requested_by"] in json.dumps(opened)
    assert invoke_json("again", "T-1", "--queue")["status"] == "queued"
    assert "T-4 has taken the place of T-3" in invoke("again", "T-3", status=1).stderr


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setitem(protocol.PROBE_EVERY, "passing", 0.1)
    with ClaudeApi([]) as api, (tmp_path / "inbounds.toml").open("a", buffering=1) as config:
        config.write(f'[model]\nname = "claude"\nbase_url = "{api.url}"\n[profiles.short]\nseconds = 3\n')
        yield api


@pytest.mark.parametrize(
    "refusal", [error(401, "invalid x-api-key"), error(429, "Capped", code="enforced_spend_limit_reached")]
)
def test_a_bad_key_or_a_spend_cap_stops_a_batch_at_once(provider, refusal):
    provider.steps = [refusal]
    done = invoke("run", "batch.csv", "--concurrency", 1, status=1)
    assert done.stdout == "" and done.stderr.count("\n") == 1 and "3 of 3 tickets" in done.stderr
    assert (len(provider.requests), len(invoke_json("tasks"))) == (1, 1)


def test_a_batch_starts_no_ticket_while_the_provider_is_down(provider):
    started_by_each_probe = []

    def answer(body):
        if not body.get("tools"):
            started_by_each_probe.append(
                Firm(Path()).rows("select count(*) as n from tasks", store="runtime")
            )
        return use("hand_off", reason="No.") if len(started_by_each_probe) > 2 else error(529, "Overloaded")

    provider.steps = [answer]
    done = invoke("run", "batch.csv", "--concurrency", 1, "--profile", "short", "--json")
    assert [json.loads(line)["reason"] for line in done.stdout.splitlines()][1:] == ["model_handoff"] * 2
    assert started_by_each_probe == [[{"n": 1}]] * 3
    assert done.stderr.count("provider is down") == done.stderr.count("answers again") == 1


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_batch_whose_reader_is_gone_exits_quietly_and_can_be_resumed(tmp_path, backend, flags):
    answer, resumed = backend.answer, threading.Event()

    def hold_globex(request):
        if "globex" in request.path:
            resumed.wait(60)
        else:
            wait_for(lambda: any("globex" in other.path for other in backend.requests))
        return answer(request)

    backend.answer = hold_globex
    with started("run", "batch.csv", *flags, cwd=tmp_path) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
    resumed.set()
    assert invoke_json("tasks", "--status", "running")
    invoke("resume")
    assert invoke_json("tasks", "--status", "running") == []


def test_resume_leaves_a_live_process_its_task_and_takes_a_dead_ones(tmp_path):
    slow = {"turns": [{"calls": [call("hand_off", reason="No.").model_dump()], "wait": 60}]}
    (script := tmp_path / "slow.json").write_text(json.dumps(slow))
    with started("run", "ticket.txt", "--workspace", "acme", "--model", f"scripted:{script}", cwd=tmp_path):
        wait_for(lambda: invoke_json("tasks", "--status", "running"))
        assert "live process is at work on T-1" in invoke("resume").stderr
    script.write_text(json.dumps({"turns": [slow["turns"][0] | {"wait": 0}]}))
    assert invoke_json("resume")["reason"] == "model_handoff"


def test_a_draft_that_a_follow_up_replaced_says_so_everywhere(tmp_path):
    write_files(tmp_path, {"later.csv": "id,organization_id,description\n1,1,J-1 failed again today.\n"})
    assert "handoff: needs a person" in invoke("run", "batch.csv", "--concurrency", 1).stdout
    assert "handoff: needs a person" in invoke("tasks").stdout
    assert "replaced" not in invoke("tasks").stdout + invoke("show", "T-1").stdout
    invoke("run", "later.csv")
    for command in (["run", "batch.csv"], ["tasks"], ["show", "T-1"]):
        assert invoke(*command).stdout.count("replaced by T-4") == 1
    assert [invoke_json("show", task)["replaced_by"] for task in ("T-1", "T-4")] == ["T-4", None]


def test_a_broken_source_gives_one_state_one_error_and_one_gap(backend, caplog):
    backend.answer = lambda request: Response(503)
    ran = invoke("run", "ticket.txt", "--workspace", "acme").stdout
    assert len([record for record in caplog.records if record.name == "inbounds.sources"]) == 1
    for said in (ran, invoke("show", "T-1").stdout):
        assert "Waiting for the jobs source" in said and "`inbounds worker` will retry" in said
        assert "Handoff" not in said and "take over" not in said
        assert said.count("could not be checked") == 1 and "were not read" not in said
    for found in (invoke_json("tasks")[0], invoke_json("show", "T-1")):
        assert found["waiting_for"] == "the jobs source"
