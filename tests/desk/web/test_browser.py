"""Reviewing a task, in a real Chromium."""

import threading

import anyio
import pytest

from inbounds.api import Attachment, ScriptedModel, Ticket, call
from tests.desk.web.support import (
    CLAIMS,
    REPLY,
    click_and_leave,
    copied,
    drafting,
    press_and_leave,
    read_it,
    return_to,
    task_of,
    write,
)
from tests.support.processes import wait_for

MARKUP = (
    "</textarea></title><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    '"><b id=planted>{{ 7 * 7 }}</b> &amp;'
)


def test_a_review_from_the_keyboard_alone(page, desk, ann):
    third, second, first = desk.run(), desk.run(), desk.run()
    page.goto("/")
    page.keyboard.press("j")
    press_and_leave(page, "Enter")
    assert page.url.endswith(first)
    said, quoted = (page.locator(f".claim {part}").last.bounding_box() for part in (".said", ".margin"))
    assert said["y"] == quoted["y"]
    assert page.locator(".ticket").bounding_box()["x"] < said["x"] < quoted["x"]
    assert copied(page) == REPLY

    page.keyboard.press("e")
    page.keyboard.press("Control+End")
    page.keyboard.type(" cares")  # each of these letters but the last is a shortcut elsewhere
    page.reload()  # before the desk has it
    page.keyboard.press("Escape")
    assert copied(page) == f"{REPLY} cares"
    page.keyboard.press("e")
    press_and_leave(page, "Control+Enter")
    assert page.inner_text("#toast span") == f"{first} accepted"

    page.keyboard.press("r")
    page.keyboard.press("Enter")  # with no reason, nothing is sent
    page.keyboard.type("Too curt.")
    press_and_leave(page, "Enter")

    page.keyboard.press("r")
    page.keyboard.type("On second thoughts")
    page.keyboard.press("Escape")
    page.locator("#reason:disabled").wait_for(state="attached")
    read_it(page)
    with page.expect_navigation():  # the A key on a Russian layout
        page.dispatch_event("body", "keydown", {"key": "ф", "code": "KeyA"})

    lines = [line for task in (first, second, third) for line in ann.verdicts(task)]
    assert [(line["verdict"], line["reason"], line["edited_reply"]) for line in lines] == [
        ("accepted", None, f"{REPLY} cares"),
        ("rejected", "Too curt.", None),
        ("accepted", None, None),
    ]
    page.goto(f"/tasks/{first}")
    assert page.text_content("ins") == " cares"


def test_a_colleagues_correction_is_what_everyone_sees_and_copies(page, bobs_page, desk):
    task = desk.run()
    for reviewer, text in ((page, "We will refund 500 EUR."), (bobs_page, "We will refund 50 EUR.")):
        reviewer.goto(f"/tasks/{task}")
        write(reviewer, text)
        press_and_leave(reviewer, "a")
    page.goto(f"/tasks/{task}")
    assert "Accepted with an edit by bob" in page.inner_text(".verdict")
    assert copied(page) == page.inner_text(".part .said") == "We will refund 50 EUR."
    page.get_by_text("Accepted by ann").click()
    assert "500 EUR" in page.inner_text(".versions")
    click_and_leave(page, "Use this text")
    assert copied(page) == "We will refund 500 EUR."
    page.goto("/?view=accepted")
    assert "by bob" in page.inner_text(f"#{task}")


def test_an_unsent_edit_is_in_its_authors_other_tab_and_in_nobody_elses(page, bobs_page, desk):
    task = desk.run()
    page.goto(f"/tasks/{task}")
    write(page, "Ann's own words.")
    with page.context.new_page() as tab:
        tab.goto(f"/tasks/{task}")
        assert copied(tab) == "Ann's own words."
    bobs_page.goto(f"/tasks/{task}")
    assert "own words" not in bobs_page.content()


