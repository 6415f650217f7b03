"""The changes to one shelf: gathered with no lock held, then written in the sync's one transaction."""

import hashlib
import json
import uuid
from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, count, islice

import numpy as np
from numpy.typing import NDArray

from inbounds_common.database import Transaction
from inbounds_server.search.embeddings import Encoder, VectorChanges
from inbounds_server.search.passages import Passage, without_addresses
from inbounds_server.search.shelves import COUNT_BITS, ENTRY, MAX_COUNT, marks
from inbounds_server.search.words import ANALYSER, terms_of

_BATCH = 500


TITLE_WEIGHT = 3


class Vocabulary:
    """Gives each term a number, so that numpy can count them."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._of_word = lru_cache(maxsize=500_000)(self._numbers_of)  # most words repeat

    def _numbers_of(self, word: str) -> bytes:
        numbers = self.numbers
        return array("I", [numbers.setdefault(term, len(numbers)) for term in terms_of(word)]).tobytes()

    def numbered(self, passage: Passage) -> bytes:
        """The number of each term, as often as it counts."""
        words = f"{without_addresses(passage.text)} {passage.keywords}".split()
        words += f"{passage.title} {passage.section}".split() * TITLE_WEIGHT
        return b"".join(map(self._of_word, words))


class Revision:
    def __init__(self, tx: Transaction, shelf: str, workspace: str | None) -> None:
        self.shelf, self._workspace = shelf, workspace
        row = tx.one("select version, analyser, model from shelves where id = ?", shelf) or {}
        self.based_on: str | None = row.get("version")
        self._afresh = row.get("analyser") != ANALYSER
        pages = tx.all("select name, digest from pages where shelf = ?", shelf)
        self.before: dict[str, str] = {page["name"]: page["digest"] for page in pages}
        self.after: dict[str, str] = {}
        self._model_before: str | None = row.get("model")
        self._model: str | None = None
        self._vectors: VectorChanges | None = None
        self._new: list[tuple[str, bytes, Passage]] = []
        self._vocabulary = Vocabulary()

    def is_current(self, page: str, digest: str) -> bool:
        return not self._afresh and self.before.get(page) == digest

    def keep(self, page: str) -> None:
        self.after[page] = self.before[page]

    def put(self, page: str, digest: str, passages: list[Passage]) -> None:
        self.after[page] = digest
        self._new += [(page, self._vocabulary.numbered(passage), passage) for passage in passages]

    def use_model(self, tx: Transaction, encoder: Encoder) -> VectorChanges | None:
        """Once every page has been put. What it returns must be embedded before `write`."""
        self._model = encoder.fingerprint
        if not self._is_unchanged():
            stored = stored_passages(tx, self.shelf)
            kept = (passage for _, page, passage in stored if self.is_current(page, self.after.get(page, "")))
            self._vectors = VectorChanges(tx, self.shelf, encoder, chain(kept, (p for _, _, p in self._new)))
        return self._vectors

    def write(self, tx: Transaction) -> None:
        if self._is_unchanged():
            tx.execute("update shelves set synced_at = ? where id = ?", tx.now(), self.shelf)
            return
        if self._afresh:
            for table in ("postings", "passages", "pages"):
                tx.execute(f"delete from {table} where shelf = ?", self.shelf)
            self.before = {}
        if self._vectors:
            self._vectors.write(tx)
        else:
            tx.execute("delete from vectors where shelf = ?", self.shelf)
        freed, stale_terms = self._remove_old_pages(tx)
        slots = self._insert_new_pages(tx)
        entries = entries_by_term(self._vocabulary, [numbered for _, numbered, _ in self._new], slots)
        terms = sorted(stale_terms.union(entries))
        for start in range(0, len(terms), _BATCH):
            self._rewrite_postings(tx, terms[start : start + _BATCH], freed, entries)
        tx.execute("delete from shelves where id = ?", self.shelf)
        contents = json.dumps([ANALYSER, self._model, sorted(self.after.items())])
        row = {"id": self.shelf, "version": uuid.uuid4().hex, "analyser": ANALYSER, "synced_at": tx.now()}
        about = {"workspace": self._workspace or "", "model": self._model}
        tx.insert("shelves", row | about | {"digest": hashlib.sha256(contents.encode()).hexdigest()})

    def _is_unchanged(self) -> bool:
        return not self._afresh and self.before == self.after and self._model == self._model_before

    def _remove_old_pages(self, tx: Transaction) -> tuple[NDArray[np.bool_], set[str]]:
        freed = np.zeros(2 ** (32 - COUNT_BITS), dtype=bool)  # untouched zeros take no memory
        terms: set[str] = set()
        for page in (name for name, digest in self.before.items() if self.after.get(name) != digest):
            where = "from passages where shelf = ? and page = ?"
            for row in tx.all(f"select slot, title, section, text, keywords {where}", self.shelf, page):
                freed[row.pop("slot")] = True
                terms.update(terms_of(f"{without_addresses(row.pop('text'))} {' '.join(row.values())}"))
            tx.execute(f"delete {where}", self.shelf, page)
            tx.execute("delete from pages where shelf = ? and name = ?", self.shelf, page)
        return freed, terms

    def _insert_new_pages(self, tx: Transaction) -> list[int]:
        """Slots are reused, lowest first, so within a page they always rise in reading order."""
        taken = {row["slot"] for row in tx.all("select slot from passages where shelf = ?", self.shelf)}
        slots = list(islice((slot for slot in count() if slot not in taken), len(self._new)))
        tx.execute_many(
            "insert into pages (shelf, name, digest) values (?, ?, ?)",
            (
                (self.shelf, name, digest)
                for name, digest in self.after.items()
                if self.before.get(name) != digest
            ),
        )
        tx.execute_many(
            "insert into passages (shelf, slot, page, length, title, section, url, keywords, text)"
            " values (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (self.shelf, slot, page, len(numbered) // 4, p.title, p.section, p.url, p.keywords, p.text)
                for slot, (page, numbered, p) in zip(slots, self._new, strict=True)
            ),
        )
        return slots

    def _rewrite_postings(
        self, tx: Transaction, terms: list[str], freed: NDArray[np.bool_], new: dict[str, bytes]
    ) -> None:
        stored: dict[str, bytes] = {}
        if not self._afresh:
            where = f"from postings where shelf = ? and term in ({marks(terms)})"
            for row in tx.all(f"select term, entries {where}", self.shelf, *terms):
                old = np.frombuffer(row["entries"], dtype=ENTRY)
                stored[row["term"]] = old[~freed[old >> COUNT_BITS]].tobytes()
            tx.execute(f"delete {where}", self.shelf, *terms)
        tx.execute_many(
            "insert into postings (shelf, term, entries) values (?, ?, ?)",
            (
                (self.shelf, term, entries)
                for term in terms
                if (entries := stored.get(term, b"") + new.get(term, b""))
            ),
        )


def stored_passages(tx: Transaction, shelf: str) -> Iterator[tuple[int, str, Passage]]:
    """With the slot and the page of each."""
    for row in tx.all(
        "select slot, page, title, section, url, text, keywords from passages where shelf = ?", shelf
    ):
        yield row.pop("slot"), row.pop("page"), Passage(**row)


def entries_by_term(vocabulary: Vocabulary, passages: list[bytes], slots: list[int]) -> dict[str, bytes]:
    """`passages` are as `Vocabulary.numbered` gives them."""
    pairs = np.frombuffer(b"".join(passages), dtype=np.uint32).astype(np.int64)
    pairs <<= 32
    pairs |= np.repeat(
        np.array(slots, dtype=np.uint32) << COUNT_BITS, np.array([len(p) // 4 for p in passages], dtype=int)
    )
    pairs.sort()
    starts = _starts(pairs)
    pairs = pairs[starts[:-1]]
    entries = (pairs | np.minimum(np.diff(starts), MAX_COUNT)).astype(ENTRY).tobytes()
    numbers, terms = pairs >> 32, list(vocabulary.numbers)
    starts = _starts(numbers)
    spans = zip(
        numbers[starts[:-1]].tolist(), (4 * starts[:-1]).tolist(), (4 * starts[1:]).tolist(), strict=True
    )
    return {terms[number]: entries[start:end] for number, start, end in spans}


def _starts(ordered: NDArray[np.int64]) -> NDArray[np.intp]:
    """Where each run of equal values begins, and where the last one ends."""
    is_edge = np.ones(len(ordered) + 1, dtype=bool)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    return np.flatnonzero(is_edge)
