"""Finding tickets by their words. A ticket and a search are cut into words alike, and punctuation only parts them.

The index names the few tasks that hold a search's rare words, and their cards then decide. When every word
is common the cards are read in order, which soon fills a page.
"""

import re
from collections.abc import Iterator
from itertools import zip_longest

from inbounds_common.database import Transaction
from inbounds_common.text import normalize
from inbounds_desk.web.access import EVERYTHING, Condition

MOST_PHRASES = 10
RARE = 1000  # tasks
_TERM_BYTES = 40
_NOTHING = Condition("false")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # in Thai, Japanese and Chinese, each letter is a word
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|(?=\w)[{_UNSPACED}]")
_PHRASE = re.compile(r'["“„«][^"“”«»]+["“”»]|\S+')


def words_of(text: str) -> list[str]:
    """Folded here, since SQLite knows the case of English letters only."""
    return _WORD.findall(normalize("NFKC", text).casefold().replace("ё", "е"))


def terms_of(words: list[str]) -> Iterator[bytes]:
    """Bytes, which both databases sort alike. A single Chinese letter is too common, so it takes the next."""
    for word, following in zip_longest(words, words[1:], fillvalue=""):
        paired = len(word) == 1 and re.fullmatch(f"[{_UNSPACED}]{{2}}", word + following)
        yield (word + following if paired else word).encode()[:_TERM_BYTES]


def matching(tx: Transaction, search: str) -> Condition:
    if not search:
        return EVERYTHING
    if name := re.fullmatch(r"#?t ?-?([0-9]{1,17})", normalize("NFKC", search), re.IGNORECASE):
        return Condition("desk_cards.number = ?", [int(name[1])])
    phrases = [(typed, words) for typed in _PHRASE.findall(search) if (words := words_of(typed))]
    del phrases[MOST_PHRASES:]
    condition = EVERYTHING if phrases else _NOTHING
    for typed, words in phrases:
        # "export" finds "exports", but J-4 must not find J-42, nor a phrase in quotation marks anything longer.
        ending = "%" if typed[-1].isalpha() else " %"
        condition &= Condition("words like ?", [f"% {' '.join(words)}{ending}"])
    holders = [_holders(tx, term) for term in {term for _, words in phrases for term in terms_of(words)}]
    if not holders or len(fewest := min(holders, key=len)) > RARE:
        return condition
    return condition & Condition(f"desk_cards.number in ({', '.join(fewest)})") if fewest else _NOTHING


def _holders(tx: Transaction, term: bytes) -> list[str]:
    # No UTF-8 holds the byte FF, so the range is every term that begins with this one.
    sql = f"select number from desk_terms where term >= ? and term < ? order by term limit {RARE + 1}"
    return [str(row["number"]) for row in tx.all(sql, term, term + b"\xff")]
