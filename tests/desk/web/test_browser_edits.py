"""The desk never loses or swaps what a person wrote, in a real Chromium."""

import pytest

from tests.desk.web.support import (
    REPLY,
    click_and_leave,
    copied,
    press_and_leave,
    read_it,
    return_to,
    sign_in,
    task_of,
    write,
)
from tests.support.processes import wait_for


def edits_of(person, task):
    return [(line["reviewer"], line["edited_reply"]) for line in person.verdicts(task)]


def offered(page):
    page.reload()
    return page.locator(".versions details", has_text="set aside").locator(".words").all_text_contents()


def test_a_discarded_sentence_does_not_come_back_with_the_browsers_back_button(page, desk, ann):
    task = desk.run()
    page.goto(f"/tasks/{task}")
    write(page, f"{REPLY} We will refund you.")
    click_and_leave(page, "Discard edit")
    with page.expect_event("load"):
        page.go_back()
    assert copied(page) == REPLY
    press_and_leave(page, "a")
    assert edits_of(ann, task) == [("ann", None)]


@pytest.mark.parametrize("step", ["type", "accept", "begin a reason"])
def test_a_second_tab_is_told_of_the_firsts_edit_and_loses_nothing(page, desk, ann, step):
    task = desk.run()
    with page.context.new_page() as second:
        for tab in (page, second):
            tab.goto(f"/tasks/{task}")
        write(page, "First tab.")
        if step == "type":
            write(second, "Second tab.")
            assert "another tab" in second.inner_text("#conflict")
            assert (offered(second), copied(second)) == (["First tab."], "Second tab.")
        elif step == "accept":
            press_and_leave(second, "a")
            assert "another tab" in second.get_by_role("alert").inner_text()
            assert (ann.verdicts(task), copied(second)) == ([], "First tab.")
        else:
            second.keyboard.press("r")
            second.keyboard.type("No")
            second.reload()
            assert (second.input_value("#reply"), second.input_value("#reason")) == ("First tab.", "No")


def test_a_colleagues_verdict_never_changes_the_text_and_is_replaced_only_after_a_question(page, desk, root):
    task = desk.run()
    page.goto(f"/tasks/{task}")
    write(page, "Ann's words.")
    click_and_leave(page, "Done")
    root.judge(task, reply="Root's words.")
    return_to(page)
    page.locator("#conflict", has_text=f"root accepted {task}").wait_for()
    assert copied(page) == "Ann's words."
    press_and_leave(page, "a")
    assert "Should it still stand?" in page.get_by_role("alert").inner_text()
    assert edits_of(root, task) == [("root", "Root's words.")]
    read_it(page)
    press_and_leave(page, "a")
    assert edits_of(root, task) == [("root", "Root's words."), ("ann", "Ann's words.")]


def test_an_edit_that_a_verdict_set_aside_outlives_a_reason_and_a_new_edit(page, desk, root):
    task = desk.run()
    page.goto(f"/tasks/{task}")
    write(page, "Ann's words.")
    root.judge(task, reply="Root's words.")
    assert offered(page) == ["Ann's words."]
    page.keyboard.press("r")
    page.keyboard.type("N")
    page.keyboard.press("Escape")
    write(page, "Ann's second try.")
    assert offered(page) == ["Ann's words."]
    with page.expect_navigation():
        page.get_by_role("button", name="Use this text").first.click()
    assert (offered(page), copied(page)) == (["Ann's second try."], "Ann's words.")


def test_undoing_a_verdict_keeps_a_newer_edit(page, desk, ann):
    task = desk.run()
    ann.judge(task, reply="Older.")
    page.goto(f"/tasks/{task}")
    page.keyboard.press("e")
    page.fill("#reply", "Newer.")
    click_and_leave(page, "Undo")  # before the edit has been saved
    assert (copied(page), ann.verdicts(task)) == ("Newer.", [])
    assert "Older." in page.text_content(".versions")


def test_a_failed_save_is_tried_again_and_a_failed_verdict_returns_to_its_task(page, desk, ann):
    _, task = desk.run(), desk.run()
    with page.expect_response(
        lambda response: "x-background" in response.request.headers and "/presence" not in response.url
    ):
        page.goto(f"/tasks/{task}")
    page.context.set_offline(True)
    try:
        page.keyboard.press("e")
        page.fill("#reply", "Typed offline.")
        page.keyboard.press("Control+Enter")
        page.get_by_text("It was not stored").wait_for()
        assert (task_of(page), page.input_value("#reply")) == (task, "Typed offline.")
        assert "Not saved" in page.inner_text("#saved")
    finally:
        page.context.set_offline(False)
    page.get_by_text("Saved", exact=True).wait_for()
    assert ("Typed offline." in ann.get(f"/tasks/{task}").text, ann.verdicts(task)) == (True, [])


@pytest.mark.parametrize("edit", [None, "Last words."])
def test_a_verdict_is_stored_though_the_tab_is_left_at_once(page, desk, ann, edit):
    _, task = desk.run(), desk.run()
    with page.expect_response(
        lambda response: "x-background" in response.request.headers and "/presence" not in response.url
    ):
        page.goto(f"/tasks/{task}")
    if edit:
        page.keyboard.press("e")
        page.fill("#reply", edit)
    with page.expect_navigation(url="about:blank"):
        page.evaluate("""setTimeout(() => {  // once the next task is laid out
            window.setTimeout = () => {};  // so that the page is left before any pause ends
            document.querySelector("button[value=accepted]").click();
            location.assign("about:blank");
        }, 100)""")
    wait_for(lambda: edits_of(ann, task) == [("ann", edit)], 20)


def test_text_typed_as_the_login_ends_is_kept_for_its_author_alone(browser, desk):
    task = desk.run()

    def send_too_late(page, field, name):
        page.fill(field, "Late words.")
        with desk.desk.db.writing() as tx:
            tx.execute("update desk_logins set expires_at = 0")
        page.keyboard.press("Control+Enter")
        page.get_by_text("It was not stored").wait_for()
        assert "Your login has ended" in page.inner_text("#signed-out")
        click_and_leave(page, "Sign in again", "link")
        sign_in(page, desk.key(name, "acme"))
        return page.input_value(field)

    with desk.page(browser, "eve", "acme") as page:
        page.goto("/new")
        assert send_too_late(page, "#text", "eve") == "Late words."
        page.goto(f"/tasks/{task}?order=oldest")
        page.get_by_role("button", name="Run again").click()
        assert send_too_late(page, "#hint", "eve") == "Late words."
        page.keyboard.press("e")
        page.route("**/edit*", lambda route: route.abort())
        assert send_too_late(page, "#reply", "eve") == "Late words."
        assert page.url == f"{desk.url}/tasks/{task}?order=oldest"
        assert send_too_late(page, "#reply", "max") == REPLY
        assert "Late" not in page.evaluate("JSON.stringify(sessionStorage)")
