"""One sandbox: what its command can see, and its life from the start to the death of its last process."""

import errno
import os
import platform
import re
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import anyio
from anyio.abc import ByteReceiveStream, Process
from anyio.to_thread import run_sync

from inbounds_client.settings.sandbox import SandboxSettings
from inbounds_client.state.ticket import Attachment
from inbounds_client.tools.sandbox.work import room_for
from inbounds_common.errors import InboundsError

MB = 2**20
PROXY_PORT = 3128
# The interpreter behind any virtual environment, so that our own packages stay outside.
PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
PACKAGES = f"/env/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
# Not all of /usr: applications are often deployed in /usr/src or /usr/local.
SYSTEM = [
    *(f"{top}/{name}" for top in ("/usr", "") for name in ("bin", "lib", "lib64")),
    *("/usr/libexec", "/usr/share", "/etc/alternatives", "/etc/ld.so.cache"),
]
VARIABLES = {
    "PATH": "/env/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",  # a command that is stopped keeps what it printed
    "PYTHONDONTWRITEBYTECODE": "1",
    # Or libraries reserve threads and address space for every core, and meet the caps doing nothing.
    "OMP_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",
}
OUT_OF_TIME = "its time ran out"
WATCH_EVERY = 0.05
# Empty files take no disk, but each takes the kernel's memory.
MOST_INODES = 20_000
# Reading output only to drop it costs the runtime time.
MOST_DROPPED = 50 * MB

# For the seccomp filter.
MACHINES = ("x86_64", "aarch64")
# Each pair is the number on those two machines.
ABI = (0xC000003E, 0xC00000B7)
SOCKET = (41, 198)
REFUSED = {
    # Memory that belongs to no process, so that no cap would count it.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # The kernel's keyrings are inherited from the host.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # It opens sockets without calling socket().
    "io_uring_setup": (425, 425),
}
# Unix, IPv4, IPv6 and netlink, all of which a network namespace confines.
SOCKET_FAMILIES = (1, 2, 10, 16)
FIRST_X32_CALL = 0x40000000

LOAD, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
NUMBER_AT, ABI_AT, FIRST_ARGUMENT_AT = 0, 4, 16


class Contents(NamedTuple):
    """What one command is given besides the system."""

    environment: Path | None = None
    attachments: Sequence[Attachment] = ()
    variables: Mapping[str, str] = {}


def host_paths() -> list[Path]:
    python = [PYTHON, *(Path(sys.base_prefix).resolve() / name for name in ("lib", "lib64"))]
    return [path for path in dict.fromkeys([*map(Path, SYSTEM), *python]) if path.exists()]


