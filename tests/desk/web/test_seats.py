import re

import anyio

from tests.desk.web.support import CLAIMS, texts
from tests.support.firm import call, mcp_client
from tests.support.processes import wait_for


def test_the_seats_line_works_in_a_host_until_the_next_ticket_is_opened(desk, ann):
    seat_key, before = desk.firm.key("seat", name="ann")[1], desk.count()

    async def read_job(response):
        code = re.search(r"ticket_code (\S+)", texts(response, "#line")[0])[1]
        async with mcp_client(desk.desk.runtime.operator.url, seat_key) as host:
            return (await call(host, "read_job_status", job_id="J-1", ticket_code=code))["ok"]

    first = ann.submit("/new", text="J-1 failed.", workspace="acme", reference="4471", **{"for": "seat"})
    assert re.fullmatch(r"Look into ticket 4471 of workspace acme .* J-1 failed\.", texts(first, "#line")[0])
    assert desk.count() == before
    assert texts(ann.get(first.url), "#line") == texts(first, "#line")
    assert desk.firm.rows("select ticket_text from grants where ticket = '4471'") == [
        {"ticket_text": "J-1 failed."}
    ]
    assert anyio.run(read_job, first)
    second = ann.submit(f"/tasks/{desk.run()}/seat")
    assert anyio.run(read_job, second)
    assert not anyio.run(read_job, first)
    assert len(desk.firm.rows("select id from grants where kind = 'seat' and opened_by = 'ann'")) == 2


def test_a_login_by_link_is_told_how_to_get_a_seat(desk, stranger):
    stranger.sign_in(link=desk.desk.logins.new_link())
    assert "inbounds connect claude-desktop --seat" in stranger.submit(f"/tasks/{desk.run()}/seat").text
    assert stranger.get("/seat").status_code == 404


def test_a_seat_gets_the_ticket_masked_shows_to_colleagues_and_learns_of_a_denial(desk, root):
    seat_key, task = (
        desk.firm.key("seat", name="max")[1],
        desk.run("J-1 failed. My card is 4242 4242 4242 4242."),
    )

    async def read_foreign_job(code):
        async with mcp_client(desk.desk.runtime.operator.url, seat_key) as host:
            await call(host, "read_job_status", job_id="J-9", ticket_code=code)

    with desk.person("max", "acme") as person:
        [line] = texts(person.submit(f"/tasks/{task}/seat"), "#line")
        assert line.endswith("My card is [masked card number].")
        assert "4242 4242" not in str(desk.firm.rows("select ticket_text from grants"))
        assert texts(root.get(f"/tasks/{task}"), ".presence") == ["max's seat has it open"]
        anyio.run(read_foreign_job, re.search(r"ticket_code (\S+)", line)[1])
        assert texts(person.get("/seat"), "#progress strong") == ["A call was denied, which closed this code"]


def test_a_seats_draft_joins_its_ticket_takes_a_verdict_and_runs_again_as_usual(desk, monkeypatch):
    monkeypatch.setattr("inbounds_client.tasks.seats._PAUSE", 0.1)
    seat_key = desk.firm.key("seat", name="eve")[1]

    async def draft(response):
        code = re.search(r"ticket_code (\S+)", texts(response, "#line")[0])[1]
        async with mcp_client(desk.desk.runtime.operator.url, seat_key) as host:
            await call(host, "read_job_status", job_id="J-1", ticket_code=code)
            assert (await call(host, "submit_draft", claims=CLAIMS[:1], ticket_code=code))["ok"]

    def hers():
        return desk.firm.rows(
            "select number from tasks where requested_by = 'eve' order by 1", store="runtime"
        )

    def work_in_the_seat(response):
        before = hers()
        anyio.run(draft, response)
        wait_for(lambda: hers() != before)
        return f"T-{hers()[-1]['number']}"

    with desk.person("eve", "acme") as eve:
        first = desk.run()
        task = work_in_the_seat(eve.submit(f"/tasks/{first}/seat"))
        assert texts(eve.get("/seat"), "#progress p") == [f"The draft has arrived Review {task}"]
        page = eve.get(f"/tasks/{task}")
        assert (texts(page, "mark"), texts(page, ".thread a")) == (["status: failed"], [first])
        assert "submit_draft" in eve.get(f"/tasks/{task}/trace").text
        eve.judge(task, reply=CLAIMS[0]["text"])
        assert [(line["model"], line["edited_reply"]) for line in eve.verdicts(task)] == [("seat", None)]
        again = desk.finished(eve.submit(f"/tasks/{task}/again").url.path.rpartition("/")[2])
        assert (again.model, again.profile) == ("playbook", "triage")

        pasted = [
            work_in_the_seat(eve.submit("/new", text=text, workspace="acme", **{"for": "seat"}))
            for text in ("J-1 failed.", "Another customer's J-1.")
        ]
    assert [desk.task(name).parent for name in pasted] == [None, None]
