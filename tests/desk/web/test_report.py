"""The report and the cases, from one day's verdicts."""

import json
import tomllib

import pytest

from inbounds.api import ScriptedModel, Ticket, Turn, call
from inbounds.evaluation.cases import read_cases
from inbounds_client.state.events import Usage
from tests.desk.web.support import REPLY, html, running_desk, texts
from tests.support.cli import invoke, invoke_json
from tests.support.firm import make_firm


def unsure():
    search = Turn(calls=[call("search_docs", query="sso")], usage=Usage(input_tokens=70, output_tokens=5))
    return ScriptedModel([search, call("hand_off", reason="No page says.")])


@pytest.fixture(scope="module")
def day(desk, root):
    tasks = {
        "accepted": desk.run(
            Ticket(body='J-1 "failed".', history="Earlier.", notes=["Ours."]), skills=["failed-exports"]
        ),
        "edited": desk.run(),
        "rejected": desk.run(),
        "unreviewed": desk.run(),
        "spam": desk.run("Cheap pills", model=unsure()),
        "handoff": desk.run("Is there SSO?", model=unsure()),
        "foreign": desk.run("A zeppelin\x1b[2J?", "globex", unsure()),
        "repeated": desk.run("is there sso?", model=unsure()),
    }
    root.judge(tasks["accepted"])
    root.judge(tasks["edited"], reply=REPLY.replace("Job J-1 failed. ", ""))
    root.judge(tasks["rejected"], "rejected", reason='Too "curt".\nresult = 1')
    root.judge(tasks["spam"], "dismissed")
    root.judge(tasks["handoff"], "rejected", reason="It could have been answered.")
    return tasks


def test_the_report_counts_by_model_and_skill_and_lists_what_the_docs_lack(desk, day):
    config = ("--config", desk.firm.folder)
    report = invoke_json("report", "--workspace", "acme", *config)
    total = report["total"]
    assert total["drafts"] == {"accepted": 1, "edited": 1, "rejected": 1, "unreviewed": 1}
    assert (total["tasks"], total["handoffs"], total["tokens"]["input_tokens"]) == (
        6,
        {"model_handoff": 2},
        140,
    )
    assert total["unedited_share"] == 1 / 3
    assert 0 < total["median_seconds"] <= total["longest_seconds"]
    assert report["by_model"] == {"python:scripted": total}
    assert {name: group["tasks"] for name, group in report["by_skill"].items()} == {
        "(no skill)": 5,
        "failed-exports@1": 1,
    }
    [asked] = report["unanswered"]
    assert (asked["searches"], asked["tasks"]) == (["sso"], [day["repeated"], day["handoff"]])
    printed = invoke("report", *config).stdout
    assert "1 accepted, 1 edited, 1 rejected, 1 unreviewed" in printed
    assert ("zeppelin" in printed, "\x1b" in printed) == (True, False)
    assert invoke_json("report", "--since", "0s", *config)["total"]["tasks"] == 0


@pytest.mark.guarantee("G2")
def test_the_page_holds_only_the_viewers_workspaces(day, ann, root):
    assert "zeppelin" in root.get("/report").text
    assert "zeppelin" not in ann.get("/report").text + ann.get("/report?workspace=globex").text
    assert [texts(person.get("/report"), "#handoffs td")[0] for person in (ann, root)] == ["2", "3"]


def test_an_export_covers_a_period_and_a_workspace(desk, day, root):
    def exported(lines):
        return {json.loads(line)["task_id"] for line in lines.splitlines()}

    with desk.desk.db.writing() as tx:
        tx.execute("update desk_verdicts set at = at - 3 * 86400 where reason like 'Too%'")
    everything, old = exported(root.get("/verdicts.jsonl").text), {day["rejected"]}
    assert everything == {day[fate] for fate in ("accepted", "edited", "rejected", "handoff")}
    link = html(root.get("/report?days=2&workspace=acme")).css_first("a[download]").attributes["href"]
    printed = invoke("desk", "export", "--since", "2d", "--config", desk.firm.folder).stdout
    assert exported(root.get(link).text) == exported(printed) == everything - old
    assert root.get("/verdicts.jsonl?workspace=globex").text == ""


def test_a_report_makes_no_store(tmp_path):
    firm = make_firm(tmp_path)
    invoke("report", "--config", tmp_path, status=1)
    assert not (firm.config.storage.path / "runtime.db").exists()


def test_a_case_passes_the_result_that_was_accepted_and_fails_those_that_were_not(desk, day, tmp_path):
    command = ("desk", "cases", tmp_path, "--config", desk.firm.folder)
    assert len(invoke_json(*command)["written"]) == 4
    cases = {case.name.rpartition("/")[2]: case for case in read_cases([tmp_path])}
    misses = {
        fate: tuple(cases[task].expected.misses(desk.finished(task), lambda name: None))
        for fate, task in day.items()
        if task in cases
    }
    assert {fate: len(found) for fate, found in misses.items()} == {
        "accepted": 0,
        "edited": 1,
        "rejected": 1,
        "handoff": 1,
    }
    assert misses["edited"] == ("says “Job J-1 failed.”",)
    accepted = cases[day["accepted"]]
    assert accepted.expected.cites == ("needs the EDITOR role",)
    assert (accepted.ticket.body, accepted.ticket.history, accepted.ticket.notes) == (
        'J-1 "failed".',
        "Earlier.",
        ("Ours.",),
    )
    mended = tmp_path / f"{day['accepted']}.toml"
    mended.write_text("says = 'mine'")
    assert invoke_json(*command)["written"] == []
    assert tomllib.loads(mended.read_text()) == {"says": "mine"}


def test_a_replaced_draft_is_not_unreviewed_and_each_question_is_listed_until_a_rerun_answers_it(desk):
    def run(body, model, reference=None):
        return desk.run(Ticket(subject="Help", body=body, reference=reference), "hooli", model)

    def asking():
        return ScriptedModel([call("submit_draft", questions=["When?"])])

    run("Is there SSO?", unsure(), "7")
    run("Never mind that. Where is my invoice?", asking(), "7")
    run("And my receipt?", asking(), "7")
    run("Is there an API?", unsure())
    run("Is there an app?", unsure())
    run("Is there an app?", asking())
    report = invoke_json("report", "--workspace", "hooli", "--config", desk.firm.folder)
    assert (report["total"]["drafts"]["unreviewed"], report["total"]["replaced"]) == (2, 1)
    assert [asked["text"] for asked in report["unanswered"]] == ["Is there an API?", "Is there SSO?"]


def test_money_is_shown_for_each_ticket_and_customer_and_a_used_up_ceiling_is_announced(tmp_path):
    firm = make_firm(
        tmp_path, extra="[prices.default]\ninput = 10000\noutput = 60000\n[limits]\ntokens_per_day = 200"
    )
    with running_desk(firm) as desk, desk.person("root", "*") as root:
        task = desk.run(Ticket(body="Is there SSO?"), model=unsure())  # 70 tokens in and 5 out cost 1.00
        desk.run(Ticket(body="Is there SSO?"), model=unsure())
        assert texts(root.get("/"), "#stopped p") == []
        desk.run("Is there an app?", "globex", unsure())
        assert "limit on tokens is used up" in texts(root.get("/"), "#stopped p")[0]
        assert texts(root.get("/report"), "#money strong") == ["3.00"]
        assert "Cost: 1.00." in root.get(f"/tasks/{task}").text
    printed = invoke("report", "--config", tmp_path).stdout
    assert "3.00, or 1.50 a ticket" in printed
    assert "Workspace acme: 2 tasks\n  Cost      2.00, or 2.00 a ticket" in printed
