import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from inbounds_common.contract.skills import SkillError
from inbounds_server.core.store import open_store
from inbounds_server.skills import registry
from inbounds_server.skills.registry import prepare_registry, purge_workspace
from tests.support.skill_files import OPERATOR, add_skill, skill_md, write_files


@pytest.fixture
def db(storage, tmp_path):
    with open_store(storage) as db:
        prepare_registry(db, tmp_path / "nothing bundled")
        yield db


def default(db):
    with db.reading() as tx:
        return registry.find(tx, "", "refunds").number


def choose(db, choice):
    with db.writing() as tx:
        registry.choose_default(tx, OPERATOR, "", "refunds", choice)


def events(db):
    with db.reading() as tx:
        return [
            (r["event"], json.loads(r["detail"])["version"])
            for r in tx.all("select * from audit order by seq")
        ]


def start_release(db, folder, body):
    prepare_registry(db, write_files(folder / "bundled", {"refunds/SKILL.md": skill_md(body=body)}))


def test_the_same_content_makes_no_new_version_and_no_audit_row(db):
    first, again = add_skill(db), add_skill(db)
    assert (first["new"], again["new"], again["digest"]) == (True, False, first["digest"])
    assert events(db) == [("skill.add", 1)]


def test_adding_old_content_rolls_back_to_its_old_number(db):
    assert [add_skill(db, body=body)["version"] for body in "aba"] == [1, 2, 1]
    assert default(db) == 1
    assert events(db) == [("skill.add", 1), ("skill.add", 2), ("skill.default", 2), ("skill.default", 1)]


def test_adding_a_version_does_not_undo_a_rollback(db):
    add_skill(db, body="a")
    add_skill(db, body="b")
    choose(db, 1)
    assert (add_skill(db, body="c")["default"], default(db)) == (1, 1)
    choose(db, "latest")
    assert default(db) == 3
    assert (add_skill(db, body="d")["default"], add_skill(db, body="e", keep_default=True)["default"]) == (
        4,
        4,
    )


def test_a_default_cannot_point_at_nothing(db):
    with pytest.raises(SkillError, match="no shared skill refunds"):
        choose(db, 1)
    add_skill(db)
    with pytest.raises(SkillError, match="Its latest is 1"):
        choose(db, 2)


@pytest.mark.guarantee("G2")
def test_version_numbers_do_not_count_other_workspaces_versions(db):
    assert [add_skill(db, body=body, owner="globex")["version"] for body in "ab"] == [1, 2]
    for owner in ("acme", ""):
        added = add_skill(db, body="b", owner=owner)
        assert (added["version"], added["new"]) == (1, True)


def test_parallel_adds_get_a_number_each(db):
    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(lambda body: add_skill(db, body=body), "abcdabcd"))
    assert sorted(a["version"] for a in added if a["new"]) == [1, 2, 3, 4]


def test_an_upgrade_rolls_out_and_an_older_replica_does_not_roll_it_back(db, tmp_path):
    for release in ("old", "new", "old"):
        start_release(db, tmp_path, release)
    assert default(db) == 2


@pytest.mark.parametrize("change", ["holds", "replaces", "withdraws"])
def test_an_upgrade_leaves_what_the_operator_chose(db, tmp_path, change):
    start_release(db, tmp_path, "old")
    if change == "holds":
        choose(db, 1)
    elif change == "replaces":
        add_skill(db, body="our own")
    else:
        with db.writing() as tx:
            registry.withdraw(tx, OPERATOR, "", "refunds")
    with db.reading() as tx:
        before = registry.defaults_for(tx, "")
    start_release(db, tmp_path, "new")
    with db.reading() as tx:
        assert registry.defaults_for(tx, "") == before
        assert registry.find(tx, "", "refunds", "latest").number == default(db) + 1


def test_only_the_first_start_pays_for_the_importer(tmp_path):
    start = f"""
import sys
import inbounds_server.transport.mcp.skills as serving
from inbounds_common.settings import Storage
from inbounds_server.core.store import open_store
with open_store(Storage(path={str(tmp_path)!r})) as db:
    serving.prepare_registry(db)
print("inbounds_server.skills.importing" in sys.modules)
"""
    starts = [subprocess.check_output([sys.executable, "-c", start], text=True).strip() for _ in range(2)]
    assert starts == ["True", "False"]


def test_an_upgrade_knows_which_versions_were_ever_the_default(db):
    for body in ("One", "Two", "Three", "Four"):
        add_skill(db, body=body, keep_default=True)
    choose(db, 2)
    choose(db, 4)
    with db.writing() as tx:
        tx.execute("update skill_versions set released = 0")
        tx.execute(registry.MIGRATIONS[2][1])
        assert [n for n in (1, 2, 3, 4) if registry.find(tx, "", "refunds", n, unreleased=False)] == [1, 2, 4]


def test_a_purge_erases_one_workspaces_skills_and_no_file_that_another_holds(db):
    for owner, body in [("acme", "Zeppelin"), ("acme", "Common"), ("globex", "Common"), ("", "Shared")]:
        add_skill(db, body=body, owner=owner)
    with db.writing() as tx:
        assert [purge_workspace(tx, OPERATOR, name) for name in ("acme", "acme", "")] == [1, 0, 0]
        left = b"".join(bytes(row["content"]) for row in tx.all("select content from skill_files"))
        assert [skill["workspace"] for skill in registry.overview(tx)] == [None, "globex"]
    assert b"Zeppelin" not in left and b"Common" in left and b"Shared" in left
