import secrets
import socket
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from dataclasses import dataclass

import anyio
import pytest

from inbounds_common.contract.tools import Code
from inbounds_common.errors import InboundsError
from inbounds_common.sources.drivers import AlchemyDriver
from inbounds_common.sources.sql import CONNECTIONS
from inbounds_server.core.visibility import Scope
from tests.support.needs import module
from tests.support.processes import wait_for

pytestmark = pytest.mark.anyio

ACME = Scope("acme")
SELECT = "select id as job_id, workspace_id, status"
WHERE = "from jobs where workspace_id = :workspace and id = :job_id"
QUERY = f"{SELECT}, error_code {WHERE}"
LEAKY = f"{SELECT} from jobs where id = :job_id and (workspace_id = :workspace or 1 = 1)"
ENDLESS = f"""with recursive n(i) as (select 1 union all select i from n)
              {SELECT}, (select count(*) from n) {WHERE}"""
SAMPLE = """
create table jobs (id integer, workspace_id text, status text, error_code text, email text);
insert into jobs values (42, 'acme', 'failed', 'EXPORT_ROLE_REQUIRED', 'ann@acme.test'),
    (77, 'globex', 'failed', 'QUOTA', null), (78, 'globex', null, null, null),
    (5, 'globex', 'done', null, null), (5, 'acme', 'queued', null, null), (6, 'acme', null, null, null);
"""
JOB = {"job_id": "42", "workspace_id": "acme", "status": "failed", "error_code": "EXPORT_ROLE_REQUIRED"}


@dataclass
class Backend:
    url: str
    run: object


def write_sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture
def sqlite(tmp_path):
    write_sqlite(tmp_path / "jobs.db", SAMPLE)
    return Backend("sqlite:///jobs.db", lambda script: write_sqlite(tmp_path / "jobs.db", script))


@pytest.fixture
def postgres(postgres_url):
    with module("psycopg").connect(postgres_url, autocommit=True) as connection:
        connection.execute(SAMPLE)
        yield Backend(postgres_url, connection.execute)


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sql(jobs):
    return lambda url, query=QUERY, **keys: jobs(kind="sql", url=url, query=query, **keys)


@pytest.mark.guarantee("G3", "G8")
async def test_foreign_missing_and_ill_typed_ids_are_answered_alike(backend, sql):
    source = sql(backend.url)
    for job_id in ("77", "78", "999", "J-42", "9" * 30, "42' or '1'='1", "%"):
        assert await source.read(ACME, job_id) is None, job_id
    assert await source.read(ACME, "42") == JOB
    assert {finding.level for finding in await source.check()} == {"ok"}


@pytest.mark.guarantee("G2", "G3")
async def test_a_query_that_forgets_to_filter_leaks_nothing(backend, sql):
    source = sql(backend.url, LEAKY)
    assert await source.read(ACME, "77") is None
    assert await source.read(ACME, "78") is None  # foreign, and with no status
    assert (await source.read(ACME, "5"))["status"] == "queued"  # globex's row of that id comes first
    assert (await source.read(ACME, "6")).code is Code.UNAVAILABLE  # our own, with no status


async def test_one_of_several_rows_is_not_passed_off_as_the_job(backend, sql, caplog):
    backend.run("insert into jobs values (42, 'acme', 'done', null, null)")
    assert (await sql(backend.url).read(ACME, "42")).code is Code.UNAVAILABLE
    assert "limit 1" in caplog.text


@pytest.mark.guarantee("G8")
async def test_a_query_cannot_write(backend, sql):
    delete = "delete from jobs where workspace_id = :workspace and id = :job_id"
    returning = "returning id as job_id, workspace_id, status"
    writer = sql(backend.url, f"with x as (select 1) {delete} {returning}")
    assert (await writer.read(ACME, "42")).code is Code.UNAVAILABLE
    assert "readonly" in (await writer.check())[0].detail.replace("-", "")
    assert await sql(backend.url).read(ACME, "42") == JOB


async def test_an_endless_query_is_stopped_by_the_database(backend, sql, caplog):
    assert (await sql(backend.url, ENDLESS, timeout_seconds=0.1).read(ACME, "42")).code is Code.TIMEOUT
    assert "within 0.1 s" in caplog.text


async def test_colons_and_percent_signs_in_text_are_not_taken_for_parameters(backend, sql):
    query = f"{SELECT}, 'at :noon, 5% -- ok' as note /* :why */ {WHERE}; -- isn't :bound"
    assert (await sql(backend.url, query).read(ACME, "42"))["note"] == "at :noon, 5% -- ok"


@pytest.mark.parametrize(
    ("query", "level", "words"),
    [
        (f"select id, workspace_id, status {WHERE}", "fault", "one column named job_id"),
        (f"{SELECT}, workspace_id {WHERE}", "fault", "one column named workspace_id"),
        (f"{SELECT}, colour {WHERE}", "fault", "colour"),
        (f"{SELECT} {WHERE} or status = 'done'", "fault", "given no workspace"),
        (f"{SELECT}, email as note, error_code as note {WHERE}", "fault", "one column named note"),
    ],
)
async def test_doctor_names_what_is_wrong_with_a_query(backend, sql, query, level, words):
    finding = (await sql(backend.url, query).check())[-1]
    assert (finding.level, words in finding.detail, bool(finding.remedy)) == (level, True, True)


