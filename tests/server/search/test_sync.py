import random
import shutil

import pytest
from pydantic import ValidationError

from inbounds_common.database.stores import open_database
from inbounds_common.errors import StoreError
from inbounds_common.settings import Storage
from inbounds_server.search import access, shelves
from inbounds_server.search.readers import documents
from inbounds_server.search.sync import check_sources


def counts(report):
    return [(s.pages, s.added, s.changed, s.removed) for s in report.sources]


def test_only_changed_pages_are_parsed_and_deleted_ones_are_dropped(stored, monkeypatch):
    stored.add("help", {"same.md": "alpha", "edited.md": "beta", "gone.md": "gamma"})
    assert counts(stored.sync()) == [(3, 3, 0, 0)]
    stored.write({"help/edited.md": "delta", "help/new.md": "epsilon"})
    (stored.root / "help/gone.md").unlink()
    parsed, parse = [], documents.read_markdown
    monkeypatch.setattr(
        documents,
        "read_markdown",
        lambda text, *rest, **how: parsed.append(text) or parse(text, *rest, **how),
    )

    assert counts(stored.sync()) == [(3, 1, 1, 1)]
    assert counts(stored.sync()) == [(3, 0, 0, 0)]
    assert parsed == ["delta", "epsilon"]
    assert stored.found("beta gamma") == []
    assert sorted(stored.found("alpha delta epsilon")) == ["edited.md", "new.md", "same.md"]


def test_many_small_syncs_answer_exactly_as_one_fresh_sqlite_build(stored, tmp_path):
    rng = random.Random(3)
    words = ["export", "role", "quota", "ERR_ONE", "导出", "отчёт", "plan"]
    stored.add("help", {"kept.md": "export"})
    for turn in range(8):
        for name in rng.sample(range(12), 5):
            sections = (f"## S\n{' '.join(rng.choices(words, k=2))}\n" for _ in range(rng.randrange(4)))
            stored.write({f"help/{name}.md": "".join(sections)})
        stored.sync()
        with open_database(Storage(path=tmp_path / f"fresh{turn}"), "docs") as db:
            fresh = type(stored)(stored.root, db)
            fresh.tables = stored.tables
            fresh.sync()
            for query in (*words[:3], " ".join(words)):
                assert stored.search(query) == fresh.search(query)


def test_a_source_that_fails_keeps_its_old_pages_and_the_others_are_synced(stored):
    stored.add("more", {"b.md": "before"})
    stored.add("help", {"a.md": "before"})
    stored.sync()
    stored.write({"help/a.md": "afterwards"})
    shutil.rmtree(stored.root / "more")
    assert stored.fails("more is not there")
    assert (stored.found("before"), stored.found("afterwards")) == (["b.md"], ["a.md"])
    assert [finding.level for finding in check_sources(stored.sources)] == ["fault", "ok"]


def test_a_half_written_sync_is_never_seen(stored, monkeypatch):
    stored.add("help", {"a.md": "before"})
    stored.sync()
    running, write, seen = stored.index(), shelves.Revision.write, []

    def write_then_fail(self, tx):
        write(self, tx)
        seen.extend(stored.found("before", index=running))
        raise StoreError("The disk is full.")

    stored.write({"help/a.md": "afterwards"})
    monkeypatch.setattr(shelves.Revision, "write", write_then_fail)
    with pytest.raises(StoreError):
        stored.sync()
    assert seen == stored.found("before") == ["a.md"]


def test_two_syncs_at_once_do_not_corrupt_the_index(stored):
    stored.add("help", {"a.md": "export"})
    others = []
    report = stored.sync(lambda *progress: others or others.append(stored.sync()))
    assert (counts(others[0]), counts(report)) == ([(1, 1, 0, 0)], [(1, 0, 0, 0)])
    assert stored.found("export") == ["a.md"]


def test_a_removed_source_leaves_nothing_behind(stored):
    stored.add("help", {"a.md": "export"})
    assert stored.sync().passages == 1
    stored.tables.clear()
    stored.sync(allow_empty=True)
    with stored.db.reading() as tx:
        assert not any(tx.all(f"select * from {t}") for t in ("shelves", "pages", "passages", "postings"))


def test_a_new_stemmer_or_site_address_does_not_leave_old_pages(library, monkeypatch):
    library.add("help", {"a.md": "export"})
    library.sync()
    library.tables[0]["url"] = "https://x.example"
    library.sync()
    assert library.search("export")["results"][0]["url"] == "https://x.example/a"
    monkeypatch.setattr(shelves, "ANALYSER", "newer")
    report = library.sync()
    assert (counts(report), report.passages) == ([(1, 0, 0, 0)], 1)


