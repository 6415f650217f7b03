"""Every ending gives the employee something to go on."""

import pytest

from inbounds.api import Call, Ticket, Turn, call
from inbounds.output.packets import print_packet
from inbounds_client.state.view import handoff_note
from tests.support.firm import make_firm
from tests.support.runtime import DRAFT, HAND_OFF, JOB_CLAIM, READ_JOB, SEARCH, TICKET, scripted_runtime

pytestmark = pytest.mark.anyio

DRAFTS = """
[drafts]
signature = "The Tabula team"
contacts = { denied = "the accounts team", security = "Noor", default = "Dana" }
"""


@pytest.fixture(scope="module")
async def runtime(tmp_path_factory):
    async with scripted_runtime(make_firm(tmp_path_factory.mktemp("firm"), extra=DRAFTS)) as runtime:
        yield runtime


@pytest.fixture
def shown(capsys):
    def show(packet):
        print_packet(packet)
        return " ".join(capsys.readouterr().out.replace("│", " ").split())

    return show


@pytest.mark.guarantee("G3")
async def test_a_denial_suggests_the_same_words_for_a_foreign_id_and_a_missing_one(runtime, shown):
    foreign, missing = [
        await runtime.play(call("read_job_status", job_id=id), ticket=f"{id} failed.")
        for id in ("J-9", "J-404")
    ]
    assert foreign.suggested_reply.replace("J-9", "J-404") == missing.suggested_reply
    assert "J-9" in foreign.suggested_reply and foreign.suggested_reply.endswith("The Tabula team")
    assert foreign.reply is None and "the accounts team" in foreign.next_step
    assert "Suggested reply, not sent" in shown(foreign)


async def test_the_suggested_reply_is_in_the_customers_language_and_repeats_no_id_of_the_models(runtime):
    packet = await runtime.play(call("read_job_status", job_id="J-9"), ticket="Экспорт не работает.")
    assert "идентификатор" in packet.suggested_reply and "J-9" not in packet.suggested_reply


@pytest.mark.parametrize(("topic", "who"), [("security", "Noor"), ("billing", "Dana"), (None, "Dana")])
async def test_the_topic_decides_who_takes_a_handoff(runtime, topic, who):
    packet = await runtime.play(call("hand_off", reason="Look.", topic=topic))
    assert (packet.next_step, packet.suggested_reply) == (f"Pass this to {who}.", None)


async def test_a_handoff_lists_each_page_found_once(runtime, shown):
    packet = await runtime.play(SEARCH, SEARCH, HAND_OFF)
    best = packet.evidence[0].data["results"][0]
    assert (packet.reading[0].url, packet.reading[0].passage) == (best["url"], best["text"])
    assert len({page.url for page in packet.reading}) == len(packet.reading)
    assert f"Worth reading • {packet.reading[0].title}" in shown(packet)


async def test_an_escalation_stands_above_the_draft(runtime, shown):
    escalation = {"to": "engineering", "why": "The third crash today."}
    packet = await runtime.play(READ_JOB, call("submit_draft", claims=[JOB_CLAIM], escalation=escalation))
    screen = shown(packet)
    assert screen.index("ESCALATE") < screen.index("To: engineering") < screen.index("Draft, not sent")
    assert "ESCALATE" not in shown(await runtime.play(READ_JOB, DRAFT))


async def test_a_flag_is_shown_once_in_words_and_before_the_draft(runtime, shown):
    assert "CHECK BEFORE SENDING" not in shown(await runtime.play(READ_JOB, DRAFT))
    screen = shown(await runtime.play(READ_JOB, call("submit_draft", closing="We will fix it.")))
    assert "CHECK BEFORE SENDING • “We will fix it.” This promises a fix." in screen
    assert screen.count("promises") == 1 and screen.index("promises") < screen.index("Draft, not sent")


async def test_a_failed_check_is_not_listed_once_another_attempt_has_the_answer(runtime, shown):
    packet = await runtime.play(READ_JOB, HAND_OFF)
    failed = packet.attempts[0].model_copy(update={"outcome": "unknown", "evidence": None})
    gap = "Job J-1 could not be checked, because the task stopped before the answer came."
    assert gap in shown(packet.model_copy(update={"attempts": (failed,)}))
    assert "not known" not in shown(packet.model_copy(update={"attempts": (failed, *packet.attempts)}))


async def test_advice_for_the_model_is_not_shown_to_the_employee(runtime):
    packet = await runtime.play(call("delete_job"))
    assert "delete_job" in packet.explanation and "Use one of" not in packet.explanation


async def test_an_automatic_reply_costs_no_grant_and_no_model_call(runtime):
    ticket = Ticket(body=TICKET, automatic=True, warnings=["A part was unreadable."] * 2)
    packet = await runtime.play(READ_JOB, DRAFT, ticket=ticket)
    assert (packet.reason, packet.turns, packet.attempts) == ("automatic", 0, ())
    assert (packet.warnings, packet.next_step) == (("A part was unreadable.",), "It needs no answer.")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (None, "It returned NoneType"),
        (READ_JOB, "It returned Call"),
        (Turn(text="half a pair: \ud83d"), "lone surrogate"),
        (Turn(calls=[Call(name="\ud83d")]), "lone surrogate"),
        (Turn(raw=[{"block": object()}]), "not JSON"),
    ],
)
async def test_a_model_of_ones_own_that_returns_nonsense_ends_in_a_handoff(runtime, reply, said):
    class Own:
        name = "own"

        async def propose(self, context):
            return reply

    packet = await runtime.run(TICKET, workspace="acme", model=Own())
    assert (packet.status, packet.reason) == ("done", "model_lost") and said in packet.explanation


async def test_the_handoff_note_holds_all_that_a_colleague_needs(runtime):
    ticket = Ticket(
        body=TICKET,
        history="It worked on Monday.",
        notes=["They renew in May."],
        hint="They mean J-1.",
        warnings=["A part was unreadable."],
    )
    note = handoff_note(await runtime.play(READ_JOB, HAND_OFF, ticket=ticket), "https://desk.test/tasks/T-1")
    for words in (ticket.history, *ticket.notes, ticket.hint, *ticket.warnings, "E1 Job J-1: ", "desk.test"):
        assert words in note
