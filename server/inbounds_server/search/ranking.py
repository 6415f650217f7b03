"""Score the passages that a caller may see, by words (BM25) and by meaning, and choose those for the answer."""

import math
import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import TYPE_CHECKING

from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_server.search.editions import Edition, edition_of
from inbounds_server.search.passages import CODE, MAX_PASSAGE, parts_of
from inbounds_server.search.shelves import COUNT_BITS, MAX_COUNT, Shelf, placeholders
from inbounds_server.search.words import query_words, terms_of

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
    length: int


class LoadedShelf:
    """What ranking needs to know of every passage on a shelf. It is valid until the next sync."""

    def __init__(self, tx: Transaction, shelf: Shelf, version: str, vectors: "Vectors | None") -> None:
        self.id, self.audience, self.version, self.vectors = shelf.id, shelf.audience, version, vectors
        self.pages: dict[str, Page] = {}  # in order of name
        self.editions: defaultdict[str, list[Page]] = defaultdict(list)
        rows = tx.all("select page, slot, length from passages where shelf = ?", shelf.id)
        self.passages, self.length = len(rows), sum(row["length"] for row in rows)
        # By slot, the passage's length and the number of its page. Lists are much quicker than dicts.
        self.lengths = [0.0] * max((row["slot"] + 1 for row in rows), default=0)
        self.page_numbers = [0] * len(self.lengths)
        weight_of = shelf.source.weigher()
        for name, slot, length in sorted(tuple(row.values()) for row in rows):
            if (page := self.pages.get(name)) is None:
                edition = edition_of(shelf.source.path_of(name))
                page = self.pages[name] = Page(self, name, edition, weight_of(name), [], 0)
                self.editions[edition.page].append(page)
            page.slots.append(slot)
            page.length += length
            self.lengths[slot], self.page_numbers[slot] = float(length), len(self.pages) - 1


class Ranking:
    """The scores of one query. Each is the sum of a passage's own part, which is 0 if it is no hit, and its page's."""

    def __init__(
        self, tx: Transaction, shelves: Sequence[LoadedShelf], query: str, meaning: "Vector | None"
    ) -> None:
        self.shelves, self.words = shelves, query_words(query)
        # In order of term: sums of floats must not depend on the order of the database's rows.
        terms = sorted({term for word in self.words for term in word.terms})
        self._entries = _read_entries(tx, shelves, terms)
        self._having = {term: sum(map(len, found.values())) for term, found in self._entries.items()}
        passages = sum(shelf.passages for shelf in shelves)
        self.rarity = {term: _idf(self._having[term], passages) for term in terms}
        self._own = {shelf: [0.0] * len(shelf.lengths) for shelf in shelves}
        self._of_page: defaultdict[Page, float] = defaultdict(float)
        self._similarity: dict[LoadedShelf, Vector] = {}
        self._add_words(passages)
        for shelf in shelves:
            if meaning is not None and shelf.vectors:
                self._add_meaning(shelf, *shelf.vectors.cosines(meaning))
        self._put_codes_first()

    def score(self, page: Page, slot: int) -> float:
        own = self._own[page.shelf][slot]
        return own and page.weight * (own + self._of_page[page])

    def best_score(self, page: Page) -> float:
        own = max(map(self._own[page.shelf].__getitem__, page.slots))
        return own and page.weight * (own + self._of_page[page])

    def best_pages(self) -> list[Page]:
        """Return the pages with a hit, best first. Ties go by source and name, never by past syncs."""
        pages = (page for shelf in self.shelves for page in shelf.pages.values() if page in self._of_page)
        scores = {page: score for page in pages if (score := self.best_score(page))}
        return sorted(scores, key=scores.__getitem__, reverse=True)

    def terms_in(self, page: Page, slots: Sequence[int]) -> set[str]:
        def has(entries: list[int], slot: int) -> bool:
            return bisect_left(entries, slot << COUNT_BITS) < bisect_left(entries, slot + 1 << COUNT_BITS)

        lists = {term: found.get(page.shelf) for term, found in self._entries.items()}
        return {term for term, entries in lists.items() if entries and any(has(entries, s) for s in slots)}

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
            **(
                {"similarity": round(float(self._similarity[page.shelf][slot]), 2)}
                if self._similarity
                else {}
            ),
        }

    def _add_words(self, passages: int) -> None:
        pages = {shelf: list(shelf.pages.values()) for shelf in self.shelves}
        page_count = sum(map(len, pages.values()))
        floor, slope = K1 * (1 - B), K1 * B / (sum(shelf.length for shelf in self.shelves) or 1)
        for term, found in self._entries.items():
            in_pages: list[tuple[Page, int]] = []
            rarity, damping = (1 - PAGE_SHARE) * self.rarity[term], slope * passages
            for shelf, entries in found.items():
                own, lengths, numbers = self._own[shelf], shelf.lengths, shelf.page_numbers
                totals = [0] * len(shelf.pages)
                for entry in entries:  # most of a search's time goes here
                    slot, count = entry >> COUNT_BITS, entry & MAX_COUNT
                    own[slot] += rarity * count / (count + floor + damping * lengths[slot])
                    totals[numbers[slot]] += count
                in_pages += compress(zip(pages[shelf], totals, strict=True), totals)
            rarity, damping = PAGE_SHARE * _idf(len(in_pages), page_count), slope * page_count
            for page, count in in_pages:
                self._of_page[page] += rarity * count / (count + floor + damping * page.length)

    def _add_meaning(self, shelf: LoadedShelf, of_text: "Vector", of_headings: "Vector") -> None:
        similarity = self._similarity[shelf] = of_text.clip(min=of_headings)
        closeness = ((1 - HEADINGS_SHARE) * of_text + HEADINGS_SHARE * of_headings).clip(min=1e-9)
        # Words count as a share of what a passage with every word could score, so a stray one adds little.
        by_words = WORDS_WEIGHT / (sum(self.rarity.values()) or 1)
        parts = zip(
            self._own[shelf], closeness.tolist(), (similarity >= MIN_SIMILARITY).tolist(), strict=True
        )
        self._own[shelf] = [
            by_words * own + (1 - PAGE_SHARE) * close if own or is_hit else 0.0
            for own, close, is_hit in parts
        ]
        for page in shelf.pages.values():  # its first passage says what a page is about
            self._of_page[page] = by_words * self._of_page[page] + PAGE_SHARE * float(
                closeness[page.slots[0]]
            )

    def _put_codes_first(self) -> None:
        """Make an exact error code outweigh all that other words and meaning can add up to."""
        # EACCES is a code. ELEMENT looks like one, but most pages spell it as a word.
        codes = [w.code for w in self.words if w.code and 2 * self._having[w.code] >= self._having[w.term]]
        ceiling = max(map(self.best_score, self._of_page), default=0.0) if codes else 0.0
        for shelf, entries in (found for code in codes for found in self._entries[code].items()):
            pages = list(shelf.pages.values())
            for slot in (entry >> COUNT_BITS for entry in entries):
                self._own[shelf][slot] += ceiling / pages[shelf.page_numbers[slot]].weight


