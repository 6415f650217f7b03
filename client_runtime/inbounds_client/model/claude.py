"""Claude, or any server that speaks Anthropic's Messages API."""

import time
from collections.abc import Sequence

import anthropic
import httpx2
from anthropic.types import Message

from inbounds_client.model.protocol import UNREACHABLE, RemoteModel, Request, read_error
from inbounds_client.settings import ModelSettings
from inbounds_client.state.events import Call, Fault, ToolSpec, Turn, Usage, UserMessage
from inbounds_client.state.visible import encode_picture
from inbounds_common.claude import reach_claude
from inbounds_common.contract.tools import Json

_COMPLETE = ("tool_use", "end_turn", "stop_sequence")
_OPTIONAL = {
    "strict tools": "strict|structured.output|grammar|too complex|optional parameters",
    "effort": "effort|output_config",
    "caching": "cache_control",
}
_LOGIN_LIBRARIES = ("botocore", "google")


class Claude(RemoteModel):
    def __init__(self, name: str, settings: ModelSettings) -> None:
        self._access = reach_claude(name, settings.base_url)
        super().__init__(self._access.model if name == "claude" else name, _OPTIONAL)
        self._settings = settings
        self._messages = self._access.client.messages  # its first use is slow, so that comes before any clock

    async def ask(self, request: Request) -> Turn | Fault:
        reply = await super().ask(request)
        # Another task's refusal may have changed the tools under this conversation, whose thinking is signed.
        match reply:
            case Fault(kind="fatal", message=message) if "thinking" in message and len(request.messages) > 1:
                return Fault(kind="stale", message=message)
        return reply

    async def send(self, request: Request) -> Turn | Fault:
        body, began, first_token_seconds = self._body(request), time.monotonic(), None
        try:
            if not self._settings.stream:
                return _reply(await self._messages.create(**body), None)
            async with self._messages.stream(**body) as stream:
                async for event in stream:
                    if first_token_seconds is None and event.type == "content_block_delta":
                        first_token_seconds = time.monotonic() - began
                return _reply(await stream.get_final_message(), first_token_seconds)
        except anthropic.APIStatusError as error:
            return read_error(error.response, error.body, self._access.secrets)
        except (anthropic.APIConnectionError, httpx2.TransportError):
            return UNREACHABLE
        except Exception as error:
            if type(error).__module__.startswith(_LOGIN_LIBRARIES) or "resolve" in str(error):
                return Fault(kind="blocked", message=f"The cloud's login failed ({type(error).__name__}).")
            raise

    async def aclose(self) -> None:
        await self._access.client.close()

    def _body(self, request: Request) -> Json:
        # Two cache marks: the prefix that tasks share, and the end of this conversation. They go on
        # blocks, because Bedrock and Vertex refuse one on the request.
        mark = {} if "caching" in self.refused else {"cache_control": {"type": "ephemeral"}}
        messages = [_on_the_wire(message, request.pictures) for message in request.messages]
        messages[-1]["content"][-1] |= mark
        body: Json = {
            "model": self._access.model,
            "max_tokens": self._settings.max_tokens,
            "system": [{"type": "text", "text": request.system, **mark}],
            "messages": messages,
        }
        if request.tools:
            body["tools"] = [vars(t) if "strict tools" in self.refused else _strict(t) for t in request.tools]
        if self._settings.effort != "default" and "effort" not in self.refused:
            body["output_config"] = {"effort": self._settings.effort}
        return body


def _strict(tool: ToolSpec) -> Json:
    return {**vars(tool), "input_schema": anthropic.transform_schema(tool.input_schema), "strict": True}


def _on_the_wire(message: UserMessage | Turn, pictures: Sequence[bytes]) -> Json:
    if isinstance(message, Turn):
        return {"role": "assistant", "content": message.raw}
    if message.results:
        blocks: list[Json] = [
            {"type": "tool_result", "tool_use_id": r.call_id, "content": r.text, "is_error": r.is_error}
            for r in message.results
        ]
    else:
        blocks = [
            {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
            for media_type, data in (encode_picture(pictures[place]) for place in message.pictures)
        ]
    return {"role": "user", "content": blocks + [{"type": "text", "text": message.text}] * bool(message.text)}


def _reply(message: Message, first_token_seconds: float | None) -> Turn | Fault:
    if message.stop_reason == "model_context_window_exceeded":
        return Fault(kind="overflow", message="The reply ran into the context limit.")
    usage, blocks = message.usage, message.content
    return Turn(
        calls=[Call(id=b.id, name=b.name, arguments=b.input) for b in blocks if b.type == "tool_use"],
        text="".join(block.text for block in blocks if block.type == "text").strip(),
        cut_short=None if message.stop_reason in _COMPLETE else str(message.stop_reason),
        # The API may send an empty text block, but refuses to take one back.
        raw=[b.to_dict(mode="json", exclude_none=True) for b in blocks if b.type != "text" or b.text.strip()],
        usage=Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_input_tokens or 0,
            cache_write_tokens=usage.cache_creation_input_tokens or 0,
        ),
        first_token_seconds=first_token_seconds,
    )
