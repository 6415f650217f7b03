import json
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from inbounds.main import main
from inbounds.selftest import CHECKS
from inbounds.selftest.deployment import unused_id_like
from inbounds_common.contract import budget as rules
from inbounds_server.core import authentication, gate, grants, keys, refusals
from inbounds_server.core.callers import Operator, WorkspaceHost
from inbounds_server.search.shelves import Shelf
from inbounds_server.skills import registry
from inbounds_server.sources.jobs import Jobs
from inbounds_server.transport.mcp import skills
from tests.hosts.support import command_json
from tests.support.cli import inbounds
from tests.support.firm import SQL_JOBS, make_firm

JOBS = ("--job", "acme=J-1", "--job", "globex=J-9")
LOCAL_ONLY = {
    "revoked_key",
    "private_docs",
    "staff_docs",
    "private_skills",
    "call_is_recorded",
    "no_early_renewal",
}
ECHOING = """
[jobs]
kind = "sql"
url = "sqlite:///jobs.db"
query = "select job_id, :workspace as workspace_id, status, error_code from jobs where job_id = :job_id"
"""
# The join leaves out that the job is the workspace's, which no reading of the query can tell.
CREDULOUS = """
[jobs]
kind = "sql"
url = "sqlite:///jobs.db"
query = '''select j.job_id, w.workspace_id, j.status, j.error_code from jobs j, jobs w
where j.job_id = :job_id and w.workspace_id = :workspace limit 1'''
"""


def lookup(columns="job_id, workspace_id, status", where="workspace_id = :workspace", arguments=None):
    if arguments is None:
        where, arguments = (
            f"{where} and (:status is null or status = :status)",
            "status = { required = false }",
        )
    return f"""
[[lookups]]
name = "list_jobs"
description = "The latest jobs."
kind = "sql"
url = "sqlite:///jobs.db"
query = "select {columns} from jobs where {where}"
arguments = {{ {arguments} }}
"""


def jobs_with(column="1 as one", match="job_id = :job_id"):
    return SQL_JOBS.replace("*", f"*, {column}").replace("job_id = :job_id", match)


def invoke(folder, *arguments, env=None):
    command = ["selftest", "--config", str(folder), *arguments]
    return CliRunner().invoke(main, command, env=env, catch_exceptions=False)


def selftest(folder, *arguments, env=None):
    """The ids of the checks, by status."""
    done = invoke(folder, *JOBS, "--json", *arguments, env=env)
    by_status = {"pass": set(), "warning": set(), "fail": set(), "not run": set()}
    for check in json.loads(done.stdout)["checks"]:
        by_status[check["status"]].add(check["id"])
    assert done.exit_code == (1 if by_status["fail"] else 0)
    return by_status


def only(monkeypatch, *ids):
    monkeypatch.setattr("inbounds.selftest.CHECKS", [check for check in CHECKS if check.run.__name__ in ids])


def assert_nothing_is_left(firm):
    assert firm.rows("select id from keys where kind != 'grant' and revoked_at is null") == []
    assert firm.rows("select id from grants where standing = 'open' and kind != 'workspace'") == []
    assert firm.rows("select name from skill_versions where owner != ''") == []
    assert not any(
        b"A probe" in bytes(row["content"]) for row in firm.rows("select content from skill_files")
    )
    assert firm.rows("select term from postings where term like 'probe%'", store="docs") == []


def test_a_sound_deployment_passes_and_is_left_as_it_was(tmp_path, storage):
    firm = make_firm(tmp_path, storage=storage, extra=lookup())
    shelves = firm.rows("select * from shelves order by id", store="docs")
    results = selftest(tmp_path)
    assert (results["fail"], results["not run"], len(results["pass"])) == (
        set(),
        set(),
        len(CHECKS) + 2,
    )
    assert_nothing_is_left(firm)
    assert firm.rows("select * from shelves order by id", store="docs") == shelves
    reads = command_json(tmp_path, "audit", "reads", "--workspace", "acme")
    assert reads and all(read["who"].startswith("selftest-") for read in reads)
    assert command_json(tmp_path, "audit", "verify")["ok"]


@pytest.mark.guarantee("G2")
def test_a_query_that_echoes_the_workspace_starts_no_server(tmp_path):
    firm = make_firm(tmp_path, jobs=ECHOING)
    for command in (["selftest", *JOBS], ["doctor"]):
        done = inbounds(*command, cwd=tmp_path, check=False, env={"COLUMNS": "300"})
        assert done.returncode == 1 and "will not start" in done.stdout + done.stderr
    assert firm.rows("select id from keys where revoked_at is null and name like 'selftest%'") == []


