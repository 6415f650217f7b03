import pytest

from inbounds_common import hub
from tests.support import needs

FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def offered(tmp_path, monkeypatch):
    """A hub whose models each have one latest revision."""
    library, latest = needs.module("huggingface_hub"), {"revision": FIRST}

    def download(name, file="config.json", *, revision, allow_patterns=None):
        folder = tmp_path / f"models--{name.replace('/', '--')}/snapshots" / (revision or latest["revision"])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
        return folder

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(library, "snapshot_download", download)
    monkeypatch.setattr(library, "hf_hub_download", download)
    monkeypatch.setattr(
        library, "list_repo_files", lambda name, revision: ["model.onnx", "model.safetensors"]
    )
    return latest


def revision_of(model, weights=hub.ONNX):
    return hub.model_files(model, weights, "model")[0].name


def test_a_model_that_we_name_is_taken_at_its_pinned_revision(offered):
    assert {model: revision_of(model) for model in hub.PINNED} == hub.PINNED


def test_any_other_model_stays_at_the_revision_that_was_first_downloaded(offered, caplog):
    assert revision_of("firm/model") == FIRST
    assert f"firm/model@{FIRST}" in caplog.text
    offered["revision"] = SECOND
    assert revision_of("firm/model", hub.TORCH) == FIRST
    assert revision_of(f"firm/model@{SECOND}") == SECOND
