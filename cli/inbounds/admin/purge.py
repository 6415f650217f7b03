"""What `purge` does to each store that exists."""

import difflib
import sqlite3
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from inbounds.config import Config
from inbounds.output.terminal import tell
from inbounds_client.state.ledger import open_ledger
from inbounds_client.tasks import retention as runtime_side
from inbounds_client.tasks.retention import Deleted
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.database import Database, NoStore, open_database
from inbounds_common.database.sqlite import Sqlite
from inbounds_server.audit import retention as server_side
from inbounds_server.audit.retention import Erased
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from inbounds_server.search import shelves
from inbounds_server.skills import registry

QUICK_TO_REWRITE = 100 * 2**20  # bytes
PATIENCE = 10  # seconds
NO_TASKS = Deleted(0, 0, 0)


@dataclass(frozen=True)
class Removed:
    runtime: Deleted
    server: Erased | None
    skills: int
    pages: int


class Erasure:
    def __init__(self, stack: ExitStack, config: Config, workspace: str | None, before: float | None) -> None:
        self._config, self._workspace, self._before = config, workspace, before
        # Private skills and pages have no age that matters, so they go only with the whole workspace.
        self._whole_workspace = workspace if before is None else None
        self._ledger: Database | None = None
        self._store: Database | None = None
        self._docs: Database | None = None
        with suppress(NoStore):
            self._ledger = stack.enter_context(open_ledger(config.storage, create=False))
        if config.server is None:
            with suppress(NoStore):
                self._store = stack.enter_context(open_store(config.storage, create=False))
                self._store.migrate("skills", registry.MIGRATIONS)
            if self._whole_workspace:
                with suppress(NoStore):
                    self._docs = stack.enter_context(open_database(config.storage, "docs", create=False))

    @property
    def stores(self) -> list[Database]:
        return [db for db in (self._store, self._ledger, self._docs) if db]

    def unknown_workspace(self) -> str | None:
        """What to say if no store and no setting has heard of it."""
        if (workspace := self._workspace) is None:
            return None
        known = {source.workspace for source in self._config.docs if source.workspace}
        known |= runtime_side.known_workspaces(self._ledger) if self._ledger else set()
        known |= server_side.known_workspaces(self._store) if self._store else set()
        if workspace in known or (self._store and server_side.is_in_the_log(self._store, workspace)):
            return None
        if self._docs and shelves.private_pages(self._docs, self._config.docs, workspace):
            return None
        by_spelling = {name.casefold(): name for name in known}
        close = difflib.get_close_matches(workspace.casefold(), by_spelling, n=1)
        hint = f" Did you mean {by_spelling[close[0]]}?" if close else ""
        return f"No such workspace is known here: {workspace}. Nothing was removed.{hint}"

    def preview(self) -> Removed:
        ledger, store, docs, whole = self._ledger, self._store, self._docs, self._whole_workspace
        private_skills = 0
        if store and whole:
            with store.reading() as tx:
                private_skills = registry.count_private(tx, whole)
        return Removed(
            runtime_side.preview(ledger, workspace=self._workspace, before=self._before)
            if ledger
            else NO_TASKS,
            server_side.preview(store, workspace=self._workspace, before=self._before) if store else None,
            private_skills,
            shelves.private_pages(docs, self._config.docs, whole) if docs and whole else 0,
        )

    def erase(self, actor: Actor) -> Removed:
        ledger, store, docs, whole = self._ledger, self._store, self._docs, self._whole_workspace
        erased, deleted, private_skills = None, NO_TASKS, 0
        if store:
            erased = server_side.purge(store, actor, workspace=self._workspace, before=self._before)
        if store and ledger and self._workspace:
            for task_id in runtime_side.misfiled(ledger, self._workspace):  # which is its grant's id too
                server_side.purge(store, actor, workspace=None, before=self._before, grant=task_id)
        if store and whole:
            with store.writing() as tx:
                private_skills = registry.purge_workspace(tx, actor, whole)
        if ledger:
            shell = Shell(self._config.sandbox, ledger, self._config.storage.path)
            deleted = runtime_side.purge(
                ledger, shell.discard, workspace=self._workspace, before=self._before
            )
            if whole:
                shell.approvals.purge(whole)
        private_pages = shelves.purge_workspace(docs, self._config.docs, whole) if docs and whole else 0
        return Removed(deleted, erased, private_skills, private_pages)


def scrub(db: Sqlite, *, whatever_its_size: bool) -> str | None:
    """Take old copies of what was removed out of a SQLite file. Returns what is left to do, if anything.

    Its write-ahead log holds whole old pages. And though `secure_delete` zeroes a row, it misses the
    copies that SQLite left behind when it moved that row between pages; only a rewrite removes those.
    """
    path = db.path
    rewrite = whatever_its_size or path.stat().st_size <= QUICK_TO_REWRITE
    try:
        with closing(sqlite3.connect(path, timeout=0.1, isolation_level=None)) as file:
            if rewrite:
                with db.writers_lock():
                    file.execute("vacuum")
            give_up_at = time.monotonic() + PATIENCE
            while True:
                with db.writers_lock():
                    is_busy = file.execute("pragma wal_checkpoint(truncate)").fetchone()[0]
                if not is_busy:
                    break
                if time.monotonic() > give_up_at:
                    return f"A long read keeps old pages in {path}-wal. Purge again when it ends."
                time.sleep(0.1)
    except (sqlite3.Error, OSError) as error:
        return f"Old copies may be left in {path} ({error}). Purge again once that is fixed."
    if not rewrite:
        tell(f"{path} is too large to rewrite unasked, so stray copies may be left in it. See --vacuum.")
    return None
