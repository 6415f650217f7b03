"""The shelves of the index, and the tables that hold them.

A shelf is a complete index of the pages of one source that one audience may see. Shelves share no
row, number or statistic, so a search that opens only its own cannot be swayed by the others.

A shelf's id is a hash of the source and of who may see it. A search takes its ids from the config, so
what was indexed under other rules, or from a source since removed, is never opened.
"""

import hashlib
import json
import uuid
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count, filterfalse
from pathlib import PurePath

from inbounds_common.contract.tools import Audience
from inbounds_common.database import Database, Transaction
from inbounds_server.core.visibility import Scope, may_search
from inbounds_server.search.passages import Listing, Passage, Unreadable, without_addresses
from inbounds_server.search.settings import DocsSource
from inbounds_server.search.words import ANALYSER, terms_of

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
    ["alter table vectors add column opening {bytes}"],  # the vector of the text's first line
]

# An entry is a uint32: a passage's slot, then a byte for how often it has the term.
COUNT_BITS = 8
MAX_COUNT = 2**COUNT_BITS - 1
TITLE_WEIGHT = 3
_BATCH = 500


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


def version_of(tx: Transaction, shelf: str) -> str | None:
    """Return a value that changes whenever the shelf does, or None if there is no such shelf."""
    return (tx.one("select version from shelves where id = ?", shelf) or {}).get("version")


class Revision:
    """The changes to one shelf. They are gathered with no lock held, and then written in one transaction."""

    def __init__(self, tx: Transaction, shelf: str, workspace: str | None) -> None:
        self._shelf, self._workspace = shelf, workspace
        self._based_on, self.purged = version_of(tx, shelf), purged_workspaces(tx)
        self._afresh = not tx.one("select 1 from shelves where id = ? and analyser = ?", shelf, ANALYSER)
        pages = tx.all("select name, digest, memo from pages where shelf = ?", shelf)
        self.before: dict[str, str] = {page["name"]: page["digest"] for page in pages}
        self.memos: dict[str, str] = {p["name"]: p["memo"] for p in pages if p["memo"] and not self._afresh}
        self._pages: dict[str, tuple[str, str]] = {}  # the digest and memo of each that the shelf will have
        self._kept: set[str] = set()
        # Free slots are taken lowest first, so within a page they always rise in reading order.
        rows = [] if self._afresh else tx.all("select slot from passages where shelf = ?", shelf)
        self._free_slots = filterfalse({row["slot"] for row in rows}.__contains__, count())
        self._new: list[tuple[object, ...]] = []  # rows for the table of passages
        entries = self._entries = defaultdict[str, list[int]](list)  # by term
        self._entries_of = cache(lambda word: tuple(map(entries.__getitem__, terms_of(word))))  # words repeat

    def put(self, page: Listing) -> None:
        """Keep a page on the shelf, and read it if it has changed. Pages that are not put are removed."""
        if not self._afresh and self.before.get(page.name) == page.digest:
            self._kept.add(page.name)
        elif passages := page.read():
            for passage, slot in zip(passages, self._free_slots, strict=False):
                self._new.append((self._shelf, slot, page.name, self._index(passage, slot), *passage))
        else:
            raise Unreadable("it has no text")
        self._pages[page.name] = page.digest, page.memo

    def is_current(self, tx: Transaction) -> bool:
        """Whether it can still be written, since no other sync and no purge has come between."""
        return (self._based_on, self.purged) == (version_of(tx, self._shelf), purged_workspaces(tx))

    def write(self, tx: Transaction) -> None:
        shelf = self._shelf
        if self._afresh:
            for table in ("postings", "passages", "pages"):
                tx.execute(f"delete from {table} where shelf = ?", shelf)
        if self._afresh or self._new or self._kept != self.before.keys():
            self._write_passages(tx)
            contents = json.dumps([ANALYSER, sorted((name, d) for name, (d, _) in self._pages.items())])
            tx.execute(
                "insert into shelves (id, workspace, version, analyser, digest, synced_at) values (?, ?, ?, ?, ?, 0)"
                " on conflict (id) do update set workspace = excluded.workspace, version = excluded.version,"
                " analyser = excluded.analyser, digest = excluded.digest",
                shelf,
                self._workspace or "",
                uuid.uuid4().hex,
                ANALYSER,
                hashlib.sha256(contents.encode()).hexdigest(),
            )
        tx.execute("update shelves set synced_at = ? where id = ?", tx.now(), shelf)
        tx.execute_many(
            "insert into pages (shelf, name, digest, memo) values (?, ?, ?, ?)"
            " on conflict (shelf, name) do update set memo = excluded.memo",
            (
                (shelf, name, digest, memo)
                for name, (digest, memo) in self._pages.items()
                if name not in self._kept or memo != self.memos.get(name, "")
            ),
        )

    def _entries_for(self, passage: Passage) -> list[list[int]]:
        """Return the entries of each term of a passage, once for each time that the term counts."""
        words = f"{without_addresses(passage.text)} {passage.keywords}".split()
        words += f"{passage.title} {passage.section}".split() * TITLE_WEIGHT
        return list(chain.from_iterable(map(self._entries_of, words)))

    def _index(self, passage: Passage, slot: int) -> int:
        """Add a passage to the entries of its terms, and return its length."""
        once, most = (slot << COUNT_BITS) + 1, (slot << COUNT_BITS) + MAX_COUNT
        for entries in (terms := self._entries_for(passage)):
            if not entries or entries[-1] < once:
                entries.append(once)
            elif entries[-1] < most:
                entries[-1] += 1
        return len(terms)

    def _write_passages(self, tx: Transaction) -> None:
        shelf, entries, freed = self._shelf, self._entries, set()
        for page in self.before.keys() - self._kept:
            for slot, _, passage in stored_passages(tx, shelf, page):
                freed.add(slot)
                self._entries_for(passage)  # so that its terms are among those that are written again
            tx.execute("delete from passages where shelf = ? and page = ?", shelf, page)
            tx.execute("delete from pages where shelf = ? and name = ?", shelf, page)
        terms = sorted(entries)
        for start in () if self._afresh else range(0, len(terms), _BATCH):
            batch = terms[start : start + _BATCH]
            where = f"from postings where shelf = ? and term in ({placeholders(batch)})"
            for row in tx.all(f"select term, entries {where}", shelf, *batch):
                entries[row["term"]] += [
                    e for e in array("I", row["entries"]) if e >> COUNT_BITS not in freed
                ]
            tx.execute(f"delete {where}", shelf, *batch)
        tx.execute_many(
            "insert into postings (shelf, term, entries) values (?, ?, ?)",
            ((shelf, term, array("I", entries[term]).tobytes()) for term in terms if entries[term]),
        )
        tx.execute_many(
            "insert into passages (shelf, slot, page, length, title, section, url, text, keywords)"
            " values (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            self._new,
        )
