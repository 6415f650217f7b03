import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from inbounds_common.contract.tools import Code
from inbounds_server.core.visibility import Scope
from inbounds_server.sources import status as status_module
from inbounds_server.sources.settings import StatusSettings
from inbounds_server.sources.status import Status
from tests.support.needs import shared_data
from tests.support.upstream import Response

pytestmark = pytest.mark.anyio

ACME = Scope("acme")
GREEN = {"status": {"indicator": "none", "description": "All Systems Operational"}}


def incident(name, start, end=None, **more):
    return {
        **{"id": name, "name": name, "status": "resolved" if end else "investigating", "impact": "minor"},
        **{"created_at": start, "started_at": start, "resolved_at": end},
    } | more


@pytest.fixture
async def status():
    opened = []

    def open_with(**keys):
        opened.append(Status(StatusSettings(**keys), Path()))
        return opened[-1]

    yield open_with
    for source in opened:
        await source.aclose()


@pytest.fixture
def page(status, upstream):
    def serve(summary, history=None, address="", **keys):
        documents = {"/api/v2/summary.json": summary, "/api/v2/incidents.json": history}
        upstream.answer = lambda r: Response(json=documents[r.path]) if documents[r.path] else Response(500)
        return status(url=upstream.url + address, **keys)

    return serve


def names(events):
    return [event["name"] for event in events]


async def test_a_real_summary_shows_its_open_incident(status):
    data = await status(path=shared_data("statuspage/instructure-summary.json")).read(
        ACME, "2021-12-07T17:00Z"
    )
    (found,) = data["incidents"]
    assert (data["indicator"], found["status"], found["impact"]) == ("minor", "identified", "minor")
    assert (found["started_at"], found["url"]) == (
        "2021-12-07T16:06:43.172Z",
        "https://stspg.io/0vf16sb2j8xn",
    )
    assert found["latest_update"].startswith("We are actively working towards recovery.")
    assert "Portfolium / Website" in found["components"]
    assert sorted(names(data["components"])) == sorted(found["components"])
    assert (data["around"]["incidents"], data["around"]["history_reaches"]) == ([found], False)


async def test_a_real_list_of_components_alone_is_not_called_fine(status):
    source = status(path=shared_data("statuspage/github-components-with-problem.json"))
    data = await source.read(ACME, None)
    assert data["indicator"] == "unknown"
    assert data["components"] == [{"name": "GitHub Actions", "status": "partial_outage"}]
    assert "no overall status" in (await source.check())[1].detail


async def test_an_outage_of_a_real_huge_page_is_capped_with_the_worst_first(page):
    summary = json.loads(shared_data("statuspage/duo-components.json").read_bytes()) | GREEN
    members = [component for component in summary["components"] if not component["group"]]
    for component in members:
        component["status"] = "degraded_performance"
    members[-1]["status"] = "major_outage"
    long = {"components": members[:100], "incident_updates": [{"body": "x" * 9000}]}
    summary["incidents"] = [incident(f"i{n}", "2026-03-12T09:00Z", **long) for n in range(30)]
    summary["incidents"][-1]["impact"] = "critical"
    data = await page(summary).read(ACME, None)
    assert (data["components"][0]["status"], data["incidents"][0]["name"]) == ("major_outage", "i29")
    assert len(set(names(data["components"]))) == 25
    assert data["omitted"] == {"incidents": 20, "components": len(members) - 25}
    assert len(json.dumps(data)) < 20_000


async def test_a_green_page_does_not_hide_an_incident_or_maintenance(page):
    updates = [
        {"body": "Looking.", "created_at": "2026-03-12T10:00:00+01:00"},
        {"body": "Found it.", "created_at": "2026-03-12T02:30:00-07:00"},
    ]
    later = {"name": "Later", "status": "scheduled", "scheduled_for": "2026-04-01T00:00:00-07:00"}
    summary = GREEN | {
        "page": {"url": "https://status.test/"},
        "incidents": [incident("slow", "2026-03-12T09:00Z", incident_updates=updates, components=None)],
        "scheduled_maintenances": [later, {"name": "Now", "status": "in_progress"}],
    }
    data = await page(summary).read(ACME, None)
    (found,) = data["incidents"]
    assert (data["indicator"], found["latest_update"], found["components"]) == ("none", "Found it.", [])
    assert found["url"] == "https://status.test/incidents/slow"
    assert names(data["maintenance"]) == ["Now", "Later"]
    assert data["maintenance"][1]["scheduled_for"] == "2026-04-01T07:00:00.000Z"


