"""Each limit beside a control, on this test's own files and loopback sockets."""

import shlex
import socket
import subprocess
import sys
import uuid

import anyio
import pytest

from inbounds_client.state.ticket import Attachment
from tests.support.needs import ROOT
from tests.support.sandbox import sleepers, until

pytestmark = pytest.mark.anyio


def python(code):
    return f"python -c {shlex.quote(code)}"


async def test_only_the_work_and_scratch_folders_can_be_written(sandbox):
    box = await sandbox()
    places = "/work/a /tmp/a /dev/shm/a /skill/a /skill/SKILL.md /attachments/a /attachments/t.csv /a /dev/a"
    result = await box.run(
        f"for f in {places} /env/a /env/lib/*/site-packages; do touch $f 2>/dev/null && echo $f; done;"
        "cat /attachments/t.csv; /skill/scripts/hello.sh",
        attachments=[Attachment(name="t.csv", content=b"a,b\n")],
    )
    assert result.output.split() == ["/work/a", "/tmp/a", "/dev/shm/a", "a,b", "hello"]


@pytest.mark.guarantee("G8")
async def test_the_database_config_and_code_cannot_be_seen(sandbox, tmp_path):
    box = await sandbox()
    (tmp_path / "inbounds.toml").write_text("# ours")
    ours = [tmp_path / "inbounds.toml", tmp_path / ".inbounds/runtime.db", ROOT / "pyproject.toml"]
    assert all(path.exists() for path in ours)
    paths = shlex.join(map(str, ours))
    result = await box.run(
        f'for f in {paths} /skill/SKILL.md /skill/../../runtime.db; do test -e "$f" && echo $f; done'
    )
    assert result.output.split() == ["/skill/SKILL.md"]
    assert "No module named" in (await box.run(python("import pydantic"))).output


@pytest.mark.guarantee("G8")
async def test_the_runtimes_environment_and_processes_cannot_be_seen(sandbox, monkeypatch):
    monkeypatch.setenv("OUR_KEY", "a-key-of-the-runtime")
    box = await sandbox(output_bytes=100_000)
    result = await box.run("env; cat /proc/[0-9]*/environ; echo; echo /proc/[0-9]*")
    assert "WORKSPACE=acme" in result.output
    assert "a-key-of-the-runtime" not in result.output
    assert result.output.splitlines()[-1] == "/proc/1 /proc/2"


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "abstract"])
async def test_the_hosts_sockets_cannot_be_reached(sandbox, tmp_path, kind):
    box = await sandbox()
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    style = socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM
    address = {"unix": str(tmp_path / "s"), "abstract": f"\0{uuid.uuid4()}"}.get(kind, ("127.0.0.1", 0))
    with socket.socket(family, style) as server:
        server.bind(address)
        if kind != "udp":
            server.listen()
        code = f"import socket; s = socket.socket({family:d}, {style:d})"
        code += f"; s.connect({server.getsockname()!r}); s.send(b'x')"
        receive = (lambda: server.recv(1)) if kind == "udp" else (lambda: server.accept()[0].close())
        server.setblocking(False)
        await box.run(python(code))
        with pytest.raises(BlockingIOError):
            receive()
        subprocess.run([sys.executable, "-c", code], check=True)
        server.settimeout(30)
        receive()


async def test_a_command_has_no_privileges_and_cannot_make_a_namespace(sandbox):
    box = await sandbox()
    result = await box.run("id -u; grep CapEff /proc/self/status")
    assert result.output.split() == ["65534", "CapEff:", "0" * 16]
    code = "import ctypes; c = ctypes.CDLL(None); print(*map(c.unshare, (0x400, 0x10000000, 0x20000)))"
    assert (await box.run(python(code))).output.split() == ["0", "-1", "-1"]  # files; users; mounts


async def test_a_command_is_killed_with_its_children_at_the_deadline(sandbox, nap):
    box = await sandbox()
    async with anyio.create_task_group() as group:
        group.start_soon(until, lambda: sleepers(nap) == 2)
        result = await box.run(
            f"echo begun | tee part; trap '' TERM; setsid sleep {nap} & sleep {nap}", seconds=2
        )
    assert (result.timed_out, result.exit_code, sleepers(nap)) == (True, None, 0)
    assert result.output == "begun\n\n[sandbox: stopped because its time ran out]"
    assert [artifact.name for artifact in result.artifacts] == ["part"]


