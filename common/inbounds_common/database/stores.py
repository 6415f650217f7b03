"""Find and open the three stores, and keep their folder private."""

import stat
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from inbounds_common.database import Database
from inbounds_common.errors import InboundsError, needs_extra
from inbounds_common.settings import Storage, reveal

if TYPE_CHECKING:
    from inbounds_common.database.postgres import Postgres

# Each is a SQLite file or a PostgreSQL schema. The docs are apart so that a sync never holds up the gate.
Store = Literal["server", "docs", "runtime"]
# How long a writer may fall silent before PostgreSQL takes it for frozen, and frees its locks.
# A docs sync computes between its statements, and only another sync waits for it.
_SILENCE_SECONDS = {"server": 2, "runtime": 2, "docs": 300}
REPLACED, UNFINISHED = "replaced-", ".unfinished-"  # how the names of a restore's folders begin


def url_of(storage: Storage, store: Store) -> str | None:
    return (storage.runtime_url if store == "runtime" else None) or storage.url


def sqlite_path(storage: Storage, store: Store) -> Path:
    return storage.path / f"{store}.db"


def open_database(storage: Storage, store: Store, *, create: bool = True) -> Database:
    """Open a store. Without `create`, a missing one raises `NoStore` and nothing is made."""
    if url_of(storage, store) is not None:
        return open_postgres(storage, store, create=create)
    from inbounds_common.database.sqlite import Sqlite

    if create or sqlite_path(storage, store).exists():
        make_private(storage.path)
    return Sqlite(sqlite_path(storage, store), create=create)


def make_private(folder: Path) -> None:
    """Keep other users and Git out of the data folder, unless it is also a project, a home or a shared folder."""
    with suppress(OSError):  # opening the store says what is wrong, and its files are private in any case
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        has_other_uses = any(any(folder.glob(sign)) for sign in (".git", ".ssh", ".profile", "*.toml"))
        if has_other_uses or folder.stat().st_mode & stat.S_ISVTX:
            return
        if not (ignore := folder / ".gitignore").exists():
            ignore.touch(mode=0o600)
            ignore.write_text("# Customers' data.\n*\n", encoding="utf-8")
        folder.chmod(0o700)


def stray_copies(storage: Storage) -> list[str]:
    """Name the copies of stores that a restore or a move to PostgreSQL left in the data folder."""
    found = [folder for prefix in (REPLACED, UNFINISHED) for folder in storage.path.glob(f"{prefix}*")]
    moved = [sqlite_path(storage, store) for store in get_args(Store) if url_of(storage, store)]
    found += [file for path in moved for file in (path, Path(f"{path}-wal")) if file.exists()]
    return [f"{path} holds an older copy of the data. Delete it." for path in found]


def open_postgres(storage: Storage, store: Store, *, create: bool = True) -> "Postgres":
    url = reveal(url_of(storage, store) or "")
    if not url.startswith(("postgresql://", "postgres://")):
        raise InboundsError("A [storage] URL must begin with postgresql://. For SQLite, leave it out.")
    try:
        from inbounds_common.database.postgres import Postgres
    except ImportError:
        raise needs_extra("postgres", "[storage] url") from None
    return Postgres(url, f"inbounds_{store}", storage.connections, _SILENCE_SECONDS[store], create=create)
