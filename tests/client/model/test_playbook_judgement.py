"""When the playbook drafts, asks or hands off, on a firm whose work is not the sample's."""

import json
import sqlite3
from contextlib import closing

import pytest

from inbounds.api import Attachment, Ticket, open_runtime
from inbounds.config import load_config
from inbounds.output.packets import print_packet
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.database.stores import open_database
from inbounds_server.search.sync import sync_docs
from tests.support.skill_files import write_files

pytestmark = pytest.mark.anyio

ERRORS = """# Render errors

## Silent audio

A render that fails with `AUDIO_SILENT` has no sound in its source. Upload the file again with its audio track.

## `Font file could not be parsed`

Convert the font to [TrueType](https://fonts.example.org/convert) first. Then check it like this:

```
fontcheck my.ttf
```

Ask the font's maker for the following:

```
https://fonts.example.org/licence
```

## No codec is installed for ".mkv" files

This happens because the container is unknown to us. To fix this, convert the video to MP4.

## Change the frame rate limit

Open Settings and pick another rate.

## Statuses

A render may be queued, done or failed. The dashboard shows a code such as `RUN_ERROR` or `GPU_LOST`.
"""
ACCOUNT = """# Account

## Receipts

Download a receipt under Account, Receipts.

## Seats

Add one there.

## Extra storage price

| Plan | Price |
|---|---|
| Solo | Not offered |
| Studio | $5 a month |
"""
WATERMARKS = """# Enable watermarks

A watermark is drawn over every frame of a finished video, and can be any picture that you own, in any corner.

## How to disable watermarks

Click Disable under Watermarks.

## Require all editors and guests to enable subtitles

Subtitles then appear on all subtitle tracks.

## How to add captions

Click New under Captions.

## Enable or disable looping

Use the Loop switch.
"""
INCIDENT = {
    "name": "Renders are delayed",
    "status": "identified",
    "incident_updates": [{"body": "We are on it."}],
}
JOBS = [
    ("J-1", "acme", "render", "failed", "AUDIO_SILENT", None, 12),
    ("J-2", "acme", "render", "failed", "RUN_ERROR", "Error: font file could not be parsed: a.woff", 12),
    ("J-3", "acme", "upload", "failed", "GPU_LOST", None, 12),
    ("J-4", "acme", "render", "succeeded", None, None, 12),
    ("J-5", "acme", "render", "queued", None, None, 12),
    ("J-7", "hooli", "make-trailer", "failed", "AUDIO_SILENT", None, 12),
    ("J-8", "hooli", "upload", "failed", "RUN_ERROR", None, 12),
    ("J-9", "hooli", "upload", "queued", None, None, 12),
    ("J-10", "umbrella", "render", "failed", None, "Font file could not be parsed: BRAND_FONT", 12),
    ("J-6", "globex", "render", "failed", "AUDIO_SILENT", None, 12),
]
CONFIG = """
docs = [{ kind = "folder", path = "help", url = "https://help.example.com" }]
status = { kind = "statuspage", path = "summary.json" }

[jobs]
kind = "sql"
url = "sqlite:///jobs.db"
query = "select * from jobs where workspace_id = :workspace and job_id = :job_id"

[[lookups]]
name = "list_recent_jobs"
description = "The latest ones."
kind = "sql"
url = "sqlite:///jobs.db"
query = "select job_id, workspace_id, kind, status, error_code from jobs where workspace_id = :workspace"
"""


@pytest.fixture(scope="module")
async def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firm")
    summary = json.dumps({"components": [], "incidents": [{"id": "a", **INCIDENT}]})
    pages = {"help/errors.md": ERRORS, "help/account.md": ACCOUNT, "help/watermarks.md": WATERMARKS}
    write_files(folder, {**pages, "summary.json": summary, "inbounds.toml": CONFIG})
    with closing(sqlite3.connect(folder / "jobs.db")) as db, db:
        db.execute(
            "create table jobs (job_id, workspace_id, kind, status, error_code, error_message, current_files)"
        )
        db.executemany("insert into jobs values (?, ?, ?, ?, ?, ?, ?)", JOBS)
    config = load_config(folder)
    with open_database(config.storage, "docs") as db:
        sync_docs(config.docs, db)
    async with open_runtime(config) as runtime:
        yield lambda body, workspace="acme", **fields: runtime.run(
            Ticket(body=body, **fields), workspace=workspace
        )


def jobs_read(packet):
    return [attempt.arguments["job_id"] for attempt in packet.attempts if attempt.tool == "read_job_status"]


