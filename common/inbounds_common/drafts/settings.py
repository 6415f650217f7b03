"""The `[drafts]` table."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from inbounds_common.hub import ModelName
from inbounds_common.settings import Section

CLAUDE = r"^(claude(-[\w.-]+)?$|(bedrock|vertex):)"
ClaudeName = Annotated[str, Field(pattern=CLAUDE)]


class DraftSettings(Section):
    job_id_pattern: str = r"J-\d+|(?:run|job)_[A-Za-z]{0,40}\d[A-Za-z0-9]{0,40}"
    """A regular expression for your job ids. Mark the id if it has words around it: `job #(?P<id>\\d+)`."""
    link_hosts: tuple[str, ...] = ()
    """Other hosts that a reply may link to, if the ticket or cited evidence has the same link."""
    links: tuple[str, ...] = ()
    """Your own address prefixes and mail addresses, which any reply may give:
    `["https://app.example.com/", "help@example.com"]`."""
    firm: str = ""
    """Your firm's or product's name, which the model is told."""
    tone: str = ""
    """How replies should sound, such as `Friendly and brief. Use first names.`"""
    signature: str = ""
    """Closes every reply."""
    judge: Literal["none"] | ClaudeName | ModelName | None = Field(default=None, union_mode="left_to_right")
    """Who reads each draft for statements that its evidence does not back. By default, the language model that
    wrote it. Or `none`, a Claude model, or the hub id or folder of an entailment model, which needs
    the extra `models`."""
    contacts: dict[str, str] = Field(default_factory=dict)
    """Who takes which kind of handoff: `{ billing = "Dana", default = "the shift lead" }`. A key is a topic
    (`security`, `data_loss`, `billing`, `engineering`, `person`), a handoff's reason, or `default`."""

    def with_status_page(self, url: str) -> Self:
        """Allow links to the status page, unless a path or query in its URL may be private."""
        site = re.fullmatch(r"(?i)(https://[a-z0-9.-]+)(/api(/v2(/\w+\.json)?)?)?/?", url)
        if not site or site[1] in self.links:
            return self
        return self.model_copy(update={"links": (*self.links, site[1])})

    @field_validator("links")
    @classmethod
    def _are_addresses(cls, links: tuple[str, ...]) -> tuple[str, ...]:
        for link in links:
            if not re.fullmatch(r"(?i)(https?://|(mailto:)?[\w.+-]+@)[a-z0-9.-]+(:\d+)?([/?#]\S*)?", link):
                raise ValueError(f"{link!r} must be a mail address, or begin with https:// and a host")
        return links

    @field_validator("job_id_pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern
