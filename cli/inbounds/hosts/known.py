"""The hosts that `connect` knows: where each keeps a user's servers, and how it writes one."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ENTRY_NAME = "inbounds"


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
