import json

import anyio
import httpx
import pytest

from inbounds.api import Attachment, InboundsError, Ticket, open_runtime
from inbounds_client.runtime import turn
from inbounds_client.state import ledger
from inbounds_common.times import from_iso
from tests.support.claude import DRIP, HANG, KEY, ClaudeApi, Reply, error, text, use
from tests.support.firm import make_firm
from tests.support.runtime import JOB_CLAIM, TICKET, firm_with_backend, outcomes
from tests.support.upstream import Response

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)
READ = use("read_job_status", job_id="J-1")
DRAFT = use("submit_draft", claims=[JOB_CLAIM])


@pytest.fixture
def investigate(tmp_path, monkeypatch):
    """Runs one ticket through the real client. No request may break a rule of the API."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)

    async def run(steps, extra="", model="claude", ticket=TICKET, **options):
        with ClaudeApi(steps, **options) as api:
            firm = make_firm(tmp_path, extra=f'[model]\nbase_url = "{api.url}"\n{extra}')
            async with open_runtime(firm.config) as runtime:
                packet = await runtime.run(ticket, workspace="acme", model=model)
        assert api.refusals == []
        return packet, api

    return run


@pytest.mark.parametrize("stream", [False, True])
async def test_a_whole_task_uses_strict_tools_and_the_cache(investigate, stream):
    first = [text(""), use("load_skill", name="failed-exports"), READ, use("read_service_status")]
    packet, api = await investigate([first, DRAFT], f"stream = {json.dumps(stream)}")

    assert (packet.result, packet.model, packet.model_note) == ("draft", "claude-sonnet-5-6", None)
    assert outcomes(packet) == ["ok", "ok"]
    assert all(tool["strict"] for tool in api.accepted[0]["tools"])
    usage = packet.usage
    assert usage.output_tokens > 0 and usage.cache_write_tokens > usage.cache_read_tokens > 1000


async def test_the_stand_in_refuses_an_edited_history(investigate):
    _, api = await investigate([READ, DRAFT])
    body = api.accepted[1]
    headers = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
    edits = [
        {},
        {"system": "Another prompt."},
        {"messages": [*body["messages"][:2], {"role": "user", "content": [text("No result.")]}]},
        {"tools": [{"name": "a", "strict": True, "input_schema": {"type": "object"}}]},
    ]
    with ClaudeApi([DRAFT]) as again:
        answers = [httpx.post(f"{again.url}/v1/messages", json=body | e, headers=headers) for e in edits]
    assert [answer.status_code for answer in answers] == [200, 400, 400, 400]


@pytest.mark.parametrize("stop_reason", ["max_tokens", "schema_enforcement_failed"])
async def test_no_call_runs_from_a_reply_that_was_cut_short(investigate, stop_reason):
    cut = Reply([use("read_job_status", job_id="J-2")], stop_reason)
    packet, _ = await investigate([READ, cut, text("Let me think."), DRAFT])
    assert packet.result == "draft"
    assert [attempt.arguments for attempt in packet.attempts] == [{"job_id": "J-1"}]


async def test_a_refusal_hands_off_with_no_call_run(investigate):
    packet, api = await investigate([Reply([READ], "refusal")])
    assert (packet.reason, packet.component, packet.attempts, len(api.accepted)) == (
        "model_lost",
        "model",
        (),
        1,
    )


async def test_an_outage_is_waited_out_however_many_requests_that_takes(investigate, monkeypatch):
    monkeypatch.setattr(turn, "MAX_PAUSE", 0.01)
    steps = [error(529), READ, None, *[error(529)] * 8, DRAFT]
    packet, api = await investigate(steps, "[profiles.triage]\nturns = 2")
    assert packet.result == "draft"
    assert packet.turns == len(api.accepted) == 12


async def test_an_outage_never_earns_a_later_deadline(investigate):
    packet, _ = await investigate([error(529, "Overloaded")], "[limits]\nseconds = 1")
    assert packet.reason in ("model_lost", "deadline") and packet.attempts == ()
    assert from_iso(packet.finished_at) < from_iso(packet.deadline) + 1


@pytest.mark.parametrize("limit", [{"strict_tools": 3}, {"effort": False}])
async def test_what_the_provider_refuses_is_left_out_from_then_on(investigate, limit):
    packet, api = await investigate([READ, DRAFT], **limit)
    assert (packet.result, packet.turns, len(api.requests)) == (
        "draft",
        2,
        4,
    )  # one was refused, and one judged
    assert ("strict" in api.accepted[0]["tools"][0]) == ("effort" in limit)


async def test_a_history_that_the_provider_refuses_is_begun_again_from_the_state(investigate):
    packet, api = await investigate([READ, error(400, "Invalid signature in thinking block"), DRAFT])
    [message] = api.accepted[-1]["messages"]
    assert packet.result == "draft" and "E1 job J-1 failed" in message["content"][0]["text"]


@pytest.mark.parametrize(
    ("model", "variables"),
    [
        ("bedrock:eu.anthropic.claude-x", {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": KEY}),
        (
            "vertex:claude-x",
            {
                "CLOUD_ML_REGION": "global",
                "ANTHROPIC_VERTEX_PROJECT_ID": "support",
                "ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {KEY}",
            },
        ),
    ],
)
async def test_a_whole_task_through_a_clouds_own_client(investigate, monkeypatch, model, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    packet, api = await investigate([READ, DRAFT], model=model)
    assert (packet.result, packet.model) == ("draft", model)
    assert all(request.path != "/v1/messages" for request in api.requests)
    assert packet.usage.cache_read_tokens > 1000 and len(api.requests) == 3 + model.startswith("vertex")


@pytest.mark.parametrize(("model", "missing"), [("bedrock:", "bedrock:ID"), ("vertex:x", "CLOUD_ML_REGION")])
async def test_a_cloud_that_is_not_set_up_says_what_it_needs(investigate, monkeypatch, model, missing):
    monkeypatch.delenv("CLOUD_ML_REGION", raising=False)
    with pytest.raises(InboundsError, match=missing):
        await investigate([], model=model)


async def test_a_screenshot_goes_to_the_model_only_if_the_operator_allows_it(investigate):
    ticket = Ticket(body=TICKET, attachments=[Attachment(name="screen.jpg", content=PNG)])
    hidden, api = await investigate([READ, DRAFT], ticket=ticket)
    assert [block["type"] for block in api.accepted[0]["messages"][0]["content"]] == ["text"]
    assert any("did not see screen.jpg" in warning for warning in hidden.warnings)


async def test_a_picture_is_sent_as_what_it_is_and_dropped_if_it_is_refused(investigate):
    ticket = Ticket(body=TICKET, attachments=[Attachment(name="screen.jpg", content=PNG)])
    steps = [error(400, "Could not process image"), READ, DRAFT]
    packet, api = await investigate(steps, "pictures = true", ticket=ticket)
    first, second, _ = (body["messages"][0]["content"] for body in api.accepted)
    assert first[0]["source"]["media_type"] == "image/png" and len(second) == 1
    assert packet.result == "draft" and any("did not see" in warning for warning in packet.warnings)


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize("mask", [True, False])
async def test_a_pasted_secret_reaches_the_provider_only_with_masking_off(investigate, mask):
    cards = ["4111 1111 1111 1111", "5555 5555 5555 4444", "4012 8888 8888 1881", "5105 1051 0510 5100"]
    said = [f"My card is {card}." for card in cards]
    log = Attachment(name="pay.log", content=said[3].encode("utf-16"))
    ticket = Ticket(body=f"{TICKET} {said[0]}", history=said[1], notes=[said[2]], attachments=[log])
    steps = [[use("reread", id="pay.log"), use("reread", id="staff")], use("hand_off", reason="Look.")]
    packet, api = await investigate(steps, f"mask = {json.dumps(mask)}", ticket=ticket)
    assert [card in json.dumps(api.accepted) for card in cards] == [not mask] * 4
    assert any("pasted what looks like a secret" in warning for warning in packet.warnings) == mask
    assert cards[0] in packet.ticket.body


@pytest.mark.parametrize(
    "answer",
    [
        Response(400, [{"error": {"code": 400, "message": "Ask Noor to enable it"}}]),
        Response(400, {"Message": "Ask Noor to enable it"}),
        Response(422, {"detail": [{"msg": "Ask Noor to enable it"}]}),
        Response(403, body="<h1>Ask Noor to enable it</h1>"),
    ],
)
async def test_the_providers_own_words_reach_the_operator_in_any_form(investigate, answer):
    packet, _ = await investigate([answer])
    assert "Ask Noor to enable it" in packet.explanation


async def test_a_retry_after_past_the_deadline_is_not_waited_for(investigate):
    packet, api = await investigate([READ, error(429, "Slow down.", retry_after=3600)])
    assert (packet.reason, len(api.accepted), len(packet.evidence)) == ("model_lost", 2, 1)
    assert "HTTP 429" in packet.explanation


@pytest.mark.guarantee("G8")
async def test_a_key_that_an_error_echoes_stays_out_of_the_packet(investigate, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-wrong")
    packet, api = await investigate([DRAFT])
    assert len(api.requests) == 1
    assert "invalid key" in packet.explanation
    assert "sk-ant-wrong" not in packet.model_dump_json()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stall", [HANG, DRIP])
async def test_a_model_that_never_finishes_is_cut_off_at_the_deadline(investigate, stall, stream):
    packet, _ = await investigate([stall], f"stream = {json.dumps(stream)}\n[limits]\nseconds = 1")
    assert (packet.reason, packet.component) == ("deadline", "runtime")


async def test_an_overflow_compacts_and_goes_on(investigate):
    ticket = TICKET + " More words about it." * 2000
    packet, api = await investigate([READ, DRAFT], ticket=ticket, context_tokens=8000)
    assert packet.result == "draft"
    assert packet.compactions >= 1 and len(api.requests) > len(api.accepted)


@pytest.mark.guarantee("G10")
async def test_a_history_that_ends_in_an_open_call_is_accepted_after_a_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    steps = [[READ, use("read_job_status", job_id="J-2"), use("read_service_status")], DRAFT]
    with (
        ClaudeApi(steps) as api,
        firm_with_backend(tmp_path, extra=f'[model]\nbase_url = "{api.url}"') as (firm, backend),
    ):
        answer = backend.answer
        backend.answer = lambda request: (
            backend.closing.wait() and None if "J-2" in request.path else answer(request)
        )
        async with open_runtime(firm.config) as runtime:
            async with anyio.create_task_group() as group:
                group.start_soon(lambda: runtime.run(TICKET, workspace="acme", model="claude"))
                while len(backend.requests) < 2:
                    await anyio.sleep(0.01)
                group.cancel_scope.cancel()
            packet = await runtime.resume("T-1")
            backend.closing.set()
    assert api.refusals == []
    assert (packet.result, outcomes(packet)) == ("draft", ["ok", "unknown", "ok"])
    results = api.accepted[1]["messages"][-1]["content"]
    assert [block.get("is_error") for block in results] == [False, True, False]


async def test_the_key_may_come_from_a_file(investigate, tmp_path, monkeypatch):
    (tmp_path / "key").write_text(f"{KEY}\n")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_API_KEY_FILE", str(tmp_path / "key"))
    assert (await investigate([READ, DRAFT]))[0].result == "draft"


async def test_a_missing_key_is_named_before_any_task_is_added(tmp_path):
    async with open_runtime(make_firm(tmp_path).config) as runtime:
        with pytest.raises(InboundsError, match="ANTHROPIC_API_KEY"):
            await runtime.run(TICKET, workspace="acme", model="claude")
        assert await runtime.db.read(lambda tx: ledger.newest(tx, 1)) == []
