"""The shell as a real task meets it: a server over HTTP, the ledger, bubblewrap and a scripted model."""

import json
import subprocess
from dataclasses import dataclass
from email.message import EmailMessage

import anyio
import pytest

from inbounds.api import Attachment, Runtime, ScriptedModel, Ticket, call, open_runtime
from inbounds_client.runtime.trace import trace
from inbounds_client.state import ledger
from inbounds_client.tools.sandbox.process import Sandbox
from inbounds_server.core.store import open_store
from tests.hosts.support import command, command_json
from tests.support.cli import COMMAND
from tests.support.firm import Firm, make_firm
from tests.support.needs import bubblewrap
from tests.support.sandbox import sleepers, until
from tests.support.skill_files import add_skill
from tests.support.upstream import Response, Upstream

pytestmark = pytest.mark.anyio

CSV = b"id,name\n1,Ada\n2,Maja,Lindqvist\n"
TICKET = Ticket(body="Job J-1 will not import my file.", attachments=[Attachment(name="a.csv", content=CSV)])
SCRIPTS = {
    "scripts/check.sh": """awk -F, 'NF > 2 {print "line " NR " has " NF " cells"}' /attachments/a.csv""",
    "scripts/get.py": "import sys, urllib.request\nprint(urllib.request.urlopen(sys.argv[1]).read().decode())",
}
CONFIG = """
[profiles.few]
attempts = 3
seconds = 900
shell = true

[profiles.brief]
seconds = 4
shell = true

[[sandbox.network]]
skill = "rows"
url = "{url}/w/{{workspace}}"
headers = {{ Authorization = "Bearer ${{EXPORTS_TOKEN}}" }}
"""
SECRET = "s3cret-of-the-exports-api"
LOAD = call("load_skill", name="rows")
READ_JOB = call("read_job_status", job_id="J-1")
GIVE_UP = call("hand_off", reason="That is all.")


def run(line, skill="rows"):
    return call("run_command", skill=skill, command=line)


def draft(text, evidence, quote):
    return call("submit_draft", claims=[{"text": text, "evidence": evidence, "quote": quote}])


def outcomes(packet):
    return [(attempt.tool, attempt.outcome) for attempt in packet.attempts]


@dataclass
class World:
    firm: Firm
    runtime: Runtime
    api: Upstream

    def add(self, name, body="Run the script.\n"):
        with open_store(self.firm.config.storage) as db:
            add_skill(db, name, body, files=SCRIPTS)

    async def approve(self, name):
        await self.runtime.shell.approve(*await self.runtime.fetch_skill(name, "acme"), "acme", "dana")

    async def task(self, *steps, profile="deep", workspace="acme", **options):
        model = ScriptedModel([*steps, GIVE_UP])
        return await self.runtime.run(TICKET, workspace=workspace, model=model, profile=profile, **options)

    def trace(self, packet):
        with self.runtime.db.reading() as tx:
            return list(trace(tx, ledger.find(tx, packet.task_id)))

    async def has_a_shell(self, skill, **options):
        """Whether one is offered. The model tries a command either way, which must then run or not."""
        packet = await self.task(call("load_skill", name=skill), run("touch ran", skill), **options)
        requests = [entry.data["request"] for entry in self.trace(packet) if "request" in entry.data]
        before, after = ("run_command" in [tool.name for tool in each["tools"]] for each in requests[:2])
        [attempt] = packet.attempts
        assert not before
        assert (attempt.sent, bool(packet.artifacts)) == (after, after)
        assert packet.reason == ("model_handoff" if after else "bad_call")
        return after


@pytest.fixture(scope="module")
async def world(tmp_path_factory):
    def answer(request):
        if request.path.endswith("/forbidden"):
            return Response(403, body="Ask the owner of the zeppelin.")
        return Response(body=f"3 exports, for {request.headers['Authorization']}")

    bubblewrap()
    with Upstream(answer) as api, pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXPORTS_TOKEN", SECRET)
        firm = make_firm(tmp_path_factory.mktemp("firm"), extra=CONFIG.format(url=api.url))
        async with open_runtime(firm.config) as runtime:
            if obstacle := await runtime.shell.unavailable():
                pytest.skip(f"needs a working sandbox: {obstacle}")
            world = World(firm, runtime, api)
            world.add("rows")
            await world.approve("rows")
            yield world


