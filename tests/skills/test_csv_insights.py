import csv
import sys
from xml.etree import ElementTree

import pytest

from inbounds_client.state.ticket import Attachment
from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage
from tests.support.needs import ROOT, module
from tests.support.sandbox import approved, install_only_from, repack_installed

SKILL = ROOT / "skills" / "csv-insights"
CLEAN = (
    "id,name,joined,balance\n1,José Müller,2026-01-15,1234.50\n2,Ada,2026-03-02,-7.25\n3,Bo,2026-02-20,0.5\n"
)
COLUMNS = [
    "| `id` | number | 0 | 3 | 1 to 3 |",
    "| `name` | text | 0 | 3 |  |",
    "| `joined` | date | 0 | 3 | 2026-01-15 to 2026-03-02 |",
    "| `balance` | number | 0 | 3 | -7.25 to 1234.50 |",
]


@pytest.fixture
def profile(tmp_path, monkeypatch, capsys):
    """Runs the script in this process. Gives its report, and its problems as (line, problem, column)."""
    module("chardet")
    module("drawsvg")
    monkeypatch.syspath_prepend(SKILL / "scripts")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    field_limit = csv.field_size_limit()

    def run(content, *options):
        (tmp_path / "in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        monkeypatch.setattr(sys, "argv", ["insights.py", f"{tmp_path}/in.csv", f"--out={tmp_path}", *options])
        module("insights").main()
        with (tmp_path / "problems.csv").open(encoding="utf-8-sig", newline="") as file:
            problems = [(int(line), what, column) for line, what, column, _ in list(csv.reader(file))[1:]]
        return capsys.readouterr().out, problems

    yield run
    csv.field_size_limit(field_limit)
    for script in (SKILL / "scripts").glob("*.py"):
        sys.modules.pop(script.stem, None)


@pytest.mark.anyio
async def test_the_sample_is_profiled_in_the_sandbox_with_the_skills_own_requirements(tmp_path, monkeypatch):
    wheels = install_only_from(tmp_path / "wheels", monkeypatch)
    for name in ("chardet", "drawsvg"):
        repack_installed(wheels, name)
    paths = [path for path in SKILL.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    files = {path.relative_to(SKILL).as_posix(): path.read_bytes() for path in paths}
    [command] = [line for line in files["SKILL.md"].decode().splitlines() if "python /skill" in line]
    with open_database(Storage(path=tmp_path), "runtime") as db:
        box = await approved(db, tmp_path, files)
        result = await box.run(
            command, attachments=[Attachment(name="NAME.csv", content=files["assets/sample.csv"])]
        )
    assert result.exit_code == 0, result.output
    assert "Rows: 12. Columns: 6. Lines with problems: 7." in result.output
    assert "| 4 | not a valid date, unlike the rest | `joined` | `2026-02-30` |" in result.output
    assert [artifact.name for artifact in result.artifacts] == ["chart.svg", "problems.csv", "report.md"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234").encode("cp1252"),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Members,,,\nExported,2026-03-01,,\n,,,\n" + CLEAN + ",,,\n\n",
        "Members, by date\n\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("1234.50", '"$1,234.50"').replace("-7.25", "($7.25)"),
        CLEAN.replace("2026-01-15", "15.01.2026").replace("2026-03-02", "2.3.26 09:30"),
        CLEAN.replace("2026-01-15", "1/15/2026 4:05 PM").replace("2026-03-02", "3/2/2026"),
        CLEAN.replace("2026-01-15", '"Jan 15, 2026"').replace("2026-03-02", "02-Mar-26"),
    ],
    ids=range(14),
)
def test_a_file_as_spreadsheets_save_it_reads_as_the_clean_one(profile, saved):
    report, problems = profile(saved)
    assert problems == []
    assert [line for line in report.splitlines() if line.startswith("| `")] == COLUMNS


@pytest.mark.parametrize(
    ("line", "what", "column"),
    [
        ("4,Cy,2026-01-01", "too few cells", ""),
        ("4,Cy,Jr,2026-01-01,1", "too many cells", ""),
        ("4,Cy,Jr,2026-01-01,", "too many cells", ""),
        ('4,"Cy,2026-01-01,1', "unclosed or stray quote", ""),
        ("id,name,joined,balance", "header is repeated", ""),
        ("Total,,,1227.75", "total, not a record", ""),
        ("2,Ada,2026-03-02,-7.25", "repeats a whole row", ""),
        ("2,Cy,2026-01-01,1", "key is used twice", "id"),
        (",Cy,2026-01-01,1", "key is missing", "id"),
        ("1.23457E+15,Cy,2026-01-01,1", "long number rounded", "id"),
        ("4,Cy,2026-02-29,1", "not a valid date", "joined"),
        ('4,Cy,2026-01-01,"1,5"', "not a valid number", "balance"),
        ("4,Cy,2026-01-01,#N/A", "spreadsheet error", "balance"),
        ("4,=A1,2026-01-01,1", "a spreadsheet would run it", "name"),
        ("4,JosÃ©,2026-01-01,1", "garbled text", "name"),
        ("4,Cy\0,2026-01-01,1", "control character", "name"),
    ],
)
def test_a_breaking_line_is_named_and_its_neighbours_are_not(profile, line, what, column):
    _, [problem] = profile(f'{CLEAN}{line}\n9,"Di, Jr",2026-01-01,2.5\n')
    assert (problem[0], problem[2]) == (5, column) and problem[1].startswith(what)


def test_lines_are_counted_as_an_editor_counts_them(profile):
    _, problems = profile('Title\n\nid,note\n1,"two\nlines"\n\n1,again\n')
    assert problems == [(7, "key is used twice", "id")]


def test_an_ambiguous_column_is_named_and_not_guessed(profile):
    text = "day;amount\n01/02/2026;1.234\n03/02/2026;2.500\n"
    report, _ = profile(text)
    assert "01/02/2026 can be read in two ways" in report and "1.234 can be read in two ways" in report
    assert "| `day` | date | 0 | 2 |  |" in report
    report, _ = profile(text, "--dates=day-first", "--decimal=comma")
    assert "2026-02-01 to 2026-02-03" in report and "1234 to 2500" in report


def test_a_first_record_is_not_lost_as_a_header(profile):
    assert "Rows: 3. Columns: 4." in profile(CLEAN.partition("\n")[2])[0]
    assert "Rows: 2. Columns: 1." in profile("email\na@example.com\nb@example.com\n")[0]
    assert "Rows: 2. Columns: 3." in profile("region,2025,2026\nnorth,1,2\nsouth,3,4\n")[0]


def test_a_customers_cells_stay_text_in_the_report_the_chart_and_the_list(profile, tmp_path):
    report, _ = profile("<b>&\x1b|`x,=B\n=1+1,=2\n", "--encoding=utf-8")
    assert r"`<b>&\x1b\|'x`" in report and "\x1b" not in report
    labels = [node.text for node in ElementTree.parse(tmp_path / "chart.svg").iter()]
    assert r"<b>&\x1b|`x" in labels and "1 of 1" in labels
    assert ",'=B,'=2" in (tmp_path / "problems.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"\n\n", [], "it is empty"),
        (b"PK\x03\x04", [], "saved as CSV"),
        (b"a," * 2001, [], "2000 columns"),
        (b"a,b\n1,2\n", ["--key=c"], "Its columns are: a, b"),
        (b"a,b\n1,2\n", ["--header-line=9"], "no row starts on line 9"),
    ],
    ids=range(5),
)
def test_what_cannot_be_profiled_gets_one_clear_message(profile, content, options, message):
    with pytest.raises(SystemExit, match=message):
        profile(content, *options)


def test_only_a_file_that_is_not_utf8_is_said_not_to_be(profile):
    assert "not UTF-8" in profile(CLEAN.encode("cp1252"))[0]
    assert "not UTF-8" not in profile(CLEAN)[0] + profile("a,b\n1,2\n")[0]
