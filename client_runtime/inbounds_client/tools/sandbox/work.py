"""A task's work folder. A command sees it in memory; between commands it is rows in the database."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from mmap import PAGESIZE
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from inbounds_client.state import trail
from inbounds_common.contract.grants import Act
from inbounds_common.contract.skills import file_digest
from inbounds_common.database import Database, Row

MOST_ENTRIES = 1000
LONGEST_NAME = 500
NOBODY = 65534

MIGRATIONS = [
    [
        # A folder has no content and no digest.
        """create table sandbox_work (
            task_id text not null, name text not null, executable integer not null, size integer not null,
            digest text, content {bytes}, primary key (task_id, name))"""
    ],
    ["create table sandbox_denials (task_id text primary key)"],
]


class Artifact(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    """Its path within the work folder."""
    size: int
    digest: str


class WorkFolders:
    def __init__(self, db: Database, most_bytes: int) -> None:
        self._db = db
        self._most_bytes = most_bytes
        db.migrate("sandbox-work", MIGRATIONS)

    def restore(self, task_id: str, folder: Path, skill: Path) -> bool:
        """Write the task's files, and copies of the skill's, since skills run `python scripts/a.py`.

        False if the task's do not fit, as when the cap has been lowered since.
        """
        with self._db.reading() as tx:
            rows = tx.all("select name, executable, content from sandbox_work where task_id = ?", task_id)
        if sum(_pages(len(row["content"] or b"")) for row in rows) > self._most_bytes:
            return False
        for row in sorted(rows, key=lambda row: row["name"]):
            _place(folder / row["name"], row["content"], row["executable"])
        for path in sorted(skill.rglob("*")):
            if not (copy := folder / path.relative_to(skill)).exists():
                with suppress(NotADirectoryError):  # a file of the task's has its folder's name
                    _place(copy, None if path.is_dir() else path.read_bytes(), True)
        return True

    def save(self, task_id: str, folder: Path, skill: Path) -> list[str]:
        """Store what changed, once no process is left in the folder. Returns notes on what was not kept."""
        with self._db.reading() as tx:
            sql = "select name, executable, digest from sandbox_work where task_id = ?"
            stored = {row["name"]: row for row in tx.all(sql, task_id)}
        entries = dict(_walk(folder))
        found = {name: status for name, status in entries.items() if status}
        own = {name for name in found if not _is_copy(folder / name, skill / name)}
        own |= {str(parent) for name in own for parent in Path(name).parents[:-1]}
        rows: list[Row] = []
        room, too_many, too_large = self._most_bytes, 0, 0
        # Earlier commands' files come first, then the shallow ones: a folder is always before its files.
        for name in sorted(own, key=lambda name: (name not in stored, name.count("/"), name)):
            mode = found[name].st_mode
            size = found[name].st_size if stat.S_ISREG(mode) else 0
            if len(rows) >= MOST_ENTRIES:
                too_many += 1
            elif _pages(size) > room:  # sparse files and hard links are larger than they were on the disk
                too_large += 1
            else:
                room -= _pages(size)
                content = (folder / name).read_bytes() if stat.S_ISREG(mode) else None
                executable = int(content is None or bool(mode & stat.S_IXUSR))
                digest = None if content is None else file_digest(content)
                rows.append(
                    {
                        "name": name,
                        "executable": executable,
                        "size": size,
                        "digest": digest,
                        "content": content,
                    }
                )
        same = {
            row["name"]
            for row in rows
            if row["name"] in stored and stored[row["name"]].items() <= row.items()
        }
        with self._db.writing(f"work {task_id}") as tx:
            sql = "delete from sandbox_work where task_id = ? and name = ?"
            tx.execute_many(sql, [(task_id, name) for name in stored.keys() - same])
            for row in rows:
                if row["name"] not in same:
                    tx.insert("sandbox_work", row | {"task_id": task_id})
        dropped = {
            "links, special files or unusable names in /work": len(entries) - len(found),
            f"files and folders past the first {MOST_ENTRIES} in /work": too_many,
            f"files past the first {self._most_bytes // 2**20} MB in /work": too_large,
        }
        return [f"{count} {what} were not kept" for what, count in dropped.items() if count]

    def deny(self, task_id: str, report: Act) -> None:
        with self._db.writing(f"work {task_id}") as tx:
            tx.execute("insert into sandbox_denials values (?) on conflict do nothing", task_id)
            trail.note(tx, report)

    def was_denied(self, task_id: str) -> bool:
        with self._db.reading() as tx:
            return tx.one("select 1 from sandbox_denials where task_id = ?", task_id) is not None

    def artifacts(self, task_id: str) -> list[Artifact]:
        with self._db.reading() as tx:
            rows = tx.all(
                "select name, size, digest from sandbox_work where task_id = ? and digest is not null",
                task_id,
            )
        return sorted((Artifact(**row) for row in rows), key=lambda artifact: artifact.name)

    def read(self, task_id: str, name: str) -> bytes | None:
        if not _is_usable(name):
            return None
        with self._db.reading() as tx:
            row = tx.one("select content from sandbox_work where task_id = ? and name = ?", task_id, name)
        return None if row is None or row["content"] is None else bytes(row["content"])

    def discard(self, task_id: str) -> None:
        with self._db.writing(f"work {task_id}") as tx:
            for table in ("sandbox_work", "sandbox_denials"):
                tx.execute(f"delete from {table} where task_id = ?", task_id)


def room_for(skill: Path) -> int:
    """The bytes that a skill's copies take, which do not count against the task's."""
    return sum(_pages(path.stat().st_size) for path in skill.rglob("*") if path.is_file())


def _is_copy(path: Path, original: Path) -> bool:
    """Whether this is one of the skill's folders, or one of its files unchanged."""
    if path.is_dir() or not original.is_file():
        return path.is_dir() and original.is_dir()
    return path.stat().st_size == original.stat().st_size and path.read_bytes() == original.read_bytes()


def _pages(size: int) -> int:
    return -(-size // PAGESIZE) * PAGESIZE


def _place(path: Path, content: bytes | None, executable: bool) -> None:
    if content is None:
        path.mkdir()
    else:
        path.write_bytes(content)
    path.chmod(0o755 if executable else 0o644)
    if os.getuid() == 0:
        os.chown(path, NOBODY, NOBODY)


def _walk(folder: Path) -> Iterator[tuple[str, os.stat_result | None]]:
    """Each entry, with no status unless it is a plain file or folder. It follows no link."""
    folder.chmod(0o700)  # the command may have taken its owner's permissions away
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            name, status = str(path.relative_to(folder)), path.lstat()
            if not (_is_usable(name) and stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR)):
                yield name, None
                continue
            if stat.S_ISDIR(status.st_mode):
                pending.append(path)
            path.chmod(status.st_mode | (0o500 if stat.S_ISDIR(status.st_mode) else 0o400))
            yield name, status


def _is_usable(name: str) -> bool:
    printable = not any(letter < " " or "\ud800" <= letter <= "\udfff" or letter == "\\" for letter in name)
    return printable and len(name.encode()) <= LONGEST_NAME
