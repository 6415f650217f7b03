"""One sandbox, from its start to the death of its last process."""

import os
import re
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.abc import ByteReceiveStream, Process

from inbounds_client.settings.sandbox import SandboxSettings
from inbounds_client.tools.sandbox.layout import MB, Contents, bubblewrap
from inbounds_common.errors import InboundsError

WATCH_EVERY = 0.05
# Empty files take no disk, but each takes the kernel's memory.
MOST_INODES = 20_000
# Reading output only to drop it costs the runtime time.
MOST_DROPPED = 50 * MB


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

    async def run(self, output: Output) -> None:
        """Let the command start, and return when it has ended or been stopped."""
        if not self.stopped_because:
            self.channel.send(b".")
        async with anyio.create_task_group() as watching:
            watching.start_soon(self._watch)
            async for chunk in self.printed:
                output.add(chunk)
                if output.dropped > MOST_DROPPED:
                    self.stop(f"it printed more than {MOST_DROPPED // MB} MB")
            await self.process.wait()
            watching.cancel_scope.cancel()

    async def emptied(self) -> None:
        """Wait until every process has ended, so that nothing can touch the files."""
        with anyio.fail_after(30), suppress(FileNotFoundError, ProcessLookupError):
            while b"State:\tZ" not in (self.proc / "1/status").read_bytes():  # noqa: ASYNC110
                await anyio.sleep(0.001)

    async def _watch(self) -> None:
        """Enforce the caps for which the kernel needs a cgroup, which an ordinary user lacks."""
        was_over = False
        while True:
            await anyio.sleep(WATCH_EVERY)
            over = await anyio.to_thread.run_sync(self._memory) > self.caps.memory_mb * MB
            if over and was_over:  # twice, since a process counts double for the moment that it forks
                self.stop(f"it used more than {self.caps.memory_mb} MB of memory")
            was_over = over
            usage = map(os.statvfs, [self.work, *self.scratch])
            if sum(each.f_files - each.f_ffree for each in usage) > MOST_INODES:
                self.stop(f"it made more than {MOST_INODES} files")

    def _memory(self) -> int:
        total = 0
        for process in self.proc.iterdir():
            if process.name.isdigit():
                with suppress(OSError):
                    status = (process / "status").read_bytes()
                    total += sum(
                        map(int, re.findall(rb"^(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status, re.M))
                    )
        return total * 1024


@asynccontextmanager
async def open_sandbox(command: bytes, contents: Contents, caps: SandboxSettings) -> AsyncIterator[Sandbox]:
    """Start a sandbox whose command waits for `run`. However the block is left, the command is killed."""
    async with AsyncExitStack() as stack:
        ours, theirs = socket.socketpair()
        stack.enter_context(ours)
        with theirs, ExitStack() as opened:
            line, inherited = await anyio.to_thread.run_sync(
                bubblewrap, command, contents, caps, theirs.fileno(), opened
            )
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
