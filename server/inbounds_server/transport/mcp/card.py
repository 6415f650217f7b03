"""Show a checked draft in the chat: as an MCP App where the host supports one, and as text elsewhere."""

from importlib.resources import files
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server

from inbounds_common.contract.tools import Json
from inbounds_common.drafts.reply import as_html, as_plain
from inbounds_common.drafts.view import Result, Section, as_text, excerpt, quotation, view_of
from inbounds_server.core.visibility import offer_to
from inbounds_server.service import Service
from inbounds_server.transport.guards import Context, Identify

URI = "ui://inbounds/draft.html"
TOOL_META = {"ui": {"resourceUri": URI}}
_MIME_TYPE = "text/html;profile=mcp-app"
# It declares no domain, so the host gives it no network.
_PAGE_META = {"ui": {"prefersBorder": True, "permissions": {"clipboardWrite": {}}}}
_LISTED = ("flags", "escalation", "warnings", "unknown", "hypotheses")
_PASSED = (
    "The draft passed its checks. Nothing was sent. Show the employee all of this, with the draft unchanged. "
    "Only the draft is for the customer."
)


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


def present(draft: Json) -> tuple[str, Json]:
    """Return a checked draft as text, and with what the card's page needs added to it."""
    result = Result(**draft)
    view, reply = view_of(result), result.reply or ""
    quoted = [(claim, quotation(claim)) for claim in result.claims]
    lines = [f"{claim.text} [{claim.support}] {item} (read {item.at})" for claim, item in quoted]
    claims = Section("Claims and their evidence", items=lines)
    # The reply comes last, so that none of its words can pass for another section.
    text = as_text([*view._replace(result=Section(), quotations=claims), view.result])
    return f"{_PASSED}\n\n{text}", draft | {
        "reply_html": as_html(reply),
        "reply_text": as_plain(reply),
        "claims": [
            vars(claim)
            | {"plain_text": as_plain(claim.text), "excerpt": excerpt(claim), "origin": item.origin}
            for claim, item in quoted
        ],
        "sections": {
            name: {"title": section.title, "lines": section.lines or section.text.splitlines()}
            for name, section in view._asdict().items()
            if name in _LISTED
        },
    }
