from contextlib import ExitStack

import pytest

from inbounds_common.contract.tools import Code
from inbounds_common.database.stores import sqlite_path
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Storage
from inbounds_server.search import sync
from inbounds_server.search.index import DocsIndex
from inbounds_server.search.settings import SearchSettings
from inbounds_server.search.sync import check_sources, sync_index
from tests.support.processes import wait_for


@pytest.mark.parametrize("cause", ["help has no pages now", r"no \[\[docs\]\]"])
def test_a_sync_empties_a_source_only_when_told(stored, cause):
    stored.add("help", {"a.md": "export"})
    stored.add("more", {"b.md": "import"})
    stored.sync()
    running = stored.index()
    (stored.root / "help/a.md").unlink()
    if "docs" in cause:
        stored.tables.clear()
    assert stored.fails(cause)
    assert stored.found("export", index=running) == ["a.md"]
    assert stored.sync(allow_empty=True).pages == len(stored.tables[1:])


@pytest.mark.parametrize("kept", [0, 4096])
def test_a_corrupt_index_is_rebuilt_under_a_running_server(library, kept):
    storage = Storage(path=library.root / "data")
    library.add("help", {"a.md": "export"})

    def sync():
        return sync_index(storage, library.sources, library.settings, print)

    assert not sync().rebuilt
    file = sqlite_path(storage, "docs")
    file.write_bytes(file.read_bytes()[:kept].ljust(file.stat().st_size, b"\xff"))
    running = DocsIndex(storage, library.sources)
    assert library.search("export", index=running).code == Code.UNAVAILABLE
    assert running.check()[0].level == "fault"
    assert sync().rebuilt
    assert library.found("export", index=running) == ["a.md"]
    file.unlink()
    library.write({"help/b.md": "export"})
    sync()
    assert library.found("export", index=running) == ["a.md", "b.md"]
    running.close()


def test_an_index_that_lost_a_table_is_rebuilt(stored, storage):
    stored.add("help", {"a.md": "export"})
    stored.sync()
    with stored.db.writing() as tx:
        tx.execute("drop table passages")
    assert sync_index(storage, stored.sources, stored.settings, print).passages == 1


def test_replicas_sync_once_an_interval_between_them(stored, storage, monkeypatch):
    stored.add("help", {"a.md": "export"})
    elsewhere = [source.model_copy(update={"path": stored.root / "absent"}) for source in stored.sources]
    done, looks = [], []
    monkeypatch.setattr(sync, "_log", done.append)
    monkeypatch.setattr(sync, "_report_age", looks.append)
    monkeypatch.setattr(sync, "LOOK_EVERY_SECONDS", 0.02)

    def once_settled(syncs):
        wait_for(lambda: len(done) >= syncs)
        looks.clear()
        wait_for(lambda: len(looks) >= 12)
        with stored.db.reading() as tx:
            return len(done), len(tx.all("select * from pages"))

    with ExitStack() as replicas:
        for sources in (elsewhere, stored.sources, stored.sources):
            replicas.enter_context(sync.kept_fresh(storage, sources, SearchSettings(sync_minutes=60), tuple))
        assert once_settled(1) == (1, 1)
        stored.write({"help/b.md": "export"})
        with stored.db.writing("turn") as tx:
            tx.execute("update turns set taken_at = taken_at - 3600")
        assert once_settled(2) == (2, 2)


def test_a_scheduled_sync_refuses_a_shared_page_that_is_named_after_a_workspace(library, caplog):
    storage, search = Storage(path=library.root / ".inbounds"), SearchSettings(sync_minutes=60)
    library.add("help", {"a.md": "export"})
    library.sync()
    library.write({"help/globex.md": "export"})
    with sync.kept_fresh(storage, library.sources, search, lambda: ["globex"]):
        wait_for(lambda: "named like the workspace globex" in caplog.text)
    assert library.found("export") == ["a.md"]


def test_doctor_gives_the_age_of_the_index_and_warns_once_syncs_are_missed(library):
    library.add("help", {"a.md": "export"})
    library.sync()
    with library.db.writing() as tx:
        tx.execute("update shelves set synced_at = synced_at - 5 * 3600")
    assert [(f.level, "synced 5 hours ago" in f.detail) for f in library.index().check()] == [("ok", True)]
    library.settings = SearchSettings(sync_minutes=60)
    assert library.index().check()[0].level == "warning"


@pytest.mark.parametrize("narrow", [{"workspace": "acme"}, {"audience": "staff"}])
def test_a_folder_that_is_both_private_and_public_is_an_error(library, narrow):
    library.add("deals", {"a.md": "export"}, **narrow)
    library.add("deals", {}, workspace="globex", audience="staff")
    library.tables = library.tables[: 2 if "workspace" in narrow else 1]  # two customers may share a folder
    library.sync()
    (library.root / "alias").symlink_to("deals")
    library.add("alias", {})
    with pytest.raises(InboundsError, match="listed twice"):
        library.sync()
    assert check_sources(library.sources)[-1].level == "fault"


@pytest.mark.parametrize(
    ("folder", "page", "named"),
    [
        ("docs/Acme-contract", "a.md", "docs/Acme-contract"),
        ("help", "acme/a.md", "help/acme"),
        ("acmeish", "a.md", None),
    ],
)
def test_doctor_says_who_sees_a_source_and_refuses_one_named_like_a_customer(library, folder, page, named):
    library.add(folder, {page: "export"})
    library.add(f"{folder}/globex", {"a.md": "export"}, workspace="globex")
    public, private, *doubts = check_sources(library.sources, ["acme"])
    assert "All customers" in public.detail and "Only globex" in private.detail
    assert [(doubt.level, f"on {named}," in doubt.detail) for doubt in doubts] == [("fault", True)] * bool(
        named
    )


def test_a_page_that_only_shares_a_customers_name_can_be_declared_public(library):
    library.add("help", {"integrations/slack.md": "export", "logos/slack.png": ""})
    with pytest.raises(InboundsError, match=r'public_names = \["slack"\]'):
        library.sync(workspaces=["slack"])
    library.tables[0]["public_names"] = ["Slack"]
    assert library.sync(workspaces=["slack"]).pages == 1
