"""Copy the SQLite stores: to a zip with a manifest and an audit checkpoint, back from one, or to PostgreSQL."""

import os
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from inbounds.admin.purge import purge
from inbounds.admin.trail import reading_tasks
from inbounds.config import Config
from inbounds_client.state.ledger import open_ledger
from inbounds_client.tasks import retention
from inbounds_common.contract.grants import EVERY_WORKSPACE, PurgeRequest
from inbounds_common.database import NoStore, Transaction
from inbounds_common.database.sqlite import Sqlite
from inbounds_common.database.stores import (
    REPLACED,
    UNFINISHED,
    Store,
    make_private,
    open_postgres,
    sqlite_path,
    url_of,
)
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.settings import Storage
from inbounds_common.times import from_iso, to_iso
from inbounds_server.audit.log import Checkpoint, all_rows, take_checkpoint
from inbounds_server.audit.verify import verify
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from inbounds_server.purge import Replaced, make_safe

MANIFEST, CHECKPOINT = "manifest.json", "checkpoint.json"


class Manifest(BaseModel):
    format: Literal[1] = 1
    taken_at: str
    stores: list[Store]
    checkpoint: Checkpoint | None = None
    first_bad_row: int | None = None  # a log that fails is saved too, and must fail alike when it is restored


class Restoration(BaseModel):
    taken_at: str
    stores: list[Store]
    keys_revoked_again: int | None = None  # None if the store that was replaced could not tell
    keys_turned_off: int = 0  # because nothing could tell which had been revoked
    purges_repeated: int = 0
    tasks_ended: int = 0
    next_task: str | None = None
    replaced: Path | None = None


def back_up(config: Config, target: Path) -> tuple[Path, Manifest]:
    storage = config.storage
    in_files = [store for store in get_args(Store) if not url_of(storage, store)]
    if not in_files:
        raise InboundsError("This deployment's data is in PostgreSQL. Back it up with pg_dump.")
    if not (stores := [store for store in in_files if sqlite_path(storage, store).exists()]):
        raise NoStore(storage.path)
    manifest = Manifest(taken_at=to_iso(time.time()), stores=stores)
    if target.is_dir() or not (target.exists() or target.suffix.lower() == ".zip"):
        target /= f"inbounds-{_for_a_name(manifest.taken_at)}.zip"
    if target.exists():
        raise InboundsError(f"{target} exists already. Give another name, or a folder.")
    with reading_tasks(config, "backup", EVERY_WORKSPACE, create=True), _staging(target.parent) as copy:
        _snapshot(storage, stores, copy)
        if "server" in stores:
            with open_store(copy) as db:
                manifest.checkpoint = Checkpoint.model_validate(take_checkpoint(db))
        manifest.first_bad_row = _check(copy, manifest)
        (draft := copy.path / "backup.zip").touch(mode=0o600)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST, manifest.model_dump_json())
            if manifest.checkpoint:
                archive.writestr(CHECKPOINT, manifest.checkpoint.model_dump_json())
            for store in stores:
                archive.write(sqlite_path(copy, store), f"{store}.db")
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    return target, manifest


def restore_from(config: Config, source: Path, who: str, *, keep_keys: bool) -> Restoration:
    """Put a backup in place. Nothing there is touched until the backup has been checked and made safe."""
    make_private((storage := config.storage).path)
    with _staging(storage.path) as copy:
        manifest = _unpack(source, copy)
        for store in manifest.stores:
            if url_of(storage, store):
                raise InboundsError(
                    f"The config puts the {store} store in PostgreSQL, and `restore` is for SQLite."
                )
            _require_unused(sqlite_path(storage, store))
        if (bad_row := _check(copy, manifest)) != manifest.first_bad_row:
            raise InboundsError(
                f"{source} was changed after it was made: its audit log fails at row {bad_row}."
            )
        done = Restoration(taken_at=manifest.taken_at, stores=manifest.stores)
        replaced, actor = Replaced(), Actor(who, "local")
        if "server" in done.stores:
            with suppress(StoreError), _read_unmigrated(storage, "server") as old_store:
                replaced = Replaced.read(old_store, manifest.checkpoint)
            with open_store(copy) as db, db.writing() as tx:
                about = manifest.model_dump(mode="json", include={"taken_at", "checkpoint"})
                again, done.keys_turned_off = make_safe(tx, actor, replaced, about, keep_keys=keep_keys)
            done.keys_revoked_again = again if replaced.knows_all else None
        purges = replaced.purges + (_prepare_runtime(storage, copy, done) if "runtime" in done.stores else [])
        # Both stores record a purge, and it is applied once.
        since = {
            (p.asked_at, p.workspace, p.grant): p for p in purges if p.asked_at >= from_iso(done.taken_at)
        }
        for request in since.values():
            purge(config.model_copy(update={"storage": copy}), who, request, remote_too=False)
        done.purges_repeated = len({request.asked_at for request in since.values()})
        aside = storage.path / f"{REPLACED}{_for_a_name(to_iso(time.time()))}"
        for path in (sqlite_path(storage, store) for store in manifest.stores):
            # Its log goes too, or SQLite would apply that to the backup.
            for old in filter(Path.exists, (Path(f"{path}{part}") for part in ("", "-wal", "-shm"))):
                aside.mkdir(mode=0o700, exist_ok=True)
                old.rename(aside / old.name)
                done.replaced = aside
            (copy.path / path.name).rename(path)
    return done


