"""Tasks of several workspaces share one ledger, and none may touch or show another."""

import pytest

from inbounds.api import Ticket
from inbounds_client.runtime.task import Task, packet_of
from inbounds_client.settings import Profile
from inbounds_client.state import events, ledger
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.ledger import Superseded, open_ledger
from inbounds_client.state.state import Setup

pytestmark = pytest.mark.anyio

GIVE_UP = Handoff(reason=Reason.MODEL_HANDOFF)


@pytest.fixture
def db(storage):
    with open_ledger(storage) as db:
        yield db


async def add(db, workspace, **ticket):
    content, setup = Ticket(body=f"From {workspace}.", **ticket), Setup("scripted", "triage", Profile())
    return await db.write(lambda tx: ledger.add(tx, content, workspace, setup, "queued"))


@pytest.mark.guarantee("G2", "G4", "G10")
async def test_work_on_one_task_neither_changes_nor_shows_another(db):
    globex, acme = await add(db, "globex"), await add(db, "acme")
    waiting = await add(db, "initech")
    superseded, theirs = await Task.claim(db, acme.id), await Task.claim(db, globex.id)
    await theirs.record(events.Noted(topic="note", text="globex's note"))
    ours = await Task.claim(db, acme.id)
    with pytest.raises(Superseded):  # though another task is running at its epoch
        await superseded.record()
    await theirs.finish(GIVE_UP)
    packet = await ours.finish(GIVE_UP)

    assert "globex" not in packet.model_dump_json() and ours.row.started_at == superseded.row.started_at
    assert await db.read(lambda tx: packet_of(tx, acme)) == packet
    assert await db.read(ledger.unfinished) == [waiting]
    assert (await db.read(lambda tx: ledger.events_of(tx, acme)))[-1][1] == events.Finished(handoff=GIVE_UP)


@pytest.mark.guarantee("G2")
async def test_a_list_keeps_to_its_workspace(db):
    acme = await add(db, "acme", subject=" Slow\nexport ", reference="47\x0011")
    globex = await add(db, "globex")
    assert (acme.subject, acme.reference, globex.subject) == ("Slow export", "4711", "From globex.")
    with db.writing() as tx:
        assert (ledger.newest(tx, 9), ledger.newest(tx, 9, "acme")) == ([globex, acme], [acme])


async def test_a_claim_whose_condition_fails_takes_nothing(db):
    def refuse(tx):
        raise Superseded("The lease is gone.")

    row = await add(db, "acme")
    with pytest.raises(Superseded):
        await Task.claim(db, row.id, refuse)
    assert await db.read(ledger.unfinished) == [row]
