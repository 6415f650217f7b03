"""Whole bad days against a real desk, with default settings and in real time. Each ticket must get its draft.

python -m benchmarks.bad_days       Linux only, about a minute and a half. Exits 1 if a ticket lost its draft
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from tests.support.claude import KEY, ClaudeApi, error, use
from tests.support.cli import COMMAND
from tests.support.processes import wait_for
from tests.support.runtime import DRAFT, READ_JOB, SEARCH, TICKET, firm_with_backend
from tests.support.upstream import Response

# Each day: what fails, with which answer, for how many seconds, and how many tickets wait.
DAYS = {
    "the provider answers 529": ("model", error(529, "Overloaded"), 60, 4),
    "the provider answers 429": ("model", error(429, "Slow down", retry_after="60"), 60, 4),
    "the jobs API answers 503": ("jobs", Response(503), 25, 30),
    "the disk is full": ("disk", None, 50, 4),
}


def live_through(day):
    """Returns how many tickets got a draft, and how many tasks that took."""
    part, answer, seconds, tickets = DAYS[day]
    down = set()

    def reply(body):
        if "model" in down:
            return answer
        time.sleep(0.5)
        calls = [DRAFT] if len(body["messages"]) > 1 else [READ_JOB, SEARCH]
        return [use(call.name, **call.arguments) for call in calls]

    with tempfile.TemporaryDirectory() as folder, ClaudeApi([reply]) as api:
        model = "playbook" if part == "jobs" else "claude-sonnet-5-6"
        extra = f'[model]\nname = "{model}"\nbase_url = "{api.url}"'
        with firm_with_backend(Path(folder), extra=extra) as (firm, backend):
            working = backend.answer
            backend.answer = lambda request: answer if "jobs" in down else working(request)
            with ledger.open_ledger(firm.config.storage) as db, db.writing() as tx:
                for _ in range(tickets):
                    setup = Setup(model, "triage", firm.config.profile("triage"))
                    ledger.add(tx, Ticket(body=TICKET), "acme", setup, "queued")

            def count(condition):
                time.sleep(0.1)
                return len(firm.rows(f"select 1 from tasks where {condition}", store="runtime"))

            down.add(part)
            command, env = (
                [*COMMAND, "desk", "--http", "127.0.0.1:0"],
                {**os.environ, "ANTHROPIC_API_KEY": KEY},
            )
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, cwd=folder, env=env, **quiet) as desk:
                try:
                    wait_for(lambda: count("status != 'queued'"))
                    usual = resource.prlimit(desk.pid, resource.RLIMIT_FSIZE)
                    if part == "disk":
                        resource.prlimit(desk.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
                    time.sleep(seconds)
                    resource.prlimit(desk.pid, resource.RLIMIT_FSIZE, usual)
                    down.clear()
                    wait_for(lambda: not count("status != 'done' or waits_for is not null"), seconds=180)
                finally:
                    desk.kill()
            return count("result = 'draft'"), count("true")


def main():
    with ThreadPoolExecutor(len(DAYS)) as pool:
        results = dict(zip(DAYS, pool.map(live_through, DAYS), strict=True))
    for day, (drafts, tasks) in results.items():
        print(f"{day} for {DAYS[day][2]} s: {drafts} drafts for {DAYS[day][3]} tickets, in {tasks} tasks")
    sys.exit(any(drafts != DAYS[day][3] for day, (drafts, _) in results.items()))


if __name__ == "__main__":
    main()
