"""Runs one task in a forked process, which is harmed at a chosen commit.

python -m tests.guarantees.victim   reads [folder, harm, store, point] a line, and answers with an exit status

The imports are paid for once. Points count from 0, two for each commit of the task: just before and just after.
"""

import itertools
import json
import os
import resource
import signal
import sys
from contextlib import contextmanager

import anyio

import inbounds_server.transport.serve  # noqa: F401
from inbounds.api import InboundsError, ScriptedModel, call, open_runtime
from inbounds_client.state import trail
from inbounds_client.tasks import execute
from inbounds_common.database.sqlite import Sqlite
from tests.support.runtime import DRAFT, READ_JOB

MODEL = ScriptedModel([READ_JOB, call("read_job_status", job_id="J-2"), DRAFT], repeat=True)
STOPPED = 3


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    """From now on the kernel refuses every write to a file."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


async def work(folder, harm, store, point):
    points, writing = itertools.count(), Sqlite.writing

    def reach(db):
        if db.path.stem == store and next(points) == point:
            {"kill": kill, "full": fill_the_disk}[harm]()

    @contextmanager
    def watched(db, lock="", **options):
        with writing(db, lock, **options) as tx:
            yield tx
            reach(db)
        reach(db)

    async with open_runtime(f"{folder}/inbounds.toml") as runtime:
        Sqlite.writing = watched
        await runtime.resume("T-1", model=MODEL)


def main():
    execute.HEARTBEAT_SECONDS = trail.EVERY = (
        3600  # their commits would shift the points, by the machine's load
    )
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                anyio.run(work, *json.loads(line))
            except InboundsError:
                os._exit(STOPPED)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