async def test_a_vague_code_is_explained_by_its_message_in_a_quotation_that_reads_whole(ask):
    packet = await ask("J-2 failed.")
    assert "Convert the font to TrueType first" in packet.reply and "fontcheck my.ttf" in packet.reply
    assert "fonts.example.org" not in packet.reply and "the following" not in packet.reply
    assert "12" not in packet.reply and packet.warnings == ()


async def test_a_name_in_an_error_message_is_not_called_the_error(ask):
    assert "its error mentions BRAND_FONT" in (await ask("J-10 failed.", "umbrella")).reply
    assert "with the error AUDIO_SILENT" in (await ask("J-1 failed.")).reply


async def test_a_code_that_a_page_only_mentions_gets_a_briefing_and_no_draft(ask):
    packet = await ask("J-3 failed, and the audio was silent.")
    assert "J-3 has the status “failed” (GPU_LOST)" in packet.explanation
    assert packet.reading[0].url.startswith("https://help.example.com/errors")


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("The log shows another company's data.", "leak"),
        ("We also pushed our .env with the RENDER_SECRET_KEY in it.", "leak"),
        ("Now all our projects are gone.", "lost data"),
        ("Nobody here invited the user who started it.", "leak"),
        ("We have no other copy of the source.", "lost data"),
        ("Yet the receipt shows the full amount.", "money"),
        ("Could we hop on a Zoom?", "asks for a person"),
        ("We added the track as Dana recommended.", "tried"),
        ("We were charged for it anyway.", "money"),
        ("Let me speak to a human.", "asks for a person"),
        ("I uploaded it again and it still fails.", "tried"),
        ("Уже пробовали загрузить заново, не помогло.", "tried"),
    ],
)
async def test_what_needs_a_person_is_handed_off_though_the_docs_explain_the_error(ask, words, why):
    packet = await ask(f"J-1 failed. {words}")
    assert why in packet.explanation and "AUDIO_SILENT" in packet.explanation and packet.reading


@pytest.mark.parametrize(
    "words",
    [
        "I didn't make any changes.",
        "I set the token, screenshot attached.",
        "The logs are empty.",
        "Nothing changed on our side.",
        "It also says unknown user postgres.",
        "Our escalation policy paged me.",
    ],
)
async def test_everyday_wording_raises_no_alarm(ask, words):
    assert (await ask(f"J-1 failed. {words}")).result == "draft"


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("How do I disable watermarks?", "Click Disable"),
        ("How do I get watermarks?", None),
        ("How do I add captions?", "Click New"),
        ("How do I delete captions?", None),
        ("How do I enable subtitles?", None),
        ("How do I enable looping?", "Loop switch"),
        ("How do I disable looping?", "Loop switch"),
    ],
)
async def test_a_question_is_not_answered_with_its_opposite(ask, question, answer):
    packet = await ask(question)
    assert answer in packet.reply if answer else packet.reply is None and packet.reading


async def test_one_row_of_a_table_is_no_answer(ask):
    packet = await ask("What is the price of extra storage?")
    assert packet.reply is None and packet.reading[0].url.endswith("#extra-storage-price")


async def test_advice_that_the_thread_already_holds_is_not_sent_again(ask):
    advice = "J-1: a render that fails with AUDIO_SILENT has no sound in its source. Upload the file again."
    assert "tried" in (await ask("Any news?", history=advice)).explanation
    assert "no sound" in (await ask("Any news?", history="J-1 failed.")).reply


@pytest.mark.parametrize(
    "body", ["That works now, thanks. Where do I download a receipt?", "How do I download a receipt?"]
)
async def test_an_old_job_does_not_hide_a_new_question(ask, body):
    packet = await ask(body, subject="Re: J-1 failed", history="J-1 failed.")
    assert jobs_read(packet) == [] and "under Account, Receipts" in packet.reply


@pytest.mark.parametrize(
    ("body", "is_thanks"),
    [
        ("Thanks a lot, that worked!", True),
        ("Спасибо, всё работает.", True),
        ("Thanks. Delete my account.", False),
        ("That worked, but the picture is green.", False),
    ],
)
async def test_a_thank_you_needs_no_search(ask, body, is_thanks):
    packet = await ask(body, subject="Re: J-1 failed", history="J-1 failed.")
    assert (packet.attempts == (), packet.result == "draft") == (is_thanks, is_thanks)


@pytest.mark.parametrize(
    "fields",
    [
        {"body": "See https://safe.example/?url=https%3A%2F%2Fapp.example%2Fjobs%2FJ-1&data=J-77"},
        {"body": "See https://defence.example/v2/url?u=https-3A__app.example_jobs_J-2D1&d=x"},
        {"body": "See <https://app.example/jobs/J-\n1>"},
        {"body": "See the log.", "attachments": [Attachment(name="a.log", content=b"J-4 ok\nJ-1 failed\n")]},
        {"body": "J-99 failed.", "hint": "They mean J-1, not J-99."},
    ],
)
async def test_the_id_is_found_in_a_wrapped_link_a_log_or_the_employees_hint(ask, fields):
    assert jobs_read(await ask(**fields)) == ["J-1"]


