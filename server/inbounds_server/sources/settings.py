"""The `[jobs]`, `[[lookups]]` and `[status]` tables of the config."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from inbounds_common.settings import ConfigPath, Section
from inbounds_common.sources.queries import check_query
from inbounds_common.sources.settings import ApiSettings, SqlSettings, check_path, listing
from inbounds_common.sources.templates import check_template, names_workspace
from inbounds_common.upstream.settings import Url

REQUIRED_FIELDS = ("job_id", "workspace_id", "status")


class SqlJobs(SqlSettings):
    query: Annotated[str, AfterValidator(lambda query: check_query(query, ["job_id"]))]
    """One SELECT that binds `:workspace` and `:job_id`, and yields `job_id`, `workspace_id` and `status`.
    Every other column that it selects reaches the model too."""


class HttpJobs(ApiSettings):
    url: Annotated[str, AfterValidator(lambda url: check_template(url, ["job_id"]))]
    """One job's URL, with `{job_id}` and usually `{workspace}`. `{+workspace}` keeps its slashes."""
    fields: Annotated[dict[str, str], listing(*REQUIRED_FIELDS)]
    """Each field that may leave the server, as a JMESPath into the reply. It must list `job_id`,
    `workspace_id` and `status`."""
    accept_unscoped_url: bool = False
    """Let `doctor` pass a `url` with no `{workspace}`, although an API error on another workspace's job
    then shows that the job exists."""


JobsSettings = Annotated[SqlJobs | HttpJobs, Field(discriminator="kind")]


# The server's own tools, and those that the runtime offers a model beside them.
TAKEN_NAMES = (
    *("search_docs", "read_job_status", "read_service_status"),
    *("submit_draft", "hand_off", "note", "reread", "load_skill", "run_command"),
)


class Argument(Section):
    type: Literal["string", "integer", "number", "boolean"] = "string"
    """`string`, `integer`, `number` or `boolean`. A string is one line of up to 200 characters."""
    description: str = ""
    """What the model reads about it."""
    required: bool = True
    """If false, an absent argument is null in a query, and its parameter is left out of a URL."""


class _Lookup(Section):
    name: str
    """The tool's name, such as `list_recent_jobs`."""
    description: str = Field(min_length=1, max_length=1000)
    """What the model reads to decide whether to call it."""
    arguments: dict[str, Argument] = Field(default_factory=dict, max_length=20)

    @field_validator("name")
    @classmethod
    def _names_a_new_tool(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            raise ValueError("must be a letter and up to 63 more letters, digits, _ or -")
        if name.lower() in TAKEN_NAMES:
            raise ValueError(f"{name} is the name of one of inbounds' own tools")
        return name

    @field_validator("arguments")
    @classmethod
    def _select_no_workspace(cls, arguments: dict[str, Argument]) -> dict[str, Argument]:
        for name in arguments:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or "__" in name:
                raise ValueError(f"{name[:80]!r} must be letters and digits, with single _ between words")
            if name.lower().replace("_", "") in ("workspace", "workspaceid"):
                raise ValueError(f"{name} cannot be an argument: the credential alone decides the workspace")
            if name == "ticket_code":
                raise ValueError("ticket_code cannot be an argument: a seat's calls carry it already")
        return arguments


class SqlLookup(SqlSettings, _Lookup):
    query: str
    """One SELECT that binds `:workspace` and each argument, and yields every row's own `workspace_id`.
    Every column that it selects reaches the model."""

    @model_validator(mode="after")
    def _binds_its_arguments(self) -> Self:
        try:
            check_query(self.query, self.arguments)
        except ValueError as error:
            raise ValueError(f"the query of {self.name} {error}") from None
        return self


class HttpLookup(ApiSettings, _Lookup):
    url: str
    """The list's URL, with `{workspace}` and each argument in braces. `{+workspace}` keeps its slashes."""
    rows: Annotated[str, AfterValidator(check_path)] = "@"
    """A JMESPath to the list of rows in the reply. By default the reply is the list."""
    fields: Annotated[dict[str, str], listing("workspace_id")]
    """Each field that may leave the server, as a JMESPath into one row. It must list `workspace_id`."""

    @model_validator(mode="after")
    def _holds_its_arguments(self) -> Self:
        required = [name for name, argument in self.arguments.items() if argument.required]
        try:
            check_template(self.url, required, [name for name in self.arguments if name not in required])
        except ValueError as error:
            raise ValueError(f"the url of {self.name} {error}") from None
        if not names_workspace(self.url):
            raise ValueError(f"the url of {self.name} must hold {{workspace}}, or it lists others' rows")
        return self


LookupSettings = Annotated[SqlLookup | HttpLookup, Field(discriminator="kind")]


def _named_apart(lookups: tuple[LookupSettings, ...]) -> tuple[LookupSettings, ...]:
    names = [lookup.name.lower() for lookup in lookups]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two are named {twice[0]}")
    return lookups


Lookups = Annotated[tuple[LookupSettings, ...], AfterValidator(_named_apart)]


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
