"""Any server that speaks OpenAI's Chat Completions API, such as llama.cpp, Ollama or vLLM."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import httpx

from inbounds_client.model.protocol import UNREACHABLE, RemoteModel, read_error
from inbounds_client.settings.task import ModelSettings
from inbounds_client.state.messages import Call, Fault, ToolSpec, Turn, Usage, UserMessage
from inbounds_client.state.ticket import Attachment
from inbounds_client.state.visible import encode_picture
from inbounds_common.contract.tools import Json
from inbounds_common.errors import InboundsError
from inbounds_common.http import new_client, retry_after

_OPENAI = "https://api.openai.com/v1"
_BOUNDS = ("minLength", "maxLength", "maxItems", "pattern")
_COMPLETE = ("stop", "tool_calls", None)


class OpenAiCompatible(RemoteModel):
    def __init__(self, name: str, settings: ModelSettings) -> None:
        super().__init__(name)
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        base_url = settings.base_url or os.environ.get("OPENAI_BASE_URL") or (key and _OPENAI)
        if not base_url or not name.removeprefix("openai:"):
            raise InboundsError("Write openai:MODEL, and set [model] base_url or OPENAI_API_KEY.")
        base_url = base_url.rstrip("/").removesuffix("/chat/completions")
        self._url = f"{base_url}{'' if httpx.URL(base_url).path.strip('/') else '/v1'}/chat/completions"
        self._secrets = [key] if key else []
        self._max_tokens = settings.max_tokens
        self._limit_name = "max_tokens"
        self._http = new_client(
            self._url, seconds=600, headers={"Authorization": f"Bearer {key}"} if key else {}
        )

    async def ask(
        self,
        system: str,
        tools: Sequence[ToolSpec],
        messages: Sequence[UserMessage | Turn],
        attachments: Sequence[Attachment] = (),
    ) -> Turn | Fault:
        said = [part for message in messages for part in _on_the_wire(message, attachments)]
        request: Json = {
            "model": self.name.removeprefix("openai:"),
            "messages": [{"role": "system", "content": system}, *said],
            self._limit_name: self._max_tokens,
        }
        if tools:
            request["tools"] = [_function(tool) for tool in tools]
        try:
            response = await self._http.post(self._url, json=request)
        except httpx.TransportError:
            return UNREACHABLE
        body = None
        with suppress(ValueError):
            body = response.json()
        if response.is_success:
            with suppress(LookupError, TypeError, AttributeError, ValueError):
                return _reply(body or {})
            return Fault(kind="blocked", message="The answer is no chat completion. Check [model] base_url.")
        fault = read_error(response.status_code, body, retry_after(response.headers), self._secrets)
        # OpenAI's own newer models take only this name, and some other servers only the old one.
        if "max_tokens" in request and fault.kind == "fatal" and "max_completion_tokens" in fault.message:
            self._limit_name = "max_completion_tokens"
            return await self.ask(system, tools, messages, attachments)
        return fault

    async def aclose(self) -> None:
        await self._http.aclose()


def _function(tool: ToolSpec) -> Json:
    described = {
        "name": tool.name,
        "description": tool.description,
        "parameters": _unbounded(tool.input_schema),
    }
    return {"type": "function", "function": described}


def _unbounded(schema: Any) -> Any:
    """llama.cpp cannot make a grammar of long lengths. The runtime checks them in any case."""
    if isinstance(schema, dict):
        return {k: _unbounded(v) for k, v in schema.items() if k not in _BOUNDS or isinstance(v, dict)}
    return [_unbounded(part) for part in schema] if isinstance(schema, list) else schema


def _on_the_wire(message: UserMessage | Turn, attachments: Sequence[Attachment]) -> Iterator[Json]:
    if isinstance(message, Turn):
        calls = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": json.dumps(c.arguments)},
            }
            for c in message.calls
        ]
        yield {"role": "assistant", "content": message.text, **({"tool_calls": calls} if calls else {})}
        return
    for result in message.results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    pictures = [
        {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
        for media_type, data in (encode_picture(attachments[place]) for place in message.pictures)
    ]
    if message.text:
        content = [*pictures, {"type": "text", "text": message.text}] if pictures else message.text
        yield {"role": "user", "content": content}


def _reply(body: Json) -> Turn:
    choice, usage = body["choices"][0], body.get("usage") or {}
    stop = choice.get("finish_reason")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return Turn(
        calls=[_call(call) for call in choice["message"].get("tool_calls") or ()],
        text=(choice["message"].get("content") or "").strip(),
        cut_short=None if stop in _COMPLETE else "refusal" if stop == "content_filter" else str(stop),
        usage=Usage(
            input_tokens=(usage.get("prompt_tokens") or 0) - cached,
            output_tokens=usage.get("completion_tokens") or 0,
            cache_read_tokens=cached,
        ),
    )


def _call(call: Json) -> Call:
    """Arguments that are not JSON stay as text, and are refused like any other bad arguments."""
    arguments: Any = call["function"].get("arguments") or {}
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    return Call(
        name=call["function"]["name"], arguments=arguments, **({"id": call["id"]} if call.get("id") else {})
    )
