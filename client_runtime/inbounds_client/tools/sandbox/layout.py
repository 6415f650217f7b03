"""Everything that a command can see, as arguments to bubblewrap. What is not listed here is absent."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from inbounds_client.settings.sandbox import SandboxSettings
from inbounds_client.state.ticket import Attachment
from inbounds_client.tools.sandbox.syscalls import syscall_filter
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


@dataclass(frozen=True)
class Contents:
    """What one command is given besides the system."""

    environment: Path | None = None
    attachments: Sequence[Attachment] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


def host_paths() -> list[Path]:
    python = [PYTHON, *(Path(sys.base_prefix).resolve() / name for name in ("lib", "lib64"))]
    return [path for path in dict.fromkeys([*map(Path, SYSTEM), *python]) if path.exists()]


def bubblewrap(
    command: bytes, contents: Contents, caps: SandboxSettings, channel: int, opened: ExitStack
) -> tuple[list[str | bytes], list[int]]:
    """The command line, and the descriptors that it inherits. They stay open until `opened` closes."""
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
