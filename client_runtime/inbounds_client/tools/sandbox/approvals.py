"""Approvals let one exact version of a skill run commands in a workspace.

An approval keeps the skill's files and installed requirements as one zip, its environment.
"""

import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from inbounds_client.state import trail
from inbounds_client.tools.sandbox.process import MB, PYTHON
from inbounds_common.contract.grants import Act
from inbounds_common.contract.skills import SkillRef, digest_of_files, requirements_of, skill_digest
from inbounds_common.database import Database, Row
from inbounds_common.errors import InboundsError, needs_extra

# Wheels fit one kind of interpreter on one kind of machine.
PLATFORM = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
INSTALL_SECONDS = 600
LARGEST = 500 * MB


MIGRATIONS = [
    [
        """create table sandbox_approvals (
            workspace text not null, digest text not null, name text not null, version integer not null,
            approved_by text not null, approved_at double precision not null,
            primary key (workspace, digest))""",
        # In the database, so that every worker runs the very packages that were installed at approval.
        """create table sandbox_environments (
            digest text not null, platform text not null, folder text not null, archive {bytes} not null,
            primary key (digest, platform))""",
    ]
]


class Approvals:
    def __init__(self, db: Database, unpacked: Path) -> None:
        self._db = db
        self._unpacked = unpacked
        db.migrate("sandbox-approvals", MIGRATIONS)

    def install(self, skill: SkillRef, files: dict[str, bytes]) -> None:
        """Install a skill's requirements. This slow half of an approval allows nothing by itself."""
        if not digest_of_files(files) == skill_digest(skill.files) == skill.digest:
            raise InboundsError(f"The files of {skill.name} do not match its digests. Nothing was approved.")
        with self._db.reading() as tx:
            sql = "select 1 from sandbox_environments where digest = ? and platform = ?"
            if tx.one(sql, skill.digest, PLATFORM):
                return
        archive = _pack(files)
        with self._db.writing("sandbox approvals") as tx:
            tx.execute(
                "insert into sandbox_environments values (?, ?, ?, ?) on conflict do nothing",
                *(skill.digest, PLATFORM, hashlib.sha256(archive).hexdigest(), archive),
            )

    def approve(self, skill: SkillRef, workspace: str, by: str) -> None:
        with self._db.writing("sandbox approvals") as tx:
            tx.execute(
                "insert into sandbox_approvals values (?, ?, ?, ?, ?, ?) on conflict do nothing",
                *(workspace, skill.digest, skill.name, skill.version, by, tx.now()),
            )
        self.environment(skill, workspace)  # unpacked now, so that no ticket waits for it

    def revoke(self, name: str, workspace: str, by: str) -> int:
        """Remove every version's approval, and for `*` every workspace's. Returns how many there were."""
        sql = "delete from sandbox_approvals where name = ? and (workspace = ? or ? = '*')"
        with self._db.writing("sandbox approvals") as tx:
            if count := tx.execute(sql, name, workspace, workspace):
                detail = {"skill": name, "approvals": count, "by": by}
                trail.note(tx, Act(event="sandbox.revoke", workspace=workspace, detail=detail))
        return count

    def listed(self) -> list[Row]:
        with self._db.reading() as tx:
            return tx.all("select * from sandbox_approvals order by name, version, workspace")

    def purge(self, workspace: str) -> None:
        """Delete a workspace's approvals, and the copies of skills that no other has approved."""
        unused = "from sandbox_environments where digest not in (select digest from sandbox_approvals)"
        with self._db.writing("sandbox approvals") as tx:
            tx.execute("delete from sandbox_approvals where workspace = ?", workspace)
            folders = [row["folder"] for row in tx.all(f"select folder {unused}")]
            tx.execute(f"delete {unused}")
        for folder in folders:
            shutil.rmtree(self._unpacked / folder, ignore_errors=True)

    def folder_of(self, skill: SkillRef, workspace: str) -> Path | None:
        """Return where a skill's environment belongs on this machine, or None if it is not approved."""
        with self._db.reading() as tx:
            row = tx.one(
                """select folder from sandbox_approvals join sandbox_environments using (digest)
                where workspace in (?, '*') and digest = ? and platform = ?""",
                *(workspace, skill.digest, PLATFORM),
            )
        return self._unpacked / row["folder"] if row else None

    def environment(self, skill: SkillRef, workspace: str) -> Path:
        if (folder := self.folder_of(skill, workspace)) is None:
            version = f"{skill.name}@{skill.version}"
            raise InboundsError(
                f"{version} is not approved to run commands in {workspace} on {PLATFORM}. "
                f"Read it, then run `inbounds skill approve {version} --workspace {workspace}`."
            )
        if not folder.exists():
            with self._db.reading() as tx:
                rows = tx.all("select archive from sandbox_environments where folder = ?", folder.name)
            _unpack(bytes(rows[0]["archive"]), folder)
        return folder


def _pack(files: dict[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped,
    ):
        packages = Path(scratch, "packages")
        if requirements := requirements_of(files):
            _install(requirements, packages)
        zipped.mkdir("skill")
        zipped.mkdir("packages")
        for name, content in files.items():
            zipped.writestr(f"skill/{name}", content)
        for path in packages.rglob("*"):
            if path.is_file():
                zipped.writestr(str(path.relative_to(scratch)), path.read_bytes())
            if archive.tell() > LARGEST:
                raise InboundsError(f"The skill's requirements take over {LARGEST // MB} MB. Use fewer.")
    return archive.getvalue()


def _unpack(archive: bytes, folder: Path) -> None:
    """Unpack so that the folder appears whole or not at all, even if two processes do it at once."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        zipfile.ZipFile(io.BytesIO(archive)) as zipped,
    ):
        whole = Path(scratch, "whole")
        zipped.extractall(whole)
        for path in whole.rglob("*"):
            path.chmod(0o755)
        try:
            whole.rename(folder)
        except OSError:
            if not folder.exists():
                raise


def _install(requirements: list[str], target: Path) -> None:
    """Install with uv, whose --no-build covers dependencies too, so no package's code runs unsandboxed."""
    try:
        from uv import find_uv_bin
    except ImportError:
        raise needs_extra("sandbox", "A skill with a requirements.txt") from None

    options = ["--no-build", "--compile-bytecode", "--link-mode=copy", "--color=never", "--quiet"]
    places = [f"--python={PYTHON}", f"--target={target}", "--requirements=-"]
    try:
        done = subprocess.run(
            [find_uv_bin(), "pip", "install", *options, *places],
            input="\n".join(requirements),
            cwd=target.parent,
            env={**os.environ, "PYC_INVALIDATION_MODE": "UNCHECKED_HASH"},  # a zip loses exact times
            capture_output=True,
            encoding="utf-8",
            timeout=INSTALL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InboundsError(
            f"Installing requirements.txt took over {INSTALL_SECONDS} s. Try again."
        ) from None
    if done.returncode:
        cause = re.sub(r"://[^/\s]*@", "://", done.stderr.strip())[-2000:]
        raise InboundsError(f"Cannot install requirements.txt from wheels, so nothing was approved.\n{cause}")
