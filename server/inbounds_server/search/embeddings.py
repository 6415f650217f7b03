"""Make the vectors for search by meaning, store them, and compare a query with them."""

import hashlib
import json
import os
import string
import threading
import unicodedata
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError, needs_extra
from inbounds_common.hub import ONNX, TORCH, is_hub_id, model_files
from inbounds_common.text import normalize
from inbounds_server.search.passages import Passage, Progress, without_addresses
from inbounds_server.search.shelves import stored_passages, version_of

Vector = NDArray[np.float32]

MAX_TOKENS = 256
# How much of a passage's closeness comes from its headings alone. It was chosen on GNOME's help.
HEADINGS_SHARE = 0.3
# An English model has hundreds of Cyrillic or Chinese tokens, and a multilingual one tens of thousands.
_TOKENS_OF_A_KNOWN_SCRIPT = 1000
_SAMPLE = 10  # one token in this many is looked at, since a first search waits for it
_STORED_AS = "<f2"
# Each of these would be a token, which costs time and only dilutes an average.
_SYMBOLS = {ord(sign): " " for sign in string.punctuation if sign not in ".,?'"}


class Meaning(NamedTuple):
    """How near a query each passage of a shelf is, by slot."""

    similarity: list[float]  # of its text or of its headings, whichever is nearer
    closeness: list[float]  # of the two together


class Vectors:
    """A shelf's vectors in memory. A passage that has none yet is near no query."""

    def __init__(self, tx: Transaction, shelf: str, encoder: "Encoder") -> None:
        # Earlier releases stored no `opening`. The next sync makes it.
        stored = tx.all(
            "select digest, vector, coalesce(opening, vector) as opening from vectors where shelf = ? order by digest",
            shelf,
        )
        both = b"".join(row[column] for row in stored for column in ("vector", "opening"))
        numbers = np.frombuffer(both + bytes(4 * encoder.dimensions), dtype=_STORED_AS)  # and a pair of zeros
        self._matrix = numbers.reshape(-1, 2, encoder.dimensions).astype(np.float32)
        row_of = {row["digest"]: number for number, row in enumerate(stored)}
        passages = {slot: passage for slot, _, passage in stored_passages(tx, shelf)}
        # By slot, the row of each passage's text, and the row that has its headings.
        self._rows = np.zeros((2, max(passages, default=0) + 1), dtype=np.int64)
        for slot, passage in passages.items():
            rows = [row_of.get(key, len(stored)) for key in encoder.texts_of(passage)]
            self._rows[:, slot] = rows[0], rows[-1]
        self.is_complete = not passages or self._rows.max() < len(stored)

    def compare(self, query: Vector) -> Meaning:
        cosines = np.einsum("ijk,k->ij", self._matrix, query)  # not `@`, whose threads would take every core
        of_text, of_headings = cosines[self._rows[0], 0], cosines[self._rows[1], 1]
        closeness = (1 - HEADINGS_SHARE) * of_text + HEADINGS_SHARE * of_headings
        return Meaning(of_text.clip(min=of_headings).tolist(), closeness.clip(min=1e-9).tolist())


