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
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, count
from pathlib import PurePath
from typing import TYPE_CHECKING

from inbounds_common.contract.tools import Audience
from inbounds_common.database import Database, Transaction
from inbounds_server.core.visibility import Scope, may_search
from inbounds_server.search.passages import Listing, Passage, Progress, Unreadable, without_addresses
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


if TYPE_CHECKING:
    from inbounds_server.search.embeddings import Encoder

TITLE_WEIGHT = 3
_BATCH = 500


def commit(db: Database, *revisions: "Revision") -> bool:
    """Write the revisions, or return False if a sync or a purge has changed their shelves meanwhile."""
    with db.writing("sync") as tx:
        for revision in revisions:
            row = tx.one("select version from shelves where id = ?", revision.shelf) or {}
            if row.get("version") != revision.based_on or purged_workspaces(tx) != revision.purged:
                return False
        for revision in revisions:
            revision.write(tx)
    return True


class Revision:
    def __init__(self, tx: Transaction, shelf: str, workspace: str | None) -> None:
        self.shelf, self._workspace = shelf, workspace
        self.purged = purged_workspaces(tx)
        row = tx.one("select version, analyser, model from shelves where id = ?", shelf) or {}
        self.based_on: str | None = row.get("version")
        self.model_before: str | None = row.get("model")
        self._afresh = row.get("analyser") != ANALYSER
        pages = tx.all("select name, digest, memo from pages where shelf = ?", shelf)
        self.before: dict[str, str] = {page["name"]: page["digest"] for page in pages}
        self.memos: dict[str, str] = {p["name"]: p["memo"] for p in pages if p["memo"] and not self._afresh}
        self._kept: set[str] = set()
        self._pages: dict[str, tuple[str, str]] = {}  # the digest and memo of each that the shelf will have
        # Free slots are taken lowest first, so within a page they always rise in reading order.
        rows = [] if self._afresh else tx.all("select slot from passages where shelf = ?", shelf)
        taken = {row["slot"] for row in rows}
        self._free_slots = (slot for slot in count() if slot not in taken)
        self._new: list[tuple[int, str, int, Passage]] = []  # with its slot, page and length
        self._entries: defaultdict[str, array[int]] = defaultdict(partial(array, "I"))
        self._terms_of_word = cache(terms_of)  # most words repeat
        self._model: str | None = None
        self._new_vectors: dict[str, bytes] = {}
        self._stale_vectors: set[str] = set()

    def put(self, page: Listing) -> None:
        """Keep a page on the shelf, and read it if it has changed. Pages that are not put are removed."""
        if not self._afresh and self.before.get(page.name) == page.digest:
            self._kept.add(page.name)
        elif passages := page.read():
            entries = self._entries
            for passage, slot in zip(passages, self._free_slots, strict=False):
                counts, first = self._counts(passage), slot << COUNT_BITS
                for term, times in counts.items():
                    entries[term].append(first + (times if times < MAX_COUNT else MAX_COUNT))
                self._new.append((slot, page.name, counts.total(), passage))
        else:
            raise Unreadable("it has no text")
        self._pages[page.name] = page.digest, page.memo

    def keep_all(self) -> bool:
        """Keep every page as it is. Return False if the shelf is missing, or another version made it."""
        self._kept = set(self.before)
        self._pages = {name: (digest, self.memos.get(name, "")) for name, digest in self.before.items()}
        return not self._afresh

    def embed(self, db: Database, encoder: "Encoder", progress: Progress) -> int:
        """Make the vectors that the shelf will lack, once every page has been put. Return how many."""
        self._model = encoder.fingerprint
        if self._is_unchanged():
            return 0
        with db.reading() as tx:
            kept = [passage for _, page, passage in stored_passages(tx, self.shelf) if page in self._kept]
            stored = {
                row["digest"] for row in tx.all("select digest from vectors where shelf = ?", self.shelf)
            }
        wanted = dict(chain.from_iterable(map(encoder.texts_of, [*kept, *(p for *_, p in self._new)])))
        self._stale_vectors = stored - wanted.keys()
        self._new_vectors = encoder.encode_all({k: v for k, v in wanted.items() if k not in stored}, progress)
        return len(self._new_vectors)

    def write(self, tx: Transaction) -> None:
        if not self._is_unchanged():
            self._write_changes(tx)
        tx.execute("update shelves set synced_at = ? where id = ?", tx.now(), self.shelf)
        tx.execute_many(
            "insert into pages (shelf, name, digest, memo) values (?, ?, ?, ?)"
            " on conflict (shelf, name) do update set memo = excluded.memo",
            (
                (self.shelf, name, digest, memo)
                for name, (digest, memo) in self._pages.items()
                if name not in self._kept or memo != self.memos.get(name, "")
            ),
        )

    def _is_unchanged(self) -> bool:
        has_same_pages = len(self._kept) == len(self.before) == len(self._pages)
        return has_same_pages and not self._afresh and self._model == self.model_before

    def _counts(self, passage: Passage) -> Counter[str]:
        words = f"{without_addresses(passage.text)} {passage.keywords}".split()
        words += f"{passage.title} {passage.section}".split() * TITLE_WEIGHT
        return Counter(chain.from_iterable(map(self._terms_of_word, words)))

    def _write_changes(self, tx: Transaction) -> None:
        shelf, entries, freed = self.shelf, self._entries, set()
        tx.execute("delete from shelves where id = ?", shelf)
        for table in ("postings", "passages", "pages") if self._afresh else ():
            tx.execute(f"delete from {table} where shelf = ?", shelf)
        if not self._model:
            tx.execute("delete from vectors where shelf = ?", shelf)
        for page in () if self._afresh else self.before.keys() - self._kept:
            for slot, _, passage in stored_passages(tx, shelf, page):
                freed.add(slot)
                for term in self._counts(passage):
                    entries.setdefault(term, array("I"))
            tx.execute("delete from passages where shelf = ? and page = ?", shelf, page)
            tx.execute("delete from pages where shelf = ? and name = ?", shelf, page)
        terms = sorted(entries)
        for start in () if self._afresh else range(0, len(terms), _BATCH):
            batch = terms[start : start + _BATCH]
            where = f"from postings where shelf = ? and term in ({placeholders(batch)})"
            for row in tx.all(f"select term, entries {where}", shelf, *batch):
                old = array("I", row["entries"])
                entries[row["term"]].fromlist([entry for entry in old if entry >> COUNT_BITS not in freed])
            tx.execute(f"delete {where}", shelf, *batch)
        tx.execute_many(
            "insert into postings (shelf, term, entries) values (?, ?, ?)",
            ((shelf, term, entries[term].tobytes()) for term in terms if entries[term]),
        )
        tx.execute_many(
            "insert into passages (shelf, slot, page, length, title, section, url, text, keywords)"
            " values (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((shelf, slot, page, length, *passage) for slot, page, length, passage in self._new),
        )
        stale = ((shelf, key) for key in self._stale_vectors)
        tx.execute_many("delete from vectors where shelf = ? and digest = ?", stale)
        new = ((shelf, *vector) for vector in self._new_vectors.items())
        tx.execute_many("insert into vectors (shelf, digest, vector) values (?, ?, ?)", new)
        contents = json.dumps([ANALYSER, self._model, sorted((n, d) for n, (d, _) in self._pages.items())])
        row = {"id": shelf, "version": uuid.uuid4().hex, "analyser": ANALYSER, "synced_at": tx.now()}
        about = {"workspace": self._workspace or "", "model": self._model}
        tx.insert("shelves", row | about | {"digest": hashlib.sha256(contents.encode()).hexdigest()})
