"""The audit log knows every reader of the runtime's store, and vouches for its packets."""

import asyncio
import shutil

import pytest

from inbounds.api import open_runtime
from inbounds_client.runtime.task import end_without_running
from inbounds_client.settings import Profile
from inbounds_client.state import ledger, trail
from inbounds_client.state.handoffs import Handoff, Reason
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import threads
from inbounds_common.database.stores import open_database
from tests.desk.web.support import REPLY, running_desk
from tests.support.cli import invoke, invoke_json
from tests.support.firm import make_firm
from tests.support.needs import ROOT

SETUP = Setup("playbook", "triage", Profile())


@pytest.fixture
def firm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ticket.txt").write_text("Export J-1 failed.")
    made = make_firm(tmp_path)
    invoke("run", "ticket.txt", "--workspace", "acme")
    return made


def readers(workspace):
    found = invoke_json("audit", "reads", "--workspace", workspace, "--config", "inbounds.toml")
    return [
        (read["event"], read["who"])
        for read in found
        if read["event"] not in ("call.settle", "skill.read", "audit.read")
    ]


def edit(firm, sql):
    with open_database(firm.config.storage, "runtime") as db, db.writing() as tx:
        assert tx.execute(sql)


def test_each_command_that_shows_a_workspaces_data_leaves_a_row(firm):
    commands = {
        "show T-1": "command.show",
        "trace T-1": "command.trace",
        "tasks": "command.tasks",
        "resume T-1": "task.read",
        "report": "command.report",
        "desk export --workspace acme": "command.desk_export",
        "desk cases cases --workspace acme": "command.desk_cases",
        "docs search export --workspace acme": "command.docs_search",
        "backup saved.zip": "command.backup",
    }
    assert readers("acme") == []
    for command in commands:
        invoke(*command.split())
    assert {event for event, _ in readers("acme")} == set(commands.values())
    assert all(who.startswith("local") for _, who in readers("acme"))
    assert [event for event, _ in readers("globex")] == ["command.report", "command.backup"]


def test_a_program_that_fetches_a_packet_leaves_a_row(firm):
    async def fetch():
        async with open_runtime() as runtime:
            await runtime.packet("T-1")

    asyncio.run(fetch())
    assert firm.rows("select workspace from audit where event = 'task.read'") == [{"workspace": "acme"}]


def test_a_ticket_that_was_read_before_it_was_assigned_or_moved_is_attributed_afterwards(firm):
    with ledger.open_ledger(firm.config.storage) as db:
        with db.writing() as tx:
            task = ledger.add(tx, Ticket(body="Help"), None, SETUP, "unassigned")
        invoke("tasks", "--status", "unassigned")
        invoke("show", "T-1")
        assert readers("globex") == readers("initech") == []
        with db.writing() as tx:
            threads.assign(tx, task, "globex")
            threads.again(tx, ledger.find(tx, "T-1"), SETUP, by="ann", workspace="initech")
    assert [event for event, _ in readers("globex")] == ["command.tasks"]
    assert [read["event"] for read in invoke_json("audit", "reads", "--workspace", "initech")] == [
        "command.show"
    ]


def test_a_read_while_the_server_is_down_reaches_the_log_later_under_the_readers_name(firm, tmp_path):
    remote, env = (
        tmp_path / "remote.toml",
        {"INBOUNDS_OPERATOR_KEY": firm.key("operator", "acme", name="desk")[1]},
    )
    with firm.serving() as server:
        remote.write_text(f'[server]\nurl = "{server.url}"')
    invoke("show", "T-1", "--config", remote, env=env)
    with firm.serving() as server:
        remote.write_text(f'[server]\nurl = "{server.url}"')
        invoke("trace", "T-1", "--config", remote, env=env)
    rows = firm.rows("select event, who from audit where event like 'command.%' order by seq")
    assert [row["event"] for row in rows] == ["command.show", "command.trace"]
    assert all(row["who"].startswith("local") and row["who"].endswith(" via desk") for row in rows)


