"""Score passages by words (BM25) and by meaning, as if the caller's shelves held the only pages in the world."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_server.search.editions import Edition, edition_of
from inbounds_server.search.shelves import Shelf, marks, unpacked
from inbounds_server.search.words import query_words

if TYPE_CHECKING:
    from inbounds_server.search.embeddings import Vector, Vectors

K1, B = 1.2, 0.75
# A passage's score is part its own and part its page's, since a question's words spread over sections.
PAGE_SHARE = 0.5
# These two were chosen on GNOME's help, for which no figure is reported.
WORDS_WEIGHT = 0.75
HEADINGS_SHARE = 0.3
# A passage with none of the words is a hit only if it is at least this similar.
MIN_SIMILARITY = 0.2


@dataclass(eq=False, slots=True)
class Page:
    shelf: "LoadedShelf"
    name: str
    edition: Edition
    weight: float
    slots: list[int]  # of its passages, in reading order
    length: int = 0


class LoadedShelf:
    """What ranking needs of every passage on a shelf. It holds until the next sync."""

    def __init__(self, tx: Transaction, shelf: Shelf, version: str, vectors: "Vectors | None") -> None:
        self.id, self.audience, self.version, self.vectors = shelf.id, shelf.audience, version, vectors
        self.pages: dict[str, Page] = {}
        self.editions: defaultdict[str, list[Page]] = defaultdict(list)
        self.page_of: dict[int, Page] = {}  # these two are by slot
        self.lengths: dict[int, int] = {}
        weight_of = shelf.source.weigher()
        rows = tx.all("select page, slot, length from passages where shelf = ?", shelf.id)
        for name, slot, length in sorted(tuple(row.values()) for row in rows):
            if (page := self.pages.get(name)) is None:
                edition = edition_of(shelf.source.path_of(name))
                page = self.pages[name] = Page(self, name, edition, weight_of(name), [])
                self.editions[edition.page].append(page)
            page.slots.append(slot)
            page.length += length
            self.page_of[slot], self.lengths[slot] = page, length
        self.length = sum(self.lengths.values())


class Ranking:
    """`scores` has the score of each hit, by shelf and slot."""

    def __init__(
        self, tx: Transaction, shelves: Sequence[LoadedShelf], query: str, meaning: "Vector | None"
    ) -> None:
        self.shelves, self.words = shelves, query_words(query)
        self._passages = sum(len(shelf.lengths) for shelf in shelves)
        # In order of term: sums of floats must not depend on the order of the database's rows.
        terms = sorted({term for word in self.words for term in word.terms})
        self._counts = _read_counts(tx, shelves, terms)
        self._having = {term: sum(map(len, found.values())) for term, found in self._counts.items()}
        self.rarity = {term: _idf(self._having[term], self._passages) for term in terms}
        self._similarity: dict[LoadedShelf, list[float]] = {}
        self.scores = self._by_words()
        for shelf in shelves:
            if meaning is not None and shelf.vectors:
                self._add_meaning(shelf, *shelf.vectors.cosines(meaning))
        self._put_codes_first()

    def score(self, page: Page, slot: int) -> float:
        return self.scores[page.shelf].get(slot, 0.0)

    def best_pages(self) -> list[Page]:
        """Return the pages with a hit, best first. Ties go by source and name, never by past syncs."""
        ranked = []
        for number, (shelf, scores) in enumerate(self.scores.items()):
            best: dict[Page, float] = {}
            for slot, score in scores.items():
                if score > best.get(page := shelf.page_of[slot], 0.0):
                    best[page] = score
            ranked += [(-score, number, page.name, page) for page, score in best.items()]
        return [page for *_, page in sorted(ranked)]

    def terms_in(self, page: Page, slots: Sequence[int]) -> set[str]:
        return {term for term, found in self._counts.items() if found.get(page.shelf, {}).keys() & slots}

    def explain(self, page: Page, slot: int) -> Json:
        held = self.terms_in(page, [slot])
        matched = [word for word in self.words if word.term in held]
        missed = [word for word in self.words if word.term not in held]
        # A pair that only straddles two matched Chinese words is no word, and is not missing.
        characters = {character for word in matched if word.is_pair for character in word.text}
        have = sum(self.rarity[word.term] for word in matched)
        lack = sum(self.rarity[w.term] for w in missed if not (w.is_pair and characters.issuperset(w.text)))
        return {
            "score": round(self.score(page, slot), 3),
            "matched_terms": [word.text for word in matched],
            "partly_matched_terms": [word.text for word in missed if held.intersection(word.parts)],
            "coverage": round(have / (have + lack), 2) if have else 0.0,
            **({"similarity": round(self._similarity[page.shelf][slot], 2)} if self._similarity else {}),
        }

    def _by_words(self) -> dict[LoadedShelf, dict[int, float]]:
        pages = sum(len(shelf.pages) for shelf in self.shelves)
        floor, slope = K1 * (1 - B), K1 * B / (sum(shelf.length for shelf in self.shelves) or 1)
        of_passages: dict[LoadedShelf, defaultdict[int, float]] = {
            s: defaultdict(float) for s in self.shelves
        }
        of_pages: defaultdict[Page, float] = defaultdict(float)
        for term, found in self._counts.items():
            in_page: defaultdict[Page, int] = defaultdict(int)
            rarity, damping = self.rarity[term], slope * self._passages
            for shelf, counts in found.items():
                scores, lengths, page_of = of_passages[shelf], shelf.lengths, shelf.page_of
                for slot, count in counts.items():
                    scores[slot] += rarity * count / (count + floor + damping * lengths[slot])
                    in_page[page_of[slot]] += count
            rarity, damping = _idf(len(in_page), pages), slope * pages
            for page, count in in_page.items():
                of_pages[page] += rarity * count / (count + floor + damping * page.length)
        return {
            shelf: {
                slot: (page := shelf.page_of[slot]).weight
                * ((1 - PAGE_SHARE) * own + PAGE_SHARE * of_pages[page])
                for slot, own in scores.items()
            }
            for shelf, scores in of_passages.items()
        }

    def _add_meaning(self, shelf: LoadedShelf, of_text: "Vector", of_headings: "Vector") -> None:
        similarity = self._similarity[shelf] = of_text.clip(min=of_headings).tolist()
        closeness = ((1 - HEADINGS_SHARE) * of_text + HEADINGS_SHARE * of_headings).tolist()
        # Words count as a share of what a passage with every word could score, so a stray one adds little.
        scores, by_words = self.scores[shelf], WORDS_WEIGHT / (sum(self.rarity.values()) or 1)
        for page in shelf.pages.values():
            opening = PAGE_SHARE * closeness[page.slots[0]]  # the first passage says what the page is about
            for slot in page.slots:
                if slot in scores or similarity[slot] >= MIN_SIMILARITY:
                    near = page.weight * ((1 - PAGE_SHARE) * closeness[slot] + opening)
                    scores[slot] = max(near + by_words * scores.get(slot, 0.0), 1e-9)

    def _put_codes_first(self) -> None:
        """Make an exact error code outweigh all that other words and meaning can add up to."""
        ceiling = max(max(scores.values(), default=0.0) for scores in self.scores.values())
        for word in self.words:
            # EACCES is a code. ELEMENT looks like one, but most pages spell it as a word.
            if word.code and 2 * self._having[word.code] >= self._having[word.term]:
                for shelf, counts in self._counts[word.code].items():
                    for slot in counts:
                        self.scores[shelf][slot] += ceiling


def _read_counts(
    tx: Transaction, shelves: Sequence[LoadedShelf], terms: list[str]
) -> dict[str, dict[LoadedShelf, dict[int, int]]]:
    """Return how often each term is in each passage that has it, by shelf and slot."""
    counts: dict[str, dict[LoadedShelf, dict[int, int]]] = {term: {} for term in terms}
    by_id = {shelf.id: shelf for shelf in shelves}
    query = f"select shelf, term, entries from postings where shelf in ({marks(shelves)}) and term in ({marks(terms)})"
    for row in tx.all(query, *by_id, *terms) if terms else ():
        counts[row["term"]][by_id[row["shelf"]]] = unpacked(row["entries"])
    return counts


def _idf(having: int, total: int) -> float:
    return math.log(1 + (total - having + 0.5) / (having + 0.5))
