"""The changes to one shelf: gathered with no lock held, then written in the sync's one transaction."""

import hashlib
import json
import uuid
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain, count
from typing import TYPE_CHECKING

from inbounds_common.database import Transaction
from inbounds_server.search.passages import Passage, without_addresses
from inbounds_server.search.shelves import COUNT_BITS, MAX_COUNT, marks, stored_passages
from inbounds_server.search.words import ANALYSER, terms_of

if TYPE_CHECKING:
    from inbounds_server.search.embeddings import Encoder, VectorChanges

TITLE_WEIGHT = 3
_BATCH = 500


class Revision:
    def __init__(self, tx: Transaction, shelf: str, workspace: str | None) -> None:
        self.shelf, self._workspace = shelf, workspace
        row = tx.one("select version, analyser, model from shelves where id = ?", shelf) or {}
        self.based_on: str | None = row.get("version")
        self.model_before: str | None = row.get("model")
        self._afresh = row.get("analyser") != ANALYSER
        pages = tx.all("select name, digest, memo from pages where shelf = ?", shelf)
        self.before: dict[str, str] = {page["name"]: page["digest"] for page in pages}
        self.after: dict[str, str] = {}
        self.memos: dict[str, str] = {p["name"]: p["memo"] for p in pages if p["memo"] and not self._afresh}
        self._new_memos: list[tuple[str, str, str]] = []
        self._model: str | None = None
        self._vectors: VectorChanges | None = None
        # Free slots are taken lowest first, so within a page they always rise in reading order.
        rows = [] if self._afresh else tx.all("select slot from passages where shelf = ?", shelf)
        taken = {row["slot"] for row in rows}
        self._free_slots: Iterator[int] = (slot for slot in count() if slot not in taken)
        self._new: list[tuple[int, str, int, Passage]] = []  # with its slot, page and length
        self._entries: defaultdict[str, array[int]] = defaultdict(partial(array, "I"))
        self._terms_of_word = lru_cache(maxsize=500_000)(terms_of)  # most words repeat

    def is_current(self, page: str, digest: str) -> bool:
        return not self._afresh and self.before.get(page) == digest

    def keep(self, page: str) -> None:
        self.after[page] = self.before[page]

    def put(self, page: str, digest: str, passages: list[Passage]) -> None:
        self.after[page] = digest
        entries = self._entries
        for passage, slot in zip(passages, self._free_slots, strict=False):
            counts, first = self._counts(passage), slot << COUNT_BITS
            for term, times in counts.items():
                entries[term].append(first | (times if times < MAX_COUNT else MAX_COUNT))
            self._new.append((slot, page, counts.total(), passage))

    def remember(self, page: str, memo: str) -> None:
        if memo and (self.memos.get(page) != memo or not self.is_current(page, self.after[page])):
            self._new_memos.append((memo, self.shelf, page))

    def use_model(self, tx: Transaction, encoder: "Encoder") -> "VectorChanges | None":
        """Call this once every page has been put. What it returns must be embedded before `write`."""
        from inbounds_server.search.embeddings import VectorChanges

        self._model = encoder.fingerprint
        if not self._is_unchanged():
            stored = stored_passages(tx, self.shelf)
            kept = (passage for _, page, passage in stored if self.is_current(page, self.after.get(page, "")))
            self._vectors = VectorChanges(tx, self.shelf, encoder, chain(kept, (p for *_, p in self._new)))
        return self._vectors

    def write(self, tx: Transaction) -> None:
        if self._is_unchanged():
            tx.execute("update shelves set synced_at = ? where id = ?", tx.now(), self.shelf)
        else:
            self._write_changes(tx)
        tx.execute_many("update pages set memo = ? where shelf = ? and name = ?", self._new_memos)

    def _is_unchanged(self) -> bool:
        return not self._afresh and self.before == self.after and self._model == self.model_before

    def _counts(self, passage: Passage) -> Counter[str]:
        words = f"{without_addresses(passage.text)} {passage.keywords}".split()
        words += f"{passage.title} {passage.section}".split() * TITLE_WEIGHT
        return Counter(chain.from_iterable(map(self._terms_of_word, words)))

    def _write_changes(self, tx: Transaction) -> None:
        if self._afresh:
            for table in ("postings", "passages", "pages"):
                tx.execute(f"delete from {table} where shelf = ?", self.shelf)
            self.before = {}
        if self._vectors:
            self._vectors.write(tx)
        else:
            tx.execute("delete from vectors where shelf = ?", self.shelf)
        freed, stale_terms = self._remove_old_pages(tx)
        self._insert_new_pages(tx)
        terms = sorted(stale_terms.union(self._entries))
        for start in range(0, len(terms), _BATCH):
            self._rewrite_postings(tx, terms[start : start + _BATCH], freed)
        tx.execute("delete from shelves where id = ?", self.shelf)
        contents = json.dumps([ANALYSER, self._model, sorted(self.after.items())])
        row = {"id": self.shelf, "version": uuid.uuid4().hex, "analyser": ANALYSER, "synced_at": tx.now()}
        about = {"workspace": self._workspace or "", "model": self._model}
        tx.insert("shelves", row | about | {"digest": hashlib.sha256(contents.encode()).hexdigest()})

    def _remove_old_pages(self, tx: Transaction) -> tuple[set[int], set[str]]:
        """Return the slots that they had, and their terms."""
        freed: set[int] = set()
        terms: set[str] = set()
        for page in (name for name, digest in self.before.items() if self.after.get(name) != digest):
            where = "from passages where shelf = ? and page = ?"
            for row in tx.all(f"select slot, title, section, url, text, keywords {where}", self.shelf, page):
                freed.add(row.pop("slot"))
                terms.update(self._counts(Passage(**row)))
            tx.execute(f"delete {where}", self.shelf, page)
            tx.execute("delete from pages where shelf = ? and name = ?", self.shelf, page)
        return freed, terms

    def _insert_new_pages(self, tx: Transaction) -> None:
        tx.execute_many(
            "insert into pages (shelf, name, digest) values (?, ?, ?)",
            ((self.shelf, *page) for page in self.after.items() if page not in self.before.items()),
        )
        tx.execute_many(
            "insert into passages (shelf, slot, page, length, title, section, url, keywords, text)"
            " values (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (self.shelf, slot, page, length, p.title, p.section, p.url, p.keywords, p.text)
                for slot, page, length, p in self._new
            ),
        )

    def _rewrite_postings(self, tx: Transaction, terms: list[str], freed: set[int]) -> None:
        entries = self._entries
        if not self._afresh:
            where = f"from postings where shelf = ? and term in ({marks(terms)})"
            for row in tx.all(f"select term, entries {where}", self.shelf, *terms):
                old = array("I", row["entries"])
                entries[row["term"]].fromlist([entry for entry in old if entry >> COUNT_BITS not in freed])
            tx.execute(f"delete {where}", self.shelf, *terms)
        tx.execute_many(
            "insert into postings (shelf, term, entries) values (?, ?, ?)",
            ((self.shelf, term, entries[term].tobytes()) for term in terms if entries[term]),
        )
