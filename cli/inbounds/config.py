"""Load inbounds.toml, which holds both the server's sections and the runtime's."""

import re
from pathlib import Path

from inbounds_client.settings import RuntimeSettings
from inbounds_common.drafts.settings import CLAUDE
from inbounds_common.errors import InboundsError
from inbounds_common.settings import read_toml
from inbounds_server.settings import ServerSettings


class Config(ServerSettings, RuntimeSettings):
    @property
    def judge_url(self) -> str | None:
        return self.model.anthropic_url

    @property
    def usual_judge(self) -> str | None:
        return self.model.name if re.match(CLAUDE, self.model.name) else None

    @property
    def listed_workspaces(self) -> list[str]:
        return [*(workspace for _, workspace in self.tickets.pairs), *super().listed_workspaces]

    def require_local(self, command: str) -> None:
        """Stop a command that would otherwise make an empty store beside a config for a remote server."""
        if self.server is not None:
            raise InboundsError(f"`{command}` runs where the server's data is, and this config has [server].")


def load_config(path: Path) -> Config:
    if path.is_dir():
        path /= "inbounds.toml"
    if not path.exists():
        raise InboundsError(f"There is no {path}. Run `inbounds init DIR`, or pass --config.")
    return read_toml(path, Config)
