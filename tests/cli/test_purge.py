import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from unittest.mock import AsyncMock

import pytest
from click.testing import CliRunner

from inbounds.admin.retention import apply_retention
from inbounds.main import main
from inbounds_client.runtime.task import replay
from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import retention
from inbounds_client.tasks.seats import SeatInbox
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_client.tools.sandbox.work import WorkFolders
from inbounds_common.contract.grants import GrantRequest, PurgeRequest
from inbounds_common.database import Database, sqlite
from inbounds_server.core.store import open_store
from tests.hosts.support import command_json
from tests.server.audit.logs import World, rechained
from tests.support.cli import COMMAND, invoke
from tests.support.firm import Firm, call, make_firm, mcp_client

DAY = 86400
SETUP = Setup("playbook", "triage", Profile())
FIND = """
import pathlib, sys
files = filter(pathlib.Path.is_file, pathlib.Path(sys.argv[1]).rglob("*"))
print(*(file.name for file in files if sys.argv[2].encode() in file.read_bytes()))
"""


@dataclass
class Deployment:
    """Both stores stay open, as under a running server, so that their write-ahead logs stay too."""

    firm: Firm
    world: World
    runtime: Database

    def task(self, workspace, text, *, status="done", age=0, seconds_left=None):
        with self.runtime.writing() as tx:
            task = ledger.add(tx, Ticket(subject=text, body=text), workspace, SETUP, status)
            now = tx.now()
            tx.execute(
                "update tasks set created_at = ?, deadline = ?, finished_at = ? where id = ?",
                *(now - age, seconds_left and now + seconds_left, now if status == "done" else None, task.id),
            )
        return task

    def subjects(self):
        with self.runtime.reading() as tx:
            return {row["subject"] for row in tx.all("select subject from tasks")}

    def purge(self, *arguments, status=0):
        command = ["purge", "--config", str(self.firm.folder), *arguments]
        done = CliRunner().invoke(main, command, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    def holds(self, text):
        """The files that do. Another process reads them: closing one here would drop SQLite's locks."""
        command = [sys.executable, "-S", "-c", FIND, self.firm.folder / ".inbounds", text]
        return subprocess.check_output(command, text=True).split()


def deploy(folder, storage=None):
    firm = make_firm(folder, storage=storage)
    with open_store(firm.config.storage) as store, ledger.open_ledger(firm.config.storage) as runtime:
        yield Deployment(firm, World(store), runtime)


@pytest.fixture
def either(tmp_path, storage):
    yield from deploy(tmp_path, storage)


@pytest.fixture
def on_sqlite(tmp_path):
    yield from deploy(tmp_path)


def test_a_real_run_leaves_no_text_in_any_file_once_purged(on_sqlite, tmp_path):
    for workspace, job in (("acme", "J-1"), ("globex", "J-9")):
        (tmp_path / "ticket.txt").write_text(f"Export {job} failed, says {workspace}-customer.")
        packet = command_json(tmp_path, "run", tmp_path / "ticket.txt", "--workspace", workspace)
        assert packet["evidence"]
    on_sqlite.world.open("globex", "globex-label")
    gone = ("globex-customer", "GLOBEX_ONLY_CODE", '"J-9', "globex-label")
    assert all(on_sqlite.holds(text) for text in gone)
    (tmp_path / "head.json").write_text(json.dumps(command_json(tmp_path, "audit", "checkpoint")))

    assert "Removed 1 task " in on_sqlite.purge("--workspace", "globex", "--yes").stdout

    assert [on_sqlite.holds(text) for text in gone] == [[]] * len(gone)
    assert on_sqlite.holds("acme-customer")
    assert command_json(tmp_path, "audit", "verify", "--checkpoint", tmp_path / "head.json")["erased"] > 0


@pytest.mark.parametrize("was_synced", [True, False])
def test_private_pages_stay_out_until_their_table_is_removed_and_added_again(tmp_path, was_synced):
    def sync():
        said = invoke("docs", "sync", "--config", config).stderr
        found = invoke("docs", "search", "zeppelin", "--workspace", "umbrella", "--config", config).stdout
        return "umbrella was purged" in said, "deal.md" in found

    (tmp_path / "deals").mkdir()
    (tmp_path / "deals/deal.md").write_text("# Deal\n\nA zeppelin for each seat.")
    table = '[[docs]]\nkind = "folder"\npath = "deals"\nworkspace = "umbrella"\n'
    make_firm(tmp_path, extra=table)
    whole = (config := tmp_path / "inbounds.toml").read_text()
    if not was_synced:
        shutil.rmtree(tmp_path / ".inbounds")
    invoke("purge", "--workspace", "umbrella", "--yes", "--config", config)
    assert sync() == sync() == (True, False)
    config.write_text(whole.replace(table, ""))
    assert sync() == (False, False)
    config.write_text(whole)
    assert sync() == (False, True)


def test_stray_copies_go_with_a_rewrite_and_without_one_the_purge_fails(on_sqlite):
    on_sqlite.task("globex", "kept words")
    on_sqlite.world.open("acme")
    # SQLite leaves such copies when it moves rows between pages, but not at will. These are in free pages.
    with on_sqlite.runtime.writing() as tx:
        tx.all("pragma secure_delete = off")
        tx.execute("create table moved as select ? as text", "stray words " * 20_000)
        tx.execute("drop table moved")
    assert "Old copies" in on_sqlite.purge("--workspace", "acme", "--yes", "--no-vacuum", status=1).stderr
    assert on_sqlite.holds("stray words")
    assert on_sqlite.purge("--workspace", "acme", "--yes").stderr == ""
    assert (on_sqlite.holds("stray words"), on_sqlite.holds("kept words")) == ([], ["runtime.db"])


def test_a_reader_that_keeps_old_pages_is_reported(on_sqlite, tmp_path, monkeypatch):
    on_sqlite.task("acme", "old words")
    monkeypatch.setattr(sqlite, "READERS_WAIT", 0.2)
    with closing(sqlite3.connect(tmp_path / ".inbounds/runtime.db")) as backup:
        backup.execute("begin").execute("select * from tasks").fetchall()
        assert "runtime.db-wal" in on_sqlite.purge("--workspace", "acme", "--yes", status=1).stderr
    on_sqlite.purge("--workspace", "acme", "--yes")
    assert on_sqlite.holds("old words") == []


def test_age_and_workspace_choose_together(either):
    for workspace in ("acme", "globex"):
        either.task(workspace, f"old {workspace}", age=31 * DAY)
        either.task(workspace, f"new {workspace}", age=29 * DAY)
    either.task(None, "old unassigned", status="unassigned", age=31 * DAY)
    either.world.call(either.world.open())
    either.purge("--older-than", "30", "--workspace", "acme", "--yes", status=1)  # for the unassigned one
    assert either.subjects() == {"new acme", "old globex", "new globex", "old unassigned"}
    either.purge("--older-than", "30d", "--yes")
    assert either.subjects() == {"new acme", "new globex"}
    assert "J-1" in str(either.world.rows())
    report = json.loads(either.purge("--older-than", "0", "--yes", "--json").stdout)
    assert (report["runtime"]["tasks"], report["server"]) == (2, {"audit_rows": 3, "grants": 1})
    assert either.firm.rows("select * from tickets", store="runtime") == []
    assert either.world.problems() == []


def test_unfinished_tasks_go_but_one_that_is_running_is_left_and_reported(either, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    either.task("acme", "running", status="running", seconds_left=3600)
    either.task("acme", "done")
    either.task("acme", "queued", status="queued")
    crashed = either.task("acme", "crashed", status="running", seconds_left=-1)
    assert "3 tasks (2 unfinished)" in either.purge("--workspace", "acme", status=1).stderr
    done = either.purge("--workspace", "acme", "--yes", "--json", status=1)
    assert json.loads(done.stdout)["runtime"] == {"tasks": 3, "unfinished": 2, "left_running": 1}
    assert either.subjects() == {"running"}
    with pytest.raises(ledger.Superseded), either.runtime.writing() as tx:
        ledger.append(tx, crashed, 0, [], replay(crashed, Ticket(body=""), []))
    assert either.task("acme", "next").number > crashed.number


def test_a_task_claimed_during_the_purge_is_left(on_sqlite):
    def claim(task_id):
        with on_sqlite.runtime.writing() as tx:
            ledger.claim(tx, task_id)

    on_sqlite.task("acme", "queued", status="queued")
    assert retention.purge(on_sqlite.runtime, claim, PurgeRequest(workspace="acme")) == retention.Deleted(
        0, 0, 1
    )


def test_a_tasks_sandbox_files_go_with_it(on_sqlite, tmp_path):
    work = WorkFolders(on_sqlite.runtime, 2**20)
    for workspace in ("acme", "globex"):
        (tmp_path / "help/exports.md").write_text(f"{workspace}-artifact")
        work.save(on_sqlite.task(workspace, "x").id, tmp_path / "help", tmp_path / "skill")
    on_sqlite.purge("--workspace", "acme", "--yes")
    assert (on_sqlite.holds("acme-artifact"), on_sqlite.holds("globex-artifact")) == ([], ["runtime.db"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["--workspace", "acme"],
        ["--yes"],
        ["--yes", "--workspace", ""],
        ["--yes", "--older-than", ""],
        ["--yes", "--older-than", "-1"],
        ["--yes", "--older-than", "6m"],
    ],
    ids=" ".join,
)
def test_nothing_goes_without_consent_and_a_clear_choice(on_sqlite, arguments):
    on_sqlite.task("acme", "kept", age=DAY)
    on_sqlite.world.open()
    rows = on_sqlite.world.rows()
    on_sqlite.purge(*arguments, status=1 if "--workspace" in arguments else 2)
    assert (on_sqlite.subjects(), on_sqlite.world.rows()) == ({"kept"}, rows)


def test_a_remote_server_that_cannot_be_purged_is_named(on_sqlite, tmp_path):
    on_sqlite.task("acme", "x")
    on_sqlite.world.open()
    with on_sqlite.firm.serving() as server:
        key = on_sqlite.firm.key("operator", "acme")[1]
        (tmp_path / "inbounds.toml").write_text(f'[server]\nurl = "{server.url}"')
        purge = ("purge", "--workspace", "acme", "--yes", "--json", "--config", tmp_path)
        done = invoke(*purge, env={"INBOUNDS_OPERATOR_KEY": key}, status=1)
    assert "The server still holds" in done.stderr and "every workspace" in done.stderr
    assert (json.loads(done.stdout)["server"], on_sqlite.subjects()) == (None, set())
    assert on_sqlite.world.rows()[0]["ticket"] == "T-1"


@pytest.mark.anyio
async def test_one_command_purges_both_sides_and_a_seats_task_does_not_come_back(on_sqlite, tmp_path):
    world, key = on_sqlite.world, on_sqlite.firm.key("operator", "*", name="dana")[1]
    seat_key = on_sqlite.firm.key("seat", name="dana")[1]
    with on_sqlite.firm.serving() as server:
        (remote := tmp_path / "remote.toml").write_text(f'[server]\nurl = "{server.url}"')
        async with OperatorApi(server.url, key) as api, mcp_client(server.url, seat_key) as seat:
            for workspace in ("acme", "globex"):
                terms = {"workspace": workspace, "ticket": "1", "ticket_text": f"{workspace}-words"}
                grant = await api.open_grant(GrantRequest(seat="dana", **terms))
                await call(seat, "read_job_status", job_id="J-404", ticket_code=grant.ticket_code)
            await SeatInbox(on_sqlite.runtime).collect(api)
            fetched = await api.seat_work(0)
            assert {name.partition(".")[0] for name in on_sqlite.holds("acme-words")} == {"server", "runtime"}

            invoke(
                "purge",
                "--workspace",
                "acme",
                "--yes",
                "--config",
                remote,
                env={"INBOUNDS_OPERATOR_KEY": key},
            )

            api.seat_work = AsyncMock(return_value=fetched)  # as a desk that had fetched it just before
            await SeatInbox(on_sqlite.runtime).collect(api)
    assert on_sqlite.holds("acme-words") == [] and on_sqlite.holds("globex-words")
    assert on_sqlite.firm.rows("select workspace from tasks", store="runtime") == [{"workspace": "globex"}]
    assert world.problems() == []


def test_an_unassigned_ticket_that_may_be_the_workspaces_is_named(on_sqlite):
    with on_sqlite.runtime.writing() as tx:
        for candidates in (["acme", "globex"], ["globex", "initech"], []):
            ledger.add(tx, Ticket(body="words"), None, SETUP, "unassigned", candidates)
    said = on_sqlite.purge("--workspace", "acme", "--yes", status=1).stderr
    assert "may be acme's: T-1, T-3." in said and "T-2" not in said
    assert "`inbounds resume T-1 --workspace W`, and purge again" in said


def test_the_files_that_a_move_to_postgresql_left_are_named(tmp_path, postgres_url):
    firm = make_firm(tmp_path)
    firm.key("workspace", "acme")
    with (tmp_path / "inbounds.toml").open("a") as config:
        config.write(f'\n[storage]\nurl = "{postgres_url}"\n')
    invoke("storage", "copy", "--config", tmp_path)
    purge = ("purge", "--workspace", "acme", "--yes", "--config", tmp_path)
    assert "server.db holds an older copy" in invoke(*purge, status=1).stderr
    shutil.rmtree(tmp_path / ".inbounds")
    invoke(*purge)


def test_retention_deletes_what_is_too_old_on_both_sides_and_writes_nothing_otherwise(either):
    either.task("acme", "old", age=31 * DAY)
    either.task("acme", "new", age=29 * DAY)
    either.world.open(ticket_text="old words")
    either.world.sql("update grants set opened_at = opened_at - ?", 31 * DAY)
    for _ in range(2):
        apply_retention(either.firm.config, 30)
    assert either.subjects() == {"new"} and either.firm.rows("select ticket_text from grants") == [
        {"ticket_text": None}
    ]
    assert [row["who"] for row in either.world.rows() if row["event"] == "purge"] == ["retention"]


@pytest.mark.parametrize("command", ["serve", "desk", "worker"])
def test_a_running_process_applies_retention_by_itself(on_sqlite, tmp_path, command):
    on_sqlite.task("acme", "old", age=31 * DAY)
    on_sqlite.task("acme", "new")
    with (tmp_path / "inbounds.toml").open("a") as config:
        config.write("\n[retention]\ndays = 30\n")
    give_up_at = time.monotonic() + 60
    with subprocess.Popen([*COMMAND, command, "--http", "127.0.0.1:0"], cwd=tmp_path) as process:
        while "old" in on_sqlite.subjects() and time.monotonic() < give_up_at:
            time.sleep(0.05)
        process.kill()
    assert on_sqlite.subjects() == {"new"}


def test_a_workspace_that_is_not_known_is_named_and_a_purged_one_is_still_known(either):
    either.task("acme", "kept")
    refused = either.purge("--workspace", "Acme", "--yes", status=1).stderr
    assert "No such workspace is known" in refused and "Did you mean acme?" in refused
    assert (either.subjects(), either.world.rows()) == ({"kept"}, [])
    for _ in range(2):
        either.purge("--workspace", "acme", "--yes")


@pytest.mark.guarantee("G9")
def test_arguments_that_an_older_version_kept_with_no_workspace_go_too(on_sqlite):
    world = on_sqlite.world
    world.call(world.open("globex"), "J-theirs")
    world.call(world.open("acme"))
    world.call(None)
    *rows, refusal = world.rows()
    old = list(rechained([*rows, refusal | {"arguments": '"stray words"'}]))[-1]
    changed = (old[name] for name in ("arguments", "content_digest", "hash", "seq"))
    world.sql("update audit set arguments = ?, content_digest = ?, hash = ? where seq = ?", *changed)
    assert on_sqlite.holds("stray words") and world.problems() == []
    on_sqlite.purge("--workspace", "acme", "--yes")
    assert on_sqlite.holds("stray words") == [] and on_sqlite.holds("J-theirs") and world.problems() == []


def test_a_live_grant_whose_evidence_goes_is_closed(either):
    world = either.world
    holders = [world.open(workspace, drafts=True, ticket_text="words") for workspace in ("acme", "globex")]
    assert [world.call(holder) for holder in holders] == ["ok", "ok"]
    assert json.loads(either.purge("--workspace", "acme", "--yes", "--json").stdout)["kept_calls"] == 1
    assert either.firm.rows("select workspace from kept_calls") == [{"workspace": "globex"}]
    assert either.firm.rows("select workspace from grants where ticket_text != ''") == [
        {"workspace": "globex"}
    ]
    assert [world.call(holder) for holder in holders] == ["GRANT_CLOSED", "ok"]
