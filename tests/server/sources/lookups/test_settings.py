import pytest
from pydantic import TypeAdapter, ValidationError

from inbounds_common.errors import explain
from inbounds_server.sources.lookups.settings import TAKEN_NAMES, Lookups
from inbounds_server.tools import BUILT_IN

QUERY = "select * from jobs where w = :workspace"
SQL = {"name": "jobs", "description": "Jobs.", "kind": "sql", "url": "sqlite:///j.db", "query": QUERY}
HTTP = {"name": "jobs", "description": "Jobs.", "kind": "http", "fields": {"workspace_id": "owner"}}
URL = "https://a.test/{workspace}"
OPTIONAL = {"arguments": {"state": {"required": False}}}


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    ("lookups", "cause"),
    [
        *(([SQL | {"name": name}], "own tools") for name in ("search_docs", "Hand_Off", "load_skill")),
        ([SQL | {"name": "list jobs"}], "letters"),
        ([SQL, HTTP | {"url": URL}], "two are named jobs"),
        *(
            ([SQL | {"query": f"{QUERY} and :{name}", "arguments": {name: {}}}], "cannot be an argument")
            for name in ("workspace", "workspace_id", "workspaceId", "ticket_code")
        ),
        ([SQL | {"arguments": {"a-b": {}}}], "letters and digits"),
        ([SQL | {"arguments": {"a": {"type": "array"}}}], "'string'"),
        ([SQL | {"query": "select * from jobs -- :workspace"}], "must bind :workspace"),
        ([SQL | {"query": f"{QUERY} and s = :state"}], "not :state"),
        ([SQL | OPTIONAL], "must bind :state"),
        ([SQL | {"query": "delete from jobs where w = :workspace"}], "one SELECT"),
        ([HTTP | {"url": "https://a.test/jobs"}], "must hold {workspace}"),
        ([HTTP | {"url": "https://a.test/${workspace}"}], "must hold {workspace}"),
        ([HTTP | {"url": URL + "/{state}"}], "no other braces"),
        ([HTTP | {"url": URL + "/{state}"} | OPTIONAL], "whole parameter"),
        ([HTTP | {"url": URL + "?q=is:{state}"} | OPTIONAL], "whole parameter"),
        ([HTTP | {"url": "https://{h}.test/{workspace}", "arguments": {"h": {}}}], "fixed host"),
        ([HTTP | {"url": URL, "fields": {"id": "id"}}], "must also list workspace_id"),
        ([HTTP | {"url": URL, "rows": "job-list"}], "not valid JMESPath"),
    ],
)
def test_a_lookup_that_is_unsafe_or_unclear_is_refused(lookups, cause):
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(Lookups).validate_python(lookups)
    assert cause in explain(caught.value)


def test_no_lookup_can_replace_a_built_in_tool():
    assert BUILT_IN.keys() <= set(TAKEN_NAMES)
    assert len(TypeAdapter(Lookups).validate_python([SQL, HTTP | {"name": "more", "url": URL}])) == 2