async def test_the_operators_cap_on_time_holds_under_a_longer_deadline(sandbox):
    assert (await (await sandbox(seconds=0.2)).run("sleep 50")).timed_out
    assert not (await (await sandbox()).run("sleep 0.3")).timed_out


async def test_nothing_starts_when_no_time_is_left(sandbox):
    result = await (await sandbox()).run("touch ran", seconds=0)
    assert (result.timed_out, result.artifacts) == (True, [])


async def test_a_background_process_does_not_outlive_its_command(sandbox, nap):
    result = await (await sandbox()).run(f"setsid sleep {nap} & sleep 0.1; kill -0 $! && exit 3")
    assert (result.exit_code, sleepers(nap)) == (3, 0)


async def test_cancelling_kills_the_command_and_leaves_the_work_folder_as_it_was(sandbox, nap):
    box = await sandbox()
    await box.run("echo before > note")
    async with anyio.create_task_group() as group:
        group.start_soon(box.run, f"echo after > note; setsid sleep {nap} & sleep {nap}")
        await until(lambda: sleepers(nap) == 2)
        group.cancel_scope.cancel()
    await until(lambda: sleepers(nap) == 0)
    assert box.shell.read_artifact("task", "note") == b"before\n"


RUNTIME = """
import sys, anyio
from pathlib import Path
from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage
from tests.support.sandbox import approved
async def main(folder):
    box = await approved(open_database(Storage(path=folder), "runtime"), folder)
    await box.run("echo before > note")
    await box.run(sys.argv[2], seconds=100)
anyio.run(main, Path(sys.argv[1]))
"""


async def test_a_command_dies_with_the_runtime_and_earlier_work_survives(sandbox, tmp_path, nap):
    box = await sandbox()
    command = f"echo after > note; setsid sleep {nap} & sleep {nap}"
    with subprocess.Popen(
        [sys.executable, "-c", RUNTIME, tmp_path / ".inbounds", command], cwd=ROOT
    ) as runtime:
        try:
            await until(lambda: sleepers(nap) == 2)
        finally:
            runtime.kill()
    await until(lambda: sleepers(nap) == 0)
    assert (await box.run("cat note")).output == "before\n"


async def test_one_process_cannot_pass_the_memory_cap(sandbox):
    box = await sandbox(memory_mb=128)
    assert (await box.run(python("b'x' * 50 * 2**20"))).exit_code == 0
    assert "MemoryError" in (await box.run(python("b'x' * 150 * 2**20"))).output


async def test_several_processes_cannot_pass_the_memory_cap_together(sandbox):
    box = await sandbox(memory_mb=128)
    hold = python("import sys, time; held = b'x' * 50 * 2**20; time.sleep(float(sys.argv[1]))")
    assert (await box.run(f"{hold} 0.3")).exit_code == 0
    result = await box.run(f"for i in 1 2 3; do {hold} 50 & done; wait")
    assert (result.exit_code, result.timed_out) == (None, False)
    assert "more than 128 MB of memory" in result.output


async def test_memory_cannot_be_kept_where_no_cap_counts_it(sandbox):
    code = "import ctypes; print(ctypes.CDLL(None).memfd_create(b'a', 0) >= 0)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"True\n"
    assert (await (await sandbox()).run(python(code))).output == "False\n"


async def test_only_sockets_that_a_namespace_confines_can_be_made(sandbox):
    box = await sandbox()
    assert (await box.run(python("import socket; socket.socket(socket.AF_UNIX)"))).exit_code == 0
    assert "not implemented" in (await box.run(python("import socket; socket.socket(socket.AF_IPX)"))).output


START_UP_TO_30 = python("""
import os, time
started = 0
try:
    while started < 30:
        if os.fork() == 0:
            time.sleep(50)
        started += 1
except BlockingIOError:
    pass
print(started)
""")