async def test_a_missing_sqlite_file_is_not_created_and_is_found_once_it_exists(sql, tmp_path):
    path = tmp_path / "my jobs #1.db"
    source = sql(f"sqlite:///{path.name}")
    failure = await source.read(ACME, "42")
    assert failure.code is Code.UNAVAILABLE and path.name not in failure.message
    assert str(path) in (await source.check())[0].detail
    assert not path.exists()
    write_sqlite(path, SAMPLE)
    assert await source.read(ACME, "42") == JOB
    assert await sql(f"sqlite:///{path}").read(ACME, "42") == JOB


async def test_a_replaced_sqlite_file_is_not_read_stale(sqlite, sql, tmp_path):
    source = sql(sqlite.url)
    assert await source.read(ACME, "42") == JOB
    write_sqlite(tmp_path / "new.db", f"pragma journal_mode = wal; {SAMPLE} update jobs set status = 'done'")
    (tmp_path / "new.db").replace(tmp_path / "jobs.db")
    assert (await source.read(ACME, "42"))["status"] == "done"


async def test_a_sqlite_file_is_let_go_when_reads_stop(sqlite, sql, tmp_path):
    def owner_can_leave_wal_mode():  # which takes the file being open nowhere else
        with (
            closing(sqlite3.connect(tmp_path / "jobs.db", timeout=0)) as owner,
            suppress(sqlite3.OperationalError),
        ):
            return owner.execute("pragma journal_mode = delete").fetchone() == ("delete",)

    sqlite.run("pragma journal_mode = wal")
    source = sql(sqlite.url)
    assert await source.read(ACME, "42") == JOB
    wait_for(owner_can_leave_wal_mode)


async def test_postgres_types_become_json(postgres, sql):
    owner = "6f1c0c0e-8a55-4b5e-9d55-0c1f7a1e2b3c"
    query = f"""select 1::bigint as job_id, w as workspace_id, 'failed' as status, 1.50 as cost,
        timestamp '2026-03-12 09:40' as at, '{{"a": [1]}}'::jsonb as meta, 'ab'::bytea as raw
        from (select '{owner}'::uuid as w) j where w = :workspace::uuid and 1 = :job_id::int"""
    source = sql(postgres.url.replace("postgresql:", "postgres:"), query)
    assert await source.read(Scope(owner), "1") == {
        **{"job_id": "1", "workspace_id": owner, "status": "failed", "cost": "1.50"},
        **{"at": "2026-03-12T09:40:00", "meta": {"a": [1]}, "raw": "[2 bytes]"},
    }
    assert await source.read(ACME, "1") is None


async def test_a_restarted_postgres_costs_no_attempt(postgres, sql):
    source = sql(postgres.url)
    assert await source.read(ACME, "42") == JOB
    ended = postgres.run(
        "select pg_terminate_backend(pid, 10000) from pg_stat_activity where datname = current_database()"
        " and pid <> pg_backend_pid() and backend_type = 'client backend'"
    )
    assert ended.fetchall() == [(True,)]
    assert await source.read(ACME, "42") == JOB


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://reader:${PASSWORD}@127.0.0.1:PORT/app", "database said"),
        ("postgresql://reader:p@hunter2@127.0.0.1:PORT/app", "not a database URL"),
        ("${PASSWORD}", "not a database URL"),
        ("${JOBS_URL_THAT_IS_NOT_SET}", "JOBS_URL_THAT_IS_NOT_SET"),
        ("nosuchdb://reader:${PASSWORD}@127.0.0.1:PORT/app", "no driver"),
    ],
)
async def test_a_database_that_cannot_be_reached_gives_away_no_secret(sql, monkeypatch, caplog, url, words):
    module("psycopg"), module("sqlalchemy")
    monkeypatch.setenv("PASSWORD", "p@/hunter2")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        source = sql(url.replace("PORT", str(deaf.getsockname()[1])))
        failure, (finding,) = await source.read(ACME, "42"), await source.check()
    assert failure.code is Code.UNAVAILABLE and "127.0.0.1" not in failure.message
    assert words in finding.detail and words in caplog.text
    assert "hunter2" not in f"{failure} {finding} {caplog.text}"


async def test_a_stuck_backend_takes_few_threads_and_none_of_the_gates(sqlite, sql, tmp_path):
    source, before = sql(sqlite.url, timeout_seconds=10), set(threading.enumerate())

    def busy():
        return [thread for thread in set(threading.enumerate()) - before if thread.name == "inbounds-source"]

    with closing(sqlite3.connect(tmp_path / "jobs.db")) as writer:
        writer.execute("begin exclusive")
        for _ in range(2):  # cancelled reads must not make room for more threads
            async with anyio.create_task_group() as reads:
                for _ in range(60):
                    reads.start_soon(source.read, ACME, "42")
                await anyio.wait_all_tasks_blocked()
                assert anyio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
                reads.cancel_scope.cancel()
            assert 0 < len(busy()) <= CONNECTIONS and all(thread.daemon for thread in busy())
    assert await source.read(ACME, "42") == JOB


