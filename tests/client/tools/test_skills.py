import shlex
import sys

import pytest
from mcp import MCPError
from mcp.extensions.skills.client import SkillsClientExtension

from inbounds_client.tools.connection import SkillLibrary
from inbounds_common.contract.skills import SkillError, SkillRef
from inbounds_common.settings import Storage
from inbounds_server.core import keys
from inbounds_server.skills import registry
from tests.support.firm import make_firm, mcp_client
from tests.support.node import conformance
from tests.support.skill_files import skill_server

pytestmark = pytest.mark.anyio

# The host that the conformance suite starts. Left alone by a bad SKILL.md, it would go on to the next file.
HOST = """
import os, pathlib, sys, anyio, mcp
from inbounds_common.contract.skills import SkillError
from mcp.extensions.skills.client import SkillsClientExtension
from inbounds_client.tools.connection import SkillLibrary

async def main():
    async with mcp.Client(sys.argv[-1], mode="auto", extensions=[SkillsClientExtension()]) as client:
        library = SkillLibrary(client)
        [skill] = await library.catalog()
        try:
            for path in [] if "prefetch" in os.environ["MCP_CONFORMANCE_SCENARIO"] else skill.files:
                await library.read(skill, path)
        except SkillError as error:
            return str(error)
        return f"listed {skill.name}"

pathlib.Path(__file__).with_name("outcome").write_text(anyio.run(main))
"""


@pytest.fixture
async def server(tmp_path):
    async with skill_server(Storage(path=tmp_path)) as server:
        yield server


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_bundled_skill_arrives_over_http_with_no_command_run(tmp_path, mode):
    firm = make_firm(tmp_path)
    _, token = firm.key("workspace", "acme")
    with firm.serving() as server:
        async with mcp_client(server.url, token, mode=mode, extensions=[SkillsClientExtension()]) as client:
            library = SkillLibrary(client)
            skill = await library.find("failed-exports")
            assert skill in await library.catalog()
            assert await library.find("no-such-skill") is None
            assert firm.rows("select * from audit where event = 'skill.read'") == []
            assert b"# Failed exports" in await library.read(skill)


async def test_find_gives_the_version_that_was_asked_for(server):
    digests = [server.add(body=body)["digest"] for body in "abc"]
    server.change(registry.choose_default, "", "refunds", 2)
    async with server.connect("acme") as client:
        library = SkillLibrary(client)
        for wanted, number in {"refunds": 2, "refunds@1": 1, " Refunds@v2": 2, "refunds@latest": 3}.items():
            skill = await library.find(wanted)
            assert (skill.version, skill.digest) == (number, digests[number - 1])
        for missing in ("refunds@4", "refunds@0", "refunds@", "other", "../refunds", ""):
            assert await library.find(missing) is None
        server.add(body="private", owner="acme")
        assert (await library.find("refunds@1")).private
        assert await library.find("refunds@2") is None


@pytest.mark.guarantee("G10")
async def test_a_stored_pin_outlives_a_moved_default_and_a_private_namesake(server):
    server.add(body="Pinned.", files={"100% a#b.md": "Pinned file."})
    async with server.connect("acme") as client:
        stored = (await SkillLibrary(client).find("refunds")).model_dump_json()
    server.add(body="Newer.")
    server.add(body="Private.", owner="acme")
    async with server.connect("acme") as client:
        library, pinned = SkillLibrary(client), SkillRef.model_validate_json(stored)
        assert b"Private." in await library.read(await library.find("refunds"))
        assert b"Pinned." in await library.read(pinned)
        assert await library.read(pinned, "100% a#b.md") == b"Pinned file."


@pytest.mark.guarantee("G2")
async def test_another_workspaces_pin_reads_nothing(server):
    server.add(body="For globex.", owner="globex")
    server.add(body="For acme.", owner="acme")
    async with server.connect("globex") as globex, server.connect("acme") as acme:
        pinned = await SkillLibrary(globex).find("refunds")
        assert b"For globex." in await SkillLibrary(globex).read(pinned)
        with pytest.raises(SkillError, match="digest that was pinned"):
            await SkillLibrary(acme).read(pinned)


@pytest.mark.parametrize("path", ["missing.md", "../failed-exports/SKILL.md", "/SKILL.md", "", "a\0"])
async def test_an_unlisted_file_is_not_even_asked_for(server, path):
    server.add()
    async with server.connect("acme") as client:
        library = SkillLibrary(client)
        with pytest.raises(SkillError, match="cannot be used"):
            await library.read(await library.find("refunds"), path)
    assert server.rows("select * from audit where event = 'skill.read'") == []


async def test_a_file_changed_in_the_database_is_not_used(server):
    server.add(files={"a.md": "Good"})
    async with server.connect("acme") as client:
        library = SkillLibrary(client)
        skill = await library.find("refunds")
        assert await library.read(skill, "a.md") == b"Good"
        with server.service.db.writing() as tx:
            tx.execute("update skill_files set content = ? where digest = ?", b"Evil", skill.files["a.md"])
        with pytest.raises(SkillError, match="does not match the digest"):
            await library.read(skill, "a.md")


async def test_a_refusal_is_a_skill_error_and_a_fault_is_not(server):
    caller = server.caller("workspace", "acme")
    async with server.connect(caller) as client:
        library = SkillLibrary(client)
        skill = await library.find("failed-exports")
        server.change(keys.revoke, caller.key_id)
        with pytest.raises(SkillError, match="revoked"):
            await library.read(skill)
        with server.service.db.writing() as tx:
            tx.execute("alter table keys rename to elsewhere")
        with pytest.raises(MCPError):
            await library.read(skill)


@pytest.mark.parametrize(
    ("scenario", "outcome"),
    [
        ("no-prefetch", "listed pdf-processing"),
        ("verify-digest", "does not match the digest"),
        ("verify-size", "bytes, but its entry says"),
        ("verify-frontmatter", "does not match the frontmatter"),
    ],
)
def test_the_library_conforms_as_a_client(tmp_path, scenario, outcome):
    (tmp_path / "host.py").write_text(HOST)
    command = shlex.join([sys.executable, str(tmp_path / "host.py")])
    checks = conformance(
        "client", "--command", command, "--scenario", f"sep-2640-client-{scenario}", "--timeout", "120000"
    )
    assert {check["status"] for check in checks} == {"SUCCESS"}, checks
    assert outcome in (tmp_path / "outcome").read_text()  # the suite would also pass a client that crashed
