"""The runtime's sections of inbounds.toml."""

import hashlib
from functools import cached_property

from pydantic import Field, field_validator

from inbounds_client.settings.desk import DeskSettings, HelpdeskSettings, TicketSettings
from inbounds_client.settings.sandbox import SandboxSettings
from inbounds_client.settings.task import ModelSettings, Price, Profile, SkillSettings
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Section, SharedSettings


class RemoteServer(Section):
    url: str = Field(pattern=r"^https?://[^/\s]")
    """A server to use instead of starting one. The key is read from `INBOUNDS_OPERATOR_KEY`."""

    @field_validator("url")
    @classmethod
    def _without_path(cls, url: str) -> str:
        return url.rstrip("/").removesuffix("/mcp")


class RuntimeSettings(SharedSettings):
    server: RemoteServer | None = None
    model: ModelSettings = ModelSettings()
    drafts: DraftSettings = DraftSettings()
    skills: SkillSettings = SkillSettings()
    prices: dict[str, Price] = Field(default_factory=dict)
    profiles: dict[str, Profile] = Field(default_factory=dict)
    tickets: TicketSettings = TicketSettings()
    sandbox: SandboxSettings = SandboxSettings()
    desk: DeskSettings = DeskSettings()
    helpdesk: HelpdeskSettings | None = None

    @cached_property
    def digest(self) -> str:
        """Hash the sections that can change a task's result, including any sources in this file."""
        sections = {"jobs", "lookups", "docs", "search", "status", "server", "model", "drafts", "sandbox"}
        return hashlib.sha256(self.model_dump_json(include=sections).encode()).hexdigest()

    def profile(self, name: str) -> Profile:
        """Return a profile. A table for a built-in one changes only the keys that it sets."""
        built_in = {
            "triage": Profile(attempts=self.limits.attempts, seconds=self.limits.seconds),
            "deep": Profile(attempts=60, seconds=900, shell=True),
        }
        if name not in (names := built_in | self.profiles):
            raise InboundsError(f"There is no profile {name!r}. Choose from: {', '.join(names)}.")
        written = self.profiles[name].model_dump(exclude_unset=True) if name in self.profiles else {}
        return built_in.get(name, Profile()).model_copy(update=written)
