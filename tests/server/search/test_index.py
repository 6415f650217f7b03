import json
import shutil
import subprocess
import sys

import pytest

from inbounds_common.contract.tools import Code
from inbounds_common.database.stores import open_database
from inbounds_server.search.index import DocsIndex

PUBLIC = {"b.md": "Export a role.", "a.md": "Export a role.", "c.md": "Export limits and quota."}


@pytest.mark.guarantee("G2")
def test_private_and_staff_pages_reach_only_their_readers(stored):
    stored.add("help", {"public.md": "export"})
    stored.add("acme", {"acme.md": "export"}, workspace="acme")
    stored.add("runbooks", {"staff.md": "export"}, audience="staff")
    stored.add("notes", {"acme-staff.md": "export"}, workspace="acme", audience="staff")
    stored.sync()
    assert stored.found("export", workspace="globex") == ["public.md"]
    assert stored.found("export", workspace="ACME") == ["public.md"]
    assert stored.found("export", workspace="acme") == ["public.md", "acme.md"]
    assert stored.found("export", workspace="globex", audience="staff") == ["public.md", "staff.md"]
    audiences = [result["audience"] for result in stored.search("export", audience="staff")["results"]]
    assert audiences == ["customer", "customer", "staff", "staff"]


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize("hidden", [{"workspace": "globex"}, {"audience": "staff"}])
def test_unseen_pages_change_no_byte_of_an_answer(stored, hidden):
    def answers(**scope):
        return json.dumps(
            [stored.search(q, **scope) for q in ("export role quota", "merger", "export merger")]
        )

    stored.add("help", PUBLIC)
    stored.sync()
    alone = answers()

    stored.add("hidden", {f"{n}.md": f"role role merger {'quota ' * n}" for n in range(30)}, **hidden)
    stored.tables.reverse()
    assert answers() == alone  # configured, but not yet indexed
    stored.sync()
    assert answers() == alone
    assert answers(workspace="globex", audience="staff") != alone


@pytest.mark.guarantee("G2")
def test_an_answer_does_not_tell_whether_other_workspaces_have_docs(library):
    without = library.search("export")
    library.add("globex", PUBLIC, workspace="globex")
    library.sync()
    assert library.search("export") == without
    assert (without.code, "[[docs]]" in without.message) == (Code.UNAVAILABLE, True)
    assert library.found("export", workspace="globex")


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize("change", [{"workspace": "globex"}, {"audience": "staff"}, None])
def test_a_source_that_was_tightened_or_removed_is_hidden_before_the_next_sync(library, change):
    library.add("help", {"public.md": "export"})
    library.add("plans", {"secret.md": "export"})
    library.sync()
    assert library.found("export") == ["public.md", "secret.md"]
    plans = library.tables.pop()
    library.tables += [plans | change] if change else []
    assert library.found("export") == ["public.md"]


@pytest.mark.guarantee("G2")
def test_a_server_with_the_old_config_does_not_serve_pages_synced_as_private(library):
    library.add("plans", {"secret.md": "export"})
    library.sync()
    running = library.index()
    assert library.found("export", index=running) == ["secret.md"]
    library.tables[0]["workspace"] = "globex"
    library.sync()
    assert library.search("export", index=running).code == Code.UNAVAILABLE


@pytest.mark.guarantee("G2")
def test_a_public_folder_does_not_publish_a_private_folder_inside_it(library):
    library.add("help", {"public.md": "export", "globex/secret.md": "export"})
    library.sync()
    assert len(library.found("export")) == 2
    library.add("help/globex", {}, workspace="globex")
    assert library.search("export").code == Code.UNAVAILABLE
    library.sync()
    assert library.found("export") == ["public.md"]
    assert library.found("export", workspace="globex") == ["public.md", "secret.md"]


