"""A loopback stand-in for the Chat Completions API, with the documented quirks of those who speak it.

The model's name chooses them: `gpt-5.6`, `gemini-3`, `deepseek`, or `ollama` with its default context. A path
under /openai/ is Azure's. Each request takes the next step: a call as (name, arguments), or a `Response`.
"""

import json

from tests.support.upstream import Response, Upstream

KEY = "sk-test-0123456789"
_SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}


def completion(name, arguments, finish_reason="tool_calls"):
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": written}}
    choice = {"finish_reason": finish_reason, "message": {"content": None, "tool_calls": [call]}}
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    return Response(json={"choices": [choice], "usage": usage})


def refusal(status, message, code=None):
    return Response(status, {"error": {"message": message, "type": "invalid_request_error", "code": code}})


class ChatApi(Upstream):
    def __init__(self, steps, context_tokens=4096):
        super().__init__(self._answer)
        self.steps, self.context_tokens = iter(steps), context_tokens

    def _answer(self, request):
        body = request.json
        if refused := _refusal(request, body):
            return refused
        step = next(self.steps)
        if isinstance(step, Response):
            return step
        answer = completion(*step)
        message = answer.json["choices"][0]["message"]
        if body["model"] == "gemini-3":
            message["tool_calls"][0] |= {"id": "", "extra_content": _SIGNATURE}
        if body["model"] == "deepseek":
            message["reasoning_content"] = "Hm."
        if body["model"] == "ollama":
            read = min(len(request.body) // 4, self.context_tokens)
            answer.json.update(system_fingerprint="fp_ollama", usage={"prompt_tokens": read})
        return answer


def _refusal(request, body):
    model = body["model"]
    replies = [message for message in body["messages"] if message["role"] == "assistant"]
    calls = [call for reply in replies for call in reply.get("tool_calls", ())]
    if request.path.startswith("/openai/deployments/"):
        if not request.path.endswith("/chat/completions") or not request.query.get(
            "api-version", ""
        ).endswith("21"):
            return refusal(404, "Resource not found")
        if request.headers["api-key"] != KEY:
            return refusal(401, "Access denied due to invalid subscription key.")
    elif (request.path, request.headers["Authorization"]) != ("/v1/chat/completions", f"Bearer {KEY}"):
        return refusal(404, "Unknown address, or no key.")
    if model == "gpt-5.6" and "max_tokens" in body:
        return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if model == "gpt-5.6" and "tools" in body and body.get("reasoning_effort") != "none":
        return refusal(400, "Function tools with reasoning_effort are not supported for gpt-5.6.")
    if model == "gemini-3" and not all(c["id"] and c.get("extra_content") == _SIGNATURE for c in calls):
        return Response(400, [{"error": {"message": "Function call is missing a thought_signature."}}])
    if model == "deepseek" and not all("reasoning_content" in reply for reply in replies):
        return refusal(400, "Missing `reasoning_content` field in the assistant message.")
    return None
