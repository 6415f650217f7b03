"""G11: no reply is written by a model that has seen staff-only text."""

import json

import pytest

from inbounds.api import Fault, Ticket, call
from inbounds_client.state import view
from inbounds_client.tasks import threads
from inbounds_common.database.stores import open_database
from inbounds_server.search.sync import sync_docs
from tests.support.firm import make_firm
from tests.support.runtime import DRAFT, HAND_OFF, READ_JOB, TICKET, scripted_runtime

pytestmark = [pytest.mark.anyio, pytest.mark.guarantee("G11")]

PAGE = """# Pelican stalls

Stalled exports raise QUEUE_HERON_DOWN, which we blame on the vendor.

## Tell the customer

Stalled exports start again by themselves.

## Osprey

Stalled exports of unpaid accounts wait longest.
"""
NOTED = Ticket(body=TICKET, notes=["They are about to leave for Initrode."], hint="Mention the tortoise.")
STAFF_WORDS = ("pelican", "heron", "vendor", "osprey", "unpaid", "initrode")
SEARCH = [
    call("search_docs", query="stalled exports"),
    call("search_docs", query="stalled exports", source="stalls.md"),
]
STALE = Fault(kind="stale", message="Begin again.")


@pytest.fixture(scope="module")
async def runtime(tmp_path_factory):
    firm = make_firm(tmp_path_factory.mktemp("firm"))
    (firm.folder / "staff" / "stalls.md").write_text(PAGE)
    with open_database(firm.config.storage, "docs") as db:
        sync_docs(firm.config.docs, db)
    async with scripted_runtime(firm) as runtime:
        yield runtime


async def play(runtime, *steps):
    """Returns the packet, and each request as (whether it offers a draft, all its text)."""
    requests = []

    def watching(step):
        def answer(context):
            said = json.dumps([context.system, *(message.model_dump() for message in context.messages)])
            requests.append((any(tool.name == "submit_draft" for tool in context.tools), said.lower()))
            return step

        return answer

    return await runtime.play(*map(watching, steps), ticket=NOTED), requests


async def test_the_reply_is_written_without_staff_text_which_the_employee_still_gets(runtime):
    rereads = [call("reread", id=id) for id in ("E2", "E3", "ticket", "state")]
    packet, requests = await play(runtime, [READ_JOB, *SEARCH], STALE, rereads, DRAFT)
    assert packet.result == "draft" and not any("staff" in warning for warning in packet.warnings)
    assert [word for word in STAFF_WORDS for _, said in requests if word in said] == []
    assert "tortoise" in requests[-1][1] and "start again by themselves" in requests[-1][1]
    note = view.handoff_note(packet, "").lower()
    assert all(word in note for word in STAFF_WORDS)


async def test_a_model_that_asks_for_staff_text_gets_it_and_can_then_only_hand_off(runtime):
    packet, requests = await play(runtime, [READ_JOB, *SEARCH], call("reread", id="staff"), DRAFT, HAND_OFF)
    assert [may_draft for may_draft, _ in requests] == [True, True, False, False]
    assert all(word in requests[2][1] for word in STAFF_WORDS)  # the control
    assert (packet.reason, packet.reply) == ("model_handoff", None)


async def test_a_follow_up_inherits_no_staff_text_and_nothing_written_after_seeing_some(runtime):
    informed = call("search_docs", query="initrode exports")
    packet, _ = await play(runtime, [READ_JOB, *SEARCH], call("reread", id="staff"), informed, HAND_OFF)
    assert all(word in packet.model_dump_json(include={"evidence"}).lower() for word in STAFF_WORDS)
    [carried] = threads._findings(packet)
    assert "EXPORT_ROLE_REQUIRED" in carried and not any(word in carried.lower() for word in STAFF_WORDS)
