"""The playbook on a firm whose codes, pages and status look nothing like the sample's."""

import json
import sqlite3
from contextlib import closing

import pytest

from inbounds.api import open_runtime
from inbounds_common.database.stores import open_database
from inbounds_server.search.sync import sync_docs
from tests.support.firm import make_firm
from tests.support.skill_files import write_files

pytestmark = pytest.mark.anyio

PAGES = {
    "help/table.md": "# Codes\n\n| Code | Meaning |\n|---|---|\n| E4013 | The audio is silent |\n"
    "| E5004 | Your account is suspended |\n",
    "help/list.md": "# More codes\n\n- `disk-full`: free some space.\n- `bad-font`: upload the font.\n",
    "help/sections.md": "# Gateway\n\nError 502 means a restart. Try again.\n\nError 504 means a slow link.\n",
    "help/billing.md": "# Billing\n\nWe have 507 payment partners.\n\n## Receipts\n\nWe send one within 30 days.\n",
    "help/service.md": "# Heartbeats\n\nA service that is running sends one. Nothing else is needed.\n",
    "summary.json": json.dumps({"components": [{"id": "a", "name": "Renders", "status": "partial_outage"}]}),
}
JOBS = {
    "J-11": ("failed", "E4013"),
    "J-12": ("failed", "disk-full"),
    "J-13": ("failed", "502"),
    "J-14": ("failed", "507"),
    "J-15": ("done", "E4013"),
    "J-16": ("completed", "0"),
    "J-17": ("running", None),
}


@pytest.fixture(scope="module")
async def runtime(tmp_path_factory):
    firm = make_firm(tmp_path_factory.mktemp("firm"))
    write_files(firm.folder, PAGES)
    with closing(sqlite3.connect(firm.folder / "jobs.db")) as db, db:
        db.executemany(
            "insert into jobs values (?, 'acme', ?, ?, null)", [(n, *job) for n, job in JOBS.items()]
        )
    with open_database(firm.config.storage, "docs") as db:
        sync_docs(firm.config.docs, db)
    async with open_runtime(firm.config) as runtime:
        yield runtime


@pytest.mark.parametrize(
    ("job", "own", "others"),
    [
        ("J-11", "audio is silent", "suspended"),
        ("J-12", "free some space", "font"),
        ("J-13", "Try again", "504"),
    ],
)
async def test_a_quotation_stops_before_the_next_error(runtime, job, own, others):
    reply = (await runtime.run(f"{job} failed", workspace="acme")).reply
    assert own in reply and others not in reply


async def test_a_number_in_prose_is_not_the_error_of_that_number(runtime):
    packet = await runtime.run("J-14 failed", workspace="acme")
    assert packet.result == "handoff" and "explains 507" in packet.explanation


@pytest.mark.parametrize("job", ["J-15", "J-16"])
async def test_a_job_that_worked_is_not_explained_as_a_failure(runtime, job):
    packet = await runtime.run(f"Did {job} work?", workspace="acme")
    assert [claim.quote for claim in packet.claims] == [f"status: {JOBS[job][0]}"]


async def test_a_job_that_is_said_to_be_stuck_goes_to_a_person(runtime):
    assert (
        "still running" in (await runtime.run("J-17 has been stuck for hours", workspace="acme")).explanation
    )
    assert (await runtime.run("How is J-17 doing?", workspace="acme")).result == "draft"


async def test_one_keyword_in_a_heading_is_enough(runtime):
    assert "within 30 days" in (await runtime.run("How do I get a receipt?", workspace="acme")).reply


async def test_a_question_about_an_outage_is_answered_from_the_status_page(runtime):
    packet = await runtime.run("Is the service down today? Nothing is running for our team", workspace="acme")
    assert "“Renders” as “partial outage”" in packet.reply and "sends one" not in packet.reply


async def test_an_index_that_was_never_built_is_not_called_no_answer(tmp_path):
    write_files(tmp_path, {**PAGES, "inbounds.toml": '[[docs]]\nkind = "folder"\npath = "help"'})
    async with open_runtime(tmp_path) as runtime:
        explanation = (await runtime.run("How do I get a receipt?", workspace="acme")).explanation
    assert "could not be searched" in explanation and "docs sync" in explanation
