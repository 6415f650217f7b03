"""Data that a release stored opens whole in this version."""

import json
import shutil
from pathlib import Path

import pytest

from inbounds_server.skills.registry import prepare_registry
from tests.released.make import report
from tests.support.cli import invoke, invoke_json


def within(old, new):
    """`new` as far as `old` has fields, since a later version may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: within(old[name], new[name]) for name in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(within, old, new))
    return new


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_saved_deployment_reports_the_same_verifies_and_goes_on(tmp_path, monkeypatch, number):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{number}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    # Without today's bundled skills, which a start would add to the stored ones as newer versions.
    monkeypatch.setattr(prepare_registry, "__defaults__", (tmp_path / "no-skills",))
    reports = json.loads(Path("reports.json").read_text())
    # The log comes first, since reading the tasks adds rows to it.
    for command, expected in sorted(reports.items(), key=lambda report: not report[0].startswith("audit")):
        found = report(command)
        if command.startswith("audit log"):  # it has grown, since it records the other reports
            found = [found[0][: len(expected[0])]]
        assert expected and within(expected, found) == expected, command
    assert invoke_json("resume")["result"] == "draft"
    invoke("audit", "verify", "--checkpoint", "checkpoint.json")
