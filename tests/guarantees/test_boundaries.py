"""Real kill -9 and real failing writes, on each side of every commit between recording and sending."""

import itertools
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from inbounds.api import ScriptedModel, Ticket, open_runtime
from inbounds_client.state import ledger
from inbounds_common.database.sqlite import Sqlite
from inbounds_common.errors import StoreError
from inbounds_server.audit.log import all_rows
from inbounds_server.audit.verify import verify
from inbounds_server.core.store import open_store
from tests.support.firm import Firm
from tests.support.needs import ROOT, module
from tests.support.runtime import DRAFT, READ_JOB, TICKET, firm_with_backend, outcomes

pytestmark = [pytest.mark.anyio, pytest.mark.guarantee("G4", "G5", "G10")]


@pytest.fixture(scope="module")
def harm():
    module("resource")
    command = [sys.executable, "-m", "tests.guarantees.victim"]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as victim:

        def harm(firm, *how):
            print(json.dumps([str(firm.folder), *how]), file=victim.stdin, flush=True)
            return int(victim.stdout.readline())

        yield harm


@pytest.fixture
async def world(tmp_path):
    """A firm with one task that is yet to start, and its backend."""
    with firm_with_backend(tmp_path / "firm", extra="[limits]\nseconds = 600") as (firm, backend):
        async with open_runtime(firm.config) as runtime:
            setup = runtime.setup(ScriptedModel([]))
            await runtime.db.write(lambda tx: ledger.add(tx, Ticket(body=TICKET), "acme", setup, "queued"))
        yield firm, backend


def counts(firm, backend):
    """Calls that the runtime recorded, that the server recorded, and that reached the backend."""
    [task] = firm.rows("select attempts_used from tasks", store="runtime")
    admitted = firm.rows("select seq from audit where decision = 'admitted'")
    return task["attempts_used"], len(admitted), len(backend.requests)


async def harm_at_each(points, world, harm, how, store):
    """Each exit status with its counts and the outcomes after a resume, until a point is past the task's end."""
    from tests.guarantees.victim import MODEL

    (template, backend), met = world, set()
    for point in points:
        firm = Firm(shutil.copytree(template.folder, template.folder.with_name(f"harmed at {point}")))
        backend.requests.clear()
        if (status := harm(firm, how, store, point)) == 0:
            break
        recorded, admitted, reached = counts(firm, backend)
        assert recorded >= admitted >= reached
        [before] = firm.rows("select deadline from tasks", store="runtime")

        async with open_runtime(firm.config) as runtime:
            packet = await runtime.resume("T-1", model=MODEL)
        assert max(Counter(request.path for request in backend.requests).values()) == 1
        assert len(packet.attempts) == 2 and set(outcomes(packet)) <= {"ok", "unknown"}
        assert before in ({"deadline": None}, *firm.rows("select deadline from tasks", store="runtime"))
        with open_store(firm.config.storage) as db:
            assert verify(all_rows(db)).problems == []
        met.add((status, (recorded, admitted, reached), *outcomes(packet)))
    assert counts(firm, backend) == (2, 2, 2)
    return met


@pytest.mark.parametrize("store", ["runtime", "server"])
async def test_kill_9_at_every_commit_sends_nothing_unrecorded_and_nothing_twice(world, harm, store):
    met = await harm_at_each(itertools.count(), world, harm, "kill", store)
    assert {status for status, *_ in met} == {-signal.SIGKILL}
    windows = [(1, 0, 0), (1, 1, 1), *([(1, 1, 0)] if store == "server" else [])]
    assert met >= {(-signal.SIGKILL, window, "unknown", "ok") for window in windows}


@pytest.mark.parametrize("store, unsent", [("runtime", (0, 0, 0)), ("server", (1, 0, 0))])
async def test_a_disk_that_takes_no_more_sends_nothing_unrecorded(world, harm, store, unsent):
    from tests.guarantees.victim import STOPPED

    met = await harm_at_each(itertools.count(step=2), world, harm, "full", store)
    assert {status for status, *_ in met} == {STOPPED}
    assert {unsent, (1, 1, 1)} <= {seen for _, seen, *_ in met}


@pytest.mark.parametrize("store", ["runtime", "server"])
async def test_a_store_that_another_program_has_locked_sends_nothing(world, monkeypatch, store):
    firm, backend = world
    monkeypatch.setitem(Sqlite.__init__.__kwdefaults__, "patience", 0.2)
    with closing(sqlite3.connect(firm.config.storage.path / f"{store}.db")) as other:

        def lock(context):
            other.execute("begin immediate")
            return READ_JOB

        def unlock(context):
            other.rollback()
            assert not backend.requests
            return READ_JOB

        async with open_runtime(firm.config) as runtime:
            if store == "runtime":
                with pytest.raises(StoreError, match="locked"):
                    await runtime.resume("T-1", model=ScriptedModel([lock]))
                steps = [unlock(None), DRAFT]
            else:
                steps = [lock, unlock, DRAFT]
            packet = await runtime.resume("T-1", model=ScriptedModel(steps))
    assert outcomes(packet) == (["ok"] if store == "runtime" else ["UNAVAILABLE", "ok"])
    assert (packet.result, len(backend.requests)) == ("draft", 1)
