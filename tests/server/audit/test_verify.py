import io
import json

import pytest

from inbounds_common.errors import InboundsError
from inbounds_server.audit.log import (
    LONGEST_LINE,
    Checkpoint,
    read_checkpoints,
    read_export,
    take_checkpoint,
)
from inbounds_server.audit.verify import verify
from inbounds_server.core.audit_log import COLUMNS, ERASABLE
from tests.server.audit.logs import exported, found, rechained, two_tickets

pytestmark = pytest.mark.guarantee("G9")


@pytest.fixture
def rows(clocked):
    two_tickets(clocked)
    return clocked.rows()


def at(row):
    return Checkpoint(seq=row["seq"], hash=row["hash"])


def verify_text(text):
    return verify(read_export(io.StringIO(text)))


def test_an_edit_of_any_column_of_any_row_is_found_at_that_row(rows):
    assert found(verify(rows)) == []
    for index, row in enumerate(rows):
        for column in COLUMNS:
            for value in {"forged", None} - {row[column]}:
                edited = [*rows[:index], {**row, column: value}, *rows[index + 1 :]]
                assert verify(edited).problems[0].row == row["seq"], (index, column, value)


def test_a_deleted_repeated_or_moved_row_is_named(rows):
    for index in range(len(rows) - 1):
        before, (row, following, *rest) = rows[:index], rows[index:]
        assert found(verify([*before, following, *rest])) == [(index + 1, "sequence")]
        assert found(verify([*before, following, row, *rest])) == [(index + 1, "sequence")]
        assert found(verify([*before, row, row, following, *rest])) == [(index + 2, "sequence")]
        renumbered = [{**later, "seq": later["seq"] - 1} for later in (following, *rest)]
        assert found(verify([*before, *renumbered])) == [(index + 1, "edited")]


def test_tampering_in_the_store_is_found(world):
    two_tickets(world)
    kept = Checkpoint(**take_checkpoint(world.db))
    assert world.problems([kept]) == []
    world.sql("delete from audit where seq > 8")
    assert (world.problems(), world.problems([kept])) == ([], [(9, "truncated")])
    world.sql("delete from audit where seq = 7")
    assert world.problems() == [(7, "sequence")]
    world.sql("update audit set outcome = 'ok' where seq = 5")
    assert world.problems() == [(5, "edited")]
    world.sql("update audit set ticket = null, arguments = null, salt = null where seq = 2")
    assert world.problems() == [(2, "erased"), (5, "edited")]
    world.sql("update audit set seq = -1 where seq = 8")  # before where a reader might begin
    assert world.problems() == [(1, "sequence")]


def test_a_blob_written_into_the_store_is_an_edit_and_not_a_crash(clocked, rows):
    clocked.sql("update audit set who = x'ff00' where seq = 3")
    assert clocked.problems() == [(3, "edited")]


def test_a_full_rewrite_passes_alone_and_fails_against_a_checkpoint(rows):
    rewritten = list(rechained([*rows[:6], {**rows[6], "who": "mallory"}, *rows[7:]]))
    assert found(verify(rewritten)) == []
    verdict = verify(rewritten, [at(rows[9]), at(rows[3]), at(rows[7])])
    assert found(verdict) == [(8, "rewritten")]
    assert "after row 4" in verdict.problems[0].message


def test_an_emptied_log_fails_against_a_checkpoint(rows):
    assert found(verify([], [at(rows[4])])) == [(1, "truncated")]


def test_a_checkpoint_holds_as_the_log_grows(clocked):
    kept = [Checkpoint(**take_checkpoint(clocked.db))]
    for _ in range(2):
        two_tickets(clocked)
        kept.append(Checkpoint(**take_checkpoint(clocked.db)))
    two_tickets(clocked)
    verdict = verify(clocked.rows(), kept)
    assert (verdict.problems, verdict.rows, verdict.vouched_for) == ([], 30, 20)


def test_erasing_by_hand_is_found_in_every_row(rows):
    for index, row in enumerate(rows):
        erased = [*rows[:index], row | dict.fromkeys(ERASABLE), *rows[index + 1 :]]
        assert found(verify(erased, [at(rows[-1])])) == [(row["seq"], "erased")]


@pytest.mark.parametrize("forged", [{"detail": "[]"}, {"at": "noon"}, {"grant_id": ["a"]}])
def test_nonsense_with_a_right_hash_is_named_and_not_a_crash(rows, forged):
    assert verify(rechained([*rows[:2], rows[2] | forged, *rows[3:]])).problems[0].row == 3


RESAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "joined files with boms": lambda text: text.replace("\n", "\n\ufeff"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last line end": str.rstrip,
    "sorted keys, no nulls, no escapes": lambda text: "\n".join(
        json.dumps({k: v for k, v in json.loads(line).items() if v}, sort_keys=True, ensure_ascii=False)
        for line in text.splitlines()
    ),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_a_resaved_export_is_no_false_alarm(rows, resave):
    assert verify_text(resave(exported(rows))) == verify(rows)


SPOILED = {
    "cut short": lambda line: line[:50],
    "not an object": lambda line: "[1]",
    "deeply nested": lambda line: "[" * 100_000,
    "endless": lambda line: line + " " * LONGEST_LINE,
    "an added field": lambda line: '{"approved_by": "ada", ' + line[1:],
    "a field that some readers would take instead": lambda line: '{"who": "bob", ' + line[1:],
}


@pytest.mark.parametrize("spoil", SPOILED.values(), ids=SPOILED)
def test_a_line_that_is_no_row_is_named(rows, spoil):
    lines = exported(rows).splitlines()
    lines[2] = spoil(lines[2])
    assert found(verify_text("\n".join(lines))) == [(3, "unreadable")]


def test_checkpoints_are_read_however_they_were_saved(rows):
    first, second = at(rows[0]), at(rows[1])
    text = f"\ufeff{first.model_dump_json()}\r\n\r\n\ufeff{second.model_dump_json(indent=2)}\n"
    assert read_checkpoints(io.StringIO(text)) == [first, second]


@pytest.mark.parametrize("text", ["", "\n", "{}", "hello", '{"seq": 3, "hash": "abc"}'])
def test_a_file_with_no_checkpoint_is_not_taken_for_a_match(text):
    with pytest.raises(InboundsError, match="audit checkpoint"):
        read_checkpoints(io.StringIO(text))
