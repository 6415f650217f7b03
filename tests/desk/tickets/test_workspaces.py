import pytest

from inbounds_client.settings.desk import TicketSettings
from inbounds_common.errors import InboundsError
from inbounds_desk.tickets.workspaces import WorkspaceLookup
from tests.support.needs import shared_data
from tests.support.ticket_files import only, parse, refusal

ORGANIZATIONS = {"1234567": "acme", "2": ["globex", "globex-eu"], "gmail.com": "acme"}


def candidates(name, content, settings=None, **options):
    lookup = WorkspaceLookup(TicketSettings(**settings or {"organizations": ORGANIZATIONS}))
    return lookup.candidates(only(name, content, **options))


def from_file(path, workspace_column="workspace"):
    return WorkspaceLookup(TicketSettings(lookup={"path": path, "workspace_column": workspace_column}))


def of(organization):
    return only("a.json", {"body": "Help", "organization_id": organization})


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"organization_id": 1234567}, ["acme"]),
        ({"company_id": "1,234,567"}, ["acme"]),
        ({"Organization ID": "1234567.0"}, ["acme"]),
        ({"organization_id": 2}, ["globex", "globex-eu"]),
        ({"organization_id": 3}, []),
        ({"organization_id": None}, []),
        ({"ws": "initech"}, ["initech"]),
        ({"ws": "globex-eu", "organization_id": 2}, ["globex-eu"]),
        ({"ws": "globex", "organization_id": 1234567}, ["globex", "acme"]),
    ],
)
def test_only_one_clear_match_binds(record, expected):
    assert candidates("a.json", {"body": "Help"} | record, workspace_column="ws") == expected


def test_a_field_binds_only_when_the_operator_names_it():
    record = {"body": "Help", "workspace": "acme"}
    assert candidates("a.json", record) == []
    assert candidates("a.json", record, workspace_column="workspace") == ["acme"]


@pytest.mark.parametrize("custom", [{"360001": "acme"}, [{"id": 360001, "value": "acme"}]])
def test_a_custom_field_can_be_named(custom):
    record = {"body": "Help", "custom_fields": custom}
    assert candidates("a.json", record, workspace_column="custom_fields.360001") == ["acme"]


@pytest.mark.parametrize("subject", ["acme", "Fwd: acme"])
def test_nothing_that_a_sender_writes_binds(subject):
    headers = f"From: ann@gmail.com\nSubject: {subject}\nWorkspace: acme\nOrganization-Id: 1234567\n\n"
    body = '{"body": "Help", "workspace": "acme", "organization_id": 1234567}'
    assert candidates("stdin", headers + body, workspace_column="workspace") == []
    assert candidates("stdin", body, workspace_column="workspace") == ["acme"]


@pytest.mark.parametrize(
    ("text", "suffix"),
    [('{"body": "Help", "organization_id": 1234567}', "json"), ("body\torg_id\nHelp\t1234567", "tsv")],
)
def test_a_customers_text_dressed_as_an_export_binds_nobody(text, suffix):
    assert candidates("ticket.txt", text) == []
    assert candidates(f"export.{suffix}", text) == ["acme"]


def test_excels_unicode_text_still_binds():
    assert candidates("export.txt", "body\torg_id\nHelp\t1234567".encode("utf-16")) == ["acme"]


def test_the_subject_cannot_be_named_as_the_workspace():
    assert "never names" in refusal("a.csv", "subject,body\nacme,Help", workspace_column="Subject")


def test_a_real_organisation_table_is_a_lookup():
    lookup = from_file(shared_data("tickets/zendesk-warehouse/organization_data.csv"), "name")
    assert lookup.candidates(of(370326104793)) == ["name1"]
    assert [finding.level for finding in lookup.check()] == ["ok"]


def test_a_running_desk_sees_an_edited_lookup(tmp_path):
    path = tmp_path / "lookup.csv"
    path.write_text("Customers;\nID;Workspace\n1;acme\n2;\n", encoding="utf-8-sig")
    lookup = from_file(path)
    assert (lookup.candidates(of(1)), lookup.candidates(of(2))) == (["acme"], [])
    path.write_text("id,workspace\n1,acme\n1,acme-eu\n")
    assert lookup.candidates(of(1)) == ["acme", "acme-eu"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"id,name\n1,acme\n", "no column 'workspace'"),
        (b"id,workspace\n1,acme\n3.70296E+11,globex\n", "row 3: A spreadsheet rounded"),
        (b"id,name,workspace\n1,Acme, Inc,acme\n", "row 2: It has 4 cells"),
        (b"id,workspace\n1,caf\xe9\n", 'encoding = "cp1252"'),
    ],
)
def test_a_broken_lookup_binds_nobody_and_doctor_says_why(tmp_path, content, cause):
    if content:
        (tmp_path / "lookup.csv").write_bytes(content)
    lookup = from_file(tmp_path / "lookup.csv")
    [finding] = lookup.check()
    assert finding.level == "fault"
    assert cause in finding.detail
    with pytest.raises(InboundsError, match=cause):
        lookup.candidates(of(1))


def test_doctor_warns_of_a_lookup_that_pairs_nothing(tmp_path):
    (tmp_path / "lookup.csv").write_text("id,workspace\n1,\n")
    assert [finding.level for finding in from_file(tmp_path / "lookup.csv").check()] == ["warning"]


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    ("column", "own", "other"),
    [("org_id", "1", "2"), ("ws", "acme", "globex"), ("Workspace", "ACME", "globex")],
)
def test_a_row_of_another_customer_is_not_bound_to_the_workspace_that_a_person_gave(name, column, own, other):
    lookup = WorkspaceLookup(TicketSettings(organizations={"1": "acme", "2": "globex"}))
    rows = f"subject,body,{column}\nA,Ours,{own}\nB,Theirs,{other}\nC,Nobody's,"
    items = parse(name, rows, workspace_column="ws", has_workspace=True)
    assert [lookup.candidates(item, "acme") for item in items] == [["acme"], ["globex", "acme"], ["acme"]]