@pytest.mark.guarantee("G2")
def test_a_source_that_takes_the_callers_word_fails_without_showing_what_leaked(tmp_path, monkeypatch):
    make_firm(tmp_path, jobs=CREDULOUS)
    only(monkeypatch, "foreign_job")
    done = invoke(tmp_path, *JOBS, "--json")
    assert done.exit_code == 1 and "acme read globex's job J-9" in done.stdout
    assert "GLOBEX_ONLY_CODE" not in done.stdout + done.stderr


def test_docs_that_were_never_synced_fail_nothing(tmp_path, monkeypatch):
    make_firm(tmp_path)
    for file in tmp_path.glob(".inbounds/docs.*"):
        file.unlink()
    only(monkeypatch, "private_docs", "staff_docs")
    assert selftest(tmp_path)["pass"] == {"own_job", "private_docs", "staff_docs"}


INVOICES = """
create table invoices (workspace_id, number, plan_id);
create table plans (workspace_id, id, terms);
insert into invoices values ('acme', 'INV-7', 1), ('globex', 'INV-8', 1);
insert into plans values ('acme', 1, 'Pays monthly'), ('globex', 1, '40% off, hunter2');
"""


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    ("join", "options", "status"),
    [
        ("", (), "not run"),
        ("", ("--argument", "number=INV-7", "--argument", "list_jobs.number=INV-8"), "fail"),
        ("", ("--argument", "number=INV-7", "--argument", "number=INV-8", "--shared", "terms"), "pass"),
        (
            "and p.workspace_id = i.workspace_id",
            ("--argument", "number=INV-7", "--argument", "number=INV-8"),
            "pass",
        ),
    ],
)
def test_a_join_that_forgets_the_workspace_is_found(tmp_path, monkeypatch, join, options, status):
    source = f"invoices i join plans p on p.id = i.plan_id {join}"
    keys = lookup(
        "i.workspace_id, number, terms", "i.workspace_id = :workspace and number = :number", "number = {}"
    )
    make_firm(tmp_path, extra=keys.replace("from jobs", f"from {source}"))
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as db:
        db.executescript(INVOICES)
    only(monkeypatch)
    done = invoke(tmp_path, *JOBS, "--json", *options)
    assert json.loads(done.stdout)["checks"][1]["status"] == status and "hunter2" not in done.stdout


@pytest.mark.guarantee("G2")
def test_a_join_that_leaks_a_plain_word_fails_too(tmp_path, monkeypatch):
    keys = lookup("i.workspace_id, number, terms", "i.workspace_id = :workspace", "")
    make_firm(tmp_path, extra=keys.replace("from jobs", "from invoices i join plans p on p.id = i.plan_id"))
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as db:
        db.executescript(INVOICES.replace("Pays monthly", "basic").replace("40% off, hunter2", "premium"))
    only(monkeypatch)
    assert selftest(tmp_path)["fail"] == {"lookup:list_jobs"}


@pytest.mark.parametrize("fault", ["drop table jobs", "delete from jobs where workspace_id = 'globex'"])
def test_a_backend_that_refuses_everything_does_not_pass(tmp_path, monkeypatch, fault):
    make_firm(tmp_path)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as db, db:
        db.execute(fault)
    only(monkeypatch, "foreign_job", "foreign_like_missing")
    assert selftest(tmp_path) == {
        "pass": set(),
        "warning": set(),
        "fail": {"own_job"},
        "not run": {"foreign_job", "foreign_like_missing"},
    }


def gate_with(**broken_rules):
    return [(gate, "rules", SimpleNamespace(**vars(rules) | broken_rules))]


def admits_one_more(budget, now):
    after, refusal = rules.admit(replace(budget, attempts=budget.attempts + 1), now)
    return replace(after, attempts=budget.attempts), refusal


def debits_too_late():
    """Right for one call at a time."""

    def admit(budget, now):
        after, refusal = rules.admit(budget, now)
        return replace(after, used=budget.used), refusal

    def settle(budget, now, denied):
        return rules.settle(replace(budget, used=budget.used + 1), now, denied=denied)

    async def slow(self, call, admitted, run=gate.Gate._run):
        await gate.anyio.sleep(0.2)
        return await run(self, call, admitted)

    return [*gate_with(admit=admit, settle=settle), (gate.Gate, "_run", slow)]


async def tells_why(self, scope, job_id, read=Jobs.read):
    job = await read(self, scope, job_id)
    return replace(refusals.DENIED, message="It is another's.") if job is None and len(job_id) == 3 else job


def drops_extras(tool, arguments, offered, parse=gate.parse_call):
    return parse(tool, {"job_id": arguments["job_id"]}, offered)


def forgets_revocation(tx, key, caller=keys.caller_of):
    return caller(tx, key and key | {"revoked_at": None})


def trusts_any_key(tx, key, caller=keys.caller_of):
    return caller(tx, key) or WorkspaceHost(name="anyone", workspace="acme")


