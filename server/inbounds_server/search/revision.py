"""Gather the changes to one shelf with no lock held, then write them in one transaction."""

import hashlib
import json
import uuid
from array import array
from collections import Counter, defaultdict
from functools import cache, partial
from itertools import chain, count
from typing import TYPE_CHECKING

from inbounds_common.database import Database, Transaction
from inbounds_server.search.passages import Listing, Passage, Progress, Unreadable, without_addresses
from inbounds_server.search.shelves import (
    COUNT_BITS,
    MAX_COUNT,
    placeholders,
    purged_workspaces,
    stored_passages,
)
from inbounds_server.search.words import ANALYSER, terms_of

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