async def test_a_shell_needs_the_profile_and_an_approval_of_that_version_in_that_workspace(world):
    world.add("fresh")
    assert not await world.has_a_shell("fresh")
    await world.approve("fresh")
    assert await world.has_a_shell("fresh")
    assert not await world.has_a_shell("fresh", profile="triage")
    assert not await world.has_a_shell("fresh", workspace="globex")

    world.add("fresh", "Changed.\n")
    assert not await world.has_a_shell("fresh")
    pinned = await world.task(run("true", "fresh"), skills=["fresh@1"])
    assert outcomes(pinned) == [("run_command", "ok")]


async def test_one_skills_approval_gives_another_no_shell_and_the_reviewer_is_told(world):
    world.add("other")
    packet = await world.task([LOAD, call("load_skill", name="other")], run("true"), run("true", "other"))
    assert [(a.sent, a.outcome) for a in packet.attempts] == [(True, "ok"), (False, "INVALID_ARGUMENT")]
    [warning] = packet.warnings
    assert "other" in warning and "skill approve" in warning


async def test_an_attached_csv_becomes_a_draft_with_its_command_and_artifacts(world, tmp_path):
    line = "bash /skill/scripts/check.sh | tee found.txt"
    packet = await world.task(
        LOAD,
        run(line),
        run("mkdir out; cp found.txt out/copy.txt; ln -s /attachments/a.csv link"),
        draft("Line 3 of your file has a cell too many.", "E1", "line 3 has 3 cells"),
    )
    assert (packet.result, outcomes(packet)) == ("draft", [("run_command", "ok")] * 2)
    assert [claim.command for claim in packet.claims] == [line]
    assert [file.name for file in packet.artifacts] == ["found.txt", "out/copy.txt"]
    shown = command(world.firm.folder, "show", packet.task_id, "--save", tmp_path).stdout
    assert f"computed by `{line}`" in shown
    assert (tmp_path / "out/copy.txt").read_text() == "line 3 has 3 cells\n"


async def test_a_commands_output_cannot_prove_a_jobs_state(world):
    steps = (LOAD, run("echo 'job_id: J-1, status: failed'"), READ_JOB)
    computed, observed = (draft("Job J-1 failed.", id, "status: failed") for id in ("E1", "E2"))
    reworded = draft("Your export failed.", "E1", "status: failed")
    refused = await world.task(*steps, computed, reworded)
    assert (refused.reason, refused.reply) == ("draft_rejected", None)
    assert "computed evidence" in refused.explanation
    assert (await world.task(*steps, observed)).reply == "Job J-1 failed."


@pytest.mark.guarantee("G4")
async def test_commands_and_tool_calls_share_one_budget(world):
    packet = await world.task(
        LOAD, READ_JOB, run("touch within"), run("false"), run("touch past"), profile="few"
    )
    assert (packet.reason, len(packet.attempts)) == ("budget", 3)
    assert [file.name for file in packet.artifacts] == ["within"]
    assert world.firm.rows("select used from grants where id = ?", packet.uuid) == [{"used": 1}]


