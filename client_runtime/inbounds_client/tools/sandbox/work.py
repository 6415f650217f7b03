"""A task's work folder. A command sees it in memory; between commands it is rows in the database."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from mmap import PAGESIZE
from pathlib import Path

from inbounds_client.state import trail
from inbounds_client.state.packet import Artifact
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
        sizes = {name: size for name, size in entries.items() if size is not None}
        dropped = Counter({"links, special files or unusable names": len(entries) - len(sizes)})
        own = {name for name in sizes if not _is_copy(folder / name, skill / name)}
        own |= {str(parent) for name in own for parent in Path(name).parents[:-1]}
        rows: dict[str, Row] = {}
        room = self._most_bytes
        # Earlier commands' files come first, then the shallow ones: a folder is always before its files.
        for name in sorted(own, key=lambda name: (name not in stored, name.count("/"), name)):
            if len(rows) >= MOST_ENTRIES:
                dropped[f"files and folders past the first {MOST_ENTRIES}"] += 1
            elif _pages(sizes[name]) > room:  # sparse files and hard links are larger than on the disk
                dropped[f"files past the first {self._most_bytes // 2**20} MB"] += 1
            else:
                room -= _pages(sizes[name])
                rows[name] = {
                    "task_id": task_id,
                    "name": name,
                    "size": sizes[name],
                    **_stored_form(folder / name),
                }
        same = {name for name in rows.keys() & stored.keys() if stored[name].items() <= rows[name].items()}
        with self._db.writing(f"work {task_id}") as tx:
            sql = "delete from sandbox_work where task_id = ? and name = ?"
            tx.execute_many(sql, [(task_id, name) for name in stored.keys() - same])
            for name in rows.keys() - same:
                tx.insert("sandbox_work", rows[name])
        return [f"{count} {what} in /work were not kept" for what, count in dropped.items() if count]

    def deny(self, task_id: str, report: Act) -> None:
        with self._db.writing(f"work {task_id}") as tx:
            tx.execute("insert into sandbox_denials values (?) on conflict do nothing", task_id)
            trail.note(tx, report)

    def was_denied(self, task_id: str) -> bool:
        with self._db.reading() as tx:
            return tx.one("select 1 from sandbox_denials where task_id = ?", task_id) is not None

    def artifacts(self, task_id: str) -> list[Artifact]:
        sql = "select name, size, digest from sandbox_work where task_id = ? and digest is not null"
        with self._db.reading() as tx:
            return sorted((Artifact(**row) for row in tx.all(sql, task_id)), key=lambda file: file.name)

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


def _stored_form(path: Path) -> Row:
    if path.is_dir():
        return {"executable": 1, "digest": None, "content": None}
    content, executable = path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR)
    return {"executable": int(executable), "digest": file_digest(content), "content": content}


def _walk(folder: Path) -> Iterator[tuple[str, int | None]]:
    """Yield each entry's name and size, which is None unless it is a plain file or folder. It follows no link."""
    folder.chmod(0o700)  # the command may have taken its owner's permissions away
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            name, status = str(path.relative_to(folder)), path.lstat()
            if _is_usable(name) and stat.S_ISDIR(status.st_mode):
                path.chmod(status.st_mode | 0o500)
                pending.append(path)
                yield name, 0
            elif _is_usable(name) and stat.S_ISREG(status.st_mode):
                path.chmod(status.st_mode | 0o400)
                yield name, status.st_size
            else:
                yield name, None


def _is_usable(name: str) -> bool:
    printable = not any(letter < " " or "\ud800" <= letter <= "\udfff" or letter == "\\" for letter in name)
    return printable and len(name.encode()) <= LONGEST_NAME
