"""The playbook through the real runtime and server, on tickets that are not among the sample cases."""

import json
import re
from email.message import EmailMessage

import pytest

from inbounds.api import Ticket, open_runtime
from inbounds.config import load_config
from inbounds.scaffold import write_sample_firm
from inbounds_common.database.stores import open_database
from inbounds_desk.tickets.incoming import ReadOptions
from inbounds_desk.tickets.read import parse_tickets
from inbounds_server.search.sync import sync_docs
from tests.support.firm import make_firm
from tests.support.needs import shared_data
from tests.support.runtime import firm_with_backend, job_response, outcomes
from tests.support.upstream import Response

pytestmark = pytest.mark.anyio

ASKS_FOR_ID = "id of the job"
INCIDENT = "Scheduled email reports are delayed"


@pytest.fixture(scope="module")
async def tabula(tmp_path_factory):
    async with open_runtime(write_sample_firm(tmp_path_factory.mktemp("tabula"))) as runtime:
        yield runtime


def calls(packet):
    return [(attempt.tool, *attempt.arguments.values()) for attempt in packet.attempts]


async def test_the_story_cites_the_job_and_the_docs_and_blames_nothing(tabula):
    packet = await tabula.run("Since the rename, export J-42 fails.", workspace="acme")
    [job, search, (status, around)] = calls(packet)
    assert (job, search) == (("read_job_status", "J-42"), ("search_docs", "EXPORT_ROLE_REQUIRED"))
    assert status == "read_service_status" and around.startswith("2026-03-12T09:40")
    assert {claim.evidence for claim in packet.claims} == {"E1", "E2", "ticket"}
    assert "Ask your workspace's owner to check your role" in packet.reply
    assert "export J-42 fails.” What we checked does not show that this was the cause." in packet.reply
    assert packet.warnings == ()
    assert "What it was when J-42 ran is unknown" in packet.open_questions[0]
    assert INCIDENT not in packet.reply + "".join(packet.open_questions)
    assert "no language model" in packet.model_note


@pytest.mark.parametrize(
    ("ticket", "says"),
    [
        (
            "J-43 failed. Could our new firewall have caused it?",
            "“Could our new firewall have caused it?” What",
        ),
        ("J-43 failed after we moved to evil.com", "You mention a possible cause"),
        ("Задание J-43 упало. Это из-за смены тарифа?", "не подтверждает, что причина в этом"),
        ("J-42 failed. Is it because of my role?", None),
        ("J-43 failed. Did it break?", None),
        ("J-43 failed. Why?", None),
    ],
)
async def test_the_reply_says_when_nothing_shows_the_cause_that_the_customer_suspects(tabula, ticket, says):
    packet = await tabula.run(ticket, workspace="acme")
    assert packet.flags == () and any(c.evidence == "ticket" for c in packet.claims) == bool(says)
    assert (says or "J-4") in packet.reply


async def test_an_incident_that_began_after_the_job_had_ended_is_kept_from_the_customer(tabula):
    packet = await tabula.run(
        "J-42 failed, and email reports are late. Is there an outage?", workspace="acme"
    )
    assert INCIDENT not in packet.reply and "began after the job had ended" in packet.open_questions[-1]


@pytest.mark.parametrize(
    ("ticket", "own_words", "quoted"),
    [
        ("Помогите, упало задание j-42", "Здравствуйте", "нужна роль редактора"),
        ("请看一下Ｊ－４２为什么失败", "您好", "导出需要编辑者"),
        ("Η εργασία J-42 απέτυχε ξανά σήμερα", "Hello", "needs the editor role"),
    ],
)
async def test_it_answers_in_the_customers_language_or_else_in_english(tabula, ticket, own_words, quoted):
    packet = await tabula.run(ticket, workspace="acme")
    assert packet.reply.startswith(own_words) and quoted in packet.reply


async def test_an_undocumented_code_is_handed_off_with_a_pointer_to_the_staff_page(tabula):
    packet = await tabula.run("What is wrong with J-46?", workspace="acme")
    assert packet.reason == "model_handoff" and "WORKER_SEGFAULT" in packet.explanation
    assert packet.reading[0].staff_only and packet.reading[0].url.startswith("runbook.md")


async def test_many_jobs_stay_within_the_budget_and_the_unread_are_named(tabula):
    packet = await tabula.run("J-42, J-43, J-44 and J-47 all failed.", workspace="acme")
    assert packet.result == "draft" and outcomes(packet) == ["ok"] * 6 and not packet.refused_calls
    assert "These jobs were not read: J-47." in packet.open_questions


