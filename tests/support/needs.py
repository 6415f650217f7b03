"""What a plain machine may lack. Call these inside a test or fixture: they skip with a reason."""

import importlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
NO_SHARED = "needs ../shared, other people's files that are not ours to ship"


def shared_data(relative):
    if not SHARED.exists():
        pytest.skip(NO_SHARED)
    path = SHARED / "data" / relative
    assert path.exists(), f"../shared/data has no {relative}"
    return path


@cache
def _download_fault(hub_id):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(hub_id, "config.json")
    except Exception as error:
        return type(error).__name__
    return None


def model(hub_id):
    """Models are large, so only a run that asks for them downloads any."""
    if not os.environ.get("TEST_MODELS"):
        pytest.skip(f"needs to download {hub_id}: set TEST_MODELS=1")
    module("huggingface_hub")
    if fault := _download_fault(hub_id):
        pytest.skip(f"needs to download {hub_id}, which failed with {fault}")
    return hub_id


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def bubblewrap():
    """Many containers have the program and forbid the namespaces that it needs."""
    bwrap = program("bwrap")
    trial = [bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if (done := subprocess.run(trial, capture_output=True, text=True)).returncode:
        pytest.skip(f"needs a bubblewrap that works here: {done.stderr.strip()}")
    return bwrap


def module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        pytest.skip(f"needs the Python package {name}")
