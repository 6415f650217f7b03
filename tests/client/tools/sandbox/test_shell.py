import hashlib
import os
from pathlib import Path

import anyio
import pytest

from inbounds_client.settings.sandbox import SandboxSettings
from inbounds_client.state.ticket import Attachment
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.database.stores import open_database
from tests.support.needs import module
from tests.support.sandbox import FILES, approved

pytestmark = pytest.mark.anyio


async def test_the_work_folder_lasts_for_its_task_and_no_other(storage, tmp_path):
    with open_database(storage, "runtime") as db:
        box = await approved(db, tmp_path)
        await box.run(r"mkdir out; printf 'a\0b' > out/отчёт.bin; touch empty gone; echo 1 > changed")
        await box.run("echo 1 > theirs", task_id="another")
        result = await box.run("rm gone; echo 2 >> changed; ls")
        assert result.output.split() == ["SKILL.md", "changed", "empty", "out", "scripts"]
        assert [(a.name, a.size) for a in result.artifacts] == [
            ("changed", 4),
            ("empty", 0),
            ("out/отчёт.bin", 3),
        ]
        assert result.artifacts[0].digest == "sha256:" + hashlib.sha256(b"1\n2\n").hexdigest()

        desk = Shell(SandboxSettings(), db, tmp_path / "another machine")
        assert [desk.read_artifact("task", name) for name in ("out/отчёт.bin", "empty", "out", "theirs")] == [
            *(b"a\0b", b"", None, None)
        ]
        desk.discard("task")
        assert desk.read_artifact("task", "changed") is None
        assert desk.read_artifact("another", "theirs") == b"1\n"


async def test_a_lowered_disk_cap_does_not_lose_earlier_work(sandbox):
    await (await sandbox(disk_mb=4)).run("head -c 3M /dev/zero > big")
    result = await (await sandbox(disk_mb=1)).run("true")
    assert result.exit_code is None and "disk_mb" in result.output
    assert [artifact.size for artifact in result.artifacts] == [3 * 2**20]


async def test_no_attachment_is_lost_or_misplaced_for_its_name(sandbox):
    names = ["a.csv", "a.csv", "../skill/a.csv", "C:\\me\\b c.csv", "..", "", "x\n\0y", "é" * 300 + ".csv"]
    attachments = [Attachment(name=name, content=b"%d" % index) for index, name in enumerate(names)]
    result = await (await sandbox()).run("cd /attachments; grep -r ''", attachments=attachments)
    assert set(result.output.splitlines()) == {
        *("a.csv:0", "a-2.csv:1", "a-3.csv:2", "b c.csv:3", "attachment:4", "attachment-2:5", "x__y:6"),
        "é" * 98 + ".csv:7",
    }


async def test_odd_commands_and_output_give_a_result_that_can_be_stored(sandbox):
    box = await sandbox()
    for command in ("echo \0", "#" * 200_000):
        assert "not run" in (await box.run(command)).output
    assert (await box.run("--help")).exit_code == 127
    result = await box.run(r"printf 'a\0\377'; touch $'\377' $'a\nb'; exit 7")
    assert (result.exit_code, result.artifacts) == (7, [])
    assert result.output.startswith("a\ufffd\ufffd\n[sandbox: 2 links, special files or unusable names")


async def test_a_data_folder_that_commands_could_read_is_refused(sandbox, db):
    await sandbox()
    assert "/usr/share" in await Shell(SandboxSettings(), db, Path("/usr/share/app/.inbounds")).unavailable()


async def test_commands_leave_no_descriptors_open(sandbox):
    box = await sandbox(network=[{"skill": "counting", "url": "http://127.0.0.1:9/"}])
    await box.run("true")
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for seconds in (0, 0.05, 60):
        await box.run("sleep 0.1", seconds=seconds, attachments=[Attachment(name="a", content=b"")])
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


def test_a_command_inherits_no_open_file_under_the_desks_event_loop(sandbox, tmp_path):
    async def descriptors():
        return (await (await sandbox()).run("ls /proc/$$/fd; true")).output.split()

    module("uvloop")
    with (tmp_path / "ours").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        assert anyio.run(descriptors, backend_options={"use_uvloop": True}) == ["0", "1", "2"]


async def test_a_skills_relative_paths_work_and_only_what_a_command_wrote_is_kept(sandbox):
    script = b"from pathlib import Path\nPath('report.md').write_text(Path('assets/a.txt').read_text())"
    files = {"SKILL.md": b"", "scripts/run.py": script, "assets/a.txt": b"A", "report.md": b"Template"}
    box = await sandbox(files=files | {"scripts/hi.sh": b"#!/bin/sh\necho hi"})
    assert (await box.run("./scripts/hi.sh; /skill/scripts/hi.sh; rm -r assets")).output == "hi\nhi\n"
    result = await box.run("python scripts/run.py && echo B > assets/b.txt")
    assert [file.name for file in result.artifacts] == ["assets/b.txt", "report.md"]
    assert (
        await box.run("cat report.md assets/* /skill/report.md; echo C > assets/b.txt")
    ).output == "AAB\nTemplate"
    assert box.shell.read_artifact("task", "assets/b.txt") == b"C\n"


async def test_a_purge_leaves_no_copy_of_a_workspaces_skill(sandbox, db, tmp_path):
    box = await sandbox()
    await box.shell.approve(box.skill, FILES, "globex", "dana")
    box.shell.approvals.purge("acme")
    assert (await box.run("echo ran", workspace="globex")).output == "ran\n"
    box.shell.approvals.purge("globex")
    with db.reading() as tx:
        assert tx.all("select * from sandbox_environments") == []
    assert not list(tmp_path.rglob("SKILL.md"))
