"""What a host's model can reach by itself: skills through a tool, and the `investigate` prompt."""

import pytest

from inbounds_server.core.store import open_store
from tests.hosts.support import seat_at_work
from tests.support.firm import call, make_firm, mcp_client
from tests.support.skill_files import add_skill

pytestmark = pytest.mark.anyio
LINK = "https://forms.example.org/refund"


@pytest.fixture(scope="module", autouse=True)
def skills(served):
    with open_store(served[0].config.storage) as db:
        add_skill(db, "refunds", f"Send them to {LINK}.", files={"more.md": "More.", "logo.png": b"\0"})
        add_skill(db, "charts", files={"scripts/draw.py": "print()"})
        for workspace in ("acme", "globex"):
            add_skill(db, f"{workspace}-contract", owner=workspace)


async def names(seat, **code):
    return {skill["name"] for skill in (await call(seat, "load_skill", **code))["data"]["skills"]}


async def test_a_skill_costs_no_attempt_is_audited_and_lends_its_links_to_the_draft(served):
    async with seat_at_work(*served) as seat:
        draft = {"questions": [f"Have you tried {LINK}?"]}
        assert not (await seat.ask("submit_draft", **draft))["ok"]
        loaded = await seat.ask("load_skill", name="refunds")
        assert (
            LINK in loaded["data"]["text"]
            and "warning" not in loaded["data"]
            and loaded["attempts_left"] == 6
        )
        assert (await seat.ask("submit_draft", **draft))["ok"]
        assert (await seat.ask("load_skill", name="refunds", path="more.md"))["data"]["text"] == "More."
        assert "need a shell" in (await seat.ask("load_skill", name="charts"))["data"]["warning"]
        for wrong in (
            {"path": "logo.png"},
            {"path": "../charts/SKILL.md"},
            {"name": "refunds/more.md"},
            {"x": 1},
        ):
            assert (await seat.ask("load_skill", **{"name": "refunds"} | wrong))["error"][
                "code"
            ] == "INVALID_ARGUMENT"
        assert (await seat.ask("read_job_status", job_id="J-1"))["attempts_left"] == 5
    assert served[0].rows("select * from audit where event = 'skill.read' and grant_id = ?", seat.grant.id)


@pytest.mark.guarantee("G2", "G6")
async def test_private_skills_need_their_own_workspaces_open_ticket(served):
    async with seat_at_work(*served) as seat:
        [tool] = [tool for tool in (await seat.list_tools()).tools if tool.name == "load_skill"]
        assert "- refunds: " in tool.description and "contract" not in tool.description
        assert await names(seat, **seat.code) - await names(seat) == {"acme-contract"}
        assert (await seat.ask("load_skill", name="acme-contract"))["ok"]
        assert not (await call(seat, "load_skill", name="acme-contract"))["ok"]
        foreign, missing = [await seat.ask("load_skill", name=name) for name in ("globex-contract", "none")]
        assert foreign["error"] == missing["error"]
        wrong = await seat.ask("load_skill", name="acme-contract", ticket_code="AAAA")
        assert (wrong["error"]["code"], wrong["workspace"]) == ("GRANT_CLOSED", None)
        await seat.ask("read_job_status", job_id="J-9")
        for arguments in ({}, {"name": "acme-contract"}):
            assert (await seat.ask("load_skill", **arguments))["error"]["code"] == "GRANT_CLOSED"


@pytest.mark.guarantee("G4")
async def test_to_a_workspace_key_it_is_an_unknown_tool_that_counts(served):
    firm, url = served
    async with mcp_client(url, firm.key("workspace", "acme")[1]) as client:
        refused = await call(client, "load_skill", name="refunds")
    assert (refused["error"]["code"], refused["attempts_left"]) == ("INVALID_ARGUMENT", 5)


async def test_the_prompt_survives_a_host_that_splits_its_arguments_at_spaces(served):
    async with seat_at_work(*served) as seat:

        async def prompt(**arguments):
            return "\n".join(
                m.content.text for m in (await seat.get_prompt("investigate", arguments)).messages
            )

        code = f"Pass {seat.grant.ticket_code!r}"
        cut = await prompt(ticket="My", ticket_code="export")
        assert "cut the ticket" in cut and "'export'" not in cut and "Ask me for it" in cut
        assert code in await prompt(ticket=seat.grant.ticket_code, ticket_code="My")
        whole = await prompt(ticket="My export failed", **seat.code)
        assert code in whole and "> My export failed" in whole and "submit_draft" in whole
        assert "cut the ticket" not in whole


async def test_no_description_passes_the_length_at_which_hosts_cut_it(tmp_path):
    firm = make_firm(tmp_path)
    with firm.serving() as server:
        for first, last, is_named in ((0, 30, True), (30, 150, False)):
            with open_store(firm.config.storage) as db:
                for number in range(first, last):
                    add_skill(db, f"procedure-number-{number}")
            async with seat_at_work(firm, server.url) as seat:
                described = {tool.name: tool.description for tool in (await seat.list_tools()).tools}
                assert max(map(len, [*described.values(), seat.instructions])) <= 2048
            assert ("- procedure-number-9:" in described["load_skill"]) == is_named
            assert described["load_skill"].endswith("call without `name`.")
