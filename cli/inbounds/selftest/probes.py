"""Plant keys, private pages and skills for selftest, which works only where the server's data is.

The probes belong to a workspace made up for this run, so no real workspace is given sight of them.
"""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inbounds.config import Config
from inbounds_common.contract.skills import MAIN_FILE
from inbounds_common.contract.tools import Audience, Json
from inbounds_common.database import Database, open_database
from inbounds_server.audit.query import Filter, newest
from inbounds_server.core import grants, keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.search.passages import Listing, Passage
from inbounds_server.search.revision import Revision
from inbounds_server.search.settings import FolderSource
from inbounds_server.search.shelves import MIGRATIONS, drop_shelf, shelves_of
from inbounds_server.skills import registry
from inbounds_server.skills.importing import Bundle


class Local:
    def __init__(self, config: Config, db: Database, user: str) -> None:
        self.workspace = f"selftest-{secrets.token_hex(6)}"
        self._db = db
        self._actor = Actor(user, "local")
        self._keys: list[str] = []
        # A server opens only the shelves that its config names, so no other server can reach these.
        nowhere = Path(tempfile.gettempdir(), self.workspace)
        probes = [
            FolderSource(kind="folder", path=nowhere / audience, workspace=self.workspace, audience=audience)
            for audience in Audience
        ]
        self._shelves = {shelf.audience: shelf.id for shelf in shelves_of(probes) if shelf.is_main}
        self.config = config.model_copy(update={"docs": (*config.docs, *probes)})

    def make_key(self, kind: keys.Kind, *workspaces: str) -> tuple[str, str]:
        # The name marks its reads in the audit log. Keys with one name would share a budget.
        name = self.workspace if kind == "operator" else f"{self.workspace}-{len(self._keys)}"
        with self._db.writing() as tx:
            key_id, token = keys.create(tx, self._actor, kind, name=name, workspaces=workspaces)
            self._keys.append(key_id)
        return key_id, token

    def revoke(self, key_id: str) -> None:
        with self._db.writing() as tx:
            grants.revoke_key(tx, self._actor, key_id)

    def revoke_all(self) -> None:
        for key_id in self._keys:
            self.revoke(key_id)

    def last_rows_of(self, grant_id: str, count: int) -> list[Json]:
        return newest(self._db, Filter(grant=grant_id), count)

    @contextmanager
    def private_page(self, audience: Audience, text: str) -> Iterator[None]:
        """Plant a private page straight on its shelf, since a sync would read every real source again."""
        shelf = self._shelves[audience]
        with open_database(self.config.storage, "docs") as db:
            db.migrate("docs", MIGRATIONS)  # the docs may never have been synced
            with db.writing("sync") as tx:
                revision = Revision(tx, shelf, self.workspace)
                revision.put(Listing("probe.md", text, lambda: [Passage("Probe", "", "probe.md", text, "")]))
                revision.write(tx)
            try:
                yield
            finally:
                with db.writing("sync") as tx:
                    drop_shelf(tx, shelf)

    @contextmanager
    def private_skill(self, name: str, description: str) -> Iterator[None]:
        header = {"name": name, "description": description}
        main = f"---\nname: {name}\ndescription: {description}\n---\nA probe of inbounds selftest.\n"
        bundle = Bundle("selftest", header, {MAIN_FILE: main.encode()}, [])
        with self._db.writing() as tx:
            registry.add(tx, self._actor, self.workspace, bundle)
        try:
            yield
        finally:
            with self._db.writing() as tx:
                registry.purge_workspace(tx, self._actor, self.workspace)
