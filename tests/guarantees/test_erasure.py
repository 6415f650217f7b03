"""Words are planted wherever a customer's can be kept. After a purge, no byte of the stores' files holds them."""

import ast
import re
import subprocess
import sys

import pytest

from inbounds.api import ScriptedModel, call
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import threads
from inbounds_common.contract.grants import PurgeRequest
from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage
from inbounds_server.core.store import open_store
from inbounds_server.purge import purge_server
from tests.desk.web.support import REPLY, drafting, running_desk
from tests.server.audit.logs import ADMIN, World
from tests.support.cli import invoke
from tests.support.firm import make_firm
from tests.support.needs import ROOT, module
from tests.support.skill_files import add_skill

PLACES = (
    "ticket",
    "query",
    "reply",
    "edit",
    "hint",
    "note",
    "misfiled",
    "pasted",
    "kept",
    "skill",
    "page",
    "vector",
)
PRIVATE_DOCS = '[[docs]]\nkind = "folder"\npath = "{0}"\nworkspace = "{0}"\n'
# Another process reads the files: closing one here would drop SQLite's locks.
FIND = """
import pathlib, sys
everything = b"".join(file.read_bytes() for file in pathlib.Path(sys.argv[1]).rglob("*") if file.is_file())
print(*(word for word in sys.argv[2:] if word.encode() in everything))
"""


POSTGRES_FILES = """select pg_read_binary_file(folder || name, 0, 100000000, true)
    from (select 'base/' || oid || '/' as folder from pg_database where datname = current_database()) as ours,
    pg_ls_dir(folder) as name"""


def words_of(workspace):
    """Each is one lower-case word that no stemmer shortens, so that the search indexes hold it whole too."""
    return {place: f"{workspace}{place}zq" for place in PLACES}


def plant(desk, workspace):
    words, storage = words_of(workspace), desk.firm.config.storage
    asking = ScriptedModel(
        [call("search_docs", query=words["query"]), call("hand_off", reason="needs_person")]
    )
    desk.run(Ticket(subject=words["ticket"], body=f"J-1 failed. {words['ticket']}"), workspace, asking)
    drafted = desk.run("J-1 failed.", workspace, drafting() if workspace == "acme" else asking)
    misfiled = desk.run(words["misfiled"], "initech", asking)
    with desk.person(f"of {workspace}", workspace) as person:
        person.get(f"/?q={words['ticket']}").raise_for_status()
        person.judge(drafted, "rejected", reply=REPLY, reason=words["reply"])
    with desk.desk.db.writing() as tx:
        task = desk.task(drafted)
        tx.insert(
            "desk_edits",
            {"task_id": task.id, "person": "ann", "reply": words["edit"], "page": "", "seen": 0},
        )
        tx.insert("outbox", {"task_id": task.id, "state": "failed", "problem": words["note"]})
        later = [
            threads.again(tx, task, desk.desk.setup, by="ann", hint=words["hint"]),
            threads.again(tx, desk.task(misfiled), desk.desk.setup, by="ann", workspace=workspace),
        ]
    for task in later:
        desk.finished(task.name)
    with open_store(storage) as db:
        world = World(db)
        world.call(world.open(workspace, drafts=True, ticket_text=words["pasted"]), words["kept"])
        add_skill(db, f"of-{workspace}", words["skill"], owner=workspace)
    with open_database(storage, "docs") as db, db.writing() as tx:  # a real one would need a model
        [shelf, *_] = tx.all(
            "select shelf from pages join shelves on id = shelf where workspace = ?", workspace
        )
        tx.insert("vectors", {**shelf, "digest": "", "vector": words["vector"].encode()})


def found_in(storage, words):
    """Those of the words that the real files hold."""
    if not storage.url:
        command = [sys.executable, "-S", "-c", FIND, storage.path, *words]
        return subprocess.check_output(command, text=True).split()
    with module("psycopg").connect(storage.url, autocommit=True) as db:
        db.execute("analyze")  # as the database does by itself in time, which copies sample values
        db.execute("checkpoint")
        everything = b"".join(content or b"" for (content,) in db.execute(POSTGRES_FILES))
    return [word for word in words if word.encode() in everything]


@pytest.mark.skipif(sys.platform == "win32", reason="an open store cannot be read there")
def test_a_purged_workspace_leaves_no_byte_in_any_store(tmp_path, storage):
    workspaces = ("acme", "umbrella")
    for workspace in workspaces:
        (tmp_path / workspace).mkdir()
        (tmp_path / workspace / "contract.md").write_text(f"# Contract\n\n{words_of(workspace)['page']}")
    firm = make_firm(tmp_path, storage=storage, extra="".join(map(PRIVATE_DOCS.format, workspaces)))
    theirs, others = (list(words_of(workspace).values()) for workspace in workspaces)

    with running_desk(firm) as desk:
        for workspace in workspaces:
            plant(desk, workspace)
        assert found_in(storage, theirs) == theirs
        invoke("purge", "--workspace", "acme", "--yes", "--config", tmp_path)
        invoke("docs", "sync", "--config", tmp_path)
        assert found_in(storage, theirs + others) == others
        assert len(firm.rows("select 1 from grants where workspace = 'initech' and ticket is not null")) == 1
    invoke("audit", "verify", "--config", tmp_path)


