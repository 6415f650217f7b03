"""Sources of `kind = "python"`."""

import sys
import textwrap

import anyio
import pytest

from inbounds_common.contract.tools import Code
from inbounds_server.core.visibility import Scope
from inbounds_server.sources.settings import StatusSettings
from inbounds_server.sources.status import Status

pytestmark = pytest.mark.anyio

ACME = Scope("acme")
JOB = {"job_id": "1", "workspace_id": "acme", "status": "failed"}


@pytest.fixture
def function(tmp_path, monkeypatch):
    """Writes the module `firm` beside the config, and returns the keys that name its function `read`."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(code):
        (tmp_path / "firm.py").write_text(f"import asyncio, sys, time\nJOB = {JOB}\n{textwrap.dedent(code)}")
        return {"kind": "python", "function": "firm:read"}

    return write


@pytest.mark.guarantee("G2", "G3")
@pytest.mark.parametrize("how", ["def", "async def"])
async def test_only_the_callers_own_job_is_released(jobs, function, how):
    code = """
        read(*, job_id, workspace):
            return {"1": JOB, "2": {"workspace_id": "globex"}, "3": [JOB | {"workspace_id": "globex"}, JOB]}.get(job_id)
    """
    source = jobs(**function(f"{how} {textwrap.dedent(code).strip()}"))
    assert [await source.read(ACME, job_id) for job_id in "1234"] == [JOB, None, JOB, None]
    assert {finding.level for finding in await source.check(["acme"])} == {"ok"}


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def read(workspace, job_id): raise ValueError('hunter2')", "ValueError at line 3 of firm.py"),
        ("async def read(workspace, job_id): sys.exit('hunter2')", "SystemExit"),
        ("def read(workspace, job_id): yield {}['hunter2']", "KeyError"),
        ("def read(workspace, job_id): return 'hunter2'", "returned a str"),
        ("def read(workspace, job_id): return {'status': 'hunter2'}", "no workspace_id"),
        ("def read(workspace, id): pass", "by name: workspace, job_id"),
        ("def other(): pass", "no function or class read"),
        ("import not_installed", "not_installed"),
    ],
)
async def test_a_fault_is_no_denial_and_none_of_its_text_is_released(jobs, function, caplog, code, words):
    source = jobs(**function(code))
    failure, (finding,) = await source.read(ACME, "1"), await source.check()
    assert (failure.code, finding.level) == (Code.UNAVAILABLE, "fault")
    assert words in finding.detail + finding.remedy
    assert "hunter2" not in f"{failure} {finding} {caplog.text}"


@pytest.mark.parametrize(
    "code",
    [
        "def read(workspace, job_id): time.sleep(0.5)",
        "async def read(workspace, job_id): await asyncio.sleep(60)",
        "async def read(workspace, job_id): time.sleep(0.5)",
    ],
)
async def test_a_hang_is_a_timeout(jobs, function, code):
    assert (await jobs(**function(code), timeout_seconds=0.05).read(ACME, "1")).code is Code.TIMEOUT


@pytest.mark.parametrize("how", ["def", "async def"])
async def test_what_a_function_prints_stays_out_of_a_commands_output(jobs, function, capsys, how):
    source = jobs(
        **function(f"print('loading')\n{how} read(workspace, job_id): return print('reading') or JOB")
    )
    assert await source.read(ACME, "1") == JOB
    print("ours")
    assert capsys.readouterr() == ("ours\n", "loading\nreading\n")


async def test_async_functions_keep_one_loop_between_calls(jobs, function):
    code = "async def read(workspace, job_id): return JOB | {'loop': id(asyncio.get_running_loop())}"
    source = jobs(**function(code))
    with anyio.fail_after(20):
        assert await source.read(ACME, "1") == await source.read(ACME, "1")


async def test_a_module_may_import_its_neighbour_or_be_installed(jobs, function, tmp_path):
    (tmp_path / "firms_records.py").write_text(f"def read(workspace, job_id): return {JOB}")
    assert await jobs(**function("from firms_records import read")).read(ACME, "1") == JOB
    assert await jobs(kind="python", function=f"{__name__}:installed").read(ACME, "1") == JOB


def installed(workspace, job_id):
    return JOB


@pytest.mark.guarantee("G2")
async def test_a_lookup_gets_its_arguments_and_has_every_row_checked(lookup, function):
    code = """
        def read(workspace, owner, most=2):
            return ({"workspace_id": owner or workspace, "n": n} for n in range(most))
    """
    optional = {"required": False}
    source = lookup(**function(code), arguments={"owner": optional, "most": optional | {"type": "integer"}})
    assert len((await source.read(ACME, {"owner": None, "most": None}))["rows"]) == 2
    assert (await source.read(ACME, {"owner": None, "most": 10**12}))["truncated"]
    assert (await source.read(ACME, {"owner": "globex", "most": None})).code is Code.UNAVAILABLE


@pytest.mark.guarantee("G2")
async def test_a_status_function_is_reported_as_a_page_is(function, tmp_path):
    code = """
        import datetime
        def read(workspace):
            incident = {"name": "Slow exports", "components": ["Exports"], "latest_update": "Found it."}
            incident |= {"started_at": datetime.datetime(2026, 3, 12, tzinfo=datetime.UTC), "workspace_id": "acme"}
            return {"indicator": "minor", "incidents": [incident], "on_call": "ann"}
    """
    source = Status(StatusSettings(**function(code)), tmp_path)
    data = await source.read(ACME, "2026-03-13")
    assert (data["indicator"], data["incidents"], "on_call" in data) == (
        "minor",
        data["around"]["incidents"],
        False,
    )
    assert (data["incidents"][0]["components"], data["incidents"][0]["latest_update"]) == (
        ["Exports"],
        "Found it.",
    )
    assert (await source.read(Scope("globex"), None)).code is Code.UNAVAILABLE
    await source.aclose()
