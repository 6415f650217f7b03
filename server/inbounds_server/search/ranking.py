"""Score the caller's passages by words (BM25) and by meaning, and choose those that an answer holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_server.search.embeddings import Vector, Vectors
from inbounds_server.search.revision import stored_passages
from inbounds_server.search.shelves import COUNT_BITS, ENTRY, MAX_COUNT, Shelf, marks
from inbounds_server.search.words import query_words, terms_of

Scores = NDArray[np.float64]

K1, B = 1.2, 0.75
# A passage's score is part its own and part its page's, since a question's words spread over sections.
PAGE_SHARE = 0.5
# These two were chosen with `benchmarks.search_tuning`, on questions that no figure is reported for.
WORDS_WEIGHT = 0.75
HEADINGS_SHARE = 0.3
# A passage with none of the words is a hit only if it is at least this similar.
MIN_SIMILARITY = 0.2
MAX_PAGE_CHARACTERS = 12_000
MAX_PAGE_PASSAGES = 30


@dataclass(frozen=True)
class Layout:
    """What ranking needs of every passage on a shelf, by slot. It holds until the next sync."""

    version: str
    lengths: NDArray[np.int64]
    pages: NDArray[np.int64]  # numbered in order of name, so that ties do not depend on past syncs
    in_use: NDArray[np.bool_]
    page_numbers: dict[str, int]
    vectors: Vectors | None

    @classmethod
    def load(cls, tx: Transaction, shelf: str, version: str, model: str | None) -> "Layout":
        rows = tx.all("select slot, page, length from passages where shelf = ?", shelf)
        numbers = {name: number for number, name in enumerate(sorted({row["page"] for row in rows}))}
        slots = [row["slot"] for row in rows]
        lengths, pages, in_use = np.zeros((3, max(slots, default=-1) + 1), dtype=np.int64)
        lengths[slots] = [row["length"] for row in rows]
        pages[slots] = [numbers[row["page"]] for row in rows]
        in_use[slots] = 1
        vectors = None
        if model and rows:
            passages = {slot: passage for slot, _, passage in stored_passages(tx, shelf)}
            vectors = Vectors.load(tx, shelf, model, passages)
        return cls(version, lengths, pages, in_use.astype(bool), numbers, vectors)


class Corpus:
    """The shelves that one caller may see. A passage's place is its slot, after the shelves before its own."""

    def __init__(self, opened: Sequence[tuple[Shelf, Layout]]) -> None:
        self.shelves = [shelf for shelf, _ in opened]
        self.layouts = [layout for _, layout in opened]
        self.starts = np.cumsum([0, *(len(layout.lengths) for layout in self.layouts)])
        self._first_pages = np.cumsum([0, *(len(layout.page_numbers) for layout in self.layouts)])
        self.page_count = int(self._first_pages[-1])
        self.lengths = np.concatenate([layout.lengths for layout in self.layouts])
        self.pages = np.concatenate(
            [layout.pages + self._first_pages[n] for n, layout in enumerate(self.layouts)]
        )
        self.in_use = np.concatenate([layout.in_use for layout in self.layouts])

    def locate(self, place: int) -> tuple[Shelf, int]:
        number = int(np.searchsorted(self.starts, place, side="right")) - 1
        return self.shelves[number], place - int(self.starts[number])

    def pages_named(self, name: str) -> list[int]:
        return [
            layout.page_numbers[name] + int(self._first_pages[n])
            for n, layout in enumerate(self.layouts)
            if name in layout.page_numbers
        ]

    def places_of(self, page: int) -> NDArray[np.intp]:
        """In reading order."""
        return np.flatnonzero((self.pages == page) & self.in_use)


@dataclass(frozen=True)
class _Postings:
    places: NDArray[np.int64]
    counts: NDArray[np.int64]


