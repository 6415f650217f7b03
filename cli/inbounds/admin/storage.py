"""Copy the SQLite stores to PostgreSQL. Nothing is committed until all of them have been copied."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import get_args

from inbounds_common.database import Store, open_postgres, sqlite_path, url_of
from inbounds_common.database.sqlite import Sqlite
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Storage


def copy_to_postgres(storage: Storage, progress: Callable[[str], None]) -> dict[str, dict[str, int]]:
    """Copy every store, and return the number of rows in each of its tables."""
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
