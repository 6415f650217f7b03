import json

import pytest
from click.testing import CliRunner

from inbounds.main import main
from inbounds_common.database.stores import open_database
from inbounds_server.core.store import open_store
from tests.server.audit.logs import World, two_tickets
from tests.support.cli import inbounds, invoke
from tests.support.firm import make_firm


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_store(make_firm(tmp_path).config.storage) as db:
        world = World(db)
        two_tickets(world)
        yield world


def audit(*arguments, status=0, input=None):
    done = CliRunner().invoke(main, ["audit", *arguments], input=input, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def logged(*filters):
    return [row["seq"] for row in json.loads(audit("log", "--json", *filters).stdout)]


@pytest.mark.guarantee("G9")
def test_an_export_is_checked_elsewhere_with_no_config(world, tmp_path, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "head.json").write_text(audit("checkpoint").stdout)
    lines = inbounds("audit", "export", cwd=tmp_path).stdout.splitlines(keepends=True)
    command = ("audit", "verify", "--file", "-", "--checkpoint", "head.json")
    assert "Rows up to 10 match" in inbounds(*command, cwd=elsewhere, input="".join(lines)).stdout
    cut = inbounds(*command, cwd=elsewhere, input="".join(lines[:7]), check=False)
    assert (cut.returncode, cut.stdout.splitlines()[0]) == (1, "FAILED. The first bad row is 8.")
    assert [path.name for path in elsewhere.iterdir()] == ["head.json"]


@pytest.mark.guarantee("G9")
def test_an_edit_in_the_store_exits_1_and_names_its_row(world):
    assert "Without a --checkpoint" in audit("verify").stdout
    world.sql("update audit set arguments = '{}' where seq = 4")
    verdict = json.loads(audit("verify", "--json", status=1).stdout)
    assert (verdict["ok"], verdict["first_bad_row"]) == (False, 4)


def test_an_export_saved_by_windows_verifies_or_says_why_not(world, tmp_path):
    text, saved = audit("export").stdout, tmp_path / "log.jsonl"
    saved.write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    assert audit("verify", "--file", "log.jsonl").stdout == audit("verify").stdout
    saved.write_text(text, encoding="utf-16")
    assert "UTF-8" in audit("verify", "--file", "log.jsonl", status=1).stdout


def test_the_empty_file_that_a_failed_export_leaves_does_not_verify():
    assert "is empty" in audit("verify", "--file", "-", input="\n", status=1).stdout


def test_daily_exports_verify_once_joined_and_not_apart(world):
    first = audit("export").stdout
    two_tickets(world)
    second = audit("export", "--after", "10").stdout
    assert "Rows: 20." in audit("verify", "--file", "-", input=first + second).stdout
    assert "first bad row is 1." in audit("verify", "--file", "-", input=second, status=1).stdout


def test_times_are_read_as_people_type_them(world):
    world.sql("update audit set at = '2020-03-12T09:40:00.000Z' where seq <= 2")
    assert logged("--since", "2020-03-12", "--until", "2020-03-12") == [1, 2]
    assert logged("--until", "2020-03-12 10:41+01:00") == logged("--until", "2020-03-12t09:41z") == [1, 2]
    assert logged("--until", "2020-03-12T10:39+01:00") == []
    assert logged("--since", "1H", "--who", "ada", "--outcome", "ok") == [3]


@pytest.mark.parametrize(
    "option", [("--since", "03/12/2020"), ("--since", "9" * 30 + "d"), ("--outcome", "dneied")]
)
def test_a_mistyped_filter_is_not_taken_for_an_empty_log(world, option):
    assert option[0] in audit("log", *option, status=2).stderr


def test_a_cut_list_says_so(world):
    assert "newest 3" in audit("log", "--limit", "3").stderr
    assert audit("log", "--limit", "10").stderr == ""


def test_a_callers_text_cannot_style_the_terminal(world, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    world.call(world.open(), "\x1b[2J\x9b[red]")
    for shown in (audit("log", "--limit", "1"), audit("log", "--json"), audit("export")):
        assert "[red]" in shown.stdout
        assert not {"\x1b", "\x9b"} & set(shown.stdout)


def test_a_remote_config_is_not_verified_as_an_empty_log(tmp_path):
    (tmp_path / "inbounds.toml").write_text('[server]\nurl = "http://127.0.0.1:1"')
    assert "where the server's data is" in audit("verify", "--config", str(tmp_path), status=1).stderr


def test_a_person_is_found_when_a_desk_acted_for_them(world):
    for person in ("dana", "danae", "local:dana"):
        world.open(by="desk-operator", requested_by=person)
    assert logged("--who", "dana") == [11, 13]
    assert logged("--who", "desk-operator") == [11, 12, 13]


def test_a_deleted_store_is_not_verified_as_an_empty_log(tmp_path):
    (tmp_path / "inbounds.toml").touch()
    for command in ("verify", "log", "export", "checkpoint"):
        assert "There is no store" in audit(command, "--config", str(tmp_path), status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["inbounds.toml"]


def test_reads_are_shown_with_the_results_that_are_held_and_a_changed_one_is_caught(
    tmp_path, storage, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    firm = make_firm(tmp_path, storage=storage)
    (tmp_path / "ticket.txt").write_text("Export J-1 failed.")
    invoke("run", "ticket.txt", "--workspace", "acme")
    with open_store(firm.config.storage) as db:
        world = World(db)
        world.call(world.open(ticket="4711", by="dana", drafts=True), "J-kept")
        world.call(holder := world.open(ticket="4712", by="eve"), "J-gone")
        world.call(holder, "X-1")
        world.call(world.open("globex", drafts=True), "J-theirs")

    def reads(status=0):
        shown = audit("reads", "--workspace", "acme", "--since", "7d", "--json", status=status).stdout
        return [read for read in json.loads(shown) if read["tool"] == "read_job_status"]

    task, kept, gone, denied = reads()
    assert (task["ticket"], task["check"], task["result"]["error_code"]) == (
        "T-1 ticket.txt",
        "matches",
        "EXPORT_ROLE_REQUIRED",
    )
    assert (kept["who"], kept["ticket"], kept["check"], kept["result"]) == (
        "dana",
        "4711",
        "matches",
        {"job_id": "J-kept"},
    )
    assert (gone["check"], gone["result"], gone["arguments"]) == ("not held", None, {"job_id": "J-gone"})
    assert (denied["outcome"], denied["check"]) == ("PERMISSION_DENIED", None)
    in_words = audit("reads", "--workspace", "acme").stdout
    assert "dana, for ticket 4711" in in_words and "audit.read" in in_words and "J-theirs" not in in_words
    assert "DOES NOT MATCH" not in in_words
    assert "Did you mean acme?" in audit("reads", "--workspace", "acmee").stderr
    assert audit("reads", "--workspace", "acme", "--who", "nobody").stderr == "No read matches.\n"

    for store, edit in (
        ("server", "update kept_calls set call = replace(call, 'J-kept', 'J-made-up')"),
        ("runtime", "update events set event = replace(event, 'viewer', 'owner')"),
    ):
        with open_database(firm.config.storage, store) as db, db.writing() as tx:
            tx.execute(edit)
    assert [(read["check"], read["result"]) for read in reads(status=1)[:2]] == [("differs", None)] * 2