async def test_with_no_id_a_lookup_finds_the_job_or_offers_the_choice(ask):
    one, several = await ask("Our render failed.", "globex"), await ask("Our render failed.")
    assert jobs_read(one) == ["J-6"] and "no sound" in one.reply and "Is this the job" in one.reply
    assert jobs_read(several) == [] and "Which of these" in several.reply
    assert [id in several.reply for id in ("J-1", "J-2", "J-3", "J-4")] == [True, True, False, False]


async def test_it_searches_before_asking_for_an_id_and_never_asks_twice(ask):
    first = await ask("My render keeps failing.", "initech")
    assert "id of the job" in first.reply and first.reading
    again = await ask("It failed again.", "initech", history=f"My render keeps failing.\n{first.reply}")
    assert again.result == "handoff"


@pytest.mark.parametrize(
    "body",
    ["Can I get a mail when a job fails?", "The login is broken.", "I don't want a receipt to download."],
)
async def test_what_is_not_a_failed_job_is_not_asked_for_an_id_or_answered_by_a_near_miss(ask, body):
    assert (await ask(body, "initech")).result == "handoff"


async def test_a_job_that_worked_answers_a_question_about_its_state_and_nothing_else(ask):
    assert "succeeded" in (await ask("Did J-4 finish?")).reply
    assert (await ask("The colours in J-4 are washed out.")).result == "handoff"


async def test_an_incident_reaches_the_customer_as_a_fact_and_never_as_the_cause(ask):
    packet = await ask("J-5 has been stuck for an hour.")
    assert "“Renders are delayed”. We have not established whether it is related" in packet.reply
    assert "We are on it" in packet.reply and "queued" in packet.reply


async def test_ukrainian_is_not_answered_in_russian(ask):
    packet = await ask("Добрий день! Завдання J-1 завершилося з помилкою.")
    assert packet.reply.startswith("Hello") and any("language" in q for q in packet.open_questions)


async def test_with_no_customer_only_the_offered_tools_are_used(ask):
    packet = await ask("J-1 failed: the audio is silent.", NO_CUSTOMER)
    assert {attempt.tool for attempt in packet.attempts} == {"search_docs", "read_service_status"}
    assert "no customer" in packet.explanation and packet.reading


async def test_a_pasted_error_that_is_a_heading_is_answered_and_another_heading_is_not(ask):
    pasted = 'It fails with: No codec is installed for ".mkv" files. We changed cameras. Any idea?'
    assert "convert the video to MP4" in (await ask(pasted, "initech")).reply
    for body in (pasted.replace("mkv", "avi"), "It fails whenever I change the frame rate limit in Safari."):
        assert "No passage in our documentation" in (await ask(body, "initech")).explanation


async def test_a_jobs_state_is_no_answer_to_why(ask):
    assert "queued" in (await ask("Has J-9 started?", "hooli")).reply
    assert "asks why" in (await ask("Why has J-9 not finished?", "hooli")).explanation


async def test_a_listed_job_that_may_be_meant_is_named_and_its_code_is_searched(ask):
    told = "Last night's {} run died and I don't have the id handy. Can you see what happened?"
    assert jobs_read(await ask(told.format("trailer"), "hooli")) == ["J-7"]
    packet = await ask(told.format("big"), "hooli")
    assert "It may be J-7 or J-8." in packet.explanation and "AUDIO_SILENT" in packet.explanation
    assert any("no sound" in page.passage for page in packet.reading)
    assert "J-7" not in (await ask("The login is broken.", "hooli")).explanation


async def test_a_source_that_is_not_configured_is_no_open_question(tmp_path):
    write_files(tmp_path, {"inbounds.toml": ""})
    async with open_runtime(load_config(tmp_path)) as runtime:
        packet = await runtime.run(Ticket(body="Is there an outage?"), workspace="acme")
    assert packet.attempts == () and "No documentation is configured" in packet.explanation
    assert packet.open_questions == ()


async def test_the_terminal_says_when_only_the_quotations_were_checked(ask, capsys):
    packet = await ask("J-1 failed.")
    judged = [claim.model_copy(update={"support": "supported"}) for claim in packet.claims]
    for claims, says_so in ((packet.claims, True), (judged, False)):
        print_packet(packet.model_copy(update={"claims": claims}))
        assert ("check that the reply says no more" in capsys.readouterr().out) == says_so
