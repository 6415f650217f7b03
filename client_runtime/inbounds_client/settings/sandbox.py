"""The `[sandbox]` section."""

import re
from typing import Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator

from inbounds_common.settings import Section, is_in_the_clear

WORKSPACE = "{workspace}"
SECRET = re.compile(r"\$\{(\w+)\}")


class NetworkRule(Section):
    skill: str
    """The name of the skill that may use this rule."""
    url: str
    """The skill may GET or HEAD this URL and any below it. `{workspace}` in the path is the task's."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Headers that the proxy adds. Write a secret as `${NAME}`; the command sees only a placeholder."""
    query: tuple[str, ...] = ()
    """The query parameters that it accepts. Left out, a URL with `{workspace}` accepts none, and others any."""
    no_customer_data: bool = False
    """Declares that `url` reaches no customer's data. A rule with headers needs this or `{workspace}`."""

    @property
    def per_workspace(self) -> bool:
        return WORKSPACE in self.url

    @property
    def limits_query(self) -> bool:
        return self.per_workspace or "query" in self.model_fields_set

    @property
    def place(self) -> list[str]:
        """Return the host and the path's segments in one spelling, since servers accept many."""
        parts = urlsplit(self.url)
        host = f"{(parts.hostname or '').rstrip('.')}:{'' if parts.port in (None, 80, 443) else parts.port}"
        return [host, *filter(None, unquote(parts.path).casefold().split("/"))]

    @property
    def secret_names(self) -> list[str]:
        return [name for value in self.headers.values() for name in SECRET.findall(value)]

    @field_validator("url")
    @classmethod
    def _is_a_host_and_path(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must start with https:// or http:// and a host")
        if re.search(r"[@{}]", parts.netloc) or re.search(r"[?#*${}\s]", url.replace(WORKSPACE, "")):
            raise ValueError(
                "must be a host and a path, with no login, query, wildcard or secret; "
                "{workspace} goes in the path"
            )
        if not parts.netloc.isascii():
            raise ValueError("write the host in its ASCII (xn--) form")
        return url

    @model_validator(mode="after")
    def _keeps_the_boundary(self) -> Self:
        if self.headers and not (self.per_workspace or self.no_customer_data):
            raise ValueError("a rule with headers needs {workspace} in its url, or no_customer_data = true")
        if self.secret_names and is_in_the_clear(self.url):
            raise ValueError("a rule with a secret needs an https:// url")
        for name, value in self.headers.items():
            if re.search("authorization|cookie|key|token|secret", name, re.I) and not SECRET.search(value):
                raise ValueError(f"write the secret in {name} as ${{NAME}}, so that it is kept from replies")
            if WORKSPACE in value:
                raise ValueError("{workspace} goes in the url's path, not in a header")
        return self


class SandboxSettings(Section):
    seconds: float = Field(default=120, gt=0, allow_inf_nan=False)
    """The longest that one command runs. The task's deadline may end it sooner."""
    memory_mb: int = Field(default=1024, ge=64, le=2**20)
    """Memory for one command, all its processes together."""
    processes: int = Field(default=64, ge=4, le=4096)
    """Processes and threads that one command may have at once."""
    output_bytes: int = Field(default=16_000, ge=200)
    """How much of a command's output is kept: its start and its end."""
    disk_mb: int = Field(default=64, ge=1, le=900)
    """The size of a task's work folder, and also of a command's /tmp."""
    requests: int = Field(default=100, ge=1)
    """Requests that one command may make through the proxy, refused ones included."""
    network: tuple[NetworkRule, ...] = ()
    """What skills may fetch. Without a rule, a skill has no network."""

    @field_validator("network")
    @classmethod
    def _none_covers_a_workspace_rule(cls, rules: tuple[NetworkRule, ...]) -> tuple[NetworkRule, ...]:
        for narrow in (rule for rule in rules if rule.per_workspace):
            for wide in (rule for rule in rules if rule.skill == narrow.skill and not rule.per_workspace):
                if _reaches_a_workspace(wide.place, narrow.place):
                    raise ValueError(f"{wide.url} would open {narrow.url} for every workspace; narrow it")
        return rules


def _reaches_a_workspace(wide: list[str], narrow: list[str]) -> bool:
    """Whether `wide` lies above the place of a workspace's id in `narrow`, or has some id in that place."""
    for given, pattern in zip(wide, narrow, strict=False):
        if WORKSPACE in pattern:
            return given.startswith(pattern.partition(WORKSPACE)[0]) and given.endswith(
                pattern.rpartition(WORKSPACE)[2]
            )
        if given != pattern:
            return False
    return True
