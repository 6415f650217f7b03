import json
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from inbounds.hosts import HOSTS, ConfigFile
from tests.hosts.support import command, command_json
from tests.support.firm import SQL_JOBS, call, make_firm

URL = "https://inbounds.example.com"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test writes to the config of a host on this machine."""
    for name in ("XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    return tmp_path / "home"


@pytest.fixture
def folder(tmp_path):
    return make_firm(tmp_path / "Moja firma ё").folder


def keys_of(folder):
    return [(key["kind"], key["workspaces"]) for key in command_json(folder, "key", "list")]


@pytest.mark.anyio
async def test_connect_and_the_command_that_it_suggests_are_all_that_an_employee_needs(folder, tmp_path):
    done = command(folder, "connect", "claude-desktop")
    entry = json.loads(done.stdout)["mcpServers"]["inbounds"]
    suggested = done.stderr.partition("For each ticket: inbounds ")[2].replace(" W ", " acme ")
    code = command_json(folder, *shlex.split(suggested))["ticket_code"]
    assert "inb_operator" not in done.output
    (tmp_path / "json.py").write_text("raise SystemExit('imported from the folder that the host was in')")
    async with Client(StdioServerParameters(**entry, cwd=tmp_path)) as host:
        assert (await call(host, "read_job_status", job_id="J-1", ticket_code=code))["ok"]


@pytest.mark.parametrize("host", HOSTS)
def test_writing_keeps_a_backup_and_the_other_entries_and_shows_no_key(folder, home, host):
    path, section = HOSTS[host].config_file(), "servers" if host == "vscode" else "mcpServers"
    path.parent.mkdir(parents=True)
    path.write_text(before := json.dumps({"theme": "тёмная", section: {"other": {"command": "x"}}}))
    done = command(folder, "connect", host, "--workspace", "acme", "--write", "--json")
    written, backup = json.loads(path.read_text()), Path(json.loads(done.stdout)["backup"])
    assert written[section].pop("inbounds")["env"]["INBOUNDS_TOKEN"] not in done.output
    assert written == json.loads(before)
    assert backup.read_text() == before
    assert home in path.parents
    assert sys.platform == "win32" or {file.stat().st_mode & 0o777 for file in (path, backup)} == {0o600}


def test_a_secret_that_only_a_lookup_needs_is_named(tmp_path):
    folder = make_firm(tmp_path).folder
    with (folder / "inbounds.toml").open("a") as config:
        config.write("""