def test_colleagues_see_each_other_and_a_verdict_as_it_happens(page, bobs_page, desk):
    free, shared, first = desk.run(), desk.run(), desk.run()
    with bobs_page.expect_response("**/presence"):
        bobs_page.goto(f"/tasks/{shared}")
    page.goto("/")
    assert "bob has it open" in page.inner_text(f"#{shared}")
    page.goto(f"/tasks/{first}")
    press_and_leave(page, "j")
    assert task_of(page) == free

    page.goto(f"/tasks/{shared}")
    assert page.inner_text(".presence") == "bob has it open"
    write(bobs_page, "Bob's words.")
    press_and_leave(bobs_page, "a")
    return_to(page)
    page.locator(".verdict", has_text="by bob").wait_for()
    assert "Bob's words." in page.text_content(".versions")
    wait_for(lambda: "bob has" not in page.request.get(f"/tasks/{shared}").text())


def test_a_discard_and_a_verdict_are_undone_and_a_second_press_accepts_nothing(page, desk, ann):
    following, task = desk.run(), desk.run()
    page.goto(f"/tasks/{task}")
    write(page, "Second thoughts.")
    click_and_leave(page, "Discard edit")
    assert page.input_value("#reply") == REPLY
    press_and_leave(page, "u")
    assert page.input_value("#reply") == "Second thoughts."

    # Both presses in one go, so that no machine is too slow to make them quick.
    page.evaluate(
        "document.addEventListener('shown', () => document.querySelector('[data-key=a]').click(), {once: true})"
    )
    press_and_leave(page, "a")
    assert (task_of(page), len(ann.verdicts(task))) == (following, 1)
    assert copied(page) == REPLY  # which leaves the offer to undo
    press_and_leave(page, "u")
    assert (task_of(page), page.input_value("#reply")) == (task, "Second thoughts.")
    assert ann.verdicts(task) == ann.verdicts(following) == []
    assert task in ann.get("/?view=drafts").text


def test_after_an_edit_surviving_claims_keep_their_quotations_and_new_text_is_marked(page, desk):
    page.goto(f"/tasks/{desk.run()}")
    write(page, REPLY.replace("needs the editor role.", "is free. We will fix it."))
    click_and_leave(page, "Done")
    assert page.locator(".claim .said").all_inner_texts() == [CLAIMS[0]["text"]]
    assert page.locator("mark").all_inner_texts() == ["status:\xa0failed"]
    assert page.locator(".unchecked").all_inner_texts() == ["Exporting is free.", "We will fix it."]

    first, last = (page.locator(".said .markdown").nth(n).bounding_box() for n in (0, -1))
    page.mouse.move(first["x"] + 1, first["y"] + 5)
    page.mouse.down()
    page.mouse.move(last["x"] + last["width"] - 1, last["y"] + last["height"] - 5)
    page.mouse.up()
    page.keyboard.press("Control+c")
    assert page.evaluate("navigator.clipboard.readText()").split() == page.input_value("#reply").split()
    page.locator("mark").click(click_count=3)
    assert "failed" in page.evaluate("getSelection().toString()")


def test_a_handoff_has_a_note_to_act_on_and_a_reply_box(page, desk, ann):
    page.goto("/new")
    page.get_by_label("The customer's message").fill("J-1 failed, and so did J-9.")
    page.get_by_label("Ticket id").fill("50020")
    press_and_leave(page, "Control+Enter")
    page.locator(".handoff").wait_for()
    page.wait_for_load_state()
    assert "Access to job J-9 was denied" in page.inner_text(".lead")
    assert "EXPORT_ROLE_REQUIRED" in page.inner_text(".known")
    assert page.inner_text(".unknown .origin").split()[:3] == ["Denied", "Job", "J-9"]
    assert "Someone with the right access must look." in page.inner_text(".handoff .callout")
    page.get_by_role("button", name="Copy note").click()
    page.get_by_text("Copied the staff note").wait_for()
    task, note = task_of(page), page.evaluate("navigator.clipboard.readText()")
    packet = desk.finished(task)
    for unseen in ("GLOBEX_ONLY_CODE", packet.attempts[-1].message):  # the second is for the model
        assert unseen not in page.text_content("main")
    assert note.startswith(f"Ticket 50020, {task} (acme)\n\nThe customer wrote:\n\n> J-1 failed, and so")
    assert "What is known:\n- E1 Job J-1: " in note
    assert "What is not known:\n- Job J-9 could not be checked, because access was denied." in note
    assert note.endswith(f"{desk.url}/tasks/{task}")

    assert page.input_value("#reply") == packet.suggested_reply
    write(page, "Which id do you see?")
    assert copied(page) == "Which id do you see?"
    press_and_leave(page, "a")
    [line] = ann.verdicts(task)
    assert (line["handoff_reason"], line["edited_reply"]) == ("denied", "Which id do you see?")


