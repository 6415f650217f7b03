"""Real processes, really killed."""

import json
import signal
import time
from datetime import datetime

import pytest

from inbounds.api import call, open_runtime
from tests.support.cli import inbounds, inbounds_json
from tests.support.processes import server_process, wait_for
from tests.support.runtime import DRAFT, READ_JOB, TICKET, firm_with_backend, outcomes, started, write_script

PATIENT = "[limits]\nseconds = 600\n"


def hang_on(backend, wanted=lambda request: True):
    answer = backend.answer
    backend.answer = lambda request: backend.closing.wait() and None if wanted(request) else answer(request)


def run_arguments(folder, turns, repeat=False):
    (folder / "ticket.txt").write_text(TICKET)
    model = write_script(folder / "script.json", turns, repeat)
    return "run", "ticket.txt", "--workspace", "acme", "--model", model, "--json"


@pytest.mark.guarantee("G4", "G10")
def test_a_runtime_killed_during_every_call_reaches_the_backend_six_times(tmp_path):
    with firm_with_backend(tmp_path, extra=PATIENT) as (firm, backend):
        hang_on(backend)
        arguments, deadlines = run_arguments(tmp_path, [READ_JOB], repeat=True), set()
        for made in range(6):
            with started(*arguments, cwd=tmp_path):
                wait_for(lambda made=made: len(backend.requests) > made)
            deadlines.add(firm.rows("select deadline from tasks", store="runtime")[0]["deadline"])
            arguments = ("resume", "T-1")  # by name, so that it does not wait for the lease
        packet = inbounds_json("resume", cwd=tmp_path)

    assert (packet["reason"], packet["resumes"], len(backend.requests)) == ("budget", 6, 6)
    assert [attempt["outcome"] for attempt in packet["attempts"]] == ["unknown"] * 6
    assert len(deadlines) == 1
    assert firm.rows("select id, used from grants") == [{"id": packet["uuid"], "used": 6}]


@pytest.mark.anyio
@pytest.mark.guarantee("G10")
async def test_after_ctrl_c_a_task_goes_on_with_its_evidence(tmp_path):
    turns = [READ_JOB, call("read_job_status", job_id="J-2"), DRAFT]
    with firm_with_backend(tmp_path, extra=PATIENT) as (firm, backend):
        hang_on(backend, lambda request: "J-2" in request.path)
        # A shell starts background jobs with SIGINT ignored, and they pass that on.
        restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
        with started(*run_arguments(tmp_path, turns), cwd=tmp_path, preexec_fn=restore) as process:
            wait_for(lambda: len(backend.requests) == 2)
            process.send_signal(signal.SIGINT)
            _, said = process.communicate()
        assert process.returncode == 130 and "inbounds resume" in said and "Traceback" not in said
        async with open_runtime(firm.config) as runtime:
            packet = await runtime.resume("T-1")
    assert (packet.result, outcomes(packet), len(backend.requests)) == ("draft", ["ok", "unknown"], 2)


@pytest.mark.guarantee("G10")
def test_resuming_past_the_deadline_hands_off_with_the_evidence_so_far(tmp_path):
    turns = [READ_JOB, call("read_job_status", job_id="J-2"), DRAFT]
    with firm_with_backend(tmp_path, extra="[limits]\nseconds = 6") as (firm, backend):
        hang_on(backend, lambda request: "J-2" in request.path)
        with started(*run_arguments(tmp_path, turns), cwd=tmp_path):
            wait_for(lambda: len(backend.requests) == 2)
        deadline = firm.rows("select deadline from tasks", store="runtime")[0]["deadline"]
        wait_for(lambda: time.time() > deadline)
        (tmp_path / "script.json").unlink()  # a task past its deadline needs no model
        packet = inbounds_json("resume", "T-1", cwd=tmp_path)
    assert (packet["reason"], len(packet["evidence"]), len(backend.requests)) == ("deadline", 1, 2)
    assert datetime.fromisoformat(packet["deadline"]).timestamp() == pytest.approx(deadline, abs=0.01)


@pytest.mark.guarantee("G4")
def test_a_runtime_that_was_taken_over_stops_and_says_so(tmp_path):
    turns = [call("read_job_status", job_id="J-2"), READ_JOB, DRAFT]
    with firm_with_backend(tmp_path, extra=PATIENT) as (_, backend):
        hang_on(backend, lambda request: "J-2" in request.path)
        with started(*run_arguments(tmp_path, turns), cwd=tmp_path) as first:
            wait_for(lambda: backend.requests)
            first.send_signal(signal.SIGSTOP)
            packet = inbounds_json("resume", cwd=tmp_path)
            backend.closing.set()
            first.send_signal(signal.SIGCONT)
            printed, said = first.communicate()
    assert (packet["result"], len(backend.requests)) == ("draft", 2)
    assert (first.returncode, printed) == (1, "") and "taken T-1 over" in said


def test_losing_a_remote_server_hands_off_with_the_evidence_so_far(tmp_path, monkeypatch):
    laptop = tmp_path / "laptop"
    laptop.mkdir()
    turns = [READ_JOB, call("read_job_status", job_id="J-2"), DRAFT]
    with firm_with_backend(tmp_path / "firm") as (firm, backend), server_process(firm.folder) as server:
        hang_on(backend, lambda request: "J-2" in request.path)
        monkeypatch.setenv("INBOUNDS_OPERATOR_KEY", firm.key("operator", "acme", name="dana")[1])
        (laptop / "inbounds.toml").write_text(f'[server]\nurl = "{server.url}/mcp"\n[limits]\nseconds = 6')
        with started(*run_arguments(laptop, turns), cwd=laptop) as process:
            wait_for(lambda: len(backend.requests) == 2)
            server.process.kill()
            packet = json.loads(process.communicate()[0])
    assert (process.returncode, packet["reason"], packet["component"]) == (0, "server_lost", "tools")
    assert [attempt["outcome"] for attempt in packet["attempts"]] == ["ok", "unknown"]
    assert "Every task is finished" in inbounds("resume", cwd=laptop).stderr
