"""The Claude Desktop bundle: the relay, and a form that asks for the address and the key. It holds no key."""

import json
import zipfile
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from inbounds_common.contract.tools import Json
from inbounds_server.tools import BUILT_IN

_PYPROJECT = """\
[project]
name = "inbounds-bridge"
version = "{version}"
requires-python = ">=3.11"
dependencies = ["httpx>=0.28,<1", "truststore>=0.10,<1"]
"""


def write_bundle(path: Path, url: str | None) -> None:
    """Write the bundle, with `url` already filled in on its form."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("manifest.json", json.dumps(_manifest(url), indent=2))
        bundle.writestr("pyproject.toml", _PYPROJECT.format(version=version("inbounds")))
        bundle.writestr("relay.py", files("inbounds.hosts").joinpath("relay.py").read_bytes())


def _manifest(url: str | None) -> Json:
    return {
        "manifest_version": "0.4",
        "name": "inbounds",
        "version": version("inbounds"),
        "description": "Look into a support ticket, within that customer's data and a fixed budget.",
        "author": {"name": "inbounds"},
        "license": "Apache-2.0",
        "server": {
            "type": "uv",
            "entry_point": "relay.py",
            "mcp_config": {
                "command": "uv",
                "args": ["run", "--directory", "${__dirname}", "relay.py", "${user_config.url}"],
                "env": {"INBOUNDS_TOKEN": "${user_config.key}"},
            },
        },
        "tools": [
            {"name": name, "description": tool.description().partition(". ")[0]}
            for name, tool in BUILT_IN.items()
        ],
        "tools_generated": True,  # a seat also gets submit_draft, load_skill and the firm's lookups
        "prompts_generated": True,
        "user_config": {
            "url": {
                "type": "string",
                "title": "Server address",
                "description": "Such as https://inbounds.example.com",
                # Not both: a required field counts as missing until it is typed in, even with a default.
                **({"default": url} if url else {"required": True}),
            },
            "key": {
                "type": "string",
                "title": "Your seat key",
                "description": "From the server's operator. It begins with inb_seat_.",
                "required": True,
                "sensitive": True,
            },
        },
        "compatibility": {"platforms": ["darwin", "win32", "linux"]},
    }