def test_a_denied_task_runs_again_with_the_right_id_under_the_persons_name(page, desk):
    denied = desk.run("J-9 failed.", model="playbook")
    page.goto(f"/tasks/{denied}")
    page.get_by_role("button", name="Run again").click()
    page.get_by_label("A hint").fill("They mean J-1.")
    click_and_leave(page, "Run again")
    again = task_of(page)
    packet = desk.finished(again)
    assert (packet.result, packet.attempts[0].arguments) == ("draft", {"job_id": "J-1"})
    assert "They mean J-1." in page.inner_text(".card.staff")
    opened = desk.firm.rows("select who from audit where event = 'grant.open' and grant_id = ?", packet.uuid)
    assert opened[0]["who"].startswith("ann via ")

    page.goto("/")
    assert (page.locator(f"#{denied}").count(), "2 tasks" in page.inner_text(f"#{again}")) == (0, True)
    page.goto(f"/tasks/{denied}")
    assert f"{again} has taken its place" in page.inner_text(".stale")
    assert "This ticket was run again" in page.inner_text(".stale")


def test_a_seat_is_explained_to_someone_without_one_and_its_code_outlives_a_reload(bobs_page, desk):
    page = bobs_page
    page.goto(f"/tasks/{desk.run()}")
    click_and_leave(page, "Open for my seat")
    assert "`inbounds connect claude-desktop --seat bob" in page.get_by_role("alert").inner_text()
    desk.firm.key("seat", name="bob")
    click_and_leave(page, "Open for my seat")
    line = copied(page)
    page.reload()
    assert copied(page) == line
    assert len(desk.firm.rows("select id from grants where opened_by = 'bob'")) == 1


def test_an_escalation_is_in_the_queue_above_the_draft_and_beside_accept(page, desk):
    task = desk.run(model=drafting(escalation={"to": "billing", "why": "They paid twice."}))
    page.goto("/")
    assert page.locator(f"#{task} .chip").all_inner_texts() == ["Draft", "Escalate"]
    page.goto(f"/tasks/{task}")
    assert "To: billing\nWhy: They paid twice." in page.inner_text(".escalation")
    assert page.locator(".escalation").bounding_box()["y"] < page.locator("#review").bounding_box()["y"]
    assert page.inner_text(".actions .chip") == "Escalate too"


def test_a_hung_desk_is_noticed_and_what_was_typed_meanwhile_is_not_lost(page, desk):
    task = desk.run()
    with page.context.new_page() as tab:
        tab.add_init_script(
            "const real = AbortSignal.timeout; AbortSignal.timeout = () => real.call(AbortSignal, 500)"
        )
        tab.goto(f"/tasks/{task}")
        unanswered = []
        tab.route("**/tasks/**", lambda route: unanswered.append(route))
        tab.keyboard.press("e")
        tab.fill("#reply", "Typed in the dark.")
        tab.get_by_text("Not saved").wait_for()
        assert tab.get_by_text("The desk is not answering").is_visible()
        for route in unanswered:
            route.abort()
        tab.unroute_all()
        tab.reload()
        assert tab.input_value("#reply") == "Typed in the dark."


