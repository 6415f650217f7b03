import hashlib

from inbounds_client.settings.task import Profile
from inbounds_client.state import ledger
from inbounds_client.state.task_row import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import enqueue as queueing
from inbounds_desk.arrivals import digest_of
from inbounds_desk.helpdesks import messages
from inbounds_desk.web import store


def test_a_webhook_that_the_released_desk_took_is_known_after_an_upgrade(storage):
    body = b'{"id": "7", "description": "It failed."}'
    as_released = hashlib.sha256(ascii(("zendesk", body)).encode()).hexdigest()
    with ledger.open_ledger(storage) as db:
        db.migrate("desk", store.MIGRATIONS[:1])
        with db.writing() as tx:
            task = queueing.enqueue(
                tx, Ticket(body="It failed."), "acme", Setup("playbook", "triage", Profile())
            )
            tx.insert("desk_arrivals", {"digest": as_released, "task_id": task.id})
        store.migrate_desk(db)
        with db.reading() as tx:
            assert messages.task_of(tx, digest_of("zendesk", body)) == task