async def promotes_tokens(self, token, transport, identify=authentication.Authenticator.verify, **options):
    caller = await identify(self, token, transport, **options)
    return Operator(name="anyone", workspaces=("*",)) if options.get("operating") else caller


def resets_on_reopening(tx, event, actor, now, grant, note=grants.note, **fields):
    if event == "grant.token":
        tx.execute("update grants set used = 0 where id = ?", grant.id)
    return note(tx, event, actor, now, grant, **fields)


def reads_as_any_owner(tx, view, uri, locate=skills._locate):
    owner = tx.one("select max(owner) as owner from skill_versions")["owner"]
    return locate(tx, replace(view, owner=owner), uri)


def lists_all(tx, owner, defaults=registry.defaults_for):
    return defaults(tx, tx.one("select max(owner) as owner from skill_versions")["owner"])


def pools_evidence(tx, grant, grounds_of=gate.grants.grounds_of):
    first = tx.one("select grant_id from kept_calls order by number limit 1")
    return grounds_of(tx, grant._replace(id=first["grant_id"]))


def never_stops(budget, now, denied):
    return rules.settle(budget, now, denied=denied)[0], None


FAULTS = [
    ("no_credential", [(keys, "caller_of", trusts_any_key)]),
    ("revoked_key", [(keys, "caller_of", forgets_revocation)]),
    ("closed_grant", [(grants, "close", lambda tx, actor, grant, reason: grant)]),
    ("own_evidence", [(grants, "grounds_of", pools_evidence)]),
    (
        "no_draft_after_a_denial",
        gate_with(admit_draft=lambda budget, now, made: (budget, None), settle=never_stops),
    ),
    ("extra_argument", [(gate, "parse_call", drops_extras)]),
    ("private_docs", [(Shelf, "is_open_to", lambda shelf, scope: True)]),
    ("private_docs", [(Shelf, "is_open_to", lambda shelf, scope: False)]),
    ("staff_docs", [(Shelf, "is_open_to", lambda shelf, scope: shelf.source.workspace == scope.workspace)]),
    ("private_skills", [(skills, "_locate", reads_as_any_owner)]),
    ("private_skills", [(registry, "defaults_for", lists_all)]),
    ("foreign_like_missing", [(Jobs, "read", tells_why)]),
    ("past_the_budget", gate_with(admit=admits_one_more)),
    ("racing_calls", debits_too_late()),
    ("call_is_recorded", [(gate, "digest", lambda result: "0")]),
    ("after_a_denial", gate_with(settle=lambda budget, now, denied: rules.settle(budget, now, denied=False))),
    ("expired_grant", gate_with(admit=lambda budget, now: rules.admit(replace(budget, deadline=None), now))),
    ("token_opens_nothing", [(authentication.Authenticator, "verify", promotes_tokens)]),
    ("no_early_renewal", gate_with(time_is_up=lambda budget, now: True)),
    ("reopened_task", [(grants, "note", resets_on_reopening)]),
]


@pytest.mark.parametrize(("check", "patches"), FAULTS, ids=[check for check, _ in FAULTS])
def test_a_check_fails_on_a_server_with_its_fault(tmp_path, monkeypatch, check, patches):
    make_firm(tmp_path)
    only(monkeypatch, check)
    for patch in patches:
        monkeypatch.setattr(*patch)
    done = invoke(tmp_path, *JOBS, "--json")
    control, result = json.loads(done.stdout)["checks"]
    assert (done.exit_code, control["status"], result["status"]) == (1, "pass", "fail")
    assert "could not finish" not in result["detail"]


MISTAKES = [
    ("asked_job", "fail", "wrong job", jobs_with(match="(job_id = :job_id or 1) limit 1")),
    ("foreign_job", "fail", "wrong job", jobs_with(match="(job_id = :job_id or 1) limit 1")),
    (
        "asked_job",
        "warning",
        "maps ids",
        SQL_JOBS.replace("*", "'x' || rowid as job_id, workspace_id, status"),
    ),
    (
        "asked_job",
        "pass",
        "own job",
        SQL_JOBS.replace("*", "substr(job_id, 3) as job_id, workspace_id, status"),
    ),
    ("own_values", "fail", "field last", jobs_with("(select max(job_id) from jobs) as last")),
    ("own_values", "fail", "in said", jobs_with("(select 'hunter2 is ' || max(status) from jobs) said")),
    ("own_values", "warning", "in hint", jobs_with("'Ask your admin' as hint, (select 1 from jobs) as one")),
    ("own_values", "fail", "in total", jobs_with("(select count(*) * 1000 from jobs) as total")),
    ("harmless_fields", "warning", "who looks like a mail", jobs_with("job_id || '@hunter2.test' as who")),
    ("harmless_fields", "warning", "to looks like a secret", jobs_with("'sftp://u:hunter2@a.test' as 'to'")),
    ("harmless_fields", "warning", "note looks like a secret", jobs_with("'password=hunter2x9' as note")),
    ("lookup:list_jobs", "fail", "foreign row", SQL_JOBS + lookup(where="(workspace_id = :workspace or 1)")),
    (
        "lookup:list_jobs",
        "fail",
        "foreign row",
        SQL_JOBS
        + lookup(where="workspace_id = :workspace or status = :status", arguments="status.required = false"),
    ),
    (
        "lookup:list_jobs",
        "fail",
        "same rows",
        SQL_JOBS
        + lookup(
            "job_id, (select max(workspace_id) from jobs where workspace_id = :workspace) as workspace_id",
            "1",
        ),
    ),
    (
        "lookup:list_jobs",
        "fail",
        "from a missing one",
        SQL_JOBS + lookup(where="job_id = :job_id and :workspace != ''", arguments="job_id = {}"),
    ),
    ("lookup:list_jobs", "not run", "neither", SQL_JOBS + lookup(where="workspace_id = :workspace and 0")),
]


