from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from inbounds.api import Ticket
from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_desk.web import reviews, store
from inbounds_desk.web.pages.task import give_verdict
from tests.desk.web.support import REPLY, html, running_desk, texts
from tests.support.firm import make_firm


def test_a_verdict_is_exported_with_its_edit_reviewer_model_and_skills(tmp_path, storage):
    with running_desk(make_firm(tmp_path, storage=storage)) as desk, desk.person("ann", "acme") as ann:
        older, task = desk.run(), desk.run(skills=["failed-exports"])
        response = ann.judge(task, reply="Привет,\r\n\r\nJ-1\u2028 failed.\0")
        assert response.url.path == f"/tasks/{older}"
        assert texts(response, "#toast span") == [f"{task} accepted"]
        assert texts(ann.get("/?view=accepted"), ".row .name") == [task]
        [line], packet = ann.verdicts(task), desk.finished(task)
    assert line.pop("reviewed_at") >= packet.finished_at
    assert line == {
        "task_id": task,
        "uuid": packet.uuid,
        "workspace": "acme",
        "verdict": "accepted",
        "reason": None,
        "reviewer": "ann",
        "latest": True,
        "ticket": {"subject": "", "body": "J-1 failed.", "reference": None},
        "result": "draft",
        "handoff_reason": None,
        "reply": REPLY,
        "edited_reply": "Привет,\n\nJ-1\u2028 failed.\ufffd",
        "model": "python:scripted",
        "profile": "triage",
        "skills": [
            {
                "name": "failed-exports",
                "version": 1,
                "digest": packet.skills[0].digest,
                "chosen_by": "operator",
            }
        ],
    }


def test_a_browsers_line_ends_are_no_edit_and_a_double_click_is_one_verdict(desk, ann):
    task = desk.run()
    for _ in range(2):
        assert ann.judge(task, reply=REPLY.replace("\n", "\r\n")).status_code == 200
    assert [line["edited_reply"] for line in ann.verdicts(task)] == [None]


def test_a_bad_verdict_is_refused_and_the_edit_is_kept(desk, ann):
    task = desk.run()
    refusals = {
        "Say why": {"verdict": "rejected", "reason": " "},
        "accepted or rejected": {"verdict": "maybe"},
        "Shorten it": {"verdict": "rejected", "reason": "x" * 2001},
    }
    for message, fields in refusals.items():
        response = ann.judge(task, reply="My edit.", **fields)
        assert response.status_code == 422
        assert message in texts(response, "[role=alert]")[0]
        assert texts(response, "#reply") == ["My edit."]
    assert "The reply is empty" in ann.judge(task, reply=" ").text
    assert ann.verdicts(task) == []


def test_an_unfinished_task_cannot_be_judged(desk, root):
    assert "is not finished" in root.judge(desk.hold("Whose?", [])).text


def test_a_colleagues_verdict_is_replaced_only_by_someone_who_has_seen_it(desk, ann, root):
    task = desk.run()
    root.judge(task, "rejected", reason="Too curt.")
    refused = ann.judge(task, reply="My edit.")
    assert f"root rejected {task} while you had it open" in texts(refused, "[role=alert]")[0]
    seen = html(refused).css_first("[name=seen]").attributes["value"]
    ann.judge(task, reply="My edit.", seen=seen)
    history = [(line["reviewer"], line["reason"], line["latest"]) for line in ann.verdicts(task)]
    assert history == [("root", "Too curt.", False), ("ann", None, True)]
    assert "Rejected by root" in texts(ann.get(f"/tasks/{task}"), ".versions")[0]


@pytest.mark.parametrize("storage", ["postgres"], indirect=True)
def test_of_verdicts_given_at_once_one_is_stored(tmp_path, storage):
    with running_desk(make_firm(tmp_path, storage=storage)) as desk, desk.person("ann", "acme") as ann:
        task = desk.run()
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(
                lambda n: ann.judge(task, "rejected", reason=f"Reason {n}.").status_code, range(4)
            )
        assert sorted(answers) == [200, 422, 422, 422]
        assert len(ann.verdicts(task)) == 1