[[lookups]]
name = "read_plan"
description = "Read the plan."
kind = "sql"
url = "${BILLING_URL}"
query = "select workspace_id, plan from plans where workspace_id = :workspace"
""")
    assert "needs BILLING_URL" in command(folder, "connect", "cursor", "--seat", "dana").stderr


def test_writing_twice_loses_no_backup_and_no_secret_that_the_server_needs(tmp_path):
    folder = make_firm(tmp_path, jobs=SQL_JOBS.replace("sqlite:///jobs.db", "${JOBS_URL}")).folder
    file = tmp_path / "new" / "mcp.json"
    write = ("connect", "cursor", "--seat", "dana", "--write", "--file", file)
    assert "needs JOBS_URL" in command(folder, *write, env={"JOBS_URL": "from-the-shell"}).stderr
    assert "from-the-shell" not in file.read_text()
    file.write_text(file.read_text().replace('"env": {', '"env": {"JOBS_URL": "typed-in", "TZ": "UTC",'))
    assert "needs JOBS_URL" not in command(folder, *write).stderr
    assert "typed-in" in file.read_text() and '"TZ": "UTC"' in file.read_text()
    command(folder, *write, "--url", URL)
    assert "typed-in" not in file.read_text()
    assert len(list(file.parent.glob("*.bak"))) == 2
    assert [kind for kind, _ in keys_of(folder)].count("operator") == 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        "// nothing yet",
        "\ufeff{}",
        '{"servers": null}',
        '{\r\n\t// mine\r\n\t"servers": {\r\n\t\t"a": {"url": "http://x/*y*/,}"}, /* off */\r\n\t},\r\n}\r\n',
        '/* {"servers": 1} */ {"inputs": [{"servers": {}},], "servers": {"inbounds": {"a": "\\"}"}} // "\n}',
    ],
)
def test_a_config_as_an_editor_leaves_it_keeps_its_comments(tmp_path, text):
    path = tmp_path / "mcp.json"
    path.write_bytes(text.encode())
    others = ConfigFile(path, "servers").entries
    ConfigFile(path, "servers").write("inbounds", {"args": ["new"]})
    after = path.read_bytes().decode()
    assert ConfigFile(path, "servers").entries == others | {"inbounds": {"args": ["new"]}}
    for kept in ("// nothing yet", "// mine", "/* off */", '/* {"servers": 1} */', '"http://x/*y*/,}"'):
        assert (kept in after) == (kept in text)
    assert "\r" not in text or after.count("\r\n") == after.count("\n")


_TEXT = st.sampled_from(["inbounds", "servers"]) | st.text('/*",}\\\nя', max_size=5)
_JSON = st.recursive(_TEXT | st.none(), lambda v: st.lists(v) | st.dictionaries(_TEXT, v), max_leaves=4)
_OBJECT = st.dictionaries(_TEXT, _JSON, max_size=3)


@given(_OBJECT, _OBJECT, st.sampled_from([None, 2, "\t"]))
def test_merging_changes_nothing_but_the_entry(tmp_path_factory, rest, servers, indent):
    path = tmp_path_factory.mktemp("host") / "mcp.json"
    path.write_text(json.dumps(rest | {"servers": servers}, indent=indent, ensure_ascii=False), "utf-8")
    ConfigFile(path, "servers").write("inbounds", {"a": [1]})
    assert json.loads(path.read_bytes()) == rest | {"servers": servers | {"inbounds": {"a": [1]}}}


@pytest.mark.parametrize("content", [b'{"mcpServers": {', b"[]", b'{"mcpServers": [1]}', b'{"a": "\xff"}'])
def test_a_broken_config_is_left_alone_and_no_key_is_made(folder, tmp_path, content):
    (file := tmp_path / "mcp.json").write_bytes(content)
    done = command(folder, "connect", "cursor", "--write", "--file", file, check=False)
    assert "Nothing was changed" in done.stderr
    assert file.read_bytes() == content
    assert keys_of(folder) == []


def test_a_failed_write_leaves_no_key_that_nobody_holds(folder):
    command(folder, "connect", "cursor", "--write", "--file", folder / "jobs.db" / "mcp.json", check=False)
    assert keys_of(folder) == []


def test_connecting_again_does_not_widen_an_operators_workspaces(folder):
    command(folder, "connect", "cursor", "--seat", "dana", "--workspaces", "acme, initech")
    command(folder, "connect", "vscode", "--seat", "dana")
    command(folder, "connect", "vscode", "--seat", "dana", "--workspaces", "*", check=False)
    command(folder, "connect", "vscode", "--seat", "lee", "--workspaces", "", check=False)
    assert sorted(keys_of(folder)) == [("operator", ["acme", "initech"]), ("seat", []), ("seat", [])]


def test_a_remote_host_holds_its_own_key_or_none(tmp_path):
    def entry(host, **env):
        config = command_json(
            tmp_path, "connect", host, env={"INBOUNDS_OPERATOR_KEY": "inb_operator_x", **env}
        )
        return config["config"]["mcpServers"]["inbounds"]

    (tmp_path / "inbounds.toml").write_text(f'[server]\nurl = "{URL}"')
    assert entry("claude-code") == {"type": "http", "url": f"{URL}/mcp"}
    assert entry("cursor", INBOUNDS_TOKEN="inb_seat_x")["headers"] == {"Authorization": "Bearer inb_seat_x"}
    desktop = entry("claude-desktop", INBOUNDS_TOKEN="inb_seat_x")
    assert (desktop["args"][-2:], desktop["env"]) == (
        ["bridge", f"{URL}/mcp"],
        {"INBOUNDS_TOKEN": "inb_seat_x"},
    )
    assert "Connectors" in command(tmp_path, "connect", "claude-desktop", check=False).stderr
    assert "INBOUNDS_TOKEN" in command(tmp_path, "connect", "cursor", "--seat", "dana", check=False).stderr
    command(tmp_path, "connect", "cursor", env={"INBOUNDS_TOKEN": "inb_operator_x"}, check=False)
    assert not (tmp_path / ".inbounds").exists()


def test_claude_desktops_file_is_the_one_that_it_reads_on_each_system(home, monkeypatch):
    def found(platform):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            return HOSTS["claude-desktop"].config_file().parent.relative_to(home).as_posix()

    assert found("darwin") == "Library/Application Support/Claude"
    assert found("win32") == "AppData/Roaming/Claude"
    (home / (packaged := "AppData/Local/Packages/Claude_abc/LocalCache/Roaming")).mkdir(parents=True)
    assert found("win32") == f"{packaged}/Claude"
