"""Connect to Claude through Anthropic, Bedrock or Vertex. This takes a second to import, so do it late."""

import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import anthropic

from inbounds_common.errors import InboundsError
from inbounds_common.http import new_client
from inbounds_common.settings import secret

DEFAULT_CLAUDE = "claude-sonnet-5-6"
_SECRETS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "AWS_SESSION_TOKEN")

Client = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex


@dataclass(frozen=True)
class Access:
    client: Client
    model: str  # the id that a request gives
    secrets: tuple[str, ...] = field(repr=False)  # to keep out of messages: an error may repeat one


def reach_claude(name: str = "claude", base_url: str | None = None) -> Access:
    """Make a client for `claude`, a model's id, `bedrock:ID` or `vertex:ID`. It never retries by itself."""
    options: dict[str, Any] = {
        "base_url": base_url,
        "max_retries": 0,
        "http_client": new_client(base_url or "", seconds=600, kind=anthropic.DefaultAsyncHttpxClient),
    }
    secrets = tuple(filter(None, ((secret(variable) or "").strip() for variable in _SECRETS)))
    cloud, _, model = name.partition(":")
    if cloud not in ("bedrock", "vertex"):
        return Access(_anthropic(name, options), DEFAULT_CLAUDE if name == "claude" else name, secrets)
    if not model:
        raise InboundsError(f"Name the model as {cloud}:ID, with the id that your cloud lists.")
    return Access(_bedrock(options) if cloud == "bedrock" else _vertex(options), model, secrets)


def _anthropic(name: str, options: dict[str, Any]) -> Client:
    key, token = (secret("ANTHROPIC_API_KEY") or "").strip(), secret("ANTHROPIC_AUTH_TOKEN")
    if not (key or token or options["base_url"] or os.environ.get("ANTHROPIC_BASE_URL")):
        raise InboundsError(
            f"Set ANTHROPIC_API_KEY, or use --model playbook. {name!r} is taken as one of Anthropic's models. "
            "The others are bedrock:ID, vertex:ID, openai:MODEL and scripted:FILE."
        )
    # A local server wants no key, but the SDK does.
    return anthropic.AsyncAnthropic(api_key=key or (None if token else "none"), auth_token=token, **options)


def _bedrock(options: dict[str, Any]) -> Client:
    if not (token := secret("AWS_BEARER_TOKEN_BEDROCK")) and not find_spec("botocore"):
        raise InboundsError(
            "Bedrock needs AWS_BEARER_TOKEN_BEDROCK, or `inbounds[bedrock]` for AWS's own login."
        )
    try:
        return anthropic.AsyncAnthropicBedrock(api_key=token, **options)
    except ValueError:
        raise InboundsError("Bedrock needs a region: set AWS_REGION.") from None


def _vertex(options: dict[str, Any]) -> Client:
    if not os.environ.get("CLOUD_ML_REGION") or not os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID"):
        raise InboundsError("Vertex needs CLOUD_ML_REGION and ANTHROPIC_VERTEX_PROJECT_ID.")
    client = anthropic.AsyncAnthropicVertex(**options)
    if "Authorization" not in client.default_headers and not (
        find_spec("google") and find_spec("google.auth")
    ):
        raise InboundsError("Vertex needs Google's login library: install `inbounds[vertex]`.")
    return client
