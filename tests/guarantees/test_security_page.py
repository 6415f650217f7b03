"""docs/security.md and the tests' markers agree, both ways."""

import ast
import re
from importlib import import_module

import pytest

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


def test_each_trusted_folder_is_as_long_as_the_page_says():
    section = PAGE.partition("## The trusted core")[2].partition("\n## ")[0]
    stated = dict(re.findall(r"(?m)^\| \[[^]]+\]\(\.\./([^)]+)\) \| .* \| ([\d,]+) \|$", section))
    assert {"server/inbounds_server/core", "common/inbounds_common/contract"} <= stated.keys()
    for folder, lines in stated.items():
        counted = sum(len(path.read_bytes().splitlines()) for path in (ROOT / folder).rglob("*.py"))
        assert counted == pytest.approx(int(lines.replace(",", "")), rel=0.1), folder
