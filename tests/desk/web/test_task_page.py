import anyio
import pytest

from inbounds.api import Attachment, Fault, ScriptedModel, Ticket, call
from inbounds_client.state import ledger
from inbounds_client.tasks import waiting
from inbounds_desk.web.rendering import _TEMPLATES
from tests.desk.web.support import CLAIMS, drafting, html, running_desk, texts
from tests.support.firm import make_firm
from tests.support.needs import program
from tests.support.runtime import HAND_OFF, READ_JOB, firm_with_backend
from tests.support.upstream import Response


def test_each_claim_has_its_marked_quotation_its_source_and_its_time(desk, ann):
    task = desk.run()
    response = ann.get(f"/tasks/{task}")
    assert texts(response, ".claim .said") == [claim["text"] for claim in CLAIMS]
    assert texts(response, ".claim mark") == ["status: failed", "needs the editor role"]
    assert (
        texts(response, ".claim blockquote")[1]
        == "EXPORT_ROLE_REQUIRED means that exporting needs the editor role."
    )
    page, packet = html(response), desk.finished(task)
    assert [link.attributes["href"] for link in page.css(".claim a")] == [packet.claims[1].url]
    assert [time.attributes["datetime"] for time in page.css(".claim time")] == [
        evidence.observed_at for evidence in packet.evidence
    ]
    assert texts(response, ".timeline summary") == ["Job J-1 E1", "Docs search EXPORT_ROLE_REQUIRED E2"]


def test_a_links_letters_are_shown_decoded_and_copied_as_they_are(desk, ann):
    encoded = "exports#%D1%80%D0%BE%D0%BB%D1%8C%20%E2%80%AE"  # a word, a space and a direction override
    response = ann.get(f"/tasks/{desk.run(model=drafting(closing=encoded))}")
    assert texts(response, ".part .said")[-1] == "exports#роль%20%E2%80%AE"
    assert texts(response, "#reply")[0].endswith(encoded)


def test_what_is_unproven_or_for_staff_stands_apart_from_the_reply(desk, ann):
    model = ScriptedModel(
        [
            [call("read_job_status", job_id="J-1"), call("search_docs", query="bluebird queue")],
            call("submit_draft", claims=CLAIMS[:1], hypotheses=["A rename."], open_questions=["Since when?"]),
        ]
    )
    response = ann.get(
        f"/tasks/{desk.run(Ticket(body='J-1 failed.', notes=['They pay late.']), model=model)}"
    )
    assert texts(response, ".doubts > *") == [
        *("Hypotheses, not established", "A rename."),
        *("What is not known", "Since when?"),
    ]
    [staff], [review] = texts(response, ".card.staff"), texts(response, "#review")
    for private in ("They pay late.", "bluebird"):
        assert private in staff
        assert private not in review


def test_a_draft_says_which_check_failed(tmp_path):
    model = ScriptedModel([call("read_job_status", job_id="J-1"), call("submit_draft", questions=["When?"])])
    with running_desk(make_firm(tmp_path, jobs="")) as desk, desk.person("ann", "acme") as ann:
        response = ann.get(f"/tasks/{desk.run(model=model)}")
    assert texts(response, ".warnings li :is(.chip, bdi)") == [
        "Unavailable",
        "Job J-1 could not be checked, because its source gave no answer.",
    ]


def test_an_attempt_with_no_result_is_unknown_not_failed(desk, ann, monkeypatch):
    async def no_answer(*_, **__):
        await anyio.sleep_forever()

    async def interrupted():
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: desk.desk.runtime.run("Hangs.", workspace="acme", model=model))
            while "Under way" not in (await anyio.to_thread.run_sync(ann.get, f"/tasks/{task}")).text:
                await anyio.sleep(0.05)
            group.cancel_scope.cancel()
        await desk.desk.runtime.resume(task, model=model)

    monkeypatch.setattr("mcp.ClientSession.call_tool", no_answer)
    model = ScriptedModel([call("read_job_status", job_id="J-1"), call("hand_off", reason="No answer.")])
    task = f"T-{desk.count() + 1}"
    desk.portal.call(interrupted)
    response = ann.get(f"/tasks/{task}")
    assert texts(response, ".unknown .chip") == texts(response, ".timeline .chip") == ["Unknown"]
    assert "resumed once" in texts(response, ".record header")[0]


