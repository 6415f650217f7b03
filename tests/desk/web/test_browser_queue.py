"""Adding tickets and working through the queue, in a real Chromium."""

from inbounds.api import ScriptedModel, Ticket, call
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_desk.web import listing
from tests.desk.web.support import click_and_leave, press_and_leave, task_of

HEADER = "id,organization_id,subject,description\n"


def upload(page, name, rows, workspace=""):
    page.goto("/new")
    page.set_input_files("#files", {"name": name, "mimeType": "text/csv", "buffer": (HEADER + rows).encode()})
    page.fill("#workspace", workspace)
    click_and_leave(page, "Investigate")
    return page.locator("[role=alert] :is(strong, li)").all_inner_texts()


def paste(page, text, workspace):
    page.goto("/new")
    page.fill("#text", text)
    page.fill("#workspace", workspace)
    click_and_leave(page, "Investigate")


def test_the_pick_is_only_for_rows_with_no_owner_and_sending_again_doubles_nothing(bobs_page, desk):
    first, rows = desk.count() + 1, "71,1,Own,Hello\n72,2,Theirs,Hello\n73,,Nobody's,Hello\n"
    names = [f"T-{first + n}" for n in range(4)]
    assert upload(bobs_page, "in.csv", rows, "acme") == [
        "3 added",
        f"in.csv row 3: it belongs to globex, so it went there as {names[1]}",
    ]
    assert [desk.task(name).workspace for name in names[:3]] == ["acme", "globex", "acme"]
    assert upload(bobs_page, "renamed.csv", "74,1,More,Hello\n" + rows, "acme") == [
        "1 added, 3 already here",
        *(f"renamed.csv row {n + 3}: already here as {names[n]}" for n in range(3)),
    ]
    assert desk.count() == first + 3


def test_two_customers_mails_with_the_same_words_are_two_tasks(bobs_page, desk):
    before = desk.count()
    mails = [f"From: {name}@example.com\nSubject: Help\n\nIt is broken.".encode() for name in ("eve", "max")]
    bobs_page.goto("/new")
    files = [{"name": "a.eml", "mimeType": "message/rfc822", "buffer": mail} for mail in mails]
    bobs_page.set_input_files("#files", files)
    click_and_leave(bobs_page, "Investigate")
    assert (bobs_page.inner_text("#toast"), desk.count()) == ("2 tickets added", before + 2)


def test_a_mistyped_workspace_is_questioned_and_its_ticket_can_be_moved(bobs_page, page, desk):
    before = desk.count()
    paste(bobs_page, "Why did J-1 fail?", "Acme")
    assert "Did you mean acme?" in bobs_page.get_by_role("alert").inner_text()
    assert desk.count() == before
    click_and_leave(bobs_page, "Investigate")
    wrong = task_of(bobs_page)
    assert desk.finished(wrong).reason == "denied"
    bobs_page.goto(f"/tasks/{wrong}")
    bobs_page.get_by_role("button", name="Move").click()
    bobs_page.fill("#workspace", "acme")
    click_and_leave(bobs_page, "Move")
    moved = task_of(bobs_page)
    assert (desk.finished(moved).workspace, desk.finished(moved).result) == ("acme", "draft")
    assert f"{wrong} handoff, in Acme" in " ".join(bobs_page.inner_text(".thread").split())
    page.goto(f"/tasks/{moved}")
    assert page.locator(".ticket").count() == 1
    assert page.locator(".thread").count() == 0  # ann has no part in the other workspace


def test_spam_is_dismissed_brought_back_and_run_with_no_customer(bobs_page, desk):
    page, task = bobs_page, desk.hold("Which role does exporting need?", [])
    page.goto(f"/tasks/{task}")
    click_and_leave(page, "Dismiss")
    for view, count in {"open": 0, "unassigned": 0, "dismissed": 1}.items():
        page.goto(f"/?view={view}")
        assert page.locator(f"#{task}").count() == count
    page.goto(f"/tasks/{task}")
    click_and_leave(page, "Bring back")
    assert f'id="{task}"' in page.request.get("/").text()
    click_and_leave(page, "No customer")
    packet = desk.finished(task)
    assert (packet.workspace, packet.evidence[0].kind) == (NO_CUSTOMER, "pages")