@pytest.mark.guarantee("G9")
@pytest.mark.parametrize("change", ["replace(packet, 'editor', 'owner')", "'not a packet'"])
def test_an_edited_packet_fails_verification_here_and_against_an_export(firm, tmp_path, change):
    (tmp_path / "log.jsonl").write_text(invoke("audit", "export").stdout)
    for more in ([], ["--file", "log.jsonl", "--config", "."]):
        invoke("audit", "verify", *more)
    edit(firm, f"update packets set packet = {change}")
    for more in ([], ["--file", "log.jsonl", "--config", "."]):
        assert "T-1: its packet was changed" in invoke("audit", "verify", *more, status=1).stdout


@pytest.mark.guarantee("G9")
@pytest.mark.parametrize("table", ["packets", "desk_verdicts", "tasks"])
def test_what_was_deleted_fails_verification_unless_a_purge_did_it(firm, table):
    with running_desk(firm) as desk, desk.person("ann", "acme") as person:
        person.judge("T-1", "rejected", reply=REPLY, reason="Too curt.")
    invoke("audit", "verify")
    edit(firm, f"delete from {table}")
    assert "was deleted, and no purge covers it" in invoke("audit", "verify", status=1).stdout
    invoke("purge", "--workspace", "acme", "--yes")
    invoke("audit", "verify", status=int(table == "tasks"))


def test_a_restore_of_the_runtime_alone_excuses_only_what_came_after_its_backup(firm, tmp_path):
    shutil.copytree(".inbounds", "far", ignore=shutil.ignore_patterns("server.*", "docs.*"))
    (tmp_path / "far.toml").write_text('[storage]\npath = "far"')
    invoke("backup", "saved.zip", "--config", "far.toml")
    invoke("again", "T-1")
    invoke("restore", "saved.zip")
    invoke("audit", "verify")
    edit(firm, "delete from packets")
    assert "T-1: its packet was deleted" in invoke("audit", "verify", status=1).stdout


def test_another_runtimes_packets_are_not_missed_here(firm, tmp_path):
    env = {"INBOUNDS_OPERATOR_KEY": firm.key("operator", "acme", name="desk")[1]}
    with firm.serving() as server:
        (tmp_path / "far.toml").write_text(f'[server]\nurl = "{server.url}"\n[storage]\npath = "far"')
        invoke("run", "ticket.txt", "--workspace", "acme", "--config", "far.toml", env=env)
    assert len(firm.rows("select 1 from audit where event = 'task.packet'")) == 2
    invoke("audit", "verify")


def test_a_second_digest_does_not_replace_the_first(firm):
    edit(firm, "update packets set packet = replace(packet, 'editor', 'owner')")
    with ledger.open_ledger(firm.config.storage) as db, db.writing() as tx:
        trail.note(tx, *trail.packet_acts(tx))
    invoke("audit", "checkpoint")
    assert len(firm.rows("select 1 from audit where event = 'task.packet'")) == 2
    invoke("audit", "verify", status=1)


def test_a_packet_passes_while_its_digest_waits_and_fails_if_it_has_none(firm):
    with ledger.open_ledger(firm.config.storage) as db, db.writing() as tx:
        end_without_running(
            tx, ledger.add(tx, Ticket(body="Help"), "acme", SETUP, "queued"), Handoff(reason=Reason.DEADLINE)
        )
    invoke("audit", "verify")
    edit(firm, "delete from trail")
    assert invoke_json("audit", "verify", status=1)["changed"] == [
        "T-2: its packet was never recorded in this log."
    ]


@pytest.mark.guarantee("G9")
def test_the_desk_records_sign_ins_and_queue_pages_by_workspace_and_vouches_for_verdicts(firm):
    with running_desk(firm) as desk, desk.person("ann", "acme") as person:
        person.get("/").raise_for_status()
        person.judge("T-1", "rejected", reply=REPLY, reason="Too curt.")
    assert {("desk.sign_in", "ann"), ("desk.list", "ann")} <= set(readers("acme")) and readers("globex") == []
    assert len(firm.rows("select 1 from audit where event = 'task.verdict'")) == 1
    invoke("audit", "verify")
    edit(firm, "update desk_verdicts set verdict = 'accepted'")
    assert "T-1: its verdict was changed" in invoke("audit", "verify", status=1).stdout


def test_only_the_listed_commands_open_the_ledger_without_recording_a_read():
    commands = (ROOT / "cli/inbounds/commands").glob("*.py")
    # `notes` shows no ticket's text, and the others get their packets from `Runtime`, which records them.
    assert {path.stem for path in commands if b"open_ledger" in path.read_bytes()} <= {"notes", "run"}