@pytest.mark.parametrize(
    ("around", "expected", "reaches"),
    [
        ("2026-03-12T09:40:00Z", ["exports"], True),
        ("2026-03-12T17:40:00+08:00", ["exports"], True),
        ("2026-03-12T02:30:00Z", [], True),  # inside the incident only if offsets are ignored
        ("2026-03-12T10:00:01Z", [], True),
        ("2026-03-21T00:00:00Z", ["open"], True),
        ("2025-01-01T00:00:00Z", [], False),
    ],
)
async def test_around_finds_what_overlapped_across_time_zones(page, around, expected, reaches):
    still_open = incident("open", "2026-03-20T00:00:00Z")
    past = [
        still_open,
        incident("exports", "2026-03-12T02:00:00-07:00", "2026-03-12T03:00:00-07:00"),
        incident("oldest", "2026-01-01T00:00:00Z", "2026-01-01T01:00:00Z"),
    ]
    data = (await page(GREEN | {"incidents": [still_open]}, {"incidents": past}).read(ACME, around))["around"]
    assert (names(data["incidents"]), data["history_reaches"]) == (expected, reaches)
    assert ("unknown" in data.get("note", "")) is not reaches


async def test_keywords_typed_by_hand_do_not_invent_an_outage(page):
    components = [{"name": "API", "status": " Operational."}, {"name": "Exports", "status": "Partial outage"}]
    over = incident("over", "2026-03-12T09:00Z", status="RESOLVED")
    data = await page(GREEN | {"components": components, "incidents": [over]}).read(ACME, None)
    assert (data["components"], data["incidents"]) == ([{"name": "Exports", "status": "partial_outage"}], [])


async def test_a_history_that_is_down_is_unknown_but_keeps_the_summary(page):
    source = page(GREEN)
    data = await source.read(ACME, "2026-03-12T09:40:00Z")
    assert (data["indicator"], data["around"]["history_reaches"]) == ("none", False)
    assert [finding.level for finding in await source.check()] == ["ok", "warning"]


async def test_a_page_that_cannot_be_read_is_unknown_not_fine(status, upstream):
    source = status(url=upstream.url)
    for response, code in [
        (Response(body="<html>Moved</html>"), Code.UNAVAILABLE),
        (Response(302, headers={"Location": "/inactive"}), Code.UNAVAILABLE),
        (Response(404), Code.UNAVAILABLE),
        (Response(json={"error": "no such page"}), Code.UNAVAILABLE),
        (Response(json=[]), Code.UNAVAILABLE),
        (Response(json=GREEN | {"incidents": [incident("x", "yesterday")]}), Code.UNAVAILABLE),
        (Response(429), Code.RATE_LIMITED),
    ]:
        upstream.answer = lambda request, response=response: response
        failure = await source.read(ACME, None)
        assert failure.code is code and "unknown" in failure.message and "127.0.0.1" not in failure.message
        assert (await source.check())[0].remedy


async def test_a_page_that_hangs_times_out(status, upstream):
    upstream.answer = lambda request: upstream.closing.wait() and None
    assert (await status(url=upstream.url, timeout_seconds=0.1).read(ACME, None)).code is Code.TIMEOUT


async def test_the_cache_shows_its_age_and_never_outlives_it(page, upstream, monkeypatch):
    now = 1000
    monkeypatch.setattr(status_module, "time", SimpleNamespace(time=lambda: now))
    source = page(GREEN)
    async with anyio.create_task_group() as reads:
        for _ in range(10):
            reads.start_soon(source.read, ACME, None)
    now += 29
    assert ((await source.read(ACME, None))["age_seconds"], len(upstream.requests)) == (29, 1)
    now += 1
    upstream.answer = lambda request: Response(503)
    assert (await source.read(ACME, None)).code is Code.UNAVAILABLE


@pytest.mark.parametrize("address", ["/", "/#past", "/api", "/api/v2/summary.json", "/api/v2/status.json"])
async def test_any_pasted_address_of_the_page_works(page, address):
    assert (await page(GREEN, address=address).read(ACME, None))["indicator"] == "none"


async def test_a_summary_served_from_another_path_is_read_there(status, upstream):
    upstream.answer = lambda request: Response(json=GREEN)
    assert (await status(url=f"{upstream.url}/mirror/now.json").read(ACME, None))["indicator"] == "none"
    assert upstream.requests[0].path == "/mirror/now.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_old_saved_summary_does_not_pass_for_fresh(status, tmp_path, encoding):
    path = tmp_path / "summary.json"
    path.write_text(json.dumps(GREEN), encoding=encoding)
    os.utime(path, (time.time() - 7200,) * 2)
    source = status(path=path)
    assert (await source.read(ACME, None))["age_seconds"] >= 7199
    assert "2 h old" in (await source.check())[-1].detail


async def test_doctor_names_a_missing_or_broken_file(status, tmp_path):
    source = status(path=tmp_path / "summary.json")
    assert "Cannot read" in (await source.check())[0].detail
    (tmp_path / "summary.json").write_text("<html>")
    assert "is not JSON" in (await source.check())[0].detail
    assert str(tmp_path) not in (await source.read(ACME, None)).message
