"""The configs in examples/, with only their host changed, against stand-ins for the vendors' APIs."""

import json
import re
import tomllib
from urllib.parse import unquote

import pytest

from inbounds_common.contract.tools import Code
from inbounds_common.drafts.mentions import job_ids
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.settings import StatusSettings
from tests.support.needs import ROOT, shared_data
from tests.support.upstream import Response

pytestmark = pytest.mark.anyio


def config_of(name, url):
    text = (ROOT / "examples" / f"{name}.toml").read_text(encoding="utf-8")
    return tomllib.loads(re.sub(r"https://[\w.]+", url, text))


@pytest.fixture
def example(jobs, upstream, monkeypatch):
    for name in ("GITHUB_TOKEN", "GITLAB_TOKEN", "AIRFLOW_PASSWORD", "PREFECT_AUTH"):
        monkeypatch.setenv(name, "right")

    def open_against(name, vendor):
        upstream.answer = vendor
        config = config_of(name, upstream.url)
        if "status" in config:
            StatusSettings(**config.pop("status"))
        assert list(config) == ["jobs", "drafts", "lookups"]
        return jobs(**config["jobs"])

    return open_against


class GitHub:
    def __init__(self, run, remaining=5000):
        self.run, self.remaining = run, remaining

    def __call__(self, request):
        if not request.headers["User-Agent"]:
            return Response(403, body="Request forbidden by administrative rules.")
        if request.headers["X-GitHub-Api-Version"] not in (None, "2022-11-28"):
            return Response(400, {"message": "Unsupported API version"})
        if request.headers["Authorization"] != "Bearer right":
            return Response(401, {"message": "Bad credentials"})
        if self.remaining == 0:
            return Response(403, {"message": "Exceeded"}, headers={"x-ratelimit-remaining": 0})
        self.remaining -= 1
        if request.path == f"/repos/{self.run['repository']['full_name']}/actions/runs":
            runs = [self.run] if request.query.get("status", "failure") in self.run.values() else []
            return Response(json={"total_count": len(runs), "workflow_runs": runs})
        found = request.path == f"/repos/{self.run['repository']['full_name']}/actions/runs/{self.run['id']}"
        status, body = (200, self.run) if found else (404, {"message": "Not Found"})
        return Response(status, body, headers={"x-ratelimit-remaining": self.remaining})


@pytest.mark.guarantee("G3", "G8")
@pytest.mark.parametrize(("payload", "status"), [("completed", "success"), ("requested", "queued")])
async def test_github_example_reads_a_real_run_without_its_e_mail_addresses(example, payload, status):
    path = shared_data(f"jobs/github-actions/workflow_run/{payload}.payload.json")
    run = json.loads(path.read_bytes())["workflow_run"]
    source = example("github-actions", GitHub(run))
    job = await source.read(Scope("octo-org/octo-repo"), "289782451")
    assert (job["job_id"], job["status"], job["url"]) == ("289782451", status, run["html_url"])
    assert None not in job.values()
    assert run["head_commit"]["author"]["email"] not in json.dumps(job)
    assert await source.read(Scope("octo-org/other"), "289782451") is None
    assert {finding.level for finding in await source.check()} == {"ok"}


async def test_github_example_takes_neither_completed_for_success_nor_a_limit_for_a_denial(example):
    run = {"id": 1, "repository": {"full_name": "a/b"}, "status": "completed", "conclusion": "failure"}
    source = example("github-actions", GitHub(run, remaining=1))
    assert (await source.read(Scope("a/b"), "1"))["status"] == "failure"
    assert (await source.read(Scope("a/b"), "1")).code is Code.RATE_LIMITED


GITLAB_JOB = {
    **{"id": 8, "name": "rspec", "stage": "test", "ref": "main", "allow_failure": False},
    **{"status": "failed", "failure_reason": "script_failure", "web_url": "https://gitlab.test/a/b/-/jobs/8"},
    **{"started_at": "2026-03-12T09:40:00.000Z", "finished_at": "2026-03-12T09:41:00.000Z"},
    "pipeline": {"id": 6, "project_id": 31},
    "commit": {"author_email": "ann@acme.test"},
}


def gitlab(request):
    if request.headers["PRIVATE-TOKEN"] != "right":
        return Response(401, {"message": "401 Unauthorized"})
    if request.path == "/api/v4/projects/31/jobs":
        return Response(json=[GITLAB_JOB] if request.query.get("scope", "failed") == "failed" else [])
    project, job = re.fullmatch(r"/api/v4/projects/([^/]+)/jobs/([^/]+)", request.path).groups()
    if not job.isdigit():
        return Response(400, {"error": "job_id is invalid"})
    return Response(json=GITLAB_JOB) if (project, job) == ("31", "8") else Response(404, {"message": "404"})


@pytest.mark.guarantee("G3", "G8")
async def test_gitlab_example_reads_only_its_projects_jobs(example, monkeypatch):
    source = example("gitlab", gitlab)
    job = await source.read(Scope("31"), "8")
    assert (job["workspace_id"], job["status"], job["error_code"]) == ("31", "failed", "script_failure")
    assert None not in job.values() and "ann@" not in json.dumps(job)
    assert await source.read(Scope("32"), "8") is None
    assert await source.read(Scope("31"), "J-42") is None
    monkeypatch.setenv("GITLAB_TOKEN", "expired")
    assert (await source.read(Scope("31"), "8")).code is Code.UNAVAILABLE


RUN_ID = "manual__2021-03-12T09:40:00+00:00"
AIRFLOW_RUN = {
    **{"dag_run_id": RUN_ID, "dag_id": "acme_export", "state": "failed", "run_type": "manual"},
    **dict.fromkeys(("logical_date", "start_date", "end_date"), "2021-03-12T09:40:00Z"),
    **{"conf": {"password": "hunter2"}, "note": "hunter2"},
}


