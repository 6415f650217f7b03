"""Erasing one workspace's private pages from the index."""

from collections.abc import Sequence

from inbounds_common.database import Database, Transaction
from inbounds_server.search.settings import DocsSource
from inbounds_server.search.shelves import MIGRATIONS, drop_shelf, shelves_of


def private_pages(db: Database, sources: Sequence[DocsSource], workspace: str) -> int:
    db.migrate("docs", MIGRATIONS)
    with db.reading() as tx:
        return _count_pages(tx, _shelves_of(tx, sources, workspace))


def purge_workspace(db: Database, sources: Sequence[DocsSource], workspace: str) -> int:
    """Returns how many pages were erased. A sync indexes them again for as long as the config lists them."""
    db.migrate("docs", MIGRATIONS)
    with db.writing("sync") as tx:
        own = _shelves_of(tx, sources, workspace)
        pages = _count_pages(tx, own)
        # The first release did not store whose a shelf was. One that the config no longer names may be theirs.
        unowned = {row["id"] for row in tx.all("select id from shelves where workspace is null")}
        for shelf in own | (unowned - {shelf.id for shelf in shelves_of(sources)}):
            drop_shelf(tx, shelf)
    return pages


def _shelves_of(tx: Transaction, sources: Sequence[DocsSource], workspace: str) -> set[str]:
    stored = tx.all("select id from shelves where workspace = ? and workspace != ''", workspace)
    return {row["id"] for row in stored} | {
        s.id for s in shelves_of(sources) if s.source.workspace == workspace
    }


def _count_pages(tx: Transaction, shelves: set[str]) -> int:
    return sum(tx.all("select count(*) as n from pages where shelf = ?", shelf)[0]["n"] for shelf in shelves)