def _read_entries(
    tx: Transaction, shelves: Sequence[LoadedShelf], terms: list[str]
) -> dict[str, dict[LoadedShelf, list[int]]]:
    """Return each term's entries on each shelf that has it, in order of slot."""
    entries: dict[str, dict[LoadedShelf, list[int]]] = {term: {} for term in terms}
    by_id = {shelf.id: shelf for shelf in shelves}
    where = f"shelf in ({placeholders(shelves)}) and term in ({placeholders(terms)})"
    query = f"select shelf, term, entries from postings where {where}"
    for row in tx.all(query, *by_id, *terms) if terms else ():
        entries[row["term"]][by_id[row["shelf"]]] = sorted(array("I", row["entries"]))
    return entries


def _idf(having: int, total: int) -> float:
    return math.log(1 + (total - having + 0.5) / (having + 0.5))


MAX_OF_STRONGEST_PAGE = 3
# All of these are in characters.
WEAK_PASSAGE = 400  # what is given of a result that the first page's passages outrank
SHORT_PAGE = 2500  # a page that is read whole
PAGE_READ = 4000
SHORT_CODE = 600  # longer code is shown only in the best passage
LONG_CODE = 12_000  # longer code is never shown
MAX_SECTIONS = 60


def search_results(tx: Transaction, ranking: Ranking, limit: int, language: str | None) -> Json:
    """Return each page's best passage, and more of the top page where they outrank the last pages."""
    pages = list(islice(_one_edition_of_each(ranking, language), limit))
    if not pages:
        return {"results": []}
    best = [(page, _ranked(ranking, page)[0]) for page in pages]
    best.sort(key=lambda hit: -ranking.score(*hit))
    strongest, first = best[0]
    more = [(strongest, slot) for slot in _ranked(ranking, strongest)[1:] if ranking.score(strongest, slot)]
    more = more[: min(MAX_OF_STRONGEST_PAGE - 1, (limit - 1) // 2)]
    others = sorted([*more, *best[1:]], key=lambda hit: -ranking.score(*hit))[: limit - 1]
    results: list[Json] = []
    shown = set()
    for page, slot in [(strongest, first), *others]:
        result = _result(tx, ranking, page, slot)
        # Every passage counts the title's words, so for those alone the shortest would win, whatever it is about.
        asked = {word.term for word in ranking.words}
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
    ranked = _ranked(ranking, page)
    chosen: dict[int, Json] = {}
    room = PAGE_READ
    for slot in ([slot for slot in ranked if ranking.score(page, slot)] or ranked)[:limit]:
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


def _ranked(ranking: Ranking, page: Page) -> list[int]:
    return sorted(page.slots, key=lambda slot: -ranking.score(page, slot))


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
