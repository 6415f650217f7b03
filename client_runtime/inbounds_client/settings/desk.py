"""The tables that say how tickets come in: `[desk]`, `[helpdesk]` and `[tickets]`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from inbounds_common.settings import ConfigPath, Section, is_in_the_clear, origin_of
from inbounds_common.sources.api import ApiSettings, listing
from inbounds_common.sources.function import PythonSettings
from inbounds_common.sources.queries import check_query
from inbounds_common.sources.sql import SqlSettings
from inbounds_common.times import seconds_in
from inbounds_common.upstream import Url


def _not_in_the_clear(url: str) -> str:
    if is_in_the_clear(url):
        raise ValueError("keys and customers' words would travel in the clear. Use https")
    return url


_PRIVATE = AfterValidator(_not_in_the_clear)
_ORIGIN = Field(pattern=r"^https?://[^/\s@?#]+/?$")


class SignInSettings(Section):
    issuer: Annotated[str, _PRIVATE] = Field(pattern=r"^https?://[^/\s@?#]+[^\s?#]*$")
    """The firm's OpenID Connect provider, exactly as in the `iss` claim of its tokens."""
    client_id: str = Field(min_length=1)
    """The desk's id at the provider. Its redirect address is the desk's, followed by `/sign-in/callback`."""
    client_secret: str | None = None
    """Its secret, as `${NAME}`. Leave it out for a public client."""
    entitlements_claim: str = Field(min_length=1)
    """The claim that lists a person's workspaces (`*` is all). They get those that the desk's own key has too."""
    name_claim: str = "sub"
    """The claim that names a person. It must be unique, and not theirs to change."""
    scopes: tuple[str, ...] = ("profile", "email")
    """What the desk asks for besides `openid`."""


class DeskSettings(Section):
    url: Annotated[str, _ORIGIN, AfterValidator(origin_of), _PRIVATE] | None = None
    """The address that people and webhooks use, such as `https://desk.example.com`. Needed beyond loopback."""
    concurrency: int = Field(default=4, ge=0)
    """How many queued tasks the desk works on at once. With 0 it leaves them all to `inbounds worker`."""
    oidc: SignInSettings | None = None
    """Lets people sign in with the firm's provider instead of a key."""


_CREDENTIALS = {
    "zendesk": ("url", "client_id", "client_secret"),
    "chatwoot": ("url", "account_id", "token"),
    "intercom": ("token",),
    "freshdesk": ("url", "token"),
    "jira": ("url", "user", "token"),
    "python": ("python_class",),
    "webhook": ("notes_url",),
}
_OPTIONAL = {"intercom": ("url", "admin_id"), "python": ("options",)}
_CAN_PUSH = ("zendesk", "chatwoot", "webhook")  # whose webhook can carry the message itself


