"""A lookup through the gate, over real MCP."""

import json
import sqlite3
from contextlib import closing

import pytest

from inbounds_common.contract.tools import NOT_CONFIGURED_META, PRELOAD_META, Code
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.lookups import MAX_ROWS
from inbounds_server.sources.records import MAX_RESULT
from tests.support.firm import call, make_firm, mcp_client
from tests.support.needs import module
from tests.support.upstream import Response

pytestmark = pytest.mark.anyio

ACME = Scope("acme")
SAMPLE = """
create table jobs (id integer, workspace_id text, status {state}, owner text);
insert into jobs values (1, 'acme', 'done', 'ann@acme.test'), (2, 'acme', 'failed', null),
    (9, 'globex', 'failed', null);
"""
SELECT = "select id as job_id, workspace_id, status from jobs"
QUERY = f"{SELECT} where workspace_id = :workspace and (:status is null or status = :status) order by id"
STATUS = {"status": {"required": False}}
ROWS = [
    {"job_id": "1", "workspace_id": "acme", "status": "done"},
    {"job_id": "2", "workspace_id": "acme", "status": "failed"},
]


@pytest.fixture(params=["sqlite", "postgres"])
def sql(request, lookup, tmp_path):
    if request.param == "sqlite":
        url = "sqlite:///jobs.db"
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
            connection.executescript(SAMPLE.format(state="text"))
    else:
        url = request.getfixturevalue("postgres_url")
        with module("psycopg").connect(url, autocommit=True) as connection:
            connection.execute("create type state as enum ('done', 'failed', 'queued')")
            connection.execute(SAMPLE.format(state="state"))
    return lambda query=QUERY, arguments=STATUS: lookup(kind="sql", url=url, query=query, arguments=arguments)


async def test_an_absent_argument_is_null_and_no_rows_is_a_success(sql):
    source = sql()
    for status, rows in ((None, ROWS), ("failed", ROWS[1:]), ("queued", [])):
        assert await source.read(ACME, {"status": status}) == {"rows": rows, "truncated": False}
    assert {finding.level for finding in await source.check(["acme"])} == {"ok"}


async def test_an_argument_stays_a_value(sql):
    source = sql(
        f"{SELECT} where workspace_id = :workspace and :owner IS NOT NULL and owner = :owner", {"owner": {}}
    )
    assert (await source.read(ACME, {"owner": "' or '1'='1"}))["rows"] == []
    assert (await source.read(ACME, {"owner": "ann@acme.test"}))["rows"] == ROWS[:1]


@pytest.mark.parametrize("sql", ["postgres"], indirect=True)
async def test_a_value_that_does_not_suit_its_column_is_not_taken_for_no_rows(sql):
    assert (await sql().read(ACME, {"status": "broken"})).code is Code.INVALID_ARGUMENT


@pytest.mark.guarantee("G2")
async def test_one_foreign_row_releases_nothing_and_is_logged_loudly(sql, caplog):
    source = sql(f"{SELECT} where workspace_id = :workspace or status = :status order by id")
    assert (await source.read(ACME, {"status": None}))["rows"] == ROWS
    failure = await source.read(ACME, {"status": "failed"})
    assert failure.code is Code.UNAVAILABLE and "row" not in failure.message
    loud = caplog.records[0]
    assert (loud.levelname, loud.fields["event"]) == ("ERROR", "source.foreign_row")
    assert "list_jobs" in loud.message and "globex" not in caplog.text


@pytest.mark.parametrize(
    ("query", "level", "words"),
    [
        (f"{SELECT} where workspace_id = :workspace or id > 0", "fault", "given no workspace"),
        (f"{SELECT} where workspace_id <> :workspace", "fault", "caller's workspace_id"),
        ("select id from jobs where workspace_id = :workspace", "fault", "named workspace_id"),
        ("select * from jobs where workspace_id = :workspace", "warning", "owner looks like a mail address"),
    ],
)
async def test_doctor_names_what_is_wrong(sql, query, level, words):
    findings = await sql(query, {}).check(["acme"])
    assert [finding.level for finding in findings if words in finding.detail] == [level]


@pytest.fixture
def api(lookup, upstream):
    def open_at(path="/{workspace}/jobs?state={status}&n=10", arguments=STATUS):
        fields = {"job_id": "id", "workspace_id": "owner", "status": "state"}
        return lookup(kind="http", url=upstream.url + path, rows="jobs", fields=fields, arguments=arguments)

    return open_at


def jobs(count=1, **more):
    return [{"id": 1, "owner": "acme", "state": "done", "email": "ann@acme.test"} | more] * count


@pytest.mark.guarantee("G8")
async def test_an_api_gets_only_given_arguments_and_gives_only_listed_fields(api, upstream):
    upstream.answer = lambda request: Response(json={"jobs": jobs()})
    source = api()
    for status, target in {None: "?n=10", "a&owner=globex#/": "?state=a%26owner%3Dglobex%23%2F&n=10"}.items():
        assert await source.read(ACME, {"status": status}) == {"rows": ROWS[:1], "truncated": False}
        assert upstream.requests[-1].target == f"/acme/jobs{target}"


