"""A language model's draft and a help desk's thread, in a real Chromium."""

import json

from tests.desk.web.support import (
    CLAIMS,
    Person,
    click_and_leave,
    copied,
    press_and_leave,
    running_desk,
    signed,
)
from tests.support.claude import KEY, ClaudeApi, use
from tests.support.firm import make_firm

CODE = "export --to '<b>'"
STEPS = ["Open **Settings**.", {"text": "Run this.", "code": CODE, "language": "sh"}]
OFFERS = ("This month is on us.", "So is the next.")


def test_a_flagged_draft_waits_for_each_flag_and_is_copied_as_mail_and_as_html(
    browser, tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    turns = [
        use("read_job_status", job_id="J-1"),
        use("submit_draft", opening=" ".join(OFFERS), claims=CLAIMS[:1], next_steps=STEPS),
    ]
    faults = [{"part": part, "kind": "promise", "reason": "Nobody agreed to it."} for part in (1, 2)]
    with (
        ClaudeApi(turns, judge=use("report", faults=faults)) as api,
        running_desk(make_firm(tmp_path, extra=f'[model]\nbase_url = "{api.url}"')) as desk,
        desk.page(browser, "ann", "acme") as page,
        desk.person("ann", "acme") as without_scripts,
    ):
        task = desk.run(model="claude")
        draft = desk.finished(task).reply
        for form in ("review", "copy"):
            refused = without_scripts.submit(
                f"/tasks/{task}/{form}", verdict="accepted", reply=draft, ticked=0
            )
            assert (refused.status_code, "First tick each one" in refused.text) == (422, True)

        page.goto("/")
        assert "Flagged" in page.inner_text(f"#{task}")
        page.goto(f"/tasks/{task}")
        assert page.locator(".flag q").all_inner_texts() == list(OFFERS)
        assert (page.inner_text(".markdown li strong"), page.inner_text(".markdown pre").strip()) == (
            "Settings",
            CODE,
        )
        page.keyboard.press("a")
        assert "First tick each flag" in page.inner_text("#toast")
        page.keyboard.press("Space")  # the first open flag has the focus
        assert page.get_by_role("button", name="Copy").is_disabled()
        page.keyboard.press("e")
        page.fill("#reply", draft.replace(f" {OFFERS[1]}", ""))
        click_and_leave(page, "Done")
        assert (
            copied(page) == f"{OFFERS[0]}\n\nJob J-1 failed.\n\n1. Open Settings.\n\n2. Run this.\n\n{CODE}"
        )
        as_html = "async () => (await (await navigator.clipboard.read())[0].getType('text/html')).text()"
        assert "<strong>Settings</strong>" in page.evaluate(as_html)
        press_and_leave(page, "a")
        assert [line["verdict"] for line in without_scripts.verdicts(task)] == ["accepted"]


def test_a_follow_up_from_the_help_desk_makes_the_open_draft_stale_and_keeps_the_edit(page, desk):
    def deliver(text):
        ticket = {"id": "881", "organization_id": "1", "subject": "Export", "is_public": True}
        body = json.dumps({**ticket, "description": text}).encode()
        with Person(desk.url) as zendesk:
            task = zendesk.post("/webhooks/zendesk", content=body, headers=signed(body)).json()["task_id"]
        return desk.finished(task).task_id

    first = deliver("J-1 failed.")
    page.goto(f"/tasks/{first}")
    page.keyboard.press("e")
    page.fill("#reply", "Ann's words.")
    second = deliver("And J-1 failed again today.")
    press_and_leave(page, "Control+Enter")
    assert "can no longer be accepted" in page.get_by_role("alert").inner_text()
    assert copied(page) == "Ann's words."
    click_and_leave(page, second, "link")
    assert page.locator(".thread li > :first-child").all_inner_texts() == [first, second]
