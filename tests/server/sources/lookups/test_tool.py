"""A lookup through the gate, over real MCP."""

import pytest

from tests.support.firm import call, make_firm, mcp_client

pytestmark = pytest.mark.anyio

LOOKUP = """
[[lookups]]
name = "list_jobs"
description = "The latest jobs."
kind = "sql"
url = "sqlite:///jobs.db"
query = '''select job_id, workspace_id from jobs
  where workspace_id = :workspace and (:status is null or status = :status) limit :limit'''
arguments = { status = { description = "Only these.", required = false }, limit = { type = "integer" } }
"""


@pytest.mark.guarantee("G2", "G4")
async def test_a_lookup_has_the_same_gate_budget_audit_and_closed_schema(tmp_path):
    firm = make_firm(tmp_path, extra=LOOKUP)
    _, key = firm.key("workspace", "acme")
    with firm.serving() as server:
        async with mcp_client(server.url, key) as client:
            listed = (await client.list_tools()).tools[-1]
            first = await call(client, "list_jobs", limit=5)
            loose = await call(client, "list_jobs", limit="5", status="failed")
            wrong = [
                {"limit": 5, "workspace": "globex"},
                {},
                {"limit": -(2**70)},
                {"limit": 1, "status": "\0"},
            ]
            refused = [await call(client, "list_jobs", **arguments) for arguments in wrong]
            late = await call(client, "list_jobs", limit=5)
    assert (listed.name, listed.annotations.read_only_hint) == ("list_jobs", True)
    assert (listed.input_schema["required"], listed.input_schema["additionalProperties"]) == (
        ["limit"],
        False,
    )
    assert listed.input_schema["properties"]["status"]["description"] == "Only these."
    assert [row["job_id"] for row in first["data"]["rows"]] == ["J-1", "J-2"]
    assert loose["data"] == {"rows": [{"job_id": "J-1", "workspace_id": "acme"}], "truncated": False}
    assert {result["error"]["code"] for result in refused} == {"INVALID_ARGUMENT"}
    assert late["error"]["code"] == "BUDGET_EXHAUSTED"
    assert len(firm.rows("select seq from audit where tool = 'list_jobs' and event = 'call.settle'")) == 6
