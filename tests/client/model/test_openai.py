"""The real adapter against a loopback stand-in for the Chat Completions API."""

import pytest

from inbounds.api import Attachment, Ticket, open_runtime
from inbounds_client.runtime.investigator import Investigator
from inbounds_client.runtime.turn import check_model
from inbounds_client.state.handoffs import Handoff, Reason
from tests.support.firm import make_firm
from tests.support.openai import KEY, ChatApi, completion, refusal
from tests.support.runtime import JOB_CLAIM, TICKET
from tests.support.upstream import Response

pytestmark = pytest.mark.anyio

READ = ("read_job_status", {"job_id": "J-1"})
DRAFT = ("submit_draft", {"claims": [JOB_CLAIM]})


@pytest.fixture
def investigate(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    async def run(
        answers, path="", extra="", ticket=TICKET, model="llama3:8b", drafts='judge = "none"', **options
    ):
        with ChatApi(answers, **options) as api:
            firm = make_firm(
                tmp_path, extra=f'[drafts]\n{drafts}\n[model]\nbase_url = "{api.url}{path}"\n{extra}'
            )
            async with open_runtime(firm.config) as runtime:
                packet = await runtime.run(ticket, workspace="acme", model=f"openai:{model}")
        return packet, [request.json for request in api.requests]

    return run


@pytest.mark.parametrize(
    "path",
    [
        "",
        "/v1/",
        "/openai/deployments/ours?api-version=2024-10-21",
        "/openai/deployments/ours/chat/completions?api-version=2024-10-21",
    ],
)
async def test_a_whole_task_answers_each_call_by_its_id(investigate, path):
    packet, (_, last) = await investigate([READ, DRAFT], path)
    assert (packet.result, packet.model, last["model"]) == ("draft", "openai:llama3:8b", "llama3:8b")
    assert [message["role"] for message in last["messages"]] == ["system", "user", "assistant", "tool"]
    assert last["messages"][3]["tool_call_id"] == last["messages"][2]["tool_calls"][0]["id"]
    assert "job_id" in str(last["tools"]) and "maxLength" not in str(last["tools"])
    assert (packet.usage.input_tokens, packet.usage.cache_read_tokens) == (80, 120)


async def test_it_goes_on_past_a_refused_name_a_cut_reply_and_an_overflow(investigate):
    renamed = refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    cut = completion("read_job_status", '{"job_id": "J-', "length")
    overflow = refusal(400, "Reduce the length of the messages.", "context_length_exceeded")
    packet, sent = await investigate([renamed, cut, READ, overflow, DRAFT])
    assert (packet.result, len(packet.attempts), packet.compactions) == ("draft", 1, 1)
    assert "max_tokens" not in sent[-1] and sent[-1]["max_completion_tokens"] == 4096


@pytest.mark.parametrize(
    ("answer", "reason", "said"),
    [
        (completion("read_job_status", "J-1, please"), "bad_call", "Bad arguments"),
        (refusal(401, f"Incorrect API key provided: {KEY}"), "model_lost", "provided: (the key)"),
        (refusal(429, "You exceeded your current quota.", "insufficient_quota"), "model_lost", "spend limit"),
        (Response(body="<html>Welcome</html>"), "model_lost", "no chat completion"),
        (
            Response(json={"error": {"message": "No such route.", "code": 404}}),
            "model_lost",
            "No such route.",
        ),
    ],
)
async def test_what_cannot_be_used_ends_in_a_handoff_that_says_why(investigate, answer, reason, said):
    packet, _ = await investigate([answer])
    assert packet.reason == reason and said in packet.explanation


async def test_a_picture_goes_as_a_data_url(investigate):
    ticket = Ticket(body=TICKET, attachments=[Attachment(name="a.gif", content=b"GIF89a")])
    packet, (first, _) = await investigate([READ, DRAFT], extra="pictures = true", ticket=ticket)
    assert first["messages"][1]["content"][0]["image_url"] == {"url": "data:image/gif;base64,R0lGODlh"}
    assert not any("did not see" in warning for warning in packet.warnings)


@pytest.mark.parametrize("model", ["gpt-5.6", "gemini-3", "deepseek"])
async def test_a_whole_task_suits_each_vendor(investigate, model):
    packet, _ = await investigate([READ, DRAFT], model=model)
    assert (packet.result, packet.turns) == ("draft", 2)


@pytest.mark.parametrize(("context_tokens", "result"), [(1500, "handoff"), (32_768, "draft")])
async def test_a_reply_to_a_request_that_was_silently_cut_is_not_used(investigate, context_tokens, result):
    packet, _ = await investigate([READ, DRAFT] * 2, model="ollama", context_tokens=context_tokens)
    assert packet.result == result
    assert result == "draft" or (packet.attempts == () and "OLLAMA_CONTEXT_LENGTH" in packet.explanation)


@pytest.mark.parametrize(
    ("model", "second", "level", "said"),
    [
        ("gemini-3", DRAFT, "ok", "a tool's result"),
        ("other", refusal(400, "Tool results are not supported."), "fault", "are not supported"),
        ("ollama", DRAFT, "fault", "OLLAMA_CONTEXT_LENGTH"),
    ],
)
async def test_doctor_goes_on_to_a_second_turn(tmp_path, monkeypatch, model, second, level, said):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ChatApi([("note", {"kind": "note", "text": "Invoices."}), second]) as api:
        firm = make_firm(tmp_path, extra=f'[model]\nbase_url = "{api.url}"')
        [finding] = await check_model(firm.config, f"openai:{model}", [])
    assert finding.level == level and said in finding.detail
    assert api.requests[-1].json["messages"][-1]["role"] == "tool"


async def test_the_judges_tokens_count_though_the_deadline_then_takes_the_draft(investigate, monkeypatch):
    pursue = Investigator.pursue

    async def too_slow_to_hang_up(*arguments):
        await pursue(*arguments)
        return Handoff(reason=Reason.DEADLINE)

    monkeypatch.setattr(Investigator, "pursue", too_slow_to_hang_up)
    packet, _ = await investigate([READ, DRAFT, ("report", {"faults": []})], drafts="")
    assert (packet.reason, packet.usage.output_tokens) == ("deadline", 3 * 7)


async def test_the_same_model_judges_the_draft_by_default_and_its_tokens_count(investigate):
    report = ("report", {"faults": [{"part": 1, "kind": "unsupported", "reason": "No."}]})
    packet, requests = await investigate([READ, DRAFT, report], drafts="")
    assert [(flag.sentence, flag.reason) for flag in packet.flags] == [("Job J-1 failed.", "No.")]
    assert requests[2]["model"] == "llama3:8b" and packet.usage.output_tokens == 3 * 7