class HelpdeskSettings(Section):
    kind: Literal["zendesk", "chatwoot", "intercom", "freshdesk", "jira", "python", "webhook"]
    """Which help desk it is. `python` is a class of your own, and `webhook` is glue that posts each message."""
    secret: str | None = None
    """What signs the webhooks, as `${NAME}`. For `webhook`, a `whsec_…` secret, which signs notes too."""
    url: Annotated[Url, _PRIVATE] | None = None
    """The help desk's address. For Intercom, that of its API outside the United States."""
    client_id: str | None = None
    """Zendesk: the id of an OAuth client."""
    client_secret: str | None = None
    """Zendesk: that client's secret, as `${NAME}`."""
    account_id: int | None = None
    """Chatwoot: the number after `/accounts/` in its addresses."""
    admin_id: int | None = None
    """Intercom: the teammate who writes the notes. By default, the token's owner."""
    user: str | None = None
    """Jira: the mail address of the agent whose token it is."""
    token: str | None = None
    """The access token or API key, as `${NAME}`."""
    python_class: str | None = Field(default=None, alias="class", pattern=r"^[\w.]+:\w+$")
    """For `python`: `module:name`, in a file beside the config or in an installed package."""
    options: dict[str, str | int | float | bool] | None = None
    """For `python`: the class's keyword arguments. A text may hold `${NAME}`."""
    poll_seconds: float | None = Field(default=None, ge=0)
    """How often to ask what changed: 30, or 600 with a webhook's `secret`. With 0, only webhooks count."""
    start_from: str | None = None
    """Also work through the tickets that changed this long ago, such as `3d`. This happens once."""
    notes_url: Annotated[Url, _PRIVATE] | None = None
    """For `webhook`: where to post each note."""
    notes: bool | None = None
    """Post a private note when a task ends. By default, only if `notes_url` is set."""
    burst_seconds: float = Field(default=5, ge=0, le=600)
    """How long a task waits for the customer's next message. With 0, each message makes a task."""
    tasks_per_ticket: int = Field(default=10, ge=1)
    """How many tasks one ticket's messages may start in 24 hours. The next one waits."""
    tasks_per_workspace: int = Field(default=500, ge=1)
    """The same, for all the tickets of one workspace."""

    @property
    def posts_notes(self) -> bool:
        return self.notes_url is not None if self.notes is None else self.notes

    @property
    def can_read(self) -> bool:
        return bool(self.url or self.token or self.python_class)

    @property
    def polls_every(self) -> float:
        return (600 if self.secret else 30) if self.poll_seconds is None else self.poll_seconds

    @field_validator("start_from")
    @classmethod
    def _is_a_duration(cls, duration: str | None) -> str | None:
        seconds_in(duration or "0")
        return duration

    @model_validator(mode="after")
    def _complete(self) -> Self:
        own = _CREDENTIALS[self.kind]
        known = {name for names in (*_CREDENTIALS.values(), *_OPTIONAL.values()) for name in names}
        given = {name for name in known if getattr(self, name) is not None}
        if foreign := sorted(given.difference(own, _OPTIONAL.get(self.kind, ()))):
            raise ValueError(f"the kind {self.kind} takes no {' or '.join(foreign).replace('python_', '')}")
        needs_all = given or self.notes or self.kind not in _CAN_PUSH
        if needs_all and (missing := [name.removeprefix("python_") for name in own if name not in given]):
            raise ValueError(f"to reach the help desk, also set {' and '.join(missing)}")
        if self.secret and self.kind == "python":
            raise ValueError("the kind python takes no webhooks, and so no secret")
        if not (self.secret or self.can_read):
            raise ValueError("set secret, which signs the webhooks")
        if (self.poll_seconds or self.start_from) and not self.can_read:
            raise ValueError("only a help desk that the desk logs in to can be polled")
        return self


class LookupFile(Section):
    kind: Literal["file"] = "file"
    """Read a CSV file."""
    path: ConfigPath
    """A CSV file that pairs the help desk's organisations with workspaces."""
    organization_column: str = "id"
    """The column that holds the help desk's organisation id."""
    workspace_column: str
    """The column that holds the workspace id."""
    encoding: str | None = None
    """The file's encoding, if it is not Unicode."""


CUSTOMER_FIELDS = ("organization_id", "workspace_id")


class _InFolder(Section):
    folder: ConfigPath = Field(default=Path(), validate_default=True, exclude=True)


class SqlCustomers(SqlSettings, _InFolder):
    query: Annotated[str, AfterValidator(lambda query: check_query(query, [], ["organization_id"]))]
    """One SELECT that yields `organization_id` and `workspace_id`. It may bind `:organization_id`."""


class HttpCustomers(ApiSettings, _InFolder):
    url: str
    """Where to ask. It or `json` may hold `{organization_id}`."""
    fields: Annotated[dict[str, str], listing(*CUSTOMER_FIELDS)]
    """`organization_id` and `workspace_id`, each as a JMESPath into one row."""

    @model_validator(mode="after")
    def _holds_no_workspace(self) -> Self:
        if "workspace" in self.placeholders([], may_hold=["organization_id"]):
            raise ValueError("url and json cannot hold {workspace}, since that is what the lookup finds")
        return self


class PythonCustomers(PythonSettings, _InFolder):
    pass


CustomerSource = SqlCustomers | HttpCustomers | PythonCustomers
_TicketLookup = Annotated[
    LookupFile | CustomerSource,
    Field(discriminator="kind"),
    BeforeValidator(lambda keys: {"kind": "file"} | keys if isinstance(keys, dict) else keys),
]


class TicketSettings(Section):
    workspace_column: str | None = None
    """The CSV column or JSON field that holds the workspace id. Customers must not be able to edit it."""
    organizations: dict[str, str | list[str]] = Field(default_factory=dict)
    """From the help desk's organisation id to its workspace, or to a list for a person to pick from."""
    lookup: _TicketLookup | None = None
    """The same pairs from a CSV file, or from your own database, API or function."""
    no_customer: bool = False
    """Run a ticket that names no organisation on the public docs and the status page, instead of holding it."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each of `organizations` with each of its workspaces."""
        return [
            (organization, workspace)
            for organization, listed in self.organizations.items()
            for workspace in ([listed] if isinstance(listed, str) else listed)
        ]
