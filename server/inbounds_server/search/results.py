"""Choose the passages that an answer holds, and keep them short."""

import re
from collections.abc import Iterator
from itertools import islice

from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_server.search.passages import CODE, MAX_PASSAGE, parts_of
from inbounds_server.search.ranking import Page, Ranking
from inbounds_server.search.words import terms_of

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
