"""The shelves of the index, and the tables that hold them.

A shelf is a complete index of the pages of one source that one audience may see. Shelves share no
row, number or statistic, so a search that opens only its own cannot be swayed by the others.

A shelf's id is a hash of the source and of who may see it. A search takes its ids from the config, so
what was indexed under other rules, or from a source since removed, is never opened.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from inbounds_common.contract.tools import Audience
from inbounds_common.database import Database, Transaction
from inbounds_server.core.visibility import Scope, may_search
from inbounds_server.search.passages import Passage
from inbounds_server.search.settings import DocsSource

# Raising this retires every shelf, so search answers nothing until the next sync. `words.ANALYSER` is for
# changes under which the old shelves can still be read.
FORMAT = 1

MIGRATIONS = [
    [
        """create table shelves (
            id text primary key, version text not null, analyser text not null,
            synced_at double precision not null
        )""",
        "create table pages (shelf text, name text, digest text not null, primary key (shelf, name))",
        """create table passages (
            shelf text, slot integer, page text not null, length integer not null,
            title text not null, section text not null, url text not null, keywords text not null,
            text text not null, primary key (shelf, slot)
        )""",
        "create index passages_of_page on passages (shelf, page, slot, length)",
        "create table postings (shelf text, term text, entries {bytes} not null, primary key (shelf, term))",
    ],
    [
        "alter table shelves add column workspace text",  # empty for a public shelf
        "alter table shelves add column model text",  # the fingerprint of the one that made its vectors
        "alter table shelves add column digest text",  # the same wherever the same pages are indexed
        "create table vectors (shelf text, digest text, vector {bytes} not null, primary key (shelf, digest))",
        "create table turns (taken_at double precision not null)",  # when a server last began a sync
    ],
    ["alter table pages add column memo text"],
    ["create table purged_workspaces (workspace text primary key)"],
]

# An entry is a uint32: a passage's slot, then a byte for how often it has the term.
COUNT_BITS = 8
MAX_COUNT = 2**COUNT_BITS - 1


@dataclass(frozen=True)
class Shelf:
    id: str
    source: DocsSource = field(compare=False)
    audience: Audience

    @property
    def is_main(self) -> bool:
        """Whether this is a source's main shelf, and not the one for its staff-only pages."""
        return self.audience == self.source.audience

    def is_open_to(self, scope: Scope) -> bool:
        return may_search(scope, self.source.workspace, self.audience)


def shelves_of(sources: Sequence[DocsSource]) -> list[Shelf]:
    """List the shelves in the config's order. A customers' source has a second, for its staff-only pages."""
    shelves: dict[str, Shelf] = {}
    inside: dict[PurePath, set[str]] = {}
    for source in sources:
        for parent in source.location.parents:
            inside.setdefault(parent, set()).add(source.name)
    for source in sources:
        # Making an inner folder private must also retire the shelf that still holds its pages.
        without = sorted(inside.get(source.location, ()))
        for audience in (source.audience, Audience.STAFF):
            rules = [FORMAT, source.kind, source.name, without, source.workspace, source.audience, audience]
            shelf_id = hashlib.sha256(json.dumps(rules).encode()).hexdigest()[:24]
            shelves.setdefault(shelf_id, Shelf(shelf_id, source, audience))
    return list(shelves.values())


def stored_passages(tx: Transaction, shelf: str, *page: str) -> Iterator[tuple[int, str, Passage]]:
    """Yield each passage of a shelf, or of one page on it, after its slot and its page."""
    query = "select slot, page, title, section, url, text, keywords from passages where shelf = ?"
    for row in tx.all(f"{query} and page = ?" if page else query, shelf, *page):
        yield row.pop("slot"), row.pop("page"), Passage(**row)


def drop_shelf(tx: Transaction, shelf: str) -> None:
    for table in ("postings", "passages", "pages", "vectors"):
        tx.execute(f"delete from {table} where shelf = ?", shelf)
    tx.execute("delete from shelves where id = ?", shelf)


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def private_pages(db: Database, sources: Sequence[DocsSource], workspace: str, *, erase: bool = False) -> int:
    """Count a workspace's own pages, and with `erase` remove them and keep syncs from adding them again."""
    db.migrate("docs", MIGRATIONS)
    configured = {shelf.id: shelf.source.workspace for shelf in shelves_of(sources)}
    pages = 0
    with db.writing("sync") if erase else db.reading() as tx:
        for shelf, stored in (row.values() for row in tx.all("select id, workspace from shelves")):
            if is_own := workspace == (stored or configured.get(shelf)):
                pages += tx.all("select count(*) as n from pages where shelf = ?", shelf)[0]["n"]
            # The first release did not store whose a shelf was. One that the config no longer names may be theirs.
            if erase and (is_own or (stored is None and shelf not in configured)):
                drop_shelf(tx, shelf)
        if erase and (pages or workspace in configured.values()):
            tx.execute("insert into purged_workspaces values (?) on conflict do nothing", workspace)
    return pages


def purged_workspaces(tx: Transaction) -> set[str]:
    """Return the purged workspaces. Their sources stay empty until a sync finds none in the config."""
    return {row["workspace"] for row in tx.all("select workspace from purged_workspaces")}
