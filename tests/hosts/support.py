"""What the tests of transports, commands and hosts share."""

import json
import uuid
from contextlib import asynccontextmanager, contextmanager

import httpx
from click.testing import CliRunner

from inbounds.main import main
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_common.contract.grants import GrantRequest
from tests.support.firm import call, make_firm, mcp_client
from tests.support.upstream import Response, Upstream

OLD, SESSIONLESS = "2025-11-25", "2026-07-28"
ACCEPT = {"Accept": "application/json, text/event-stream"}
web = httpx.Client(
    verify=False, trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0)
)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def post_mcp(url, token, method="tools/list", params=None, headers=None):
    """One request on the old protocol, for tests that look at HTTP itself."""
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    sent = {**ACCEPT, **(bearer(token) if token else {}), **(headers or {})}
    return web.post(f"{url}/mcp", json=message, headers=sent)


def read_job(url, token, job_id="J-1", **more):
    """The call's `structuredContent`."""
    params = {"name": "read_job_status", "arguments": {"job_id": job_id, **more}}
    return post_mcp(url, token, "tools/call", params).raise_for_status().json()["result"]["structuredContent"]


def outcome(result):
    return "ok" if result["ok"] else result["error"]["code"]


def command(folder, *arguments, check=True, env=None):
    """Runs `inbounds` in this process, on the config in `folder`."""
    env = {"INBOUNDS_CONFIG": str(folder / "inbounds.toml"), **(env or {})}
    done = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert (done.exit_code == 0) == check, done.output
    return done


def command_json(folder, *arguments, **options):
    return json.loads(command(folder, *arguments, "--json", **options).stdout)


def grant_token(firm, *options):
    terms = ("--workspace", "acme", "--ticket", "T-1", "--seconds", 900, *options)
    return command_json(firm.folder, "grant", "open", *terms)["token"]


@contextmanager
def firm_with_backend(folder, *, before_answering=lambda: None, **options):
    """A firm whose jobs come from an API that records each request. J-9 is globex's, the rest acme's."""

    def answer(request):
        before_answering()
        job_id = request.path.rpartition("/")[2]
        return Response(
            json={"id": job_id, "owner": "globex" if job_id == "J-9" else "acme", "state": "failed"}
        )

    with Upstream(answer) as backend:
        jobs = f"""
[jobs]
kind = "http"
url = "{backend.url}/jobs/{{job_id}}"
accept_unscoped_url = true
fields = {{ job_id = "id", workspace_id = "owner", status = "state" }}
timeout_seconds = 10
"""
        yield make_firm(folder, jobs=jobs, **options), backend


@asynccontextmanager
async def seat_at_work(firm, url, workspace="acme", ticket="4711", **terms):
    """A new employee's host with a ticket open. `ask` calls a tool with the ticket's code."""
    name = f"seat-{uuid.uuid4().hex[:8]}"
    async with OperatorApi(url, firm.key("operator", workspace, name=name)[1]) as operator:
        key = firm.key("seat", name=name)[1]
        grant = await operator.open_grant(
            GrantRequest(workspace=workspace, ticket=ticket, seat=name, **terms)
        )
        async with mcp_client(url, key) as client:
            client.grant, client.operator, client.code = grant, operator, {"ticket_code": grant.ticket_code}
            client.ask = lambda tool, **arguments: call(client, tool, **client.code | arguments)
            yield client