def test_a_double_click_runs_a_task_again_once(desk, ann):
    lost = desk.run(model=ScriptedModel([Fault(kind="fatal", message="Down.")]))
    again = ann.submit(f"/tasks/{lost}/again").url.path.rpartition("/")[2]
    assert again != lost
    assert desk.finished(again).result == "draft"
    assert ann.submit(f"/tasks/{lost}/again").url.path == f"/tasks/{again}"


def test_the_trace_holds_the_prompt_and_every_proposal(desk, ann):
    response = ann.get(f"/tasks/{desk.run(model=drafting(hypotheses=['A rename.']))}/trace")
    assert "system prompt" in texts(response, ".trace h2")
    assert any(text.startswith("submit_draft") and "A rename." in text for text in texts(response, ".data"))


def test_an_attachment_is_a_download_whatever_its_name(desk, ann):
    file = Attachment(name='счёт "1"; #?.html', content=b"<script>1</script>")
    page = html(ann.get(f"/tasks/{desk.run(Ticket(body='J-1 failed.', attachments=[file]))}"))
    response = ann.get(page.css_first(".ticket .files a").attributes["href"])
    assert (response.content, response.headers["content-type"]) == (file.content, "application/octet-stream")
    assert response.headers["content-disposition"] == (
        "attachment; filename*=UTF-8''%D1%81%D1%87%D1%91%D1%82%20%221%22%3B%20%23%3F.html"
    )


def test_a_commands_artifact_is_a_download_and_its_output_is_marked_as_computed(desk, ann):
    program("bwrap")
    runtime = desk.desk.runtime
    if obstacle := desk.portal.call(runtime.shell.unavailable):
        pytest.skip(f"needs a working sandbox: {obstacle}")
    skill, files = desk.portal.call(runtime.fetch_skill, "failed-exports", "acme")
    desk.portal.call(runtime.shell.approve, skill, files, "acme", "ann")
    command = "mkdir out; echo '<b>3 rows</b>' | tee out/report.html"
    model = ScriptedModel(
        [
            call("run_command", skill=skill.name, command=command),
            call("submit_draft", claims=[{"text": "It has 3 rows.", "evidence": "E1", "quote": "3 rows"}]),
        ]
    )
    task = desk.run(model=model, skills=[skill.name], profile="deep")
    page = ann.get(f"/tasks/{task}")
    assert texts(page, ".claim .chip") == ["Computed"]
    response = ann.get(html(page).css_first(".record .files a").attributes["href"])
    assert response.text == "<b>3 rows</b>\n"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''report.html"
    assert "sandbox" in response.headers["content-security-policy"]
    assert ann.get(f"/tasks/{task}/artifacts/other.txt").status_code == 404


@pytest.mark.parametrize(
    ("url", "linked"), [("https://help.example/a", True), ("javascript:alert(1)", False)]
)
def test_only_a_web_address_becomes_a_link(url, linked):
    assert ("href" in _TEMPLATES.get_template("parts.html").module.source("Title", url)) == linked


def test_an_unsupported_claim_is_marked_with_the_reason(desk, ann):
    packet = desk.finished(desk.run())
    doubted = packet.claims[1].model_copy(update={"support": "unsupported", "doubt": "It says otherwise."})
    judged = packet.model_copy(update={"claims": (packet.claims[0], doubted)})
    assert "Not supported" not in texts(ann.get("/"), ".chip")
    with desk.desk.db.writing() as tx:
        tx.execute("update packets set packet = ? where task_id = ?", judged.model_dump_json(), packet.uuid)
    response = ann.get(f"/tasks/{packet.task_id}")
    assert texts(response, ".unsupported :is(.said, .chip, .doubt)") == [
        CLAIMS[1]["text"],
        "Not supported",
        "It says otherwise.",
    ]
    assert "Flagged" in texts(ann.get("/"), ".chip")
    # A draft from an older release is like this one: it has the mark, and no flag.
    assert texts(response, ".flag q") == [CLAIMS[1]["text"]]
    assert "First tick each one" in ann.judge(packet.task_id).text
    assert ann.judge(packet.task_id, ticked=0).status_code == 200


