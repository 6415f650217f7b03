import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from inbounds_common.errors import explain
from inbounds_common.sources.queries import echoes_workspace
from inbounds_server.service import BUILT_IN
from inbounds_server.sources.settings import TAKEN_NAMES, JobsSettings, Lookups, StatusSettings

FIELDS = {"job_id": "id", "workspace_id": "owner", "status": "state"}
BOUND = "select * from jobs where id = :job_id and w = :workspace"
LOGIN = {"token_url": "https://a.test/token", "username": "u", "password": "p"}


def refusal(kind, **keys):
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(JobsSettings).validate_python({"kind": kind, **keys})
    return explain(caught.value)


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    "rest",
    [
        "",
        "-- and w = :workspace",
        "/* and\n w = :workspace */",
        "/* and w = :workspace",
        "and w = ':workspace'",
        "and w = 'it''s :workspace'",
        r"and w = E'\' :workspace'",
        "and w = $$ :workspace $$",
        "and w = $a$ $$ :workspace $a$",
        'and w = ":workspace"',
        "and w = :workspace_id",
        "and w::workspace is null",
    ],
)
def test_a_query_that_only_mentions_the_workspace_is_refused(rest):
    query = f"select * from jobs where id = :job_id {rest}"
    assert "must bind :workspace outside" in refusal("sql", url="sqlite:///j.db", query=query)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("select * from jobs where w = :workspace", "must bind :job_id"),
        (f"{BOUND} and u = :user", "not :user"),
        (f"{BOUND} and u = ?", "not ?"),
        (f"{BOUND} and u = $1", "not $1"),
        (f"{BOUND} and u = @user", "not @user"),
        (f"{BOUND} and u = %(user)s", "not %(user)s"),
        (f"{BOUND}; commit; delete from jobs", "one SELECT"),
        ("delete from jobs where id = :job_id and w = :workspace", "one SELECT"),
        ("select :job_id /* /* */ :workspace */", "comment inside a comment"),
        ("select :job_id, ' :workspace", "unclosed quote"),
    ],
)
def test_a_query_that_binds_or_does_more_is_refused(query, cause):
    assert cause in refusal("sql", url="sqlite:///j.db", query=query)


@pytest.mark.parametrize(
    "query",
    [
        f"-- the customer's job\n{BOUND}; -- done",
        f"WITH j AS ({BOUND}) SELECT * FROM j",
        f"{BOUND}::uuid and t > '09:40 :x; --' and meta ? 'key' and tags @> array[1] and n like '%s%'",
    ],
)
def test_an_ordinary_query_is_not_refused(query):
    keys = {"kind": "sql", "url": "sqlite:///j.db", "query": query}
    assert TypeAdapter(JobsSettings).validate_python(keys).query == query


@pytest.mark.parametrize(
    ("columns", "echoes"),
    [
        (":workspace as workspace_id, id", True),
        ("id, :workspace workspace_id", True),
        ('id, cast(:workspace as text) as "workspace_id"', True),
        ("id, :workspace::text AS WORKSPACE_ID", True),
        ("id, coalesce(null, :workspace) as `workspace_id`", True),
        ("id, '' || :workspace || '' as 'workspace_id'", True),
        ("id, (select :workspace) as workspace_id", True),
        ("id, case when org = 1 then org else :workspace end as workspace_id", True),
        ("id, me.who as workspace_id from (select lower(:workspace) as who) me, (select 1) t --", True),
        ("id, workspace_id from a union select id, :workspace", True),
        ("id, v.workspace_id from (values (:workspace)) v(workspace_id) --", True),
        ("id, current_setting('app.workspace', true) as workspace_id", True),
        ("id, org as workspace_id", False),
        ("(select count(*) from a where w = :workspace) as n, org as workspace_id", False),
        ("count(*) filter (where org = :workspace), org as workspace_id", False),
        ("id, org as workspace_id from a join b on b.org = :workspace where x in (1, :workspace) --", False),
        (":workspace as asked, workspace_id", False),
    ],
)
def test_an_echoed_workspace_is_noticed(columns, echoes):
    query = f"select {columns} from jobs where :workspace = workspace_id and id = :job_id"
    assert echoes_workspace(query) is echoes


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"url": "a.test/{job_id}"}, "must start with https://"),
        ({"url": "https://a.test/{workspace}"}, "must hold {job_id}"),
        ({"url": "https://a.test/{tenant}/{job_id}"}, "no other braces"),
        ({"url": "https://a.test/#/{job_id}"}, "no #"),
        ({"url": "https://{job_id}.a.test/"}, "fixed host"),
        ({"url": "${API}{job_id}"}, "fixed host"),
        ({"fields": {"job_id": "id"}}, "must also list workspace_id, status"),
        ({"fields": FIELDS | {"code": "error-code"}}, "code is not valid JMESPath"),
        ({"headers": {"authorization": "x"}, "login": LOGIN}, "only one of"),
        ({"json": {"id": "{job_id}"}}, 'needs method = "POST"'),
        ({"method": "DELETE"}, "'GET' or 'POST'"),
        ({"method": "POST", "json": {"q": "id = {job_id}"}}, "only as a whole value"),
        ({"method": "POST", "json": {"q": ["{tenant}"]}}, "none of: job_id, workspace"),
        ({"method": "POST", "json": {"{workspace}": 1}}, "not as keys"),
        ({"header": {}}, "header: unknown key"),
    ],
)
def test_a_wrong_http_section_names_its_fault(keys, cause):
    assert cause in refusal("http", **{"url": "https://a.test/{job_id}", "fields": FIELDS} | keys)


@pytest.mark.parametrize("keys", [{}, {"url": "https://status.test", "path": "summary.json"}])
def test_status_needs_exactly_one_place(keys):
    with pytest.raises(ValidationError, match="either url or path"):
        StatusSettings(**keys)


def test_opening_sources_does_not_slow_start_up_with_heavy_imports():
    script = f"""
import pathlib, sys
from inbounds_server.sources import jobs, settings
from inbounds_server.sources import status
jobs.Jobs(settings.SqlJobs(kind="sql", url="postgresql:///app", query={BOUND!r}), pathlib.Path())
jobs.Jobs(settings.HttpJobs(kind="http", url="${{API}}/{{workspace}}/{{job_id}}", fields={FIELDS}), pathlib.Path())
status.Status(settings.StatusSettings(url="https://status.test"), pathlib.Path())
print(sorted({{"httpx2", "psycopg", "pydantic", "sqlalchemy"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['pydantic']"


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
