import pytest

from inbounds_common.drafts.evidence import Passage
from inbounds_common.drafts.figures import known_figures, unknown_figures
from inbounds_common.drafts.states import contradiction


@pytest.mark.parametrize(
    ("record", "sentence", "contradicts"),
    [
        ("failed", "Your export worked.", True),
        ("failed", "The export has completed.", True),
        ("failed", "It didn't fail.", True),
        ("failed", "J-1 was cancelled.", True),
        ("failed", "I can confirm that your export to S3 succeeded.", True),
        ("failed", "It is still running.", True),
        ("failed", "Экспорт успешно завершён.", True),
        ("failed", "导出已成功。", True),
        ("failed", "It did not succeed.", False),
        ("failed", "It didn't complete successfully.", False),
        ("failed", "It was queued, and finished with an error after running for a while.", False),
        ("failed", "Once it has succeeded, download the file.", False),
        ("failed", "Экспорт не удался.", False),
        ("failed", "导出未成功。", False),
        ("COMPLETED", "The run failed.", True),
        ("COMPLETED", "Your export did not work.", True),
        ("COMPLETED", "It completed, but 3 rows failed.", False),
        ("COMPLETED", "It ran after an outage and failed.", True),
        ("running", "It has finished.", True),
        ("running", "It hasn't finished, and has not failed.", False),
        ("queued", "It is running now.", True),
        ("queued", "It is not running yet.", False),
        ("cancelled", "It succeeded.", True),
        ("TIMED_OUT", "It failed.", False),
        ("unsuccessful", "It failed.", False),
        ("unsuccessful", "It succeeded.", True),
        ("incomplete", "It did not complete successfully.", False),
        ("incomplete", "It has completed.", True),
        ("NOT_COMPLETED", "It succeeded.", True),
        ("PartiallySucceeded", "It succeeded.", True),
        ("completed_with_errors", "It succeeded.", True),
        ("abandoned", "It failed.", False),
        ("failover", "It is still running.", False),
        ({"status": "completed", "conclusion": "skipped"}, "It did not succeed.", False),
        ({"status": "completed", "result": "0 errors"}, "It succeeded.", False),
        ({"status": "finished", "error_code": "E1042"}, "It succeeded.", True),
        ("mauve", "It worked.", False),
        ({"status": "completed", "conclusion": "failure"}, "The build succeeded.", True),
        ({"status": "completed", "conclusion": "failure"}, "The build completed, but failed.", False),
    ],
)
def test_a_state_is_held_against_the_jobs_record(record, sentence, contradicts):
    job = Passage("", record=record if isinstance(record, dict) else {"status": record})
    assert bool(contradiction(sentence, job)) == contradicts


SOURCE = (
    "finished_at: 2026-03-12T19:40:00Z. At most 1,000,000 rows, twice a day, for 300 seconds, on 22.16.0."
)


@pytest.mark.parametrize(
    "text",
    ["On 12 March 2026 at 7:40 pm", "March 12th", "12.03.2026", "12 марта", "2026年3月12日", "a million rows", "1M",
     "1 000 000", "100万", "2 times", "5 minutes", "Node 22", "UTF-8 over IPv4, as in step 4"],
)  # fmt: skip
def test_a_figure_may_be_written_in_another_way(text):
    assert list(unknown_figures(text, known_figures(SOURCE), spelled=True)) == []


@pytest.mark.parametrize("figure", ["13 March", "2025-03-12", "9:15", "12", "2,000,000", "five", "22.17.0"])
def test_another_figure_is_named(figure):
    assert list(unknown_figures(f"It is {figure} now.", known_figures(SOURCE), spelled=True)) == [figure]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Your export worked.", "worked"),
        ("It failed on 4 July.", "4 July"),
    ],
)
def test_an_unsupported_claim_is_marked_with_the_words_at_fault(check, text, words):
    good, bad = check(("J-1 failed.", "E1", "status: failed"), (text, "E1", "status: failed")).claims
    assert (good.support, bad.support) == ("unchecked", "unsupported") and f"“{words}”" in bad.doubt


def test_the_tickets_own_figure_is_not_marked(check):
    assert not check(("All 400 rows failed.", "E1", "status: failed"), ticket="I sent 400 rows.").flags


@pytest.mark.parametrize(
    "code",
    [
        "E1042",
        "ORA-00942",
        "0x80070005",
        "ENOTFOUND",
        "AUTH-TOKEN-EXPIRED",
        "TimeoutError",
        "resource_exhausted",
    ],
)
def test_an_invented_code_of_any_shape_is_refused(check, code):
    assert code in check((f"J-1 failed with {code}.", "E1", "status: failed"))[0]


TIMES = (
    "started_at: 2026-03-12T09:39:12Z, finished_at: 2026-03-12T09:40:00Z, amount_cents: 61200, wait_ms: 7400"
)


@pytest.mark.parametrize(
    ("text", "is_given"),
    [
        *(
            (text, True)
            for text in ["09:40 UTC", "9:40 am", "10:40 CET (09:40 UTC)", "1:40 a.m. Pacific Time"]
        ),
        *((text, True) for text in ["15:10 UTC+5:30", "12:40 МСК", "08:42:22", "08:42 UTC", "48 seconds"]),
        *((text, True) for text in ["7 seconds", "$612.00", "$612", "61200 cents"]),
        *((text, False) for text in ["21:40 UTC", "21:40", "9:40 pm", "09:40 Pacific Time", "09:40 CET"]),
        *((text, False) for text in ["58 seconds", "48 minutes", "$61,200"]),
    ],
)
def test_times_zones_durations_and_cents_are_compared_by_value(text, is_given):
    known = known_figures(f"{TIMES}\n[12/Mar/2026:08:42:22,117: boom]")
    assert any(unknown_figures(f"It was {text} then.", known)) != is_given


def test_a_length_of_time_may_cross_midnight():
    known = known_figures("started_at: 2026-05-01T23:58:10Z, finished_at: 2026-05-02T00:01:40Z")
    assert list(unknown_figures("210 seconds, or 3 minutes, and not 9 minutes", known)) == ["9"]


def test_a_long_id_is_compared_exactly():
    known = known_figures("shard: 9007199254740993111")
    assert list(unknown_figures("9007199254740993111, not 9007199254740993000", known)) == [
        "9007199254740993000"
    ]
