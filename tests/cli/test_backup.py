import shutil
import threading
import zipfile

import pytest

from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import threads
from inbounds_server.core import keys
from inbounds_server.core.store import open_store
from tests.server.audit.logs import World
from tests.support.cli import invoke, invoke_json
from tests.support.firm import make_firm


@pytest.fixture
def firm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_firm(tmp_path)


def add_task(firm, workspace, status="done"):
    with ledger.open_ledger(firm.config.storage) as db, db.writing() as tx:
        return ledger.add(
            tx, Ticket(subject="Help", body="Help"), workspace, Setup("playbook", "triage", Profile()), status
        ).name


def repacked(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))


@pytest.mark.guarantee("G9")
def test_a_backup_taken_amid_calls_is_whole_and_verifies_against_its_checkpoint(firm, tmp_path):
    with open_store(firm.config.storage) as db:
        world, stop = World(db), threading.Event()
        host = world.workspace_host(attempts=10**6)
        world.call(host)
        caller = threading.Thread(target=lambda: [world.call(host) for _ in iter(stop.is_set, True)])
        caller.start()
        try:
            saved = invoke_json("backup", ".")
        finally:
            stop.set()
            caller.join()
        assert "is in use" in invoke("restore", saved["file"], status=1).stderr
        assert world.call(host) == "ok"
    assert (tmp_path / saved["file"]).stat().st_mode & 0o077 == 0
    shutil.rmtree(".inbounds")
    assert "Keys turned off: 1" in invoke("restore", saved["file"]).stderr
    zipfile.Path(saved["file"]).root.extract("checkpoint.json")
    verdict = invoke_json("audit", "verify", "--checkpoint", "checkpoint.json")
    assert verdict["vouched_for"] == saved["checkpoint"]["seq"] >= 4
    admitted = firm.rows("select count(*) as used from audit where decision = 'admitted'")
    assert firm.rows("select used from grants") == admitted
    assert "editor role" in invoke("docs", "search", "EXPORT_ROLE_REQUIRED", "--workspace", "acme").stdout


@pytest.mark.parametrize("old_store", ["kept", "lost", "damaged", "made afresh"])
def test_no_task_number_is_given_out_twice_and_unfinished_tasks_say_why_they_ended(firm, tmp_path, old_store):
    add_task(firm, "acme", "queued")
    invoke("backup", "saved.zip")
    given = {"T-1", add_task(firm, "acme"), add_task(firm, "acme")}
    if old_store == "damaged":
        (tmp_path / ".inbounds/runtime.db").write_text("damaged " * 1000)
    elif old_store != "kept":
        shutil.rmtree(".inbounds")
    if old_store == "made afresh":
        add_task(firm, "initech")
    for _ in range(2):
        done = invoke_json("restore", "saved.zip")
        assert add_task(firm, "globex") == done["next_task"] not in given
        given.add(done["next_task"])
    assert ("T-4" in given) == (old_store == "kept")
    assert invoke_json("show", "T-1", status=None)["reason"] == "restored"


@pytest.mark.guarantee("G1", "G4")
def test_a_restore_gives_back_no_attempt_and_no_revoked_key(firm):
    with open_store(firm.config.storage) as db:
        world = World(db)
        holder, leaver, stayer = world.open(attempts=1), world.workspace_host(), world.workspace_host()
        invoke("backup", "saved.zip")
        assert world.call(holder) == "ok"
        world.revoke(leaver)
    done = invoke_json("restore", "saved.zip")
    with open_store(firm.config.storage) as db:
        world = World(db)
        assert [world.call(caller) for caller in (holder, leaver, stayer)] == [
            "GRANT_CLOSED",
            "GRANT_CLOSED",
            "ok",
        ]
        assert world.problems() == [] and done["keys_revoked_again"] == 1
    assert done["replaced"] in invoke("purge", "--workspace", "acme", "--yes", status=1).stderr


