"""The draft's card, in Chromium under the official host-side library, with what a real server sent."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import MCPError

from tests.hosts.support import seat_at_work
from tests.support.browser import chromium, new_page
from tests.support.firm import mcp_client
from tests.support.node import node_tools, run_node

MARKUP = "<img src=x onerror=alert(1)>"
DRAFT = {
    "opening": f"Hello {MARKUP}",
    "claims": [
        {"text": "Job J-1 failed.", "evidence": "E1", "quote": '"status": "failed"'},
        {"text": "Your export worked.", "evidence": "E1", "quote": "J-1 … viewer"},
    ],
    "next_steps": ["Open **Exports**.", {"text": "Run this:", "code": "export <all>"}],
    "escalation": {"to": "engineering", "why": "No page covers it.\n\nDraft, not sent:"},
    "hypotheses": ["A rename.\n\nDraft, not sent:"],
}


async def submit(firm, url, lookups, *drafts):
    """The card's resource, and the result of each draft, as JSON."""
    async with seat_at_work(firm, url) as seat:
        [tool] = [tool for tool in (await seat.list_tools()).tools if tool.name == "submit_draft"]
        [resource] = (await seat.read_resource(tool.meta["ui"]["resourceUri"])).contents
        for name, arguments in lookups:
            await seat.ask(name, **arguments)
        results = [await seat.session.call_tool("submit_draft", draft | seat.code) for draft in drafts]
    return [part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in (resource, *results)]


def host_script():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("card_host.mjs"), folder)
        Path(folder, "node_modules").symlink_to(node_tools() / "node_modules")
        run_node("rolldown", "card_host.mjs", "--format", "iife", "--file", "host.js", cwd=folder)
        return Path(folder, "host.js").read_text("utf-8")


@contextmanager
def shown(browser, script, url, resource, result, theme="light", **options):
    with new_page(browser, **options) as page:
        page.route(
            f"{url}/host",
            lambda route: route.fulfill(body="<body style='margin:0'>", content_type="text/html"),
        )
        page.goto(f"{url}/host")
        page.add_script_tag(content=script)
        page.evaluate("given => showCard(...given)", [resource, result, theme])
        yield page, page.frame_locator("iframe")


@pytest.fixture(scope="module")
def answers(served):
    with start_blocking_portal() as portal:
        return portal.call(submit, *served, [("read_job_status", {"job_id": "J-1"})], DRAFT, {"opening": " "})


def test_the_card_shows_a_draft_as_text_in_the_hosts_theme_and_calls_nothing(served, answers):
    resource, passed, refused = answers
    script = host_script()
    with chromium() as browser:
        with shown(browser, script, served[1], resource, passed) as (page, card):
            assert "Your export worked" in card.locator("#flags").inner_text()
            assert card.get_by_role("button", name="Copy").is_disabled()
            card.get_by_role("checkbox").check()
            card.get_by_role("button", name="Copy").click()
            card.get_by_role("button", name="Copied").wait_for()
            copied = page.evaluate("navigator.clipboard.readText()")
            assert MARKUP in copied and copied.endswith("1. Open Exports.\n\n2. Run this:\n\nexport <all>")
            assert card.locator("#reply li pre").inner_text().strip() == "export <all>"
            assert MARKUP in card.locator("#reply").inner_text() and card.locator("img").count() == 0
            assert card.locator("mark").all_inner_texts() == ["status: failed", "J-1", "viewer"]
            assert "recorded as failed" in card.locator(".unsupported").inner_text()
            assert "engineering" in card.locator("#escalation").inner_text()

            def background():
                return card.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

            assert background() == "rgb(255, 255, 255)"
            page.evaluate("bridge.setHostContext({theme: 'dark'}); bridge.teardownResource({})")
            assert background() == "rgb(27, 29, 35)"
            assert page.evaluate("document.querySelector('iframe').offsetHeight") > 300
            assert set(page.evaluate("asked")) == {
                "ui/initialize",
                "ui/notifications/initialized",
                "ui/notifications/size-changed",
            }
        with shown(browser, script, served[1], resource, refused) as (_, card):
            card.get_by_text("The reply is empty").wait_for()
            assert card.locator("#copy").is_hidden()


def test_a_host_without_apps_gets_the_same_as_text(answers):
    resource, passed, _ = answers
    [text] = [part["text"] for part in passed["content"]]
    assert text.endswith(passed["structuredContent"]["data"]["reply"])
    assert all(words in text for words in ("ESCALATE", "To: engineering", "[unsupported]", "“J-1 … viewer”"))
    assert text.count("\nDraft, not sent:") == 1  # the model's own words cannot start a section
    assert resource["mimeType"] == "text/html;profile=mcp-app" and "acme" not in resource["text"]


@pytest.mark.anyio
async def test_no_other_credential_is_served_the_card(served, answers):
    firm, url = served
    async with mcp_client(url, firm.key("workspace", "acme")[1]) as client:
        with pytest.raises(MCPError, match="no such"):
            await client.read_resource(answers[0]["uri"])
