"""Make the vectors for search by meaning, and hold them in memory."""

import hashlib
import json
import os
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, needs_extra
from inbounds_common.hub import ONNX, TORCH, is_hub_id, model_files
from inbounds_common.text import normalize
from inbounds_server.search.passages import Passage, Progress, without_addresses

Vector = NDArray[np.float32]

MAX_TOKENS = 256
# An English model has hundreds of Cyrillic or Chinese tokens, and a multilingual one tens of thousands.
_TOKENS_OF_A_KNOWN_SCRIPT = 1000
_SAMPLE = 10  # one token in this many is looked at, since a first search waits for it
_STORED_AS = "<f2"


class Encoder:
    """Turns text into vectors, one text at a time. Threads may share it.

    A batch would be slower, since it is padded, and a quantised model's output depends on the rest of its batch."""

    def __init__(self, model: str) -> None:
        """Load the model, and download it first if this machine lacks it."""
        self._folder, weights = model_files(model, (*ONNX, *TORCH), "[search] model")
        self.name = f"{model} at revision {self._folder.name[:12]}" if is_hub_id(model) else model
        try:
            with (self._folder / weights).open("rb") as file:
                self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]
            self._run = _onnx(self._folder, weights) if weights in ONNX else _torch(self._folder)
            self.encode("A first text shows whether the model works.")
        except ImportError:
            raise needs_extra("models", f"The model {model} is not a plain ONNX one, so it") from None
        except Exception as error:  # these libraries raise bare exceptions
            cause = str(error).partition("\n")[0][:200]
            raise InboundsError(f"{model} cannot be used as [search] model: {cause}.") from None

    def encode(self, text: str, *, is_query: bool = False) -> Vector:
        vector = self._run(text.encode(errors="replace").decode(), is_query).astype(np.float32)
        unit: Vector = vector / max(float(np.linalg.norm(vector)), 1e-9)
        return unit

    def texts_of(self, passage: Passage) -> list[tuple[str, str]]:
        """Return a passage's text and its headings, each after the key that its vector is stored under.

        The headings are also embedded alone, since a question often says little more than they do."""
        heading = ". ".join(filter(None, (passage.title, passage.section)))
        texts = f"{heading}\n{without_addresses(passage.text)}", f"{heading}. {passage.keywords}".strip()
        return [(hashlib.sha256(f"{self.fingerprint}\n{t}".encode()).hexdigest()[:32], t) for t in texts]

    def encode_all(self, texts: dict[str, str], progress: Progress) -> dict[str, bytes]:
        """Return each text's vector in its stored form, under the same key."""
        vectors: dict[str, bytes] = {}
        # Closing the results cancels the texts that still wait, so that an interrupted sync ends at once.
        with (
            ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as cores,
            closing(vector for vector in cores.map(self.encode, texts.values())) as encoded,
        ):
            for key, vector in zip(texts, encoded, strict=True):
                progress("Embedding texts", len(vectors), len(texts))
                vectors[key] = vector.astype(_STORED_AS).tobytes()
        return vectors

    def stored_vectors(self, tx: Transaction, shelf: str, passages: dict[int, Passage]) -> "Vectors | None":
        if not passages:
            return None
        stored = tx.all("select digest, vector from vectors where shelf = ? order by digest", shelf)
        numbers = {row["digest"]: number for number, row in enumerate(stored)}
        rows = np.zeros((2, max(passages) + 1), dtype=np.int64)
        for slot, passage in passages.items():
            rows[:, slot] = [numbers[key] for key, _ in self.texts_of(passage)]
        matrix = np.frombuffer(b"".join(row["vector"] for row in stored), dtype=_STORED_AS)
        return Vectors(matrix.reshape(len(stored), -1).astype(np.float32), rows)

    def can_read(self, text: str) -> bool:
        """Whether it knows the script of most of the text. Its vector for another script is noise."""
        sizes: Counter[str] = Counter()
        for letter in filter(str.isalpha, text):
            sizes[_script(letter)] += len(letter.encode())
        known = sum(size for script, size in sizes.items() if script == "LATIN" or script in self._scripts)
        return known > 0.75 * sizes.total()

    @cached_property
    def _scripts(self) -> set[str]:
        from tokenizers import Tokenizer

        if not (self._folder / "tokenizer.json").is_file():
            return set()
        tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        tokens = (tokenizer.decode([number]) for number in range(0, tokenizer.get_vocab_size(), _SAMPLE))
        counts = Counter(_script(token[-1]) for token in tokens if token[-1:].isalpha())
        return {script for script, count in counts.items() if count * _SAMPLE >= _TOKENS_OF_A_KNOWN_SCRIPT}


@cache
def _script(letter: str) -> str:
    script = unicodedata.name(normalize("NFKC", letter)[0], "").partition(" ")[0]
    return "CJK" if script.startswith(("HIRAGANA", "KATAKANA")) else script


def _onnx(folder: Path, weights: str) -> Callable[[str, bool], NDArray[Any]]:
    import onnxruntime
    from tokenizers import Tokenizer

    if any(folder.glob("*_Dense")):  # a layer that the ONNX file leaves out
        return _torch(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(folder / weights, options, providers=["CPUExecutionProvider"])
    inputs = [given.name for given in session.get_inputs()]
    pooling = folder / "1_Pooling" / "config.json"
    by_first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")

    def run(text: str, is_query: bool) -> NDArray[Any]:
        tokens = tokenizer.encode(text)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        states = session.run(None, {name: np.array([known[name]], np.int64) for name in inputs})[0][0]
        return np.asarray(
            states if states.ndim == 1 else states[0] if by_first_token else states.mean(axis=0)
        )

    return run


def _torch(folder: Path) -> Callable[[str, bool], NDArray[Any]]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    alone = threading.Lock()  # its tokenizer cannot be shared, and torch uses every core for one text

    def run(text: str, is_query: bool) -> NDArray[Any]:
        with alone:
            encode = model.encode_query if is_query else model.encode_document
            return np.asarray(encode(text, show_progress_bar=False))

    return run


@dataclass(frozen=True)
class Vectors:
    """A shelf's vectors in memory."""

    matrix: NDArray[np.float32]  # in order of key, so that no sum depends on past syncs
    rows: NDArray[np.int64]  # by slot, the row of each passage's text, and that of its headings

    def cosines(self, query: Vector) -> tuple[Vector, Vector]:
        """Return how close each slot's text is to the query, and how close its headings are."""
        cosines = np.einsum("ij,j->i", self.matrix, query)  # not `@`, whose threads would take every core
        return cosines[self.rows[0]], cosines[self.rows[1]]