def test_only_its_reviewer_undoes_a_verdict_and_the_one_before_stands_again(desk, ann, root):
    task = desk.run()
    root.judge(task, reply="Root's words.")
    ann.judge(task, "rejected", reason="No.", seen=1)
    number = html(ann.get(f"/tasks/{task}")).css_first(".verdict button").attributes["value"]
    assert "Only ann can undo" in root.submit(f"/tasks/{task}/undo", number=number).text
    for _ in range(2):  # a double click undoes one
        assert ann.submit(f"/tasks/{task}/undo", number=number).status_code == 200
    assert [(line["reviewer"], line["latest"]) for line in ann.verdicts(task)] == [("root", True)]
    assert task in texts(ann.get("/?view=accepted"), ".row .name")
    sql = "select reply from accepted_replies where task_id = ?"
    assert desk.firm.rows(sql, desk.task(task).id, store="runtime") == [{"reply": "Root's words."}]


def test_an_edit_from_before_a_colleagues_verdict_is_set_aside_and_unedited_text_gives_way(desk, ann, root):
    task = desk.run()
    ann.submit(f"/tasks/{task}/edit", reply="Ann's words.", seen=0)
    root.judge(task, reply="Root's words.")
    page = ann.get(f"/tasks/{task}")
    assert (texts(page, "#reply"), texts(page, ".versions [open] .words")) == (
        ["Root's words."],
        ["Ann's words."],
    )
    assert texts(ann.judge(task), "#reply") == ["Root's words."]


def test_after_a_rerun_the_earlier_draft_can_be_accepted_which_closes_the_ticket(desk, ann):
    task = desk.run()
    rerun = desk.finished(ann.submit(f"/tasks/{task}/again").url.path.rpartition("/")[2]).task_id
    assert rerun in texts(ann.get("/"), ".row .name")
    assert "Accept A" in texts(ann.get(f"/tasks/{task}"), "#review button")
    ann.judge(task)
    assert len(ann.verdicts(task)) == 1
    assert rerun not in texts(ann.get("/"), ".row .name")


def test_a_message_on_a_dismissed_ticket_is_dismissed_too_until_it_is_brought_back(desk, root):
    task = desk.hold("Buy now.", [])
    with desk.desk.db.writing() as tx:
        ledger.dismiss(tx, desk.task(task), True)
    assert task in texts(root.get("/?view=dismissed"), ".row .name")
    assert texts(root.get(f"/tasks/{task}"), ".verdict button") == ["Bring back"]
    root.submit(f"/tasks/{task}/undo")
    assert task in texts(root.get("/?view=unassigned"), ".row .name")


def test_dismissing_several_stops_with_a_message_at_one_that_a_colleague_judges_just_then(
    desk, ann, root, monkeypatch
):
    task = desk.run()

    async def judged_first(*arguments):
        await anyio.to_thread.run_sync(root.judge, task)
        await give_verdict(*arguments)

    monkeypatch.setattr("inbounds_desk.web.pages.queue.give_verdict", judged_first)
    response = ann.submit("/", task=task)
    assert (response.status_code, f"root accepted {task}" in response.text) == (422, True)
    assert [line["verdict"] for line in ann.verdicts(task)] == ["accepted"]


def test_a_handoffs_untouched_suggestion_is_exported_as_no_edit(desk, ann):
    task = desk.run("J-9 failed.", model="playbook")
    suggested = desk.finished(task).suggested_reply
    ann.judge(task, reply=suggested)
    assert [(line["suggested_reply"], line["edited_reply"]) for line in ann.verdicts(task)] == [
        (suggested, None)
    ]


def test_an_unsent_edit_and_its_reason_outlive_an_upgrade(storage):
    with ledger.open_ledger(storage) as db:
        db.migrate("desk", store.MIGRATIONS[:3])
        with db.writing() as tx:
            task = ledger.add(
                tx, Ticket(body="Help."), "acme", Setup("playbook", "triage", Profile()), "queued"
            )
            tx.insert(
                "desk_edits",
                {"task_id": task.id, "person": "ann", "reply": "Mine.", "reason": "Curt.", "seen": 0},
            )
        store.migrate_desk(db)
        with db.reading() as tx:
            review = reviews.review_of(tx, task, "ann")
    assert (review.reply, review.set_aside) == ("Mine.", ["Curt."])
