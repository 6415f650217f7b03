import json
import signal

import httpx
import pytest

from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from tests.support.cli import inbounds
from tests.support.firm import make_firm
from tests.support.needs import module
from tests.support.processes import wait_for
from tests.support.runtime import HAND_OFF, TICKET, started


@pytest.fixture
def firm(tmp_path):
    """Its queue holds a task that takes a second, one that takes a minute, and one more."""

    firm = make_firm(tmp_path)
    with ledger.open_ledger(firm.config.storage) as db, db.writing() as tx:
        for wait in (1, 60, 0):
            script = tmp_path / f"{wait}.json"
            script.write_text(json.dumps({"turns": [{"calls": [HAND_OFF.model_dump()], "wait": wait}]}))
            setup = Setup(f"scripted:{script}", "triage", firm.config.profile("triage"))
            ledger.add(tx, Ticket(body=TICKET), "acme", setup, "queued")
    return firm


def test_one_signal_drains_and_a_second_leaves_the_rest(firm):
    def statuses():
        return [
            row["status"] for row in firm.rows("select status from tasks order by number", store="runtime")
        ]

    with started("worker", "--concurrency", 2, cwd=firm.folder) as worker:
        wait_for(lambda: statuses()[0] != "queued" != statuses()[1])
        worker.send_signal(signal.SIGTERM)
        lines = []
        while not lines or lines[-1].get("event") != "task":
            lines.append(json.loads(worker.stderr.readline()))
        assert worker.poll() is None
        worker.send_signal(signal.SIGTERM)
        worker.wait(timeout=30)
    assert statuses() == ["done", "running", "queued"]
    assert "Finishing the tasks under way" in [line["message"] for line in lines]
    done = lines[-1]
    assert (done["task_id"], done["workspace"], done["reason"]) == ("T-1", "acme", "model_handoff")
    assert TICKET not in str(lines)


def test_a_wrong_key_stops_it_before_it_costs_a_task(firm):
    with firm.serving() as server:
        (firm.folder / "remote.toml").write_text(f'[server]\nurl = "{server.url}"')
        key = {"INBOUNDS_OPERATOR_KEY": "inb_op_wrong"}
        done = inbounds("worker", "--config", "remote.toml", cwd=firm.folder, env=key, check=False)
    assert done.returncode == 1 and done.stderr.startswith("Error: ")
    assert firm.rows("select distinct status from tasks", store="runtime") == [{"status": "queued"}]


def test_it_serves_its_readiness_and_its_metrics(firm, monkeypatch):
    module("prometheus_client")
    monkeypatch.setenv("INBOUNDS_METRICS_TOKEN", "scraper")
    with started("worker", "--concurrency", 1, "--http", "127.0.0.1:0", cwd=firm.folder) as worker:
        url = next(
            json.loads(line)["message"].split()[-1] for line in worker.stderr if "metrics are at" in line
        )
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:

            def scrape():
                return client.get("/metrics", headers={"Authorization": "Bearer scraper"}).text

            assert client.get("/health").json() == {"status": "ok", "paused": None}
            assert client.get("/metrics").status_code == 401
            wait_for(lambda: 'reason="model_handoff"} 1' in scrape() and "queue_depth 1" in scrape())
            assert "acme" not in scrape()
            (firm.folder / ".inbounds/runtime.db").unlink()
            wait_for(lambda: client.get("/health").status_code == 503)
        worker.send_signal(signal.SIGTERM)
        assert any("Finishing the tasks" in line for line in worker.stderr)
