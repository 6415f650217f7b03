"""The server's sections of inbounds.toml."""

import re
from collections.abc import Collection
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.settings import Section, is_in_the_clear, origin_of
from inbounds_server.core.settings import CoreSettings
from inbounds_server.search.settings import DocsSource, SearchSettings
from inbounds_server.sources.settings import JobsSettings, Lookups, StatusSettings

_NOT_IN_TOKENS = ("openid", "profile", "email", "offline_access", ".default")
_QUOTABLE = r"[!#-\[\]-~]+"  # what can stand between quotation marks in a header


def check_url(url: str) -> str:
    """Refuse a malformed URL, or one that would carry credentials or their keys unencrypted."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a whole URL, such as https://inbounds.example.com")
    if parts.username is not None or not re.fullmatch(_QUOTABLE, url):
        raise ValueError("a URL here holds no password, space, quotation mark or letter outside ASCII")
    if is_in_the_clear(url):
        raise ValueError("use https, or a loopback address")
    return url


def short_name(scope: str) -> str:
    """Return a scope as tokens hold it. Entra ID turns `api://ID/support` into `support`."""
    return scope.rpartition("/")[2] if "://" in scope else scope


Url = Annotated[str, AfterValidator(check_url)]
Scope = Annotated[str, Field(pattern=f"^{_QUOTABLE}$")]
# No HS256 and no `none`: with those, whoever can read the provider's public keys could sign.
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class HttpSettings(Section):
    public_url: Url | None = None
    """The address that hosts use, such as that of a TLS proxy. Without it, only loopback names are served."""
    hosts: tuple[str, ...] = ()
    """More values of the Host header to accept, such as `inbounds:8700`, or `inbounds:*` for any port."""
    origins: tuple[str, ...] = ()
    """More values of the Origin header to accept, for a host that sends one."""
    max_request_bytes: int = Field(default=262_144, ge=16_384)
    """The largest request body."""
    requests_per_minute: int = Field(default=60_000, ge=1)
    """The most requests of any kind from one credential. Past it, HTTP 429. Per process."""
    reads_per_minute: int = Field(default=6000, ge=1)
    """The most skill and prompt requests from one credential, over stdio too. Per process."""

    @field_validator("public_url")
    @classmethod
    def _without_mcp(cls, url: str | None) -> str | None:
        return url and origin_of(url) + urlsplit(url).path.rstrip("/").removesuffix("/mcp")


class OidcSettings(Section):
    issuer: Url
    """The provider whose tokens are accepted, exactly as in their `iss` claim."""
    audience: str | None = Field(default=None, min_length=1)
    """What a token's `aud` claim must hold. Default: `[http] public_url` followed by `/mcp`."""
    algorithms: tuple[Algorithm, ...] = Field(default=("RS256", "ES256"), min_length=1)
    """The signatures to accept."""
    scopes: tuple[Scope, ...] = ()
    """Scopes that hosts are told to ask for."""
    required_scopes: tuple[Scope, ...] | None = None
    """Scopes that a token must hold. Default: `scopes`, without OpenID's own, such as `offline_access`. One that is
    written as an address, such as Entra's `api://ID/support`, may be held as `support`."""
    workspace_claim: str | None = None
    """The claim that names the one workspace that a token serves."""
    entitlements_claim: str | None = None
    """The claim that lists an employee's workspaces (`*` is all). Such a token is a seat."""
    name_claim: str = "sub"
    """The claim that names an employee. It must be unique, and not theirs to change."""
    operator_scope: str | None = None
    """An employee's token with this scope may use the operator API. Default: no token may."""

    def admits(self, held: Collection[str]) -> bool:
        asked = [scope for scope in self.scopes if short_name(scope) not in _NOT_IN_TOKENS]
        required = asked if self.required_scopes is None else self.required_scopes
        return all(scope in held or short_name(scope) in held for scope in required)

    @model_validator(mode="after")
    def _maps_some_claim(self) -> Self:
        if self.workspace_claim == self.entitlements_claim:
            raise ValueError("set workspace_claim, entitlements_claim, or both to different claims")
        return self

    @model_validator(mode="after")
    def _keeps_hosts_from_operating(self) -> Self:
        every_hosts = map(short_name, (*self.scopes, *(self.required_scopes or ())))
        if self.operator_scope and short_name(self.operator_scope) in every_hosts:
            raise ValueError("operator_scope must not be among scopes, which every host asks for")
        return self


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
