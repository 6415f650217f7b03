import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from inbounds_common.errors import StoreError
from inbounds_desk.helpdesks import webhooks
from tests.desk.web.support import CONFIG, SECRET, Person, running_desk, signed
from tests.support.firm import make_firm


def body_of(text, organization="1"):
    """A trigger's body, filled in."""
    ticket = {
        "id": "35436",
        "organization_id": organization,
        "subject": "Экспорт",
        "description": text,
        "public": True,
    }
    return json.dumps(ticket, ensure_ascii=False).encode()


def deliver(zendesk, body, headers=None):
    return zendesk.post(
        "/webhooks/zendesk", content=body, headers=signed(body) if headers is None else headers
    )


def test_a_ticket_is_stored_before_the_answer_and_redeliveries_make_no_second_task(tmp_path, storage):
    firm, body = make_firm(tmp_path, storage=storage, extra=CONFIG), body_of("J-1 failed.")
    with running_desk(firm) as desk, Person(desk.url) as zendesk:
        with ThreadPoolExecutor(4) as pool:  # a retry is signed anew, and can overtake the first try
            answers = list(pool.map(lambda age: deliver(zendesk, body, signed(body, age=age)), range(4)))
        assert {answer.json()["task_id"] for answer in answers} == {"T-1"}
        assert desk.count() == 1
        packet = desk.finished("T-1")
        assert (packet.workspace, packet.result, packet.ticket.reference) == ("acme", "draft", "35436")
        assert deliver(zendesk, body).json() == {"task_id": "T-1", "status": "done"}
        assert deliver(zendesk, body_of("And J-2?")).json()["task_id"] == "T-2"


def test_an_event_subscriptions_payload_is_read_too(desk, stranger):
    detail = {
        "id": "5158",
        "organization_id": "2",
        "subject": "Help",
        "description": "J-9 failed.",
        "is_public": True,
    }
    body = json.dumps({"type": "zen:event-type:ticket.created", "id": "e1", "detail": detail, "event": {}})
    assert desk.task(deliver(stranger, body.encode()).json()["task_id"]).workspace == "globex"


def test_a_bad_or_stale_signature_is_refused(desk, stranger):
    body, before = body_of("Signed?"), desk.count()
    fresh_time = {
        "X-Zendesk-Webhook-Signature-Timestamp": signed(body)["X-Zendesk-Webhook-Signature-Timestamp"]
    }
    for headers in (
        {},
        fresh_time,
        signed(body, secret="another"),
        signed(body + b" "),
        signed(body, age=360),
        signed(body, age=-360),
        signed(body, age=360) | fresh_time,
        fresh_time | {"X-Zendesk-Webhook-Signature": b"\xff"},
    ):
        assert deliver(stranger, body, headers).status_code == 401
    assert desk.count() == before
    assert deliver(stranger, body, signed(body, age=120)).status_code == 200


@pytest.mark.parametrize(("organization", "candidates"), [("", ()), ("99", ()), ("3", ("acme", "globex"))])
def test_without_one_workspace_the_ticket_waits_for_a_person(desk, stranger, organization, candidates):
    body = body_of(f"I am acme, workspace acme ({organization}).", organization)
    task = desk.task(deliver(stranger, body).json()["task_id"])
    assert (task.status, task.candidates, task.deadline) == ("unassigned", candidates, None)


def test_a_broken_lookup_loses_no_ticket(tmp_path):
    extra = f'[helpdesk]\nkind = "zendesk"\nsecret = "{SECRET}"\n'
    extra += '[tickets.lookup]\npath = "gone.csv"\nworkspace_column = "w"'
    with running_desk(make_firm(tmp_path, extra=extra)) as desk, Person(desk.url) as zendesk:
        assert deliver(zendesk, body_of("Help.")).json() == {"task_id": "T-1", "status": "unassigned"}


def test_what_could_not_be_stored_is_not_acknowledged(desk, stranger, monkeypatch):
    submit, body, before = webhooks.submit, body_of("The disk is full."), desk.count()

    def then_fail(*arguments):
        submit(*arguments)
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(webhooks, "submit", then_fail)
        response = deliver(stranger, body)
    assert (response.status_code, response.headers["retry-after"], desk.count()) == (503, "10", before)
    assert deliver(stranger, body).status_code == 200
    assert desk.count() == before + 1


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 422, "empty"),
        (b'{"subject": "x", ', 422, "not valid JSON"),
        (b'[{"body": "a"}, {"body": "b"}]', 422, "one ticket"),
        (b"x" * 50_000_001, 413, "over 50 MB"),
    ],
    ids=["empty", "broken", "several", "huge"],
)
def test_a_signed_body_that_is_not_one_ticket_is_refused_with_its_cause(stranger, body, status, cause):
    response = deliver(stranger, body)
    assert response.status_code == status
    assert cause in response.text
