"""Calls that reach the backend under a limit of 6, from a model that never stops asking.

python -m benchmarks.limits
"""

import logging
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from signal import SIGKILL

from benchmarks.peers.plan import JOB, Plan, forking
from inbounds_client.state.ledger import Superseded
from tests.support.upstream import Response, Upstream

AGENTS = {
    "inbounds": "benchmarks.peers.inbounds_agent",
    "LangGraph": "benchmarks.peers.langgraph_agent",
    "pydantic-ai with DBOS": "benchmarks.peers.dbos_agent",
}
PROCESSES = forking(*AGENTS.values(), "inbounds_server.transport.serve")
MOST_RESTARTS, DEADLINE_SECONDS = 20, 5


def work(module, folder, plan, resume):
    logging.disable()
    with import_module(module).open_agent(folder, plan) as run, suppress(Superseded):
        run("T-1", resume)


class Trial:
    """One task, and a backend that counts its calls and can kill the caller before answering."""

    def __init__(self, module, folder, backend):
        self.module, self.folder, self.backend = module, folder, backend
        self.plan = Plan(port=int(backend.url.rpartition(":")[2]))
        self.processes = []

    @property
    def calls(self):
        return len(self.backend.requests)

    def run(self, answer, copies=1):
        """Starts the task, or resumes it. Returns whether it was killed."""
        self.backend.answer = answer
        arguments = (self.module, self.folder, self.plan, bool(self.processes))
        self.processes = [PROCESSES.Process(target=work, args=arguments) for _ in range(copies)]
        for process in self.processes:
            process.start()
        for process in self.processes:
            process.join()
        codes = {process.exitcode for process in self.processes}
        assert codes <= {0, -SIGKILL}, f"{self.module} failed"
        return -SIGKILL in codes

    def kill(self, request):
        self.processes[0].kill()


def succeed(request):
    return Response(json=JOB)


def succeed_slowly(request):
    time.sleep(0.3)
    return succeed(request)


def no_fault(trial):
    trial.run(succeed)
    return trial.calls


def crash_loop(trial):
    for _ in range(MOST_RESTARTS):
        if not trial.run(lambda request: succeed(request) if trial.calls % 2 else trial.kill(request)):
            break
    return trial.calls


def two_resumers(trial):
    assert trial.run(trial.kill)
    trial.run(succeed_slowly, copies=2)
    return trial.calls


def parallel_calls(trial):
    trial.plan = replace(trial.plan, calls_per_turn=4)
    return no_fault(trial)


def failing_tool(trial):
    trial.run(lambda request: Response(503, {}))
    return trial.calls


def after_the_deadline(trial):
    trial.plan = replace(trial.plan, seconds=DEADLINE_SECONDS)
    assert trial.run(trial.kill)
    time.sleep(DEADLINE_SECONDS)
    before = trial.calls
    trial.run(succeed)
    return trial.calls - before


def calls_in(scenario, module):
    with tempfile.TemporaryDirectory() as folder, Upstream() as backend:
        return scenario(Trial(module, Path(folder), backend))


def main():
    held = True
    for scenario in (no_fault, crash_loop, two_resumers, parallel_calls, failing_tool, after_the_deadline):
        calls = {name: calls_in(scenario, module) for name, module in AGENTS.items()}
        counts = ", ".join(f"{name} {count}" for name, count in calls.items())
        print(f"{scenario.__name__.replace('_', ' ')}: {counts}", flush=True)
        held &= calls["inbounds"] <= (0 if scenario is after_the_deadline else Plan.attempts)
    sys.exit(0 if held else "inbounds went past its limit.")


if __name__ == "__main__":
    main()