async def test_a_command_cannot_pass_the_process_cap(sandbox):
    assert (await (await sandbox(processes=10)).run(START_UP_TO_30)).output == "9\n"
    assert (await (await sandbox(processes=40)).run(START_UP_TO_30)).output == "30\n"


async def test_one_commands_processes_do_not_count_against_another(sandbox, nap):
    box = await sandbox(processes=10)
    async with anyio.create_task_group() as group:
        group.start_soon(box.run, f"for i in 1 2 3 4 5 6; do sleep {nap} & done; wait")
        await until(lambda: sleepers(nap) == 6)
        assert (await box.run(START_UP_TO_30, task_id="another")).output == "9\n"
        group.cancel_scope.cancel()


async def test_long_output_keeps_its_start_and_end_and_says_so(sandbox):
    box = await sandbox(output_bytes=200)
    assert (await box.run("seq 3; echo err > /dev/stderr; yes | head -1")).output == "1\n2\n3\nerr\ny\n"
    result = await box.run("seq 100000")
    assert result.output.startswith("1\n2\n") and result.output.endswith("99999\n100000\n")
    assert "[sandbox: 588695 bytes left out]" in result.output
    assert len(result.output) < 250 and result.exit_code == 0


async def test_endless_output_stops_the_command(sandbox):
    result = await (await sandbox()).run("yes")
    assert result.output.endswith("printed more than 50 MB]") and not result.timed_out


@pytest.mark.parametrize("folder", ["/work", "/tmp"])
async def test_many_files_cannot_pass_the_disk_cap(sandbox, folder):
    box = await sandbox(disk_mb=2)
    result = await box.run(f"for i in 1 2 3; do head -c 900K /dev/zero > {folder}/$i && echo wrote $i; done")
    assert result.output.startswith("wrote 1\nwrote 2\n") and "No space left" in result.output
    assert sum(artifact.size for artifact in result.artifacts) <= 2 * 2**20


async def test_the_disk_cap_holds_across_commands(sandbox):
    box = await sandbox(disk_mb=2)
    assert (await box.run("head -c 1500K /dev/zero > a")).exit_code == 0
    assert "No space left" in (await box.run("head -c 1500K /dev/zero > b")).output


@pytest.mark.parametrize(
    ("command", "note", "count"),
    [
        ("truncate -s 1M a b c", "2 files past the first 2 MB", 2),
        ("head -c 1M /dev/zero > a; ln a b; ln a c", "2 files past the first 2 MB", 2),
        ("mkdir d; touch a d/{1..1001}", "4 files and folders past the first 1000", 999),
    ],
)
async def test_work_past_a_cap_keeps_what_fits_and_all_earlier_files(sandbox, command, note, count):
    box = await sandbox(disk_mb=2)
    await box.run("echo 1 > kept")
    result = await box.run(command)
    names = [file.name for file in result.artifacts]
    assert note in result.output and len(names) == count and {"a", "kept"} <= set(names)


async def test_empty_files_cannot_fill_the_kernels_memory(sandbox):
    result = await (await sandbox()).run("cd /tmp; seq 21000 | xargs touch; sleep 50")
    assert "more than 20000 files" in result.output


async def test_links_out_of_the_work_folder_are_not_followed(sandbox, tmp_path):
    (tmp_path / "private").write_text("ours")
    box = await sandbox()
    result = await box.run(
        f"ln -s {tmp_path}/private file; ln -s {tmp_path} folder; mkfifo pipe; echo 1 > real"
    )
    assert [artifact.name for artifact in result.artifacts] == ["real"]
    assert "3 links, special files" in result.output
    for name in ("file", "folder/private", "../private", str(tmp_path / "private"), "a\0"):
        assert box.shell.read_artifact("task", name) is None
    assert box.shell.read_artifact("task", "real") == b"1\n"


async def test_files_are_kept_whatever_their_permissions_and_stay_writable(sandbox):
    box = await sandbox()
    await box.run(
        "mkdir -p a/b empty; echo 1 > a/b/c; echo 'echo ran' > go; chmod +x go; chmod 0 a/b/c a/b a ."
    )
    assert (await box.run("echo 2 >> a/b/c; touch empty/x; cat a/b/c; ./go")).output == "1\n2\nran\n"
