import hashlib

from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket, digest
from inbounds_client.tasks.submit import task_of
from inbounds_desk.web import store


def test_a_webhook_that_the_released_desk_took_is_known_after_an_upgrade(storage):
    body = b'{"id": "7", "description": "It failed."}'
    as_released = hashlib.sha256(ascii(("zendesk", body)).encode()).hexdigest()
    with ledger.open_ledger(storage) as db:
        db.migrate("desk", store.MIGRATIONS[:1])
        with db.writing() as tx:
            task = ledger.add(
                tx, Ticket(body="It failed."), "acme", Setup("playbook", "triage", Profile()), "queued"
            )
            tx.insert("desk_arrivals", {"digest": as_released, "task_id": task.id})
        store.migrate_desk(db)
        with db.reading() as tx:
            assert task_of(tx, digest("zendesk", body)) == task
