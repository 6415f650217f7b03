import re

import pytest

from inbounds_server.service import BUILT_IN
from inbounds_server.skills.authoring import lint
from inbounds_server.skills.importing import import_skills
from inbounds_server.skills.registry import BUNDLED

PROCEDURES = ["engineering-escalation", "failed-exports", "incident-replies"]


def texts(name):
    [skill] = import_skills(BUNDLED / name)
    return {path: content.decode() for path, content in skill.files.items()}


def test_every_bundled_skill_passes_the_strict_check():
    problems = {skill.name: lint(skill) for skill in import_skills(BUNDLED)}
    assert problems == {name: [] for name in {*PROCEDURES, *problems}}


@pytest.mark.parametrize("name", PROCEDURES)
def test_a_model_is_told_of_every_file_and_of_no_tool_that_is_missing(name):
    files = texts(name)
    assert set(re.findall(r"\]\((.+?)\)", files["SKILL.md"])) == set(files) - {"SKILL.md"}
    assert set(re.findall(r"\b(?:read|search)_\w+", "".join(files.values()))) <= set(BUILT_IN)


@pytest.mark.parametrize("name", PROCEDURES)
def test_no_skill_gives_away_the_sample_firms_answer(name):
    assert not re.search(r"\bJ-\d|EXPORT_ROLE_REQUIRED", "".join(texts(name).values()))


@pytest.mark.parametrize("name", PROCEDURES)
def test_no_worked_example_teaches_an_inexact_quotation(name):
    checked = 0
    for example in texts(name)["references/examples.md"].split("\n## "):
        evidence = dict(re.findall(r"(?m)^\| (E\d) \|.*\|(.*)\|$", example))
        for source, quotation in re.findall(r"\| (E\d): `(.+)` \|", example):
            assert quotation in evidence[source]
            checked += 1
    assert checked