class Encoder:
    """Turns text into vectors, one text at a time. Threads may share it.

    A batch would be no faster, and a quantised model's output depends on the rest of its batch."""

    def __init__(self, model: str) -> None:
        """Load the model, and download it first if this machine lacks it."""
        self._folder, weights = model_files(model, (*ONNX, *TORCH), "[search] model")
        self.name = f"{model} at revision {self._folder.name[:12]}" if is_hub_id(model) else model
        try:
            with (self._folder / weights).open("rb") as file:
                self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]
            is_plain = weights in ONNX and not any(self._folder.glob("*_Dense"))  # ONNX leaves that layer out
            self._model = _Onnx(self._folder, weights) if is_plain else _Torch(self._folder)
            self.dimensions = len(self._model.query("A first text shows whether the model works."))
        except ImportError:
            raise needs_extra("models", f"The model {model} is not a plain ONNX one, so it") from None
        except Exception as error:  # these libraries raise bare exceptions
            cause = str(error).partition("\n")[0][:200]
            raise InboundsError(f"{model} cannot be used as [search] model: {cause}.") from None

    def encode_query(self, query: str) -> Vector | None:
        """Return None if the model does not know the script of most of it, since its vector would be noise."""
        sizes: Counter[str] = Counter()
        for letter in filter(str.isalpha, query):
            sizes[_script(letter)] += len(letter.encode())
        known = sum(size for script, size in sizes.items() if script == "LATIN" or script in self._scripts)
        if known <= 0.75 * sizes.total():
            return None
        return _unit(self._model.query(query.encode(errors="replace").decode()))

    def texts_of(self, passage: Passage) -> dict[str, str]:
        """Return the texts to embed for a passage, each by the key that its vectors are stored under.

        A question often says little more than a heading does, so the opening line of the last text also counts
        alone. It has the passage's headings, and its keywords if it has any."""
        heading = ". ".join(filter(None, (passage.title, passage.section)))
        texts = [f"{heading}\n{without_addresses(passage.text)}"]
        if passage.keywords:
            texts.append(f"{heading}. {passage.keywords}")
        return {hashlib.sha256(f"{self.fingerprint}\n{t}".encode()).hexdigest()[:32]: t for t in texts}

    def vectors_of(self, tx: Transaction, shelf: str) -> Vectors:
        return Vectors(tx, shelf, self)

    def fill(self, db: Database, shelf: str, progress: Progress) -> int:
        """Embed the texts of a shelf that have no vectors, drop unused vectors, and return how many were made."""
        with db.reading() as tx:
            version, wanted = version_of(tx, shelf), {}
            for *_, passage in stored_passages(tx, shelf):
                wanted.update(self.texts_of(passage))
            stored = tx.all("select digest, length(opening) as size from vectors where shelf = ?", shelf)
        kept = wanted.keys() & {row["digest"] for row in stored if row["size"]}
        stale = [(shelf, row["digest"]) for row in stored if row["digest"] not in kept]
        missing, new = [key for key in wanted if key not in kept], []
        # Closing the results cancels the texts that still wait, so that an interrupted sync ends at once.
        with (
            ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as cores,
            closing(pair for pair in cores.map(self._model.text, map(wanted.get, missing))) as encoded,
        ):
            for done, (key, pair) in enumerate(zip(missing, encoded, strict=True)):
                progress("Embedding texts", done, len(missing))
                new.append((shelf, key, *(_unit(vector).astype(_STORED_AS).tobytes() for vector in pair)))
        with db.writing("sync") as tx:
            if version and version == version_of(
                tx, shelf
            ):  # or else it was purged, or another sync fills it
                tx.execute_many("delete from vectors where shelf = ? and digest = ?", stale)
                tx.execute_many(
                    "insert into vectors (shelf, digest, vector, opening) values (?, ?, ?, ?)", new
                )
                version = uuid.uuid4().hex if new else version
                tx.execute(
                    "update shelves set model = ?, version = ? where id = ?", self.fingerprint, version, shelf
                )
        return len(new)

    @cached_property
    def _scripts(self) -> set[str]:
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


def _unit(vector: Vector) -> Vector:
    return (vector / max(float(np.linalg.norm(vector)), 1e-9)).astype(np.float32)


class _Onnx:
    def __init__(self, folder: Path, weights: str) -> None:
        import onnxruntime

        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(folder / weights, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        pooling = folder / "1_Pooling" / "config.json"
        by_first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
        self._averages = not by_first_token and self._states("").ndim == 2

    def query(self, text: str) -> Vector:
        states = self._states(text)
        return np.asarray(states.mean(axis=0) if self._averages else np.atleast_2d(states)[0])

    def text(self, text: str) -> tuple[Vector, Vector]:
        """Return the vector of a text, and that of its opening line."""
        opening, _, rest = text.partition("\n")
        if not self._averages:
            return self.query(text), self.query(opening)
        # One run gives both, since each is the average of its own tokens.
        states = self._states(f"{opening}\n{rest.translate(_SYMBOLS)}")
        end = max(len(self._tokenizer.encode(opening)) - 1, 1)  # without the token that ends every text
        return states.mean(axis=0), states[:end].mean(axis=0)

    def _states(self, text: str) -> Vector:
        tokens = self._tokenizer.encode(text)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([known[name]], np.int64) for name in self._inputs}
        return np.asarray(self._session.run(None, feed)[0][0], np.float32)


class _Torch:
    def __init__(self, folder: Path) -> None:
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
        self._alone = (
            threading.Lock()
        )  # its tokenizer cannot be shared, and torch uses every core for one text

    def query(self, text: str) -> Vector:
        with self._alone:
            return np.asarray(self._model.encode_query(text, show_progress_bar=False))

    def text(self, text: str) -> tuple[Vector, Vector]:
        with self._alone:
            whole, opening = (
                self._model.encode_document(part, show_progress_bar=False)
                for part in (text, text.partition("\n")[0])
            )
        return whole, opening