def test_a_handoff_shows_the_sender_the_readers_warnings_and_what_to_read(desk, ann):
    ticket = Ticket(body="Roles?", sender_address="zoe@acme.example", warnings=["An image was left out."])
    model = ScriptedModel([call("search_docs", query="editor role"), call("hand_off", reason="Unsure.")])
    response = ann.get(f"/tasks/{desk.run(ticket, model=model)}")
    assert texts(response, ".sender") == ["zoe@acme.example"]
    assert "An image was left out." in texts(response, ".warnings li")
    assert "needs the editor role" in texts(response, ".reading .words")[0]
    assert "Worth reading: - Exports https://help.example.com/" in texts(response, "#note")[0]


def test_a_draft_that_quotes_no_page_shows_what_to_read(desk, ann):
    response = ann.get(f"/tasks/{desk.run(model=drafting(claims=CLAIMS[:1]))}")
    assert "needs the editor role" in texts(response, ".reading .words")[0]


def test_a_lookups_rows_are_evidence(tmp_path):
    lookup = """[[lookups]]
        name = "list_jobs"\ndescription = "The jobs."\nkind = "sql"\nurl = "sqlite:///jobs.db"
        query = "select job_id, workspace_id, status from jobs where workspace_id = :workspace"\n"""
    claim = {"text": "J-2 succeeded.", "evidence": "E1", "quote": "status: succeeded"}
    with running_desk(make_firm(tmp_path, extra=lookup)) as desk, desk.person("ann", "acme") as ann:
        draft, handoff = (
            ann.get(f"/tasks/{desk.run('Which?', model=ScriptedModel([call('list_jobs'), ending]))}")
            for ending in (call("submit_draft", claims=[claim]), call("hand_off", reason="Unsure."))
        )
    [quoted], [known] = texts(draft, ".claim blockquote"), texts(handoff, ".known .data")
    assert (texts(draft, "mark"), "J-2" in quoted, "J-1" in quoted) == (["status: succeeded"], True, False)
    assert ("J-1" in known, "J-2" in known, "J-9" in known) == (True, True, False)


def test_a_long_ticket_keeps_its_last_words_in_sight_and_earlier_messages_show_their_own(desk, ann):
    body = "J-1 failed.\n" + "A line of a log.\n" * 200 + "So what do I do?"
    history = "\n\n".join(
        f"On Mon, 9 Mar 2026 at 10:0{n}, Eve <eve@example.com> wrote:\n> Point {n}." for n in range(2)
    )
    page = ann.get(f"/tasks/{desk.run(Ticket(body=body, history=history))}")
    assert texts(page, ".ticket > .words")[-1].endswith("So what do I do?")
    assert " ".join(texts(page, ".ticket > .words, .middle .words")) == " ".join(body.split())
    assert texts(page, ".history details summary") == ["Point 0.", "Point 1."]


def test_a_task_that_will_be_tried_again_is_waiting_and_no_handoff(tmp_path):
    firm = make_firm(tmp_path, extra="[desk]\nconcurrency = 0")
    with running_desk(firm) as desk, desk.person("ann", "acme") as ann:
        task = desk.run(model=ScriptedModel([call("hand_off", reason="No.")]))
        assert texts(ann.get("/?view=handoffs"), ".row .chip") == ["Handoff"]
        with desk.desk.db.writing() as tx:
            ledger.wait_for(tx, desk.task(task), waiting.MODEL)
        page = ann.get(f"/tasks/{task}")
        assert texts(page, ".facts .chip, .waiting h2, .lead") == ["Waiting for the model"] * 2
        assert [texts(ann.get(f"/?view={view}"), ".row .chip") for view in ("open", "handoffs")] == [
            ["Waiting for the model"],
            [],
        ]


@pytest.mark.parametrize("ending", [call("submit_draft", questions=["When?"]), HAND_OFF])
def test_a_check_that_a_later_attempt_answered_is_not_listed_as_unknown(tmp_path, ending):
    with firm_with_backend(tmp_path) as (firm, backend):
        answers = iter([lambda request: Response(503), backend.answer])
        backend.answer = lambda request: next(answers)(request)
        with running_desk(firm) as desk, desk.person("ann", "acme") as ann:
            task = desk.run(model=ScriptedModel([READ_JOB, READ_JOB, ending]))
            assert [attempt.outcome for attempt in desk.finished(task).attempts] == ["UNAVAILABLE", "ok"]
            assert texts(ann.get(f"/tasks/{task}"), ".warnings li, .unknown .origin") == []
