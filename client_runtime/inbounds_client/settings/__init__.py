"""The runtime's sections of inbounds.toml."""

import hashlib
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from inbounds_client.settings.desk import DeskSettings, HelpdeskSettings, TicketSettings
from inbounds_client.settings.sandbox import SandboxSettings
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.errors import InboundsError
from inbounds_common.masking import Contact
from inbounds_common.settings import ConfigPath, Section, SharedSettings, TaskLimits

LEAST_CONTEXT = 4000  # tokens: the prompt, the tools and a little room


class ModelSettings(Section):
    name: str = "playbook"
    """`playbook` (no language model), `claude`, any of Anthropic's model ids, `bedrock:ID`, `vertex:ID`,
    `openai:MODEL` or `scripted:FILE`."""
    base_url: str | None = None
    """Another server that speaks the model's API. Default: `ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL`, or the
    provider's own."""
    effort: Literal["low", "medium", "high", "default"] = "low"
    """How hard the model thinks. `default` sends nothing, for models without this setting."""
    max_tokens: int = Field(default=4096, ge=1)
    """The longest reply."""
    context_tokens: int = Field(default=120_000, ge=LEAST_CONTEXT)
    """The size that a conversation is kept under, by starting a fresh one from the task's state."""
    instructions: ConfigPath | None = None
    """A text file of your own guidance, which is added to the system prompt."""
    mask: bool | tuple[Contact, ...] = True
    """Whether secrets in a ticket, such as passwords and card numbers, are masked before a model sees it.
    `["mail", "phone"]` masks mail addresses and phone numbers as well, in the ticket and in every result."""
    pictures: bool = False
    """Whether attached pictures, such as screenshots, go to the model. Nothing in a picture is masked."""
    stream: bool = False
    """Whether Claude's replies are streamed, which records the time to the first token."""

    @property
    def anthropic_url(self) -> str | None:
        """Return `base_url`, unless it belongs to another provider's API."""
        return None if self.name.startswith(("openai:", "bedrock:", "vertex:")) else self.base_url


class Profile(TaskLimits):
    turns: int | None = Field(default=None, ge=1)
    """The most model calls. Default: twice `attempts`, and 8 more for skills, notes and the draft."""
    shell: bool = False
    """Whether approved skills may run commands in the sandbox."""

    @property
    def max_turns(self) -> int:
        return self.turns or 2 * self.attempts + 8


class Price(Section):
    input: float = Field(ge=0, allow_inf_nan=False)
    """What a million input tokens cost, in your currency. NAME is a model as packets name it, or `default`."""
    output: float = Field(ge=0, allow_inf_nan=False)
    """What a million output tokens cost."""
    cache_read: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """What a million tokens read from the provider's cache cost. Default: `input`."""
    cache_write: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """What a million tokens written to that cache cost. Default: `input`."""


class SkillSettings(Section):
    load: tuple[str, ...] = ()
    """Skills to load in every task, as `name` or `name@3`."""
    pin: tuple[str, ...] = ()
    """Versions to offer in the catalog instead of the defaults, as `name@3`."""
    offer: bool = True
    """Whether the model is shown the catalog, and may load from it."""
    catalog_tokens: int = Field(default=4000, ge=100)
    """The most tokens for the catalog, and never over an eighth of the context. It says what it left out."""


def _without_path(url: str) -> str:
    return url.rstrip("/").removesuffix("/mcp")


class RemoteServer(Section):
    url: Annotated[str, AfterValidator(_without_path)] = Field(pattern=r"^https?://[^/\s]")
    """A server to use instead of starting one. The key is read from `INBOUNDS_OPERATOR_KEY`."""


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
