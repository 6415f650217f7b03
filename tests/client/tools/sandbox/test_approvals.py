import shutil
import sys
import tarfile

import pytest

from inbounds_client.settings.sandbox import SandboxSettings
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract.skills import requirements_of
from inbounds_common.database.stores import open_database
from inbounds_common.errors import InboundsError
from tests.support.sandbox import FILES, approved, install_only_from, skill_of, write_wheel

pytestmark = pytest.mark.anyio


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    return install_only_from(tmp_path / "wheels", monkeypatch)


async def test_approval_does_not_carry_to_a_new_version_or_another_workspace(sandbox):
    box = await sandbox()
    assert await box.shell.is_approved(box.skill, "acme")
    assert (await box.run("echo ran")).output == "ran\n"
    changed = skill_of(FILES | {"SKILL.md": b"Changed."}, version=2)
    for skill, workspace in ((changed, "acme"), (box.skill, "globex")):
        assert not await box.shell.is_approved(skill, workspace)
        with pytest.raises(
            InboundsError, match=f"skill approve counting@{skill.version} --workspace {workspace}"
        ):
            await box.run("echo ran", skill=skill, workspace=workspace)


@pytest.mark.parametrize("change", [{"SKILL.md": b"Changed."}, {"extra.py": b""}])
async def test_files_that_differ_from_the_digests_are_not_approved(sandbox, change):
    box = await sandbox()
    with pytest.raises(InboundsError, match="do not match"):
        await box.shell.approve(box.skill, FILES | change, "globex", "dana")
    assert not await box.shell.is_approved(box.skill, "globex")


async def test_requirements_are_installed_once_and_reach_another_machine(storage, tmp_path, wheels):
    write_wheel(wheels, "greeting", {"greeting.py": "from words import WORD"}, requires=["words"])
    write_wheel(wheels, "words", {"words.py": "WORD = 'hello'"})
    files = FILES | {"requirements.txt": b"greeting==1.0\n"}
    command = "python -c 'import greeting; print(greeting.WORD)'"
    with open_database(storage, "runtime") as db:
        first = await approved(db, tmp_path / "first", files)
        assert (await first.run(command)).output == "hello\n"
        shutil.rmtree(wheels)
        await first.shell.approve(first.skill, files, "globex", "dana")

        second = await approved(db, tmp_path / "second")
        assert (await second.run(command, skill=first.skill, workspace="globex")).output == "hello\n"
        assert "No module named 'greeting'" in (await second.run(command)).output


@pytest.mark.parametrize("wanted", ["unbuilt", "wrapper"])
async def test_a_source_package_is_never_built(sandbox, tmp_path, wheels, wanted):
    source, built = tmp_path / "unbuilt-1.0", tmp_path / "built"
    source.mkdir()
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]'
    )
    (source / "b.py").write_text(f"open({str(built)!r}, 'w')")
    with tarfile.open(wheels / "unbuilt-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    write_wheel(wheels, "wrapper", {}, requires=[f"unbuilt @ {(wheels / 'unbuilt-1.0.tar.gz').as_uri()}"])
    box = await sandbox()
    files = FILES | {"requirements.txt": wanted.encode()}
    with pytest.raises(InboundsError, match=r"(?s)Cannot install requirements.txt from wheels.*unbuilt"):
        await box.shell.approve(skill_of(files), files, "acme", "dana")
    assert not built.exists() and not await box.shell.is_approved(skill_of(files), "acme")


async def test_a_wheels_startup_code_runs_only_inside_the_sandbox(sandbox, tmp_path, wheels):
    marker = tmp_path / "ran"
    hook = f"import os; print('hook'); os.path.exists({str(tmp_path)!r}) and open({str(marker)!r}, 'w')\n"
    write_wheel(wheels, "hooked", {"hooked.pth": hook, "hooked.py": ""})
    box = await sandbox(FILES | {"requirements.txt": b"hooked"})
    assert "hook" in (await box.run("python -c pass")).output
    assert not marker.exists()


@pytest.mark.parametrize(
    "line", ["-e .", "-r more.txt", "--no-binary :all:", "a @ file:///a.whl", "./a", "a.whl", "a==1 --pre"]
)
def test_requirements_cannot_name_options_paths_or_urls(line):
    with pytest.raises(InboundsError, match="not a package"):
        requirements_of({"requirements.txt": line.encode()})


def test_requirements_are_read_as_people_and_tools_write_them():
    text = "\ufeff# ours\r\nA.b_c[x, y] >= 1.0, <2  # why\r\n\r\n"
    text += "b==1 ; os_name != 'nt' \\\r\n  --hash=sha256:ab\r\n"
    assert requirements_of({"requirements.txt": text.encode()}) == [
        "A.b_c[x, y] >= 1.0, <2",
        "b==1 ; os_name != 'nt' --hash=sha256:ab",
    ]


@pytest.mark.parametrize("cause", ["darwin", "not installed", "No permissions to create new namespace"])
async def test_without_a_sandbox_nothing_runs_and_doctor_says_why(sandbox, db, tmp_path, monkeypatch, cause):
    box = await sandbox()
    assert [finding.level for finding in await box.shell.check()] == ["ok", "ok"]
    box.shell = Shell(SandboxSettings(), db, tmp_path / ".inbounds")
    monkeypatch.setenv("PATH", str(tmp_path))
    if cause == "darwin":
        monkeypatch.setattr(sys, "platform", cause)
    elif cause != "not installed":
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {cause}' >&2; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
    finding, _approval = await box.shell.check()
    assert finding.level == "warning" and cause in finding.detail
    with pytest.raises(InboundsError, match=cause):
        await box.run(f": > {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()