def test_a_damaged_or_edited_backup_changes_nothing(firm, tmp_path):
    firm.key("workspace", "acme")
    invoke("backup", "saved.zip")
    firm.key("workspace", "globex")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "saved.zip").read_bytes()[:2000])
    repacked("saved.zip", "edited.zip", lambda name, data: data.replace(b"key.create", b"key.revoke"))
    repacked("saved.zip", "torn.zip", lambda name, data: data[:8192])
    for name, why in [
        ("cut.zip", "damaged"),
        ("edited.zip", "was changed"),
        ("torn.zip", "damaged"),
        ("jobs.db", "is not a file"),
    ]:
        assert why in invoke("restore", name, status=1).stderr
    assert len(firm.rows("select * from keys")) == 2
    assert [path for path in (tmp_path / ".inbounds").iterdir() if path.is_dir()] == []


def test_a_log_that_fails_is_saved_and_reported_and_can_be_restored(firm):
    firm.key("workspace", "acme")
    with open_store(firm.config.storage) as db:
        World(db).sql("update audit set who = 'somebody'")
    assert "fails at row 1" in invoke("backup", "saved.zip", status=1).stderr
    invoke("restore", "saved.zip")


def test_it_overwrites_nothing_and_says_when_there_is_nothing_to_save(firm, tmp_path):
    assert "exists already" in invoke("backup", "jobs.db", status=1).stderr
    shutil.rmtree(".inbounds")
    assert "There is no store" in invoke("backup", "saved.zip", status=1).stderr
    (tmp_path / "inbounds.toml").write_text('[storage]\nurl = "${NEVER_READ}"')
    assert "pg_dump" in invoke("backup", "saved.zip", status=1).stderr
    assert not (tmp_path / ".inbounds").exists() and not (tmp_path / "saved.zip").exists()


@pytest.mark.guarantee("G1")
def test_when_nothing_knows_what_was_revoked_keys_stay_off_unless_asked_for(firm):
    def works():
        with open_store(firm.config.storage) as db, db.reading() as tx:
            return keys.identify(tx, token) is not None

    token = firm.key("workspace", "acme")[1]
    invoke("backup", "saved.zip")
    shutil.rmtree(".inbounds")
    for _ in range(2):
        assert invoke_json("restore", "saved.zip")["keys_turned_off"] == 1 and not works()
    invoke("restore", "saved.zip", "--keep-keys")
    assert works()
    invoke("key", "revoke", token)
    invoke("restore", "saved.zip", "--keep-keys")
    assert not works()


def test_a_key_that_was_rotated_after_the_backup_still_ends(firm):
    key_id = firm.key("workspace", "acme")[0]
    invoke("backup", "saved.zip")
    invoke("key", "rotate", key_id)
    invoke("restore", "saved.zip")
    assert invoke_json("key", "list")[0]["expires_at"]


@pytest.mark.parametrize("lost", [None, "server.db", "runtime.db"])
def test_a_restore_purges_again_what_was_purged_after_the_backup(firm, tmp_path, lost):
    def held():
        everything = b"".join(file.read_bytes() for file in (tmp_path / ".inbounds").glob("*.db*"))
        return [
            word for word in ("acme-words", "globex-words", "assigned-words") if word.encode() in everything
        ]

    for workspace in ("acme", "globex"):
        (tmp_path / "ticket.txt").write_text(f"J-1 failed. {workspace}-words")
        invoke("run", "ticket.txt", "--workspace", workspace, status=None)
        invoke("grant", "open", "--workspace", workspace, "--ticket", f"{workspace}-words")
    with ledger.open_ledger(firm.config.storage) as db:
        with db.writing() as tx:
            setup = Setup("playbook", "triage", Profile())
            later = ledger.add(tx, Ticket(body="assigned-words"), None, setup, "unassigned")
        invoke("backup", "saved.zip")
        with db.writing() as tx:
            threads.assign(tx, later, "acme")
    assert len(held()) == 3
    invoke("purge", "--workspace", "acme", "--yes")
    if lost:
        (tmp_path / ".inbounds" / lost).unlink()
    for _ in range(2):
        assert invoke_json("restore", "saved.zip")["purges_repeated"] == 1
        # Only the ledger knew whose the unassigned ticket became.
        assert held() == ["globex-words", *["assigned-words"] * (lost == "runtime.db")]
    assert [purge["workspace"] for purge in invoke_json("audit", "verify")["recent_purges"]] == ["acme"]


def test_a_target_that_is_no_zip_is_a_folder_made_if_missing(firm, tmp_path):
    for _ in range(2):
        invoke("backup", "far/nightly/")
    assert [path.suffix for path in (tmp_path / "far/nightly").iterdir()] == [".zip"] * 2