async def test_the_newest_message_outranks_the_history(tabula):
    packet = await tabula.run(Ticket(body="Now J-44 fails.", history="J-43 failed."), workspace="acme")
    assert "J-44" in packet.reply and "J-43" not in packet.reply


@pytest.mark.parametrize(
    ("ticket", "asks"),
    [
        ("The sync hangs every night.", True),
        ("Our import doesn’t finish.", True),
        ("How do I change the schedule of a sync?", False),
        ("От чего зависит скорость экспорта?", False),
    ],
)
async def test_it_asks_for_a_job_id_only_when_something_went_wrong(tabula, ticket, asks):
    packet = await tabula.run(ticket, workspace="acme")
    assert bool(re.search(f"{ASKS_FOR_ID}|идентификатор", packet.reply or "")) == asks
    assert "read_job_status" not in [attempt.tool for attempt in packet.attempts]


@pytest.mark.parametrize(
    ("ticket", "told"),
    [
        ("Why are the email reports late?", True),
        ("We get a 503 on every page.", True),
        ("Are viewers able to open reports?", False),
        ("Can I upload a CSV file of 500 MB?", False),
    ],
)
async def test_the_customer_hears_of_an_incident_only_if_the_ticket_touches_it(tabula, ticket, told):
    packet = await tabula.run(ticket, workspace="acme")
    assert (INCIDENT in packet.reply) == told
    assert any(INCIDENT in question for question in packet.open_questions) == told


async def test_a_page_that_only_shares_a_word_is_not_quoted(tabula):
    packet = await tabula.run("Do you sell gift cards, and is the owner hiring?", workspace="acme")
    assert packet.evidence[0].data["results"] and packet.reason == "model_handoff"


async def test_a_failed_read_is_tried_once_more_and_then_handed_off(tmp_path):
    with firm_with_backend(tmp_path) as (firm, backend):
        async with open_runtime(firm.config) as runtime:
            answers = iter([Response(503, {})] * 3)
            backend.answer = lambda request: next(answers, None) or job_response(request)
            down = await runtime.run("J-1 failed.", workspace="acme")
            recovered = await runtime.run("J-1 failed.", workspace="acme")
    assert outcomes(down) == ["UNAVAILABLE", "UNAVAILABLE", "ok", "ok"]
    assert down.explanation == "The job could not be read."
    assert outcomes(recovered) == ["UNAVAILABLE", "ok", "ok", "ok"] and recovered.result == "draft"


async def test_with_one_attempt_it_concludes_and_asks_for_no_more(tmp_path):
    async with open_runtime(make_firm(tmp_path, extra="[limits]\nattempts = 1").config) as runtime:
        packet = await runtime.run("Did J-2 finish?", workspace="acme")
    assert "succeeded" in packet.reply and outcomes(packet) == ["ok"] and not packet.refused_calls


async def test_real_docs_and_a_real_status_page_with_the_firms_own_ids(tmp_path):
    (tmp_path / "jobs.db").touch()
    (tmp_path / "inbounds.toml").write_text(f"""
        drafts = {{ job_id_pattern = 'task #(\\d+)' }}
        docs = [{{ kind = "folder", path = {json.dumps(str(shared_data("docs/triggerdev")))} }}]
        status = {{ kind = "statuspage", path = {json.dumps(str(shared_data("statuspage/instructure-summary.json")))} }}
        [jobs]
        kind = "sql"
        url = "sqlite:///jobs.db"
        query = '''select :job_id as job_id, workspace_id, 'failed' as status,
                   'TASK_RUN_STALLED_EXECUTING' as error_code
                   from (select 'acme' as workspace_id) where workspace_id = :workspace'''
    """)
    config = load_config(tmp_path)
    with open_database(config.storage, "docs") as db:
        sync_docs(config.docs, db)
    mail = EmailMessage()
    mail["Subject"], mail["From"] = "Run died", "dana@acme.example"
    mail.set_content("Task #8812 stopped halfway, after 40 minutes.")
    [incoming] = parse_tickets("ticket.eml", bytes(mail), ReadOptions())
    async with open_runtime(config) as runtime:
        packet = await runtime.run(incoming.ticket, workspace="acme")
    assert calls(packet)[0] == ("read_job_status", "8812")
    assert "heartbeat" in packet.claims[-1].quote
    incident = packet.evidence[-1].data["incidents"][0]["name"]
    assert incident not in packet.reply + "".join(packet.open_questions)
