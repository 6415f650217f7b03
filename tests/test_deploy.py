"""The files in deploy/ agree with the product. No container engine is needed."""

import json
import re
import shlex

import click
import pytest
import yaml

from inbounds.config import load_config
from inbounds.main import main
from tests.support.needs import ROOT

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
COMMANDS = [
    json.loads(re.search(r"(?m)^CMD (.*)", (DEPLOY / "Dockerfile").read_text())[1]),
    COMPOSE["services"]["desk"]["command"],
    *(
        shlex.split(re.search(r"ExecStart=(.*)", unit.read_text())[1])[1:]
        for unit in sorted(DEPLOY.glob("systemd/*.service"))
    ),
]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_each_command_parses(words):
    context = click.Context(main)
    parsed = main.get_command(context, words[0]).make_context(words[0], words[1:], context)
    assert parsed.args == []


@pytest.mark.parametrize("name", ["server", "desk"])
def test_a_container_is_given_each_secret_that_its_config_names(name):
    service, config = COMPOSE["services"][name], load_config(DEPLOY / name)
    needed = re.findall(r"\$\{(\w+)\}", config.model_dump_json())
    assert needed and {f"{variable}_FILE" for variable in needed} <= service["environment"].keys()
    assert set(service["environment"].values()) == {f"/run/secrets/{each}" for each in service["secrets"]}
    assert service["read_only"]
