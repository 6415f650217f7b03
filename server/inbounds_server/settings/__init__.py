"""The server's sections of inbounds.toml."""

from typing import Self

from pydantic import model_validator

from inbounds_common.drafts.settings import DraftSettings
from inbounds_server.core.settings import CoreSettings
from inbounds_server.search.settings import DocsSource, SearchSettings
from inbounds_server.settings.http import HttpSettings, OidcSettings
from inbounds_server.sources.settings import JobsSettings, Lookups, StatusSettings


class ServerSettings(CoreSettings):
    jobs: JobsSettings | None = None
    lookups: Lookups = ()
    docs: tuple[DocsSource, ...] = ()
    search: SearchSettings = SearchSettings()
    status: StatusSettings | None = None
    drafts: DraftSettings = DraftSettings()
    http: HttpSettings = HttpSettings()
    oidc: OidcSettings | None = None

    @property
    def judge_url(self) -> str | None:
        """Where a `claude` judge is reached, if not at the SDK's own address."""
        return None

    @property
    def usual_judge(self) -> str | None:
        """The Claude that judges a host's drafts if `[drafts] judge` is not set."""
        return None

    @property
    def listed_workspaces(self) -> list[str]:
        return [source.workspace for source in self.docs if source.workspace]

    @model_validator(mode="after")
    def _let_replies_link_to_the_status_page(self) -> Self:
        if self.status and self.status.url:  # sections are frozen, but this one is still being built
            object.__setattr__(self, "drafts", self.drafts.with_status_page(self.status.url))
        return self
