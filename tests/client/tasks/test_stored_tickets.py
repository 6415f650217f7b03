"""Tickets that an earlier version stored are known again, and keep their threads."""

import pytest

from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.tables import MIGRATIONS
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks.submit import Message, submit
from inbounds_client.tasks.threads import carry_over
from inbounds_common.database.stores import open_database

SETUP = Setup("playbook", "triage", Profile())
STORED = [
    ("acme", "7", "J-1 failed."),
    ("globex", "7", "Ours."),
    ("acme", "7", "I meant J-2."),
    ("acme", "export.csv row 2", "No id."),
    ("acme", "export.csv row 2", "Another day's."),
]


@pytest.mark.parametrize("migrations", [1, 4])
def test_a_stored_ticket_is_not_doubled_and_its_follow_up_has_its_history(storage, migrations):
    with open_database(storage, "runtime") as db, db.writing() as tx:
        tx.migrate("ledger", MIGRATIONS[:1])
        for number, (workspace, reference, body) in enumerate(STORED):
            columns = dict.fromkeys(("candidates", "skills"), "[]") | {"profile": "{}", "created_at": 1}
            columns |= {"id": f"id{number}", "status": "queued", "workspace": workspace, "subject": body}
            tx.insert("tasks", columns | {"model": "playbook", "profile_name": "triage"})
            ticket = Ticket(body=body, reference=reference).model_dump_json()
            tx.insert("tickets", {"task_id": f"id{number}", "ticket": ticket})
        tx.migrate("ledger", MIGRATIONS[:migrations])
    with ledger.open_ledger(storage) as db, db.writing() as tx:
        assert [task.replaced_by for task in ledger.unfinished(tx)] == ["T-3", None, None, None, None]
        for number, (workspace, reference, body) in enumerate(STORED, 1):
            again = Message(Ticket(body=body), [workspace], reference if reference == "7" else None)
            assert submit(tx, again, SETUP).task.number == number
        task = submit(tx, Message(Ticket(body="Any news?"), ["acme"], "7"), SETUP).task
        carry_over(tx, task)
        assert ledger.ticket_of(tx, task).history == "Customer:\nJ-1 failed.\n\nCustomer:\nI meant J-2."
