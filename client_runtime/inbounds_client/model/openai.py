"""Any server that speaks OpenAI's Chat Completions API, such as Azure, Gemini, llama.cpp or Ollama."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import httpx2

from inbounds_client.model.protocol import UNREACHABLE, RemoteModel, Request, read_error
from inbounds_client.settings import ModelSettings
from inbounds_client.state.events import Call, Fault, ToolSpec, Turn, Usage, UserMessage
from inbounds_client.state.visible import encode_picture
from inbounds_common.contract.tools import Json
from inbounds_common.errors import InboundsError
from inbounds_common.http import new_client
from inbounds_common.settings import secret

_OPENAI = "https://api.openai.com/v1"
_BOUNDS = ("minLength", "maxLength", "maxItems", "pattern")
_COMPLETE = ("stop", "tool_calls", None)
# What OpenAI's newer models refuse beside tools, and their error's words. Others need the old form.
_REFUSALS = {"max_tokens": "max_completion_tokens", "reasoning": "reasoning_effort"}
_USUAL_CONTEXTS = (2048, 4096, 8192, 16_384, 32_768)


class OpenAiCompatible(RemoteModel):
    def __init__(self, name: str, settings: ModelSettings) -> None:
        super().__init__(name, _REFUSALS)
        key = (secret("OPENAI_API_KEY") or "").strip()
        base_url = settings.base_url or os.environ.get("OPENAI_BASE_URL") or (key and _OPENAI)
        if not base_url or not name.removeprefix("openai:"):
            raise InboundsError("Write openai:MODEL, and set [model] base_url or OPENAI_API_KEY.")
        self._url = _endpoint(base_url)
        self._secrets = [key] if key else []
        self._max_tokens = settings.max_tokens
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        if key and self._url.path.startswith("/openai/"):  # Azure takes a bearer token for a login, not a key
            headers["api-key"] = key
        self._http = new_client(str(self._url), seconds=600, headers=headers)

    async def send(self, request: Request) -> Turn | Fault:
        said = [part for message in request.messages for part in _on_the_wire(message, request.pictures)]
        sent: Json = {
            "model": self.name.removeprefix("openai:"),
            "messages": [{"role": "system", "content": request.system}, *said],
            "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens": self._max_tokens,
        }
        if request.tools:
            sent["tools"] = [_function(tool) for tool in request.tools]
        if "reasoning" in self.refused:
            sent["reasoning_effort"] = "none"
        try:
            response = await self._http.post(self._url, json=sent)
        except httpx2.TransportError:
            return UNREACHABLE
        body: Any = response.text
        with suppress(ValueError):
            body = response.json()
        fault = read_error(response, body, self._secrets)
        if not response.is_success:
            return fault
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            return _cut_silently(sent, body) or _reply(body)
        advice = "That is no chat completion. Check [model] base_url."
        return Fault(kind="blocked", message=f"{fault.message} {advice}")

    async def aclose(self) -> None:
        await self._http.aclose()


def _endpoint(base_url: str) -> httpx2.URL:
    """Complete the URL's path and keep its query, since an Azure address ends in `?api-version=…`."""
    try:
        url = httpx2.URL(base_url)
    except httpx2.InvalidURL:
        raise InboundsError("[model] base_url is not an address.") from None
    usual = "/openai/v1" if url.host.endswith(".azure.com") else "/v1"
    path = url.path.rstrip("/").removesuffix("/chat/completions") or usual
    return url.copy_with(path=f"{path}/chat/completions")


def _cut_silently(request: Json, body: Json) -> Fault | None:
    """Detect from the token count that Ollama dropped what did not fit its context and answered anyway."""
    read = (body.get("usage") or {}).get("prompt_tokens") or 0
    texts = [message for message in request["messages"] if not isinstance(message["content"], list)]
    sent = len(json.dumps([texts, request.get("tools")], ensure_ascii=False))
    fills_a_context = any(abs(read - size) <= 2 for size in _USUAL_CONTEXTS) and read < sent / 4
    is_far_short = body.get("system_fingerprint") == "fp_ollama" and 0 < read < sent / 6
    if not (fills_a_context or is_far_short):
        return None
    return Fault(
        kind="overflow",
        message=f"The model's server read only {read:,} tokens of the request, and dropped the rest. Give it a "
        "larger context. For Ollama, start it with OLLAMA_CONTEXT_LENGTH=32768.",
    )


def _function(tool: ToolSpec) -> Json:
    # llama.cpp cannot handle long length limits. An argument that has such a name is a dict.
    schema = tool.without(lambda key, value: key in _BOUNDS and not isinstance(value, dict)).input_schema
    described = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {"type": "function", "function": described}


def _on_the_wire(message: UserMessage | Turn, pictures: Sequence[bytes]) -> Iterator[Json]:
    if isinstance(message, Turn):
        yield from message.raw or ()
        return
    for result in message.results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    shown = [
        {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
        for media_type, data in (encode_picture(pictures[place]) for place in message.pictures)
    ]
    if message.text:
        content = [*shown, {"type": "text", "text": message.text}] if shown else message.text
        yield {"role": "user", "content": content}


def _reply(body: Json) -> Turn:
    choice, usage = body["choices"][0], body.get("usage") or {}
    stop = choice.get("finish_reason")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    message = {name: value for name, value in choice["message"].items() if value not in (None, [])}
    calls = [_call(call) for call in message.get("tool_calls", ())]
    # The whole message goes back, since Gemini and DeepSeek need the reasoning that they put in it.
    for written, call in zip(message.get("tool_calls", ()), calls, strict=True):
        function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
        written.update(id=call.id, type="function", function=function)
    return Turn(
        calls=calls,
        text=message.get("content", "").strip(),
        raw=[{"role": "assistant", "content": "", **message}],
        cut_short=None if stop in _COMPLETE else "refusal" if stop == "content_filter" else str(stop),
        usage=Usage(
            input_tokens=(usage.get("prompt_tokens") or 0) - cached,
            output_tokens=usage.get("completion_tokens") or 0,
            cache_read_tokens=cached,
        ),
    )


def _call(call: Json) -> Call:
    """Parse a tool call. Arguments that are not JSON stay as text, and are refused like any bad ones."""
    arguments: Any = call["function"].get("arguments") or {}
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    return Call(
        name=call["function"]["name"], arguments=arguments, **({"id": call["id"]} if call.get("id") else {})
    )