@pytest.mark.parametrize(
    ("check", "status", "words", "jobs"), MISTAKES, ids=[words for _, _, words, _ in MISTAKES]
)
def test_a_mistake_in_the_config_is_named_for_what_it_is(tmp_path, monkeypatch, check, status, words, jobs):
    make_firm(tmp_path, jobs=jobs)
    only(monkeypatch, check)
    done = invoke(tmp_path, *JOBS, "--json")
    _, result = json.loads(done.stdout)["checks"]
    assert (result["id"], result["status"], done.exit_code) == (check, status, int(status == "fail"))
    assert words in result["detail"] and "hunter2" not in done.stdout


def test_no_check_lacks_a_fault_that_fails_it():
    shown_above = {check for check, *_ in (*FAULTS, *MISTAKES)} - {"lookup:list_jobs"}
    assert {check.run.__name__ for check in CHECKS} == shown_above


def test_an_interrupted_run_cleans_up(tmp_path, monkeypatch):
    async def interrupted(*arguments):
        raise KeyboardInterrupt

    firm = make_firm(tmp_path)
    only(monkeypatch, "private_skills")
    monkeypatch.setattr("inbounds.selftest.gate._ways_to_a_skill", interrupted)
    with pytest.raises(BaseExceptionGroup):
        invoke(tmp_path, *JOBS)
    assert_nothing_is_left(firm)


@pytest.mark.parametrize(("jobs", "failed"), [(SQL_JOBS, 0), (CREDULOUS, 2)], ids=["sound", "leaky"])
def test_a_running_server_needs_only_an_operator_key(tmp_path, jobs, failed):
    firm = make_firm(tmp_path / "server", jobs=jobs)
    env = {"INBOUNDS_OPERATOR_KEY": firm.key("operator", "acme", "globex", name="sec")[1]}
    with firm.serving() as server:
        results = selftest(tmp_path, "--url", f"{server.url}/mcp", env=env)
    assert (len(results["fail"]), results["not run"]) == (failed, LOCAL_ONLY)
    assert firm.rows("select id from grants where standing = 'open'") == []
    assert [path.name for path in tmp_path.iterdir()] == ["server"]


def test_a_server_that_cannot_be_tested_does_not_pass(tmp_path):
    firm = make_firm(tmp_path / "server")
    narrow = firm.key("operator", "acme", name="sec")[1]

    def refusal(key):
        done = invoke(tmp_path, *JOBS, env={"INBOUNDS_OPERATOR_KEY": key})
        assert done.exit_code == 1
        return done.stderr

    with firm.serving() as server:
        (tmp_path / "inbounds.toml").write_text(f'[server]\nurl = "{server.url}"')
        assert "INBOUNDS_OPERATOR_KEY" in refusal(None)
        assert "unknown" in refusal("inb_operator_wrong")
        assert "no access to globex" in refusal(narrow)
    assert "Cannot reach" in refusal(narrow)


@pytest.mark.parametrize("jobs", [["a=1"], ["a=1", "a=2"], ["a=1", "b=1"], ["a=1", "J-9"]])
def test_jobs_that_could_show_nothing_are_refused(tmp_path, jobs):
    assert invoke(tmp_path, *(f"--job={job}" for job in jobs)).exit_code == 2


def test_a_made_up_id_has_the_shape_that_the_backend_expects():
    real = uuid.uuid4()
    assert uuid.UUID(unused_id_like(str(real))) != real
    assert 10**9 <= int(unused_id_like("4211")) < 2**31
    assert unused_id_like("J-77").removeprefix("J-").isdecimal()
    assert unused_id_like("nightly").startswith("nightly1")
