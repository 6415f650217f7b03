import subprocess
import sys
from contextlib import ExitStack
from itertools import groupby

import pytest

from inbounds_server.audit import log
from inbounds_server.core.audit_log import MAX_ARGUMENT_CHARACTERS, record
from tests.server.audit.logs import ADMIN

WRITER = """
import sys, time
from inbounds_common.settings import Storage
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.store import open_store

with open_store(Storage.model_validate_json(sys.argv[1])) as db:
    print("ready", flush=True)
    sys.stdin.read()
    for number in range(100):
        with db.writing() as tx:
            record(tx, "test", Actor(sys.argv[2], "local"), tx.now(), arguments=number)
        time.sleep(0.002)
"""


@pytest.mark.guarantee("G9")
def test_several_processes_do_not_fork_the_chain(world, storage, monkeypatch):
    with ExitStack() as stack:
        command = [sys.executable, "-c", WRITER, storage.model_dump_json()]
        writers = [
            stack.enter_context(
                subprocess.Popen([*command, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            for name in "abc"
        ]
        assert [writer.stdout.readline().strip() for writer in writers] == [b"ready"] * 3
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait(120) for writer in writers] == [0] * 3
    monkeypatch.setattr(log, "PAGE", 50)
    rows = world.rows()
    assert len(rows) == 300
    assert len(list(groupby(row["who"] for row in rows))) > 3, "the writers never overlapped"
    assert world.problems() == []


def test_arguments_that_a_database_cannot_hold_are_still_recorded(world):
    odd = [{"query": "\x00\ud800\u2028"}, {"limit": float("nan")}, {"query": "я" * MAX_ARGUMENT_CHARACTERS}]
    with world.db.writing() as tx:
        for arguments in odd:
            record(tx, "test", ADMIN, tx.now(), workspace="acme", arguments=arguments)
    assert world.problems() == []
    shown = [row["arguments"] for row in log.newest(world.db, log.Filter(), 3)]
    assert shown[:2] == [odd[0], {"limit": "NaN"}]
    assert len(shown[2]) == MAX_ARGUMENT_CHARACTERS
