"""Set up an MCP host: where each keeps its config, how one entry is written there, and the Desktop bundle."""

import json
import os
import re
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inbounds_common.errors import InboundsError

if TYPE_CHECKING:
    from inbounds.config import Config

ENTRY_NAME = "inbounds"
_HERE = Path(__file__).parent
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])")
_BETWEEN = re.compile(r"[\s,:]*")
_PYPROJECT = """\
[project]
name = "inbounds-bridge"
version = "{version}"
requires-python = ">=3.11"
dependencies = ["httpx2>=2.18,<3", "truststore>=0.10,<1"]
"""


@dataclass(frozen=True)
class Host:
    title: str
    # Always the user's own file: a project's would get committed, key and all.
    config_file: Callable[[], Path]
    section: str = "mcpServers"
    speaks_http: bool = True

    def command_entry(self, arguments: list[str], env: dict[str, str]) -> dict[str, Any]:
        # A host has its own PATH and folder. -P keeps that folder's files from being imported.
        entry = {"command": sys.executable, "args": ["-P", "-m", "inbounds", *arguments], "env": env}
        return {"type": "stdio", **entry} if self.speaks_http else entry

    def remote_entry(self, url: str, token: str | None) -> dict[str, Any]:
        """Return the config entry for a remote server. Without a token, the host logs its user in."""
        if not self.speaks_http:
            return self.command_entry(["bridge", url], {"INBOUNDS_TOKEN": token or ""})
        headers = {"headers": {"Authorization": f"Bearer {token}"}} if token else {}
        return {"type": "http", "url": url, **headers}


def _folder(variable: str, under_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / under_home)


def _application_data() -> Path:
    variable, under_home = {
        "darwin": ("", "Library/Application Support"),
        "win32": ("APPDATA", "AppData/Roaming"),
    }.get(sys.platform, ("XDG_CONFIG_HOME", ".config"))
    return _folder(variable, under_home)


def _claude_desktop_file() -> Path:
    # Windows gives the packaged app a private copy of %APPDATA%, which wins if it has the file.
    packages = (_folder("LOCALAPPDATA", "AppData/Local") / "Packages").glob("Claude_*/LocalCache/Roaming")
    files = [data / "Claude/claude_desktop_config.json" for data in (*sorted(packages), _application_data())]
    return next(filter(Path.exists, files), files[0])


HOSTS = {
    "claude-desktop": Host("Claude Desktop", _claude_desktop_file, speaks_http=False),
    "claude-code": Host("Claude Code", lambda: _folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"),
    "cursor": Host("Cursor", lambda: Path.home() / ".cursor/mcp.json"),
    "vscode": Host("VS Code", lambda: _application_data() / "Code/User/mcp.json", section="servers"),
}


class ConfigFile:
    """A host's JSON config. All but our entry stays as it was typed, comments included."""

    def __init__(self, path: Path, section: str) -> None:
        """Read the file at once, so that a broken one is refused before any key is made."""
        self.path = path.resolve()  # a link into a dotfiles folder stays a link
        self._section = section
        self._original = self.path.read_bytes() if self.path.exists() else None
        try:
            self._text = (self._original or b"").decode("utf-8-sig")
            if not _as_plain_json(self._text).strip():
                self._text += "\n{}\n" if self._text.strip() else "{}\n"
            self._plain = _as_plain_json(self._text)
            content = json.loads(self._plain)
        except UnicodeDecodeError:
            raise InboundsError(f"{path} is not UTF-8. Save it as UTF-8. Nothing was changed.") from None
        except (ValueError, RecursionError) as error:
            raise InboundsError(f"{path} is not valid JSON: {error}. Nothing was changed.") from None
        if not isinstance(content, dict) or not isinstance(content.get(section) or {}, dict):
            raise InboundsError(f'{path} should hold {{"{section}": {{...}}}}. Nothing was changed.')
        self.entries: dict[str, Any] = content.get(section) or {}

    def write(self, name: str, entry: object) -> Path | None:
        """Write the entry and return the backup's path. Both files can hold keys, so they are owner-only."""
        text = self._with([self._section, name], entry, self._plain.index("{"), depth=1)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        backup = None if self._original is None else self._save_beside(self._original, ".bak")
        self._save_beside(text.encode(), ".new").replace(self.path)
        return backup

    def _save_beside(self, content: bytes, suffix: str) -> Path:
        prefix = f"{self.path.name}.{time.strftime('%Y%m%d-%H%M%S')}."
        with tempfile.NamedTemporaryFile(
            dir=self.path.parent, prefix=prefix, suffix=suffix, delete=False
        ) as file:
            file.write(content)
        return Path(file.name)

    def _with(self, keys: list[str], value: object, brace: int, depth: int) -> str:
        """The text, with `value` set at `keys` within the object that opens at `brace`."""
        members = _members(self._plain, brace)
        span = members.get(keys[0])
        if span and keys[1:] and self._plain[span[0]] == "{":
            return self._with(keys[1:], value, span[0], depth + 1)
        for key in reversed(keys[1:]):
            value = {key: value}
        new_line = ("\r\n" if "\r\n" in self._text else "\n") + "  " * depth
        written = json.dumps(value, indent=2).replace("\n", new_line)
        if span is None:
            span = brace + 1, brace + 1
            written = f"{new_line}{json.dumps(keys[0])}: {written}{',' if members else new_line[:-2]}"
        return self._text[: span[0]] + written + self._text[span[1] :]


def _as_plain_json(text: str) -> str:
    """Turn comments and trailing commas into spaces, so that everything else keeps its position."""
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)
    return text


def _members(plain: str, brace: int) -> dict[str, tuple[int, int]]:
    """Where each value of a valid object begins and ends."""

    def skip(at: int) -> int:
        return between.end() if (between := _BETWEEN.match(plain, at)) else at

    decoder, spans, end = json.JSONDecoder(), {}, brace + 1
    while plain[skip(end)] != "}":
        key, colon = decoder.raw_decode(plain, skip(end))
        _, end = decoder.raw_decode(plain, skip(colon))
        spans[key] = skip(colon), end
    return spans


def secrets_needed(config: "Config") -> list[str]:
    """Return the environment variables that the server's sections of the config name."""
    from inbounds_server.settings import ServerSettings

    sections = config.model_dump_json(
        include=set(ServerSettings.model_fields), exclude={"storage": {"runtime_url"}}
    )
    return sorted(set(re.findall(r"\$\{(\w+)\}", sections)))


def write_bundle(path: Path, url: str | None) -> None:
    """Write the Claude Desktop bundle: the relay, and a form that asks for the key and the address, or has `url`."""
    from inbounds_server.service import BUILT_IN

    manifest = json.loads((_HERE / "bundle.json").read_bytes())
    manifest["version"] = version("inbounds")
    manifest["tools"] = [
        {"name": name, "description": tool.description().partition(". ")[0]}
        for name, tool in BUILT_IN.items()
    ]
    if url:  # a required field counts as missing until it is typed in, even with a default
        manifest["user_config"]["url"]["default"] = url
        del manifest["user_config"]["url"]["required"]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("manifest.json", json.dumps(manifest, indent=2))
        bundle.writestr("pyproject.toml", _PYPROJECT.format(version=manifest["version"]))
        bundle.writestr("relay.py", (_HERE / "relay.py").read_bytes())
