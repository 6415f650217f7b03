"""Words are planted wherever a customer's can be kept. After a purge, no byte of the data folder holds them."""

import subprocess
import sys

import pytest

from inbounds.api import ScriptedModel, call
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import threads
from inbounds_common.database import open_database
from inbounds_server.core.store import open_store
from tests.desk.web.support import REPLY, drafting, running_desk
from tests.server.audit.logs import World
from tests.support.cli import invoke
from tests.support.firm import make_firm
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
            {"task_id": task.id, "person": "ann", "reply": words["edit"], "reason": "", "seen": 0},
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


@pytest.mark.skipif(sys.platform == "win32", reason="an open store cannot be read there")
def test_a_purged_workspace_leaves_no_byte_in_any_store(tmp_path):
    workspaces = ("acme", "umbrella")
    for workspace in workspaces:
        (tmp_path / workspace).mkdir()
        (tmp_path / workspace / "contract.md").write_text(f"# Contract\n\n{words_of(workspace)['page']}")
    firm = make_firm(tmp_path, extra="".join(map(PRIVATE_DOCS.format, workspaces)))

    def found(workspace):
        command = [sys.executable, "-S", "-c", FIND, tmp_path / ".inbounds", *words_of(workspace).values()]
        return subprocess.check_output(command, text=True).split()

    with running_desk(firm) as desk:
        for workspace in workspaces:
            plant(desk, workspace)
        assert found("acme") == list(words_of("acme").values())
        invoke("purge", "--workspace", "acme", "--yes", "--config", tmp_path)
        assert found("acme") == []
        assert len(firm.rows("select 1 from grants where workspace = 'initech' and ticket is not null")) == 1
        assert found("umbrella") == list(words_of("umbrella").values())
    invoke("audit", "verify", "--config", tmp_path)