@contextmanager
def _staging(parent: Path) -> Iterator[Storage]:
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=parent) as folder:
        yield Storage(path=Path(folder))


def _for_a_name(iso_time: str) -> str:
    return iso_time.replace("-", "").replace(":", "")


def _snapshot(storage: Storage, stores: list[Store], copy: Storage) -> None:
    """Copy the stores as of one moment, so tasks match their grants. Writers wait only as the copy begins."""
    with ExitStack() as stack:
        files = {
            store: stack.enter_context(Sqlite(sqlite_path(storage, store), create=False)) for store in stores
        }
        snapshots = {store: stack.enter_context(file.reading()) for store, file in files.items()}
        with ExitStack() as held:
            for store in stores:
                if store != "docs":  # a sync may hold its lock for minutes
                    held.enter_context(files[store].writing())
            for snapshot in snapshots.values():
                snapshot.tables()  # a snapshot begins at its first read
        for store, snapshot in snapshots.items():
            with files[store].faults(), closing(sqlite3.connect(sqlite_path(copy, store))) as target:
                snapshot.connection.backup(target)


def _check(copy: Storage, manifest: Manifest) -> int | None:
    """Raise if a file is damaged. Return the first bad row of the audit log, if any."""
    for store in manifest.stores:
        try:
            with Sqlite(sqlite_path(copy, store), create=False) as db, db.reading() as tx:
                is_whole = tx.all("pragma integrity_check") == [{"integrity_check": "ok"}]
        except StoreError:
            is_whole = False
        if not is_whole:
            raise InboundsError(f"The {store} store is damaged, so nothing was saved or restored.")
    if "server" not in manifest.stores:
        return None
    with open_store(copy) as server:
        problems = verify(all_rows(server), filter(None, [manifest.checkpoint])).problems
    return problems[0].row if problems else None


def _unpack(source: Path, copy: Storage) -> Manifest:
    try:
        with zipfile.ZipFile(source) as archive:
            manifest = Manifest.model_validate_json(archive.read(MANIFEST))
            from_iso(manifest.taken_at)
            for store in manifest.stores:
                Path(archive.extract(f"{store}.db", copy.path)).chmod(0o600)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
        raise InboundsError(f"{source} is damaged, or is not a file that `inbounds backup` made.") from None
    return manifest


def _require_unused(path: Path) -> None:
    """Raise if another process has the file open, which stops us from locking it."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=0)) as file:
            file.executescript("pragma locking_mode = exclusive; begin exclusive; commit")
    except sqlite3.Error as error:  # missing and damaged files are what a restore is for
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InboundsError(
                f"{path} is in use. Stop every server, worker and desk, then restore."
            ) from None


def _prepare_runtime(storage: Storage, copy: Storage, done: Restoration) -> list[PurgeRequest]:
    """Make the restored ledger safe, and return the purges that the replaced one knew of."""
    used_up_to, went_on, purges = 0, False, []
    with open_ledger(copy) as db, db.writing() as tx:
        newest = retention.newest_task(tx)
        with suppress(StoreError), _read_unmigrated(storage, "runtime") as old:
            used_up_to, purges = retention.last_number(old), retention.recorded_purges(old)
            went_on = bool(old.one("select 1 from tasks where id = ?", newest))
        went_on = went_on or any(newest in tasks for _, tasks in purges)
        done.tasks_ended, done.next_task = retention.make_safe(
            tx, used_up_to, is_certain=went_on, taken_at=done.taken_at
        )
        for request, tasks in purges:
            retention.set_purged_workspace(tx, tasks, request.workspace)
    return [request for request, _ in purges]


@contextmanager
def _read_unmigrated(storage: Storage, store: Store) -> Iterator[Transaction]:
    """Read a file without migrating it."""
    with Sqlite(sqlite_path(storage, store), create=False) as db, db.reading() as tx:
        yield tx


def copy_to_postgres(storage: Storage, progress: Callable[[str], None]) -> dict[str, dict[str, int]]:
    """Copy every store or none, and return the number of rows in each table."""
    moved = [store for store in get_args(Store) if url_of(storage, store)]
    if not moved:
        raise InboundsError("Name the PostgreSQL to copy to: set [storage] url in the config.")
    stores = [store for store in moved if sqlite_path(storage, store).is_file()]
    if not stores:
        raise InboundsError(f"There is no SQLite store in {storage.path}. Set [storage] path to its folder.")

    with ExitStack() as stack:
        databases = [stack.enter_context(open_postgres(storage, store)) for store in stores]
        # Imported only now, since opening PostgreSQL says which extra is missing.
        from inbounds_common.database.copy import copy_store, tables_with_rows

        # As their writer, so that the stores are copied as they all stood at one moment.
        files = [stack.enter_context(Sqlite(sqlite_path(storage, store))) for store in stores]
        sources = [stack.enter_context(file.writing()) for file in files]
        targets = []
        for store, db in zip(stores, databases, strict=True):
            targets.append(target := stack.enter_context(db.writing(silence=0)))
            if used := tables_with_rows(target):
                raise InboundsError(
                    f"PostgreSQL already holds data in {db.schema}.{used[0]}, so nothing was copied. "
                    f"Name an empty database, or drop that schema if its {store} data is not wanted."
                )
        copied = {}
        for store, db, source, target in zip(stores, databases, sources, targets, strict=True):
            if "migrations" not in source.tables():
                continue
            progress(f"Copying {sqlite_path(storage, store)}")
            with db.faults():
                copied[store] = copy_store(source, target)
        return copied
