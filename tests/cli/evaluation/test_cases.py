import re

import pytest

from inbounds.evaluation.cases import occurs, read_cases
from inbounds.scaffold import SAMPLE
from inbounds_common.errors import InboundsError
from inbounds_common.languages import script_of
from tests.support.skill_files import write_files

HEAD = 'workspace = "acme"\nresult = "draft"\n'
CASE = HEAD + "ticket = '''\nSubject: Счёт\n\nГде счёт?\n'''\nsays = [\"PDF\"]\n"


def read(folder, content, **others):
    return read_cases([write_files(folder, {"a.toml": content, **others})])


@pytest.mark.parametrize(
    "saved",
    [
        CASE.encode("utf-8-sig"),
        CASE.encode("utf-16"),
        CASE.replace("\n", "\r\n"),
        CASE.replace("\n", "\r"),
        CASE.replace('"draft"', '"Draft "').replace('["PDF"]', '"PDF"').replace('"acme"', '" acme"'),
    ],
)
def test_a_case_reads_the_same_however_it_was_saved(tmp_path, saved):
    [case] = read(tmp_path, saved)
    assert (case.ticket.subject, case.ticket.body) == ("Счёт", "Где счёт?")
    assert (case.expected.workspace, case.expected.result, case.expected.says) == ("acme", "draft", ("PDF",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CASE + 'never_say = "x"', "never_say: unknown key. The keys are: workspace, ticket"),
        (CASE.replace('result = "draft"', ""), "result: required"),
        (CASE.replace("draft", "handoff"), "a handoff has no reply"),
        (CASE + 'ticket_file = "t.txt"', "one of ticket and ticket_file"),
        (CASE + 'cites = "a |"', "needs a letter or a digit"),
        (CASE + 'cites = "a*b"', "a * can only end a phrase"),
        (CASE + 'loads = "a"\nnever_loads = "A"', "a is in both"),
        (CASE.replace('"acme"', "“acme”"), "line 1"),
        (CASE.encode("cp1251"), "not UTF-8"),
        (HEAD + 'ticket = " "', "It is empty"),
        (HEAD + 'ticket_file = "gone.eml"', "gone.eml: It cannot be read"),
        (HEAD + f"ticket_file = '{SAMPLE}/tickets/inbox.csv'", "this has several"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param(CASE + "#" * 10_000_000, "over 10 MB", id="large"),
    ],
)
def test_a_bad_case_is_named_with_its_cause(tmp_path, content, message):
    with pytest.raises(InboundsError, match=f"a.toml.*{re.escape(message)}"):
        read(tmp_path, content, **{"good.toml": CASE})


def test_every_bad_case_is_listed_at_once(tmp_path):
    with pytest.raises(InboundsError, match=r"(?s)a\.toml.*\n.*b\.toml"):
        read(tmp_path, "", **{"b.toml": ""})


def test_no_file_is_left_out_in_silence_or_counted_twice(tmp_path, capsys):
    files = {"deep/B.TOML": HEAD + 'ticket_file = "t.txt"', "deep/t.txt": "Help.", "c.toml.txt": CASE}
    write_files(tmp_path, {"a.toml": CASE, ".git/config.toml": "", **files})
    assert [c.ticket.body for c in read_cases([tmp_path, tmp_path / "a.toml"])] == ["Где счёт?", "Help."]
    told, _ = capsys.readouterr().err.splitlines()
    assert "c.toml.txt" in told


def test_an_empty_folder_is_no_pass(tmp_path):
    with pytest.raises(InboundsError, match=r"no \.toml file"):
        read_cases([tmp_path])


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("job id", "The **Job**\nID, please", True),
        ("id", "It did", False),
        ("J-4", "J-42", False),
        ("owner | admin", "Ask an admin.", True),
        ("номер*", "без номера", True),
        ("номер", "без номера", False),
        ("编号｜ID", "请提供任务ID。", True),
        ("1.5", "125", False),
    ],
)
def test_phrases(phrase, text, found):
    assert occurs(phrase, text) == found


def test_the_sample_cases_are_many_and_varied():
    cases = read_cases([SAMPLE / "cases"])
    assert len({case.ticket.body for case in cases}) >= 40
    assert {script_of(case.ticket.body) for case in cases} == {"en", "ru", "zh"}
    assert {case.expected.result for case in cases} == {"draft", "handoff", "either"}
