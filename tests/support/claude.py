"""A loopback stand-in for Anthropic's Messages API, which refuses what that API is documented to refuse.

with ClaudeApi([use("read_job_status", job_id="J-1"), use("hand_off", reason="…")]) as api:
    ...  # [model] base_url = api.url, and ANTHROPIC_API_KEY=KEY
assert not api.refusals

A step is a content block or a list of them, a `Reply`, a `Response`, HANG, DRIP, or a function of the
request's body that gives one of those. Each request takes the next step, and the last step repeats.
A request to judge a draft takes the step `judge` instead, which by default finds no fault.
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass

from tests.support.upstream import Response, Upstream

KEY = "sk-ant-test-0123456789"
HANG, DRIP = "never answers", "sends a space every 50 ms, for ever"
_UNSUPPORTED = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "oneOf", "not"}
_GRAMMAR = "The compiled grammar is too large, which would cause performance issues."
_POLICY = (
    "Organization Policy constraint constraints/vertexai.allowedPartnerModelFeatures violated: attempting to "
    "use a disallowed feature structured_outputs for a Partner model."
)
_CLOUDS = (
    r"/model/(?:\w+\.)?anthropic\.(.+)/invoke",
    r"/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(.+):rawPredict",
)
_SIGNATURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}


@dataclass
class Reply:
    blocks: list
    stop_reason: str | None = None


def use(name, /, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


def text(words):
    return {"type": "text", "text": words}


def error(status, message="", code=None, **headers):
    details = {"details": {"error_code": code}} if code else {}
    body = {"type": "error", "error": {"type": "api_error", "message": message, **details}}
    return Response(status, body, headers={name.replace("_", "-"): v for name, v in headers.items()})


class ClaudeApi(Upstream):
    """It counts four characters as a token. It also answers at Bedrock's and Vertex's paths."""

    def __init__(self, steps, *, context_tokens=200_000, strict_tools=20, effort=True, judge=None):
        super().__init__(self._answer)
        self.steps = list(steps)
        self.context_tokens = context_tokens
        self.strict_tools, self.effort = strict_tools, effort  # limits that no client can know beforehand
        self.accepted = []  # the bodies of the requests that broke no rule
        self.judge, self.judged = judge or use("report", faults=[]), []  # and of those to the judge
        self.refusals = []
        self._cached = set()
        self._lock = threading.Lock()

    def _answer(self, request):
        key = request.headers["x-api-key"] or request.headers.get("Authorization", "").removeprefix("Bearer ")
        body = request.json
        if key != KEY:
            return error(401, f"invalid key: {key}")
        for path in _CLOUDS:
            if named := re.fullmatch(path, request.path):
                assert body["anthropic_version"] and "model" not in body
                body["model"] = named[1]
                break
        else:
            assert request.path == "/v1/messages" and request.headers["anthropic-version"]
        if request.path != "/v1/messages" and "cache_control" in body:
            return Response(400, {"message": "cache_control: Extra inputs are not permitted"})
        if request.path.startswith("/projects/") and any(t.get("strict") for t in body.get("tools", ())):
            return Response(400, [{"error": {"code": 400, "message": _POLICY}}])
        if not body["model"].startswith("claude-"):
            return error(404, f"model: {body['model']}")
        if sum(tool.get("strict", False) for tool in body.get("tools", ())) > self.strict_tools:
            return error(400, _GRAMMAR)
        if "output_config" in body and not self.effort:
            return error(400, "This model does not support the effort parameter.")
        if (tokens := _tokens(_prefix(body, len(body["messages"])))) > self.context_tokens:
            return error(400, f"prompt is too long: {tokens} tokens > {self.context_tokens} maximum")
        if broken := next(_broken_rules(body), None):
            self.refusals.append(broken)
            return error(400, broken)
        if [tool["name"] for tool in body.get("tools", ())] == ["report"]:
            self.judged.append(body)
            return self._respond(self.judge(body) if callable(self.judge) else self.judge, body, "judge")
        with self._lock:
            number = len(self.accepted)
            self.accepted.append(body)
        step = self.steps[min(number, len(self.steps) - 1)]
        return self._respond(step(body) if callable(step) else step, body, number)

    def _respond(self, step, body, number):
        if step == HANG:
            self.closing.wait()
            return None
        if step == DRIP:
            spaces = iter(lambda: b"" if self.closing.wait(0.05) else b" ", b"")
            kind = "text/event-stream" if body.get("stream") else "application/json"
            return Response(body=spaces, headers={"Content-Type": kind})
        if step is None or isinstance(step, Response):
            return step
        reply = step if isinstance(step, Reply) else Reply(step if isinstance(step, list) else [step])
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": _signature(body, len(body["messages"]))}
        ]
        for place, block in enumerate(reply.blocks):
            blocks.append(block | {"id": f"toolu_{number}_{place}"} if block["type"] == "tool_use" else block)
        calls_a_tool = any(block["type"] == "tool_use" for block in blocks)
        message = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": blocks,
            "stop_reason": reply.stop_reason or ("tool_use" if calls_a_tool else "end_turn"),
            "stop_sequence": None,
            "usage": {**self._input_usage(body), "output_tokens": _tokens(blocks)},
        }
        if body.get("stream"):
            return Response(body="".join(_events(message)), headers={"Content-Type": "text/event-stream"})
        return Response(json=message)

    def _input_usage(self, body):
        """A marked prefix is written to the cache, and the longest one written before is read."""
        prefixes = [json.dumps(_prefix(body, count)) for count in range(len(body["messages"]) + 1)]
        last_block = body["messages"][-1]["content"][-1]
        marked = [prefixes[0]] if "cache_control" in json.dumps(body.get("system")) else []
        marked += [prefixes[-1]] if "cache_control" in body or "cache_control" in last_block else []
        read = max((len(prefix) // 4 for prefix in prefixes if prefix in self._cached), default=0)
        written = max(0, len(marked[-1]) // 4 - read) if marked else 0
        self._cached.update(marked)
        return {
            "input_tokens": len(prefixes[-1]) // 4 - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        }


def _tokens(value):
    return len(json.dumps(value, ensure_ascii=False)) // 4


def _prefix(body, count):
    """Cache marks are no part of it, so they may move."""
    parts = json.dumps([body.get("tools"), body.get("system"), body["messages"][:count]])
    return json.loads(parts, object_hook=lambda part: {k: v for k, v in part.items() if k != "cache_control"})


def _signature(body, count):
    return hashlib.sha256(json.dumps(_prefix(body, count), sort_keys=True).encode()).hexdigest()


def _broken_rules(body):
    messages = body["messages"]
    if "max_tokens" not in body or "temperature" in body:
        yield "max_tokens is required, and temperature is not supported"
    if body.get("tool_choice", {"type": "auto"})["type"] not in ("auto", "none"):
        yield "a forced tool_choice is not supported"
    if json.dumps(body).count('"cache_control"') > 4:
        yield "at most 4 blocks may have cache_control"
    if not messages or messages[0]["role"] != "user" or messages[-1]["role"] != "user":
        yield "a conversation starts and ends with the user"
    yield from _broken_schemas([tool["input_schema"] for tool in body.get("tools", ()) if tool.get("strict")])
    awaited = []
    for place, message in enumerate(messages):
        blocks = message["content"]
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "content must not be empty"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(awaited) or any(
            b["type"] != "tool_result" for b in blocks[: len(results)]
        ):
            yield "each tool_use needs its tool_result at the start of the next message, and no other may be there"
        if results and len(blocks) > len(results):
            yield "a text block after tool results causes empty replies"
        for source in (block["source"] for block in blocks if block["type"] == "image"):
            if not base64.b64decode(source["data"]).startswith(_SIGNATURES[source["media_type"]]):
                yield "the image does not match its media type"
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if message["role"] == "assistant" and blocks[0].get("signature") != _signature(body, place):
            yield "a thinking block was dropped, or what came before it was changed"


def _broken_schemas(schemas):
    nodes = [node for schema in schemas for node in _nodes(schema)]
    for node in nodes:
        if unsupported := _UNSUPPORTED & node.keys() or node.get("minItems", 0) > 1:
            yield f"a strict schema does not support {unsupported}"
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            yield "a strict object needs additionalProperties: false"
        if "anyOf" in node and {"type", "properties"} & node.keys():
            yield "anyOf cannot stand beside type or properties"
    optional = sum(len(node.get("properties", {}).keys() - node.get("required", ())) for node in nodes)
    if len(schemas) > 20 or optional > 24 or sum("anyOf" in node for node in nodes) > 16:
        yield "the strict schemas are too complex"


def _nodes(schema):
    yield schema
    inner = [
        *schema.get("properties", {}).values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
    ]
    for node in inner + ([schema["items"]] if "items" in schema else []):
        yield from _nodes(node)


def _events(message):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    yield event("message_start", message=message | {"content": [], "stop_reason": None})
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            empty = {name: "" for name in block if name != "type"}
            deltas = [{"type": f"{name}_delta", name: block[name]} for name in empty]
        yield event("content_block_start", index=index, content_block=block | empty)
        yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=index)
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=delta, usage={"output_tokens": message["usage"]["output_tokens"]})
    yield event("message_stop")
