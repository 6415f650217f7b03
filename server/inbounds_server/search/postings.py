"""From new passages to each term's list of entries. This is a sync's inner loop, so numpy does the counting."""

from array import array

import numpy as np
from numpy.typing import NDArray

from inbounds_server.search.pages import Passage, without_addresses
from inbounds_server.search.shelves import COUNT_BITS, ENTRY, MAX_COUNT
from inbounds_server.search.words import MAX_WORD, terms_of

TITLE_WEIGHT = 3


class Vocabulary(dict[str, bytes]):
    """From what stands between two spaces to the numbers of its terms. Most of it repeats."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def __missing__(self, text: str) -> bytes:
        numbers = self.numbers
        found = array("I", [numbers.setdefault(term, len(numbers)) for term in terms_of(text)]).tobytes()
        if len(self) > 500_000:
            self.clear()
        if len(text) <= MAX_WORD:
            self[text] = found
        return found

    def numbered(self, passage: Passage) -> bytes:
        """The number of each term, as often as it counts."""
        words = f"{without_addresses(passage.text)} {passage.keywords}".split()
        words += f"{passage.title} {passage.section}".split() * TITLE_WEIGHT
        return b"".join(map(self.__getitem__, words))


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
