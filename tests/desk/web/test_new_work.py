import json

import pytest

from inbounds_common.times import from_iso
from inbounds_desk.web.pages import new
from tests.desk.web.support import html, running_desk, texts
from tests.support.firm import make_firm

CSV = "id,organization_id,subject,description\r\n7,1,Экспорт,J-1 failed\r\n8,2,Other,J-9 failed\r\n9,,Lost,Help\r\n"


def task_at(response):
    assert response.url.path.startswith("/tasks/"), texts(response, "[role=alert]")
    return response.url.path.rpartition("/")[2]


def test_a_pasted_ticket_is_investigated_in_the_workspace_picked(desk, ann):
    form = {
        "text": "Subject: Export\r\n\r\nJ-1 failed.",
        "workspace": "acme",
        "reference": "4471",
        "once": "a",
    }
    task = task_at(ann.submit("/new", **form))
    packet = desk.finished(task)
    assert (packet.workspace, packet.result) == ("acme", "draft")
    assert (packet.ticket.subject, packet.ticket.reference) == ("Export", "4471")
    again = ann.submit("/new", **form | {"once": "b"})
    assert texts(again, "#toast") == [f"Nothing was added: this ticket is already here as {task}."]
    assert desk.task(task).requested_by == "ann"


def test_pasted_words_never_name_a_workspace(desk, root):
    export = json.dumps({"subject": "Hi", "description": "J-9 failed.", "organization_id": 2})
    assert desk.task(task_at(root.submit("/new", text=export))).status == "unassigned"
    assert desk.task(task_at(root.submit("/new", files={"files": ("t.json", export)}))).workspace == "globex"


def test_an_upload_goes_by_the_lookup_and_says_what_it_left_out(desk, ann):
    before, files = (
        desk.count(),
        [("files", ("in.csv", CSV.encode("utf-8-sig"))), ("files", ("a.pdf", b"%PDF-1"))],
    )
    response = ann.submit("/new", files=files, once="upload")
    assert texts(response, "[role=alert] strong") == ["1 added, 3 left out"]
    assert texts(response, "[role=alert] li") == [
        "in.csv row 3: It may belong to a workspace that is not yours.",
        "in.csv row 4: Pick its workspace.",
        "a.pdf: It is a document. Copy its text into a text file.",
    ]
    ann.submit("/new", files=files, once=html(response).css_first("[name=once]").attributes["value"])
    assert desk.count() == before + 1
    assert desk.task(f"T-{before + 1}").subject == "Экспорт"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"workspace": "globex"}, "not one of yours"),
        ({"workspace": "a\nb"}, "cannot be an id"),
        ({"workspace": ""}, "Pick its workspace"),
        ({"profile": "huge"}, "There is no profile"),
        ({"text": ""}, "Paste a ticket"),
        ({"files": {"files": ("in.csv", CSV)}}, "over 3 tickets"),
        ({"files": {"files": ("a.txt", "Help.")}, "reference": "7"}, "A Ticket id names one ticket"),
        ({"files": [("files", ("a.txt", "Help."))] * 101}, "over 100 files"),
    ],
)
def test_a_refused_form_adds_nothing_and_keeps_the_text(desk, ann, monkeypatch, fields, message):
    monkeypatch.setattr(new, "MOST_TICKETS", 3)
    before, form = desk.count(), {"text": "My </textarea> words.", "workspace": "acme", **fields}
    response = ann.submit("/new", **form)
    assert response.status_code == 422
    assert message in texts(response, "[role=alert]")[0]
    assert texts(response, "#text") == [form["text"]]
    assert desk.count() == before


def test_a_body_past_the_limit_is_refused(ann, monkeypatch):
    monkeypatch.setattr("inbounds_desk.web.app.LARGEST_UPLOAD", 1_000_000)
    response = ann.submit("/new", workspace="acme", files={"files": ("big.txt", b"x" * 1_000_001)})
    assert response.status_code == 413
    assert "over 1 MB" in response.text


def test_a_waiting_ticket_gets_its_workspace_once_and_its_time_begins_then(desk, root):
    task = desk.hold("J-1 failed, but whose?", [])
    with desk.desk.db.writing() as tx:
        tx.execute("update tasks set created_at = created_at - 3600 where number = ?", int(task[2:]))
    assert "Pick a workspace" in root.submit(f"/tasks/{task}/workspace").text
    root.submit(f"/tasks/{task}/workspace", workspace="acme")
    packet = desk.finished(task)
    assert packet.result == "draft"
    assert from_iso(packet.deadline) - from_iso(packet.started_at) == pytest.approx(45, abs=0.01)
    assert "never changes" in root.submit(f"/tasks/{task}/workspace", workspace="globex").text


def test_a_ticket_cannot_be_given_to_someone_elses_workspace(desk, ann):
    task = desk.hold("Mine?", ["acme"])
    assert "not one of yours" in ann.submit(f"/tasks/{task}/workspace", workspace="globex").text
    assert desk.task(task).workspace is None


def test_a_broken_lookup_is_named_and_a_ticket_with_no_owner_still_goes_in(tmp_path):
    firm = make_firm(tmp_path, extra='[tickets.lookup]\npath = "gone.csv"\nworkspace_column = "w"')
    with running_desk(firm) as desk, desk.person("ann", "acme") as ann:
        files = {"files": ("t.json", '{"description": "Help.", "organization_id": 1}')}
        assert "gone.csv cannot be read" in ann.submit("/new", files=files, workspace="acme").text
        assert desk.task(task_at(ann.submit("/new", text="Help.", workspace="acme"))).workspace == "acme"


@pytest.mark.parametrize(
    "text",
    ["id,name\n1,Ann\n\nWhy does this not import?", '{"error": 500}\nWhat is this?', "%PDF-1 is all I see"],
)
def test_a_paste_is_one_ticket_of_text(desk, ann, text):
    assert desk.finished(task_at(ann.submit("/new", text=text, workspace="acme"))).ticket.body == text


def test_a_row_that_names_another_customer_is_never_filed_under_the_pick(desk, root):
    rows = "id,workspace,subject,description\n91,acme,Mine,Hello\n92,globex,Theirs,Hello\n"
    first = desk.count() + 1
    answer = root.submit("/new", files={"files": ("in.csv", rows)}, workspace="acme")
    assert [desk.task(f"T-{first + n}").workspace for n in range(2)] == ["acme", None]
    assert "waits for a choice" in texts(answer, "[role=alert] li")[0]
