import pytest
from pydantic import ValidationError

pytestmark = pytest.mark.guarantee("G2")


def sync_page(library, front, name="a.md", **settings):
    library.add("help", {name: f"---\n{front}\n---\nmerger", "open.md": "merger"}, **settings)
    return library.sync().sources[0]


@pytest.mark.parametrize(
    "front",
    [
        "audience: internal",
        "Audience: [customers, partners]",
        "private: true",
        "internal-only: Yes",
        "visibility: team",
        "groups: [admin]",
        "public: false",
        "tags: [billing, internal]",
        "params:\n  confidential: true",
        "title: a: b\nstaff_only: 1",
        "password: hunter2",
    ],
)
def test_a_mark_of_privacy_keeps_a_page_from_customers_and_is_named(library, front):
    [named] = sync_page(library, front).for_staff
    assert named.name == "a.md" and "hunter2" not in named.reason
    assert library.found("merger") == ["open.md"]
    assert "a.md" in library.found("merger", audience="staff")


@pytest.mark.parametrize(
    "front",
    ["audience: Public", "private: false", "tags: [private-networking]", "date: 2020-01-01", "hidden: no"],
)
def test_other_front_matter_leaves_a_page_public(library, front):
    assert sync_page(library, front).for_staff == ()
    assert "a.md" in library.found("merger")


@pytest.mark.parametrize("name", ["Internal/a.md", "billing/_private/a.md", "staff.md"])
def test_a_page_kept_in_a_staff_folder_is_for_staff_unless_it_says_otherwise(library, name):
    sync_page(library, "title: A", name)
    assert library.found("merger") == ["open.md"]
    sync_page(library, "audience: customer", name)
    assert name in library.found("merger")


@pytest.mark.parametrize("front", ["workspace: globex", "Customer: globex", "tenant_id: globex"])
def test_a_page_with_an_owner_is_only_in_that_owners_source(library, front):
    assert [page.name for page in sync_page(library, front).skipped] == ["a.md"]
    assert library.found("merger", audience="staff") == ["open.md"]
    library.tables[0]["workspace"] = "globex"
    library.sync()
    assert "a.md" in library.found("merger", workspace="globex")


@pytest.mark.parametrize(
    "front",
    [
        "hidden: true",
        "noindex: true",
        "date: 2999-01-01T10:00:00+02:00",
        "expiryDate: 2001-01-01",
        "_build:\n  render: never",
        "search:\n  exclude: true",
    ],
)
def test_a_page_that_the_site_hides_is_left_out_and_counted(library, front):
    assert list(sync_page(library, front).left_out.values()) == [1]
    assert library.found("merger", audience="staff") == ["open.md"]


@pytest.mark.parametrize(
    "table",
    [
        {"kind": "folder", "path": "staff"},
        {"kind": "folder", "path": "docs/InternalNotes/billing"},
        {"kind": "folder", "path": "private"},
        {"kind": "folder", "path": "staff/acme", "workspace": "acme"},
        {"kind": "site", "url": "https://internal.x.example/docs"},
    ],
)
def test_a_source_with_a_telling_name_must_state_its_audience(library, table):
    library.tables = [table]
    with pytest.raises(ValidationError, match="Say who may read it"):
        library.sync()
    library.tables = [
        table | {"audience": "customer"},
        {"kind": "folder", "path": "private/a", "workspace": "a"},
    ]
    assert len(library.sources) == 2
