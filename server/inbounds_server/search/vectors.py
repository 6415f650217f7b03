"""A shelf's vectors. Each is stored under a hash of its model and text, so only new text is embedded."""

import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inbounds_common.database import Transaction
from inbounds_server.search.encoder import Encoder, Vector
from inbounds_server.search.pages import Passage, without_addresses

_STORED_AS = "<f2"
_BETWEEN_REPORTS = 50


def texts_of(passage: Passage) -> tuple[str, str]:
    """The headings are also embedded alone, since a question often says little more than they do."""
    heading = ". ".join(filter(None, (passage.title, passage.section)))
    return f"{heading}\n{without_addresses(passage.text)}", f"{heading}. {passage.keywords}".strip()


def _key(model: str, text: str) -> str:
    return hashlib.sha256(f"{model}\n{text}".encode()).hexdigest()[:32]


class VectorChanges:
    def __init__(self, tx: Transaction, shelf: str, encoder: Encoder, passages: Iterable[Passage]) -> None:
        self._shelf, self._encoder = shelf, encoder
        wanted = {_key(encoder.fingerprint, text): text for passage in passages for text in texts_of(passage)}
        stored = {row["digest"] for row in tx.all("select digest from vectors where shelf = ?", shelf)}
        self.missing = [(key, text) for key, text in wanted.items() if key not in stored]
        self._stale = stored - wanted.keys()
        self._new: list[tuple[str, str, bytes]] = []

    def embed(self, progress: Callable[[int], None]) -> None:
        def row(key: str, text: str) -> tuple[str, str, bytes]:
            return self._shelf, key, self._encoder.encode(text).astype(_STORED_AS).tobytes()

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as cores:
            for start in range(0, len(self.missing), _BETWEEN_REPORTS):
                progress(start)
                self._new += cores.map(
                    row, *zip(*self.missing[start : start + _BETWEEN_REPORTS], strict=True)
                )

    def write(self, tx: Transaction) -> None:
        tx.execute_many(
            "delete from vectors where shelf = ? and digest = ?", ((self._shelf, key) for key in self._stale)
        )
        tx.execute_many("insert into vectors (shelf, digest, vector) values (?, ?, ?)", self._new)


@dataclass(frozen=True)
class Vectors:
    """A shelf's vectors in memory."""

    matrix: NDArray[np.float32]  # in order of key, so that no sum depends on past syncs
    rows: NDArray[np.int64]  # for each slot, the rows of its two texts

    @classmethod
    def load(cls, tx: Transaction, shelf: str, model: str, passages: dict[int, Passage]) -> "Vectors":
        stored = tx.all("select digest, vector from vectors where shelf = ? order by digest", shelf)
        numbers = {row["digest"]: number for number, row in enumerate(stored)}
        rows = np.zeros((max(passages) + 1, 2), dtype=np.int64)
        for slot, passage in passages.items():
            rows[slot] = [numbers[_key(model, text)] for text in texts_of(passage)]
        matrix = np.frombuffer(b"".join(row["vector"] for row in stored), dtype=_STORED_AS)
        return cls(matrix.reshape(len(stored), -1).astype(np.float32), rows)

    def cosines(self, query: Vector) -> NDArray[np.float64]:
        """For each slot, of its text and of its headings. Not `@`, whose threads would take every core."""
        cosines: NDArray[np.float64] = np.einsum("ij,j->i", self.matrix, query)[self.rows].astype(np.float64)
        return cosines
