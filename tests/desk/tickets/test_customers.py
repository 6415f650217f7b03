import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from inbounds_client.settings.desk import TicketSettings
from inbounds_common.errors import InboundsError
from inbounds_desk.tickets.workspaces import WorkspaceLookup
from tests.support.upstream import Response, Upstream

SELECT = "select id as organization_id, workspace_id from customers"


def lookup_in(folder, **keys):
    return WorkspaceLookup(TicketSettings.model_validate({"lookup": keys}, context={"folder": folder}))


def of(lookup, organization):
    return lookup.candidates(SimpleNamespace(organization=organization, workspace=None))


def write(folder, script):
    with closing(sqlite3.connect(folder / "app.db")) as db:
        db.executescript(script)


@pytest.mark.parametrize("where", ["", "where :organization_id is null or id = :organization_id"])
def test_a_new_customer_is_known_at_once(tmp_path, where):
    write(tmp_path, "create table customers (id int, workspace_id); insert into customers values (1, 'acme')")
    lookup = lookup_in(tmp_path, kind="sql", url="sqlite:///app.db", query=f"{SELECT} {where}")
    assert (of(lookup, "1"), of(lookup, "2")) == (["acme"], [])
    write(tmp_path, "insert into customers values (2, 'globex'), (2, 77), (2, null)")
    assert (of(lookup, "2"), lookup.known()) == (["77", "globex"], {"acme", "globex", "77"})


def test_a_source_that_fails_or_gives_half_its_list_binds_nobody(tmp_path):
    lookup = lookup_in(tmp_path, kind="sql", url="sqlite:///app.db", query=SELECT)
    assert lookup.check()[0].level == "fault"
    write(
        tmp_path,
        "create table customers as with recursive n(id) as (select 1 union all select id + 1 from n limit 1001)"
        " select id, id as workspace_id from n",
    )
    with pytest.raises(InboundsError, match="filter by organization_id"):
        of(lookup, "1")


def test_an_api_is_believed_only_about_the_organisation_that_was_asked_for(tmp_path):
    known = {"/orgs/1": {"id": 1, "tenant": "acme"}, "/orgs/2": {"id": 1, "tenant": "acme"}}
    with Upstream(lambda r: Response(json=known[r.path]) if r.path in known else Response(404, {})) as api:
        fields = {"organization_id": "id", "workspace_id": "tenant"}
        lookup = lookup_in(tmp_path, kind="http", url=api.url + "/orgs/{organization_id}", fields=fields)
        assert [of(lookup, name) for name in ("1", "2", "3", "../1")] == [["acme"], [], [], []]
        assert lookup.check()[0].level == "ok"


@pytest.mark.anyio
async def test_a_function_can_be_asked_from_inside_an_event_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "crm.py").write_text(
        "async def read(): return [{'organization_id': 1, 'workspace_id': 'acme'}]"
    )
    assert of(lookup_in(tmp_path, kind="python", function="crm:read"), "1") == ["acme"]