def test_one_unreadable_file_is_named_and_does_not_stop_the_rest(stored, monkeypatch):
    monkeypatch.setattr(access, "MAX_FILE_BYTES", 100)
    pages = {
        "big.md": "export " * 20,
        "old.txt": "export é".encode("cp1252"),
    }
    ignored = {".git/a.md": "export", "node_modules/a.md": "export", "a.png": "export"}
    stored.add("help", {**pages, **ignored, "good.html": "export&#0;\x00\x1b"})
    skipped = stored.sync().sources[0].skipped
    assert [page.name for page in skipped] == list(pages)
    assert "save it as UTF-8" in skipped[1].reason
    assert stored.found("export") == ["good.html"]


def test_a_source_listed_twice_is_not_answered_twice(library):
    library.add("help", {"a.md": "export"})
    library.add("./help/", {})
    library.sync()
    assert library.found("export") == ["a.md"]


def test_the_work_on_folders_grows_only_as_fast_as_their_number(library, monkeypatch):
    looks, identity, costs = [], access.identity, []
    monkeypatch.setattr(access, "identity", lambda folder: looks.append(folder) or identity(folder))
    for numbers in (range(10), range(10, 40)):
        for n in numbers:
            library.add(f"own/{n}", {"guides/a.md": "alpha"}, workspace=f"w{n}")
        looks.clear()
        assert library.sync().pages == len(library.tables)
        costs.append(len(looks))
    assert costs[1] <= 4 * costs[0]


@pytest.mark.parametrize("owner", [{}, {"workspace": "acme"}])
def test_an_inner_folder_that_is_replaced_during_a_sync_stays_private(library, owner):
    library.add("help", {"a.md": "alpha"}, **owner)
    library.add("help/g", {"b.md": "beta"}, workspace="globex")

    def deploy(doing, done, total):
        if not (library.root / "old").exists():
            (library.root / "help/g").rename(library.root / "old")
            library.write({"help/g/b.md": "gamma"})

    library.sync(deploy)
    assert (library.found("gamma"), library.found("gamma", workspace="globex")) == ([], ["b.md"])


@pytest.mark.parametrize(("owner", "release"), [({}, "one"), ({"workspace": "acme"}, "two")])
def test_a_source_that_a_deploy_links_into_another_during_a_sync_stays_private(library, owner, release):
    def link(name, target):
        (library.root / target).mkdir(parents=True, exist_ok=True)
        (library.root / name).unlink(missing_ok=True)
        (library.root / name).symlink_to(library.root / target)

    def deploy(doing, done, total):
        if (library.root / "private").resolve().name == "elsewhere":
            library.write({f"{release}/a.md": "alpha", f"{release}/g/b.md": "gamma"})
            link("private", f"{release}/g")
            link("help", release)

    link("help", "one")
    link("private", "elsewhere")
    library.add("help", {"a.md": "alpha"}, **owner)
    library.add("private", {"b.md": "beta"}, workspace="globex")
    library.sync(deploy)
    assert (library.found("gamma"), library.found("gamma", workspace="globex")) == ([], ["b.md"])


@pytest.mark.parametrize("owner", [{}, {"workspace": "acme"}])
def test_an_inner_link_that_becomes_a_folder_during_a_sync_stays_private(library, owner):
    library.add("help", {"a.md": "alpha"}, **owner)
    (library.root / "elsewhere").mkdir()
    (link := library.root / "help/g").symlink_to(library.root / "elsewhere")
    library.add("help/g", {"b.md": "beta"}, workspace="globex")

    def deploy(doing, done, total):
        if link.is_symlink():
            link.unlink()
            library.write({"help/g/b.md": "gamma"})

    library.sync(deploy)
    assert (library.found("gamma"), library.found("gamma", workspace="globex")) == ([], ["b.md"])


def test_a_folder_with_no_pages_is_a_warning(library):
    library.add("help", {"guide.png": "export"})
    assert [finding.level for finding in check_sources(library.sources)] == ["warning"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"kind": "folder", "path": "help", "workspace": ""}, "at least 1 character"),
        ({"kind": "folder", "path": "help", "audiance": "staff"}, "Extra inputs"),
        ({"kind": "folder", "path": "help", "exclude": ["[z-a]"]}, "as in .gitignore"),
        ({"kind": "folder", "path": "help", "url": "docs.example.com"}, "must begin with https"),
        ({"kind": "zendesk", "url": "https://x.example", "client_id": "a"}, "both"),
        (
            {"kind": "zendesk", "url": "http://x.example", "client_id": "a", "client_secret": "b"},
            "must be https",
        ),
        ({"kind": "zendesk", "url": "https://x.example", "locale": "../users"}, "pattern"),
    ],
)
def test_a_mistaken_table_is_refused(library, table, cause):
    library.tables.append(table)
    with pytest.raises(ValidationError, match=cause):
        library.sync()
