"""Score the passages that a caller may see, by words (BM25) and by meaning, and choose those for the answer."""

import heapq
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import TYPE_CHECKING, NamedTuple

from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_server.search.passages import CODE, MAX_PASSAGE, parts_of
from inbounds_server.search.paths import Edition, edition_of
from inbounds_server.search.shelves import COUNT_BITS, MAX_COUNT, Shelf, placeholders
from inbounds_server.search.words import query_words, terms_of

if TYPE_CHECKING:
    from inbounds_server.search.embeddings import Vector, Vectors

K1, B = 1.2, 0.75
_FLOOR = K1 * (1 - B)
_ENTRY_BYTES = array("I").itemsize
# A passage's score is part its own and part its page's, since a question's words spread over sections.
PAGE_SHARE = 0.5
# What words weigh beside meaning. It was chosen on GNOME's help, for which no figure is reported.
WORDS_WEIGHT = 0.75
# A passage with none of the words is a hit only if it is at least this similar.
MIN_SIMILARITY = 0.2

MAX_OF_STRONGEST_PAGE = 3
MAX_SECTIONS = 60
# All of these are in characters.
WEAK_PASSAGE = 400  # what is given of a result that the first page's passages outrank
SHORT_PAGE = 2500  # a page that is read whole
PAGE_READ = 4000
SHORT_CODE = 600  # longer code is shown only in the best passage
LONG_CODE = 12_000  # longer code is never shown


@dataclass(eq=False, slots=True)
class Page:
    shelf: "LoadedShelf"
    name: str
    edition: Edition
    weight: float
    slots: list[int]  # of its passages, in reading order
    length: int
    shortest: int  # the length of its shortest passage


class Counts(NamedTuple):
    """How often a term occurs on a shelf."""

    passages: int  # how many have it
    by_slot: bytearray
    by_page: list[tuple[Page, int]]