@pytest.mark.guarantee("G2")
async def test_an_argument_cannot_change_the_path(api, upstream):
    upstream.answer = lambda request: Response(json={"jobs": []})
    source = api("/{workspace}/{queue}/jobs", {"queue": {}})
    for queue in ("..", "../globex/main", "%2e%2e"):
        assert (await source.read(ACME, {"queue": queue})).code is Code.INVALID_ARGUMENT
    assert (await source.read(ACME, {"queue": "main"}))["rows"] == []
    assert [request.target for request in upstream.requests] == ["/acme/main/jobs"]


@pytest.mark.guarantee("G2")
async def test_a_reply_that_is_not_a_list_of_own_rows_is_neither_released_nor_a_denial(api, upstream):
    source = api()
    for response in [
        *(Response(json={"jobs": jobs(200) + jobs(owner=owner)}) for owner in ("globex", "ACME", None)),
        Response(json={"jobs": ["acme"]}),
        Response(json={"runs": jobs()}),
        Response(404, {}),
    ]:
        upstream.answer = lambda request, response=response: response
        assert (await source.read(ACME, {"status": None})).code is Code.UNAVAILABLE


async def test_a_long_list_is_cut_and_says_so(api, upstream):
    source = api()
    for response, count in [
        (Response(json={"jobs": jobs(MAX_ROWS + 1)}), MAX_ROWS),
        (Response(json={"jobs": jobs(50, state="x" * 5000)}), 7),
        (Response(json={"jobs": jobs()}, headers={"Link": '<https://a.test/?page=2>; rel="next"'}), 1),
    ]:
        upstream.answer = lambda request, response=response: response
        data = await source.read(ACME, {"status": None})
        assert (len(data["rows"]), data["truncated"]) == (count, True)
        assert len(json.dumps(data)) < MAX_RESULT


LOOKUP = """
[[lookups]]
name = "list_jobs"
description = "The latest jobs."
kind = "sql"
url = "sqlite:///jobs.db"
query = '''select job_id, workspace_id from jobs
  where workspace_id = :workspace and (:status is null or status = :status) limit :limit'''
arguments = { status = { description = "Only these.", required = false }, limit = { type = "integer" } }
"""


@pytest.mark.guarantee("G2", "G4")
async def test_a_lookup_has_the_same_gate_budget_audit_and_closed_schema(tmp_path):
    firm = make_firm(tmp_path, extra=LOOKUP)
    _, key = firm.key("workspace", "acme")
    with firm.serving() as server:
        async with mcp_client(server.url, key) as client:
            listed = (await client.list_tools()).tools[-1]
            first = await call(client, "list_jobs", limit=5)
            loose = await call(client, "list_jobs", limit="5", status="failed")
            wrong = [
                {"limit": 5, "workspace": "globex"},
                {},
                {"limit": -(2**70)},
                {"limit": 1, "status": "\0"},
            ]
            refused = [await call(client, "list_jobs", **arguments) for arguments in wrong]
            late = await call(client, "list_jobs", limit=5)
    assert (listed.name, listed.annotations.read_only_hint) == ("list_jobs", True)
    assert (listed.input_schema["required"], listed.input_schema["additionalProperties"]) == (
        ["limit"],
        False,
    )
    assert listed.input_schema["properties"]["status"]["description"] == "Only these."
    assert [row["job_id"] for row in first["data"]["rows"]] == ["J-1", "J-2"]
    assert loose["data"] == {"rows": [{"job_id": "J-1", "workspace_id": "acme"}], "truncated": False}
    assert {result["error"]["code"] for result in refused} == {"INVALID_ARGUMENT"}
    assert late["error"]["code"] == "BUDGET_EXHAUSTED"
    assert len(firm.rows("select seq from audit where tool = 'list_jobs' and event = 'call.settle'")) == 6


async def test_a_post_keeps_types_and_leaves_out_what_is_absent(lookup, upstream):
    upstream.answer = lambda request: Response(json={"owner": "acme"})  # one row needs no list
    source = lookup(
        kind="http",
        url=upstream.url,
        method="POST",
        json={"tenant": "{workspace}", "n": "{n}", "state": {"any": ["{status}"]}},
        fields={"workspace_id": "owner"},
        arguments=STATUS | {"n": {"type": "integer"}},
    )
    for status, more in ((None, {}), ("done", {"state": {"any": ["done"]}})):
        assert (await source.read(ACME, {"n": 3, "status": status}))["rows"] == [{"workspace_id": "acme"}]
        assert upstream.requests[-1].json == {"tenant": "acme", "n": 3} | more


async def test_tools_list_says_what_to_preload_and_what_has_no_source(tmp_path):
    keys = (
        'name = "plan"\ndescription = "The plan."\nkind = "python"\nfunction = "firm:plan"\npreload = true\n'
    )
    firm = make_firm(tmp_path, jobs="", extra=f"[[lookups]]\n{keys}")
    with firm.serving() as server:
        async with mcp_client(server.url, firm.key("workspace", "acme")[1]) as client:
            meta = {tool.name: tool.meta for tool in (await client.list_tools()).tools}
    assert (meta["plan"], meta["search_docs"]) == ({PRELOAD_META: True}, None)
    assert meta["read_job_status"] == {NOT_CONFIGURED_META: True}


async def test_a_lookup_with_a_required_argument_cannot_be_preloaded(lookup):
    with pytest.raises(ValueError, match="requires day"):
        lookup(kind="python", function="firm:plan", preload=True, arguments={"day": {}})
