"""Scores by words (BM25) and by meaning, as if the caller's shelves were the only pages in the world."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_server.search.encoder import Vector
from inbounds_server.search.layout import Aisle
from inbounds_server.search.shelves import COUNT_BITS, ENTRY, MAX_COUNT, marks
from inbounds_server.search.words import query_words

Scores = NDArray[np.float64]

K1, B = 1.2, 0.75
# A passage's score is part its own and part its page's, since a question's words spread over sections.
PAGE_SHARE = 0.5
# These two were chosen with `benchmarks.search_tuning`, on questions that no figure is reported for.
WORDS_WEIGHT = 0.75
HEADINGS_SHARE = 0.3
# A passage with none of the words is a hit only if it is at least this similar.
MIN_SIMILARITY = 0.2


@dataclass(frozen=True)
class _Postings:
    places: NDArray[np.int64]
    counts: NDArray[np.int64]


class Ranking:
    """`scores` has a number for each place, which is 0 for what is no hit."""

    def __init__(self, tx: Transaction, aisle: Aisle, query: str, meaning: Vector | None) -> None:
        self._aisle = aisle
        self.words = query_words(query)
        terms = sorted({term for word in self.words for term in word.terms})
        self._postings = _read_postings(tx, aisle, terms)
        self._total = int(aisle.in_use.sum())
        having = {term: len(found.places) for term, found in self._postings.items()}
        self._rarity = {term: _idf(having.get(term, 0), self._total) for term in terms}
        self._similarity: Scores | None = None
        self.scores = self._by_words() if self._postings else np.zeros(len(aisle.lengths))
        if meaning is not None and self._total:
            self._add_meaning(meaning)
        self._put_codes_first()

    def explain(self, place: int) -> Json:
        held = {term for term, found in self._postings.items() if place in found.places}
        matched = [word for word in self.words if word.term in held]
        missed = [word for word in self.words if word.term not in held]
        # A pair that only straddles two matched Chinese words is no word, and is not missing.
        characters = {character for word in matched if word.is_pair for character in word.text}
        have = sum(self._rarity[word.term] for word in matched)
        lack = sum(self._rarity[w.term] for w in missed if not (w.is_pair and characters.issuperset(w.text)))
        return {
            "score": round(float(self.scores[place]), 3),
            "matched_terms": [word.text for word in matched],
            "partly_matched_terms": [word.text for word in missed if held.intersection(word.parts)],
            "coverage": round(have / (have + lack), 2) if have else 0.0,
            **({} if self._similarity is None else {"similarity": round(float(self._similarity[place]), 2)}),
        }

    def _by_words(self) -> Scores:
        lengths, pages, page_count = self._aisle.lengths, self._aisle.pages, self._aisle.page_count
        page_lengths = np.bincount(pages, lengths, page_count)
        damping = K1 * (1 - B + B * lengths * self._total / lengths.sum())
        page_damping = K1 * (1 - B + B * page_lengths / page_lengths.mean())
        scores, page_scores = np.zeros(len(lengths)), np.zeros(page_count)
        for term, found in self._postings.items():
            scores[found.places] += self._rarity[term] * found.counts / (found.counts + damping[found.places])
            in_page = np.bincount(pages[found.places], found.counts, page_count)
            page_scores += (
                _idf(int(np.count_nonzero(in_page)), page_count) * in_page / (in_page + page_damping)
            )
        return np.where(scores > 0, (1 - PAGE_SHARE) * scores + PAGE_SHARE * page_scores[pages], 0)

    def _add_meaning(self, meaning: Vector) -> None:
        aisle = self._aisle
        text, headings = np.concatenate(
            [shelf.vectors.cosines(meaning) for shelf in aisle.layouts if shelf.vectors]
        ).T
        self._similarity = np.maximum(text, headings)
        is_hit = aisle.in_use & ((self.scores > 0) | (self._similarity >= MIN_SIMILARITY))
        closeness = (1 - HEADINGS_SHARE) * text + HEADINGS_SHARE * headings
        # A page's first passage says what the page is about.
        openings = np.full(aisle.page_count, len(closeness) - 1)
        np.minimum.at(openings, aisle.pages[aisle.in_use], np.flatnonzero(aisle.in_use))
        closeness = (1 - PAGE_SHARE) * closeness + PAGE_SHARE * closeness[openings[aisle.pages]]
        # As a share of what a passage with every word could score, so that a stray word counts for little.
        words = self.scores / (sum(self._rarity.values()) or 1)
        self.scores = np.where(is_hit, np.maximum(closeness + WORDS_WEIGHT * words, 1e-9), 0)

    def _put_codes_first(self) -> None:
        """An exact error code outweighs all that other words and meaning can add up to."""
        ceiling = self.scores.max(initial=0)
        for word in self.words:
            # EACCES is a code. ELEMENT looks like one, but most pages spell it as a word.
            exact = self._postings.get(word.code or "")
            if exact and 2 * len(exact.places) >= len(self._postings[word.term].places):
                self.scores[exact.places] += ceiling


def _read_postings(tx: Transaction, aisle: Aisle, terms: list[str]) -> dict[str, _Postings]:
    if not terms:
        return {}
    starts = {shelf.id: int(aisle.starts[n]) for n, shelf in enumerate(aisle.shelves)}
    shelves = list(starts)
    found: dict[str, list[NDArray[np.int64]]] = {}
    where = f"shelf in ({marks(shelves)}) and term in ({marks(terms)})"
    for row in tx.all(f"select shelf, term, entries from postings where {where}", *shelves, *terms):
        entries = np.frombuffer(row["entries"], dtype=ENTRY).astype(np.int64)
        found.setdefault(row["term"], []).append(entries + (starts[row["shelf"]] << COUNT_BITS))
    # In order of term: sums of floats must not depend on the order of the database's rows.
    joined = {term: np.concatenate(found[term]) for term in terms if term in found}
    return {term: _Postings(entries >> COUNT_BITS, entries & MAX_COUNT) for term, entries in joined.items()}


def _idf(having: int, total: int) -> float:
    return math.log(1 + (total - having + 0.5) / (having + 0.5))
