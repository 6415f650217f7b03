"""`submit_draft` over real MCP: a draft is checked against what its own grant was really served."""

from contextlib import asynccontextmanager

import pytest

from inbounds_client.tools.operator_api import OperatorApi, OperatorRefused
from inbounds_common.contract.grants import NO_CUSTOMER, GrantRequest
from tests.support.claude import KEY, ClaudeApi
from tests.support.cli import invoke_json
from tests.support.firm import call, make_firm, mcp_client
from tests.support.gate import TASK

pytestmark = pytest.mark.anyio

THREE = ["search_docs", "read_job_status", "read_service_status"]
FAILED = {"text": "Job J-1 failed.", "evidence": "E1", "quote": "status: failed"}


class Deployment:
    def __init__(self, firm, server):
        self.firm, self.url = firm, server.url
        self.key = firm.key("operator", "acme", "globex", NO_CUSTOMER, name="dana")[1]
        self.seat_key = firm.key("seat", name="dana")[1]

    async def open(self, workspace="acme", task_id=None, **terms):
        async with OperatorApi(self.url, self.key) as operator:
            return await operator.open_grant(
                GrantRequest(workspace=workspace, ticket="4711", **terms), task_id
            )

    @asynccontextmanager
    async def host(self, workspace="acme", **terms):
        grant = await self.open(workspace, **terms)
        async with mcp_client(self.url, grant.token or self.seat_key) as client:
            code = {"ticket_code": grant.ticket_code} if grant.seat else {}
            client.ask = lambda tool, **arguments: call(client, tool, **code | arguments)
            client.grant = grant
            yield client


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    firm = make_firm(tmp_path_factory.mktemp("firm"))
    with firm.serving() as server:
        yield Deployment(firm, server)


def code(result):
    return "ok" if result["ok"] else result["error"]["code"]


async def names(host):
    return [tool.name for tool in (await host.list_tools()).tools]


@pytest.mark.parametrize("terms", [{"drafts": True}, {"seat": "dana"}])
async def test_a_draft_that_cites_a_served_result_passes_even_after_the_last_attempt(deployment, terms):
    async with deployment.host(attempts=1, **terms) as host:
        assert "submit_draft" in await names(host)
        assert (await host.ask("read_job_status", job_id="J-1"))["evidence"] == "E1"
        passed = await host.ask("submit_draft", claims=[FAILED])
    assert (passed["attempts_left"], passed["data"]["reply"]) == (0, "Job J-1 failed.")
    assert passed["data"]["claims"][0]["quote"] == "status: failed" and "evidence" not in passed


async def test_every_other_credential_sees_no_trace_of_drafts(deployment):
    async with deployment.host() as host:
        listing = (await host.list_tools()).model_dump_json()
        assert await names(host) == THREE and "draft" not in listing.lower() and '"evidence"' not in listing
        assert "evidence" not in await host.ask("read_job_status", job_id="J-1")
        refused = await host.ask("submit_draft", claims=[FAILED])
    assert (code(refused), refused["attempts_left"]) == ("INVALID_ARGUMENT", 4)
    assert deployment.firm.rows("select * from kept_calls where grant_id = ?", host.grant.id) == []


@pytest.mark.guarantee("G2")
async def test_a_draft_cannot_cite_another_grants_evidence(deployment):
    async with deployment.host(drafts=True) as served, deployment.host(drafts=True) as other:
        await served.ask("read_job_status", job_id="J-1")
        refused = await other.ask("submit_draft", claims=[FAILED])
        assert code(await served.ask("submit_draft", claims=[FAILED])) == "ok"
    assert code(refused) == "DRAFT_REJECTED" and "E1" in refused["error"]["problems"][0]


@pytest.mark.guarantee("G4", "G5")
async def test_a_grant_takes_five_submissions_malformed_or_not_and_audits_each(deployment):
    async with deployment.host(drafts=True) as host, deployment.host(drafts=True) as other:
        await host.ask("read_job_status", job_id="J-1")
        drafts = [{"claims": "no"}, {"workspace": "globex"}, {}, {"claims": [FAILED]}, {"claims": [FAILED]}]
        answers = [await host.ask("submit_draft", **draft) for draft in (*drafts, drafts[-1])]
        assert (await host.ask("read_job_status", job_id="J-2"))["evidence"] == "E2"
        assert code(await other.ask("submit_draft", questions=["When?"])) == "ok"
    assert "5 submissions" in answers[-1]["error"]["message"]
    assert list(map(code, answers)) == ["DRAFT_REJECTED"] * 3 + ["ok", "ok", "BUDGET_EXHAUSTED"]
    assert {answer["attempts_left"] for answer in answers} == {5}
    sql = "select event from audit where grant_id = ? and event like 'draft.%'"
    assert len(deployment.firm.rows(sql, host.grant.id)) == 10