def bubblewrap(
    command: bytes, contents: Contents, caps: SandboxSettings, channel: int, opened: ExitStack
) -> tuple[list[str | bytes], list[int]]:
    """Return the command line, and the descriptors that it inherits, which stay open until `opened` closes.

    This is everything that a command can see. What is not listed here is absent.
    """
    descriptors = [channel]

    def passed(content: bytes) -> str:
        file = opened.enter_context(os.fdopen(os.memfd_create("passed"), "w+b"))
        file.write(content)
        file.seek(0)
        descriptors.append(file.fileno())
        return str(file.fileno())

    if (program := shutil.which("bwrap")) is None:
        raise InboundsError("bubblewrap is not installed: there is no `bwrap` on PATH.")
    line = [program, "--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL"]
    line += [f"--unshare-{kind}" for kind in ("pid", "net", "ipc", "uts", "cgroup-try")]
    line += ["--hostname", "sandbox", "--seccomp", passed(syscall_filter())]
    # The launcher uses these two to stop being root.
    line += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if os.getuid() == 0 else ["--unshare-user"]

    line += ["--proc", "/proc", "--dev", "/dev"]
    lent = room_for(contents.environment / "skill") if contents.environment else 0
    for folder, size in (("/work", caps.disk_mb * MB + lent), ("/tmp", caps.disk_mb * MB), ("/dev/shm", MB)):
        line += ["--perms", "0777", "--size", str(size), "--tmpfs", folder]
    for path in host_paths():
        line += ["--dir", str(path.parent)]  # or bubblewrap would make it for its owner alone
        line += ["--symlink", str(path.resolve())] if path.is_symlink() else ["--ro-bind", str(path)]
        line += [str(path)]
    line += ["--dir", "/attachments", "--dir", "/env/bin", "--dir", PACKAGES]
    line += ["--symlink", str(PYTHON), "/env/bin/python", "--symlink", "python", "/env/bin/python3"]
    if contents.environment:
        line += ["--ro-bind", str(contents.environment / "skill"), "/skill"]
        line += ["--ro-bind", str(contents.environment / "packages"), PACKAGES]
    files = {
        "/env/launcher.py": Path(__file__).with_name("launcher.py").read_bytes(),
        "/env/pyvenv.cfg": f"home = {PYTHON.parent}\ninclude-system-site-packages = false\n".encode(),
        "/etc/passwd": b"nobody:x:65534:65534::/tmp:/bin/sh\n",
        **{f"/attachments/{name}": content for name, content in by_file_name(contents.attachments).items()},
    }
    for name, content in files.items():
        line += ["--perms", "0444", "--file", passed(content), name]
    line += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/work"]

    for name, value in {**contents.variables, **VARIABLES}.items():
        line += ["--setenv", name, value]
    line += [str(PYTHON), "-I", "-S", "/env/launcher.py"]
    line += map(str, (channel, caps.memory_mb * MB, caps.processes, caps.disk_mb * MB, PROXY_PORT))
    return [*line, command], descriptors


def syscall_filter() -> bytes:
    """Build a seccomp filter for the few system calls that reach past namespaces or past the memory cap."""
    if platform.machine() not in MACHINES:
        raise InboundsError(f"The sandbox runs on x86_64 and aarch64, not on {platform.machine()}.")
    machine = MACHINES.index(platform.machine())
    allow, refuse = _step(RETURN, 0x7FFF0000), _step(RETURN, 0x00050000 | errno.ENOSYS)
    program = [_step(LOAD, ABI_AT), _step(IF_EQUAL, ABI[machine], skip_if_so=1), refuse]
    program += [_step(LOAD, NUMBER_AT), _step(IF_AT_LEAST, FIRST_X32_CALL, skip_if_not=1), refuse]
    for numbers in REFUSED.values():
        program += [_step(IF_EQUAL, numbers[machine], skip_if_not=1), refuse]
    program += [_step(IF_EQUAL, SOCKET[machine], skip_if_so=1), allow, _step(LOAD, FIRST_ARGUMENT_AT)]
    for family in SOCKET_FAMILIES:
        program += [_step(IF_EQUAL, family, skip_if_not=1), allow]
    return b"".join([*program, refuse])


def _step(operation: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_so, skip_if_not, value)


def by_file_name(attachments: Sequence[Attachment]) -> dict[str, bytes]:
    """Give each attachment a short, unique file name with no path in it, since a customer chose the names."""
    named: dict[str, bytes] = {}
    for attachment in attachments:
        last = re.split(r"[/\\]", attachment.name)[-1]
        tidy = re.sub("[\x00-\x1f\x7f\ud800-\udfff]", "_", last).encode()[-200:].decode(errors="ignore")
        path = PurePosixPath(tidy if tidy.strip(". ") else "attachment")
        name, copy = path.name, 1
        while name in named:
            copy += 1
            name = f"{path.stem}-{copy}{path.suffix}"
        named[name] = attachment.content
    return named


class Output:
    """The start and the end of what a command printed."""

    def __init__(self, most: int) -> None:
        self._half = most // 2
        self._kept = bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - 2 * self._half) > 0:
            del self._kept[self._half : self._half + excess]
            self.dropped += excess

    def text(self) -> str:
        gap = f"\n[sandbox: {self.dropped} bytes left out]\n".encode() if self.dropped else b""
        whole = self._kept[: self._half] + gap + self._kept[self._half :]
        return whole.decode(errors="replace").replace("\0", "\ufffd")


