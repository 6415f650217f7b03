import re

import anyio
import pytest
from pydantic import TypeAdapter

from inbounds_common.contract.tools import Audience
from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage
from inbounds_server.core.visibility import Scope
from inbounds_server.search.index import DocsIndex
from inbounds_server.search.settings import DocsSource, SearchSettings
from inbounds_server.search.sync import sync_docs


class Library:
    """Folders of pages, the `[[docs]]` tables that name them, and their index."""

    def __init__(self, root, db):
        self.root, self.db = root, db
        self.tables = []
        self.settings = SearchSettings()

    @property
    def sources(self):
        return TypeAdapter(list[DocsSource]).validate_python(self.tables, context={"folder": self.root})

    def write(self, pages):
        for name, text in pages.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def add(self, folder, pages, **settings):
        self.write({f"{folder}/{name}": text for name, text in pages.items()})
        self.tables.append({"kind": "folder", "path": str(folder), **settings})

    def sync(self, *progress, **options):
        return sync_docs(self.sources, self.db, *progress, search=self.settings, **options)

    def fails(self, cause):
        [failure] = self.sync().failures
        return re.search(cause, failure)

    def index(self):
        return DocsIndex(self.db, self.sources, self.settings)

    def search(
        self, query, workspace="acme", audience="customer", limit=10, index=None, source=None, language=""
    ):
        return anyio.run(
            (index or self.index()).search,
            Scope(workspace, Audience(audience)),
            query,
            limit,
            source,
            language,
        )

    def found(self, query, **options):
        return [result["source"] for result in self.search(query, **options)["results"]]


@pytest.fixture
def library(tmp_path):
    with open_database(Storage(path=tmp_path / ".inbounds"), "docs") as db:
        yield Library(tmp_path, db)


@pytest.fixture
def stored(tmp_path, storage):
    """A library on each database."""
    with open_database(storage, "docs") as db:
        yield Library(tmp_path, db)


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.extend([seconds] if seconds else [])

    monkeypatch.setattr("inbounds_server.search.site.sleep", sleep)
    return waits
