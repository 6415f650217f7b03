import json

import pytest

from inbounds.api import Attachment, ScriptedModel, Ticket, call
from inbounds_client.tools.operator_api import OperatorApi, ServerLost

TICKET = Ticket(
    subject="A zeppelin", body="J-1 failed.", attachments=[Attachment(name="a", content=b"zeppelin")]
)
POLL = {"X-Background": "1"}


def reads(task):
    return [
        "/?view=all",
        *(f"/tasks/{task}{page}" for page in ("", "/trace", "/attachments/a")),
        "/verdicts.jsonl",
    ]


@pytest.fixture
def judged(desk, root):
    task = desk.run(
        TICKET, model=ScriptedModel([call("search_docs", query="x"), call("hand_off", reason="No.")])
    )
    root.judge(task, reply="")
    return task


def test_every_read_and_act_is_in_the_chain_under_the_persons_name(desk, judged):
    task = desk.run()
    with desk.person("eve", "acme", "globex") as eve:
        for path in (*reads(judged), "/report"):
            assert "zeppelin" in eve.get(path).text
        eve.follow_redirects = False
        eve.judge(task)
        moved = eve.submit(f"/tasks/{task}/move", workspace="globex").next_request.url.path.rpartition("/")[2]
        desk.finished(moved)
        eve.submit(f"/tasks/{moved}/again")
        added = eve.submit("/new", text="Mine.", workspace="acme").next_request.url.path.rpartition("/")[2]
    rows = [row for row in desk.acts("eve") if row["event"] != "desk.list"]
    read, own = desk.task(judged).id, desk.task(task).id
    assert [(row["event"], row["workspace"], row["grant_id"]) for row in rows] == [
        *(("desk.sign_in", workspace, None) for workspace in ("acme", "globex")),
        *((f"desk.{what}", "acme", read) for what in ("task", "trace", "attachment")),
        ("desk.export", "acme", None),
        *(("desk.report", workspace, None) for workspace in ("acme", "globex")),
        ("desk.verdict", "acme", own),
        ("desk.move", "acme", own),
        ("desk.again", "globex", desk.task(moved).id),
        ("desk.submit", "acme", None),
    ]
    lists = [json.loads(row["detail"])["tasks"] for row in desk.acts("eve") if row["event"] == "desk.list"]
    assert judged in lists[-1]
    sql = "select who from audit where event = 'grant.open' and grant_id = ?"
    assert desk.firm.rows(sql, desk.finished(added).uuid)[0]["who"].startswith("eve via ")
    assert "zeppelin" not in str(desk.firm.rows("select * from audit"))


def test_a_page_that_refreshes_itself_is_one_read_but_never_none(desk, judged):
    def recorded():
        return sum(row["event"] == "desk.task" for row in desk.acts("max"))

    with desk.person("max", "acme") as person:
        for headers, expected in ((POLL, 1), (POLL, 1), ({}, 2)):
            assert "zeppelin" in person.get(f"/tasks/{judged}", headers=headers).text
            assert recorded() == expected


@pytest.mark.guarantee("G5")
def test_what_cannot_be_recorded_is_neither_shown_nor_done(desk, ann, judged, monkeypatch):
    async def lost(*_):
        raise ServerLost("The log cannot be written.")

    task, before = desk.run(), desk.count()
    with monkeypatch.context() as patch:
        patch.setattr(OperatorApi, "record", lost)
        answers = [
            *map(ann.get, (*reads(judged), "/report")),
            ann.judge(task, reply="My words."),
            ann.submit(f"/tasks/{task}/again"),
            ann.submit("/new", text="Unrecorded.", workspace="acme"),
        ]
    assert {(answer.status_code, "zeppelin" in answer.text) for answer in answers} == {(503, False)}
    assert (desk.count(), ann.verdicts(task)) == (before, [])
    assert "My words." in ann.get(f"/tasks/{task}").text