@dataclass
class Sandbox:
    """A running sandbox. Its paths go through file descriptors, so they work even after it has died."""

    caps: SandboxSettings
    process: Process
    printed: ByteReceiveStream
    channel: socket.socket
    listener: socket.socket
    proc: Path
    work: Path
    scratch: list[Path]
    stopped_because: str | None = None

    def stop(self, reason: str) -> None:
        self.stopped_because = self.stopped_because or reason
        with suppress(ProcessLookupError):
            self.process.kill()

    async def run(self, deadline: float) -> str:
        """Let the command start, and return its output once it has ended or been stopped."""
        output = Output(self.caps.output_bytes)
        if anyio.current_time() < deadline:
            self.channel.send(b".")
        async with anyio.create_task_group() as watching:
            watching.start_soon(self._watch, deadline)
            async for chunk in self.printed:
                output.add(chunk)
                if output.dropped > MOST_DROPPED:
                    self.stop(f"it printed more than {MOST_DROPPED // MB} MB")
            await self.process.wait()
            watching.cancel_scope.cancel()
        return output.text()

    async def emptied(self) -> None:
        """Wait until every process has ended, so that nothing can touch the files."""
        with anyio.fail_after(30), suppress(FileNotFoundError, ProcessLookupError):
            while b"State:\tZ" not in (self.proc / "1/status").read_bytes():  # noqa: ASYNC110
                await anyio.sleep(0.001)

    async def _watch(self, deadline: float) -> None:
        """Enforce the deadline, and the caps for which the kernel needs a cgroup, which an ordinary user lacks."""
        was_over = False
        with anyio.CancelScope(deadline=deadline):
            while True:
                await anyio.sleep(WATCH_EVERY)
                over = await run_sync(self._memory, abandon_on_cancel=True) > self.caps.memory_mb * MB
                if over and was_over:  # twice, since a process counts double for the moment that it forks
                    self.stop(f"it used more than {self.caps.memory_mb} MB of memory")
                was_over = over
                usage = map(os.statvfs, [self.work, *self.scratch])
                if sum(each.f_files - each.f_ffree for each in usage) > MOST_INODES:
                    self.stop(f"it made more than {MOST_INODES} files")
        self.stop(OUT_OF_TIME)

    def _memory(self) -> int:
        kilobytes = []
        for process in self.proc.iterdir():
            with suppress(OSError):
                status = (process / "status").read_bytes() if process.name.isdigit() else b""
                kilobytes += re.findall(rb"(?m)^(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status)
        return sum(map(int, kilobytes)) * 1024


@asynccontextmanager
async def open_sandbox(command: bytes, contents: Contents, caps: SandboxSettings) -> AsyncIterator[Sandbox]:
    """Start a sandbox whose command waits for `run`. However the block is left, the command is killed."""
    async with AsyncExitStack() as stack:
        ours, theirs = socket.socketpair()
        stack.enter_context(ours)
        with theirs, ExitStack() as opened:
            line, inherited = await run_sync(bubblewrap, command, contents, caps, theirs.fileno(), opened)
            # Not from a worker thread, whose end would kill it. No environment, since /proc shows
            # bubblewrap's.
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    line, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, env={}, pass_fds=inherited
                )
            stack.push_async_callback(_kill, process)
        assert process.stdout is not None
        await anyio.wait_readable(ours)
        _, received, _, _ = socket.recv_fds(ours, 1, 5)
        for descriptor in received:
            stack.callback(os.close, descriptor)
            os.set_inheritable(descriptor, False)
        if not received:
            complaint = b"".join([chunk async for chunk in process.stdout])
            raise InboundsError(f"The sandbox did not start: {complaint.decode(errors='replace').strip()}")
        listener = stack.enter_context(socket.socket(fileno=os.dup(received[0])))
        proc, work, *scratch = (Path(f"/proc/self/fd/{descriptor}") for descriptor in received[1:])
        yield Sandbox(caps, process, process.stdout, ours, listener, proc, work, scratch)


async def _kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    with anyio.CancelScope(shield=True):
        await process.aclose()
