"""What a search keeps in memory of each shelf, and the caller's shelves laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inbounds_common.database import Transaction
from inbounds_server.search.revision import stored_passages
from inbounds_server.search.shelves import Shelf
from inbounds_server.search.vectors import Vectors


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


class Aisle:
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
