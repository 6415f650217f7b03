"""Show a checked draft in the chat: as an MCP App where the host supports one, and as text elsewhere."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server

from inbounds_common.contract.tools import Json
from inbounds_common.text import one_line
from inbounds_server.core.visibility import offer_to
from inbounds_server.service import Service
from inbounds_server.transport.guards import Context, Identify

URI = "ui://inbounds/draft.html"
TOOL_META = {"ui": {"resourceUri": URI}}
_MIME_TYPE = "text/html;profile=mcp-app"
# It declares no domain, so the host gives it no network.
_PAGE_META = {"ui": {"prefersBorder": True, "permissions": {"clipboardWrite": {}}}}


def serve_card(server: Server[Any], service: Service, identify: Identify) -> None:
    """Serve the card's page. It is the same for everyone and holds no data, so a host may cache it."""
    others = server.get_request_handler("resources/read")
    assert others is not None

    async def read_resource(ctx: Context, params: types.ReadResourceRequestParams) -> Any:
        if params.uri == URI:
            caller = await identify(ctx)
            if (await service.db.read_briefly(lambda tx: offer_to(tx, caller))).drafts:
                html = files(__package__).joinpath("card.html").read_text("utf-8")
                page = types.TextResourceContents(uri=URI, mime_type=_MIME_TYPE, text=html, _meta=_PAGE_META)
                return types.ReadResourceResult(contents=[page])
        return await others.handler(ctx, params)

    server.add_request_handler("resources/read", types.ReadResourceRequestParams, read_resource)


def as_text(draft: Json) -> str:
    return "\n\n".join(_sections(draft))


def _sections(draft: Json) -> Iterator[str]:
    """Yield the card as text. Others' words stay on one line or come last, so they cannot fake a section."""
    yield "The draft passed its checks. Nothing was sent. Show the employee all of this, with the reply unchanged."
    if escalation := draft["escalation"]:
        yield one_line(f"ESCALATE to {escalation['to']}: {escalation['why']}")
    claims = [
        f"{claim['text']} [{claim['support']}] {claim['evidence']}, "
        f"{claim['url'] or claim['title'] or claim['observed_at']}: “{claim['quote']}”"
        for claim in draft["claims"]
    ]
    for title, lines in (
        ("Check before sending", draft["warnings"]),
        ("Claims and their evidence", claims),
        ("Hypotheses, for the employee only", draft["hypotheses"]),
        ("Open questions, for the employee only", draft["open_questions"]),
    ):
        if lines:
            yield "\n- ".join([f"{title}:", *map(one_line, lines)])
    yield f"Reply:\n\n{draft['reply']}"
