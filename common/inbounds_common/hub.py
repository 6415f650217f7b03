"""Find a small model's files: in a folder, or on the Hugging Face hub at a fixed revision."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from inbounds_common.errors import InboundsError

log = logging.getLogger("inbounds.models")

ONNX = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
TORCH = ("model.safetensors",)  # never a pickle, which can run code

# The models that the manual names, at the revisions that were tested and measured.
PINNED = {
    "Xenova/all-MiniLM-L6-v2": "751bff37182d3f1213fa05d7196b954e230abad9",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "cross-encoder/nli-deberta-v3-small": "fa2804872c3b4bd748f38c0185cc85775361e735",
    "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli": "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7",
}

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[0-9a-f]{40})?")
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*_Dense/*.safetensors"]


def _beside_config(model: str, info: ValidationInfo) -> str:
    folder: Path = (info.context or {}).get("folder", Path.cwd()) / Path(model).expanduser()
    if not model.strip():
        raise ValueError("must be a hub id or a folder")
    return model if _HUB_ID.fullmatch(model) and not folder.is_dir() else str(folder)


# A setting that is a hub id, with or without `@revision`, or a folder relative to the config.
ModelName = Annotated[str, AfterValidator(_beside_config)]


def is_hub_id(model: str) -> bool:
    return bool(_HUB_ID.fullmatch(model))


def model_files(model: str, weights: Sequence[str], setting: str) -> tuple[Path, str]:
    """Return the model's folder, downloading it if need be, and the first of `weights` that it has."""
    folder = Path(model)
    if is_hub_id(model):
        folder = _from_hub(model, weights, setting)
    elif not folder.is_dir():
        raise InboundsError(
            f"There is no folder {folder}. Set {setting} to a folder, or to a hub id like owner/name."
        )
    for name in weights:
        if (folder / name).is_file():
            return folder, name
    raise InboundsError(f"The model {model} has none of {', '.join(weights)}. Choose another for {setting}.")


def _from_hub(model: str, weights: Sequence[str], setting: str) -> Path:
    """A model that nobody pinned stays at the revision that was first downloaded, which is noted beside it."""
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_CACHE

    name, _, revision = model.partition("@")
    cache = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    note = cache / "inbounds-revision"
    revision = revision or PINNED.get(name) or (note.read_text("utf-8").strip() if note.is_file() else "")
    folder = cache / "snapshots" / revision
    if revision and (folder / "config.json").is_file() and any((folder / file).is_file() for file in weights):
        return folder
    try:
        folder = Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=_SMALL_FILES))
        offered = hub.list_repo_files(name, revision=folder.name)
        # The weights come last, so that a download that was cut short never passes for a whole one.
        if file := next((file for file in weights if file in offered), None):
            hub.hf_hub_download(name, file, revision=folder.name)
        if not revision:
            note.write_text(folder.name, "utf-8")
            log.warning('To use this revision everywhere, set %s = "%s@%s".', setting, name, folder.name)
    except Exception as error:  # the hub's, its HTTP client's or the disk's
        at = f" --revision {revision}" if revision else ""
        raise InboundsError(
            f"Cannot download the model {name} ({type(error).__name__}). Check its name and the network. Or run"
            f" `hf download {name}{at} --local-dir model` on another machine, copy that folder next to"
            f' inbounds.toml, and set {setting} = "./model".'
        ) from None
    return folder