@pytest.mark.guarantee("G6")
async def test_after_a_denial_or_a_wrong_code_it_answers_as_any_tool_does(deployment):
    async with deployment.host(seat="dana") as host:
        await host.ask("read_job_status", job_id="J-1")
        assert code(await host.ask("submit_draft", claims=[FAILED], ticket_code="AAAA")) == "GRANT_CLOSED"
        assert code(await host.ask("submit_draft", claims=[FAILED])) == "ok"
        assert "evidence" not in await host.ask("read_job_status", job_id="J-9")
        assert code(await host.ask("submit_draft", claims=[FAILED])) == "GRANT_CLOSED"


async def test_only_the_text_that_the_opener_gave_counts_as_the_customers(deployment):
    question = {"questions": ["Did J-555 run last night?"]}
    for text, verdict in ((None, "DRAFT_REJECTED"), ("Where is J-555?", "ok")):
        async with deployment.host(drafts=True, ticket_text=text) as host:
            assert code(await host.ask("submit_draft", **question)) == verdict


@pytest.mark.guarantee("G2")
async def test_a_seats_work_reaches_only_operators_of_its_workspace(deployment):
    async with deployment.host("globex", seat="dana", ticket_text="Help.") as host:
        await host.ask("read_job_status", job_id="J-9")
        await host.ask("submit_draft", questions=["When?"])
    seen = {}
    for workspace in ("globex", "initech"):
        async with OperatorApi(
            deployment.url, deployment.firm.key("operator", workspace, name="eli")[1]
        ) as api:
            seen[workspace] = await api.seat_work(0)
            assert len(await api.seat_work(0)) == len(seen[workspace])
            assert (
                await api.seat_work(max((work.updated_at for work in seen[workspace]), default=0) + 1) == []
            )
    [work] = seen["globex"]
    audited = deployment.firm.rows("select who, grant_id, ticket from audit where event = 'desk.seat_work'")
    assert audited == [{"who": "eli", "grant_id": work.grant.id, "ticket": "4711"}]
    assert (work.grant.id, work.ticket_text, seen["initech"]) == (host.grant.id, "Help.", [])
    assert [(c.tool, c.result.evidence) for c in work.calls] == [
        ("read_job_status", "E1"),
        ("submit_draft", None),
    ]


async def test_reopening_a_tasks_grant_for_a_seat_is_a_conflict(deployment):
    await deployment.open(task_id=TASK)
    with pytest.raises(OperatorRefused, match="belongs to another workspace or to a seat"):
        await deployment.open(task_id=TASK, seat="dana")


@pytest.mark.guarantee("G2")
async def test_a_ticket_with_no_customer_gets_only_public_docs_and_the_status_page(deployment):
    async with deployment.host(NO_CUSTOMER, audience="staff") as host:
        assert await names(host) == ["search_docs", "read_service_status"]
        found = await host.ask("search_docs", query="exports")
        assert [hit["source"] for hit in found["data"]["results"]] == ["exports.md"]
        assert code(await host.ask("read_service_status")) == "ok"
        assert code(await host.ask("read_job_status", job_id="J-1")) == "INVALID_ARGUMENT"


@pytest.mark.parametrize("named", ['[drafts]\njudge = "claude"\n[model]', '[model]\nname = "claude"'])
async def test_the_servers_judge_goes_through_the_configured_gateway(tmp_path, monkeypatch, named):
    with ClaudeApi([]) as gateway, ClaudeApi([]) as default:
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", default.url)
        firm = make_firm(tmp_path, extra=f'{named}\nbase_url = "{gateway.url}"')
        with firm.serving() as server:
            async with Deployment(firm, server).host(drafts=True) as host:
                await host.ask("read_job_status", job_id="J-1")
                passed = await host.ask("submit_draft", claims=[FAILED])
    assert passed["data"]["claims"][0]["support"] == "supported"
    assert (len(gateway.judged), len(default.judged)) == (1, 0)


@pytest.mark.parametrize(
    ("sender", "verdict"), [("ann@acme.test", "ok"), ("bob@other.test", "DRAFT_REJECTED")]
)
async def test_a_draft_may_name_the_address_that_the_ticket_file_came_from(
    deployment, tmp_path, sender, verdict
):
    (mail := tmp_path / "ticket.eml").write_text(f"From: {sender}\nSubject: Export\n\nJ-1 failed.")
    terms = ("--workspace", "acme", "--ticket", "1", "--drafts", "--ticket-file", mail)
    token = invoke_json("grant", "open", *terms, "--config", deployment.firm.folder)["token"]
    async with mcp_client(deployment.url, token) as client:
        await call(client, "read_job_status", job_id="J-1")
        closing = "We will write to ann@acme.test."
        assert code(await call(client, "submit_draft", claims=[FAILED], closing=closing)) == verdict
