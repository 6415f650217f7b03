"""Which passages an answer holds: the best of each page, or those of one page."""

import numpy as np
from numpy.typing import NDArray

from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_server.search.layout import Aisle
from inbounds_server.search.ranking import Ranking, Scores
from inbounds_server.search.words import terms_of

MAX_PAGE_CHARACTERS = 12_000
MAX_PAGE_PASSAGES = 30


def best_of_each_page(tx: Transaction, aisle: Aisle, ranking: Ranking, limit: int) -> Json:
    best = _page_scores(aisle, ranking)
    pages = [aisle.places_of(int(page)) for page in np.argsort(-best, kind="stable")[:limit] if best[page]]
    return {"results": [_best_passage(tx, aisle, ranking, places) for places in pages]}


def one_page(tx: Transaction, aisle: Aisle, ranking: Ranking, name: str) -> Json:
    """The query chooses among sources that each have such a page, and which part of a long page is given."""
    if not (pages := aisle.pages_named(name)):
        return {
            "results": [],
            "truncated": False,
            "warning": "No page has that `source`. Copy it from a result.",
        }
    places = aisle.places_of(pages[int(_page_scores(aisle, ranking)[pages].argmax())])
    best = int(ranking.scores[places].argmax())
    chosen: dict[int, Json] = {}
    room = MAX_PAGE_CHARACTERS
    for number in sorted(range(len(places)), key=lambda n: abs(n - best))[:MAX_PAGE_PASSAGES]:
        result = _result(tx, aisle, ranking, int(places[number]))
        if (room := room - len(result["text"])) < 0:
            break
        chosen[number] = result
    return {"results": [chosen[number] for number in sorted(chosen)], "truncated": len(chosen) < len(places)}


def _best_passage(tx: Transaction, aisle: Aisle, ranking: Ranking, places: NDArray[np.intp]) -> Json:
    best = _result(tx, aisle, ranking, int(places[ranking.scores[places].argmax()]))
    # Every passage counts the title's words, so for those alone the shortest would win, whatever it is about.
    asked = {word.term for word in ranking.words}
    if asked and asked <= set(terms_of(best["title"])) - set(terms_of(best["section"])):
        return _result(tx, aisle, ranking, int(places[0])) | {"score": best["score"]}
    return best


def _page_scores(aisle: Aisle, ranking: Ranking) -> Scores:
    best = np.zeros(aisle.page_count)
    np.maximum.at(best, aisle.pages, ranking.scores)
    return best


def _result(tx: Transaction, aisle: Aisle, ranking: Ranking, place: int) -> Json:
    shelf, slot = aisle.locate(place)
    [passage] = tx.all(
        "select page as source, title, section, url, text from passages where shelf = ? and slot = ?",
        shelf.id,
        slot,
    )
    return {**passage, "audience": shelf.audience.value, **ranking.explain(place)}
