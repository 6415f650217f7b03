import pytest

from inbounds.api import open_runtime
from inbounds_client.model import protocol
from inbounds_client.runtime.turn import check_model
from inbounds_server.service import BUILT_IN
from tests.support.claude import KEY, ClaudeApi, error, text, use
from tests.support.firm import make_firm
from tests.support.runtime import TICKET

pytestmark = pytest.mark.anyio

HAND_OFF = use("hand_off", reason="A person must look.")


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ClaudeApi([]) as api:
        api.config = make_firm(tmp_path, extra=f'[model]\nname = "claude"\nbase_url = "{api.url}"').config
        yield api


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (error(529, "Overloaded", retry_after=3600), "passing"),
        (error(401, "invalid x-api-key"), "blocked"),
        (error(429, "You have reached your limit.", code="enforced_spend_limit_reached"), "blocked"),
        (error(400, "Your credit balance is too low to access the Anthropic API."), "blocked"),
        (error(400, "messages.0: something is wrong with this one request"), None),
    ],
)
async def test_what_one_task_learns_of_the_provider_is_there_for_the_next(provider, answer, kind):
    provider.steps = [answer]
    async with open_runtime(provider.config) as runtime:
        assert await runtime.models.health(runtime.setup().model) is None
        packet = await runtime.run(TICKET, workspace="acme")
        trouble = await runtime.models.health(packet.model)
    assert (packet.reason, trouble and trouble.kind, len(provider.requests)) == ("model_lost", kind, 1)


async def test_recovery_is_noticed_by_a_request_that_holds_no_ticket(provider, monkeypatch):
    monkeypatch.setitem(protocol.PROBE_EVERY, "blocked", 0)
    provider.steps = [error(402), error(402), text("Yes.")]
    async with open_runtime(provider.config) as runtime:
        name = (await runtime.run(TICKET, workspace="acme")).model
        seen = [await runtime.models.health(name) is None for _ in range(3)]
    assert seen == [False, True, True] and len(provider.requests) == 3
    assert TICKET in str(provider.accepted[0]) and TICKET not in str(provider.accepted[1:])


async def test_doctor_sends_what_a_task_sends_and_says_what_was_refused(provider):
    provider.steps, provider.strict_tools = [HAND_OFF], 4
    [finding] = await check_model(provider.config, None, list(BUILT_IN.values()))
    async with open_runtime(provider.config) as runtime:
        await runtime.run(TICKET, workspace="acme")
    doctors, _, tasks = provider.accepted
    assert finding.level == "ok" and "refuses strict tools" in finding.detail
    assert doctors.keys() == tasks.keys()
    assert {tool["name"] for tool in doctors["tools"]} == {tool["name"] for tool in tasks["tools"]}


async def test_doctor_warns_of_a_model_that_calls_no_tool(provider):
    provider.steps = [text("Under Billing, I suppose.")]
    [finding] = await check_model(provider.config, None, list(BUILT_IN.values()))
    assert finding.level == "warning" and "called no tool" in finding.detail