def test_every_step_keeps_the_filter_the_order_the_page_and_the_row(bobs_page, desk, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    page, asking = bobs_page, [call("submit_draft", questions=["When?"])]
    own = []
    for _ in range(5):
        own.append(desk.run("Placeholder.", "initech", ScriptedModel(asking)))
        desk.run("Placeholder.", "umbrella", ScriptedModel(asking))

    def rows():
        return page.locator(".row .name").all_inner_texts(), page.evaluate("document.activeElement.id")

    page.goto("/?view=drafts&workspace=initech&q=placeholder")
    with page.expect_navigation():
        page.get_by_label("Order").select_option("oldest")
    click_and_leave(page, "Newer", "link")
    with page.expect_navigation():
        page.click(f"#{own[2]}")
    for key, reached in (("k", 1), ("j", 2), ("a", 3), ("t", None), ("t", 3)):
        press_and_leave(page, key)
        assert task_of(page) == (own[reached] if reached else "trace")
    press_and_leave(page, "q")
    page.locator(".row:focus").wait_for()
    assert rows() == (own[3:], own[3])
    assert page.inner_text("[aria-current]") == "Drafts"


def test_rows_show_the_number_and_the_sender_and_search_finds_both(page, desk):
    ticket = Ticket(
        body="J-1 failed.", reference="50020", sender_name="Zoë", sender_address="zoe@acme.example"
    )
    task = desk.run(ticket)
    page.goto("/")
    for typed in ("#50020", "zoe@acme.example", task.replace("-", "")):
        page.keyboard.press("/")
        page.keyboard.insert_text(typed)
        press_and_leave(page, "Enter")
        assert page.locator(".row .name").all_inner_texts() == [task]
    assert page.locator(".row :is(.reference, .sender)").all_inner_texts() == ["#50020", "Zoë"]


def test_the_report_draws_what_was_judged(bobs_page, desk, root):
    for verdict in ("accepted", "rejected", "rejected"):
        task = desk.run("Help.", "hooli", ScriptedModel([call("submit_draft", questions=["When?"])]))
        root.judge(task, verdict, reply="When?", reason="Because.")
    bobs_page.goto("/report?workspace=hooli")
    assert bobs_page.inner_text("#drafts table").split()[:6] == [
        "Accepted",
        "1",
        "Edited",
        "0",
        "Rejected",
        "2",
    ]
    widths = [bar.bounding_box()["width"] for bar in bobs_page.locator("#drafts :is(.good, .bad) rect").all()]
    assert round(widths[1] / widths[0], 1) == 2


def test_a_rerun_and_a_move_keep_the_tickets_place_in_the_list(bobs_page, desk):
    page, asking = bobs_page, [call("submit_draft", questions=["When?"])]
    own = [desk.run("Which role does exporting need?", "soylent", ScriptedModel(asking)) for _ in range(4)]
    page.goto(f"/tasks/{own[0]}?workspace=soylent&order=oldest")
    page.get_by_role("button", name="Run again").click()
    click_and_leave(page, "Run again")
    desk.finished(task_of(page))
    page.reload()
    page.keyboard.press("r")
    page.keyboard.type("No better.")
    press_and_leave(page, "Enter")
    assert task_of(page) == own[1]
    page.get_by_role("button", name="Move").click()
    page.fill("#workspace", "acme")
    click_and_leave(page, "Move")
    press_and_leave(page, "q")
    assert page.locator(".row:focus .name").inner_text() == own[2]


def test_several_tasks_are_dismissed_at_once_but_never_anothers(bobs_page, desk, ann):
    kept, *spam = (desk.hold(f"Cheap pills {n}", []) for n in range(3))
    ann.submit("/", task=kept)
    bobs_page.goto("/?view=unassigned&q=pills")
    for key in "jxjx":
        bobs_page.keyboard.press(key)
    click_and_leave(bobs_page, "Dismiss the selected")
    assert bobs_page.inner_text("#toast span") == "2 tickets dismissed"
    assert bobs_page.locator(".row .name").all_inner_texts() == [kept]
    click_and_leave(bobs_page, "Show", "link")
    assert bobs_page.locator(".row .name").all_inner_texts() == spam[::-1]