class Ranking:
    """`scores` has a number for each place, which is 0 for what is no hit."""

    def __init__(self, tx: Transaction, corpus: Corpus, query: str, meaning: Vector | None) -> None:
        self._corpus = corpus
        self.words = query_words(query)
        terms = sorted({term for word in self.words for term in word.terms})
        self._postings = _read_postings(tx, corpus, terms)
        self._total = int(corpus.in_use.sum())
        having = {term: len(found.places) for term, found in self._postings.items()}
        self._rarity = {term: _idf(having.get(term, 0), self._total) for term in terms}
        self._similarity: Scores | None = None
        self.scores = self._by_words() if self._postings else np.zeros(len(corpus.lengths))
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
        lengths, pages, page_count = self._corpus.lengths, self._corpus.pages, self._corpus.page_count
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
        corpus = self._corpus
        text, headings = np.concatenate(
            [shelf.vectors.cosines(meaning) for shelf in corpus.layouts if shelf.vectors]
        ).T
        self._similarity = np.maximum(text, headings)
        is_hit = corpus.in_use & ((self.scores > 0) | (self._similarity >= MIN_SIMILARITY))
        closeness = (1 - HEADINGS_SHARE) * text + HEADINGS_SHARE * headings
        # A page's first passage says what the page is about.
        openings = np.full(corpus.page_count, len(closeness) - 1)
        np.minimum.at(openings, corpus.pages[corpus.in_use], np.flatnonzero(corpus.in_use))
        closeness = (1 - PAGE_SHARE) * closeness + PAGE_SHARE * closeness[openings[corpus.pages]]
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


def _read_postings(tx: Transaction, corpus: Corpus, terms: list[str]) -> dict[str, _Postings]:
    if not terms:
        return {}
    starts = {shelf.id: int(corpus.starts[n]) for n, shelf in enumerate(corpus.shelves)}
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


def best_of_each_page(tx: Transaction, corpus: Corpus, ranking: Ranking, limit: int) -> Json:
    best = _page_scores(corpus, ranking)
    pages = [corpus.places_of(int(page)) for page in np.argsort(-best, kind="stable")[:limit] if best[page]]
    return {"results": [_best_passage(tx, corpus, ranking, places) for places in pages]}


def one_page(tx: Transaction, corpus: Corpus, ranking: Ranking, name: str) -> Json:
    """The query chooses among sources that each have such a page, and which part of a long page is given."""
    if not (pages := corpus.pages_named(name)):
        return {
            "results": [],
            "truncated": False,
            "warning": "No page has that `source`. Copy it from a result.",
        }
    places = corpus.places_of(pages[int(_page_scores(corpus, ranking)[pages].argmax())])
    best = int(ranking.scores[places].argmax())
    chosen: dict[int, Json] = {}
    room = MAX_PAGE_CHARACTERS
    for number in sorted(range(len(places)), key=lambda n: abs(n - best))[:MAX_PAGE_PASSAGES]:
        result = _result(tx, corpus, ranking, int(places[number]))
        if (room := room - len(result["text"])) < 0:
            break
        chosen[number] = result
    return {"results": [chosen[number] for number in sorted(chosen)], "truncated": len(chosen) < len(places)}


def _best_passage(tx: Transaction, corpus: Corpus, ranking: Ranking, places: NDArray[np.intp]) -> Json:
    best = _result(tx, corpus, ranking, int(places[ranking.scores[places].argmax()]))
    # Every passage counts the title's words, so for those alone the shortest would win, whatever it is about.
    asked = {word.term for word in ranking.words}
    if asked and asked <= set(terms_of(best["title"])) - set(terms_of(best["section"])):
        return _result(tx, corpus, ranking, int(places[0])) | {"score": best["score"]}
    return best


def _page_scores(corpus: Corpus, ranking: Ranking) -> Scores:
    best = np.zeros(corpus.page_count)
    np.maximum.at(best, corpus.pages, ranking.scores)
    return best


def _result(tx: Transaction, corpus: Corpus, ranking: Ranking, place: int) -> Json:
    shelf, slot = corpus.locate(place)
    [passage] = tx.all(
        "select page as source, title, section, url, text from passages where shelf = ? and slot = ?",
        shelf.id,
        slot,
    )
    return {**passage, "audience": shelf.audience.value, **ranking.explain(place)}
