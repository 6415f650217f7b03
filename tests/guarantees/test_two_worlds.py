"""Two firms that differ only in globex's data must give acme the same bytes, over real HTTP."""

import re
import sqlite3
from contextlib import closing

import httpx
import pytest

from inbounds_common.database.stores import open_database
from inbounds_server.core.store import open_store
from inbounds_server.search.sync import sync_docs
from tests.support import needs
from tests.support.firm import make_firm
from tests.support.skill_files import add_skill, write_files

pytestmark = pytest.mark.guarantee("G2", "G3")

# This query filters by nothing, so that the server's own check is all that keeps the two apart.
CARELESS_JOBS = """
[jobs]
kind = "sql"
url = "sqlite:///jobs.db"
query = "select * from jobs where job_id = :job_id and :workspace is not null"

[[lookups]]
name = "list_jobs"
description = "This workspace's jobs."
kind = "sql"
url = "sqlite:///jobs.db"
query = "select * from jobs where workspace_id = :workspace order by job_id"
"""
PUBLIC = {
    "help/roles.md": "# Roles\n\nAn owner gives the editor role.\n",
    "help/buckets.md": "# Buckets\n\nExports go to a bucket. A slow bucket delays exports.\n",
}
# Words that acme searches for, in numbers that would change every statistic of a shared index.
GLOBEX = {
    f"globex/{n}.md": f"# Role {n}\n\n{'editor role zeppelin ' * n} 导出 экспорт\n" for n in range(1, 20)
}
QUERIES = ("editor role bucket", "slow exports", "zeppelin", "GLOBEX_ONLY_CODE", "导出 экспорт", "")
JOB_IDS = ("J-1", "J-9", "J-404", "j-9", "J-9' or '1'='1", "%")
SKILL_URIS = [
    f"skill://{version}{name}/SKILL.md"
    for version in ("", "shared.1/", "private.1/", "private.2/", "private.latest/")
    for name in ("refunds", "zeppelin", "own")
]


def tool(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


PROBES = [
    *((f"{what}/list", {}) for what in ("tools", "skills", "resources", "prompts")),
    *(tool("search_docs", query=query, limit=limit) for query in QUERIES for limit in (1, 10)),
    *(tool("search_docs", query="role", source=page) for page in ("roles.md", "1.md", "contract.md")),
    tool("read_job_status", job_id="J-9", workspace="globex"),
    *((method, {"uri": uri}) for method in ("skills/get", "resources/read") for uri in SKILL_URIS),
    *(("prompts/get", {"name": name}) for name in ("refunds", "zeppelin")),
    tool("list_jobs"),
    tool("list_jobs", workspace="globex"),
]
DRAFTING = [
    ("tools/list", {}),
    tool("list_jobs"),
    *(tool("load_skill", name=name) for name in ("own", "zeppelin")),
    *(
        tool("submit_draft", claims=[{"text": "A job failed.", "evidence": evidence, "quote": quote}])
        for evidence in ("E1", "E2")
        for quote in ("status: failed", "GLOBEX_ONLY_CODE")
    ),
]


def ask(web, token, probes):
    """Everything that comes back, but for the time of day."""
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    for method, params in probes:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = web.post("/mcp", json=body, headers=headers)
        kept = [header for header in response.headers.items() if header[0] != "date"]
        yield re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", f"{response.status_code} {kept} {response.text}")


def build(folder, extra, *, globex_exists):
    firm = make_firm(folder, jobs=CARELESS_JOBS, extra=extra)
    write_files(folder, PUBLIC | (GLOBEX if globex_exists else {}))
    with open_store(firm.config.storage) as db, firm.serving():
        add_skill(db, "refunds")
        if globex_exists:
            for name, body in [
                ("refunds", "One."),
                ("refunds", "Two."),
                ("zeppelin", "Fly."),
                ("own", "Theirs."),
            ]:
                add_skill(db, name, body, owner="globex")
        add_skill(db, "own", "Ours.", owner="acme")
    if not globex_exists:
        (folder / "globex/contract.md").unlink()
        with closing(sqlite3.connect(folder / "jobs.db")) as jobs, jobs:
            jobs.execute("delete from jobs where workspace_id = 'globex'")
    with open_database(firm.config.storage, "docs") as db:
        sync_docs(firm.config.docs, db, search=firm.config.search, allow_empty=True)
    return firm


def transcript(firm, workspace, *, neighbour_is_busy=False):
    with firm.serving() as server, httpx.Client(base_url=server.url, trust_env=False, verify=False) as web:

        def token(workspace, **terms):
            wanted = {"workspace": workspace, "ticket": "1", "attempts": 99, "seconds": 600, **terms}
            operator = {"Authorization": f"Bearer {server.operator_key}"}
            return web.post("/operator/grants", json=wanted, headers=operator).json()["token"]

        if neighbour_is_busy:  # it warms every cache, spends its grant and is denied
            list(ask(web, token("globex"), [*PROBES[:16], *[tool("read_job_status", job_id="J-1")] * 2]))
            list(ask(web, token("globex", drafts=True), [tool("list_jobs"), *DRAFTING]))
        said = [
            *ask(web, token(workspace), PROBES),
            *ask(web, token(workspace, audience="staff"), PROBES[4:8]),
            *ask(web, token(workspace, drafts=True), DRAFTING),
        ]
        for job_id in JOB_IDS:  # a grant each, since a denial ends one
            said += ask(web, token(workspace), [tool("read_job_status", job_id=job_id)] * 2)
        return said


@pytest.fixture(scope="module", params=["by words", "by meaning"])
def worlds(request, tmp_path_factory):
    extra = (
        f'[search]\nmodel = "{needs.model("Xenova/all-MiniLM-L6-v2")}"'
        if request.param == "by meaning"
        else ""
    )
    return [build(tmp_path_factory.mktemp("world"), extra, globex_exists=exists) for exists in (False, True)]


def test_another_workspaces_jobs_docs_skills_and_calls_change_no_byte(worlds):
    alone, beside = transcript(worlds[0], "acme"), transcript(worlds[1], "acme", neighbour_is_busy=True)
    assert alone == beside
    assert ('"similarity":' in "".join(alone)) == bool(worlds[0].config.search.model)
    assert all(words in "".join(alone) for words in ("EXPORT_ROLE_REQUIRED", "Ours.", "bluebird", "roles.md"))
    assert all(
        words in "".join(alone) for words in ('"rows":[{', '"reply":"A job failed."', "DRAFT_REJECTED")
    )
    own, _, foreign, _, missing, *_ = beside[-2 * len(JOB_IDS) :]
    assert own != foreign == missing and "PERMISSION_DENIED" in foreign


def test_the_same_probes_do_tell_the_worlds_apart_for_the_owner(worlds):
    without, with_data = ("".join(transcript(firm, "globex")) for firm in worlds)
    for words in ('GLOBEX_ONLY_CODE","current_role', "editor role zeppelin", "Fly.", "Theirs."):
        assert words in with_data and words not in without