@pytest.mark.guarantee("G2")
def test_a_link_does_not_publish_a_file_from_elsewhere(library):
    library.write({"elsewhere/secret.md": "export"})
    library.add("help", {"public.md": "export"})
    library.add("help/globex", {"secret.md": "export"}, workspace="globex")
    links = {
        "a.md": "../elsewhere/secret.md",
        "b.md": "globex/secret.md",
        "c": "../elsewhere",
        "d.md": "d.md",
    }
    for name, target in {**links, "own.md": "public.md"}.items():
        (library.root / "help" / name).symlink_to(target)
    assert [page.name for page in library.sync().sources[0].skipped] == list(links)
    assert library.found("export") == ["own.md", "public.md"]


def test_an_index_never_built_is_not_reported_as_no_results(stored):
    stored.add("help", PUBLIC)
    failure = stored.search("export")
    assert (failure.code, "inbounds docs sync" in failure.message) == (Code.UNAVAILABLE, True)
    stored.sync()
    assert "warning" not in stored.search("export")

    stored.add("more", {"new.md": "merger"})
    assert stored.search("merger") == failure
    assert "incomplete" in stored.search("export")["warning"]


def test_a_running_replica_without_the_files_sees_each_sync(stored, storage):
    stored.add("help", {"a.md": "export"})
    source = type(stored.sources[0]).model_validate(
        stored.tables[0], context={"folder": stored.root / "other"}
    )
    with open_database(storage, "docs") as own_connection:
        replica = DocsIndex(own_connection, [source])
        stored.sync()
        assert stored.found("export", index=replica) == ["a.md"]
        shutil.rmtree(stored.root / "help")
        stored.write({"help/b.md": "export", "help/c.md": "export"})
        stored.sync()
        assert stored.found("export", index=replica) == ["b.md", "c.md"]


def test_doctor_hears_of_each_way_that_the_index_is_out_of_date(stored):
    def level():
        [finding] = stored.index().check()
        assert finding.level == "ok" or finding.remedy
        return finding.level

    assert level() == "warning"
    stored.add("help", PUBLIC)
    stored.add("more", PUBLIC)
    assert level() == "fault"
    stored.sync()
    assert level() == "ok"
    stored.tables.pop()
    assert level() == "warning"
    stored.sync()
    with stored.db.writing() as tx:
        tx.execute("update shelves set synced_at = synced_at - 40 * 86400")
    assert level() == "warning"
    stored.sync()
    assert level() == "ok"


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("a.md", "---\naudience: staff\n---\nmerger"),
        ("a.mdx", "\ufeff---\r\ntitle: a: b\r\nAudience: 'Staff' # for now\r\n---\r\nmerger"),
        ("a.md", "---\ntitle: [\naudience:\n  - staff\n...\nmerger"),
        ("a.txt", '+++\naudience = "staff"\n+++\nmerger'),
        ("a.rst", ":audience: staff\n\nmerger"),
        ("a.html", '<meta content="staff" name="audience">merger'),
    ],
)
def test_a_page_marked_for_staff_in_a_public_folder_is_for_staff(library, name, page):
    library.add("help", {"b.md": "---\naudience: Customers\n---\nA merger of accounts."})
    library.sync()
    alone = library.search("merger")
    library.write({f"help/{name}": page})
    library.sync()
    assert library.search("merger") == alone
    found = library.search("merger", audience="staff")["results"]
    assert {(result["source"], result["audience"]) for result in found} == {
        (name, "staff"),
        ("b.md", "customer"),
    }


def test_an_answer_tells_which_index_it_came_from(library):
    def index():
        library.sync()
        return library.search("export")["index"]

    library.add("help", PUBLIC)
    first = index()
    assert index() == first
    library.write({"help/d.md": "New."})
    assert index() != first


def test_the_server_starts_without_the_parsers():
    code = "import sys, inbounds_server.search.index; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "inbounds_server.search.shelves" in loaded
    assert not loaded & {"numpy", "httpx2", "pyromark", "onnxruntime", "huggingface_hub", "yaml"}
