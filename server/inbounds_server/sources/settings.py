"""The `[jobs]`, `[[lookups]]` and `[status]` tables of the config."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from inbounds_common.settings import ConfigPath, Section
from inbounds_common.sources.api import ApiSettings, listing
from inbounds_common.sources.function import Function, PythonSettings
from inbounds_common.sources.queries import check_query
from inbounds_common.sources.sql import SqlSettings
from inbounds_common.upstream import Url

REQUIRED_FIELDS = ("job_id", "workspace_id", "status")


class SqlJobs(SqlSettings):
    query: Annotated[str, AfterValidator(lambda query: check_query(query, ["workspace", "job_id"]))]
    """One SELECT that binds `:workspace` and `:job_id`, and yields `job_id`, `workspace_id` and `status`.
    Every other column that it selects reaches the model too."""


class HttpJobs(ApiSettings):
    url: str
    """Where to ask for one job. It or `json` holds `{job_id}` and `{workspace}`. `{+workspace}` keeps slashes."""
    fields: Annotated[dict[str, str], listing(*REQUIRED_FIELDS)]
    """Each field that may leave the server, as a JMESPath into the job. It must list `job_id`,
    `workspace_id` and `status`."""
    accept_unscoped_url: bool = False
    """Allow a request with no `{workspace}`, although an API error on another workspace's job then shows
    that the job exists."""

    @property
    def is_scoped(self) -> bool:
        return "workspace" in self.placeholders(["job_id"])

    @model_validator(mode="after")
    def _holds_the_id(self) -> Self:
        self.placeholders(["job_id"])
        return self

    def leak(self) -> str | None:
        if self.is_scoped or self.accept_unscoped_url:
            return super().leak()
        return (
            "The request has no {workspace}, so an API error on another customer's job would show that the job"
            " exists. Put {workspace} in url or json. If the API cannot take it, set accept_unscoped_url = true."
        )


JobsSettings = Annotated[SqlJobs | HttpJobs | PythonSettings, Field(discriminator="kind")]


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
    """If false, an absent argument is null in a query, and is left out of a request."""


class _Lookup(Section):
    name: str
    """The tool's name, such as `list_recent_jobs`."""
    description: str = Field(min_length=1, max_length=1000)
    """What the model reads to decide whether to call it."""
    arguments: dict[str, Argument] = Field(default_factory=dict, max_length=20)
    preload: bool = False
    """Call it before the model's first turn, at the cost of an attempt. It can have no required argument."""

    @property
    def required_arguments(self) -> list[str]:
        return [name for name, argument in self.arguments.items() if argument.required]

    @model_validator(mode="after")
    def _can_preload(self) -> Self:
        if self.preload and self.required_arguments:
            raise ValueError(
                f"{self.name} cannot have preload, since it requires {self.required_arguments[0]}"
            )
        return self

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
            check_query(self.query, ["workspace", *self.arguments])
        except ValueError as error:
            raise ValueError(f"the query of {self.name} {error}") from None
        return self


class HttpLookup(ApiSettings, _Lookup):
    url: str
    """Where to ask. It or `json` holds `{workspace}` and each argument in braces."""
    fields: Annotated[dict[str, str], listing("workspace_id")]
    """Each field that may leave the server, as a JMESPath into one row. It must list `workspace_id`."""

    @model_validator(mode="after")
    def _holds_its_arguments(self) -> Self:
        optional = [name for name in self.arguments if name not in self.required_arguments]
        try:
            self.placeholders([*self.required_arguments, "workspace"], optional)
        except ValueError as error:
            raise ValueError(f"in {self.name}, {error}") from None
        return self


class PythonLookup(PythonSettings, _Lookup):
    pass


LookupSettings = Annotated[SqlLookup | HttpLookup | PythonLookup, Field(discriminator="kind")]


def _named_apart(lookups: tuple[LookupSettings, ...]) -> tuple[LookupSettings, ...]:
    names = [lookup.name.lower() for lookup in lookups]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two are named {twice[0]}")
    return lookups


Lookups = Annotated[tuple[LookupSettings, ...], AfterValidator(_named_apart)]


class StatusSettings(Section):
    kind: Literal["statuspage", "python"] = "statuspage"
    """Atlassian Statuspage or a page that serves the same API, or a function of your own."""
    url: Url | None = None
    """The public page, such as `https://status.example.com`."""
    path: ConfigPath | None = None
    """A saved `summary.json`, instead of `url`."""
    function: Function | None = None
    """With `kind = "python"`: `module:name`, in a file beside the config or in an installed package."""
    timeout_seconds: float = Field(default=4, gt=0, le=10)
    """How long to wait for the function, or for each of the page's two documents."""
    cache_seconds: float = Field(default=30, ge=0, le=600)
    """How long to reuse what `url` answered."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        places = [name for name in ("url", "path", "function") if getattr(self, name) is not None]
        if places not in ([["function"]] if self.kind == "python" else [["url"], ["path"]]):
            raise ValueError('give either url or path, or else kind = "python" and function')
        return self