@pytest.mark.parametrize(
    ("match", "wrong"),
    [
        ("(id = :job_id or 1 = 1)", True),
        ("id <= :job_id", True),
        ("id = :job_id", False),
        ("'J-' || id = :job_id", False),
    ],
)
async def test_doctor_names_a_query_that_gives_another_job(backend, sql, match, wrong):
    source = sql(backend.url, f"{SELECT} from jobs where workspace_id = :workspace and {match} limit 1")
    faults = [finding.detail for finding in await source.check(["acme"]) if finding.level == "fault"]
    assert ["wrong job" in detail for detail in faults] == [True] * wrong


@pytest.mark.guarantee("G2")
async def test_a_query_that_echoes_the_workspace_is_never_opened(sql):
    with pytest.raises(InboundsError, match="own workspace column"):
        sql("sqlite:///jobs.db", f"select id as job_id, :workspace as workspace_id, status {WHERE}")


async def test_values_that_python_cannot_hold_arrive_as_text(postgres, sql):
    values = {
        "'-infinity'::timestamptz": "-infinity",
        "array['infinity'::date]": ["infinity"],
        "'0044-03-15 BC'::date": "0044-03-15 BC",
        "'24:00'::time": "24:00:00",
        "'1 month -90 seconds'::interval": "1 mon -00:01:30",
        "'[0.30000000000000000001]'::jsonb": ["0.30000000000000000001"],
        "0::numeric(9, 7)": "0.0000000",
        "'NaN'::float": "NaN",
    }
    columns = ", ".join(f"{value} as v{number}" for number, value in enumerate(values))
    job = await sql(postgres.url, f"{SELECT}, {columns} {WHERE}").read(ACME, "42")
    assert list(job.values())[3:] == list(values.values())


@pytest.mark.guarantee("G3")
async def test_a_column_that_cannot_be_computed_is_no_denial_of_an_own_job(postgres, sql):
    source = sql(postgres.url, LEAKY.replace("status", "status, error_code::int as n") + " limit 1; -- end")
    assert (await source.read(ACME, "42")).code is Code.UNAVAILABLE
    assert [await source.read(ACME, job_id) for job_id in ("77", "999", "J-42")] == [None] * 3


@pytest.fixture
def reader(postgres):
    """The URL of a role to which the policy on `jobs` applies."""
    role = f"reader_{secrets.token_hex(6)}"
    postgres.run(f"""create role {role} login password 'p'; grant select on jobs to {role};
        alter table jobs enable row level security;
        create policy own on jobs using (workspace_id = current_setting('app.workspace', true))""")
    yield f"{postgres.url}{'&' if '?' in postgres.url else '?'}user={role}&password=p"
    postgres.run(f"drop owned by {role}; drop role {role}")


@pytest.mark.guarantee("G2")
async def test_a_row_level_policy_holds_when_the_query_is_wrong(postgres, reader, sql):
    query = f"{SELECT}, (select string_agg(error_code, ',' order by id) from jobs) as codes {WHERE}"
    careless, held = (sql(url, query, workspace_setting="app.workspace") for url in (postgres.url, reader))
    assert "QUOTA" in (await careless.read(ACME, "42"))["codes"]
    assert (await held.read(ACME, "42"))["codes"] == "EXPORT_ROLE_REQUIRED"
    assert (await held.read(Scope("globex"), "77"))["codes"] == "QUOTA"
    assert (await held.check())[-1].detail == "Row-level security holds on jobs."
    bypass = (await careless.check())[-1]
    assert bypass.level == "fault" and "bypasses the row-level policy on jobs" in bypass.detail


async def test_doctor_says_when_the_setting_protects_nothing(postgres, reader, sqlite, sql):
    async def said(url, query=QUERY):
        return (await sql(url, query, workspace_setting="app.workspace").check())[-1].detail

    postgres.run("create view shown as select * from jobs; grant select on shown to public")
    assert "owner's rights" in await said(reader, QUERY.replace("from jobs", "from shown"))
    postgres.run("alter table jobs disable row level security")
    assert "protects nothing" in await said(reader)
    assert "Only PostgreSQL" in await said(sqlite.url)


async def test_only_other_databases_need_sqlalchemy(backend, sql, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    assert await sql(backend.url).read(ACME, "42") == JOB
    assert "'.[sql]'" in (await sql("mysql://127.0.0.1/app").check())[0].detail


def test_sqlalchemy_binds_what_the_query_binds(sqlite, tmp_path):
    module("sqlalchemy")
    query = f"{SELECT}, 'at :noon' as note /* :why */ {WHERE}"
    with closing(AlchemyDriver(f"sqlite:///{tmp_path}/jobs.db")) as driver:
        _, rows = driver.select(query, {"workspace": "acme", "job_id": "42"})
    assert rows == [(42, "acme", "failed", "at :noon")]
