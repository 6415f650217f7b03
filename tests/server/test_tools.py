from types import SimpleNamespace

import pytest

from inbounds_common.contract.tools import Code, Failure
from inbounds_server.core import refusals
from inbounds_server.core.visibility import Scope
from inbounds_server.search.index import SearchDocs
from inbounds_server.service import register
from inbounds_server.sources.jobs import ReadJobStatus
from inbounds_server.sources.status import ReadServiceStatus

pytestmark = pytest.mark.anyio

ACME = Scope("acme")


async def run(arguments, docs=None, jobs=None, status=None):
    return await register(docs, jobs, status)[arguments.tool].run(ACME, arguments)


async def echo(*arguments):
    return arguments


async def read_job(found):
    async def read(scope, job_id):
        return found

    return await run(ReadJobStatus(job_id="J-1"), jobs=SimpleNamespace(read=read))


@pytest.mark.guarantee("G2", "G3")
async def test_whatever_a_source_returns_only_the_workspaces_own_job_is_released():
    job = {"job_id": "J-1", "workspace_id": "acme"}
    assert await read_job(job) == job
    for found in (None, {}, *({"workspace_id": owner} for owner in ("globex", "ACME", "acme ", None))):
        assert await read_job(found) == refusals.DENIED
    assert "does not tell whether the job exists" in refusals.DENIED.message


async def test_a_sources_failure_is_not_a_denial():
    assert await read_job(Failure(Code.TIMEOUT, "Slow.")) == Failure(Code.TIMEOUT, "Slow.")


async def test_a_search_and_the_status_get_the_scope():
    source = SimpleNamespace(search=echo, read=echo)
    assert await run(SearchDocs(query="export", limit=2), docs=source) == (ACME, "export", 2, "", "")
    assert await run(ReadServiceStatus(around="2026-03-12"), status=source) == (ACME, "2026-03-12")


@pytest.mark.guarantee("G8")
async def test_secrets_are_masked_in_passages_and_in_the_status():
    async def found(*arguments):
        return {"results": [{"text": "Log in with password: Zq81xLw0"}]}

    source, masked = (
        SimpleNamespace(search=found, read=found),
        "Log in with password: [masked password or key]",
    )
    for arguments in (SearchDocs(query="log in"), ReadServiceStatus()):
        assert await run(arguments, docs=source, status=source) == {"results": [{"text": masked}]}


@pytest.mark.parametrize(
    "arguments, section", [(ReadJobStatus(job_id="J-1"), "[jobs]"), (ReadServiceStatus(), "[status]")]
)
async def test_a_source_that_is_not_configured_is_unavailable(arguments, section):
    failure = await run(arguments)
    assert failure.code == Code.UNAVAILABLE and section in failure.message


async def test_a_job_with_another_id_says_which_was_asked_for():
    job = {"job_id": "J-41", "workspace_id": "acme"}
    assert await read_job(job) == job | {"asked_for": "J-1"}


async def test_the_operator_is_told_when_every_workspace_is_denied_but_not_when_one_guesses(caplog):
    async def read(scope, job_id):
        return {"job_id": job_id, "workspace_id": scope.workspace} if job_id == "J-1" else None

    tool = register(None, SimpleNamespace(read=read), None)["read_job_status"]

    async def alerts_after(workspaces, job_id):
        for workspace in workspaces:
            await tool.run(Scope(workspace), ReadJobStatus(job_id=job_id))
        return caplog.text.count("the source may be broken")

    assert await alerts_after("a" * 9, "J-2") == 0
    assert await alerts_after("a", "J-1") == await alerts_after("abcd", "J-2") == 0
    assert await alerts_after("e", "J-2") == 1
