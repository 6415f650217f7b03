"""From text to a vector of its meaning, with the model that `[search] model` names."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inbounds_common.errors import InboundsError
from inbounds_common.hub import ONNX, TORCH, model_files
from inbounds_common.text import normalize

Vector = NDArray[np.float32]

MAX_TOKENS = 256
# An English model's vocabulary has a few hundred Cyrillic or Chinese tokens, and a multilingual one's has
# tens of thousands.
_TOKENS_OF_A_KNOWN_SCRIPT = 1000
_SAMPLE = 10  # one token in this many is looked at, since a first search waits for it


class Encoder:
    """It takes one text at a time. A quantised model's output depends on the rest of its batch, so a batch
    would let one workspace's text sway another's vectors. Threads may share it."""

    def __init__(self, model: str) -> None:
        """Blocks, and downloads the model if this machine lacks it."""
        self._folder, weights = model_files(model, (*ONNX, *TORCH), "[search] model")
        try:
            with (self._folder / weights).open("rb") as file:
                self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]
            self._run = _onnx(self._folder, weights) if weights in ONNX else _torch(self._folder)
            self.encode("A first text shows whether the model works.")
        except ImportError:
            raise InboundsError(
                f"The model {model} is not a plain ONNX one, so it needs the `models` extra. Install inbounds with it."
            ) from None
        except Exception as error:  # these libraries raise bare exceptions
            cause = str(error).partition("\n")[0][:200]
            raise InboundsError(f"{model} cannot be used as [search] model: {cause}.") from None

    def encode(self, text: str, *, is_query: bool = False) -> Vector:
        vector = self._run(text.encode(errors="replace").decode(), is_query).astype(np.float32)
        unit: Vector = vector / max(float(np.linalg.norm(vector)), 1e-9)
        return unit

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
    pooling = folder / "1_Pooling" / "config.json"
    by_first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")

    def run(text: str, is_query: bool) -> NDArray[Any]:
        tokens = tokenizer.encode(text)
        inputs = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        wanted = {
            given.name: np.array([inputs[given.name]], dtype=np.int64) for given in session.get_inputs()
        }
        states = session.run(None, wanted)[0][0]
        return np.asarray(
            states if states.ndim == 1 else states[0] if by_first_token else states.mean(axis=0)
        )

    return run


def _torch(folder: Path) -> Callable[[str, bool], NDArray[Any]]:
    import threading

    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    alone = threading.Lock()  # its tokenizer cannot be shared, and torch uses every core for one text

    def run(text: str, is_query: bool) -> NDArray[Any]:
        with alone:
            encode = model.encode_query if is_query else model.encode_document
            return np.asarray(encode(text, show_progress_bar=False))

    return run
