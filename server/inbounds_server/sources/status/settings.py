"""The `[status]` table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from inbounds_common.settings import ConfigPath, Section
from inbounds_common.upstream.settings import Url


class StatusSettings(Section):
    kind: Literal["statuspage"] = "statuspage"
    """Atlassian Statuspage, or a page that serves the same API."""
    url: Url | None = None
    """The public page, such as `https://status.example.com`."""
    path: ConfigPath | None = None
    """A saved `summary.json`, instead of `url`."""
    cache_seconds: float = Field(default=30, ge=0, le=600)
    """How long to reuse what `url` answered."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("give either url or path")
        return self
