"""What the sandbox adds to a command: `Shell.run`, whole, against the same command run bare."""

import os
import platform
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import anyio

from inbounds_client.settings.sandbox import NetworkRule, SandboxSettings
from inbounds_client.state.ticket import Attachment
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract.skills import SkillRef, file_digest, skill_digest
from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage

ROUNDS = 40
LIMIT_MS = 100  # that the sandbox may add to a command
COMMAND = "date +%N > stamp"  # it changes a file, so that each round pays for a commit
FILES = {"SKILL.md": b"A skill to time."}
DIGESTS = {name: file_digest(content) for name, content in FILES.items()}
SKILL = SkillRef(
    name="timed", version=1, digest=skill_digest(DIGESTS), description="", private=False, files=DIGESTS
)


async def measure(
    folder: Path, megabytes: int, network: list[NetworkRule]
) -> tuple[list[float], list[float]]:
    """Milliseconds for each round, bare and sandboxed, taken in turn so that both meet the same load."""
    attachments = [Attachment(name="data.csv", content=os.urandom(megabytes * 2**20))]
    with open_database(Storage(path=folder), "runtime") as db:
        shell = Shell(SandboxSettings(network=network), db, folder)
        await shell.approve(SKILL, FILES, "acme", "benchmark")

        async def sandboxed(command: str) -> None:
            result = await shell.run(
                command, skill=SKILL, workspace="acme", task_id="task", attachments=attachments, seconds=60
            )
            assert result.exit_code == 0 and result.artifacts, result.output

        await sandboxed("cp /attachments/data.csv .")
        bare, boxed = [], []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            subprocess.run(["bash", "-c", COMMAND], cwd=folder, check=True)
            middle = time.perf_counter()
            await sandboxed(COMMAND)
            bare.append(1000 * (middle - start))
            boxed.append(1000 * (time.perf_counter() - middle))
    return bare, boxed


async def main() -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, {ROUNDS} rounds")
    print(f"{'attached, and in /work':26}{'bare':>9}{'added':>9}{'p95':>9}  added / first row")
    proxy = [NetworkRule(skill=SKILL.name, url="http://127.0.0.1:9/")]  # it starts, and is never asked
    medians = []
    for megabytes, network in ((0, []), (1, proxy), (10, proxy)):
        with tempfile.TemporaryDirectory() as folder:
            bare, boxed = await measure(Path(folder), megabytes, network)
        added = [inside - outside for inside, outside in zip(boxed, bare, strict=True)]
        medians.append(statistics.median(added))
        times = (statistics.median(bare), medians[-1], statistics.quantiles(added, n=20)[-1])
        label = f"{megabytes} MB, {'with' if network else 'no'} proxy"
        print(f"{label:26}{''.join(f'{ms:6.0f} ms' for ms in times)}  {medians[-1] / medians[0]:.2f}")
    if max(medians) > LIMIT_MS:
        raise SystemExit(f"The sandbox added over {LIMIT_MS} ms.")


if __name__ == "__main__":
    anyio.run(main)