def test_a_running_task_shows_its_progress_and_then_its_result(page, desk):
    may_read, may_finish = threading.Event(), threading.Event()

    def once(allowed, proposal):
        async def step(_):
            await anyio.to_thread.run_sync(allowed.wait, 60)
            return proposal

        return step

    steps = [
        once(may_read, call("read_job_status", job_id="J-1")),
        once(may_finish, call("hand_off", reason="Done.")),
    ]
    task = f"T-{desk.count() + 1}"
    run = desk.desk.runtime.run
    desk.portal.start_task_soon(
        lambda: run("Slow.", workspace="acme", model=ScriptedModel(steps), profile="deep")
    )
    page.goto("/?view=running")
    page.locator(f"#{task}", has_text="0 of 60").focus()
    may_read.set()
    page.locator(f"#{task}", has_text="1 of 60").wait_for()
    press_and_leave(page, "Enter")  # the focus outlived the update
    assert "Looking into it" in page.inner_text("#centre")
    may_finish.set()
    assert page.inner_text(".lead") == "Done."


def test_a_ticket_full_of_markup_stays_text_on_every_page(page, desk, ann):
    attachments = [Attachment(name=MARKUP.replace("/", ""), content=MARKUP.encode())]
    ticket = Ticket(
        subject=MARKUP,
        body=f"J-1 {MARKUP}",
        history=MARKUP,
        notes=[MARKUP],
        reference=MARKUP,
        sender_name=MARKUP,
        hint=MARKUP,
        attachments=attachments,
    )
    opening = MARKUP.replace("window.ran", "ran")  # the checks would take that for a domain
    task = desk.run(ticket, model=drafting(opening=opening, hypotheses=[MARKUP], open_questions=[MARKUP]))
    ann.judge(task, "rejected", reason=MARKUP, reply=MARKUP)
    handoff = desk.run(
        ticket, model=ScriptedModel([call("search_docs", query=MARKUP), call(MARKUP, a=MARKUP)])
    )

    def stays_text():
        assert MARKUP in page.text_content("main")
        assert page.locator("#planted, main img, main script").count() == 0
        assert page.evaluate("window.ran") is None

    for path in ("/?view=all", f"/tasks/{handoff}", f"/tasks/{task}/trace", f"/tasks/{task}"):
        page.goto(path)
        if path.endswith("trace"):
            assert "planted" in page.text_content("main")
            assert page.locator("#planted").count() == 0
        else:
            stays_text()
    assert page.input_value("#reply") == MARKUP
    with page.expect_download() as download:
        page.click(".ticket .files a")
    assert download.value.path().read_text() == MARKUP
    desk.firm.key("seat", name="ann")
    click_and_leave(page, "Open for my seat")
    stays_text()


@pytest.mark.parametrize(("width", "height"), [(320, 640), (640, 360)], ids=["phone", "at 200%"])
def test_a_small_window_hides_no_action_and_no_words(page, desk, width, height):
    history = "\n\n".join(f"Customer:\nMessage {n}.\n\nIts second paragraph." for n in range(5))
    ticket = Ticket(
        subject="Превысокомногорассмотрительствующий" * 5,
        body="我的导出任务J-1失败了" + "x" * 300,
        history=history,
    )
    task, wide = desk.run(ticket), page.viewport_size
    shown = """[...document.querySelectorAll('a, button, select')]
        .filter((one) => one.checkVisibility() && one.getBoundingClientRect().right <= innerWidth).length"""
    for path in ("/", "/new", "/report", f"/tasks/{task}/trace", f"/tasks/{task}"):
        page.set_viewport_size(wide)
        page.goto(path)
        actions = page.evaluate(shown)
        page.set_viewport_size({"width": width, "height": height})
        assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(shown)) == (
            width,
            actions,
        ), path
    assert page.get_attribute("h1 bdi", "lang") == "ru"
    assert page.inner_text("h1") == ticket.subject
    assert page.eval_on_selector("h1", "h1 => h1.scrollHeight - h1.clientHeight") < 5
    page.get_by_text("Earlier messages (5)").click()
    page.locator(".history details summary").nth(3).click()
    assert page.inner_text(".history .words:visible") == "Customer:\nMessage 3.\n\nIts second paragraph."
    page.set_viewport_size(wide)