class Airflow:
    day = 1  # a token lasts for the day of its issue

    def __call__(self, request):
        if request.path == "/auth/token":
            assert (request.method, request.headers["Content-Type"]) == ("POST", "application/json")
            known = request.json == {"username": "inbounds", "password": "right"}
            return Response(201, {"access_token": f"jwt{self.day}"}) if known else Response(401, {})
        if request.headers["Authorization"] != f"Bearer jwt{self.day}":
            return Response(403, {"detail": "Invalid JWT token"})
        if request.path == "/api/v2/dags/acme_export/dagRuns":
            runs = [AIRFLOW_RUN] if request.query.get("state", "failed") == "failed" else []
            return Response(json={"dag_runs": runs, "total_entries": len(runs)})
        found = unquote(request.path) == f"/api/v2/dags/acme_export/dagRuns/{RUN_ID}"
        return Response(json=AIRFLOW_RUN) if found else Response(404, {"detail": "not found"})


@pytest.mark.guarantee("G3", "G8")
async def test_airflow_example_reads_an_id_with_colons_and_still_works_the_next_day(example):
    source, acme = example("airflow", airflow := Airflow()), Scope("acme_export")
    job = await source.read(acme, RUN_ID)
    assert (job["job_id"], job["status"]) == (RUN_ID, "failed")
    assert None not in job.values() and "hunter2" not in json.dumps(job)
    assert await source.read(Scope("globex_export"), RUN_ID) is None
    airflow.day += 1
    assert await source.read(acme, RUN_ID) == job


FLOW_RUN = "0b7c1d52-6f0e-4c57-9a43-5d1e8f2a7c90"


def prefect(request):
    """Answers as a Prefect 3 server does: a list, whether or not anything matched."""
    assert (request.method, request.path) == ("POST", "/api/flow_runs/filter")
    wanted = request.json["flow_runs"]
    ids = wanted.get("id", {"any_": [FLOW_RUN]})["any_"]
    if any(len(one) != len(FLOW_RUN) for one in ids):
        return Response(422, {"exception_message": "Invalid request received."})
    states = wanted["state"]["name"]["any_"] if "state" in wanted else ["Failed"]
    run = {"id": FLOW_RUN, "name": "teal-otter", "state_name": "Failed", "state": {"message": "Too large"}}
    run |= {"parameters": {"workspace": "acme", "key": "hunter2"}, "start_time": "t", "end_time": "t"}
    found = wanted["tags"]["all_"] == ["acme"] and FLOW_RUN in ids and "Failed" in states
    return Response(json=[run] * found)


async def test_prefect_example_reads_a_run_by_post(example):
    source = example("prefect", prefect)
    job = await source.read(Scope("acme"), FLOW_RUN)
    assert job["message"] == "Too large" and "hunter2" not in json.dumps(job)
    assert await source.read(Scope("globex"), FLOW_RUN) is await source.read(Scope("acme"), "7") is None
    assert {finding.level for finding in await source.check(["acme"])} == {"ok"}


GITHUB_RUN = {
    **{"id": 289782451, "name": "CI", "status": "completed", "conclusion": "failure", "head_branch": "main"},
    **{"repository": {"full_name": "a/b"}, "run_started_at": "2026-03-12T09:40:00Z"},
}


@pytest.mark.usefixtures("example")
@pytest.mark.parametrize(
    ("name", "vendor", "workspace", "job_id"),
    [
        ("github-actions", GitHub(GITHUB_RUN), "a/b", "289782451"),
        ("gitlab", gitlab, "31", "8"),
        ("prefect", prefect, "acme", FLOW_RUN),
        ("airflow", Airflow(), "acme_export", RUN_ID),
    ],
)
async def test_each_examples_lookup_lists_jobs(lookup, upstream, name, vendor, workspace, job_id):
    upstream.answer = vendor
    source = lookup(**config_of(name, upstream.url)["lookups"][0])
    (row,) = (await source.read(Scope(workspace), {"status": None}))["rows"]
    assert (row["job_id"], row["workspace_id"]) == (job_id, workspace) and None not in row.values()
    assert (await source.read(Scope(workspace), {"status": "queued"}))["rows"] == []


@pytest.mark.parametrize(
    ("name", "ticket", "ids"),
    [
        ("github-actions", "See https://github.com/a/b/actions/runs/289782451/job/77123456.", ["289782451"]),
        ("github-actions", "Run ID: 289782451 failed, as did run #12. Order 12345678.", ["289782451"]),
        (
            "gitlab",
            "https://gitlab.com/a/b/-/jobs/6130981 and Job #6130990, zip 94107",
            ["6130981", "6130990"],
        ),
        *(
            ("airflow", f"Why did {run_id}, which we need, fail?", [run_id])
            for run_id in (
                "operator_triggered__2026-03-12T00:00:00+00:00",
                "asset_materialization__2026-03-12T00:00:00.123456+00:00_Ab3dE6gH",
                "scheduled__2026-03-12T00:00:00+00:00__eu_west|2026-03-11T00:00:00__Ab3dE6gH",
            )
        ),
        ("prefect", f"Run {FLOW_RUN} crashed.", [FLOW_RUN]),
        ("airflow", f"{RUN_ID} failed on 2021-03-12.", [RUN_ID]),
        (
            "airflow",
            "(scheduled__2026-03-12T00:00:00.123456+00:00)",
            ["scheduled__2026-03-12T00:00:00.123456+00:00"],
        ),
    ],
)
def test_each_example_finds_its_ids_in_a_ticket(name, ticket, ids):
    assert job_ids(ticket, config_of(name, "https://x.test")["drafts"]["job_id_pattern"]) == ids