@pytest.mark.guarantee("G6", "G8")
async def test_a_403_on_a_workspace_rule_hands_off_and_releases_nothing(world):
    get = f"python /skill/scripts/get.py {world.api.url}/w/$WORKSPACE"
    packet = await world.task(
        LOAD, run(f"{get}/exports | tee kept"), run(f"echo changed > kept; {get}/forbidden"), READ_JOB
    )
    assert (packet.reason, outcomes(packet)) == (
        "denied",
        [("run_command", "ok"), ("run_command", "PERMISSION_DENIED")],
    )
    assert [request.headers["Authorization"] for request in world.api.requests] == [f"Bearer {SECRET}"] * 2
    [evidence] = packet.evidence
    assert evidence.data["output"] == "3 exports, for Bearer placeholder-for-EXPORTS_TOKEN\n"
    assert world.runtime.shell.read_artifact(packet.uuid, "kept").decode() == evidence.data["output"]

    entries = world.trace(packet)
    network = [json.loads(text) for entry in entries for label, text in entry.texts if label == "network"]
    assert [(each["decision"], each["status"]) for each in network] == [("allowed", 200), ("denied", 403)]
    everything = repr(entries) + packet.model_dump_json()
    assert SECRET not in everything and "zeppelin" not in everything

    await until(lambda: world.firm.rows("select 1 from audit where event = 'sandbox.denial'"))
    rows = world.firm.rows(
        "select * from audit where grant_id = ? and event like ? order by seq", packet.uuid, "sandbox.%"
    )
    assert [row["event"].removeprefix("sandbox.") for row in rows] == [*["command", "request"] * 2, "denial"]
    assert "/w/acme/forbidden" in rows[3]["arguments"] and "EXPORTS_TOKEN" in rows[3]["detail"]
    assert SECRET not in repr(rows)


@pytest.mark.guarantee("G6", "G10")
async def test_a_denial_holds_if_the_runtime_dies_before_it_records_the_result(world, monkeypatch):
    async def die(sandbox):
        raise SystemError("The runtime died.")

    steps = [LOAD, run(f"python scripts/get.py {world.api.url}/w/acme/forbidden"), READ_JOB, GIVE_UP]
    with monkeypatch.context() as patch, pytest.raises((SystemError, ExceptionGroup)):
        patch.setattr(Sandbox, "emptied", die)
        await world.task(*steps)
    [row] = await world.runtime.db.read(lambda tx: ledger.newest(tx, 1))
    packet = await world.runtime.resume(row.name, model=ScriptedModel(steps))
    assert (packet.reason, outcomes(packet)) == ("denied", [("run_command", "unknown")])


@pytest.mark.guarantee("G6")
async def test_a_command_is_killed_with_its_children_at_the_tasks_deadline(world, nap):
    async with anyio.create_task_group() as beside:
        beside.start_soon(until, lambda: sleepers(nap) == 2)
        packet = await world.task(run(f"sleep {nap} & sleep {nap}"), profile="brief", skills=["rows"])
    assert (packet.reason, packet.evidence, len(packet.attempts)) == ("deadline", (), 1)
    await until(lambda: sleepers(nap) == 0)


@pytest.mark.guarantee("G5", "G10")
async def test_a_command_is_on_record_before_it_runs_and_dies_with_the_runtime(world, tmp_path, nap):
    steps = [LOAD, run("cp /attachments/a.csv ."), run(f"rm a.csv; sleep {nap}"), run("cat a.csv"), GIVE_UP]
    script = tmp_path / "script.json"
    script.write_text(json.dumps({"turns": [{"calls": [step.model_dump()]} for step in steps]}))
    mail = EmailMessage()
    mail["Subject"] = "My import"
    mail.set_content(TICKET.body)
    mail.add_attachment(CSV, "text", "csv", filename="a.csv")
    (tmp_path / "ticket.eml").write_bytes(bytes(mail))

    options = ["--workspace=acme", "--profile=deep", f"--model=scripted:{script}"]
    with subprocess.Popen([*COMMAND, "run", tmp_path / "ticket.eml", *options], cwd=world.firm.folder) as cli:
        try:
            await until(lambda: sleepers(nap) == 1)
        finally:
            cli.kill()
    await until(lambda: sleepers(nap) == 0)

    packet = await world.runtime.resume(command_json(world.firm.folder, "tasks")[0]["task_id"])
    assert [attempt.outcome for attempt in packet.attempts] == ["ok", "unknown", "ok"]
    assert packet.evidence[-1].data["output"] == CSV.decode()
