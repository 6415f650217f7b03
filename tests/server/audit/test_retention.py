import uuid

import pytest

from inbounds_common.contract.grants import Purged, PurgeRequest
from inbounds_server.audit import log
from inbounds_server.audit.log import Checkpoint, take_checkpoint
from inbounds_server.audit.verify import verify
from inbounds_server.purge import purge_store
from tests.server.audit.logs import ADMIN, found, two_tickets

ERASE = "update audit set ticket = null, arguments = null, salt = null where seq = ?"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("inbounds_server.purge.BATCH", 2)


def purge(world, workspace=None, before=None):
    return purge_store(world.db, ADMIN, PurgeRequest(workspace=workspace, before=before))


def erased(world):
    return [row["seq"] for row in world.rows() if row["salt"] is None]


def tickets(world):
    with world.db.reading() as tx:
        return [row["ticket"] for row in tx.all("select ticket from grants order by number")]


@pytest.mark.guarantee("G9")
def test_purging_a_workspace_leaves_the_others_and_the_chain(world):
    two_tickets(world)
    kept = Checkpoint(**take_checkpoint(world.db))
    assert purge_store(world.db, ADMIN, PurgeRequest(workspace="acme", preview=True)) == Purged(
        audit_rows=5, grants=1
    )
    assert erased(world) == []
    assert purge(world, "acme") == Purged(audit_rows=5, grants=1)
    assert (erased(world), tickets(world)) == ([1, 2, 3, 4, 5], [None, "globex ticket Ж"])
    assert "J-acme" not in str(world.rows())
    assert "J-globex" in str(world.rows())
    assert world.problems([kept]) == []
    assert purge(world, "acme") == Purged(audit_rows=0, grants=0)


def test_purging_by_age_leaves_what_is_newer_even_if_the_clock_was_set_back(clocked):
    cutoff = clocked.now = 5000
    two_tickets(clocked)
    clocked.now -= 0.001
    two_tickets(clocked)
    assert purge(clocked, "globex", cutoff) == Purged(audit_rows=5, grants=1)
    assert purge(clocked, None, cutoff) == Purged(audit_rows=5, grants=1)
    assert erased(clocked) == list(range(11, 21))
    assert [ticket is None for ticket in tickets(clocked)] == [False, False, True, True]
    assert clocked.problems() == []


@pytest.mark.guarantee("G9")
@pytest.mark.parametrize("row", [6, 11, 22], ids=["another workspace", "too new", "after the purge"])
def test_a_purge_does_not_excuse_erasing_what_it_did_not_cover(clocked, row):
    clocked.now = 1000
    two_tickets(clocked)
    clocked.now = 2000
    two_tickets(clocked)
    purge(clocked, "acme", before=2000)
    clocked.now = 1000
    two_tickets(clocked)
    assert clocked.problems() == []
    clocked.sql(ERASE, row)
    assert clocked.problems() == [(row, "erased")]


@pytest.mark.guarantee("G9")
def test_a_purge_row_cannot_be_widened_or_dropped_unseen(clocked):
    two_tickets(clocked)
    purge(clocked, "acme")
    clocked.sql(ERASE, 7)
    clocked.sql("update audit set workspace = null where seq = 11")
    assert clocked.problems() == [(11, "edited")]
    clocked.sql("delete from audit where seq = 11")
    assert clocked.problems() == [(1, "erased")]


def test_honest_erasures_are_not_blamed_for_a_later_edit(clocked):
    two_tickets(clocked)
    purge(clocked, "acme")
    clocked.sql("update audit set who = 'eve' where seq = 8")
    assert clocked.problems() == [(8, "edited")]


@pytest.mark.guarantee("G9")
def test_a_purge_appended_after_the_checkpoint_is_shown(clocked):
    two_tickets(clocked)
    purge(clocked, "acme")
    kept = Checkpoint(**take_checkpoint(clocked.db))
    purge(clocked, "globex")
    [shown] = verify(clocked.rows(), [kept]).recent_purges
    assert (shown.row, shown.who, shown.workspace, shown.erased) == (12, "local:ada", "globex", 5)


@pytest.mark.guarantee("G4", "G7")
def test_a_purge_resets_no_budget(world):
    task_id = str(uuid.uuid4())
    task, host = world.open(task_id=task_id, attempts=1), world.workspace_host(attempts=1)
    assert [world.call(task), world.call(host)] == ["ok", "ok"]
    purge(world, "acme")
    reopened = world.open(task_id=task_id, attempts=5)
    assert {world.call(caller) for caller in (task, reopened, host)} == {"BUDGET_EXHAUSTED"}
    assert world.problems() == []


def test_calls_go_on_between_batches_and_a_purge_cut_short_still_verifies(clocked, monkeypatch):
    two_tickets(clocked)
    holder, outcomes = clocked.open("globex"), []

    def between_batches(seconds):
        outcomes.append(clocked.call(holder))
        if len(outcomes) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("inbounds_server.purge.sleep", between_batches)
        purge(clocked, "acme")
    assert (outcomes, erased(clocked), clocked.problems()) == (["ok", "ok"], [1, 2], [])
    assert purge(clocked, "acme") == Purged(audit_rows=3, grants=0)


def test_a_purge_during_verification_is_no_false_alarm(world, monkeypatch):
    monkeypatch.setattr(log, "PAGE", 3)
    two_tickets(world)

    def rows():
        for row in log.all_rows(world.db):
            yield row
            if row["seq"] == 2:
                purge(world, "globex")

    verdict = verify(rows())
    assert (found(verdict), verdict.erased) == ([], 5)
