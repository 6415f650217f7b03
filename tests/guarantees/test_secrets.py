"""A secret in every place that holds one, sources that echo them, and a search of everything that comes out."""

import base64
import json
import logging
import re

import pytest
from click.testing import CliRunner

from inbounds.main import main
from tests.support.claude import KEY, ClaudeApi, error, use
from tests.support.firm import make_firm
from tests.support.runtime import JOB_CLAIM, TICKET
from tests.support.upstream import Response, Upstream

pytestmark = pytest.mark.guarantee("G8")

SECRETS = {
    "JOBS_HEADER": "planted-header-81c2",
    "JOBS_CLIENT_SECRET": "planted-client-5d07",
    "UNRELATED_PASSWORD": "planted-unrelated-e6b3",
    "ANTHROPIC_API_KEY": KEY,
}
ACCESS_TOKEN, UNLISTED = "planted-access-77aa", "planted-unlisted-3f19"
JOBS = """
[jobs]
kind = "http"
url = "URL/{workspace}/{job_id}"
headers = { X-Key = "${JOBS_HEADER}" }
fields = { job_id = "id", workspace_id = "owner", status = "status" }
oauth = { token_url = "URL/token", client_id = "inbounds", client_secret = "${JOBS_CLIENT_SECRET}" }
"""
JOB_IDS = ("J-1", "500", "401", "302", "200", "403")


def echoing(request):
    """Every answer quotes the request's headers. A job id that is a number is the status to answer with."""
    echo, job_id = f"{request.headers} {UNLISTED}", request.path.rpartition("/")[2]
    if job_id == "token":
        return Response(json={"access_token": ACCESS_TOKEN, "token_type": "Bearer", "expires_in": 3600})
    if job_id.isdecimal():
        return Response(int(job_id), body=echo, headers={"Location": f"/{ACCESS_TOKEN}"})
    return Response(json={"id": job_id, "owner": "acme", "status": "failed", "debug": echo})


def found_in(text, secrets):
    basic = base64.b64encode(f"inbounds:{SECRETS['JOBS_CLIENT_SECRET']}".encode()).decode()
    tokens = re.findall(r"inb_(?:grant|operator|workspace|seat)_[\w-]{43}", text)
    return {secret for secret in (*secrets, basic) if secret in text} | set(tokens)


def test_no_secret_reaches_a_log_a_trace_a_result_a_prompt_or_the_disk(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, logger="inbounds")
    for package in ("inbounds_server", "inbounds_desk", "inbounds_client", "inbounds_common"):
        caplog.set_level(logging.DEBUG, logger=package)
    steps = [
        [use("read_job_status", job_id=job_id) for job_id in JOB_IDS],  # ends in a denial
        [use("read_job_status", job_id=job_id) for job_id in JOB_IDS[:-1]],
        use("submit_draft", claims=[JOB_CLAIM]),
        error(400, f"Bad request from {KEY}"),
    ]
    with Upstream(echoing) as backend, ClaudeApi(steps) as provider:
        model = f'[model]\nname = "claude"\nbase_url = "{provider.url}"\n[limits]\nseconds = 600'
        firm = make_firm(tmp_path, jobs=JOBS.replace("URL", backend.url), extra=model)
        (tmp_path / "ticket.txt").write_text(TICKET)
        monkeypatch.chdir(tmp_path)
        for name, secret in {**SECRETS, "INBOUNDS_OPERATOR_KEY": firm.key("operator", "acme")[1]}.items():
            monkeypatch.setenv(name, secret)
        commands = [
            *["run ticket.txt --workspace acme"] * 3,
            *(f"{verb} T-{number}" for verb in ("show", "trace") for number in (1, 2, 3)),
            *("tasks", "doctor", "key list", "grant list", "audit log"),
        ]
        results = [
            CliRunner().invoke(main, f"{command} --json", catch_exceptions=False) for command in commands
        ]

    assert [json.loads(result.stdout)["reason"] for result in results[:3]] == ["denied", None, "model_lost"]
    assert all(result.stdout for result in results)
    secrets = [*SECRETS.values(), ACCESS_TOKEN, UNLISTED]
    places = {
        "output": "".join(result.output for result in results),
        "log": caplog.text,
        "prompts": "".join(request.body.decode() for request in provider.requests),
        "disk": "".join(file.read_text("latin-1") for file in tmp_path.rglob("*") if file.is_file()),
    }
    assert all("500" in text for text in places.values())
    assert {place: found_in(text, secrets) for place, text in places.items()} == {
        place: set() for place in places
    }

    # The same search finds each secret where it belongs, and so shows that no caller's token went upstream.
    sent = ["".join(f"{r.target} {r.headers} {r.body}" for r in end.requests) for end in (backend, provider)]
    assert (
        len(to_backend := found_in(sent[0], secrets)) == 3
        and {SECRETS["JOBS_HEADER"], ACCESS_TOKEN} < to_backend
    )
    assert found_in(sent[1], secrets) == {KEY}
