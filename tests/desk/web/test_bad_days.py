"""What the desk says when something around it has stopped."""

from inbounds.api import Ticket
from inbounds_client.state import ledger
from inbounds_client.tasks import waiting
from inbounds_common.errors import StoreError
from tests.desk.web.support import texts
from tests.support import needs


def test_readiness_needs_no_login_or_public_name_and_fails_with_the_store(desk, stranger, monkeypatch):
    async def full():
        raise StoreError("Cannot use /inner/path: the disk is full")

    assert stranger.get("/health", headers={"Host": "desk.inner:8710"}).json() == {"status": "ok"}
    monkeypatch.setattr(desk.desk.db, "ready", full)
    response = stranger.get("/health")
    assert (response.status_code, "inner" in response.text) == (503, False)


def test_metrics_are_for_the_holder_of_their_token(root, stranger, monkeypatch):
    needs.module("opentelemetry.exporter.prometheus")
    monkeypatch.setenv("INBOUNDS_METRICS_TOKEN", "a-token")
    assert root.get("/metrics").status_code == 401
    assert (
        "inbounds_queue_depth" in stranger.get("/metrics", headers={"Authorization": "Bearer a-token"}).text
    )


def test_a_pause_is_on_every_page(desk, ann):
    with desk.desk.db.writing() as tx:
        waiting.pause(tx, "tasks", "The provider is down.")
    try:
        assert [texts(ann.get(path), "#stopped") for path in ("/", "/new")] == [["The provider is down."]] * 2
    finally:
        with desk.desk.db.writing() as tx:
            waiting.end_pause(tx, "tasks")
    assert texts(ann.get("/"), "#stopped") == [""]


def test_an_undelivered_note_is_shown_to_those_who_may_see_its_task(desk, ann, root):
    task = desk.run("Help.", "globex", "playbook")
    with desk.desk.db.writing() as tx:
        tx.insert("outbox", {"task_id": desk.task(task).id, "state": "failed", "problem": "It answered 403."})
        tx.insert("inbox", {"ticket": "zendesk:77", "problem": "It answered 500."})
    [trouble] = texts(root.get("/"), "#trouble")
    assert (task in trouble, "zendesk:77" in trouble) == (True, True)
    assert "It answered 403." in texts(root.get(f"/tasks/{task}"), ".undelivered")[0]
    assert texts(ann.get("/"), "#trouble") == [""]


def test_a_person_starts_a_task_that_a_limit_holds_back(desk, ann):
    with desk.desk.db.writing() as tx:
        task = ledger.add(tx, Ticket(body="J-1 failed."), "acme", desk.desk.setup, "queued")
        tx.execute("update tasks set not_before = ? where id = ?", tx.now() + 3600, task.id)
    assert "Waiting for the daily limit on tasks" in ann.get(f"/tasks/{task.name}").text
    ann.submit(f"/tasks/{task.name}/start")
    assert (desk.finished(task.name).result, desk.task(task.name).requested_by) == ("draft", "ann")
