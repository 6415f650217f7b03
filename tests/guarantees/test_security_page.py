"""docs/security.md and the tests' markers agree, both ways."""

import ast
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from inbounds.scaffold import write_sample_firm
from tests.support.cli import invoke_json
from tests.support.needs import ROOT

PAGE = (ROOT / "docs/security.md").read_text(encoding="utf-8")
GUARANTEES = {name: cells.split(" | ") for name, cells in re.findall(r"(?m)^\| (G\d+) \| (.*) \|$", PAGE)}


def links(text):
    return re.findall(r"\[([^]]+)\]\(\.\./([^)]+)\)", text)


def marked(path, name):
    module = import_module(path.removesuffix(".py").replace("/", "."))
    marks = [getattr(owner, "pytestmark", []) for owner in (module, getattr(module, name))]
    marks = [mark for some in marks for mark in (some if isinstance(some, list) else [some])]
    return {guarantee for mark in marks if mark.name == "guarantee" for guarantee in mark.args}


def strings(node):
    return {n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)}


@pytest.mark.parametrize("guarantee", [f"G{number}" for number in range(1, 12)])
def test_a_guarantee_names_files_that_exist_and_tests_that_carry_its_marker(guarantee):
    _, files, tests = map(links, GUARANTEES[guarantee])
    assert files and all((ROOT / path).is_file() for _, path in files)
    assert (
        tests
        and [name for name, path in tests if guarantee not in marked(path, f"test_{name.replace(' ', '_')}")]
        == []
    )


def test_every_marker_names_a_guarantee_and_every_guarantee_has_a_marker():
    named = set()
    for path in (ROOT / "tests").rglob("test_*.py"):
        if "mark.guarantee" not in (source := path.read_text(encoding="utf-8")):
            continue
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "guarantee":
                # A marker that is given a variable takes it from a table in the same file.
                names = strings(node) or {text for text in strings(tree) if re.fullmatch(r"G\d+", text)}
                assert names and names <= GUARANTEES.keys(), f"{path}:{node.lineno}"
                named |= names
    assert named == GUARANTEES.keys()


def assert_ring(name, paths):
    [stated] = re.findall(rf"(?m)^\| {name} \| .* \| ([\d,]+) \|$", PAGE)
    counted = sum(len(path.read_bytes().splitlines()) for path in paths)
    assert 0.9 < counted / int(stated.replace(",", "")) < 1.03, f"{name} is now {counted:,} lines"


def test_what_decides_access_is_as_long_as_the_page_says():
    [row] = re.findall(r"(?m)^\| What decides access .*", PAGE)
    named = [ROOT / path for _, path in links(row)]
    assert ROOT / "server/inbounds_server/core" in named
    assert_ring(
        "What decides access", [file for path in named for file in list(path.rglob("*.py")) or [path]]
    )


def test_what_the_server_loads_is_as_long_as_the_page_says(tmp_path):
    program = """import sys, inbounds.main
inbounds.main.main(["serve"], standalone_mode=False)
ours = (module.__file__ for name, module in sys.modules.copy().items() if name.startswith("inbounds"))
open("loaded", "w", encoding="utf-8").write("\\n".join(ours))"""
    write_sample_firm(tmp_path)
    token = invoke_json("key", "create", "--workspace", "acme", "--config", tmp_path)["token"]
    environment = {**os.environ, "INBOUNDS_TOKEN": token}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, input=b"", check=True)
    loaded = [Path(line) for line in (tmp_path / "loaded").read_text(encoding="utf-8").splitlines()]
    assert_ring("What the server loads", loaded)
    of_the_client = [path for path in loaded if {"inbounds_client", "inbounds_desk"} & set(path.parts)]
    assert all(
        "settings" in path.parts[-2:] or path.stem in ("__init__", "settings") for path in of_the_client
    )