def test_a_transaction_that_still_sees_the_old_rows_fails_the_purge(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setattr("inbounds_common.database.postgres.READERS_WAIT", 0)
    firm = make_firm(tmp_path, storage=Storage(url=postgres_url))
    firm.key("workspace", "acme")
    with open_store(firm.config.storage) as db, db.reading() as tx:
        tx.all("select 1")
        refused = invoke("purge", "--workspace", "acme", "--yes", "--config", tmp_path, status=1)
    assert "A long transaction keeps old rows" in refused.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="an open store cannot be read there")
def test_a_purge_by_age_takes_the_old_message_out_of_the_threads_next_task(tmp_path):
    firm, words = make_firm(tmp_path), ["firstzq", "quotedzq", "secondzq"]
    with running_desk(firm) as desk:
        desk.run(Ticket(subject="Export", body="J-1 failed. firstzq", reference="4711"), "acme", drafting())
        follow_up = Ticket(
            subject="Re: Export", body="J-1 again. secondzq", history="quotedzq", reference="4711"
        )
        name = desk.run(follow_up, "acme", drafting())
        with desk.person("ann", "acme") as person:
            person.get("/?q=quotedzq").raise_for_status()
        assert "firstzq" in invoke("trace", name, "--config", tmp_path).stdout
        with desk.desk.db.writing() as tx:
            tx.execute("update tasks set created_at = 0 where number = 1")
        assert found_in(firm.config.storage, words) == words
        invoke("purge", "--older-than", "30", "--yes", "--config", tmp_path)
        assert found_in(firm.config.storage, words) == ["secondzq"]
        with desk.person("bob", "acme") as person:
            assert "secondzq" in person.get("/?q=secondzq").text + person.get(f"/tasks/{name}").text
    for command in (["show", name], ["trace", name], ["audit", "verify"]):
        invoke(*command, "--config", tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="an open store cannot be read there")
@pytest.mark.parametrize("workspace", ["acme", "globex"], ids=["run again", "moved"])
def test_a_purge_by_age_takes_a_later_rerun_of_the_old_message(tmp_path, workspace):
    firm, words = make_firm(tmp_path), ["firstzq", "otherzq"]
    with running_desk(firm) as desk:
        name = desk.run("The export firstzq is slow.", "acme")
        desk.run("The export otherzq is slow.", "acme")
        for _ in range(2):
            with desk.desk.db.writing() as tx:
                name = threads.again(tx, desk.task(name), desk.desk.setup, by="ann", workspace=workspace).name
            desk.finished(name)
        with desk.desk.db.writing() as tx:
            tx.execute("update tasks set created_at = 0 where number = 1")
        [first] = firm.rows("select id from tasks where number = 1", store="runtime")
        # Only its task was made old, and not the server's rows about it.
        purge_server(firm.config, ADMIN, PurgeRequest(grant=first["id"]))
        assert found_in(firm.config.storage, words) == words
        assert (
            "Removed 3 tasks" in invoke("purge", "--older-than", "30", "--yes", "--config", tmp_path).stdout
        )
        assert found_in(firm.config.storage, words) == ["otherzq"]
    invoke("audit", "verify", "--config", tmp_path)


# The tables that do not go with a task's row. Before you add one, make sure that purge reaches it, and plant a word.
PURGED_BY_NAME = {
    "tasks",
    "audit",
    "audit_waiting",
    "grants",
    "kept_calls",
    "sandbox_approvals",
    "sandbox_work",
}
PURGED_BY_NAME |= {"skill_versions", "skill_defaults", "skill_files"}
PURGED_BY_NAME |= {"shelves", "pages", "passages", "postings", "vectors"}
NO_CUSTOMERS_TEXT = {
    "migrations",
    "keys",
    "leavers",
    "purges",
    "purged_workspaces",
    "trail",
    "trail_origin",
    "turns",
    "pauses",
    "inbox",
    "polls",
    "passed_over",
    "desk_logins",
}
NO_CUSTOMERS_TEXT |= {"sandbox_environments", "sandbox_denials"}


def test_every_table_goes_with_its_task_or_is_accounted_for():
    made = {}
    for path in ROOT.glob("*/inbounds*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            sql = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
            if table := re.match(r"create table (?:if not exists )?(\w+)", sql):
                made[table[1]] = re.findall(r"references (\w+) \(\w+\) on delete cascade", sql)
            elif table := re.match(r"drop table (\w+)$", sql):
                made[f"dropped {table[1]}"] = []

    def goes_with_its_task(table):
        return any(parent == "tasks" or goes_with_its_task(parent) for parent in made[table])

    live = {table for table in made if " " not in table and f"dropped {table}" not in made}
    loose = {table for table in live if not goes_with_its_task(table)}
    assert {"tickets", "desk_terms"} <= live - loose
    assert loose - PURGED_BY_NAME - NO_CUSTOMERS_TEXT - {"holders"} == set()  # an old one