class LoadedShelf:
    """What ranking needs to know of every passage on a shelf. It is valid until the next sync."""

    def __init__(self, tx: Transaction, shelf: Shelf, version: str, vectors: "Vectors | None") -> None:
        self.id, self.audience, self.version, self.vectors = shelf.id, shelf.audience, version, vectors
        self.pages: dict[str, Page] = {}  # in order of name
        self.editions: defaultdict[str, list[Page]] = defaultdict(list)
        rows = tx.all("select page, slot, length from passages where shelf = ?", shelf.id)
        self.lengths = {row["slot"]: row["length"] for row in rows}
        self.length = sum(self.lengths.values())
        self._page_numbers = [0] * (max(self.lengths, default=0) + 1)  # by slot
        weight_of = shelf.source.weigher()
        for name, slot, length in sorted(tuple(row.values()) for row in rows):
            if (page := self.pages.get(name)) is None:
                edition = edition_of(shelf.source.path_of(name))
                page = self.pages[name] = Page(self, name, edition, weight_of(name), [], 0, length)
                self.editions[edition.page].append(page)
            page.slots.append(slot)
            page.length, page.shortest = page.length + length, min(page.shortest, length)
            self._page_numbers[slot] = len(self.pages) - 1
        # The few terms that are in a tenth of the passages are slow to unpack, so that is done only once.
        query = "select term, entries from postings where shelf = ? and length(entries) > ?"
        common = tx.all(query, shelf.id, _ENTRY_BYTES * max(len(rows) // 10, 200))
        self._common = {row["term"]: self._unpack(row["entries"]) for row in common}

    def counts(self, term: str, stored: bytes) -> Counts:
        return self._common.get(term) or self._unpack(stored)

    def _unpack(self, stored: bytes) -> Counts:
        entries, numbers = array("I", stored), self._page_numbers
        by_slot, totals = bytearray(len(numbers)), [0] * len(self.pages)
        for entry in entries:
            by_slot[slot := entry >> COUNT_BITS] = count = entry & MAX_COUNT
            totals[numbers[slot]] += count
        by_page = compress(zip(self.pages.values(), totals, strict=True), totals)
        return Counts(len(entries), by_slot, list(by_page))


class Ranking:
    """The scores of one query. A passage's score is the sum of its own part and its page's part.

    Scoring every passage would be slow. So each page gets its part, and a limit that no passage's own part can
    pass. Passages are scored only for the pages that could still be among the best."""

    def __init__(
        self, tx: Transaction, shelves: Sequence[LoadedShelf], query: str, vector: "Vector | None"
    ) -> None:
        self.shelves, self.words = shelves, query_words(query)
        # In order of term: sums of floats must not depend on the order of the database's rows.
        terms = sorted({term for word in self.words for term in word.terms})
        self._counts = _count(tx, shelves, terms)
        having = {term: sum(c.passages for c in found.values()) for term, found in self._counts.items()}
        passages = sum(len(shelf.lengths) for shelf in shelves)
        self.rarity = {term: _idf(having[term], passages) for term in terms}
        self._meaning = {s: s.vectors.compare(vector) for s in shelves if s.vectors and vector is not None}
        # Beside meaning, words count as a share of what a passage with every word could score.
        self._scale = WORDS_WEIGHT / (sum(self.rarity.values()) or 1) if self._meaning else 1
        self._slope = K1 * B / (sum(shelf.length for shelf in shelves) or 1)
        self._damping = self._slope * passages
        self._of_page: defaultdict[Page, float] = defaultdict(float)
        self._limit: defaultdict[Page, float] = defaultdict(float)
        self._scores: dict[Page, dict[int, float]] = {}
        self._codes: list[dict[LoadedShelf, Counts]] = []
        self._bonus = 0.0  # for each of the query's codes that a passage has
        self._add_words()
        self._add_meaning()
        # EACCES is a code. ELEMENT looks like one, but most pages spell it as a word.
        if codes := [w.code for w in self.words if w.code and 2 * having[w.code] >= having[w.term]]:
            self._put_first(codes)

    def scores(self, page: Page) -> dict[int, float]:
        """Return the score of each passage of a page that is a hit, by slot, best first."""
        if page not in self._scores:
            self._scores[page] = dict(sorted(self._score_passages(page), key=lambda hit: -hit[1]))
        return self._scores[page]

    def best_score(self, page: Page) -> float:
        return next(iter(self.scores(page).values()), 0.0)

    def best_pages(self) -> Iterator[Page]:
        """Yield the pages with a hit, best first. Ties go by source and name, never by past syncs."""
        pages = [page for shelf in self.shelves for page in shelf.pages.values() if page in self._limit]
        queue = [(-p.weight * (self._limit[p] + self._of_page[p]), n, False) for n, p in enumerate(pages)]
        heapq.heapify(queue)
        while queue:
            _, number, is_scored = heapq.heappop(queue)
            if is_scored:
                yield pages[number]
            elif score := self.best_score(pages[number]):
                heapq.heappush(queue, (-score, number, True))

    def terms_in(self, page: Page, slots: Sequence[int]) -> set[str]:
        here = {term: found[page.shelf] for term, found in self._counts.items() if page.shelf in found}
        return {term for term, counts in here.items() if any(counts.by_slot[slot] for slot in slots)}

    def explain(self, page: Page, slot: int) -> Json:
        held = self.terms_in(page, [slot])
        matched = [word for word in self.words if word.term in held]
        missed = [word for word in self.words if word.term not in held]
        # A pair that only straddles two matched Chinese words is no word, and is not missing.
        characters = {character for word in matched if word.is_pair for character in word.text}
        have = sum(self.rarity[word.term] for word in matched)
        lack = sum(self.rarity[w.term] for w in missed if not (w.is_pair and characters.issuperset(w.text)))
        meaning = self._meaning.get(page.shelf)
        return {
            "score": round(self.scores(page).get(slot, 0.0), 3),
            "matched_terms": [word.text for word in matched],
            "partly_matched_terms": [word.text for word in missed if held.intersection(word.parts)],
            "coverage": round(have / (have + lack), 2) if have else 0.0,
            **({"similarity": round(meaning.similarity[slot], 2)} if meaning else {}),
        }

    def _add_words(self) -> None:
        pages = sum(len(shelf.pages) for shelf in self.shelves)
        of_page, limit, damping, page_damping = self._of_page, self._limit, self._damping, self._slope * pages
        for term, found in self._counts.items():
            by_page = [pair for counts in found.values() for pair in counts.by_page]
            weight, page_weight = self._weight(term), self._scale * PAGE_SHARE * _idf(len(by_page), pages)
            for page, count in by_page:
                of_page[page] += page_weight * count / (count + _FLOOR + page_damping * page.length)
                limit[page] += weight * count / (count + _FLOOR + damping * page.shortest)

    def _add_meaning(self) -> None:
        for shelf, (_, closeness) in self._meaning.items():
            for page in shelf.pages.values():  # its first passage says what a page is about
                self._of_page[page] += PAGE_SHARE * closeness[page.slots[0]]
                self._limit[page] += (1 - PAGE_SHARE) * max([closeness[slot] for slot in page.slots])

    def _put_first(self, codes: list[str]) -> None:
        """Make an exact error code outweigh all that other words and meaning can add up to."""
        self._bonus = max(map(self.best_score, islice(self.best_pages(), 1)), default=0.0)
        self._codes, self._scores = [self._counts[code] for code in codes], {}
        for page, _ in (
            pair for found in self._codes for counts in found.values() for pair in counts.by_page
        ):
            self._limit[page] += self._bonus / page.weight

    def _weight(self, term: str) -> float:
        return self._scale * (1 - PAGE_SHARE) * self.rarity[term]

    def _score_passages(self, page: Page) -> Iterator[tuple[int, float]]:
        shelf, meaning = page.shelf, self._meaning.get(page.shelf)
        terms = [
            (self._weight(t), found[shelf].by_slot) for t, found in self._counts.items() if shelf in found
        ]
        codes = [found[shelf].by_slot for found in self._codes if shelf in found]
        for slot in page.slots:
            own, damped = 0.0, self._damping * shelf.lengths[slot]
            for weight, by_slot in terms:
                if count := by_slot[slot]:
                    own += weight * count / (count + _FLOOR + damped)
            if meaning and (own or meaning.similarity[slot] >= MIN_SIMILARITY):
                own += (1 - PAGE_SHARE) * meaning.closeness[slot]
            for by_slot in codes:
                if by_slot[slot]:
                    own += self._bonus / page.weight
            if own:
                yield slot, page.weight * (own + self._of_page[page])


def _count(
    tx: Transaction, shelves: Sequence[LoadedShelf], terms: list[str]
) -> dict[str, dict[LoadedShelf, Counts]]:
    """Return each term's counts on each shelf that has it."""
    counts: dict[str, dict[LoadedShelf, Counts]] = {term: {} for term in terms}
    by_id = {shelf.id: shelf for shelf in shelves}
    where = f"shelf in ({placeholders(shelves)}) and term in ({placeholders(terms)})"
    for row in tx.all(f"select * from postings where {where}", *by_id, *terms) if terms else ():
        shelf = by_id[row["shelf"]]
        counts[row["term"]][shelf] = shelf.counts(row["term"], row["entries"])
    return counts


def _idf(having: int, total: int) -> float:
    return math.log(1 + (total - having + 0.5) / (having + 0.5))


def search_results(tx: Transaction, ranking: Ranking, limit: int, language: str | None) -> Json:
    """Return each page's best passage, and more of the top page where they outrank the last pages."""
    pages = sorted(
        islice(_one_edition_of_each(ranking, language), limit), key=ranking.best_score, reverse=True
    )
    if not pages:
        return {"results": []}
    strongest, asked = pages[0], {word.term for word in ranking.words}
    hits = [(strongest, slot) for slot in ranking.scores(strongest)][
        : min(MAX_OF_STRONGEST_PAGE, (limit + 1) // 2)
    ]
    hits += [(page, next(iter(ranking.scores(page)))) for page in pages[1:]]
    hits.sort(key=lambda hit: -ranking.scores(hit[0])[hit[1]])
    results: list[Json] = []
    shown = set()
    for page, slot in hits[:limit]:
        result = _result(tx, ranking, page, slot)
        # Every passage counts the title's words, so for those alone the shortest would win, whatever it is about.
        named = set(terms_of(result["title"])) - set(terms_of(result["section"]))
        if asked and asked <= named:
            slot = next(slot for slot in page.slots if (page, slot) not in shown)
            result = _result(tx, ranking, page, slot) | {"score": result["score"]}
        if (page, slot) not in shown:
            shown.add((page, slot))
            text = _folded(result["text"], ranking, SHORT_CODE if results else 2 * MAX_PASSAGE)
            has_code = any(word.code and word.text in result["matched_terms"] for word in ranking.words)
            is_weak = page is not strongest and not has_code
            results.append(_with_text(result, _best_part(text, ranking) if is_weak else text))
    return {"results": results}


def page_results(tx: Transaction, ranking: Ranking, name: str, limit: int) -> Json:
    """Return a short page whole, or the passages of a long one that fit the query, best first."""
    pages = [shelf.pages[name] for shelf in ranking.shelves if name in shelf.pages]
    if not pages:
        warning = "No page has that `source`. Copy it from a result."
        return {"results": [], "truncated": False, "warning": warning}
    # Several sources can have a page of this name.
    page = max(pages, key=ranking.best_score)
    rows = tx.all(
        "select slot, section, length(text) as size from passages where shelf = ? and page = ? order by slot",
        page.shelf.id,
        name,
    )
    if sum(row["size"] for row in rows) <= SHORT_PAGE and len(rows) <= 10:
        return {"results": [_result(tx, ranking, page, slot) for slot in page.slots], "truncated": False}
    chosen: dict[int, Json] = {}
    room = PAGE_READ
    for slot in islice(ranking.scores(page) or page.slots, limit):
        result = _result(tx, ranking, page, slot)
        text = _folded(result["text"], ranking, SHORT_CODE if chosen else LONG_CODE)
        room -= len(text)
        if chosen and room < 0:
            break
        chosen[slot] = _with_text(result, text)
    left_out = dict.fromkeys(row["section"] or "(opening)" for row in rows if row["slot"] not in chosen)
    names = list(dict.fromkeys(section.rpartition(" > ")[2] for section in left_out))
    if len(names) > MAX_SECTIONS:
        names[MAX_SECTIONS:] = [f"({len(names) - MAX_SECTIONS:,} more)"]
    return {"results": list(chosen.values()), "truncated": bool(names), "sections_left_out": names}


def _one_edition_of_each(ranking: Ranking, language: str | None) -> Iterator[Page]:
    """Yield the best pages, each in its current version, and in the question's language if it has that."""
    seen: set[Page] = set()

    def fitness(page: Page) -> tuple[object, ...]:
        terms = ranking.terms_in(page, page.slots)
        return page.edition.language == language, len(terms), page.edition.language in ("", "en")

    for best in (page for page in ranking.best_pages() if page not in seen):
        twins = [best] + [
            page
            for shelf in ranking.shelves
            for page in shelf.editions.get(best.edition.page, ())
            # A sync has already chosen among the versions within one source.
            if page.edition.language != best.edition.language
            or (page.edition != best.edition and shelf != best.shelf)
        ]
        if {page.edition.language for page in twins} == {"hr", "it"}:  # departments, and no languages
            twins = [best]
        seen.update(twins)
        current = max(page.edition.version for page in twins)
        hits = [p for p in twins if p.edition.version == current and ranking.best_score(p)]
        if hits:
            yield max(hits, key=fitness)


def _result(tx: Transaction, ranking: Ranking, page: Page, slot: int) -> Json:
    [passage] = tx.all(
        "select page as source, title, section, url, text from passages where shelf = ? and slot = ?",
        page.shelf.id,
        slot,
    )
    return {**passage, "audience": page.shelf.audience.value, **ranking.explain(page, slot)}


def _with_text(result: Json, text: str) -> Json:
    return result if text == result["text"] else result | {"text": text, "truncated": True}


def _relevance(text: str, ranking: Ranking) -> float:
    return sum(ranking.rarity[term] for term in sorted(ranking.rarity.keys() & terms_of(text)))


def _folded(text: str, ranking: Ranking, most: int) -> str:
    """Put a note in place of each block of code that is too long, since half of one would mislead."""

    def fold(code: re.Match[str]) -> str:
        if len(code[0]) <= most:
            return code[0]
        lines = code[0].split("\n")[1:-1]
        line = max(lines[:5000], key=lambda line: _relevance(line[:200], ranking)).strip()[:200]
        sample = f" One is: {line}" if _relevance(line, ranking) else ""
        how = " Read this section of the page to see them." if len(code[0]) <= LONG_CODE else ""
        return f"[{len(lines):,} lines of code are left out.{how}{sample}]"

    return CODE.sub(fold, text)


def _best_part(text: str, ranking: Ranking) -> str:
    """Return the paragraph that fits the query best, with as many of its neighbours as there is room for."""
    parts = parts_of(text)
    start = max(range(len(parts)), key=lambda number: _relevance(parts[number], ranking))
    end, room = start + 1, WEAK_PASSAGE - len(parts[start])
    while end < len(parts) and len(parts[end]) <= room:
        end, room = end + 1, room - len(parts[end])
    while start and len(parts[start - 1]) <= room:
        start, room = start - 1, room - len(parts[start - 1])
    return "\n\n".join(parts[start:end])
